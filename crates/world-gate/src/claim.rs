//! A typed statement about a commit, with all that it rests on.

use std::{collections::BTreeMap, fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::{escape, unrepeated};

/// The producer of what the gate recomputed itself. An agent is `agent:NAME`.
pub const GATE: &str = "gate";

/// From the worst to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    Failed,
    /// The check could not be finished, or could not judge.
    Unknown,
    /// A sample held no failure.
    EmpiricallyValidated,
    /// The gate did it itself, and saw it hold.
    Attested,
    /// It holds in every case, under the claim's assumptions.
    ProvedWithinModel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// Such as `tests:unit`. A policy's patterns match it.
    pub name: String,
    pub kind: Kind,
    /// What was found, as a clause.
    pub result: String,
    /// The commit that it is about.
    pub subject: String,
    /// The digest of each thing that went into it.
    #[serde(deserialize_with = "unrepeated::field")]
    pub inputs: BTreeMap<String, String>,
    pub procedure: String,
    pub assumptions: Vec<String>,
    pub time: Timestamp,
    pub producer: String,
    /// The record of the bundle that holds its output or report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<String>,
}

impl Kind {
    pub const ALL: [Self; 5] = [
        Self::Failed,
        Self::Unknown,
        Self::EmpiricallyValidated,
        Self::Attested,
        Self::ProvedWithinModel,
    ];

    pub fn name(self) -> &'static str {
        ["FAILED", "UNKNOWN", "EMPIRICALLY_VALIDATED", "ATTESTED", "PROVED_WITHIN_MODEL"]
            [self as usize]
    }

    pub fn holds(self) -> bool {
        self > Self::Unknown
    }

    /// No agent may claim it.
    pub fn is_reserved(self) -> bool {
        self >= Self::Attested
    }
}

impl Claim {
    pub fn is_recomputed(&self) -> bool {
        self.producer == GATE
    }
}

impl From<world_sim::Evidence> for Kind {
    fn from(evidence: world_sim::Evidence) -> Self {
        match evidence {
            world_sim::Evidence::Failed => Self::Failed,
            world_sim::Evidence::Unknown => Self::Unknown,
            world_sim::Evidence::EmpiricallyValidated => Self::EmpiricallyValidated,
            world_sim::Evidence::ProvedWithinModel => Self::ProvedWithinModel,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            format!("`{}` is no kind of claim; write one of {known}", escape::line(text))
        })
    }
}
