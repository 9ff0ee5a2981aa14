//! A push copies from a fork, which the project may have left behind. The owner must then say which is meant.

use std::{ffi::OsStr, path::Path};

use world_core::Raw;
use world_sandbox::files::{Folder, Status};

use super::{
    Files, Handle, Transfer,
    walk::{Found, status_at, walk},
};
use crate::{
    Error, Event, Project, Result, Workspace,
    rules::is_git_path,
    secrets::{Hidden, is_secret},
};

impl Project {
    /// Pushes from the project as it is now, by way of a fork that lasts as long as the copy.
    pub fn push_from_project(&self, handle: &Handle, transfer: &Transfer) -> Result<Files> {
        self.standing(handle)?;
        let lock = self.lock()?;
        let Workspace { id, name, .. } =
            self.fork_host(&lock, None, self.target(handle)?.generation.spec.hide)?;
        let transfer = Transfer { workspace: Some(name.clone()), ..transfer.clone() };
        let copied = self.copy_under_lock(&lock, handle, &transfer, None);
        self.commit(&lock, [Event::Dropped { workspace: id.clone(), name }])?;
        self.drop_layers(&lock, &id)?;
        copied.and_then(|(files, whole)| whole.map(|()| files))
    }

    /// `shown` is the top of the workspace, as its sandbox has it. What it has written itself is not outdated.
    pub(super) fn check_not_outdated(
        &self,
        workspace: &Workspace,
        shown: &Folder,
        from: &Path,
    ) -> Result<()> {
        let (host, base) = (self.host()?, &workspace.base);
        let hidden = Hidden::new(&self.location, &base.hide);
        let is_late = |status: &Status| status.ctime_ns > base.taken_at.as_nanosecond() as i64;
        let refuse = |path: &Path| {
            let (path, name) = (Raw::new(path), &workspace.name);
            Err(Error::refused(
                format!(
                    "`{path}` has changed in the project since {name}, which a push copies from, was forked"
                ),
                format!("Say which you mean: --project, or --workspace {name}."),
            ))
        };
        let is_withheld = |parent: &Folder, name: &OsStr, path: &Path, status: &Status| {
            is_git_path(path)
                || hidden.covers(path, status.is_folder())
                || (!status.is_folder() && is_secret(parent, name))
        };
        // What the project has gained or changed.
        walk(&host, from, &mut |&Found { parent, name, ref status, path }| {
            if is_withheld(parent, name, path, status) {
                return Ok(false);
            }
            let is_outdated = |own: Status| {
                own.mtime_ns <= base.taken_at.as_nanosecond() as i64
                    && (own.size, own.mtime_ns) != (status.size, status.mtime_ns)
            };
            match !status.is_folder()
                && is_late(status)
                && status_at(shown, path).is_none_or(is_outdated)
            {
                true => refuse(path),
                false => Ok(true),
            }
        })?;
        // What it has lost.
        let forked = world_store::TreeReader::new(&self.store, base.project.tree);
        walk(shown, from, &mut |&Found { ref status, path, .. }| {
            let Some(node) = forked.node(path)?.filter(|_| !is_git_path(path)) else {
                return Ok(false);
            };
            let is_as_forked = !status.is_folder() && node.mtime_ns == status.mtime_ns;
            if is_as_forked && status_at(&host, path).is_none() { refuse(path) } else { Ok(true) }
        })
        .map(drop)
    }
}
