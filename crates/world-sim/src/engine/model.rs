//! A scenario made ready to play.

use std::{collections::BTreeMap, sync::Arc};

use rayon::prelude::*;

use super::{
    check::Subject,
    lane::{Lane, Needs},
    link::Link,
    overlay::{Inbox, Overlay},
    probe::{Measure, Probe},
    table::Table,
    world::World,
};
use crate::{
    entities::{Entities, Entity},
    event::{EventIx, Field, Name, Scalar},
    invariant::{Check, Invariant},
    parallel,
    predicate::{Filter, Function},
    scenario::{Firing, Rule, Scenario},
    time::{NEVER, Time},
};

pub struct Model {
    pub scenario: Scenario,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) links: Vec<Link>,
    /// One for each rule.
    pub(crate) plans: Vec<Plan>,
    /// One for each invariant.
    pub(crate) scopes: Vec<Scope>,
    /// What fails with no fault, sorted.
    pub(crate) broken_on_time: Vec<Subject>,
}

pub struct Plan {
    pub entities: Arc<Entities>,
    /// For each call, its probe. `acknowledged` also owns the next one.
    pub probes: Vec<usize>,
    /// The events of the truth that fire the rule, in truth order.
    pub triggers: Vec<(EventIx, Entity)>,
    fired: Table<Entity>,
    /// The same, sorted by entity and receipt. Each is listed under the shared entity as well.
    pub arrivals: Vec<(Entity, Time, EventIx)>,
    /// The invariants that judge its decisions.
    pub invariants: Vec<usize>,
}

/// What an invariant covers in this scenario.
#[derive(Default)]
pub struct Scope {
    /// What it needs and the scenario lacks. If anything, it covers nothing.
    pub missing: Vec<String>,
    pub roles: Vec<usize>,
    pub rules: Vec<usize>,
    pub links: Vec<usize>,
    /// For a quorum, the probe of each rule.
    pub probes: BTreeMap<usize, usize>,
    /// The events that it can fail on even if they are neither copied nor corrupted.
    pub checked: BTreeMap<usize, Vec<EventIx>>,
}

struct Builder<'a> {
    scenario: &'a Scenario,
    links: Vec<Link>,
    needs: Vec<Needs>,
    plans: Vec<Plan>,
}

impl Model {
    pub fn new(scenario: Scenario) -> Self {
        let needs = scenario.roles.iter().map(|_| Needs::default()).collect();
        let (links, plans) = Default::default();
        let mut builder = Builder { scenario: &scenario, links, needs, plans };
        scenario.rules.iter().enumerate().for_each(|(index, rule)| builder.plan(index, rule));
        let invariants = scenario.invariants.iter().enumerate();
        let scopes = invariants.map(|(index, it)| builder.scope(index, it)).collect();
        let Builder { links, needs, mut plans, .. } = builder;
        let lanes = needs.into_iter().enumerate();
        let lanes: Vec<_> =
            lanes.map(|(role, it)| Lane::new(&scenario, &links, role, it)).collect();
        for (plan, rule) in plans.iter_mut().zip(&scenario.rules) {
            for &(event, entity) in &plan.triggers {
                let receipt = lanes[rule.role].receipt(event);
                plan.arrivals
                    .extend([(entity, receipt, event), (Entities::SHARED, receipt, event)]);
            }
            plan.arrivals.par_sort_unstable();
            plan.arrivals.dedup();
        }
        let mut model = Self { scenario, lanes, links, plans, scopes, broken_on_time: Vec::new() };
        let subjects = Vec::from_iter(model.subjects());
        let failing = |subjects: &[Subject]| {
            let on_time = World::new(&model);
            Vec::from_iter(subjects.iter().copied().filter(|&it| on_time.is_broken(it)))
        };
        let mut broken = parallel::by_stretch(&subjects, parallel::LIGHT, failing);
        broken.sort_unstable();
        model.broken_on_time = broken;
        model
    }

    /// When an event reaches a role if no fault intervenes. It may be past the horizon.
    pub fn receipt(&self, role: usize, event: EventIx) -> Option<Time> {
        Some(self.lanes[role].receipt(event)).filter(|&receipt| receipt != NEVER)
    }

