//! When each message reaches a role if no fault intervenes.

use std::collections::BTreeMap;

use world_core::Digest;

use super::twister::{STREAMS, Twisters};
use crate::{
    event::Event,
    parallel,
    scenario::Scenario,
    time::{NEVER, Time},
};

/// Below this many events, handing work to other threads costs more than it saves.
const EVENTS_PER_TASK: usize = 1024;

/// For each event of the truth, its receipt or [`NEVER`].
pub fn receipts(scenario: &Scenario, role_index: usize) -> Vec<Time> {
    let (role, events) = (&scenario.roles[role_index], &scenario.truth.events);
    let mut receipts = parallel::by_stretch(events, EVENTS_PER_TASK, |events| {
        unqueued(scenario, role_index, events)
    });
    // A source with a link of its own has a queue of its own; the others share one.
    let mut queues = BTreeMap::new();
    for (event, receipt) in events.iter().zip(&mut receipts) {
        let own = role.links.get_key_value(&event.source);
        if *receipt != NEVER
            && role.recorded_receipt(event).is_none()
            && own.map_or(role.delivery.fifo, |(_, link)| link.fifo)
        {
            let previous = queues.entry(own.map(|(source, _)| source)).or_insert(*receipt);
            *receipt = (*receipt).max(*previous);
            *previous = *receipt;
        }
    }
    receipts
}

/// Receipts before any queue holds them back. Jitter and loss are drawn just as WORLDLINE draws
/// them, so that its files give the same receipts here.
fn unqueued(scenario: &Scenario, role_index: usize, events: &[Event]) -> Vec<Time> {
    let role = &scenario.roles[role_index];
    let (mut receipts, mut uncertain) = (vec![NEVER; events.len()], Vec::new());
    for (position, event) in events.iter().enumerate() {
        if role.sees(event) && !scenario.outages.iter().any(|it| it.silences(role_index, event)) {
            if let Some(receipt) = role.recorded_receipt(event) {
                receipts[position] = receipt;
                continue;
            }
            let link = role.links.get(&event.source).unwrap_or(&role.delivery);
            receipts[position] = event.at.saturating_add(link.latency);
            uncertain.extend(
                (link.jitter > 0 || link.drop_probability > 0.0).then_some((position, link)),
            );
        }
    }
    let (mut twisters, prefix) = (None, format!("{}|deliver/{}/", scenario.seed, role.id));
    let seed = |&(position, _): &(usize, _)| {
        let Digest(hash) = Digest::of([&prefix, &*events[position].id].concat());
        u64::from_be_bytes(hash.as_chunks().0[0])
    };
    for batch in uncertain.chunks(STREAMS) {
        let twisters = twisters.get_or_insert_with(Twisters::new);
        twisters.seed(std::array::from_fn(|lane| batch.get(lane).map_or(0, seed)));
        for (lane, &(position, link)) in batch.iter().enumerate() {
            let mut stream = twisters.stream(lane);
            let is_lost = stream.unit() < link.drop_probability;
            let jitter = if is_lost { NEVER } else { stream.below(link.jitter as u64 + 1) as Time };
            receipts[position] = receipts[position].saturating_add(jitter);
        }
    }
    receipts
}
