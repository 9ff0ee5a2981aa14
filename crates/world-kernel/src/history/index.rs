//! The reverse links of the log, so that no question has to read all of it.

use std::path::Path;

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};
use world_store::{Entry, Store, Transaction};

use crate::{
    Event, Goal, Result,
    event::{Files, RunEnd},
    state::{key, required},
    target::Act,
};

const FORKS: &str = "forks";
const NAMED: &str = "named";
/// From an intent to its outcome.
const OUTCOMES: &str = "outcomes";
/// Entries that changed more paths than they list.
const TOUCHED_MANY: &str = "touched";
/// From a file's content, or a call's output, to the latest entry that made it.
const MADE: &str = "made";
const PAGE: u32 = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    pub workspace: String,
    pub name: String,
    pub entry: u64,
    /// The workspace that it came from, and the last entry of that one that it shares.
    pub parent: Option<(String, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Touch {
    pub entry: u64,
    pub workspace: String,
    /// The content before and after. If unknown, the entry's trees have it.
    pub contents: Option<[Option<Digest>; 2]>,
}

pub fn derive(tx: &Transaction, entry: &Entry, event: &Event) -> Result<()> {
    let index = entry.index;
    let outcome = |started: u64| tx.set_row(OUTCOMES, &key(started), &index);
    match event {
        Event::Forked { workspace, name, from, at, .. } => {
            let parent = from
                .clone()
                .map(|parent| (parent, index))
                .or(at.as_ref().map(|at| (at.workspace.clone(), at.entry)));
            tx.set_row(
                FORKS,
                workspace,
                &Fork { workspace: workspace.clone(), name: name.clone(), entry: index, parent },
            )?;
            tx.set_row(NAMED, name, workspace)?;
        }
        Event::GoalSet { workspace, .. } => {
            tx.set_row(&format!("goals/{workspace}"), &key(index), &index)?
        }
        Event::Target(event) => {
            if let Act::Created { workspace, .. } = &event.act {
                tx.set_row(&format!("beside/{}", event.target), &key(index), workspace)?
            }
        }
        Event::RunFinished(end) => outcome(end.started)?,
        Event::CallFinished(call) => {
            call.started.map(outcome).transpose()?;
            call.output
                .map(|output| tx.set_row(MADE, &output.hex(), &(index, None::<Raw>)))
                .transpose()?;
        }
        Event::ApplyFinished { workspace, started, .. } => {
            outcome(*started)?;
            for (ancestor, shared) in lineage(tx, workspace)? {
                tx.set_row(
                    &format!("applied/{ancestor}"),
                    &key(index),
                    &(index, shared.min(index)),
                )?;
            }
        }
        _ => {}
    }
    let Some((workspace, files)) = event.files().filter(|(_, files)| files.after != files.before)
    else {
        return Ok(());
    };
    tx.set_row(&format!("trees/{workspace}"), &key(index), &(index, files.after))?;
    let touch = |contents| Touch { entry: index, workspace: workspace.into(), contents };
    if files.changed > files.changes.len() as u64 {
        tx.set_row(TOUCHED_MANY, &key(index), &touch(None))?;
    }
    for (at, change) in files.changes.iter().enumerate() {
        // A swap of kinds is listed as two changes.
        let is_whole = (change.before.is_some() || change.after.is_some())
            && !files.changes[..at].iter().any(|other| other.path == change.path);
        tx.set_row(
            &touched(&change.path),
            &key(index),
            &touch(is_whole.then_some([change.before, change.after])),
        )?;
        change
            .after
            .map(|content| tx.set_row(MADE, &content.hex(), &(index, Some(&change.path))))
            .transpose()?;
    }
    Ok(())
}

/// The id of the workspace that an entry is about. A target's entries are about the one that it stands beside.
pub fn workspace_of(store: &Store, entry: &Entry) -> Result<Option<String>> {
    let data = &entry.content.data;
    if let Some(target) = data["target"].as_str() {
        return Ok(store.rows_before(&format!("beside/{target}"), &key(entry.index + 1), 1)?.pop());
    }
    let earlier = [&data["approval"], &data["started"]]
        .into_iter()
        .find_map(|index| index.as_u64().filter(|&index| index < entry.index));
    match (data["workspace"].as_str(), earlier) {
        (None, Some(earlier)) => workspace_of(store, &store.entry(earlier)?),
        (named, _) => Ok(named.map(String::from)),
    }
}

pub fn fork(store: &Store, workspace: &str) -> Result<Fork> {
    required(store, FORKS, workspace)
}

/// The latest workspace that was given this name, open or not.
pub fn named(store: &Store, name: &str) -> Result<Option<String>> {
    Ok(store.row(NAMED, name)?)
}

/// A workspace and those it came from, each with the last of its entries that counts.
pub fn lineage(store: &Store, workspace: &str) -> Result<Vec<(String, u64)>> {
    let mut all = vec![(workspace.to_owned(), u64::MAX)];
    while let Some(parent) = fork(store, &all[all.len() - 1].0)?.parent {
        all.push(parent);
    }
    Ok(all)
}

pub fn outcome(store: &Store, started: u64) -> Result<Option<u64>> {
    Ok(store.row(OUTCOMES, &key(started))?)
}

pub fn run_end(store: &Store, started: u64) -> Result<Option<(u64, RunEnd)>> {
    let Some(index) = outcome(store, started)? else { return Ok(None) };
    Ok(match Event::of(&store.entry(index)?)? {
        Event::RunFinished(end) => Some((index, *end)),
        _ => None,
    })
}

/// With the file's path, if it was a file's content.
pub fn made(store: &Store, content: Digest) -> Result<Option<(u64, Option<Raw>)>> {
    Ok(store.row(MADE, &content.hex())?)
}

/// Each apply that carried this workspace's work, latest first, with the last entry that it covers.
pub fn applies(store: &Store, workspace: &str) -> Result<Vec<(u64, u64)>> {
    Ok(store.rows(&format!("applied/{workspace}"), u32::MAX)?)
}

/// The workspace's own latest change to its files, up to and including an entry.
pub fn tree_at(store: &Store, workspace: &str, entry: u64) -> Result<Option<(u64, Digest)>> {
    Ok(store.rows_before(&format!("trees/{workspace}"), &key(entry.saturating_add(1)), 1)?.pop())
}

/// Each state that a workspace's files were recorded in.
pub fn trees(store: &Store, workspace: &str) -> Result<Vec<Digest>> {
    let all = store.rows::<(u64, Digest)>(&format!("trees/{workspace}"), u32::MAX)?;
    Ok(all.into_iter().map(|(_, tree)| tree).collect())
}

pub fn goal_at(store: &Store, workspace: &str, entry: u64) -> Result<Option<Goal>> {
    for (id, last) in lineage(store, workspace)? {
        if let Some(index) =
            store.rows_before(&format!("goals/{id}"), &key(last.min(entry) + 1), 1)?.pop()
            && let Event::GoalSet { goal, .. } = Event::of(&store.entry(index)?)?
        {
            return Ok(goal);
        }
    }
    Ok(None)
}

/// The entries that may have changed a path, latest first, a page at a time.
pub fn touches_before(store: &Store, path: &Path, entry: u64) -> Result<Vec<Touch>> {
    let mut all: Vec<Touch> = store.rows_before(&touched(&Raw::new(path)), &key(entry), PAGE)?;
    all.extend(store.rows_before(TOUCHED_MANY, &key(entry), PAGE)?);
    all.sort_by_key(|touch| std::cmp::Reverse(touch.entry));
    all.dedup_by_key(|touch| touch.entry);
    all.truncate(PAGE as usize);
    Ok(all)
}

/// The latest entry that changed a path in a workspace.
pub fn last_change(store: &Store, workspace: &str, path: &Path) -> Result<Option<Entry>> {
    let mut before = u64::MAX;
    loop {
        let page = touches_before(store, path, before)?;
        for touch in page.iter().filter(|touch| touch.workspace == workspace) {
            if touch.contents(store, path).map(|[before, after]| before != after)? {
                return Ok(Some(store.entry(touch.entry)?));
            }
        }
        let Some(last) = page.last() else { return Ok(None) };
        before = last.entry;
    }
}

impl Touch {
    pub fn contents(&self, store: &Store, path: &Path) -> Result<[Option<Digest>; 2]> {
        if let Some(known) = self.contents {
            return Ok(known);
        }
        let Some(files) = self.files(store)? else { return Ok([None; 2]) };
        Ok([
            super::past::content_in(store, files.before, path)?,
            super::past::content_in(store, files.after, path)?,
        ])
    }

    pub fn files(&self, store: &Store) -> Result<Option<Files>> {
        Ok(Event::of(&store.entry(self.entry)?)?.files().map(|(_, files)| files.clone()))
    }
}

fn touched(path: &Raw) -> String {
    format!("touched/{path}")
}
