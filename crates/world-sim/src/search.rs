//! Chooses which worlds to try, and turns those that fail into findings.
//!
//! The exhaustive search is complete for three reasons, each the job of one module:
//!
//! - [`focus`]: a subject depends on only some deliveries, so only faults on those are combined.
//! - [`classes`]: it depends on their times only through comparisons, so one world stands for all
//!   those in which the comparisons come out alike.
//! - [`slack`]: a count far from its threshold cannot be moved across it by a few faults.

mod bracket;
mod causes;
mod classes;
mod corruption;
mod exhaustive;
mod finding;
mod focus;
mod margins;
mod opaque;
mod report;
mod sample;
mod shard;
mod shrink;
mod site;
mod slack;
mod space;

use serde::{Deserialize, Serialize};

pub use self::{
    bracket::Interval,
    corruption::corruptions,
    finding::Finding,
    focus::Part,
    margins::{Margin, margins},
    report::{Evidence, Report},
    shard::{MergeError, Shard, ShardResult, Silence},
};
pub(crate) use self::{
    causes::{Tally, size},
    exhaustive::Level,
    finding::circumstances,
    focus::Focus,
    site::Site,
    space::Space,
};
use crate::{
    engine::{Model, Subject, Violation, World},
    fault::Fault,
    program::{Observed, Reset, Setup},
    tolerance::Tolerance,
};

/// Whatever the worlds are played on: a [`Model`], or a real program that one describes.
pub trait System: Sync {
    /// One for each thread.
    fn player(&self) -> Box<dyn Player + '_>;

    /// Why a clean search of this system proves nothing. Asked when the search is over.
    fn doubts(&self) -> Vec<String>;

    /// Whether it does just what the model does, so that reasoning can stand in for a world.
    fn is_the_model(&self) -> bool {
        false
    }

    /// What there is to report of a real program.
    fn observed(&self) -> Option<Observed> {
        None
    }
}

/// How often one world failed, where it is played more than once.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Trials {
    pub failed: usize,
    pub of: usize,
}

impl Trials {
    pub fn all_failed(self) -> bool {
        self.failed == self.of
    }
}

/// A schedule that describes no world breaks nothing.
pub trait Player {
    /// Every subject that fails, sorted.
    fn broken(&mut self, schedule: &[Fault]) -> Vec<Subject>;

    fn explain(&mut self, schedule: &[Fault], subject: Subject) -> Option<Violation>;

    fn breaks(&mut self, schedule: &[Fault], subject: Subject) -> bool {
        self.broken(schedule).contains(&subject)
    }

    fn trials(&mut self, schedule: &[Fault], subject: Subject) -> Trials {
        Trials { failed: self.breaks(schedule, subject).into(), of: 1 }
    }

    /// As [`Self::breaks`], by a slower road that shares less with the search.
    fn confirms(&mut self, schedule: &[Fault], subject: Subject) -> bool {
        self.breaks(schedule, subject)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// One world from every class that can make a difference. Only this can prove.
    Exhaustive,
    /// Random faults on the deliveries that some rule or invariant reads.
    Guided,
    /// As guided, with times taken from the edges of windows and deadlines.
    Windowed,
    /// Random faults on any delivery.
    Random,
}

#[derive(Clone, Debug, Serialize)]
pub struct Options {
    pub tolerance: Tolerance,
    pub strategy: Strategy,
    /// The most worlds to try, over all shards. `None` is the strategy's default.
    pub budget: Option<u64>,
    /// Chooses the samples. The scenario's own seed fixes its jitter.
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub enum Progress {
    /// This many more worlds are about to be tried.
    Planned(u64),
    Tried(u64),
}

#[derive(Clone)]
pub struct Search<'a> {
    pub model: &'a Model,
    pub system: &'a dyn System,
    pub options: Options,
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

impl Options {
    /// An exhaustive search of the scenario's `faults:` block, or else of the default faults.
    pub fn declared_by(model: &Model) -> Self {
        let tolerance = model.scenario.tolerance.clone().unwrap_or_default();
        Self { tolerance, strategy: Strategy::Exhaustive, budget: None, seed: 0 }
    }
}

impl<'a> Search<'a> {
    pub fn new(model: &'a Model, options: Options) -> Self {
        Self { model, system: model, options, progress: &|_| {} }
    }

    /// The most worlds to try. The default is some seconds' work, so it is lower where a fault on
    /// a whole link can make one world cost as much as many.
    pub fn budget(&self) -> u64 {
        const DELIVERIES_PER_WORLD: usize = 32;
        let Options { tolerance, strategy, budget, .. } = &self.options;
        let watched = self.model.lanes.iter().map(|lane| lane.watched.len()).max();
        let touched = watched.filter(|_| tolerance.kinds.iter().any(|kind| kind.is_wide()));
        let affordable = match self.program() {
            Some(Setup { resolution: Some(_), .. }) => 500,
            Some(Setup { reset: Reset::Restart, .. }) => 5000,
            Some(_) => (1_000_000 / self.model.scenario.truth.len().max(10)) as u64,
            None => 20_000_000 / (1 + touched.unwrap_or(0) / DELIVERIES_PER_WORLD) as u64,
        };
        budget.unwrap_or(if *strategy == Strategy::Exhaustive {
            affordable
        } else {
            affordable.min(20_000)
        })
    }

    /// Runs on rayon's current pool. The result does not depend on its size.
    pub fn explore(&self) -> Report {
        self.conclude(self.run(Shard::WHOLE))
    }

    /// The real program that the worlds are played on, if they are.
    fn program(&self) -> Option<&'a Setup> {
        self.model.scenario.system.as_ref().filter(|_| !self.system.is_the_model())
    }

    pub(crate) fn space<'s>(&'s self, tolerance: &'s Tolerance) -> Space<'s> {
        Space::new(self.model, tolerance).on(self.program())
    }

    fn run(&self, shard: Shard) -> Tally {
        let space = self.space(&self.options.tolerance);
        let mut tally = Tally::new(self.system.player().broken(&[]), shard);
        match self.options.strategy {
            Strategy::Exhaustive => self.exhaust(&space, shard, &mut tally),
            _ => self.sample(&space, shard, &mut tally),
        }
        tally
    }
}

impl System for Model {
    fn player(&self) -> Box<dyn Player + '_> {
        Box::new((self, World::new(self)))
    }

    fn doubts(&self) -> Vec<String> {
        let unmodelled = self.scenario.rules.iter().filter(|rule| !rule.is_modelled());
        unmodelled.map(|rule| format!("only the real program can decide {}", rule.id)).collect()
    }

    fn is_the_model(&self) -> bool {
        true
    }
}

impl Player for (&Model, World<'_>) {
    fn broken(&mut self, schedule: &[Fault]) -> Vec<Subject> {
        self.1.play(schedule).map_or_default(|()| self.1.broken())
    }

    fn explain(&mut self, schedule: &[Fault], subject: Subject) -> Option<Violation> {
        self.1.play(schedule).ok().and_then(|()| self.1.explain(subject))
    }

    fn breaks(&mut self, schedule: &[Fault], subject: Subject) -> bool {
        self.1.play(schedule).is_ok() && self.1.is_broken(subject)
    }

    fn confirms(&mut self, schedule: &[Fault], subject: Subject) -> bool {
        let (model, world) = self;
        let role = Some(model.role_of(subject)).filter(|&role| role < model.lanes.len());
        world.play(schedule).is_ok()
            && role.is_none_or(|role| world.recompute(role).is_ok())
            && world.is_broken(subject)
    }
}
