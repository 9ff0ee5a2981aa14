//! The rows derived from the log. [`derive`] is their only writer, so replaying the log rebuilds them.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use world_core::{Digest, Raw};
use world_store::{Entry, Store, Transaction};

use crate::{
    Event, Project, Result, Written, broker, claim,
    event::{Files, Journal},
    history, target,
};

const WORKSPACES: &str = "workspaces";
const PENDING: &str = "pending";
const UNDOABLE: &str = "undoable";
const TRUSTED: &str = "trusted";
const FORGOTTEN: &str = "forgotten";
/// Rises whenever the same log would give other rows. A store with older ones has them derived anew.
const DERIVATION: (&str, u32) = ("derivation", 6);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workspace {
    pub id: String,
    pub name: String,
    pub base: Base,
    /// The base with the workspace's changes to source files.
    pub head: Digest,
    /// The base with the changes that have been applied: what the workspace and the host last agreed on.
    pub agreed: Digest,
    pub written: Written,
    /// Whether the layers may hold more than `head` says, because recording them failed.
    pub unrecorded: bool,
    /// The entry that last used it. The workspace with the greatest is the latest.
    pub used: u64,
    pub used_at: Timestamp,
    /// The arguments of its latest run, as an object.
    pub command: Option<Digest>,
}

/// What was frozen at the fork.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Base {
    pub project: Area,
    /// Git metadata outside the project, as a linked worktree has.
    pub git: Option<Area>,
    /// The ignore rules that no `.gitignore` holds.
    pub excludes: Digest,
    /// What the policy hid.
    pub hide: BTreeSet<String>,
    /// What was left out for being secret or hidden.
    pub secret_files: Vec<Raw>,
    pub taken_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Area {
    pub path: Raw,
    pub mode: u16,
    pub tree: Digest,
    /// Folders that stay on the host, each under an overlay of its own.
    pub live: Vec<Raw>,
}

/// An intent without an outcome.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pending {
    Run { started: u64, workspace: String, run: String },
    Call { started: u64, workspace: String, owner: String },
    Host { started: u64, undoing: bool, journal: Journal },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoable {
    pub index: u64,
    /// As it was just before.
    pub workspace: Workspace,
    /// What an apply did to the host. A discard did nothing.
    pub journal: Option<Journal>,
}

impl Workspace {
    /// Whether it holds no work, with this written besides.
    pub(crate) fn is_untouched(&self, written: &Written) -> bool {
        self.head == self.base.project.tree && *written == Written::default()
    }
}

impl Base {
    pub fn areas(&self) -> impl Iterator<Item = &Area> {
        [&self.project].into_iter().chain(&self.git)
    }
}

impl Project {
    /// Latest first.
    pub fn open_workspaces(&self) -> Result<Vec<Workspace>> {
        let mut workspaces: Vec<Workspace> = self.store.rows(WORKSPACES, u32::MAX)?;
        workspaces.sort_by_key(|workspace| std::cmp::Reverse(workspace.used));
        Ok(workspaces)
    }

    pub(crate) fn workspace_by_id(&self, id: &str) -> Result<Workspace> {
        required(&self.store, WORKSPACES, id)
    }

    pub(crate) fn open_workspace(&self, id: &str) -> Result<Option<Workspace>> {
        Ok(self.store.row(WORKSPACES, id)?)
    }

    /// The digest of the one content of this file that the user trusts.
    pub(crate) fn trusted(&self, file: &str) -> Result<Option<Digest>> {
        Ok(self.store.row(TRUSTED, file)?)
    }

    pub(crate) fn pending(&self) -> Result<Vec<Pending>> {
        Ok(self.store.rows(PENDING, u32::MAX)?)
    }

    /// The apply or discard of that entry, unless it has been undone.
    pub(crate) fn undoable_at(&self, entry: u64) -> Result<Option<Undoable>> {
        Ok(self.store.row(UNDOABLE, &key(entry))?)
    }

    /// Latest first.
    pub fn undoable(&self, count: u32) -> Result<Vec<Undoable>> {
        Ok(self.store.rows(UNDOABLE, count)?)
    }
}