    pub(crate) fn baseline(&self, role: usize) -> Inbox<'_> {
        let (truth, lane) = (&self.scenario.truth, &self.lanes[role]);
        Inbox { truth, links: &self.links, lane, timeline: &lane.received, overlay: Overlay::NONE }
    }

    pub(crate) fn omniscient(&self, role: usize) -> Inbox<'_> {
        Inbox { timeline: &self.lanes[role].truth, ..self.baseline(role) }
    }

    /// The occasions on which a rule decides: each trigger, or each instant for each entity.
    pub(crate) fn occasions(&self, rule: usize) -> impl Iterator<Item = u32> + '_ {
        let plan = &self.plans[rule];
        let timed = match &self.scenario.rules[rule].firing {
            Firing::At(times) => times.len() * plan.entities.deciding().len(),
            Firing::On { .. } => 0,
        };
        (0..timed as u32).chain(plan.triggers.iter().map(|(event, _)| *event))
    }

    /// All that can fail unless a message is copied or corrupted.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> + '_ {
        self.scopes.iter().enumerate().flat_map(move |(invariant, scope)| {
            let judges_decisions = self.scenario.invariants[invariant].check.judges_decisions();
            let decisions =
                scope.rules.iter().filter(move |_| judges_decisions).flat_map(move |&rule| {
                    self.occasions(rule)
                        .map(move |occasion| Subject::new(invariant, rule, occasion))
                });
            let deliveries = scope.checked.iter().flat_map(move |(&role, events)| {
                events.iter().map(move |&event| Subject::new(invariant, role, event))
            });
            decisions.chain(deliveries)
        })
    }
}

