//! Ends a command once a grant that it runs under is revoked, by whichever process.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use world_sandbox::Canceller;
use world_store::Store;

use super::record;
use crate::{Notice, Project, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The grants of a command that were added to a workspace, by their entries.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Revocable {
    workspace: String,
    entries: Vec<u64>,
}

/// Dropping it ends the watch.
pub(crate) struct Watch {
    _stop: mpsc::Sender<()>,
}

impl Revocable {
    pub(crate) fn new(workspace: &str, entries: Vec<u64>) -> Self {
        Self { workspace: workspace.into(), entries }
    }

    pub(crate) fn watch(self, project: &Project, command: Canceller) -> Result<Option<Watch>> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        let (store, notify) = (Store::open(project.store.path())?, project.notify);
        let (_stop, stopped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // What cannot be read is not held.
                let held = record::authority(&store, &self.workspace).unwrap_or_default().added;
                if let Some(&entry) = self.entries.iter().find(|entry| !held.contains_key(entry)) {
                    notify(Notice::Revoked { entry });
                    return command.cancel();
                }
            }
        })?;
        Ok(Some(Watch { _stop }))
    }
}
