//! What the log says of targets. These shapes are a file format: see `docs/formats.md`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use world_core::{Digest, Raw};
use world_sandbox::{Enforced, Outcome};
use world_store::{Draft, Entry};

use super::{Coverage, FileState, Generation, Template};
use crate::{Event, Output};

const PREFIX: &str = "target.";

#[derive(Clone, Debug)]
pub struct TargetEvent {
    pub target: String,
    /// The index of the entry that started the open run, if this belongs to one.
    pub run: Option<u64>,
    pub act: Act,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "data", rename_all = "snake_case")]
pub enum Act {
    Created {
        workspace: String,
        template: Option<String>,
        settings: Box<Template>,
        generation: Box<Generation>,
        expires: Timestamp,
    },
    Reset {
        generation: Box<Generation>,
    },
    Renewed {
        expires: Timestamp,
    },
    Quarantined {
        reason: String,
    },
    Destroyed {},
    /// `files` is a JSON map from each path that was written to its state.
    Copied {
        direction: Direction,
        workspace: String,
        from: Raw,
        to: Raw,
        files: Digest,
        count: u64,
        bytes: u64,
    },
    /// `mounts` has each mount point, with the folder among the layers that takes its writes.
    RunStarted {
        mounts: Vec<(Raw, Option<Raw>)>,
    },
    /// `owner` names its caller's connection to the supervisor.
    CommandStarted {
        owner: String,
        command: Digest,
        cwd: Raw,
        enforced: Enforced,
    },
    /// With no outcome, it was lost.
    CommandFinished {
        started: u64,
        outcome: Option<Outcome>,
        streams: Option<[Output; 2]>,
        gaps: Vec<Gap>,
    },
    /// `lines` holds one observation a line.
    Observed {
        lines: Digest,
        counts: BTreeMap<String, u64>,
        gaps: Vec<Gap>,
    },
    CollectorStarted {
        name: String,
        on_request: bool,
    },
    Collected {
        started: u64,
        name: String,
        streams: [Output; 2],
        gaps: Vec<Gap>,
    },
    Exported {
        role: String,
        files: BTreeMap<Raw, FileState>,
    },
    Incident(Incident),
    Sealed {
        state: RunState,
        ended_by: EndedBy,
        coverage: Vec<Coverage>,
        gaps: Vec<Gap>,
        bundle: Digest,
        objects: Vec<Digest>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Push,
    Pull,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Running,
    Completed,
    Failed,
    Expired,
    Quarantined,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndedBy {
    Stop,
    Reset,
    Destroy,
    Expiry,
    Incident,
}

/// Something that happened and is not on the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// A signal, a collector, `outputs`, `cleanup` or `log`.
    pub signal: String,
    pub cause: String,
    /// The entry that started the command or collector in which it lies.
    pub within: Option<u64>,
    /// How much is missing, if that is known.
    pub count: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub class: Class,
    pub cause: String,
    pub certainty: Certainty,
    /// Indexes of entries.
    pub evidence: Vec<u64>,
}

/// What broke.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// A command crashed.
    Workload,
    Timeout,
    Memory,
    Disk,
    Processes,
    Sandbox,
    Device,
    Observer,
    /// World itself.
    ControlPlane,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Proven,
    Correlated,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    /// The next command starts a new generation.
    Reset,
    /// Nothing more runs until the owner resets the target.
    Quarantine,
}

impl Class {
    /// These end the run.
    pub const FATAL: [Self; 7] = [
        Self::Memory,
        Self::Disk,
        Self::Processes,
        Self::Sandbox,
        Self::Device,
        Self::Observer,
        Self::ControlPlane,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Workload => "workload",
            Self::Timeout => "timeout",
            Self::Memory => "memory",
            Self::Disk => "disk",
            Self::Processes => "processes",
            Self::Sandbox => "sandbox",
            Self::Device => "device",
            Self::Observer => "observer",
            Self::ControlPlane => "control_plane",
        }
    }
}

impl std::fmt::Display for RunState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(json!(self).as_str().unwrap_or_default())
    }
}

impl Incident {
    pub(super) fn proven(
        class: Class,
        cause: impl ToString,
        evidence: impl IntoIterator<Item = u64>,
    ) -> Self {
        Self {
            class,
            cause: cause.to_string(),
            certainty: Certainty::Proven,
            evidence: Vec::from_iter(evidence),
        }
    }

    pub fn is_fatal(&self) -> bool {
        Class::FATAL.contains(&self.class)
    }
}

impl Gap {
    pub(super) fn new(signal: &str, cause: impl ToString, within: Option<u64>) -> Self {
        Self { signal: signal.into(), cause: cause.to_string(), within, count: None }
    }
}

impl TargetEvent {
    /// `None` for an entry of another kind.
    pub(crate) fn of(entry: &Entry) -> Option<serde_json::Result<Self>> {
        let (kind, data) = (entry.content.kind.strip_prefix(PREFIX)?, &entry.content.data);
        Some(serde_json::from_value(json!({"kind": kind, "data": data})).and_then(|act| {
            Ok(Self {
                target: String::deserialize(&data["target"])?,
                run: data["run"].as_u64(),
                act,
            })
        }))
    }

    pub(crate) fn draft(&self) -> serde_json::Result<Draft> {
        let mut draft: Draft = serde_json::from_value(serde_json::to_value(&self.act)?)?;
        draft.kind.insert_str(0, PREFIX);
        draft.data["target"] = json!(self.target);
        draft.data["run"] = json!(self.run);
        let kept = |streams: &[Output; 2]| {
            Vec::from_iter(streams.iter().flat_map(|it| it.tail.into_iter().chain([it.head])))
        };
        draft.objects = match &self.act {
            Act::Created { generation, .. } | Act::Reset { generation } => {
                draft.trees.push(generation.inputs);
                Vec::new()
            }
            Act::Copied { files: object, .. }
            | Act::CommandStarted { command: object, .. }
            | Act::Observed { lines: object, .. } => vec![*object],
            Act::CommandFinished { streams: Some(streams), .. }
            | Act::Collected { streams, .. } => kept(streams),
            Act::Exported { files, .. } => files.values().filter_map(|file| file.digest).collect(),
            Act::Sealed { objects, .. } => objects.clone(),
            _ => Vec::new(),
        };
        draft.objects.dedup();
        Ok(draft)
    }
}

impl From<TargetEvent> for Event {
    fn from(event: TargetEvent) -> Self {
        Self::Target(Box::new(event))
    }
}
