//! The project's lock. It is held whole, or shared among those who each edit the files of one workspace.

use std::{
    fs::File,
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use world_sandbox::{
    Sandbox,
    files::{Folder, if_present},
};

use crate::{
    Error, Notice, Project, Result,
    error::At,
    layers::{Layers, WORKSPACES},
};

const LOCK_FILE: &str = "lock";
const QUIET_WAIT_MAX: Duration = Duration::from_secs(2);

/// Held by whoever changes the store, the layers or the project's files. Runs release it meanwhile.
/// Closing its files unlocks.
pub(crate) struct Lock {
    _project: File,
    workspace: Option<File>,
}

impl Lock {
    pub fn is_whole(&self) -> bool {
        self.workspace.is_none()
    }
}

impl Project {
    /// Also settles what dead processes left open.
    pub(crate) fn lock(&self) -> Result<Lock> {
        let lock =
            Lock { _project: wait_for_lock(&self.state_path, true, self.notify)?, workspace: None };
        self.recover(&lock)?;
        Ok(lock)
    }

    /// Good only for one workspace's files, budgets and calls.
    pub(crate) fn lock_workspace(&self, id: &str, layers: &Layers) -> Result<Lock> {
        let own = File::open(&layers.path).and_then(|own| own.lock().map(|()| own));
        let workspace = Some(own.at(&layers.path)?);
        let lock =
            Lock { _project: wait_for_lock(&self.state_path, false, self.notify)?, workspace };
        if !self.dead_intents(Some(id))?.is_empty() {
            drop(lock);
            return self.lock();
        }
        Ok(lock)
    }

    pub(crate) fn try_lock(&self) -> Result<Option<Lock>> {
        let file = lock_file(&self.state_path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _project: file, workspace: None })),
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            Err(std::fs::TryLockError::Error(error)) => Err(error).at(&self.state_path),
        }
    }
}

/// Locks a project's state without opening its store, and refuses if a sandbox is live. `None` if there is no state.
pub(crate) fn lock_idle_state(state: &Path) -> Result<Option<File>> {
    if !state.try_exists().at(state)? {
        return Ok(None);
    }
    let lock = wait_for_lock(state, true, drop)?;
    if crate::target::any_is_live(state)? {
        return Err(Error::refused("a target of this project is running", "Stop it first."));
    }
    for workspace in if_present(state.join(WORKSPACES).read_dir())?.into_iter().flatten() {
        if Sandbox::join(&Folder::open(workspace?.path())?).is_some() {
            return Err(Error::refused(
                "a command is still running in this project",
                "End it first.",
            ));
        }
    }
    Ok(Some(lock))
}

/// Whoever waits holds the state folder's own lock, so that a stream of sharers cannot keep passing them.
fn wait_for_lock(state: &Path, whole: bool, notify: fn(Notice)) -> Result<File> {
    let (file, queue) = (lock_file(state)?, File::open(state).at(state)?);
    let attempt = if whole { File::try_lock } else { File::try_lock_shared };
    if queue.try_lock_shared().is_ok() && attempt(&file).is_ok() {
        return Ok(file);
    }
    let (_until_locked, locked) = mpsc::channel::<()>();
    thread::spawn(move || {
        if locked.recv_timeout(QUIET_WAIT_MAX) == Err(RecvTimeoutError::Timeout) {
            notify(Notice::Waiting);
        }
    });
    let take = if whole { File::lock } else { File::lock_shared };
    queue.unlock().and_then(|()| queue.lock()).and_then(|()| take(&file)).at(state)?;
    Ok(file)
}

fn lock_file(state: &Path) -> Result<File> {
    let path = state.join(LOCK_FILE);
    File::options().create(true).append(true).open(&path).at(&path)
}
