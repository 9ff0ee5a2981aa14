//! How one world differs from the baseline for one role, and the role's view that results.

use std::{
    cell::{Cell, OnceCell},
    mem, slice,
};

use super::{
    lane::{Lane, Timeline},
    link::Link,
    probe::{Entry, Measure, Probe, Reading, Series},
};
use crate::{
    entities::Entity,
    event::{Event, EventIx},
    fault::{Fate, Impossible},
    scenario::Truth,
    time::{NEVER, Time},
};

/// Reused from world to world, so that playing a schedule allocates next to nothing.
#[derive(Default)]
pub struct Overlay {
    pub patches: Vec<(EventIx, Fate)>,
    /// For each event, one more than its position among the patches, or zero.
    slots: Vec<u32>,
    /// `(link, target, source)` for each corrupted message that refers to an event, sorted.
    relinked: Vec<(usize, EventIx, EventIx)>,
    /// For each series, the entries of patched events: as they are, and as they were.
    edits: Vec<Edits>,
    /// The probes and entities whose series have edits.
    pub edited: Vec<(u32, Entity)>,
}

#[derive(Default)]
pub struct Edits {
    added: Vec<Entry>,
    removed: Vec<Entry>,
    /// How often a long list of edits has been scanned, and the index that then replaces scanning.
    scans: Cell<u32>,
    index: OnceCell<Box<Series>>,
}

/// A role's view: a timeline seen through an overlay.
#[derive(Clone, Copy)]
pub struct Inbox<'a> {
    pub truth: &'a Truth,
    pub links: &'a [Link],
    pub lane: &'a Lane,
    pub timeline: &'a Timeline,
    pub overlay: &'a Overlay,
}

impl Overlay {
    pub const NONE: &'static Self = &Self {
        patches: Vec::new(),
        slots: Vec::new(),
        relinked: Vec::new(),
        edits: Vec::new(),
        edited: Vec::new(),
    };

    pub fn clear(&mut self, lane: &Lane) {
        for (event, _) in self.patches.drain(..) {
            self.slots[event as usize] = 0;
        }
        for (probe, entity) in self.edited.drain(..) {
            let edits = &mut self.edits[lane.probes[probe as usize].series(entity)];
            edits.added.clear();
            edits.removed.clear();
            (edits.scans, edits.index) = Default::default();
        }
        self.relinked.clear();
    }

    /// Patches the touched events, and with them each event whose standing they can change.
    pub fn fill(
        &mut self,
        base: Inbox,
        touched: &[EventIx],
        fate_of: impl Fn(EventIx) -> Result<Fate, Impossible>,
    ) -> Result<(), Impossible> {
        if self.slots.is_empty() {
            self.slots = vec![0; base.truth.len()];
            self.edits.resize_with(base.timeline.series.len(), Edits::default);
        }
        for &event in touched {
            self.patch(event, &fate_of)?;
        }
        for position in 0..self.patches.len() {
            let (event, Fate { altered, .. }) = &self.patches[position];
            let (event, known) = (*event, self.relinked.len());
            if let Some(content) = altered {
                let target = |&link: &usize| {
                    Some((link, base.links[link].target(base.truth, content)?, event))
                };
                self.relinked.extend(base.lane.links.iter().filter_map(target));
            }
            for new in known..self.relinked.len() {
                self.patch(self.relinked[new].1, &fate_of)?;
            }
            for &neighbour in base.lane.neighbours.of(event) {
                self.patch(neighbour, &fate_of)?;
            }
        }
        self.relinked.sort_unstable();
        self.edit_series(base);
        Ok(())
    }

    fn patch(
        &mut self,
        event: EventIx,
        fate_of: &impl Fn(EventIx) -> Result<Fate, Impossible>,
    ) -> Result<(), Impossible> {
        if self.slots[event as usize] == 0 {
            self.patches.push((event, fate_of(event)?));
            self.slots[event as usize] = self.patches.len() as u32;
        }
        Ok(())
    }

    fn edit_series(&mut self, base: Inbox) {
        let (mut edits, mut edited) = (mem::take(&mut self.edits), mem::take(&mut self.edited));
        let (patched, Lane { probes, readings, .. }) = (Inbox { overlay: self, ..base }, base.lane);
        let mut edit = |reading: &Reading, entry, is_added| {
            let edits = &mut edits[probes[reading.probe as usize].series(reading.entity)];
            if edits.added.is_empty() && edits.removed.is_empty() {
                edited.push((reading.probe, reading.entity));
            }
            if is_added { &mut edits.added } else { &mut edits.removed }.push(entry);
        };
        for &(event, ref fate) in &self.patches {
            for (reading, &(from, to)) in
                readings.of(event).iter().zip(&base.timeline.spans[readings.positions(event)])
            {
                if from <= to {
                    edit(
                        reading,
                        Entry { event, arrival: from, from, to, weight: reading.weight },
                        false,
                    );
                }
                if fate.altered.is_none() && !fate.arrivals.is_empty() {
                    patched.entries(event, reading, |entry| edit(reading, entry, true));
                }
            }
            if let Some(content) = &fate.altered {
                for reading in
                    probes.iter().enumerate().filter_map(|(index, it)| it.read(index, content))
                {
                    patched.entries(event, &reading, |entry| edit(&reading, entry, true));
                }
            }
        }
        (self.edits, self.edited) = (edits, edited);
    }

    pub fn fate(&self, event: EventIx) -> Option<&Fate> {
        let slot = self.slots.get(event as usize)?.checked_sub(1)?;
        Some(&self.patches[slot as usize].1)
    }

    /// The first and last instants at which a series may read differently from the baseline.
    pub fn edited_span(&self, series: usize) -> (Time, Time) {
        let entries = self.edits[series].added.iter().chain(&self.edits[series].removed);
        entries.fold((NEVER, 0), |(from, to), entry| (from.min(entry.from), to.max(entry.to)))
    }
}

