//! A workspace as it was: forking an entry's files, and naming the entries behind a change.

use std::{fmt, path::Path};

use serde::Serialize;
use world_core::{Digest, escape};
use world_store::{Entry, Store, TreeReader};

use super::index;
use crate::{Error, Event, Project, Result, Workspace, event::Past, project::new_id};

#[derive(Debug, Serialize)]
pub struct Provenance {
    /// The hash of the log's first entry.
    pub store: Digest,
    pub workspace: String,
    pub first: u64,
    pub last: u64,
    /// The hash of the last, which covers all before it.
    pub head: Digest,
}

impl Project {
    /// Makes a workspace of the source files as they were after an entry.
    pub fn fork_entry(&self, entry: &Entry, name: &str) -> Result<Workspace> {
        let lock = self.lock()?;
        self.check_free(name)?;
        let none = || Error::refused(format!("entry {} is about no workspace", entry.index), "");
        let workspace = index::workspace_of(&self.store, entry)?.ok_or_else(none)?;
        let fork = self.store.entry(index::fork(&self.store, &workspace)?.entry)?;
        let Event::Forked { base, .. } = Event::of(&fork)? else { return Err(none()) };
        let tree = self.files_after(&workspace, entry.index)?.unwrap_or(base.project.tree);
        let (id, at) = (new_id(), Past { workspace, entry: entry.index, tree });
        self.write_layers(&self.layers(&id)?, &base, tree)?;
        self.commit(
            &lock,
            [Event::Forked {
                workspace: id.clone(),
                name: name.into(),
                base,
                from: None,
                at: Some(at),
            }],
        )?;
        self.workspace_by_id(&id)
    }

    /// `None` if neither the workspace nor those that it came from had changed any by then.
    pub(super) fn files_after(&self, workspace: &str, entry: u64) -> Result<Option<Digest>> {
        let mut trees = index::lineage(&self.store, workspace)?
            .into_iter()
            .map(|(id, last)| index::tree_at(&self.store, &id, last.min(entry)));
        Ok(trees.find_map(Result::transpose).transpose()?.map(|(_, tree)| tree))
    }

    pub fn provenance(&self, name: Option<&str>) -> Result<Provenance> {
        let id = self.recent_workspace(name)?;
        let lineage = index::lineage(&self.store, &id)?;
        let (own, root) = (
            index::fork(&self.store, &id)?,
            index::fork(&self.store, &lineage[lineage.len() - 1].0)?,
        );
        let used = self.open_workspace(&id)?.map(|open| open.used);
        let applied = index::applies(&self.store, &id)?.first().map(|(entry, _)| *entry);
        let last =
            [used, applied, index::tree_at(&self.store, &id, u64::MAX)?.map(|(entry, _)| entry)]
                .into_iter()
                .flatten()
                .fold(own.entry, u64::max);
        Ok(Provenance {
            store: self.store.entry(0)?.hash,
            workspace: own.name,
            first: root.entry,
            last,
            head: self.store.entry(last)?.hash,
        })
    }

    /// The id of a workspace that may be closed by now. Left out, it is the one that was last used or applied.
    pub(crate) fn recent_workspace(&self, name: Option<&str>) -> Result<String> {
        let Some(name) = name else {
            let applied = self
                .undoable(1)?
                .pop()
                .filter(|last| last.journal.is_some())
                .map(|last| (last.index, last.workspace.id));
            let latest = self.find_workspace(None)?.map(|open| (open.used, open.id)).max(applied);
            return latest.map_or_else(
                || self.required_workspace(None).map(|open| open.id),
                |(_, id)| Ok(id),
            );
        };
        let found =
            self.workspace_named(name)?.map(|open| open.id).or(index::named(&self.store, name)?);
        found.ok_or_else(|| {
            Error::refused(
                format!("there has been no workspace named `{}`", escape::line(name)),
                "",
            )
        })
    }
}

impl fmt::Display for Provenance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { store, workspace, first, last, head } = self;
        write!(
            f,
            "World-Provenance: store={} workspace={workspace} entries={first}-{last} head={head}",
            store.short()
        )
    }
}

pub fn content_in(store: &Store, tree: Digest, path: &Path) -> Result<Option<Digest>> {
    Ok(TreeReader::new(store, tree)
        .node(path)?
        .filter(|node| !node.is_folder() && node.class.is_source())
        .map(|node| node.digest))
}