/// The objects that were erased on purpose.
pub fn forgotten(store: &Store) -> Result<HashSet<Digest>> {
    Ok(store.rows(FORGOTTEN, u32::MAX)?.into_iter().collect())
}

pub fn bring_rows_up_to_date(store: &Store) -> Result<()> {
    let (space, current) = DERIVATION;
    let are_old = |store: &Store| -> Result<bool> {
        match store.row::<u32>(space, "")? {
            Some(found) if found > current => Err(crate::Error::refused(
                "this store was written by a newer World",
                "Upgrade World.",
            )),
            found => Ok(found != Some(current) && store.log_size()? > 0),
        }
    };
    if !are_old(store)? {
        return Ok(());
    }
    store.write(|tx| {
        if are_old(tx)? {
            tx.clear_rows()?;
            derive_all(tx, tx)?;
        }
        Ok(())
    })
}

/// Derives the rows of a whole log, in a store that has none.
pub fn derive_all(log: &Store, tx: &Transaction) -> Result<()> {
    (0..log.log_size()?).try_for_each(|index| {
        let entry = log.entry(index)?;
        derive(tx, &entry, Event::of(&entry)?)
    })
}

pub fn record_all(tx: &Transaction, events: impl IntoIterator<Item = Event>) -> Result<Vec<Entry>> {
    events.into_iter().map(|event| record(tx, event)).collect()
}

pub fn record(tx: &Transaction, event: Event) -> Result<Entry> {
    let entry = tx.append(event.draft()?)?;
    derive(tx, &entry, event)?;
    Ok(entry)
}

