//! Goes through files that a sandbox has written: by descriptor, through no link, and whatever their modes.

use std::{ffi::OsStr, path::Path};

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
    if path.as_os_str().is_empty() {
        return within(&root.folder("")?, path, visit).map(|()| true);
    }
    root.while_passable(path.parent().unwrap_or(path), || match root.parent_of(path).at(path)? {
        Some((parent, name)) => entry(&parent, name, path, visit),
        None => Ok(false),
    })
}

fn within(folder: &Folder, path: &Path, visit: &mut Visit) -> Result<()> {
    let names = folder.list().at(path)?;
    names.iter().try_for_each(|(name, _)| entry(folder, name, &path.join(name), visit).map(drop))
}

fn entry(parent: &Folder, name: &OsStr, path: &Path, visit: &mut Visit) -> Result<bool> {
    let Some(status) = parent.status(name).at(path)? else { return Ok(false) };
    if visit(&Found { parent, name, status, path }).at(path)? && status.is_folder() {
        let inner = || {
            let folder = if_present(parent.folder_within(name, path.iter().count() - 1))?;
            folder.map_or(Ok(()), |folder| within(&folder, path, visit))
        };
        parent.while_readable(name, &status, inner).at(path)?;
    }
    Ok(true)
}
