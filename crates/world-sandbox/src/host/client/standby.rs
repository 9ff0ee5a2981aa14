//! Confining a command's process ahead of time, so that the command itself starts at once.

use std::{io, net::Shutdown, os::fd::BorrowedFd, time::Duration};

use super::Sandbox;
use crate::{Guards, Result, files::Folder, wire::Wiring};

/// A process that is confined already. It suits one command that inherits no stream and is not observed.
pub struct Standby(Option<(Sandbox, Guards)>);

impl Sandbox {
    /// `watch` is what the command's [`super::Attendant`] will give.
    pub fn stand_by(mut self, guards: Guards, watch: Option<BorrowedFd>) -> Result<Standby> {
        let readied = self.ready(&guards, Wiring::default(), [watch, None]);
        let readied = readied.and_then(|()| self.await_built());
        let standby = Standby(Some((self, guards)));
        readied.map(|()| standby)
    }
}

impl Standby {
    /// The connection and the guards to run the command with, unless the process is gone.
    /// `disk` holds the layers.
    pub fn call_up(mut self, time: Option<Duration>, disk: &Folder) -> Option<(Sandbox, Guards)> {
        let (sandbox, guards) = self.0.take_if(|(sandbox, _)| sandbox.is_up())?;
        Some((sandbox, guards.renewed(time, disk)))
    }
}

impl Drop for Standby {
    /// Its cgroup can be removed only once the process has ended, which the keeper's last word tells.
    fn drop(&mut self) {
        if let Some((sandbox, _)) = &self.0 {
            let mut keeper = &sandbox.channel.0;
            let _ = keeper.shutdown(Shutdown::Write);
            let _ = io::copy(&mut keeper, &mut io::sink());
        }
    }
}
