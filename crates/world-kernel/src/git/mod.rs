//! What World reads of git's own files. Only what concerns a sandbox's own metadata needs the `git` program.

mod binary;
pub mod commits;
pub mod config;
mod index;
mod secrets;
mod tracked;

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use world_core::Raw;

use crate::{Error, Project, Result, rules::Excludes, state::Base};

pub struct Repository {
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds objects, refs and configuration. It differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
    tracked: OnceLock<Result<Vec<Vec<u8>>, String>>,
}

impl Repository {
    /// The repository whose top level is `folder`, if its `.git` is or names real metadata.
    pub fn at(folder: &Path) -> Option<Self> {
        let dot_git = folder.join(".git");
        let git_dir = match dot_git.is_file() {
            true => follow(folder, &dot_git, b"gitdir: ")?,
            false => dot_git.canonicalize().ok()?,
        };
        let common_dir =
            follow(&git_dir, &git_dir.join("commondir"), b"").unwrap_or_else(|| git_dir.clone());
        let real = git_dir.join("HEAD").is_file()
            && common_dir.join("objects").is_dir()
            && git_dir.starts_with(&common_dir);
        real.then(|| Self { git_dir, common_dir, tracked: OnceLock::new() })
    }

    pub fn excludes(&self) -> Vec<u8> {
        read_regular(&self.common_dir.join("info/exclude"))
    }

    /// Changes whenever the set of tracked files may have.
    pub fn index_stamp(&self) -> Option<(u64, i64, i64)> {
        fs::metadata(self.git_dir.join("index"))
            .ok()
            .map(|index| (index.ino(), index.ctime(), index.ctime_nsec()))
    }

    /// Relative to the top level, and sorted.
    fn tracked(&self) -> Result<&[Vec<u8>]> {
        self.tracked.get_or_init(|| index::tracked_paths(&self.git_dir)).as_deref().map_err(
            |cause| {
                let index = Raw::new(self.git_dir.join("index"));
                Error::refused(
                    format!("cannot tell which files git tracks: {index} {cause}"),
                    "See whether `git status` works here.",
                )
            },
        )
    }

    /// Whether git tracks this path, relative to the top level, or anything beneath it.
    pub fn tracks(&self, path: &Path) -> Result<bool> {
        let tracked = self.tracked()?;
        let path = path.as_os_str().as_bytes();
        let beneath = [path, b"/"].concat();
        let first_beneath = tracked.get(tracked.partition_point(|other| *other < beneath));
        Ok(tracked.binary_search_by(|other| other[..].cmp(path)).is_ok()
            || first_beneath.is_some_and(|other| other.starts_with(&beneath)))
    }
}

impl Project {
    /// Those that a fork was made with and that the host still has, each after any that holds it.
    fn repositories(&self, base: &Base) -> Result<Vec<(Raw, Repository)>> {
        let tops: Excludes =
            serde_json::from_value(self.json(base.excludes)?).map_err(std::io::Error::from)?;
        let found =
            |path: Raw| Repository::at(&self.location.root.join(&path)).map(|it| (path, it));
        Ok(tops.into_keys().filter_map(found).collect())
    }
}

/// Empty if the file is missing, or is something that might never end.
pub fn read_regular(path: &Path) -> Vec<u8> {
    path.is_file().then(|| fs::read(path).ok()).flatten().unwrap_or_default()
}

fn follow(relative_to: &Path, file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = read_regular(file);
    let target = text
        .strip_prefix(prefix)
        .map(<[u8]>::trim_ascii_end)
        .filter(|target| !target.is_empty())?;
    relative_to.join(OsStr::from_bytes(target)).canonicalize().ok()
}
