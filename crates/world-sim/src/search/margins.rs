//! For each message and rule, the least delay that changes a decision, and the least that does harm.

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
    /// This is so at this delay, and not at one nanosecond less.
    pub threshold_ns: Nanos,
    /// If not, it is the least delay that does harm, and another is the least that changes a decision.
    #[serde(skip)]
    pub is_least_change: bool,
    pub entity: Option<Name>,
    /// When the decision is made if the message is on time.
    pub at_ns: Nanos,
    /// The message that fires the decision, if one does.
    #[serde(skip)]
    pub trigger: Option<Name>,
    pub on_time_value: Name,
    pub value: Name,
    /// What the truth gives when the decision is then made.
    pub truth_value: Name,
    /// Whether the decision is then wrong in a way that the rule calls harmful.
    pub harmful: bool,
}

impl Margin {
    /// What becomes of the decision, in words.
    pub fn change(&self) -> String {
        let Self { on_time_value, value, truth_value, .. } = self;
        match value == on_time_value {
            true => format!("still {value}, when the truth has come to give {truth_value}"),
            false => format!("{on_time_value} to {value}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sought {
    /// Of the option that is chosen.
    Change,
    /// To a decision that did none on time. A late trigger can do it and change no option, since the truth moves on.
    Harm,
}

#[derive(Clone, Copy)]
struct Flip {
    sought: Sought,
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

/// The longest delay that could still outrank it.
fn most_beside(best: Option<Flip>) -> Time {
    best.map_or(TIME_MAX, |flip| flip.delay - Time::from(flip.harmful))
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
#[derive(Clone, Copy)]
struct Finder<'a> {
    sought: Sought,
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
        let (sought, role) = (Sought::Change, definition.role);
        flips.extend(Finder { sought, model, rule, role, worlds: &worlds }.flips());
    }
    flips.par_sort_by_key(|flip| flip.delay);
    let margin = |Flip { sought, event, delay, on_time, late, harmful }| {
        let (entities, rule) = (&model.plans[on_time.rule].entities, &scenario.rules[on_time.rule]);
        Margin {
            event_id: scenario.truth[event].id.clone(),
            role: scenario.roles[rule.role].id.clone(),
            rule: rule.id.clone(),
            threshold_ns: Nanos(delay),
            is_least_change: sought == Sought::Change,
            entity: entities.name(on_time.entity).cloned(),
            at_ns: Nanos(on_time.at),
            trigger: on_time.trigger.map(|event| scenario.truth[event].id.clone()),
            on_time_value: rule.option_name(on_time.option).into(),
            value: rule.option_name(late.option).into(),
            truth_value: rule.option_name(late.truth_option).into(),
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
        let (mut made, mut least) = (made.flatten_iter().collect::<Vec<_>>(), Least::default());
        least.extend(self.late_triggers(&made, &least));

        let tolerance = delays_up_to(0);
        let (space, mut exposed) = (Space::new(self.model, &tolerance), Vec::new());
        // In batches, since each decision may yield a flip for every message.
        for made in made.chunks(BATCH) {
            let examined = made.par_iter().filter_map(|&made| self.withhold(&space, made));
            for (flips, decision) in examined.collect::<Vec<_>>() {
                least.extend(flips);
                exposed.push(decision);
            }
        }
        least.extend(self.latecomers(&mut exposed, &least));

        let finder = Self { sought: Sought::Harm, ..*self };
        made.retain(|it| !self.harms(it.on_time));
        exposed.retain(|it| self.could_be_harmed(it.made));
        least.extend(finder.late_triggers(&made, &least));
        least.extend(finder.latecomers(&mut exposed, &least));
        let harms = least.harm.into_values().map(|flip| Flip { sought: Sought::Harm, ..flip });
        let is_apart = |flip: &Flip| {
            least.change.get(&flip.event).is_none_or(|it| !it.harmful || flip.delay < it.delay)
        };
        let mut flips = Vec::from_iter(harms.filter(is_apart));
        flips.extend(least.change.into_values());
        flips.par_sort_unstable_by_key(|flip| (flip.event, flip.sought == Sought::Harm));
        flips
    }

    fn harms(&self, decision: Decision) -> bool {
        decision.option != decision.truth_option
            && self.model.scenario.rules[self.rule].is_harmful(decision.option)
    }

    /// While it stays at its instant.
    fn could_be_harmed(&self, Made { on_time, .. }: Made) -> bool {
        let mut options = 0..self.model.scenario.rules[self.rule].options.len();
        !self.harms(on_time)
            && options.any(|it| self.harms(Decision { option: Some(it), ..on_time }))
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
        let changes = read.filter_map(|it| self.first_flip(made, it.event, &points, TIME_MAX));
        let mut flips = Vec::from_iter(changes);
        if self.could_be_harmed(made) {
            let (finder, harmless) =
                (Self { sought: Sought::Harm, ..*self }, flips.iter().filter(|it| !it.harmful));
            let harms =
                harmless.filter_map(|it| finder.first_flip(made, it.event, &points, TIME_MAX));
            flips.extend(Vec::from_iter(harms));
        }
        Some((flips, Exposed { made, points }))
    }

    /// Lets a message arrive at each of the points in turn, and `most` late at the most.
    fn first_flip(&self, made: Made, event: EventIx, points: &[Time], most: Time) -> Option<Flip> {
        let (Made { occasion, on_time }, world) = (made, &mut *self.world());
        let receipt = self.model.lanes[self.role].receipt(event);
        let late_by = |by| [Fault::on(self.role, event, Effect::Delay { by })];
        let mut flips = |by| {
            let world = played(world, &late_by(by));
            match self.sought {
                Sought::Change => world.option(self.rule, occasion) != on_time.option,
                Sought::Harm => {
                    world.decisions(self.rule, occasion).iter().any(|&it| self.harms(it))
                }
            }
        };
        let later = points[points.partition_point(|&point| point <= receipt)..].iter();
        let mut delays = later.map(|point| point - receipt).take_while(|&delay| delay <= most);
        let delay = delays.find(|&delay| flips(delay))?;
        assert!(!flips(delay - 1), "the classes of delay missed a boundary");
        let late = *played(world, &late_by(delay)).decisions(self.rule, occasion).first()?;
        Some(Flip { sought: self.sought, event, delay, on_time, late, harmful: self.harms(late) })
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

/// The least flips so far, for each message.
#[derive(Default)]
struct Least {
    change: FxHashMap<EventIx, Flip>,
    harm: FxHashMap<EventIx, Flip>,
}

impl Least {
    fn get(&self, sought: Sought, event: EventIx) -> Option<Flip> {
        if sought == Sought::Change { &self.change } else { &self.harm }.get(&event).copied()
    }

    fn extend(&mut self, flips: Vec<Flip>) {
        for flip in flips {
            let maps =
                [(flip.sought == Sought::Change, &mut self.change), (flip.harmful, &mut self.harm)];
            for (_, least) in maps.into_iter().filter(|(counts, _)| *counts) {
                let kept = least.entry(flip.event).or_insert(flip);
                if flip.rank() < kept.rank() {
                    *kept = flip;
                }
            }
        }
    }
}
