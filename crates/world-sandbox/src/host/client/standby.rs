//! Confining a command's process ahead of time, so that the command itself starts at once.

use std::{io, net::Shutdown, os::fd::BorrowedFd, sync::Arc, time::Duration};

use super::Sandbox;
use crate::{
    Guards, Result,
    files::Folder,
    host::cgroup::Cgroup,
    wire::{Channel, Wiring},
};

/// A process that is confined already. It suits one command that inherits no stream and is not observed.
pub struct Standby(Sandbox, Guards);

/// A process that has been ordered, and has no command yet. Dropping this ends it.
pub(super) struct Waiting {
    pub wiring: Wiring,
    keeper: Option<Arc<Channel>>,
    _cgroup: Option<Arc<Cgroup>>,
}

impl Sandbox {
    /// Has the process of a command that is not observed confined while the caller goes on. `inherit` and `watch`
    /// are what its [`super::Streams`] and its [`super::Attendant`] will give.
    pub fn confine_ahead(
        &mut self,
        guards: &Guards,
        inherit: bool,
        watch: Option<BorrowedFd>,
    ) -> Result<()> {
        self.ready(guards, Wiring::of(inherit), [watch, None])
    }

    pub fn stand_by(mut self, guards: Guards, watch: Option<BorrowedFd>) -> Result<Standby> {
        self.confine_ahead(&guards, false, watch)?;
        self.await_built().map(|()| Standby(self, guards))
    }
}

impl Standby {
    /// The connection and the guards to run the command with, unless the process is gone.
    /// `disk` holds the layers.
    pub fn call_up(self, time: Option<Duration>, disk: &Folder) -> Option<(Sandbox, Guards)> {
        self.0.is_up().then(|| (self.0, self.1.renewed(time, disk)))
    }
}

impl Waiting {
    pub fn new(keeper: &Arc<Channel>, wiring: Wiring, guards: &Guards) -> Self {
        Self { wiring, keeper: Some(keeper.clone()), _cgroup: guards.cgroup.clone() }
    }

    pub fn started(mut self) {
        self.keeper = None;
    }
}

impl Drop for Waiting {
    /// Its cgroup can be removed only once the process has ended, which the keeper's last word tells.
    fn drop(&mut self) {
        if let Some(Channel(keeper)) = self.keeper.as_deref() {
            let _ = keeper.shutdown(Shutdown::Write);
            let _ = io::copy(&mut &*keeper, &mut io::sink());
        }
    }
}
