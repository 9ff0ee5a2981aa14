//! Ends a command once a grant that it runs under is revoked, by whichever process.

use std::{
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use world_sandbox::Canceller;
use world_store::Store;

use super::{Grant, record};
use crate::{Notice, Project, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// The grants of a command that it has only because they were added to a workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Revocable {
    workspace: String,
    accounts: Vec<String>,
}

/// Dropping it ends the watch.
pub(crate) struct Watch {
    _stop: mpsc::Sender<()>,
}

impl Revocable {
    /// `own` are those that the command's session brought.
    pub(crate) fn among(workspace: &str, used: &[Grant], own: &[Grant]) -> Self {
        let added = used.iter().filter(|grant| !own.iter().any(|it| it.is_like(grant)));
        Self { workspace: workspace.into(), accounts: added.map(Grant::account).collect() }
    }

    pub(crate) fn watch(self, project: &Project, command: Canceller) -> Result<Option<Watch>> {
        if self.accounts.is_empty() {
            return Ok(None);
        }
        let (store, notify) = (Store::open(project.store.path())?, project.notify);
        let (_stop, stopped) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(LOOK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // What cannot be read is not held.
                let held = record::authority(&store, &self.workspace).unwrap_or_default().added;
                let is_gone = |account: &&String| held.values().all(|it| it.account() != **account);
                if let Some(grant) = self.accounts.iter().find(is_gone) {
                    notify(Notice::Revoked { grant: grant.clone() });
                    return command.cancel();
                }
            }
        })?;
        Ok(Some(Watch { _stop }))
    }
}
