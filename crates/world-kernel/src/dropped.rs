//! The folders of workspaces in which nothing was written. Removing even such empty layers can take
//! as long as a short run, so they are set aside, and a process of its own removes several at a time.

use std::os::fd::AsFd;

use world_sandbox::{detached, files::Folder};

use crate::{Project, Result, layers::WORKSPACES, lock::Lock};

const DROPPED: &str = "dropped";
const ROLE: &str = "world-sweeper";
const WAITING_MAX: usize = 8;

impl Project {
    pub(crate) fn drop_layers(&self, _: &Lock, id: &str) -> Result<()> {
        let (all, dropped) = (self.state.enter(WORKSPACES)?, self.state.make_folders(DROPPED)?);
        all.rename(id.as_ref(), &dropped, id.as_ref())?;
        if dropped.list()?.len() >= WAITING_MAX {
            // What one sweeper misses, the next removes.
            let _ = detached::start(ROLE, |sweeper| _ = sweeper.env_clear())
                .and_then(|(sweeper, _departing)| sweeper.send(&(), &[self.state.as_fd()]));
        }
        Ok(())
    }
}

/// If this process was started as a sweeper, it does not return.
pub fn sweep_if_launched() {
    let Some(caller) = detached::take_role(ROLE) else { return };
    if let Ok(state) = caller.receive::<()>().and_then(|(_, mut fds)| fds.take()) {
        clear(&state.into());
    }
    std::process::exit(0)
}

/// It needs no lock, since nothing uses these folders.
pub fn clear(state: &Folder) {
    let Ok(dropped) = state.folder(DROPPED) else { return };
    for (id, _) in dropped.list().unwrap_or_default() {
        let _ = dropped.remove_all(&id);
    }
}
