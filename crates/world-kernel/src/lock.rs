//! The project's lock. It is held whole, or shared among those who each edit the files of one workspace.

use std::{
    fs::File,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use crate::{Notice, Project, Result, error::At, layers::Layers};

pub(crate) const LOCK_FILE: &str = "lock";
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
        let lock = Lock { _project: self.wait_for_lock(true)?, workspace: None };
        self.recover(&lock)?;
        Ok(lock)
    }

    /// Good only for one workspace's files, budgets and calls.
    pub(crate) fn lock_workspace(&self, layers: &Layers) -> Result<Lock> {
        let own = File::open(&layers.path).and_then(|own| own.lock().map(|()| own));
        let workspace = Some(own.at(&layers.path)?);
        let lock = Lock { _project: self.wait_for_lock(false)?, workspace };
        if self.needs_recovery()? {
            drop(lock);
            return self.lock();
        }
        Ok(lock)
    }

    pub(crate) fn try_lock(&self) -> Result<Option<Lock>> {
        let file = self.lock_file()?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { _project: file, workspace: None })),
            Err(std::fs::TryLockError::WouldBlock) => Ok(None),
            Err(std::fs::TryLockError::Error(error)) => Err(error).at(&self.state_path),
        }
    }

    /// Whoever waits holds the state folder's own lock, so that a stream of sharers cannot keep passing them.
    fn wait_for_lock(&self, whole: bool) -> Result<File> {
        let (file, queue) = (self.lock_file()?, File::open(&self.state_path).at(&self.state_path)?);
        let attempt = if whole { File::try_lock } else { File::try_lock_shared };
        if queue.try_lock_shared().is_ok() && attempt(&file).is_ok() {
            return Ok(file);
        }
        let ((_until_locked, locked), notify) = (mpsc::channel::<()>(), self.notify);
        thread::spawn(move || {
            if locked.recv_timeout(QUIET_WAIT_MAX) == Err(RecvTimeoutError::Timeout) {
                notify(Notice::Waiting);
            }
        });
        let take = if whole { File::lock } else { File::lock_shared };
        queue
            .unlock()
            .and_then(|()| queue.lock())
            .and_then(|()| take(&file))
            .at(&self.state_path)?;
        Ok(file)
    }

    fn lock_file(&self) -> Result<File> {
        let path = self.state_path.join(LOCK_FILE);
        File::options().create(true).append(true).open(&path).at(&path)
    }
}
