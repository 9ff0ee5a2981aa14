//! What is seen of a command while it runs.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use world_core::Raw;

/// Something that was seen, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// Since the Unix epoch.
    pub time_us: u64,
    #[serde(flatten)]
    pub seen: Seen,
}

/// Process ids are the sandbox's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "signal", rename_all = "snake_case")]
pub enum Seen {
    /// An attempt to execute a program. A search of PATH makes several that are not `found`.
    Processes {
        pid: u32,
        parent: Option<u32>,
        program: Raw,
        argv: Vec<Raw>,
        argv_cut: bool,
        found: bool,
    },
    /// An attempt to connect or send to an address.
    Connections {
        pid: u32,
        to: Raw,
    },
    Usage(Load),
    Output {
        stream: String,
        text: Raw,
    },
    /// A request to the gateway of an Android device.
    Device {
        request: Raw,
        refusal: Option<String>,
    },
    /// So many observations of that signal are missing here.
    Gap {
        of: String,
        count: u64,
        cause: String,
    },
}

/// What a set of processes takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// So far, with that of those that have ended.
    pub cpu_us: u64,
    /// Resident, so a shared page counts for each process that has it.
    pub memory_bytes: u64,
    pub processes: u64,
}

/// All that runs in a sandbox at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub load: Load,
    pub processes: Vec<Surveyed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Surveyed {
    pub pid: u32,
    pub parent: u32,
    /// The kernel's letter, such as `R` for running and `T` for stopped.
    pub state: char,
    pub memory_bytes: u64,
    pub argv: Vec<Raw>,
}

impl From<Seen> for Observation {
    fn from(seen: Seen) -> Self {
        Self {
            time_us: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            seen,
        }
    }
}

impl Seen {
    pub fn signal(&self) -> &str {
        match self {
            Self::Processes { .. } => "processes",
            Self::Connections { .. } => "connections",
            Self::Usage(_) => "usage",
            Self::Output { .. } => "output",
            Self::Device { .. } => "device",
            Self::Gap { of, .. } => of,
        }
    }

    /// Every part in which a program's own words may stand.
    pub fn texts_mut(&mut self) -> Vec<&mut Raw> {
        match self {
            Self::Processes { program, argv, .. } => argv.iter_mut().chain([program]).collect(),
            Self::Connections { to: text, .. }
            | Self::Output { text, .. }
            | Self::Device { request: text, .. } => vec![text],
            Self::Usage(_) | Self::Gap { .. } => Vec::new(),
        }
    }
}
