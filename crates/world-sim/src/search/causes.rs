//! What a search has found so far: for each distinct cause, its smallest failing schedule.

use std::collections::BTreeMap;

use super::{
    shard::Shard,
    site::{Site, Sites},
};
use crate::{
    engine::{Model, Subject},
    fault::{Effect, Fault},
    invariant::Check,
    time::TIME_MAX,
};

/// Past this many, the rest would tell the reader nothing new.
pub const CAUSES_MAX: usize = 10_000;

/// Two failures share a cause if the same kinds of fault, on the same deliveries, break the same
/// invariant in the same rule or role. The order puts wrong decisions and short schedules first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    is_about_delivery: bool,
    faults: usize,
    invariant: u32,
    owner: u32,
    sites: Sites,
}

#[derive(Clone)]
pub struct Failure {
    pub subject: Subject,
    pub schedule: Vec<Fault>,
}

#[derive(Default)]
pub struct Tally {
    /// Sorted. These are findings already, and are not searched.
    pub broken_on_time: Vec<Subject>,
    pub causes: BTreeMap<Identity, Failure>,
    /// Worlds really evaluated.
    pub worlds: u64,
    pub is_over_budget: bool,
    pub has_more_causes: bool,
    /// It rests on what shards say that they did not find.
    pub is_hearsay: bool,
}

impl Identity {
    pub fn new(model: &Model, subject: Subject, mut sites: Sites) -> Self {
        sites.sort_unstable();
        let is_about_delivery = !matches!(model.check(subject), Check::Decision);
        Self {
            is_about_delivery,
            faults: sites.len(),
            invariant: subject.invariant,
            owner: subject.owner,
            sites,
        }
    }
}

impl Failure {
    pub fn sites(&self, model: &Model) -> Sites {
        self.schedule.iter().map(|fault| Site::of(fault, &model.scenario.truth)).collect()
    }

    /// Which of two failures is kept must not depend on which was found first.
    fn is_smaller_than(&self, other: &Self) -> bool {
        let order =
            (size(&self.schedule), self.subject).cmp(&(size(&other.schedule), other.subject));
        order
            .then_with(|| format!("{:?}", self.schedule).cmp(&format!("{:?}", other.schedule)))
            .is_lt()
    }
}

/// How much a schedule asks of the world. It only compares schedules with the same kinds of fault.
pub fn size(schedule: &[Fault]) -> i128 {
    let size = |fault: &Fault| match fault.effect {
        Effect::Delay { by }
        | Effect::Reorder { by: Some(by), .. }
        | Effect::ClockSkew { offset: by } => i128::from(by).abs(),
        Effect::Duplicate { count, after, spacing } => {
            ((count as i128) << 64) + i128::from(after) + i128::from(spacing)
        }
        Effect::Revoke { from } => (TIME_MAX - from).into(),
        Effect::Stall { from, to } => (to - from).into(),
        Effect::Drop | Effect::Reorder { .. } | Effect::Corrupt(_) => 0,
    };
    schedule.iter().map(size).sum()
}

impl Tally {
    pub fn new(broken_on_time: Vec<Subject>, shard: Shard) -> Self {
        Self { broken_on_time, worlds: shard.owns(0).into(), ..Self::default() }
    }

    pub fn is_broken_on_time(&self, subject: Subject) -> bool {
        self.broken_on_time.binary_search(&subject).is_ok()
    }

    pub fn add(&mut self, model: &Model, failure: Failure) {
        let identity = Identity::new(model, failure.subject, failure.sites(model));
        if self.causes.get(&identity).is_none_or(|kept| failure.is_smaller_than(kept)) {
            self.causes.insert(identity, failure);
        }
        if self.causes.len() > CAUSES_MAX {
            self.causes.pop_last();
            self.has_more_causes = true;
        }
    }

    /// Whether some of these sites, but not all, are already known to be a cause.
    pub fn explains(&self, model: &Model, subject: Subject, sites: &[Site]) -> bool {
        let subset = |mask: u32| {
            sites
                .iter()
                .enumerate()
                .filter(|(it, _)| mask >> it & 1 == 1)
                .map(|(_, it)| *it)
                .collect()
        };
        !self.causes.is_empty()
            && (1..(1 << sites.len()) - 1).any(|mask| self.knows(model, subject, subset(mask)))
    }

    pub fn knows(&self, model: &Model, subject: Subject, sites: Sites) -> bool {
        self.causes.contains_key(&Identity::new(model, subject, sites))
    }
}
