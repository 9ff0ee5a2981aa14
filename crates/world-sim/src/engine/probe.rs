//! One measurement of a role's known events, indexed so that it can be read at any instant.

use std::sync::{Arc, OnceLock};

use crate::{
    entities::{Entities, Entity},
    event::{Event, EventIx, Field, Scalar},
    predicate::Filter,
    time::{NEVER, Time},
};

const STEPS_PER_BLOCK: usize = 256;

pub struct Probe {
    pub rule: usize,
    pub filter: Filter,
    pub window: Time,
    pub measure: Measure,
    /// The link by which events are corrected, if the filter asks about that.
    pub corrections: Option<usize>,
    pub entities: Arc<Entities>,
    /// It has one series for each entity, starting here.
    pub first_series: usize,
}

pub enum Measure {
    Count,
    Sum(Field),
    /// Counts the matches that still lack an acknowledgement.
    Unacknowledged {
        link: usize,
        within: Time,
    },
    /// Picks the match that is greatest by this field, and of those the last to arrive.
    Greatest {
        by: Field,
        having: Option<Field>,
    },
}

/// That a probe reads an event, and as what.
#[derive(Clone, Copy)]
pub struct Reading {
    pub probe: u32,
    pub entity: Entity,
    /// What it adds to a total, or its rank.
    pub weight: i128,
}

/// One arrival of a matching event. It counts for decisions made in `from..=to`, which may be empty.
#[derive(Clone, Copy)]
pub struct Entry {
    pub event: EventIx,
    pub arrival: Time,
    pub from: Time,
    pub to: Time,
    pub weight: i128,
}

/// What one probe reads of one entity when there is no fault.
#[derive(Default)]
pub struct Series {
    /// In order of receipt.
    pub entries: Vec<Entry>,
    /// The instants at which an entry starts or stops counting, with the total from then on.
    pub steps: Vec<(Time, i128)>,
    /// For each entry, the greatest weight up to it.
    pub ceilings: Vec<i128>,
    pub heaviest: i128,
    /// The least and the greatest total of each block of steps.
    pub blocks: OnceLock<Box<[[i128; 2]]>>,
}

impl Probe {
    pub fn read(&self, index: usize, content: &Event) -> Option<Reading> {
        if !self.filter.admits(content) {
            return None;
        }
        let weight = match &self.measure {
            Measure::Count | Measure::Unacknowledged { .. } => 1,
            Measure::Sum(field) => content.get(field).amount()?,
            Measure::Greatest { having: Some(field), .. }
                if content.get(field) == Scalar::Missing =>
            {
                return None;
            }
            Measure::Greatest { by, .. } if by.is_time() => 0,
            Measure::Greatest { by, .. } => content.get(by).rank()?,
        };
        Some(Reading { probe: index as u32, entity: self.entities.of(content)?, weight })
    }

    pub fn series(&self, entity: Entity) -> usize {
        self.first_series + entity as usize
    }

    /// The series that a decision reads: its entity's, and the one that all entities share.
    pub fn series_for(&self, entity: Entity) -> impl Iterator<Item = usize> + use<> {
        let shared = (entity != Entities::SHARED).then(|| self.series(Entities::SHARED));
        [self.series(entity)].into_iter().chain(shared)
    }

    pub fn links(&self) -> impl Iterator<Item = usize> + use<> {
        let acknowledgements = match self.measure {
            Measure::Unacknowledged { link, .. } => Some(link),
            _ => None,
        };
        self.corrections.into_iter().chain(acknowledgements)
    }

    pub fn ranks_by_stamp(&self) -> bool {
        matches!(self.measure, Measure::Greatest { by: Field::EventTime, .. })
    }

    pub fn reads_stamps(&self) -> bool {
        self.ranks_by_stamp()
            || matches!(self.measure, Measure::Unacknowledged { .. })
            || self.filter.timing.iter().any(|condition| condition.field == Field::EventTime)
    }
}

impl Entry {
    pub fn counts_at(&self, time: Time) -> bool {
        self.from <= time && time <= self.to
    }

    pub fn rank(&self) -> (i128, Time, EventIx) {
        (self.weight, self.arrival, self.event)
    }
}

impl Series {
    /// Indexes the entries once all have been added.
    pub fn seal(&mut self, measure: &Measure) {
        self.entries.sort_by_key(|entry| (entry.arrival, entry.event));
        let is_total = !matches!(measure, Measure::Greatest { .. });
        for entry in &self.entries {
            self.heaviest = self.heaviest.max(entry.weight.abs());
            let weight = if is_total { entry.weight } else { 0 };
            if !is_total {
                self.ceilings
                    .push(self.ceilings.last().map_or(entry.weight, |it| entry.weight.max(*it)));
            }
            if entry.from <= entry.to {
                self.steps.push((entry.from, weight));
                self.steps.extend((entry.to != NEVER).then(|| (entry.to + 1, -weight)));
            }
        }
        self.steps.sort_by_key(|(time, _)| *time);
        (1..self.steps.len()).for_each(|step| self.steps[step].1 += self.steps[step - 1].1);
    }

    pub fn total_at(&self, time: Time) -> i128 {
        let past = self.steps.partition_point(|(step, _)| *step <= time);
        past.checked_sub(1).map_or(0, |last| self.steps[last].1)
    }

    /// No total in `from..=to` lies outside these.
    pub fn extremes(&self, from: Time, to: Time) -> [i128; 2] {
        let join = |a: [i128; 2], b: [i128; 2]| [a[0].min(b[0]), a[1].max(b[1])];
        let of = |steps: &[(Time, i128)]| steps.iter().map(|it| [it.1; 2]).reduce(join);
        let [start, end] = [from, to].map(|time| self.steps.partition_point(|it| it.0 <= time));
        let first = [start.checked_sub(1).map_or(0, |last| self.steps[last].1); 2];
        let whole = start.div_ceil(STEPS_PER_BLOCK)..end / STEPS_PER_BLOCK;
        if whole.is_empty() {
            return of(&self.steps[start..end]).into_iter().fold(first, join);
        }
        let blocks =
            self.blocks.get_or_init(|| self.steps.chunks(STEPS_PER_BLOCK).flat_map(of).collect());
        let rests = [start..whole.start * STEPS_PER_BLOCK, whole.end * STEPS_PER_BLOCK..end];
        let rests = rests.into_iter().flat_map(|rest| of(&self.steps[rest]));
        blocks[whole].iter().copied().chain(rests).fold(first, join)
    }

    /// The positions of the entries that arrived in `from..=to`.
    pub fn arrived(&self, from: Time, to: Time) -> std::ops::Range<usize> {
        let end = self.entries.partition_point(|entry| entry.arrival <= to);
        self.entries[..end].partition_point(|entry| entry.arrival < from)..end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extremes_are_those_of_every_instant() {
        let steps =
            Vec::from_iter((0..1100).map(|it| (2 * it + 1, i128::from(it * it % 1009 - 500))));
        let series = Series { steps, ..Series::default() };
        for (from, length) in
            (0..2300).step_by(97).flat_map(|from| [0, 1, 511, 513, 1300].map(|it| (from, it)))
        {
            let totals = || (from..=from + length).map(|time| series.total_at(time));
            assert_eq!(
                series.extremes(from, from + length).map(Some),
                [totals().min(), totals().max()]
            );
        }
    }
}
