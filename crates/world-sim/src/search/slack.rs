//! Settles a decision without trying a world, when its counts and sums are far from mattering.

use std::cmp::Ordering;

use super::space::Space;
use crate::{
    engine::Entity,
    event::Scalar,
    fault::FaultKind,
    predicate::{Expr, Function, Operand},
    scenario::Firing,
    time::Time,
};

/// The least and the greatest value that a call can take.
type Bounds<'a> = (Scalar<'a>, Scalar<'a>);

impl Space<'_> {
    /// Whether no `faults` of these faults can change the option of a timed decision.
    pub fn is_settled(&self, rule: usize, occasion: u32, faults: usize) -> bool {
        let definition = &self.model.scenario.rules[rule];
        let Firing::At(times) = &definition.firing else { return false };
        if self.allows_wide_faults() || self.allows(FaultKind::Corrupt) {
            return false;
        }
        let (entity, at) = self.model.plans[rule].entities.occasion(times, occasion);
        let bounds_of = |call| self.bounds(rule, call, (entity, at), faults);
        let mut cases =
            definition.cases.iter().map(|(predicate, _)| certainty(predicate, &bounds_of));
        cases.find(|holds| *holds != Some(false)) != Some(None)
    }

    fn bounds(
        &self,
        rule: usize,
        call: usize,
        (entity, at): (Entity, Time),
        faults: usize,
    ) -> Option<Bounds<'_>> {
        let definition = &self.model.scenario.rules[rule];
        let inbox = self.model.baseline(definition.role);
        let range = |probe: usize| {
            let probe = &inbox.lane.probes[probe];
            let heaviest =
                probe.series_for(entity).map(|it| inbox.timeline.series[it].heaviest).max();
            // One fault moves one arrival or adds its copies, and each event that the message
            // refers to may start or stop counting.
            let arrivals = faults * (self.tolerance.max_copies.max(1) + probe.links().count());
            let (total, swing) =
                (inbox.total(probe, entity, at), arrivals as i128 * heaviest.unwrap_or(0));
            (total - swing, total + swing)
        };
        let probe = self.model.plans[rule].probes[call];
        let (low, high) = range(probe);
        match definition.calls[call].function {
            Function::Count | Function::Exists => {
                Some((Scalar::Integer(low.max(0)), Scalar::Integer(high)))
            }
            Function::Sum(_) => Some((Scalar::Amount(low), Scalar::Amount(high))),
            Function::Acknowledged { .. } if range(probe + 1).0 > 0 => {
                Some((Scalar::Integer(0), Scalar::Integer(0)))
            }
            _ => None,
        }
    }
}

/// The predicate's value, if it is the same wherever the calls lie within their bounds.
fn certainty<'a>(
    predicate: &'a Expr,
    bounds_of: &impl Fn(usize) -> Option<Bounds<'a>>,
) -> Option<bool> {
    let joined = |terms: &'a [Expr], decisive: bool| {
        let values: Vec<_> = terms.iter().map(|term| certainty(term, bounds_of)).collect();
        if values.contains(&Some(decisive)) {
            Some(decisive)
        } else {
            (!values.contains(&None)).then_some(!decisive)
        }
    };
    let (call, comparison, (least, most)) = match predicate {
        Expr::Or(terms) => return joined(terms, true),
        Expr::And(terms) => return joined(terms, false),
        Expr::Not(term) => return certainty(term, bounds_of).map(|holds| !holds),
        Expr::Truthy(call) => {
            (call, crate::predicate::Comparison::NotEqual, (Scalar::Integer(0), Scalar::Integer(0)))
        }
        Expr::Compare(call, comparison, Operand::Call(other)) => {
            (call, *comparison, bounds_of(*other)?)
        }
        Expr::Compare(call, comparison, Operand::Literal(it)) => {
            (call, *comparison, (it.into(), it.into()))
        }
        Expr::Compare(call, comparison, Operand::Amount(it)) => {
            (call, *comparison, (Scalar::Amount(*it), Scalar::Amount(*it)))
        }
    };
    let (low, high) = bounds_of(*call)?;
    let possible = low.order(most)?..=high.order(least)?;
    let orders = [Ordering::Less, Ordering::Equal, Ordering::Greater];
    let holds = comparison.accepts(*possible.start());
    orders
        .iter()
        .filter(|it| possible.contains(it))
        .all(|&it| comparison.accepts(it) == holds)
        .then_some(holds)
}
