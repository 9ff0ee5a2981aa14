//! For each message and rule, the least delay that changes a decision.

mod latecomers;
mod sway;
mod triggers;

use std::sync::{Mutex, MutexGuard};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use world_core::locked;

use super::{classes::Face, space::Space};
use crate::{
    engine::{Decision, Model, World},
    event::{EventIx, Name},
    fault::{Effect, Fault, FaultKind},
    time::{Nanos, TIME_MAX, Time},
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
    harmful: bool,
}

impl Flip {
    /// One delay may flip several decisions, and a harmful flip tells most.
    fn rank(&self) -> impl Ord + use<> {
        (self.delay, !self.harmful, self.on_time.at, self.on_time.trigger)
    }
}

/// A decision on time.
#[derive(Clone, Copy)]
struct Made {
    occasion: u32,
    on_time: Decision,
}

/// A decision that one late message other than its trigger might change.
struct Exposed {
    made: Made,
    /// The arrivals at which a message's effect on it can change, ascending.
    points: Vec<Time>,
}

/// Finds the flips of one rule.
struct Finder<'a> {
    model: &'a Model,
    rule: usize,
    role: usize,
    /// One for each thread, since a world's first play costs as much as the scenario is large.
    worlds: &'a [Mutex<World<'a>>],
}

/// Every flip threshold, smallest first.
pub fn margins(model: &Model) -> Vec<Margin> {
    let (scenario, mut flips) = (&model.scenario, Vec::new());
    let worlds =
        Vec::from_iter((0..=rayon::current_num_threads()).map(|_| World::new(model).into()));
    for (rule, definition) in scenario.rules.iter().enumerate() {
        flips.extend(Finder { model, rule, role: definition.role, worlds: &worlds }.flips());
    }
    flips.par_sort_by_key(|flip| flip.delay);
    let margin = |Flip { event, delay, on_time, late, harmful }| {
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
            harmful,
        }
    };
    flips.into_iter().map(margin).collect()
}

impl<'a> Finder<'a> {
    /// A late message changes a decision in one of three ways: it is the trigger, the decision
    /// was reading it, or it comes to be read. Each is searched from the side that keeps it short.
    fn flips(&self) -> Vec<Flip> {
        let occasions = Vec::from_iter(self.model.occasions(self.rule));
        let decide = |world: &mut World, occasion| {
            let on_time = *world.decisions(self.rule, occasion).first()?;
            on_time.option.map(|_| Made { occasion, on_time })
        };
        let made = occasions.into_par_iter().map_init(|| World::new(self.model), decide);
        let (made, mut least) = (made.flatten_iter().collect::<Vec<_>>(), FxHashMap::default());
        self.late_triggers(&made).into_iter().for_each(|flip| keep_least(&mut least, flip));

        let tolerance = delays_up_to(0);
        let (space, mut exposed) = (Space::new(self.model, &tolerance), Vec::new());
        // In batches, since each decision may yield a flip for every message.
        for made in made.chunks(BATCH) {
            let examined = made.par_iter().filter_map(|&made| self.withhold(&space, made));
            for (flips, decision) in examined.collect::<Vec<_>>() {
                flips.into_iter().for_each(|flip| keep_least(&mut least, flip));
                exposed.push(decision);
            }
        }
        for flip in self.latecomers(&mut exposed, &least) {
            keep_least(&mut least, flip);
        }
        let mut flips: Vec<_> = least.into_values().collect();
        flips.par_sort_unstable_by_key(|flip| flip.event);
        flips
    }

    /// The flips of the messages that a decision reads. `None` if no one message could change it.
    fn withhold(&self, space: &Space, made: Made) -> Option<(Vec<Flip>, Exposed)> {
        let Made { occasion, on_time } = made;
        if space.slack_at(self.rule, on_time.entity, on_time.at).is_settled(1) {
            return None;
        }
        let focus = space.focus_on_decision(self.rule, occasion, None, 1);
        let points = focus.cuts.points(&[Face::Arrival, Face::Ranked]);
        let read = focus.concerns.iter().filter(|concern| Some(concern.event) != on_time.trigger);
        let flips = read.filter_map(|it| self.first_flip(made, it.event, &points, TIME_MAX));
        Some((flips.collect(), Exposed { made, points }))
    }

    /// Lets a message arrive at each of the points in turn, and `most` late at the most.
    fn first_flip(&self, made: Made, event: EventIx, points: &[Time], most: Time) -> Option<Flip> {
        let (Made { occasion, on_time }, world) = (made, &mut *self.world());
        let receipt = self.model.lanes[self.role].receipt(event);
        let late_by = |by| [Fault::on(self.role, event, Effect::Delay { by })];
        let mut flips =
            |by| played(world, &late_by(by)).option(self.rule, occasion) != on_time.option;
        let later = points[points.partition_point(|&point| point <= receipt)..].iter();
        let mut delays = later.map(|point| point - receipt).take_while(|&delay| delay <= most);
        let delay = delays.find(|&delay| flips(delay))?;
        assert!(!flips(delay - 1), "the classes of delay missed a boundary");
        let late = *played(world, &late_by(delay)).decisions(self.rule, occasion).first()?;
        let harmful = late.option != late.truth_option
            && self.model.scenario.rules[self.rule].is_harmful(late.option);
        Some(Flip { event, delay, on_time, late, harmful })
    }

    fn world(&self) -> MutexGuard<'a, World<'a>> {
        locked(&self.worlds[rayon::current_thread_index().map_or(0, |index| index + 1)])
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
    if flip.rank() < kept.rank() {
        *kept = flip;
    }
}
