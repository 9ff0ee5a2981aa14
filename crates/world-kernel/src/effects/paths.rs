//! Turns a path that an agent wrote into one that is inside the workspace and free of links.
//!
//! Grants are tested against the result, and it is then opened through no link. So a link that is
//! swapped in meanwhile makes the open fail, and leads nowhere.

use std::{
    ffi::OsString,
    io::Read,
    path::{Component, Path, PathBuf},
};

use rustix::io::Errno;
use world_core::{Raw, size};
use world_sandbox::files::{FileType, Status, if_present};

use crate::{
    Error, Result,
    broker::{Context, grant::Target},
    error::At,
    rules::is_git_path,
};

const LINKS_MAX: usize = 40;
const PATH_BYTES_MAX: usize = 4096;
pub const FILE_BYTES_MAX: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastLink {
    Follow,
    /// The link itself is meant, as for a move or a deletion.
    Keep,
}

impl Context<'_> {
    pub fn resolve(&self, typed: impl AsRef<Path>, last: LastLink) -> Result<PathBuf> {
        let (typed, root) = (typed.as_ref(), &self.bench.root);
        let outside =
            || Error::refused(format!("{} leads outside the workspace", Raw::new(typed)), "");
        if typed.as_os_str().len() > PATH_BYTES_MAX
            || typed.as_os_str().as_encoded_bytes().contains(&0)
        {
            return Err(Error::refused("a path takes at most 4096 bytes, none of them zero", ""));
        }
        let parts = |path: &Path| -> Result<Vec<OsString>> {
            let relative = if path.is_absolute() {
                path.strip_prefix(&self.project.location.root).map_err(|_| outside())?
            } else {
                path
            };
            let named = relative.components().filter(|part| *part != Component::CurDir);
            Ok(named.rev().map(|part| part.as_os_str().to_owned()).collect())
        };
        let mut rest = parts(typed)?;
        let plain: PathBuf = rest.iter().rev().collect();
        let meets_link = || {
            root.handle(&plain)
                .is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::LOOP))
        };
        if rest.iter().all(|part| part != "..") && !meets_link() {
            return Ok(plain);
        }
        let (mut path, mut links) = (PathBuf::new(), 0);
        while let Some(name) = rest.pop() {
            if name == ".." {
                path.pop().ok_or_else(outside)?;
                continue;
            }
            let folder = if_present(root.enter(&path)).at(&path)?;
            let is_link = folder
                .as_ref()
                .and_then(|folder| folder.status(&name).ok()?)
                .is_some_and(|status| status.kind == FileType::Symlink);
            let Some(folder) =
                folder.filter(|_| is_link && (last == LastLink::Follow || !rest.is_empty()))
            else {
                path.push(name);
                continue;
            };
            links += 1;
            if links > LINKS_MAX {
                return Err(std::io::Error::from(Errno::LOOP)).at(typed);
            }
            let target = PathBuf::from(folder.read_link(&name).at(typed)?);
            if target.is_absolute() {
                path.clear();
            }
            rest.extend(parts(&target)?);
        }
        Ok(path)
    }

    /// Like [`Context::resolve`], for a path that is about to be changed.
    pub fn resolve_to_change(&self, typed: &Path, last: LastLink) -> Result<PathBuf> {
        match self.resolve(typed, last)? {
            path if is_git_path(&path) => Err(Error::refused(
                format!("{} is git's metadata", Raw::new(typed)),
                "Run git with `exec`.",
            )),
            path if path == Path::new("") => Err(Error::refused("that is the whole workspace", "")),
            path => Ok(path),
        }
    }

    pub fn status(&self, path: &Path) -> Result<Option<Status>> {
        match path.file_name() {
            Some(_) => self.bench.root.status_at(path).at(path),
            None => Ok(Some(Status::of(&self.bench.root)?)),
        }
    }

    pub fn target(&self, path: &Path) -> Result<Target> {
        Ok(Target::Path {
            path: path.into(),
            is_folder: self.status(path)?.is_some_and(|status| status.is_folder()),
        })
    }

    /// A whole regular file. `None` if there is nothing at the path.
    pub fn content(&self, path: &Path) -> Result<Option<(Vec<u8>, Status)>> {
        let opened = if_present(self.bench.root.file(path));
        if opened.is_err() && self.status(path)?.is_some_and(|status| status.is_folder()) {
            return Err(Error::refused(format!("{} is a folder", shown(path)), ""));
        }
        let Some((file, status)) = opened.at(path)? else { return Ok(None) };
        if status.size > FILE_BYTES_MAX {
            let message =
                format!("{} is larger than {}", shown(path), size::format(FILE_BYTES_MAX));
            return Err(Error::refused(message, "Use `exec` for it."));
        }
        let mut bytes = Vec::with_capacity(status.size as usize + 1);
        file.take(FILE_BYTES_MAX).read_to_end(&mut bytes).at(path)?;
        Ok(Some((bytes, status)))
    }

    pub fn text(&self, path: &Path) -> Result<String> {
        let (bytes, _) = self.content(path)?.ok_or_else(|| missing(path))?;
        String::from_utf8(bytes)
            .map_err(|_| Error::refused(format!("{} must be saved as UTF-8", shown(path)), ""))
    }
}

pub fn file_target(path: &Path) -> Target {
    Target::Path { path: path.into(), is_folder: false }
}

pub fn missing(path: &Path) -> Error {
    Error::refused(format!("there is no {} in the workspace", shown(path)), "")
}

pub fn shown(path: &Path) -> Raw {
    Raw::new(if path == Path::new("") { Path::new(".") } else { path })
}
