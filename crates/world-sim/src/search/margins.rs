//! For each message and rule, the least delay that changes a decision.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{classes::Face, space::Space};
use crate::{
    engine::{Decision, Entities, Entity, Measure, Model, Probe, World},
    event::{EventIx, Field, Name},
    fault::{Effect, Fault, FaultKind},
    time::{NEVER, Nanos, TIME_MAX, Time},
    tolerance::Tolerance,
};

const BATCH: usize = 1024;

#[derive(Clone, Debug, Serialize)]
pub struct Margin {
    pub event_id: Name,
    pub role: Name,
    pub rule: Name,
    /// The decision changes at this delay, and not at one nanosecond less.
    pub threshold_ns: Nanos,
    pub entity: Option<Name>,
    /// When the decision is made if the message is on time.
    pub at_ns: Nanos,
    /// The message that fires the decision, if one does.
    #[serde(skip)]
    pub trigger: Option<Name>,
    pub on_time_value: Name,
    pub value: Name,
    /// Whether the changed decision is wrong in a way that the rule calls harmful.
    pub harmful: bool,
}

#[derive(Clone, Copy)]
struct Flip {
    event: EventIx,
    delay: Time,
    on_time: Decision,
    late: Decision,
}

/// A decision that one late message other than its trigger might change.
struct Exposed {
    occasion: u32,
    on_time: Decision,
    /// The arrivals at which a message's effect on it can change, ascending.
    points: Vec<Time>,
}

/// Finds the flips of one rule.
struct Finder<'a> {
    model: &'a Model,
    rule: usize,
    role: usize,
}

/// Every flip threshold, smallest first.
pub fn margins(model: &Model) -> Vec<Margin> {
    let (scenario, mut flips) = (&model.scenario, Vec::new());
    for (rule, definition) in scenario.rules.iter().enumerate() {
        flips.extend(Finder { model, rule, role: definition.role }.flips());
    }
    flips.par_sort_by_key(|flip| flip.delay);
    let margin = |Flip { event, delay, on_time, late }| {
        let (entities, rule) = (&model.plans[on_time.rule].entities, &scenario.rules[on_time.rule]);
        Margin {
            event_id: scenario.truth[event].id.clone(),
            role: scenario.roles[rule.role].id.clone(),
            rule: rule.id.clone(),
            threshold_ns: Nanos(delay),
            entity: entities.name(on_time.entity).cloned(),
            at_ns: Nanos(on_time.at),
            trigger: on_time.trigger.map(|event| scenario.truth[event].id.clone()),
            on_time_value: rule.option_name(on_time.option).into(),
            value: rule.option_name(late.option).into(),
            harmful: late.option != late.truth_option && rule.is_harmful(late.option),
        }
    };
    flips.into_iter().map(margin).collect()
}