impl Edits {
    /// What the edits add to a total at an instant.
    fn change_at(&self, time: Time) -> i128 {
        const SHORT: usize = 64;
        const SCANS_MAX: u32 = 32;
        let removed = self.removed.iter().map(|entry| Entry { weight: -entry.weight, ..*entry });
        let entries = self.added.iter().copied().chain(removed);
        if self.added.len() + self.removed.len() > SHORT
            && self.scans.replace(SCANS_MAX.min(self.scans.get() + 1)) == SCANS_MAX
        {
            let index = self.index.get_or_init(|| {
                let mut series = Series { entries: entries.collect(), ..Series::default() };
                series.seal(&Measure::Count);
                series.into()
            });
            return index.total_at(time);
        }
        entries.filter(|entry| entry.counts_at(time)).map(|entry| entry.weight).sum()
    }
}

impl<'a> Inbox<'a> {
    pub fn arrivals(&self, event: EventIx) -> &'a [Time] {
        match (self.overlay.fate(event), &self.timeline.receipts[event as usize]) {
            (Some(fate), _) => &fate.arrivals,
            (None, &NEVER) => &[],
            (None, receipt) => slice::from_ref(receipt),
        }
    }

    pub fn first_arrival(&self, event: EventIx) -> Time {
        self.arrivals(event).first().copied().unwrap_or(NEVER)
    }

    pub fn stamp(&self, event: EventIx) -> Time {
        self.overlay.fate(event).map_or(self.truth[event].at, |fate| fate.stamp)
    }

    pub fn content(&self, event: EventIx) -> &'a Event {
        self.altered(event).unwrap_or(&self.truth[event])
    }

    pub fn altered(&self, event: EventIx) -> Option<&'a Event> {
        self.overlay.fate(event)?.altered.as_deref()
    }

    /// The messages that refer to an event, as this role reads them.
    pub fn referring(self, link: usize, target: EventIx) -> impl Iterator<Item = EventIx> + 'a {
        let intact = self.links[link].sources.of(target).iter().copied();
        let relinked = &self.overlay.relinked;
        let relinked =
            relinked[relinked.partition_point(|it| (it.0, it.1) < (link, target))..].iter();
        intact
            .filter(move |&source| self.altered(source).is_none())
            .chain(relinked.take_while(move |it| (it.0, it.1) == (link, target)).map(|it| it.2))
    }

    /// Works out when each arrival of an event counts for a probe.
    #[inline]
    pub fn entries(&self, event: EventIx, reading: &Reading, mut emit: impl FnMut(Entry)) {
        let probe = &self.lane.probes[reading.probe as usize];
        let (mut from, mut until) = (0, NEVER);
        if let Some(link) = probe.corrections {
            let corrected = self.referring(link, event).map(|it| self.first_arrival(it)).min();
            *(if probe.filter.corrected == Some(true) { &mut from } else { &mut until }) =
                corrected.unwrap_or(NEVER);
        }
        if let Measure::Unacknowledged { link, within } = probe.measure {
            let is_prompt = |&ack: &EventIx| {
                (0..=within).contains(&self.stamp(ack).saturating_sub(self.stamp(event)))
            };
            let acknowledged =
                self.referring(link, event).filter(is_prompt).map(|it| self.first_arrival(it));
            until = acknowledged.fold(until, Time::min);
        }
        let last = if until == NEVER { NEVER } else { until - 1 };
        let weight = if probe.ranks_by_stamp() { self.stamp(event).into() } else { reading.weight };
        let copies = if probe.filter.once { 1 } else { usize::MAX };
        for &arrival in self.arrivals(event).iter().take(copies) {
            let is_timely = probe.filter.timing.is_empty()
                || probe.filter.admits_timing(self.stamp(event), arrival);
            let to = if is_timely { last.min(arrival.saturating_add(probe.window)) } else { -1 };
            emit(Entry { event, arrival, from: from.max(arrival), to, weight });
        }
    }

    pub fn total(&self, probe: &Probe, entity: Entity, time: Time) -> i128 {
        let total = |series: usize| {
            let change = self.overlay.edits.get(series).map_or(0, |edits| edits.change_at(time));
            self.timeline.series[series].total_at(time) + change
        };
        probe.series_for(entity).map(total).sum()
    }

    pub fn greatest(&self, probe: &Probe, entity: Entity, time: Time) -> Option<&'a Entry> {
        let added = probe.series_for(entity).flat_map(|series| self.added(series));
        let mut best = added.filter(|entry| entry.counts_at(time)).max_by_key(|entry| entry.rank());
        for series in probe.series_for(entity).map(|series| &self.timeline.series[series]) {
            for position in series.arrived(time.saturating_sub(probe.window), time).rev() {
                let entry = &series.entries[position];
                if best.is_some_and(|best| {
                    best.rank() > (series.ceilings[position], entry.arrival, entry.event)
                }) {
                    break;
                }
                if self.is_intact_at(entry, time)
                    && best.is_none_or(|best| entry.rank() > best.rank())
                {
                    best = Some(entry);
                }
            }
        }
        best
    }

    /// The events that count for a probe at an instant, once for each arrival.
    pub fn counted(
        self,
        probe: &'a Probe,
        entity: Entity,
        time: Time,
    ) -> impl Iterator<Item = EventIx> + 'a {
        probe.series_for(entity).flat_map(move |index| {
            let series = &self.timeline.series[index];
            let base = &series.entries[series.arrived(time.saturating_sub(probe.window), time)];
            let added = self.added(index).iter().filter(move |entry| entry.counts_at(time));
            base.iter()
                .filter(move |entry| self.is_intact_at(entry, time))
                .chain(added)
                .map(|it| it.event)
        })
    }

    fn added(&self, series: usize) -> &'a [Entry] {
        self.overlay.edits.get(series).map_or(&[], |edits| &edits.added)
    }

    fn is_intact_at(&self, entry: &Entry, time: Time) -> bool {
        entry.counts_at(time) && self.overlay.fate(entry.event).is_none()
    }
}
