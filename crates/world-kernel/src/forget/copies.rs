//! Finding the copies of an object among files that no tree lists: those in the layers of workspaces and targets.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
};

use world_core::{Digest, Hasher, Raw};
use world_sandbox::files::{FileType, Folder, if_present};
use world_store::Store;

use crate::{
    Error, Project, Result, Workspace, history, layers::WORKSPACES, lock::Lock,
    workspace::CLOSED_KEPT,
};

/// Stored objects, with their sizes.
pub struct Sought(HashMap<Digest, u64>);

impl Sought {
    pub fn new(store: &Store, objects: &[Digest]) -> Result<Self> {
        let mut sizes = HashMap::new();
        for &digest in objects {
            match store.size_of(digest) {
                Err(world_store::Error::MissingObject(_)) => {}
                size => drop(sizes.insert(digest, size?)),
            }
        }
        Ok(Self(sizes))
    }

    /// The name of the first file beneath a folder that is one of them. A live sandbox may be changing it.
    fn find_in(&self, folder: &Folder, depth: usize) -> io::Result<Option<Raw>> {
        for (name, _) in folder.list()? {
            let Some(status) = folder.status(&name)? else { continue };
            let may_be_one = status.kind == FileType::RegularFile
                && self.0.values().any(|&it| it == status.size);
            if !status.is_folder() && !may_be_one {
                continue;
            }
            let found = folder.while_readable(&name, &status, || {
                if status.is_folder() {
                    return self.find_in(&folder.folder_within(&name, depth)?, depth + 1);
                }
                let mut content = Hasher::default();
                io::copy(&mut folder.file(&name)?.0, &mut content)?;
                Ok(self.0.contains_key(&content.finish()).then(|| Raw::new(&name)))
            });
            if let Some(name) = if_present(found)?.flatten() {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}

impl Project {
    pub(super) fn check_no_live_copy(&self, sought: &Sought) -> Result<()> {
        let workspaces = self.open_workspaces()?.into_iter().map(|it| {
            (
                format!("the workspace {}", it.name),
                folder_of(&it),
                "Delete it there, or discard the workspace.",
            )
        });
        let targets = self.targets()?.into_iter().map(|it| {
            (format!("the target {}", it.name), it.folder(), "Reset or destroy it first.")
        });
        for (holder, folder, hint) in workspaces.chain(targets) {
            if let Some(name) = self.copy_in(&folder, sought)? {
                return Err(Error::refused(
                    format!("{holder} still holds that, in a file named {name}"),
                    hint,
                ));
            }
        }
        Ok(())
    }

    /// The other closed workspaces are kept, since their layers hold the only copy of their commits.
    pub(super) fn drop_closed_copies(&self, lock: &Lock, sought: &Sought) -> Result<()> {
        self.prune_layers(lock, CLOSED_KEPT)?;
        for closed in self.undoable(CLOSED_KEPT)?.into_iter().map(|it| it.workspace) {
            if self.open_workspace(&closed.id)?.is_none()
                && (self.may_have_committed(&closed, sought)?
                    || self.copy_in(&folder_of(&closed), sought)?.is_some())
            {
                self.remove_layers(lock, closed.id.as_ref())?;
            }
        }
        Ok(())
    }

    /// Git's objects are compressed, so this asks whether it ever had such a file.
    fn may_have_committed(&self, workspace: &Workspace, sought: &Sought) -> Result<bool> {
        if !workspace.written.git {
            return Ok(false);
        }
        let mut other = workspace.base.project.tree;
        for (id, _) in history::lineage(&self.store, &workspace.id)? {
            for tree in history::trees(&self.store, &id)? {
                let changes =
                    self.store.compare(std::mem::replace(&mut other, tree), tree, |_| true)?;
                if changes
                    .iter()
                    .flat_map(|it| it.after)
                    .any(|it| sought.0.contains_key(&it.digest))
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn copy_in(&self, folder: &Path, sought: &Sought) -> Result<Option<Raw>> {
        let Some(folder) = if_present(self.state.folder(folder))? else { return Ok(None) };
        Ok(sought.find_in(&folder, 0)?)
    }
}

fn folder_of(workspace: &Workspace) -> PathBuf {
    Path::new(WORKSPACES).join(&workspace.id)
}
