//! Everything about one role that is the same in every world.

use super::{
    link::Link,
    network,
    overlay::{Inbox, Overlay},
    probe::{Probe, Reading, Series},
    table::Table,
};
use crate::{
    event::EventIx,
    parallel,
    scenario::{Scenario, Truth},
    time::{NEVER, Time},
};

pub struct Lane {
    pub probes: Vec<Probe>,
    pub readings: Table<Reading>,
    /// The links that its rules and invariants follow.
    pub links: Vec<usize>,
    /// For each event, those that it refers to or that refer to it.
    pub neighbours: Table<EventIx>,
    pub received: Timeline,
    /// The same as if each event were received the instant it happens.
    pub truth: Timeline,
    /// The rules that fire when a message arrives.
    pub triggered_rules: Vec<usize>,
    /// The invariants that judge each delivery.
    pub invariants: Vec<usize>,
    /// For each event, those of them that can fail on it even if it is not copied or corrupted.
    pub checks: Table<usize>,
    /// The events whose timing can change any verdict, in order of receipt with the lost ones
    /// last. A fault that touches a whole link need not visit the others.
    pub watched: Vec<EventIx>,
    /// The events whose timestamp some rule reads.
    pub stamped: Vec<EventIx>,
    /// The longest that any watched message takes to arrive.
    pub lag_max: Time,
}

#[derive(Default)]
pub struct Timeline {
    pub receipts: Vec<Time>,
    pub series: Vec<Series>,
    /// For each of the lane's readings, the first and last instants at which it counts.
    pub spans: Vec<(Time, Time)>,
}

/// What a role's rules and invariants ask of its lane.
#[derive(Default)]
pub struct Needs {
    pub probes: Vec<Probe>,
    pub series: usize,
    pub links: Vec<usize>,
    pub triggered_rules: Vec<usize>,
    pub triggers: Vec<EventIx>,
    pub invariants: Vec<usize>,
    pub checks: Vec<(EventIx, usize)>,
}

impl Lane {
    pub fn new(scenario: &Scenario, links: &[Link], role: usize, mut needs: Needs) -> Self {
        let truth = &scenario.truth;
        needs.links.extend(needs.probes.iter().flat_map(Probe::links));
        needs.links.sort_unstable();
        needs.links.dedup();
        let (mut readings, mut stamped) = (Vec::new(), Vec::new());
        for (index, probe) in needs.probes.iter().enumerate() {
            let first = readings.len();
            let read = |event| Some((event, probe.read(index, &truth[event])?));
            readings.extend(truth.within(probe.filter.kind()).filter_map(read));
            if probe.reads_stamps() {
                stamped.extend(readings[first..].iter().map(|(event, _)| event));
                stamped.extend(
                    probe.links().flat_map(|link| &links[link].pairs).map(|(from, _)| from),
                );
            }
        }
        stamped.sort_unstable();
        stamped.dedup();
        let pairs = needs.links.iter().flat_map(|&link| &links[link].pairs);
        let neighbours = pairs.flat_map(|&(from, to)| [(from, to), (to, from)]).collect();
        let mut lane = Self {
            probes: needs.probes,
            readings: Table::new(truth.len(), readings),
            links: needs.links,
            neighbours: Table::new(truth.len(), neighbours),
            received: Timeline::default(),
            truth: Timeline::default(),
            triggered_rules: needs.triggered_rules,
            invariants: needs.invariants,
            checks: Table::new(truth.len(), needs.checks),
            watched: needs.triggers,
            stamped,
            lag_max: 0,
        };
        let timeline = |receipts| lane.timeline(truth, links, needs.series, receipts);
        let decides = !lane.probes.is_empty() || !lane.triggered_rules.is_empty();
        let (received, omniscient) = parallel::both(
            truth.len(),
            || timeline(network::receipts(scenario, role)),
            || decides.then(|| timeline(truth.events.iter().map(|event| event.at).collect())),
        );
        (lane.received, lane.truth) = (received, omniscient.unwrap_or_default());
        lane.watch(truth);
        lane
    }

    fn timeline(
        &self,
        truth: &Truth,
        links: &[Link],
        count: usize,
        receipts: Vec<Time>,
    ) -> Timeline {
        let mut timeline = Timeline { receipts, ..Timeline::default() };
        let mut spans = Vec::new();
        let mut series: Vec<_> = (0..count).map(|_| Series::default()).collect();
        let inbox = Inbox { truth, links, lane: self, timeline: &timeline, overlay: Overlay::NONE };
        for event in truth.indices() {
            for reading in self.readings.of(event) {
                let entries =
                    &mut series[self.probes[reading.probe as usize].series(reading.entity)].entries;
                let span = spans.push_mut((NEVER, 0));
                inbox.entries(event, reading, |entry| {
                    *span = (entry.from, entry.to);
                    entries.push(entry);
                });
            }
        }
        for probe in &self.probes {
            let own = &mut series[probe.first_series..][..=probe.entities.names.len()];
            own.iter_mut().for_each(|series| series.seal(&probe.measure));
        }
        (timeline.series, timeline.spans) = (series, spans);
        timeline
    }

    fn watch(&mut self, truth: &Truth) {
        self.watched.extend(truth.indices().filter(|&event| {
            !self.checks.of(event).is_empty()
                || !self.readings.of(event).is_empty()
                || !self.neighbours.of(event).is_empty()
        }));
        let receipts = &self.received.receipts;
        self.watched.sort_by_key(|&event| (receipts[event as usize], event));
        self.watched.dedup();
        let arrived = self.watched_between(0, NEVER).iter();
        self.lag_max =
            arrived.map(|&event| self.receipt(event) - truth[event].at).max().unwrap_or(0);
    }

    pub fn receipt(&self, event: EventIx) -> Time {
        self.received.receipts[event as usize]
    }

    /// The watched events that arrive in `from..to` if no fault moves them.
    pub fn watched_between(&self, from: Time, to: Time) -> &[EventIx] {
        let before = |time| self.watched.partition_point(|&event| self.receipt(event) < time);
        &self.watched[before(from)..before(to.max(from))]
    }

    pub fn watched_but_lost(&self) -> &[EventIx] {
        &self.watched[self.watched_between(0, NEVER).len()..]
    }
}
