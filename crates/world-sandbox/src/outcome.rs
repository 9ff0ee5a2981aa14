//! What a caller is told: how a command was confined, and how it ended.

use serde::{Deserialize, Serialize};

/// If any of this cannot be put in place, the command does not start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enforced {
    pub namespaces: Vec<String>,
    /// The user that the host sees the sandbox as.
    pub host_uid: u32,
    pub landlock_abi: u32,
    /// Whether sockets in the read-only system folders are closed too, which needs Landlock ABI 9.
    pub system_sockets_closed: bool,
    pub seccomp: bool,
    pub time_ms: Limit,
    pub memory_bytes: Limit,
    pub processes: Limit,
    pub disk_bytes: Limit,
    /// The image, if the command ran in a container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<world_core::Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub max: u64,
    pub kept: Keeping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Keeping {
    /// It cannot be passed.
    Enforced,
    /// A watchdog ends the command soon after it is passed.
    Monitored,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub end: End,
    /// Why World ended the command, if it did.
    pub stopped: Option<Stop>,
    pub usage: Usage,
    /// Why some of its output could not be written where the caller's own goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unwritten: Option<String>,
    /// For the caller to pass on, once it has recorded all.
    #[serde(skip)]
    pub interrupt: Option<crate::Interrupt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Exited(u8),
    Signaled(u8),
    NotFound,
    NotExecutable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Timeout,
    Cancelled,
    Memory,
    Disk,
    /// Only an observed command is ended for this. Others just fail to fork.
    Processes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub wall_us: u64,
    pub user_us: u64,
    pub system_us: u64,
    /// Of the largest single process.
    pub peak_memory_bytes: u64,
}

impl Outcome {
    /// The status that a shell, or `timeout`, would give.
    pub fn exit_status(&self) -> u8 {
        match (&self.end, self.stopped) {
            (_, Some(Stop::Timeout)) => 124,
            _ if self.unwritten.is_some() => 125,
            (End::Exited(status), _) => *status,
            (End::Signaled(signal), _) => 128 + signal,
            (End::NotExecutable(_), _) => 126,
            (End::NotFound, _) => 127,
        }
    }
}