pub fn derive(tx: &Transaction, entry: &Entry, event: Event) -> Result<()> {
    let index = entry.index;
    let load = |id: &str| required::<Workspace>(tx, WORKSPACES, id);
    let save = |workspace: Workspace| tx.set_row(WORKSPACES, &workspace.id, &workspace);
    let used = |workspace| Workspace { used: index, used_at: entry.time, ..workspace };
    let recorded = |workspace, files: Files| Workspace {
        head: files.after,
        written: files.written,
        unrecorded: false,
        ..workspace
    };
    let undoable = |workspace, journal| {
        tx.set_row(UNDOABLE, &key(index), &Undoable { index, workspace, journal })
    };
    if index == 0 {
        tx.set_row(DERIVATION.0, "", &DERIVATION.1)?;
    }
    crate::access::derive(tx, &event)?;
    history::derive(tx, entry, &event)?;
    history::activity::derive(tx, entry, &event)?;
    broker::record::derive(tx, entry, &event)?;
    match event {
        Event::Forked { workspace: id, name, from: Some(parent), .. } => {
            save(used(Workspace { id, name, ..load(&parent)? }))?
        }
        Event::Forked { workspace: id, name, base, from: None, at } => save(Workspace {
            id,
            name,
            head: at.map_or(base.project.tree, |past| past.tree),
            agreed: base.project.tree,
            base,
            written: Written::default(),
            unrecorded: false,
            used: index,
            used_at: entry.time,
            command: None,
        })?,
        Event::Captured { workspace, files, .. } => save(recorded(load(&workspace)?, files))?,
        Event::Dropped { workspace, .. } => tx.remove_row(WORKSPACES, &workspace)?,
        Event::Discarded { workspace, .. } => {
            undoable(load(&workspace)?, None)?;
            tx.remove_row(WORKSPACES, &workspace)?;
        }
        Event::RunStarted { workspace, run, command, .. } => {
            save(used(Workspace { command: Some(command), ..load(&workspace)? }))?;
            tx.set_row(PENDING, &key(index), &Pending::Run { started: index, workspace, run })?;
        }
        Event::RunFinished(end) => {
            let workspace = load(&end.workspace)?;
            // A run that is found dead later says nothing of which workspace the user has in mind.
            let workspace = if end.outcome.is_some() { used(workspace) } else { workspace };
            save(match end.files {
                Some(files) => recorded(workspace, files),
                None => Workspace { unrecorded: true, ..workspace },
            })?;
            tx.remove_row(PENDING, &key(end.started))?;
        }
        Event::ApplyStarted(journal) => tx.set_row(
            PENDING,
            &key(index),
            &Pending::Host { started: index, undoing: false, journal },
        )?,
        Event::UndoStarted(journal) => tx.set_row(
            PENDING,
            &key(index),
            &Pending::Host { started: index, undoing: true, journal },
        )?,
        Event::ApplyFinished { workspace: id, started, agreed, closed, .. } => {
            let (workspace, Pending::Host { journal, .. }) =
                (load(&id)?, required(tx, PENDING, &key(started))?)
            else {
                return Err(damaged(PENDING, &key(started)));
            };
            undoable(workspace.clone(), Some(journal))?;
            tx.remove_row(PENDING, &key(started))?;
            if closed {
                tx.remove_row(WORKSPACES, &id)?
            } else {
                save(used(Workspace { agreed, ..workspace }))?
            }
        }
        Event::UndoFinished { workspace: id, name, started, undone } => {
            let earlier = required::<Undoable>(tx, UNDOABLE, &key(undone))?.workspace;
            let agreed = earlier.agreed;
            // Forks that were made since took the apply's changes for the host's.
            let applied = tx.row::<Workspace>(WORKSPACES, &id)?.map(|now| now.agreed);
            for fork in tx.rows::<Workspace>(WORKSPACES, u32::MAX)? {
                let is_since =
                    |(ancestor, shared): &(String, u64)| *ancestor == id && *shared > undone;
                if Some(fork.agreed) == applied
                    && history::lineage(tx, &fork.id)?.iter().any(is_since)
                {
                    save(Workspace { agreed, ..fork })?;
                }
            }
            save(used(Workspace { name, agreed, ..tx.row(WORKSPACES, &id)?.unwrap_or(earlier) }))?;
            tx.remove_row(UNDOABLE, &key(undone))?;
            started.map(|started| tx.remove_row(PENDING, &key(started))).transpose()?;
        }
        Event::CallStarted { call, owner } => tx.set_row(
            PENDING,
            &key(index),
            &Pending::Call { started: index, workspace: call.workspace, owner },
        )?,
        Event::CallFinished(call) => {
            call.started.map(|started| tx.remove_row(PENDING, &key(started))).transpose()?;
            if let Some(files) = call.files {
                let workspace = recorded(load(&call.workspace)?, files);
                save(if call.output.is_some() { used(workspace) } else { workspace })?;
            }
        }
        Event::GoalSet { workspace, .. } => save(used(load(&workspace)?))?,
        Event::Target(event) => target::derive(tx, entry, *event)?,
        Event::NetAttempt { started, .. } => target::note_attempt(tx, index, started)?,
        Event::Claimed(claim) => claim::derive(tx, &claim.id, Some(&claim))?,
        Event::Released { id, .. } => claim::derive(tx, &id, None)?,
        Event::TokenMinted(_)
        | Event::TokenRevoked { .. }
        | Event::Granted { .. }
        | Event::Revoked { .. }
        | Event::ApprovalRequested(_)
        | Event::ApprovalDecided { .. }
        | Event::ToolPublished { .. }
        | Event::ToolRetired { .. } => {}
        Event::Trusted { file, content } => match content {
            Some(content) => tx.set_row(TRUSTED, &file, &content)?,
            None => tx.remove_row(TRUSTED, &file)?,
        },
        Event::Forgotten { objects } => {
            objects.iter().try_for_each(|digest| tx.set_row(FORGOTTEN, &digest.hex(), digest))?
        }
        Event::RolledBack { started, .. } => tx.remove_row(PENDING, &key(started))?,
    }
    Ok(())
}

/// Padded, so that keys sort as their indexes do.
pub(crate) fn key(index: u64) -> String {
    format!("{index:020}")
}

pub(crate) fn required<T: DeserializeOwned>(store: &Store, space: &str, key: &str) -> Result<T> {
    store.row(space, key)?.ok_or_else(|| damaged(space, key))
}

pub(crate) fn damaged(space: &str, key: &str) -> crate::Error {
    world_store::Error::DamagedRow { space: space.into(), key: key.into() }.into()
}
