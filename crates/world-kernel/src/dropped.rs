//! Folders that nobody needs any more, and nobody should wait for: cleanrooms, and layers that hold
//! no file. They are set aside, and a process of its own removes them.

use std::{io, os::fd::AsFd, path::Path};

use world_sandbox::{detached, files::Folder};

use crate::{Project, Result, layers::WORKSPACES, lock::Lock};

const DROPPED: &str = "dropped";
const ROLE: &str = "world-sweeper";
const WAITING_MAX: usize = 8;
const FEW: usize = 100;

impl Project {
    pub(crate) fn drop_layers(&self, _: &Lock, id: &str) -> Result<()> {
        Ok(self.drop_empty(&Path::new(WORKSPACES).join(id))?)
    }

    /// Its files are gone when this returns. Only a few empty folders may be left for later.
    pub(crate) fn drop_with_files(&self, _: &Lock, path: &Path) -> io::Result<()> {
        let Some((above, id)) = self.state.parent_of(path)? else { return Ok(()) };
        let emptied = above.folder(id).and_then(|own| own.remove_few_files(&mut { FEW }));
        match emptied {
            Ok(true) if self.drop_empty(path).is_ok() => Ok(()),
            _ => above.remove_all(id),
        }
    }

    /// Its files go at once, but nobody waits for that.
    pub(crate) fn drop_soon(&self, path: &Path) -> io::Result<()> {
        // Setting it aside takes room, which a full disk lacks.
        self.set_aside(path).map(|_| self.start_sweeper()).or_else(|_| {
            self.state.parent_of(path)?.map_or(Ok(()), |(above, id)| above.remove_all(id))
        })
    }

    /// Removing even empty layers can take as long as a short run, so several go at a time.
    fn drop_empty(&self, path: &Path) -> io::Result<()> {
        if self.set_aside(path)?.list()?.len() >= WAITING_MAX {
            self.start_sweeper();
        }
        Ok(())
    }

    /// `path` is within the state, and ends in an id. Returns the folder that holds all such.
    fn set_aside(&self, path: &Path) -> io::Result<Folder> {
        let (above, id) = self.state.parent_of(path)?.ok_or(io::ErrorKind::NotFound)?;
        let dropped = self.state.make_folders(DROPPED)?;
        above.rename(id, &dropped, id).map(|()| dropped)
    }

    /// What one sweeper misses, the next removes.
    fn start_sweeper(&self) {
        let _ = detached::start(ROLE, |sweeper| _ = sweeper.env_clear())
            .and_then(|(sweeper, _departing)| sweeper.send(&(), &[self.state.as_fd()]));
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