impl Finder<'_> {
    /// A late message changes a decision in one of three ways: it is the trigger, the decision
    /// was reading it, or it comes to be read. Each is searched from the side that keeps it short.
    fn flips(&self) -> Vec<Flip> {
        let (tolerance, occasions) =
            (delays_up_to(0), self.model.occasions(self.rule).collect::<Vec<_>>());
        let space = Space::new(self.model, &tolerance);
        let examine =
            |world: &mut World, &occasion: &u32| {
                let on_time = *played(world, &[]).decisions(self.rule, occasion).first()?;
                let mut flips = Vec::from_iter(self.move_trigger(world, occasion, on_time));
                if on_time.option.is_none()
                    || space.slack_at(self.rule, on_time.entity, on_time.at).is_settled(1)
                {
                    return Some((flips, None));
                }
                let focus = space.focus_on_decision(self.rule, occasion, None, 1);
                let exposed = Exposed {
                    occasion,
                    on_time,
                    points: focus.cuts.points(&[Face::Arrival, Face::Ranked]),
                };
                let read =
                    focus.concerns.iter().filter(|concern| Some(concern.event) != on_time.trigger);
                flips.extend(read.filter_map(|concern| {
                    self.first_flip(world, &exposed, concern.event, TIME_MAX)
                }));
                Some((flips, Some(exposed)))
            };
        let (mut least, mut exposed) = (FxHashMap::default(), Vec::new());
        // In batches, since each decision may yield a flip for every message.
        for occasions in occasions.chunks(BATCH) {
            let examined =
                occasions.par_iter().with_max_len(16).map_init(|| World::new(self.model), examine);
            for (flips, decision) in examined.flatten_iter().collect::<Vec<_>>() {
                flips.into_iter().for_each(|flip| keep_least(&mut least, flip));
                exposed.extend(decision);
            }
        }
        for flip in self.latecomers(&mut exposed, &least) {
            keep_least(&mut least, flip);
        }
        let mut flips: Vec<_> = least.into_values().collect();
        flips.par_sort_unstable_by_key(|flip| flip.event);
        flips
    }

    /// Looks ever further ahead, since most triggers meet a change soon.
    fn move_trigger(&self, world: &mut World, occasion: u32, on_time: Decision) -> Option<Flip> {
        const FEW: usize = 64;
        let (trigger, lane) =
            (on_time.trigger.filter(|_| on_time.option.is_some())?, &self.model.lanes[self.role]);
        let probes = self.model.plans[self.rule].probes.iter().map(|&probe| &lane.probes[probe]);
        let read = probes
            .flat_map(|it| it.series_for(on_time.entity))
            .map(|it| lane.truth.series[it].entries.len());
        let shifts: &[u32] =
            if read.sum::<usize>() > FEW { &[12, 10, 8, 6, 4, 2, 0] } else { &[0] };
        let mut tried = lane.receipt(trigger);
        shifts.iter().find_map(|shift| {
            let reach = (self.model.scenario.horizon >> shift).saturating_add(1);
            let tolerance = delays_up_to(reach);
            let space = Space::new(self.model, &tolerance).blind_to_truth();
            let focus = space.focus_on_decision(self.rule, occasion, None, 1);
            let mut points = focus.cuts.points(&[Face::Arrival, Face::Anchor, Face::Ranked]);
            points.retain(|&point| point > tried);
            tried = lane.receipt(trigger).saturating_add(reach);
            self.first_flip(world, &Exposed { occasion, on_time, points }, trigger, reach)
        })
    }

    /// The flips of old messages that enter a window, or become the last to arrive.
    fn latecomers(&self, exposed: &mut [Exposed], known: &FxHashMap<EventIx, Flip>) -> Vec<Flip> {
        exposed.sort_by_key(|decision| decision.on_time.at);
        // For each entity, its decisions, each with the earliest point of it or any later one.
        let mut ahead: FxHashMap<Entity, Vec<(&Exposed, Time)>> = FxHashMap::default();
        for decision in exposed.iter().rev() {
            let own = Some(decision.on_time.entity).filter(|&entity| entity != Entities::SHARED);
            for later in own.into_iter().chain([Entities::SHARED]) {
                let later = ahead.entry(later).or_default();
                let first = decision.points.first().copied().unwrap_or(NEVER);
                later.push((decision, later.last().map_or(first, |next| first.min(next.1))));
            }
        }
        let lane = &self.model.lanes[self.role];
        let can_enter = |probe: &Probe| {
            probe.rule == self.rule
                && (probe.window != NEVER
                    || matches!(probe.measure, Measure::Greatest { by: Field::ReceivedTime, .. }))
        };
        let enter = |world: &mut World, &event: &EventIx| {
            let entity = lane
                .readings
                .of(event)
                .iter()
                .find(|it| can_enter(&lane.probes[it.probe as usize]))?
                .entity;
            let (decisions, receipt) = (ahead.get(&entity)?, lane.receipt(event));
            let mut best = known.get(&event).copied();
            for (decision, earliest) in
                decisions[..decisions.partition_point(|it| it.0.on_time.at >= receipt)].iter().rev()
            {
                let most = best.map_or(TIME_MAX, |flip| flip.delay - 1);
                if earliest.saturating_sub(receipt) > most {
                    break;
                }
                if decision.on_time.trigger != Some(event) {
                    best = self.first_flip(world, decision, event, most).or(best);
                }
            }
            best
        };
        let events = lane.watched_between(0, NEVER).par_iter().with_min_len(256);
        events.map_init(|| World::new(self.model), enter).flatten_iter().collect()
    }

    fn first_flip(
        &self,
        world: &mut World,
        decision: &Exposed,
        event: EventIx,
        most: Time,
    ) -> Option<Flip> {
        let (Exposed { occasion, on_time, points }, receipt) =
            (decision, self.model.lanes[self.role].receipt(event));
        let late_by = |by| [Fault::on(self.role, event, Effect::Delay { by })];
        let mut flips =
            |by| played(world, &late_by(by)).option(self.rule, *occasion) != on_time.option;
        let later = points[points.partition_point(|&point| point <= receipt)..].iter();
        let mut delays = later.map(|point| point - receipt).take_while(|&delay| delay <= most);
        let delay = delays.find(|&delay| flips(delay))?;
        assert!(!flips(delay - 1), "the classes of delay missed a boundary");
        let late = *played(world, &late_by(delay)).decisions(self.rule, *occasion).first()?;
        Some(Flip { event, delay, on_time: *on_time, late })
    }
}

fn played<'w, 'm>(world: &'w mut World<'m>, delays: &[Fault]) -> &'w World<'m> {
    world.play(delays).expect("a delay makes nothing early");
    world
}

fn delays_up_to(most: Time) -> Tolerance {
    Tolerance {
        kinds: [FaultKind::Delay].into(),
        max_faults: 1,
        max_delay: Some(most),
        ..Tolerance::default()
    }
}

fn keep_least(least: &mut FxHashMap<EventIx, Flip>, flip: Flip) {
    let kept = least.entry(flip.event).or_insert(flip);
    if flip.delay < kept.delay {
        *kept = flip;
    }
}
