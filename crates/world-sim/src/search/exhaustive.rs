//! Tries one world from every class: all single faults, then all pairs, and so on.
//!
//! The work is counted before it is done, in a fixed order. That is what makes the point where a
//! budget runs out, and so the result, independent of threads and shards.

use std::{ops::ControlFlow, sync::Arc};

use rayon::prelude::*;

use super::{
    Player, Progress, Search,
    causes::{Failure, Tally, size},
    focus::Focus,
    shard::Shard,
    site::{Combination, Site, Sites},
    space::Space,
};
use crate::engine::Subject;

/// Less work than this is not worth waking other threads for.
const PARALLEL_WORLDS_MIN: u64 = 4000;
/// Bounds the deliveries that the subjects planned together can hold in memory.
const BATCH_DELIVERIES_MAX: usize = 2_000_000;
/// How far a subject is counted ahead of its turn, when the budget left for it is not yet known.
const EAGER_WORLDS_MAX: u64 = 50_000;
/// Failures are merged after about this many worlds, so that they cannot pile up.
const ROUND_WORLDS_MAX: u64 = 500_000;

/// Narrows a search to the combinations that a genome describes.
pub type Pattern<'a> = &'a (dyn Fn(&Focus, &[Site]) -> bool + Sync);

/// All combinations of one size.
pub struct Level<'a> {
    pub search: &'a Search<'a>,
    pub space: &'a Space<'a>,
    pub faults: usize,
    pub shard: Shard,
    /// Whether the other shards' work is done too, uncounted, since the next level needs it.
    pub is_shared: bool,
    /// Is asked about each prefix of a combination.
    pub pattern: Option<Pattern<'a>>,
}

struct Prepared {
    subject: Subject,
    focus: Focus,
    sites: Vec<Site>,
}

/// The first few combinations that start with one site.
#[derive(Clone, Copy)]
struct Unit {
    first: usize,
    combinations: u64,
    worlds: u64,
}

struct Task {
    prepared: Arc<Prepared>,
    unit: Unit,
    is_own: bool,
}

impl Search<'_> {
    pub(super) fn exhaust(&self, space: &Space, shard: Shard, tally: &mut Tally) {
        let (subjects, most) = (space.subjects(), self.options.tolerance.max_faults);
        let mut budget = self.budget().saturating_sub(1);
        for faults in 1..=most {
            let level = Level {
                search: self,
                space,
                faults,
                shard,
                is_shared: faults < most,
                pattern: None,
            };
            level.run(&subjects, &mut budget, tally);
            if tally.is_over_budget || tally.has_more_causes {
                return;
            }
        }
    }
}

