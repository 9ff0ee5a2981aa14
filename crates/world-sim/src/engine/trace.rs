//! A whole world written out: each role's view, the decisions and the verdicts, kept apart.

use std::{collections::BTreeMap, ops::RangeInclusive};

use rustc_hash::FxHashSet;
use serde::Serialize;
use world_core::Digest;

use super::{
    check::Outcome,
    explain::Violation,
    world::{Decision, World},
};
use crate::{
    event::{Event, EventIx, Name},
    scenario::{Firing, digest_of},
    time::{Nanos, Time},
};

/// How many violations of one invariant a verdict explains. A decision takes longer.
const DECISIONS_EXPLAINED_MAX: usize = 100;
const DELIVERIES_EXPLAINED_MAX: usize = 10_000;

#[derive(Debug, Serialize)]
pub struct Trace {
    /// Of the scenario, the views and the decisions.
    pub trace_digest: Digest,
    pub decisions: Vec<Decided>,
    pub verdicts: BTreeMap<Name, Verdict>,
    pub views: BTreeMap<Name, Vec<Received>>,
}

/// One delivery.
#[derive(Clone, Debug, Serialize)]
pub struct Received {
    #[serde(skip)]
    pub event: EventIx,
    pub event_id: Name,
    pub received_ns: Nanos,
    /// As the receiver reads it.
    pub event_time_ns: Nanos,
    /// Zero for the original.
    pub copy: usize,
    /// The content, if it is not the truth's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub corrupted: Option<Box<Event>>,
}

/// A [`Decision`] in the scenario's own names.
#[derive(Clone, Debug, Serialize)]
pub struct Decided {
    pub id: Name,
    pub actor: Name,
    pub rule: Name,
    pub entity: Option<Name>,
    pub trigger: Option<Name>,
    pub at_ns: Nanos,
    pub value: String,
    pub truth_value: String,
    /// Wrong, and in a way that the rule calls harmful.
    pub harmful: bool,
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    pub result: Outcome,
    pub version: Name,
    /// The witnesses of all the violations.
    pub witness: Vec<Name>,
    pub violations: Vec<Violation>,
    pub violations_omitted: usize,
    /// Why the result is UNKNOWN.
    pub missing_data: Vec<String>,
}

impl World<'_> {
    pub fn trace(&self) -> Trace {
        let (views, decisions) = (self.views(), self.decided());
        let trace_digest = digest_of(&(self.model.scenario.digest(), &views, &decisions));
        Trace { trace_digest, decisions, verdicts: self.verdicts(), views }
    }

    /// What a role receives up to the horizon, in order of receipt.
    pub fn view(&self, role: usize) -> Vec<Received> {
        let (scenario, mut view) = (&self.model.scenario, Vec::new());
        for event in scenario.truth.indices() {
            let fate = self.fate(role, event);
            let arrivals =
                fate.arrivals.iter().enumerate().filter(|(_, it)| **it <= scenario.horizon);
            view.extend(arrivals.map(|(copy, &arrival)| Received {
                event,
                event_id: scenario.truth[event].id.clone(),
                received_ns: Nanos(arrival),
                event_time_ns: Nanos(fate.stamp),
                copy,
                corrupted: fate.altered.clone(),
            }));
        }
        view.sort_by_key(|received| received.received_ns);
        view
    }

    fn views(&self) -> BTreeMap<Name, Vec<Received>> {
        let roles = self.model.scenario.roles.iter().enumerate();
        roles.map(|(index, role)| (role.id.clone(), self.view(index))).collect()
    }

    /// Every decision, by time, actor and rule.
    pub fn decided(&self) -> Vec<Decided> {
        let all = (0..self.model.plans.len()).flat_map(|rule| self.all_decisions(rule));
        let mut decisions: Vec<_> = all.map(|decision| self.describe(&decision)).collect();
        decisions.sort_by(|a, b| {
            (a.at_ns, &a.actor, &a.rule, &a.id).cmp(&(b.at_ns, &b.actor, &b.rule, &b.id))
        });
        decisions
    }

    /// A rule's decisions in one corner of the world: those that these events fire, and those that it
    /// makes by the clock within the span. If the rule has entities, a name picks one.
    pub fn decided_near(
        &self,
        rule: usize,
        triggers: &[EventIx],
        span: RangeInclusive<Time>,
        entity: Option<&str>,
    ) -> impl Iterator<Item = Decided> {
        let entities = &self.model.plans[rule].entities;
        let (timed, triggers) = match &self.model.scenario.rules[rule].firing {
            Firing::At(times) => {
                let deciding = entities.deciding();
                let chosen = entity.and_then(|name| entities.named(name));
                let chosen = chosen.map_or(deciding.clone(), |one| one..one + 1);
                let within = times.partition_point(|at| at < span.start()) as u32
                    ..times.partition_point(|at| at <= span.end()) as u32;
                let firsts = chosen.map(move |it| (it - deciding.start) * times.len() as u32);
                (
                    Some(firsts.flat_map(move |first| within.clone().map(move |at| first + at))),
                    &[][..],
                )
            }
            Firing::On { .. } => (None, triggers),
        };
        let occasions = timed.into_iter().flatten().chain(triggers.iter().copied());
        occasions.flat_map(move |it| self.decisions(rule, it)).map(|it| self.describe(&it))
    }

    pub(crate) fn describe(&self, decision: &Decision) -> Decided {
        let (scenario, rule) = (&self.model.scenario, &self.model.scenario.rules[decision.rule]);
        let entity = self.model.plans[decision.rule].entities.name(decision.entity).cloned();
        let trigger = decision.trigger.map(|event| scenario.truth[event].id.clone());
        let repeats = !matches!(&rule.firing, Firing::At(times) if times.len() == 1);
        let names = [&rule.actor, &rule.id].into_iter().chain(&entity).chain(&trigger);
        let mut id = names.fold(String::from("decision"), |id, name| id + ":" + name);
        id.extend(repeats.then(|| format!("@{}", decision.at)));
        Decided {
            id: id.into(),
            actor: rule.actor.clone(),
            rule: rule.id.clone(),
            entity,
            trigger,
            at_ns: Nanos(decision.at),
            value: rule.option_name(decision.option).into(),
            truth_value: rule.option_name(decision.truth_option).into(),
            harmful: decision.option != decision.truth_option && rule.is_harmful(decision.option),
        }
    }

    pub fn verdicts(&self) -> BTreeMap<Name, Verdict> {
        let broken = self.broken();
        let invariants =
            self.model.scenario.invariants.iter().zip(self.outcomes(&broken)).enumerate();
        let verdict = |(index, (invariant, result)): (usize, (&crate::Invariant, Outcome))| {
            let own = broken.iter().filter(|subject| subject.invariant() == index);
            let most = if invariant.check.judges_decisions() {
                DECISIONS_EXPLAINED_MAX
            } else {
                DELIVERIES_EXPLAINED_MAX
            };
            let violations: Vec<_> =
                own.clone().take(most).filter_map(|&it| self.explain(it)).collect();
            let mut seen = FxHashSet::default();
            let witnesses = violations.iter().flat_map(|violation| &violation.witness);
            let verdict = Verdict {
                result,
                version: invariant.version.clone(),
                witness: witnesses.filter(|&id| seen.insert(id)).cloned().collect(),
                violations_omitted: own.count() - violations.len(),
                violations,
                missing_data: if result == Outcome::Unknown {
                    self.missing(index)
                } else {
                    Vec::new()
                },
            };
            (invariant.id.clone(), verdict)
        };
        invariants.map(verdict).collect()
    }
}
