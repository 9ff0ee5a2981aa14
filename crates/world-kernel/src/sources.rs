//! The project's files as they are on the host, for a caller that only reads. No link is followed.

use std::{
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use world_core::Digest;
use world_sandbox::files::{Folder, if_present};

use crate::{Project, Result, error::At};

/// A search gives up after so many files and folders.
const WALKED_MAX: usize = 200_000;

pub struct Sources {
    root: PathBuf,
    folder: Folder,
}

impl Project {
    pub fn sources(&self) -> Result<Sources> {
        Ok(Sources { root: self.location.root.clone(), folder: self.host()? })
    }
}

impl Sources {
    /// Those that are neither hidden nor ignored by git, sorted, from the project's top.
    /// Each has a stamp that changes when it does.
    pub fn find(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<(PathBuf, Digest)> {
        let walk = ignore::WalkBuilder::new(&self.root).require_git(false).ignore(false).build();
        let files = walk.take(WALKED_MAX).flatten();
        let files = files.filter(|found| found.file_type().is_some_and(|kind| kind.is_file()));
        let paths = files.filter_map(|found| {
            let path = found.path().strip_prefix(&self.root).ok().filter(|path| is_wanted(path))?;
            let status = found.metadata().ok()?;
            let stamp = (path, status.ino(), status.len(), status.ctime(), status.ctime_nsec());
            Some((path.to_owned(), Digest::of(format!("{stamp:?}"))))
        });
        let mut paths: Vec<_> = paths.collect();
        paths.sort();
        paths
    }

    /// The file's first bytes.
    pub fn read(&self, path: &Path, bytes_max: usize) -> Result<Vec<u8>> {
        let ((file, _), mut bytes) = (self.folder.file(path).at(path)?, Vec::new());
        file.take(bytes_max as u64).read_to_end(&mut bytes).at(path)?;
        Ok(bytes)
    }

    /// `None` if there is no such folder.
    pub fn list(&self, path: &Path) -> Result<Option<Vec<PathBuf>>> {
        let Some(folder) = if_present(self.folder.folder(path)).at(path)? else { return Ok(None) };
        Ok(Some(folder.list().at(path)?.into_iter().map(|(name, _)| path.join(name)).collect()))
    }
}
