//! A workspace's folder: the upper layers of its overlays, and its private HOME.
//!
//! ```text
//! workspaces/ID/upper, work     the project
//!              /over-X/upper, work     each other overlay, named for its path
//!              /home
//!              /boot-X          the boot in which `upper` was last known to match the store
//! ```

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use world_core::Digest;
use world_sandbox::files::{Copying, Folder, Status, if_present, layer};

use crate::{
    Notice, Project, Result, Workspace, checkout::write_layer, error::At, frozen::BOOT_ID,
    lock::Lock, secrets::Fingerprints, state::Base,
};

pub const WORKSPACES: &str = "workspaces";

pub const UPPER: &str = "upper";
pub const HOME: &str = "home";
pub const OVERLAY_PREFIX: &str = "over-";

pub struct Layers {
    pub folder: Folder,
    pub path: PathBuf,
    /// By inode, the files that have been read through this value, with their state then.
    pub hashed: Mutex<HashMap<u64, (Status, Digest)>>,
}

impl Project {
    pub(crate) fn layers(&self, id: &str) -> Result<Layers> {
        Layers::within(&self.state, &self.state_path, Path::new(WORKSPACES).join(id))
    }

    /// The layers of a workspace in which nothing has been written yet.
    pub(crate) fn new_layers(&self, id: &str, mode: u16) -> Result<Layers> {
        let layers = self.layers(id)?;
        layers
            .make_overlay(Path::new(""), mode)
            .and_then(|_| layers.mark_checked())
            .at(&layers.path)?;
        Ok(layers)
    }

    /// The layers of an existing workspace. They are not synced, so after a restart they are compared
    /// with the store, and made again from it if they fall short, or if they were cleared away.
    pub(crate) fn checked_layers(&self, lock: &Lock, workspace: &Workspace) -> Result<Layers> {
        let layers = self.layers(&workspace.id)?;
        let present = layers.folder.status(UPPER.as_ref())?.is_some();
        if present && layers.folder.status(&boot_mark())?.is_some() {
            return Ok(layers);
        }
        let matches_store = || -> Result<bool> {
            let head = self.capture(lock, workspace, &layers)?.0;
            Ok(self.source_changes(workspace.head, head)?.is_empty())
        };
        if !(present && (workspace.unrecorded || matches_store()?)) {
            self.write_layers(&layers, &workspace.base, workspace.head).at(&layers.path)?;
            (self.notify)(Notice::Rebuilt { workspace: workspace.name.clone() });
        }
        layers.mark_checked().at(&layers.path)?;
        Ok(layers)
    }

    /// Makes the upper layer that gives `head`.
    pub(crate) fn write_layers(&self, layers: &Layers, base: &Base, head: Digest) -> Result<()> {
        let folder = &layers.folder;
        let (upper, rebuilt, git) = (OsStr::new(UPPER), OsStr::new("rebuilt"), OsStr::new(".git"));
        folder.remove_all(rebuilt)?;
        let new = folder.make_folders(rebuilt)?;
        write_layer(&self.store, &self.store.compare(base.project.tree, head, |_| true)?, &new)?;
        if let Some(old) = if_present(folder.folder(upper))? {
            old.copy(git, &new, git, Copying::Layer)?;
        }
        folder.set_mode(rebuilt, base.project.mode)?;
        folder.make_folder("work".as_ref())?;
        folder.remove_all(upper)?;
        folder.rename(rebuilt, folder, upper)?;
        Ok(layers.mark_checked()?)
    }

    /// Removes the folders of all but the open workspaces and the `closed_kept` latest closed ones.
    pub(crate) fn prune_layers(&self, lock: &Lock, closed_kept: u32) -> Result<()> {
        let closed = self.undoable(closed_kept)?.into_iter().map(|undoable| undoable.workspace);
        let kept: HashSet<OsString> = self
            .open_workspaces()?
            .into_iter()
            .chain(closed)
            .map(|workspace| workspace.id.into())
            .collect();
        crate::dropped::clear(&self.state);
        let all = self.state.make_folders(WORKSPACES)?.list()?;
        let mut unwanted = all.iter().filter(|(id, _)| !kept.contains(id));
        unwanted.try_for_each(|(id, _)| self.remove_layers(lock, id))
    }