impl Builder<'_> {
    fn plan(&mut self, index: usize, rule: &Rule) {
        let truth = &self.scenario.truth;
        let entities = truth.entities(&rule.per);
        let mut triggers = Vec::new();
        if let Firing::On { trigger, .. } = &rule.firing {
            let firing =
                |&event: &EventIx| Some((event, entities.fired_by(trigger, &truth[event])?));
            let candidates = Vec::from_iter(truth.within(trigger.kind()));
            triggers = parallel::by_stretch(&candidates, parallel::LIGHT, |events| {
                events.iter().filter_map(firing).collect()
            });
            self.needs[rule.role].triggered_rules.push(index);
            self.needs[rule.role].triggers.extend(triggers.iter().map(|(event, _)| event));
        }
        let (probes, arrivals, invariants) = Default::default();
        let fired = Table::new(truth.len(), triggers.clone());
        self.plans.push(Plan { entities, probes, triggers, fired, arrivals, invariants });
        for call in &rule.calls {
            let measure = match call.function.clone() {
                Function::Count | Function::Exists | Function::Acknowledged { .. } => {
                    Measure::Count
                }
                Function::Sum(field) => Measure::Sum(field),
                Function::Latest { field, by } => Measure::Greatest { by, having: Some(field) },
                Function::Age => Measure::Greatest { by: Field::EventTime, having: None },
            };
            let probe = self.probe(index, &call.filter, rule.window, measure);
            self.plans[index].probes.push(probe);
            if let Function::Acknowledged { ref kind, within } = call.function {
                let link = self.link(Some(kind), &Field::Payload(vec!["acknowledges".into()]));
                self.probe(
                    index,
                    &call.filter,
                    rule.window,
                    Measure::Unacknowledged { link, within },
                );
            }
        }
    }

    fn probe(&mut self, rule: usize, filter: &Filter, window: Time, measure: Measure) -> usize {
        let corrects = Field::corrects();
        let corrections = filter.corrected.map(|_| self.link(Some("correction"), &corrects));
        let needs = &mut self.needs[self.scenario.rules[rule].role];
        let (entities, first_series) = (self.plans[rule].entities.clone(), needs.series);
        needs.series += entities.names.len() + 1;
        let filter = filter.clone();
        needs.probes.push(Probe {
            rule,
            filter,
            window,
            measure,
            corrections,
            entities,
            first_series,
        });
        needs.probes.len() - 1
    }

    fn link(&mut self, kind: Option<&str>, field: &Field) -> usize {
        Link::intern(&mut self.links, &self.scenario.truth, kind, field)
    }

    fn scope(&mut self, index: usize, invariant: &Invariant) -> Scope {
        let Scenario { roles, rules, truth, .. } = self.scenario;
        let check = &invariant.check;
        let is_named = |name: &Option<Name>, id: &Name| name.as_ref().is_none_or(|name| name == id);
        let mut scope = Scope::default();
        scope.roles.extend((0..roles.len()).filter(|&it| is_named(&invariant.role, &roles[it].id)));
        scope.rules.extend((0..rules.len()).filter(|&it| {
            is_named(&invariant.rule, &rules[it].id) && scope.roles.contains(&rules[it].role)
        }));
        let occurs =
            |kind: &str| !truth.of_kind(kind).is_empty() || kind == "decision" && !rules.is_empty();
        let mut missing: Vec<_> = invariant
            .required_signals
            .iter()
            .filter(|it| !occurs(it))
            .map(|it| it.to_string())
            .collect();
        if missing.is_empty() && scope.roles.is_empty() {
            missing.extend(invariant.role.iter().map(|role| format!("view:{role}")));
        }
        if !missing.is_empty() {
            return Scope { missing, ..Scope::default() };
        }
        match check {
            Check::Ordering { link_fields } => {
                scope.links.extend(link_fields.iter().map(|it| self.link(None, it)))
            }
            Check::Response { response_kind, link_field, .. } => {
                scope.links.push(self.link(Some(response_kind), link_field))
            }
            Check::Quorum { filter, window, .. } => {
                let probe =
                    |&rule: &usize| (rule, self.probe(rule, filter, *window, Measure::Count));
                scope.probes.extend(scope.rules.iter().map(probe));
            }
            _ if check.judges_knowledge() => {
                scope.roles.retain(|&role| scope.rules.iter().any(|&it| rules[it].role == role));
            }
            _ => {}
        }
        match check {
            Check::NoFutureKnowledge => {}
            Check::Always { kind, field, .. } => {
                let has_field = |&event: &EventIx| truth[event].get(field) != Scalar::Missing;
                scope.checked.insert(0, truth.within(kind.as_deref()).filter(has_field).collect());
            }
            _ if check.judges_decisions() => {
                scope.rules.iter().for_each(|&it| self.plans[it].invariants.push(index))
            }
            _ => {
                let checked = self.checked_events(check, &scope.links);
                for &role in &scope.roles {
                    self.needs[role].invariants.push(index);
                    self.needs[role].links.extend(&scope.links);
                    self.needs[role].checks.extend(checked.iter().map(|&event| (event, index)));
                    scope.checked.insert(role, checked.clone());
                }
            }
        }
        scope
    }

    fn checked_events(&self, check: &Check, links: &[usize]) -> Vec<EventIx> {
        let truth = &self.scenario.truth;
        let mut events: Vec<_> = match check {
            Check::NeverReceived(filter) | Check::NeverKnown(filter) => {
                truth.within(filter.kind()).filter(|&event| filter.admits(&truth[event])).collect()
            }
            Check::Latency { kind, .. } => truth.within(kind.as_deref()).collect(),
            Check::Response { trigger_kind, .. } => truth.of_kind(trigger_kind).into(),
            Check::Ordering { .. } => {
                links.iter().flat_map(|&it| &self.links[it].pairs).map(|it| it.0).collect()
            }
            _ => Vec::new(),
        };
        events.sort_unstable();
        events.dedup();
        events
    }
}

impl Plan {
    /// The entity for which an event of the truth fires the rule.
    pub fn fired_by(&self, event: EventIx) -> Option<Entity> {
        self.fired.of(event).first().copied()
    }

    /// The triggers of an entity that arrive in `from..=to` if no fault moves them.
    pub fn arriving(&self, entity: Entity, from: Time, to: Time) -> &[(Entity, Time, EventIx)] {
        let upto =
            &self.arrivals[..self.arrivals.partition_point(|it| (it.0, it.1) <= (entity, to))];
        &upto[upto.partition_point(|it| (it.0, it.1) < (entity, from))..]
    }
}
