//! What a late message can do to a decision that it still arrives in time for.
//!
//! Whatever it corrects or acknowledges is as it would have been on time. So it can only come to be
//! in a window that it had left, or outrank another. Messages that would do the same have one
//! [`Sway`], and the decisions that it leaves certain are passed over for all of them at once.

use smallvec::SmallVec;

use crate::{
    engine::Model,
    entities::Entity,
    event::{EventIx, Field, Scalar},
    predicate::{Expr, Function, Operand},
    search::slack::{certain_option, within},
    time::{NEVER, Time},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sway {
    rule: usize,
    /// One for each of the rule's calls.
    calls: SmallVec<Change, 8>,
}

/// How a call's value can differ from the one on time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Change {
    None,
    Rise,
    Fall,
    /// It may be the message's own, which gives the call's terms these values, in their order.
    Own(Vec<bool>),
    Any,
}

impl Sway {
    pub fn of(model: &Model, rule: usize, event: EventIx) -> Self {
        let (definition, probes) = (&model.scenario.rules[rule], &model.plans[rule].probes);
        let lane = &model.lanes[definition.role];
        let change = |call: usize| {
            let probe = &lane.probes[probes[call]];
            let mut readings = lane.readings.of(event).iter();
            let Some(reading) = readings.find(|it| it.probe as usize == probes[call]) else {
                return Change::None;
            };
            match &definition.calls[call].function {
                _ if probe.filter.timing.iter().any(|it| it.field != Field::EventTime) => {
                    Change::Any
                }
                Function::Latest { field, .. } => {
                    let own = |_| model.scenario.truth[event].get(field);
                    Change::Own(
                        terms_on(model, rule, call).iter().map(|term| term.holds(&own)).collect(),
                    )
                }
                _ if probe.window == NEVER => Change::None,
                Function::Acknowledged { .. } => Change::Any,
                Function::Age => Change::Fall,
                _ if reading.weight < 0 => Change::Fall,
                Function::Count | Function::Exists | Function::Sum(_) => Change::Rise,
            }
        };
        Self { rule, calls: (0..probes.len()).map(change).collect() }
    }

    /// The option at an instant, if it is the same however late one such message has come by then.
    pub fn leaves(&self, model: &Model, entity: Entity, at: Time) -> Option<usize> {
        let (rule, probes) = (&model.scenario.rules[self.rule], &model.plans[self.rule].probes);
        let lane = &model.lanes[rule.role];
        let on_time = model.values(model.baseline(rule.role), self.rule, entity, at);
        let bounds_of = |call: usize| {
            let series = lane.probes[probes[call]].series_for(entity);
            let heaviest = series.map(|it| lane.received.series[it].heaviest).max()?;
            let value = on_time(call);
            let plus = |more: i128| match value {
                Scalar::Integer(total) => Some(Scalar::Integer(total + more)),
                Scalar::Amount(total) => Some(Scalar::Amount(total + more)),
                _ => None,
            };
            match (&self.calls[call], &rule.calls[call].function) {
                (Change::None, _) => Some((value, value)),
                (Change::Fall, Function::Age) => Some((Scalar::Integer(0), value)),
                (Change::Fall, _) => Some((plus(-heaviest)?, value)),
                (Change::Rise, _) => Some((value, plus(heaviest)?)),
                (Change::Own(_) | Change::Any, _) => None,
            }
        };
        certain_option(rule, &|term| {
            let (call, other) = match *term {
                Expr::Compare(call, _, Operand::Call(other)) => (call, Some(&self.calls[other])),
                Expr::Compare(call, ..) | Expr::Truthy(call) => (call, None),
                Expr::Or(_) | Expr::And(_) | Expr::Not(_) => return None,
            };
            match (&self.calls[call], other) {
                (Change::None, None | Some(Change::None)) => Some(term.holds(&on_time)),
                (Change::Own(own), None) => {
                    let place = terms_on(model, self.rule, call)
                        .iter()
                        .position(|&it| std::ptr::eq(it, term))?;
                    Some(own[place]).filter(|&own| own == term.holds(&on_time))
                }
                _ => within(term, &bounds_of),
            }
        })
    }
}

fn terms_on(model: &Model, rule: usize, call: usize) -> SmallVec<&Expr, 4> {
    let mut terms = SmallVec::new();
    for (predicate, _) in &model.scenario.rules[rule].cases {
        predicate.terms(&mut |left, term| terms.extend((left == call).then_some(term)));
    }
    terms
}
