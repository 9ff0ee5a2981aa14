//! Frozen copies of snapshots: the lower layers that workspaces share.
//!
//! A copy is a stack of layers, each holding only what differs from the one below. They are a cache
//! of the store and are never synced, so they count only until the machine restarts.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs,
    io::Write,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use world_core::{Digest, Raw};
use world_sandbox::files::{Folder, if_present};
use world_store::Tree;

use crate::{
    Project, Result, checkout::write_layer, crash, error::At, lock::Lock, nodes::read_start,
};

const FROZEN: &str = "frozen";
/// Each layer makes a lookup slower, and the overlay's option longer.
const LAYERS_MAX: usize = 8;
/// A base that shares little with the bottom layer starts a stack of its own.
const DIFFERENCES_MAX: usize = 5000;

pub static BOOT_ID: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
});

pub struct Frozen {
    /// Topmost first.
    pub layers: Vec<Raw>,
    pub is_new: bool,
}

impl Project {
    /// `similar` is a tree whose copy may be there to build on.
    pub(crate) fn freeze(&self, _: &Lock, tree: Digest, similar: Option<Digest>) -> Result<Frozen> {
        let path = self.state_path.join(this_boot());
        let copies = self.state.make_folders(this_boot()).at(&path)?;
        let mut stack = stack_of(&copies, tree);
        let is_new = stack.is_empty();
        if is_new {
            let below = similar.map_or_default(|similar| stack_of(&copies, similar));
            stack = self.add_layer(&copies, tree, below).at(&path)?;
        }
        Ok(Frozen {
            layers: stack
                .iter()
                .map(|layer| Raw::new(path.join(layer.hex()).join("files")))
                .collect(),
            is_new,
        })
    }

    fn add_layer(
        &self,
        copies: &Folder,
        tree: Digest,
        mut stack: Vec<Digest>,
    ) -> Result<Vec<Digest>> {
        let differences = |stack: &[Digest]| {
            self.store.compare(
                stack.first().copied().unwrap_or_else(Tree::empty_digest),
                tree,
                |_| true,
            )
        };
        let restacked = stack.len() >= LAYERS_MAX;
        if restacked {
            stack.drain(..stack.len() - 1);
        }
        // A layer whose fork was cut short is named by no entry, so its tree may have been collected.
        if let Some(&top) = stack.first()
            && !self.store.contains(top)?
        {
            stack.clear();
        }
        let mut changes = differences(&stack)?;
        if restacked && changes.len() > DIFFERENCES_MAX {
            stack.clear();
            changes = differences(&stack)?;
        }
        stack.insert(0, tree);

        let unfinished = OsString::from("unfinished");
        copies.remove_all(&unfinished)?;
        let layer = copies.make_folders(&unfinished)?;
        let written = layer
            .make_folders("files")
            .map_err(Into::into)
            .and_then(|files| self.store.read(|| write_layer(&self.store, &changes, &files)));
        written.inspect_err(|_| drop(copies.remove_all(&unfinished)))?;
        layer
            .create("stack".as_ref(), 0o600)?
            .write_all(&stack.iter().flat_map(|layer| layer.0).collect::<Vec<_>>())?;
        crash::point("before a frozen copy is named");
        copies.remove_all(tree.hex().as_ref())?;
        copies.rename(&unfinished, copies, tree.hex().as_ref())?;
        Ok(stack)
    }

    /// Removes the copies that no open workspace or target stands on.
    pub(crate) fn prune_frozen(&self, _: &Lock) -> Result<()> {
        let Some(boots) = if_present(self.state.folder(FROZEN))? else { return Ok(()) };
        for (boot, _) in boots.list()?.iter().filter(|(boot, _)| *boot != **BOOT_ID) {
            boots.remove_all(boot)?;
        }
        let Some(copies) = if_present(self.state.folder(this_boot()))? else { return Ok(()) };
        let workspaces = self.open_workspaces()?;
        let areas = workspaces.iter().flat_map(|workspace| workspace.base.areas());
        let inputs = self.targets()?.into_iter().map(|target| target.generation.inputs);
        let used: HashSet<OsString> = (areas.map(|area| area.tree).chain(inputs))
            .flat_map(|tree| stack_of(&copies, tree))
            .map(|layer| layer.hex().into())
            .collect();
        let unused: Vec<_> = copies
            .list()?
            .into_iter()
            .map(|(name, _)| name)
            .filter(|name| !used.contains(name))
            .collect();
        for name in &unused {
            // First under another name, so that a half-removed layer is never taken for a whole one.
            let doomed = OsString::from(format!("doomed-{}", crate::project::new_id()));
            copies.rename(name, &copies, &doomed)?;
            copies.remove_all(&doomed)?;
        }
        Ok(())
    }
}

fn this_boot() -> PathBuf {
    Path::new(FROZEN).join(&*BOOT_ID)
}

/// Topmost first. Empty unless the tree has a whole copy.
fn stack_of(copies: &Folder, tree: Digest) -> Vec<Digest> {
    let stack_file = |layer: &Digest| {
        read_start(copies, Path::new(&layer.hex()).join("stack"), 32 * LAYERS_MAX as u64)
    };
    let listed = stack_file(&tree);
    let stack: Vec<_> = listed.as_chunks().0.iter().copied().map(Digest).collect();
    // A layer is right only above the very stack that it was made for.
    let whole = stack
        .iter()
        .enumerate()
        .skip(1)
        .all(|(position, layer)| stack_file(layer) == listed[32 * position..]);
    if whole { stack } else { Vec::new() }
}
