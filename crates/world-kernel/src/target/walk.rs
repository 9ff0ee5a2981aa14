//! Goes through files that a sandbox has written: by descriptor, through no link, and whatever their modes.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use world_sandbox::files::{Folder, Status, if_present};

use crate::{Result, error::At};

pub struct Found<'a> {
    pub parent: &'a Folder,
    pub name: &'a OsStr,
    pub status: Status,
    /// From the top of the walk's root.
    pub path: &'a Path,
}

/// Whether to go into it, if it is a folder.
pub type Visit<'a> = dyn FnMut(&Found) -> Result<bool> + 'a;

/// Visits `path` and all in it, each folder before its content. The root itself is not visited.
/// Tells whether there is anything at that path.
pub fn walk(root: &Folder, path: &Path, visit: &mut Visit) -> Result<bool> {
    walk_except(root, path, &[], visit)
}

/// The paths in `except` are not even looked at.
pub fn walk_except(
    root: &Folder,
    path: &Path,
    except: &[PathBuf],
    visit: &mut Visit,
) -> Result<bool> {
    let mut walk = Walk { except, visit };
    if path.is_empty() {
        return walk.within(&root.folder("")?, path).map(|()| true);
    }
    root.while_passable(path.parent().unwrap_or(path), || match root.parent_of(path).at(path)? {
        Some((parent, name)) => walk.entry(&parent, name, path),
        None => Ok(false),
    })
}

/// `None` also if it cannot be reached.
pub fn status_at(top: &Folder, path: &Path) -> Option<Status> {
    top.status_at(path).ok()?
}

struct Walk<'a, 'v> {
    except: &'a [PathBuf],
    visit: &'a mut Visit<'v>,
}

impl Walk<'_, '_> {
    fn within(&mut self, folder: &Folder, path: &Path) -> Result<()> {
        for (name, _) in folder.list().at(path)? {
            let path = path.join(&name);
            if !self.except.contains(&path) {
                self.entry(folder, &name, &path)?;
            }
        }
        Ok(())
    }

    fn entry(&mut self, parent: &Folder, name: &OsStr, path: &Path) -> Result<bool> {
        let Some(status) = parent.status(name).at(path)? else { return Ok(false) };
        if (self.visit)(&Found { parent, name, status, path }).at(path)? && status.is_folder() {
            let inner = || {
                let folder = if_present(parent.folder_within(name, path.iter().count() - 1))?;
                folder.map_or(Ok(()), |folder| self.within(&folder, path))
            };
            parent.while_readable(name, &status, inner).at(path)?;
        }
        Ok(true)
    }
}
