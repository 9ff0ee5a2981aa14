//! What each agent knows of the files.
//!
//! A workspace that was only read is dropped, and the next call forks the host anew. The agent has not
//! forgotten what it read, so its memory goes with it into the next workspace in which it looks at a file.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};
use world_store::{Store, Transaction};

use super::{Call, record::Seen};
use crate::{Result, state::key};

/// In place of a workspace, for the memories whose workspace was dropped.
const NOWHERE: &str = "";

/// What an agent last knew of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Knowledge {
    pub agent: String,
    pub entry: u64,
    pub path: Raw,
    pub content: Option<Digest>,
    /// Whether it ever read it.
    pub read: bool,
}

/// One agent's knowledge, named by the entry with which it began.
#[derive(Serialize, Deserialize)]
struct Memory {
    agent: String,
    began: u64,
}

pub fn known(store: &Store, workspace: &str, agent: &str, path: &Raw) -> Result<Option<Knowledge>> {
    let memory = Memory::at_hand(store, workspace, agent)?;
    Ok(memory.map_or(Ok(None), |memory| store.row(&memory.files(), &path.to_string()))?)
}

/// The contents that a call's agent knows of the files in a folder, by their paths within it.
pub fn known_beneath(
    store: &Store,
    call: &Call,
    folder: &Path,
) -> Result<Vec<(PathBuf, Option<Digest>)>> {
    let memory = Memory::at_hand(store, &call.workspace, &call.by.agent)?;
    let all = memory.map_or(Ok(Vec::new()), |it| store.rows::<Knowledge>(&it.files(), u32::MAX))?;
    let within =
        |known: &Knowledge| Some((known.path.strip_prefix(folder).ok()?.into(), known.content));
    Ok(all.iter().filter(|known| *known.path != *folder).filter_map(within).collect())
}

pub fn all_known(store: &Store, workspace: &str) -> Result<Vec<Knowledge>> {
    let mut all = Vec::new();
    for memory in store.rows::<Memory>(&memories(workspace), u32::MAX)? {
        all.extend(store.rows(&memory.files(), u32::MAX)?);
    }
    Ok(all)
}

/// What a call's agent had read before an entry, latest first.
pub fn read_before(store: &Store, call: &Call, entry: u64, count: u32) -> Result<Vec<Knowledge>> {
    let Some(memory) = Memory::of(store, &call.workspace, &call.by.agent)? else {
        return Ok(Vec::new());
    };
    Ok(store.rows_before::<Vec<Knowledge>>(&memory.reads(), &key(entry), count)?.concat())
}

pub fn learn(tx: &Transaction, entry: u64, call: &Call) -> Result<()> {
    if call.seen.is_empty() {
        return Ok(());
    }
    let (agent, mut reads) = (&call.by.agent, Vec::new());
    let memory = match Memory::of(tx, &call.workspace, agent)? {
        Some(own) => own,
        None => {
            let carried = Memory::of(tx, NOWHERE, agent)?;
            let memory = carried.unwrap_or_else(|| Memory { agent: agent.clone(), began: entry });
            tx.remove_row(&memories(NOWHERE), agent)?;
            tx.set_row(&memories(&call.workspace), agent, &memory)?;
            memory
        }
    };
    for Seen { path, content, read } in call.seen.iter().cloned() {
        let (files, name) = (memory.files(), path.to_string());
        let before: Option<Knowledge> = tx.row(&files, &name)?;
        let was_read = before.as_ref().is_some_and(|before| before.read);
        if before.is_some_and(|before| before.content == content) && (was_read || !read) {
            continue;
        }
        let knowledge =
            Knowledge { agent: agent.clone(), entry, path, content, read: read || was_read };
        tx.set_row(&files, &name, &knowledge)?;
        reads.extend(read.then_some(knowledge));
    }
    if !reads.is_empty() {
        tx.set_row(&memory.reads(), &key(entry), &reads)?;
    }
    Ok(())
}

pub fn outlive(tx: &Transaction, dropped: &str) -> Result<()> {
    for memory in tx.rows::<Memory>(&memories(dropped), u32::MAX)? {
        tx.set_row(&memories(NOWHERE), &memory.agent, &memory)?;
    }
    Ok(())
}

impl Memory {
    fn of(store: &Store, workspace: &str, agent: &str) -> Result<Option<Self>> {
        Ok(store.row(&memories(workspace), agent)?)
    }

    fn at_hand(store: &Store, workspace: &str, agent: &str) -> Result<Option<Self>> {
        Self::of(store, workspace, agent)?
            .map_or_else(|| Self::of(store, NOWHERE, agent), |own| Ok(Some(own)))
    }

    fn files(&self) -> String {
        format!("known/{}", self.began)
    }

    fn reads(&self) -> String {
        format!("reads/{}", self.began)
    }
}

fn memories(workspace: &str) -> String {
    format!("memories/{workspace}")
}
