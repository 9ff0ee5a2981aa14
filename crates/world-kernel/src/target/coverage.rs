//! For each signal of a run: how much of it can be seen at all, and whether that much was.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use world_sandbox::driver::Chosen;

use super::{Gap, Spec};

/// One that is built in.
pub struct Signal {
    pub name: &'static str,
    /// What it misses even when nothing is lost.
    blind_to: Option<&'static str>,
}

pub const SIGNALS: [Signal; 6] = [
    Signal {
        name: "processes",
        blind_to: Some(
            "a fork that executes no program; arguments that are changed as they are read",
        ),
    },
    Signal {
        name: "connections",
        blind_to: Some(
            "an address given to sendmsg or sendmmsg; one that is changed as it is read",
        ),
    },
    Signal { name: "files", blind_to: Some("a change that was undone before the end") },
    Signal { name: "output", blind_to: None },
    Signal { name: "usage", blind_to: Some("what lies between two samples") },
    Signal {
        name: "device",
        blind_to: Some("what follows a request, and all that happens on the device"),
    },
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub signal: String,
    /// `sandbox` or `host`.
    pub place: String,
    /// `complete`, `partial`, or for a collector `unknown`.
    pub level: String,
    /// `available`, `degraded` if it has gaps, or `lost` if it has nothing else.
    pub status: String,
    pub required: bool,
    /// Observations, changed files or bytes. It is absent, and not zero, if the signal was lost.
    pub seen: Option<u64>,
    pub blind_to: Option<String>,
}

impl Signal {
    /// What happens on a device is beyond the sandbox.
    pub(super) fn is_whole_with(&self, has_device: bool) -> bool {
        self.name == "output" || (self.name == "device") == has_device
    }
}

/// `seen` has a count for each signal, and for each collector that was started.
pub fn assess(spec: &Spec, seen: &BTreeMap<String, u64>, gaps: &[Gap]) -> Vec<Coverage> {
    let cover = |name: &str, place: &str, level: &str, blind_to: Option<&str>| {
        let count = seen.get(name).copied().unwrap_or(0);
        let status = match gaps.iter().any(|gap| gap.signal == name) {
            false => "available",
            true if count > 0 => "degraded",
            true => "lost",
        };
        Coverage {
            signal: name.into(),
            place: place.into(),
            level: level.into(),
            status: status.into(),
            required: spec.require.contains(name),
            seen: (status != "lost").then_some(count),
            blind_to: blind_to.map(String::from),
        }
    };
    let has_device = matches!(spec.driver, Chosen::Android(_));
    let built_in =
        SIGNALS.iter().filter(|signal| has_device || signal.name != "device").map(|signal| {
            let place = if signal.name == "device" { "host" } else { "sandbox" };
            cover(
                signal.name,
                place,
                if signal.blind_to.is_some() { "partial" } else { "complete" },
                signal.blind_to,
            )
        });
    let captures = spec
        .captures
        .keys()
        .filter(|name| seen.contains_key(*name) && !spec.collectors.contains_key(*name));
    built_in
        .chain(
            spec.collectors.keys().chain(captures).map(|name| cover(name, "host", "unknown", None)),
        )
        .collect()
}
