//! A supervisor's hold on a sandbox.

use std::os::fd::{AsFd, BorrowedFd};

use crate::{
    Result, Step, Survey,
    error::During,
    wire::{Channel, Minding},
};

/// Dropping it, or dying with it, ends the sandbox and every command in it, whoever started them.
/// It becomes readable if the sandbox ends first.
pub struct Held {
    pub(super) channel: std::sync::Arc<Channel>,
    /// Of a process that is in all of the sandbox's namespaces, as the host counts.
    pub pid: i32,
}

impl Held {
    pub fn survey(&self) -> Result<Survey> {
        self.ask(Minding::Survey)
    }

    /// Stops the processes of every command, and keeps them stopped.
    pub fn freeze(&self) -> Result<Survey> {
        self.ask(Minding::Freeze)
    }

    /// SIGTERM to every command, and SIGKILL after the grace. Each one's caller gets its outcome.
    pub fn end_commands(&self) -> Result<()> {
        self.ask(Minding::EndCommands).map(drop)
    }

    fn ask(&self, request: Minding) -> Result<Survey> {
        self.channel.send(&request, &[]).during(Step::Supervise)?;
        Ok(self.channel.receive().during(Step::Supervise)?.0)
    }
}

impl AsFd for Held {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