impl Level<'_> {
    pub fn run(&self, subjects: &[Subject], budget: &mut u64, tally: &mut Tally) {
        let (mut found, mut turn) = (Tally::default(), 0);
        let watched =
            self.space.model.lanes.iter().map(|lane| lane.watched.len()).max().unwrap_or(0);
        // A real program may read anything.
        let watched = self.space.program.map_or(watched, |_| self.space.model.scenario.truth.len());
        let known = &*tally;
        for batch in subjects.chunks((BATCH_DELIVERIES_MAX / watched.max(1)).clamp(1, 4096)) {
            let plan = |&subject: &Subject| {
                let prepared = self.prepare(subject, known)?;
                let eager = self.count(&prepared, known, EAGER_WORLDS_MAX);
                Some((Arc::new(prepared), eager))
            };
            let plans: Vec<_> = match batch.len() {
                ..16 => batch.iter().filter_map(plan).collect(),
                _ => batch.par_iter().filter_map(plan).collect(),
            };
            let (mut tasks, mut queued) = (Vec::new(), 0);
            for (prepared, (mut units, mut fits)) in plans {
                if !fits || units.iter().map(|unit| unit.worlds).sum::<u64>() > *budget {
                    (units, fits) = self.count(&prepared, known, *budget);
                }
                for unit in units {
                    (*budget, turn) = (*budget - unit.worlds, turn + 1);
                    let is_own = self.shard.owns(turn);
                    if is_own || self.is_shared {
                        queued += unit.worlds;
                        tasks.push(Task { prepared: prepared.clone(), unit, is_own });
                    }
                }
                if !fits {
                    found.is_over_budget = true;
                    break;
                }
            }
            (self.search.progress)(Progress::Planned(queued));
            self.execute(&tasks, known, &mut found);
            if found.is_over_budget {
                break;
            }
        }
        found.causes.into_values().for_each(|failure| tally.add(self.space.model, failure));
        tally.worlds += found.worlds;
        tally.is_over_budget |= found.is_over_budget;
        tally.has_more_causes |= found.has_more_causes;
    }

    fn prepare(&self, subject: Subject, known: &Tally) -> Option<Prepared> {
        let (space, model) = (self.space, self.space.model);
        let can_reason = self.search.system.is_the_model() && self.pattern.is_none();
        let slack = space.slack(subject).filter(|_| can_reason);
        let settled = slack.as_ref().filter(|it| it.is_settled(self.faults)).map(|it| it.trigger);
        if known.is_broken_on_time(subject) || settled == Some(None) {
            return None;
        }
        let is_cause = |site: Site| known.knows(model, subject, Sites::from(&[site]));
        // A glance at what it requires saves following every trigger.
        if !model.check(subject).judges_decisions()
            && space
                .focus(subject, 0)
                .required
                .is_some_and(|(kind, event)| is_cause(Site { kind, event }))
        {
            return None;
        }
        let focus = match settled.flatten() {
            Some(trigger) => space.focus_on_trigger(subject.owner(), trigger),
            None => space.focus(subject, self.faults),
        };
        let mut sites = space.sites(&focus);
        sites.retain(|&site| {
            !is_cause(site) && self.pattern.is_none_or(|matches| matches(&focus, &[site]))
        });
        if let Some(slack) = slack {
            slack.remove_weak(&mut sites, self.faults);
        }
        let is_first = |(kind, event)| sites.first() == Some(&Site { kind, event });
        focus.required.is_none_or(is_first).then_some(Prepared { subject, focus, sites })
    }

    /// The units that fit in `most` worlds, and whether those are all.
    fn count(&self, prepared: &Prepared, known: &Tally, mut most: u64) -> (Vec<Unit>, bool) {
        let (mut units, firsts) =
            (Vec::new(), if prepared.focus.required.is_some() { 1 } else { usize::MAX });
        for first in (0..prepared.sites.len()).take(firsts) {
            let mut unit = Unit { first, combinations: 0, worlds: 0 };
            let flow = self.walk(prepared, known, first, &mut |combination| {
                let Some(worlds) =
                    combination.map(|it| it.size(most)).filter(|&worlds| worlds <= most)
                else {
                    return ControlFlow::Break(());
                };
                most -= worlds;
                unit = Unit {
                    first,
                    combinations: unit.combinations + 1,
                    worlds: unit.worlds + worlds,
                };
                ControlFlow::Continue(())
            });
            units.extend((unit.worlds > 0).then_some(unit));
            if flow.is_break() {
                return (units, false);
            }
        }
        (units, true)
    }

    fn execute(&self, mut tasks: &[Task], known: &Tally, found: &mut Tally) {
        let system = self.search.system;
        while !tasks.is_empty() {
            let mut worlds = 0;
            let length = tasks.iter().position(|task| {
                worlds += task.unit.worlds;
                worlds > ROUND_WORLDS_MAX
            });
            // However large the tasks, a round holds enough of them to keep every thread busy.
            let length = length.map_or(tasks.len(), |it| {
                (it + 1).max(4 * rayon::current_num_threads()).min(tasks.len())
            });
            let (round, rest) = tasks.split_at(length);
            let attempt =
                |player: &mut Box<dyn Player + '_>, task| self.attempt(&mut **player, task, known);
            let results: Vec<_> = if worlds < PARALLEL_WORLDS_MIN && system.is_the_model() {
                let mut player = system.player();
                round.iter().map(|task| attempt(&mut player, task)).collect()
            } else {
                round.par_iter().map_init(|| system.player(), attempt).collect()
            };
            for (task, (worlds, failures)) in round.iter().zip(results) {
                found.worlds += if task.is_own { worlds } else { 0 };
                failures.into_iter().for_each(|failure| found.add(self.space.model, failure));
            }
            tasks = rest;
        }
    }

    /// How many worlds were tried, and the smallest failure of each combination that has one.
    fn attempt(&self, player: &mut dyn Player, task: &Task, known: &Tally) -> (u64, Vec<Failure>) {
        let (subject, mut left) = (task.prepared.subject, task.unit.combinations);
        let (mut worlds, mut failures) = (0, Vec::new());
        let _ = self.walk(&task.prepared, known, task.unit.first, &mut |combination| {
            let mut smallest: Option<Vec<_>> = None;
            combination.into_iter().for_each(|combination| {
                self.play_ahead(&combination, subject);
                combination.for_each(|schedule| {
                    worlds += 1;
                    if player.breaks(schedule, subject)
                        && smallest.as_ref().is_none_or(|it| size(schedule) < size(it))
                    {
                        smallest = Some(schedule.into());
                    }
                });
            });
            failures.extend(smallest.map(|schedule| Failure { subject, schedule }));
            left -= 1;
            if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        (self.search.progress)(Progress::Tried(worlds));
        (worlds, failures)
    }

    /// A world in real time is mostly waiting, so those of one combination wait side by side.
    /// The judge remembers how each went.
    fn play_ahead(&self, combination: &Combination, subject: Subject) {
        if self.space.resolution(subject).is_some() {
            let (system, mut schedules) = (self.search.system, Vec::new());
            combination.for_each(|schedule| schedules.push(schedule.to_vec()));
            schedules.par_iter().for_each(|it| _ = system.player().breaks(it, subject));
        }
    }

    /// Visits the combinations that start with one site and hold no known cause.
    fn walk(
        &self,
        prepared: &Prepared,
        known: &Tally,
        first: usize,
        visit: &mut impl FnMut(Option<Combination>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        self.extend(prepared, known, &mut Sites::new(), first..first + 1, visit)
    }

    fn extend(
        &self,
        prepared: &Prepared,
        known: &Tally,
        chosen: &mut Sites,
        next: std::ops::Range<usize>,
        visit: &mut impl FnMut(Option<Combination>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let Prepared { subject, focus, sites } = prepared;
        if chosen.len() == self.faults {
            return visit(self.space.combine(focus, chosen));
        }
        for position in next {
            if !focus.admits(chosen, sites[position]) {
                continue;
            }
            chosen.push(sites[position]);
            // Single sites that are causes have been left out already.
            let is_explained =
                self.faults > 2 && known.explains(self.space.model, *subject, chosen);
            if !is_explained && self.pattern.is_none_or(|matches| matches(focus, chosen)) {
                self.extend(prepared, known, chosen, position + 1..sites.len(), visit)?;
            }
            chosen.pop();
        }
        ControlFlow::Continue(())
    }
}
