//! What a log's times of receipt say about its links.

use std::collections::BTreeMap;

use serde::Serialize;

use super::rows::Row;
use crate::{
    event::Name,
    scenario::{Delivery, Role},
    time::{Nanos, Time},
};

/// The busiest sources get a link of their own.
const LINKS_MAX: usize = 200;

#[derive(Debug, Serialize)]
pub struct Delays {
    /// `None` stands for all of them together.
    pub source: Option<Name>,
    pub receipts: usize,
    pub min_ns: Nanos,
    pub median_ns: Nanos,
    pub p95_ns: Nanos,
    pub max_ns: Nanos,
    /// How many arrived before an earlier one did.
    pub overtakings: usize,
}

#[derive(Default)]
struct Sample {
    delays: Vec<Time>,
    /// The latest receipt among earlier events, and among those of the current instant too.
    latest: (Option<Time>, Option<Time>),
    at: Time,
    overtakings: usize,
}

/// All sources together, and then each, the busiest first. Empty if nothing has a receipt.
pub fn estimate(rows: &[Row]) -> Vec<Delays> {
    let (mut all, mut each) = (Sample::default(), BTreeMap::<&Name, Sample>::new());
    for row in rows {
        if let Some(received) = row.received {
            all.add(row.at, received);
            each.entry(&row.source).or_default().add(row.at, received);
        }
    }
    let mut each = Vec::from_iter(each);
    each.sort_by_key(|(_, sample)| std::cmp::Reverse(sample.delays.len()));
    let each =
        each.into_iter().take(LINKS_MAX).map(|(source, sample)| (Some(source.clone()), sample));
    [(None, all)]
        .into_iter()
        .chain(each)
        .filter_map(|(source, sample)| sample.summary(source))
        .collect()
}

pub fn roles(ids: &[Name], delays: &[Delays]) -> Vec<Role> {
    let link = |it: &Delays| Delivery {
        latency: it.min_ns.0,
        jitter: it.p95_ns.0 - it.min_ns.0,
        drop_probability: 0.0,
        fifo: it.overtakings == 0,
    };
    let role = |id: &Name| Role {
        id: id.clone(),
        visibility: None,
        delivery: delays.first().map_or(Delivery::INSTANT, link),
        links: delays.iter().filter_map(|it| Some((it.source.clone()?, link(it)))).collect(),
        is_recorded: !delays.is_empty(),
    };
    ids.iter().map(role).collect()
}

impl Sample {
    fn add(&mut self, at: Time, received: Time) {
        if at != self.at {
            (self.latest.0, self.at) = (self.latest.1, at);
        }
        self.overtakings += usize::from(Some(received) < self.latest.0);
        self.latest.1 = self.latest.1.max(Some(received));
        self.delays.push(received - at);
    }

    fn summary(mut self, source: Option<Name>) -> Option<Delays> {
        let receipts = Some(self.delays.len()).filter(|&count| count > 0)?;
        let [min_ns, median_ns, p95_ns, max_ns] = [0, 50, 95, 100].map(|percent| {
            Nanos(*self.delays.select_nth_unstable((receipts * percent).div_ceil(100).max(1) - 1).1)
        });
        Some(Delays {
            source,
            receipts,
            min_ns,
            median_ns,
            p95_ns,
            max_ns,
            overtakings: self.overtakings,
        })
    }
}