    pub(crate) fn remove_layers(&self, _: &Lock, id: &OsStr) -> Result<()> {
        let all = self.state.make_folders(WORKSPACES)?;
        // Should this be interrupted, what is left must not pass for checked.
        if_present(all.enter(id))?.map(|own| own.remove(&boot_mark())).transpose()?;
        all.remove_all(id).at(self.state_path.join(WORKSPACES).join(id))
    }
}

impl Layers {
    /// Makes the folder if need be. `above` is open at `path`.
    pub fn within(above: &Folder, path: &Path, relative: impl AsRef<Path>) -> Result<Self> {
        let path = path.join(&relative);
        Ok(Self { folder: above.make_folders(relative).at(&path)?, path, hashed: Mutex::default() })
    }

    /// The folder that holds `upper` and `work` for the overlay at an absolute path other than the project's.
    pub fn overlay_name(at: &Path) -> PathBuf {
        format!("{OVERLAY_PREFIX}{}", Digest::of(at.as_os_str().as_encoded_bytes()).short()).into()
    }

    /// An overlay's top folder takes its mode from the upper layer.
    pub fn make_overlay(&self, name: &Path, mode: u16) -> io::Result<PathBuf> {
        let overlay = self.folder.make_folders(name)?;
        overlay.make_folder("work".as_ref())?;
        if overlay.make_folder(UPPER.as_ref())? {
            overlay.set_mode(UPPER.as_ref(), mode)?;
        }
        Ok(self.path.join(name).components().collect())
    }

    /// Runs `body` on an overlay's upper layer, if it has one, whatever mode the sandbox gave it.
    pub fn with_upper<T>(
        &self,
        name: &Path,
        body: impl FnOnce(&Folder) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(overlay) = if_present(self.folder.enter(name))? else { return Ok(None) };
        let Some(status) = overlay.status(UPPER.as_ref())? else { return Ok(None) };
        overlay.while_readable(UPPER.as_ref(), &status, || body(&overlay.folder(UPPER)?)).map(Some)
    }

    /// Whether a live folder is still in place: the sandbox has removed neither it nor a folder above it.
    pub fn still_holds(&self, overlay: &Path, live: &Path) -> Result<bool> {
        fn untouched(upper: &Folder, mut rest: std::path::Iter) -> io::Result<bool> {
            let Some(name) = rest.next() else { return Ok(true) };
            match upper.status(name)? {
                Some(status) if status.is_folder() => upper.while_readable(name, &status, || {
                    let inner = upper.folder(name)?;
                    Ok(!layer::is_opaque(&inner)? && untouched(&inner, rest)?)
                }),
                status => Ok(status.is_none()),
            }
        }
        Ok(self
            .with_upper(overlay, |upper| untouched(upper, live.iter()).at(live))?
            .unwrap_or(true))
    }

    /// Copies all that was written into another workspace's empty folder.
    pub fn copy_into(&self, other: &Self) -> io::Result<()> {
        let copy = |from: &Folder, to: &Folder, name: &str| {
            from.copy(name.as_ref(), to, name.as_ref(), Copying::Layer)
        };
        for (name, _) in self
            .folder
            .list()?
            .iter()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(OVERLAY_PREFIX.as_bytes()))
        {
            copy(&self.folder.folder(name)?, &other.folder.make_folders(name)?, UPPER)?;
        }
        copy(&self.folder, &other.folder, UPPER)?;
        copy(&self.folder, &other.folder, HOME)?;
        copy(&self.folder, &other.folder, Fingerprints::FILE)?;
        other.mark_checked()
    }

    fn mark_checked(&self) -> io::Result<()> {
        std::fs::File::create(self.folder.path_to(boot_mark())).map(drop)
    }
}

pub fn boot_mark() -> OsString {
    format!("boot-{}", *BOOT_ID).into()
}
