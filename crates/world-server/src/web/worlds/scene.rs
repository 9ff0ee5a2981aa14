//! The part of a scenario that a case is drawn in. It is the same for each world, so that they can be compared.

use world_sim::{
    Decided, Model, World,
    event::EventIx,
    time::{MILLISECOND, Time},
};

use super::case::Case;
use crate::web::axis::Axis;

const WITNESSES_MAX: usize = 12;
const EVENTS_MAX: usize = 24;
const ROLES_MAX: usize = 6;
const DECISIONS_OF_A_RULE_MAX: usize = 24;

pub struct Scene<'a> {
    pub model: &'a Model,
    pub case: &'a Case<'a>,
    pub axis: Axis,
    /// The case's own first.
    pub events: Vec<EventIx>,
    pub own: usize,
    /// How many more happen within the span.
    pub events_left_out: usize,
    pub roles: Vec<usize>,
}

impl<'a> Scene<'a> {
    /// `furthest` is the world in which the case's messages come latest.
    pub fn new(model: &'a Model, case: &'a Case, furthest: &World) -> Self {
        let (scenario, truth) = (&model.scenario, &model.scenario.truth);
        let mut events = Vec::new();
        for &event in &case.events {
            events.extend(
                (events.len() < WITNESSES_MAX && !events.contains(&event)).then_some(event),
            );
        }
        let mut roles: Vec<_> = (0..scenario.roles.len()).collect();
        roles.sort_by_key(|&role| Some(role) != case.role);
        roles.truncate(ROLES_MAX);

        let on_time = World::new(model);
        let arrivals = roles.iter().take(1).flat_map(|&role| {
            let worlds = [&on_time, furthest];
            events.iter().flat_map(move |&event| {
                worlds.into_iter().flat_map(move |it| it.fate(role, event).arrivals)
            })
        });
        let mut times: Vec<Time> =
            events.iter().map(|&event| truth[event].at).chain(arrivals).collect();
        times.extend(case.decision.as_ref().map(|decision| decision.at));
        let from = times.iter().copied().min().unwrap_or(0).min(scenario.horizon);
        let to = times.iter().copied().max().unwrap_or(scenario.horizon).min(scenario.horizon);
        let room = ((to - from) / 10).max(if to == from { MILLISECOND } else { 1 });
        let origin = events.first().map_or(0, |&event| truth[event].at);
        let axis = Axis { from: from - room, to: to.saturating_add(room), origin };

        let [first, end] = [axis.from, axis.to]
            .map(|time| truth.events.partition_point(|it| it.at < time) as EventIx);
        let mut others: Vec<_> = (first..end).filter(|event| !events.contains(event)).collect();
        let rule = case
            .decision
            .as_ref()
            .and_then(|it| scenario.rules.iter().find(|rule| rule.id == it.rule));
        let entity = case.decision.as_ref().and_then(|it| it.entity.as_deref());
        let is_another_entitys = |event: EventIx| {
            let named = rule.and_then(|rule| truth[event].get(rule.per.as_ref()?).as_name());
            named.is_some_and(|name| Some(&*name) != entity)
        };
        let (own, total) = (events.len(), others.len());
        if own + total > EVENTS_MAX {
            others.retain(|&event| !is_another_entitys(event));
        }
        events.extend(others.iter().step_by(others.len().div_ceil(EVENTS_MAX - own).max(1)));
        Self { model, case, axis, events_left_out: own + total - events.len(), events, own, roles }
    }

    /// Each with its role.
    pub fn decisions(&self, world: &World) -> Vec<(usize, Decided)> {
        if self.case.is_real {
            return Vec::new();
        }
        let watched = self.case.decision.as_ref();
        let entity = watched.and_then(|it| it.entity.as_deref());
        let mut all = Vec::new();
        for (index, rule) in self.model.scenario.rules.iter().enumerate() {
            if !rule.is_modelled() || !self.roles.contains(&rule.role) {
                continue;
            }
            let near =
                world.decided_near(index, &self.events, self.axis.from..=self.axis.to, entity);
            let mut near: Vec<_> = near.take(DECISIONS_OF_A_RULE_MAX).collect();
            if let Some(watched) =
                watched.filter(|it| it.rule == rule.id && !near.iter().any(|other| it.is(other)))
            {
                near.extend(world.decided_near(index, &[], watched.at..=watched.at, entity));
            }
            all.extend(near.into_iter().map(|decided| (rule.role, decided)));
        }
        all
    }

    /// The case's own decision, as it comes out in this world. Of several, the wrong one.
    pub fn watched<'d>(&self, decisions: &'d [(usize, Decided)]) -> Option<&'d Decided> {
        let watched = self.case.decision.as_ref()?;
        let own =
            decisions.iter().map(|(_, decided)| decided).filter(|decided| watched.is(decided));
        own.min_by_key(|decided| decided.value == decided.truth_value)
    }
}
