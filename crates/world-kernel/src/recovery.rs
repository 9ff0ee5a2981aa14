//! Settles the intents of processes that died.

use std::{
    ffi::OsStr,
    fs::{File, TryLockError},
};

use world_sandbox::{
    Guards, Sandbox,
    files::{Folder, if_present},
};

use crate::{
    Event, Notice, Project, Result,
    event::RunEnd,
    layers::{Layers, UPPER},
    lock::Lock,
    state::Pending,
};

impl Project {
    pub(crate) fn recover(&self, lock: &Lock) -> Result<()> {
        for pending in self.dead_intents(None)? {
            match pending {
                Pending::Host { started, undoing, journal } => {
                    let edited_since =
                        self.roll_back(lock, started, &journal, undoing, "its process died")?;
                    (self.notify)(Notice::RolledBack {
                        what: if undoing { "undo" } else { "apply" },
                        edited_since,
                    });
                }
                Pending::Call { started, workspace, .. } => {
                    self.close_lost_call(lock, started, &self.layers(&workspace)?)?
                }
                Pending::Run { started, workspace, run } => {
                    let layers = self.layers(&workspace)?;
                    self.close_lost_run(lock, started, &workspace, &layers)?;
                    layers.folder.remove(run_lock_name(&run).as_ref())?;
                }
            }
        }
        self.recover_targets(lock)
    }

    pub(crate) fn needs_recovery(&self) -> Result<bool> {
        Ok(!self.dead_intents(None)?.is_empty() || self.has_targets_to_recover()?)
    }

    /// Whoever changes the host holds the lock throughout, so such an intent found under it is dead.
    /// With a workspace, the calls and runs of others are left out.
    pub(crate) fn dead_intents(&self, within: Option<&str>) -> Result<Vec<Pending>> {
        let mut dead = Vec::new();
        for pending in self.pending()? {
            let is_live = match &pending {
                Pending::Host { .. } => false,
                Pending::Call { workspace, owner, .. }
                | Pending::Run { workspace, run: owner, .. } => {
                    within.is_some_and(|own| own != workspace)
                        || self.layers(workspace)?.is_running(owner)?
                }
            };
            dead.extend((!is_live).then_some(pending));
        }
        Ok(dead)
    }

    /// Its effects stay indeterminate and its charges stand. Whatever it wrote is recorded.
    fn close_lost_call(&self, lock: &Lock, started: u64, layers: &Layers) -> Result<()> {
        let Event::CallStarted { mut call, .. } = Event::of(&self.store.entry(started)?)? else {
            return Err(crate::state::damaged("pending", &started.to_string()));
        };
        let workspace = self.workspace_by_id(&call.workspace).ok();
        call.files = workspace.and_then(|workspace| {
            self.checked_layers(lock, &workspace)
                .and_then(|_| self.record_files(lock, &workspace, layers))
                .ok()
        });
        (call.started, call.by) = (Some(started), call.by.because_of(Some(started)));
        self.commit(lock, [Event::CallFinished(call)]).map(drop)
    }

    fn close_lost_run(&self, lock: &Lock, started: u64, id: &str, layers: &Layers) -> Result<()> {
        let workspace = self.workspace_by_id(id)?;
        let mut gaps =
            vec!["World died during this run, so its output and exit status are lost".to_owned()];
        let record = || {
            if count_owners(&layers.folder)? == 0 {
                Sandbox::await_end(&layers.folder)?;
            }
            self.record_files(lock, &workspace, layers)
        };
        let present = layers.folder.status(UPPER.as_ref())?.is_some();
        let files = present.then(record).and_then(|files| {
            files
                .inspect_err(|error| gaps.push(format!("its files could not be recorded: {error}")))
                .ok()
        });
        let end = RunEnd {
            workspace: workspace.id,
            name: workspace.name.clone(),
            started,
            exit_status: None,
            outcome: None,
            stdout: None,
            stderr: None,
            files,
            gaps,
            by: None,
            check: None,
        };
        self.commit(lock, [Event::RunFinished(Box::new(end))])?;
        Guards::sweep();
        (self.notify)(Notice::RunLost { workspace: workspace.name });
        Ok(())
    }
}

impl Layers {
    /// A run's owner holds this for as long as it lives. A process id could be reused; a lock cannot.
    pub fn hold_run_lock(&self, run: &str) -> std::io::Result<File> {
        let file = self.folder.create(run_lock_name(run).as_ref(), 0o600)?;
        file.lock().map(|()| file)
    }

    fn is_running(&self, run: &str) -> Result<bool> {
        is_held(&self.folder, run_lock_name(run).as_ref())
    }
}

/// How many runs and sessions have a workspace's folder open.
pub(crate) fn count_owners(own: &Folder) -> Result<usize> {
    let locks =
        own.list()?.into_iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"run-"));
    locks.map(|(name, _)| is_held(own, &name).map(usize::from)).sum()
}

/// Shared, so that two who ask at once do not take each other for the owner.
pub(crate) fn is_held(own: &Folder, name: &OsStr) -> Result<bool> {
    match if_present(own.file(name))?.map(|(file, _)| file.try_lock_shared()) {
        Some(Err(TryLockError::WouldBlock)) => Ok(true),
        Some(Err(TryLockError::Error(error))) => Err(error.into()),
        _ => Ok(false),
    }
}

pub(crate) fn run_lock_name(run: &str) -> String {
    format!("run-{run}")
}
