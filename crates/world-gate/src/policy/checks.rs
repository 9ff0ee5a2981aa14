//! What a policy asks the gate to do, as plain data.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;
use world_core::duration;
use world_sim::{
    FaultKind, Strategy, Tolerance,
    time::{self, Time},
};

use super::pattern::{FilePattern, NamePattern};
use crate::Kind;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Checks {
    pub setup: Option<Command>,
    pub build: Option<Command>,
    pub tests: BTreeMap<String, Command>,
    pub scenarios: Vec<Scenarios>,
    #[serde(flatten)]
    pub floor: Floor,
    pub causes: BTreeMap<String, Cause>,
    pub genomes: BTreeMap<String, Challenge>,
    pub repairs: BTreeMap<String, Pair>,
    pub contracts: Vec<Contracts>,
    pub runs: Option<Runs>,
    pub provenance: Option<Provenance>,
    pub show: Vec<String>,
    pub max_age: Option<Span>,
    pub max_age_s: Option<u64>,
    pub required: Vec<Required>,
    pub forbid_producers_for_kinds: BTreeMap<Kind, Vec<NamePattern>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Command {
    pub run: String,
    pub timeout: Option<Span>,
    pub allow_net: Vec<String>,
    pub allow_ports: Vec<u16>,
    pub env: Vec<String>,
    pub credentials: Vec<String>,
    pub artifacts: Vec<FilePattern>,
    pub junit: Vec<FilePattern>,
    pub min_tests: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Scenarios {
    pub files: FilePattern,
    pub strategy: Option<Strategy>,
    pub budget: Option<u64>,
    #[serde(default)]
    pub assumes: Vec<String>,
    #[serde(flatten)]
    pub floor: Floor,
}

/// What a scenario cannot leave out.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Floor {
    pub invariants: Vec<String>,
    pub faults: Option<Faults>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Faults {
    kinds: Vec<FaultKind>,
    max_faults: Option<usize>,
    max_delay: Option<Length>,
    max_copies: usize,
    max_skew: Option<Length>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Cause {
    pub scenario: PathBuf,
    pub schedule: PathBuf,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Challenge {
    pub genome: PathBuf,
    pub reproduces: Vec<FilePattern>,
    pub immune: Vec<FilePattern>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pair {
    pub before: PathBuf,
    pub after: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Contracts {
    pub files: FilePattern,
    #[serde(default)]
    pub functions: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Runs {
    pub files: Vec<FilePattern>,
    pub signers: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Provenance {
    pub since: String,
    pub every_change: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Required {
    pub claim_pattern: NamePattern,
    pub min_kind: Option<Kind>,
    #[serde(default)]
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Length(Time);

impl Faults {
    pub fn least(&self) -> Tolerance {
        Tolerance {
            kinds: self.kinds.iter().copied().collect(),
            max_faults: self.max_faults.unwrap_or(1),
            max_delay: Some(self.max_delay.map_or(0, |it| it.0)),
            max_copies: self.max_copies,
            max_skew: self.max_skew.map_or(0, |it| it.0),
            corrupt_values: Vec::new(),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = duration::ParseDurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        duration::parse(&text).map(Self)
    }
}

impl TryFrom<String> for Length {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        time::parse(&text).map(Self)
    }
}
