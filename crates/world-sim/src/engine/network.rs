//! When each message reaches a role if no fault intervenes.

use std::collections::BTreeMap;

use rand_mt::Mt;
use rayon::prelude::*;
use world_core::Digest;

use crate::{
    event::Event,
    scenario::{Delivery, Role, Scenario},
    time::{NEVER, Time},
};

/// Below this many events, handing work to other threads costs more than it saves.
const EVENTS_PER_TASK: usize = 1024;

/// For each event of the truth, its receipt or [`NEVER`].
pub fn receipts(scenario: &Scenario, role_index: usize) -> Vec<Time> {
    let (role, events) = (&scenario.roles[role_index], &scenario.truth.events);
    let receipt = |event: &Event| {
        if !role.sees(event) || scenario.outages.iter().any(|it| it.silences(role_index, event)) {
            return NEVER;
        }
        let link = role.links.get(&event.source).unwrap_or(&role.delivery);
        jitter(scenario.seed, role, event, link)
            .map_or(NEVER, |jitter| event.at.saturating_add(link.latency).saturating_add(jitter))
    };
    let mut receipts: Vec<_> = if events.len() < 2 * EVENTS_PER_TASK {
        events.iter().map(receipt).collect()
    } else {
        events.par_iter().with_min_len(EVENTS_PER_TASK).map(receipt).collect()
    };
    // A source with a link of its own has a queue of its own; the others share one.
    let mut queues = BTreeMap::new();
    for (event, receipt) in events.iter().zip(&mut receipts) {
        let own = role.links.get_key_value(&event.source);
        if *receipt != NEVER && own.map_or(role.delivery.fifo, |(_, link)| link.fifo) {
            let previous = queues.entry(own.map(|(source, _)| source)).or_insert(*receipt);
            *receipt = (*receipt).max(*previous);
            *previous = *receipt;
        }
    }
    receipts
}

/// `None` if the message is lost. The draws are Python's `random()` and `randrange()`, so that
/// WORLDLINE's files give the same receipts here.
fn jitter(seed: i128, role: &Role, event: &Event, link: &Delivery) -> Option<Time> {
    if link.jitter == 0 && link.drop_probability == 0.0 {
        return Some(0);
    }
    let mut stream = stream(&format!("{seed}|deliver/{}/{}", role.id, event.id));
    let is_lost = unit(&mut stream) < link.drop_probability;
    (!is_lost).then(|| below(&mut stream, link.jitter as u64 + 1) as Time)
}

fn stream(name: &str) -> Mt {
    let words = Digest::of(name).0;
    let words = words.as_chunks().0;
    let key = [words[1], words[0]].map(u32::from_be_bytes);
    Mt::new_with_key(key[..if key[1] == 0 { 1 } else { 2 }].iter().copied())
}

fn unit(stream: &mut Mt) -> f64 {
    let (high, low) = (u64::from(stream.next_u32() >> 5), u64::from(stream.next_u32() >> 6));
    (high << 26 | low) as f64 / (1u64 << 53) as f64
}

fn below(stream: &mut Mt, bound: u64) -> u64 {
    let bits = bound.ilog2() + 1;
    loop {
        let low = u64::from(stream.next_u32());
        let draw = match bits {
            ..=32 => low >> (32 - bits),
            _ => u64::from(stream.next_u32() >> (64 - bits)) << 32 | low,
        };
        if draw < bound {
            return draw;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_matches_its_published_vector() {
        let mut stream = stream("20261026|deliver/harbour_ops/correction-001");
        assert_eq!(unit(&mut stream), 0.7739393954854188);
        assert_eq!(below(&mut stream, 1_000_000_001), 781_717_903);
    }
}
