//! Rules faults out without trying a world, when counts and sums are too far from mattering.
//!
//! Each arrival adds either nothing or its weight to a total. A fault on one delivery can change
//! that for the delivery itself, for its copies, and for the events that it refers to, and for no
//! others. That bounds every total, and a predicate that is the same all over those bounds cannot
//! change.

use std::cmp::{Ordering, Reverse};

use super::{site::Site, space::Space};
use crate::{
    engine::{Probe, Series, Subject},
    entities::{Entities, Entity},
    event::{EventIx, Scalar},
    fault::FaultKind,
    invariant::Check,
    predicate::{Comparison, Expr, Function, Operand},
    scenario::{Firing, Rule},
    time::Time,
};

/// The least and the greatest value that a call can take.
pub(super) type Bounds<'a> = (Scalar<'a>, Scalar<'a>);

/// How far a total can fall, and how far it can rise.
type Swing = [i128; 2];

/// A decision, under faults that each touch one delivery's timing.
pub struct Slack<'a> {
    space: &'a Space<'a>,
    rule: usize,
    role: usize,
    entity: Entity,
    /// The first and the last instant at which it can be made.
    span: [Time; 2],
    pub trigger: Option<EventIx>,
}

impl Space<'_> {
    /// `None` if this reasoning does not apply.
    pub fn slack(&self, subject: Subject) -> Option<Slack<'_>> {
        let is_modelled =
            self.program.is_none() && matches!(self.model.check(subject), Check::Decision);
        if !is_modelled || self.allows_wide_faults() || self.allows(FaultKind::Corrupt) {
            return None;
        }
        let (rule, occasion) = (subject.owner(), subject.item);
        let (scenario, plan) = (&self.model.scenario, &self.model.plans[rule]);
        match &scenario.rules[rule].firing {
            Firing::At(times) => {
                let (entity, at) = plan.entities.occasion(times, occasion);
                Some(self.slack_at(rule, entity, at))
            }
            Firing::On { after, .. } => {
                let receipt = self.model.receipt(scenario.rules[rule].role, occasion)?;
                let at =
                    Some(receipt.saturating_add(*after)).filter(|&at| at <= scenario.horizon)?;
                let span = [at, at.saturating_add(self.reach()).min(scenario.horizon)];
                Some(Slack {
                    span,
                    trigger: Some(occasion),
                    ..self.slack_at(rule, plan.fired_by(occasion)?, at)
                })
            }
        }
    }

    /// For a caller who knows that the decision stays at this instant.
    pub fn slack_at(&self, rule: usize, entity: Entity, at: Time) -> Slack<'_> {
        let role = self.model.scenario.rules[rule].role;
        Slack { space: self, rule, role, entity, span: [at; 2], trigger: None }
    }
}

