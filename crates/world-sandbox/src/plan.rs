//! What a caller asks for: a file system, and commands to run in it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use world_core::Raw;

/// Shown read-only where they exist. The rest of the host is absent unless a [`Mount`] names it.
pub const SYSTEM_FOLDERS: [&str; 12] = [
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/gnu/store",
    "/snap",
];

/// Writable, private and in memory.
pub const SCRATCH_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Host paths here are absolute and hold no symbolic link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The folder that holds the layers. It is never itself visible.
    pub state: Raw,
    /// The sandbox's own folder within `state`: its door and lock live there, and its size is watched.
    pub own: Raw,
    /// Mounted in order, so a parent comes before what is in it.
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub at: Raw,
    pub source: Source,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    /// An empty, read-only cover over a file or folder that an earlier mount shows.
    Cover,
    /// A folder in `state`, written directly.
    Private(Raw),
    /// Copy-on-write.
    Overlay {
        /// Topmost first. None at all is an empty folder.
        lower: Vec<Raw>,
        /// A folder in `state` that holds `upper` and `work`.
        layers: Raw,
        /// Relative paths that seem to hold this content in place of the host's, or not to exist.
        masked: Vec<(Raw, Option<Raw>)>,
        /// Whether the command may remove or rename it like any other folder.
        removable: bool,
    },
    /// A symbolic link to this path.
    Link(Raw),
    /// A host file or folder.
    ReadOnly(Raw),
}

/// A file that is written in the sandbox before a command starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seed {
    pub path: Raw,
    pub content: Raw,
    /// Whether a file that is there already stays as it is.
    pub only_if_absent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub argv: Vec<Raw>,
    /// The whole environment.
    pub env: Vec<(Raw, Raw)>,
    pub cwd: Raw,
    pub seeds: Vec<Seed>,
    /// Paths whose modification time is set to now before the command starts.
    pub touch: Vec<Raw>,
}

/// `None` takes the default. A limit that is asked for is enforced, or nothing runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub time: Option<Duration>,
    pub memory_bytes: Option<u64>,
    /// Processes and threads.
    pub processes: Option<u64>,
    pub disk_bytes: Option<u64>,
    /// Accepts the watchdog for a memory limit that no cgroup can enforce.
    pub accept_monitored: bool,
}

impl Layout {
    /// The host paths that root must lend, in the order in which both sides handle them.
    pub(crate) fn roots(&self) -> Vec<&Raw> {
        let lower = self.mounts.iter().flat_map(|mount| match &mount.source {
            Source::Overlay { lower, .. } => &lower[..],
            Source::ReadOnly(path) => std::slice::from_ref(path),
            _ => &[],
        });
        [&self.state]
            .into_iter()
            .chain(lower.filter(|path| !path.starts_with(&self.state)))
            .collect()
    }
}