impl Slack<'_> {
    /// Whether no `faults` faults can change the option, or what the truth gives when it is chosen.
    /// They may still keep a trigger from firing. It looks at no single delivery.
    pub fn is_settled(&self, faults: usize) -> bool {
        let lane = &self.space.model.lanes[self.role];
        let series = &lane.received.series;
        let option = self.option(series, |index| {
            let probe = self.probe(index);
            let heaviest = probe.series_for(self.entity).map(|it| series[it].heaviest).max();
            let arrivals =
                faults * (self.space.tolerance.max_copies.max(1) + probe.links().count());
            [arrivals as i128 * heaviest.unwrap_or(0); 2]
        });
        option.is_some()
            && (self.trigger.is_none() || option == self.option(&lane.truth.series, |_| [0, 0]))
    }

    /// Removes each site that cannot change the option even with the strongest of the others.
    pub fn remove_weak(mut self, sites: &mut Vec<Site>, faults: usize) {
        // One fault cannot both move the decision and strike another message.
        if faults == 1 {
            self.span[1] = self.span[0];
        }
        let lane = &self.space.model.lanes[self.role];
        let strongest = |index: usize| {
            let is_own = lane.probes[index].rule == self.rule && faults > 1;
            let mut swings: Vec<_> =
                sites.iter().filter(|_| is_own).map(|&it| self.swing(index, it)).collect();
            [0, 1].map(|way| {
                swings.sort_unstable_by_key(|swing| Reverse(swing[way]));
                swings.iter().take(faults - 1).map(|swing| swing[way]).sum()
            })
        };
        let probes = &self.space.model.plans[self.rule].probes;
        let Some((&first, &last)) = probes.first().zip(probes.last()) else { return };
        let others: Vec<Swing> = (first..lane.probes.len().min(last + 2)).map(strongest).collect();
        sites.retain(|&site| {
            let swing_of = |index| {
                let (own, others) = (self.swing(index, site), others[index - first]);
                [own[0] + others[0], own[1] + others[1]]
            };
            Some(site.event) == self.trigger
                || self.option(&lane.received.series, swing_of).is_none()
        });
    }

    fn swing(&self, probe: usize, site: Site) -> Swing {
        let lane = &self.space.model.lanes[self.role];
        let is_copied = site.kind == FaultKind::Duplicate;
        let referred = if is_copied { &[] } else { lane.neighbours.of(site.event) };
        let mut swing = [0, 0];
        for &event in referred.iter().chain([&site.event]) {
            let spans = &lane.received.spans[lane.readings.positions(event)];
            for (reading, &(from, to)) in lane.readings.of(event).iter().zip(spans) {
                if reading.probe as usize == probe
                    && [self.entity, Entities::SHARED].contains(&reading.entity)
                {
                    let [first, last] = self.span;
                    let copies =
                        if is_copied { self.space.tolerance.max_copies as i128 } else { 1 };
                    let changes = [
                        (!is_copied && from <= last && first <= to).then_some(-reading.weight),
                        (is_copied || first < from || to < last).then_some(reading.weight * copies),
                    ];
                    for change in changes.into_iter().flatten() {
                        swing[usize::from(change > 0)] += change.abs();
                    }
                }
            }
        }
        swing
    }

    fn probe(&self, index: usize) -> &Probe {
        &self.space.model.lanes[self.role].probes[index]
    }

    /// The option, if it is the same throughout, wherever each probe's total lies within its swing.
    fn option(&self, series: &[Series], swing_of: impl Fn(usize) -> Swing) -> Option<usize> {
        let model = self.space.model;
        let rule = &model.scenario.rules[self.rule];
        let range = |probe: usize| {
            let [fall, rise] = swing_of(probe);
            let read = self.probe(probe).series_for(self.entity);
            let extremes = read.map(|it| series[it].extremes(self.span[0], self.span[1]));
            extremes.fold((-fall, rise), |(low, high), [least, most]| (low + least, high + most))
        };
        let bounds_of = |call: usize| {
            let probe = model.plans[self.rule].probes[call];
            let (low, high) = match rule.calls[call].function {
                Function::Count | Function::Exists => range(probe),
                Function::Sum(_) => {
                    return Some(range(probe))
                        .map(|(low, high)| (Scalar::Amount(low), Scalar::Amount(high)));
                }
                Function::Acknowledged { .. } if range(probe + 1).0 > 0 => (0, 0),
                _ => return None,
            };
            Some((Scalar::Integer(low.max(0)), Scalar::Integer(high)))
        };
        certain_option(rule, &|term| within(term, &bounds_of))
    }
}

/// The rule's option, if that follows from the terms whose value is known.
pub(super) fn certain_option<'a>(
    rule: &'a Rule,
    known: &impl Fn(&'a Expr) -> Option<bool>,
) -> Option<usize> {
    for (predicate, option) in &rule.cases {
        if predicate.certainty(known)? {
            return Some(*option);
        }
    }
    Some(rule.otherwise)
}

/// A term's value, if it is the same wherever the calls lie within their bounds.
pub(super) fn within<'a>(
    term: &'a Expr,
    bounds_of: &impl Fn(usize) -> Option<Bounds<'a>>,
) -> Option<bool> {
    let (call, comparison, (least, most)) = match term {
        Expr::Or(_) | Expr::And(_) | Expr::Not(_) => return None,
        Expr::Truthy(call) => {
            (call, Comparison::NotEqual, (Scalar::Integer(0), Scalar::Integer(0)))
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
