//! What a caller may read of the log and the store: its own workspace's share, and nothing of another's.

use std::io::Write;

use serde::Serialize;
use world_core::Digest;
use world_store::{Entry, Head, Store, Tree};

use super::Caller;
use crate::{
    Call, Error, Event, Project, Question, Reply, Result, Why,
    broker::{Lent, effect::READ, record, reply},
    history,
};

pub const PAGE_MAX: usize = 500;
/// A page looks at so many entries, so that one among a million of another's costs no more.
const SCANNED_MAX: u64 = 10_000;

#[derive(Debug, Serialize)]
pub struct Page<T, C> {
    pub items: Vec<T>,
    /// Where to go on from, now or later.
    pub next: C,
    /// Whether there is more to look at already.
    pub more: bool,
}

#[derive(Debug)]
pub struct Receipt {
    pub entry: u64,
    pub call: Call,
    pub reply: Reply,
}

impl Caller {
    pub fn head(&self) -> Result<Head> {
        let store = &self.project()?.store;
        Ok(store.read(|| store.head())?)
    }

    pub fn entries(&self, from: u64, limit: usize) -> Result<Page<Entry, u64>> {
        let project = self.reader()?;
        let (size, mut items) = (project.store.log_size()?, Vec::new());
        let mut next = from.max(self.first_entry(&project.store)?);
        let end = size.min(next.saturating_add(SCANNED_MAX));
        while next < end && items.len() < limit.min(PAGE_MAX) {
            let entry = project.store.entry(next)?;
            items.extend(self.sees_entry(&project.store, &entry)?.then_some(entry));
            next += 1;
        }
        Ok(Page { items, next, more: next < size })
    }

    pub fn entry(&self, index: u64) -> Result<Entry> {
        let project = self.reader()?;
        if self.sees(&project, index)? {
            Ok(project.store.entry(index)?)
        } else {
            Err(absent(format!("entry {index}")))
        }
    }

    /// `open` is called once the object is known to be there, and gives the place to write it.
    pub fn object<W: Write>(&self, digest: Digest, open: impl FnOnce() -> W) -> Result<()> {
        Ok(self.holder_of(digest)?.store.copy(digest, open())?)
    }

    pub fn tree(&self, digest: Digest) -> Result<Tree> {
        let project = self.holder_of(digest)?;
        let bytes =
            (digest != Tree::empty_digest()).then(|| project.store.get(digest)).transpose()?;
        bytes
            .map_or(Some(Tree::default()), |bytes| Tree::decode(&bytes))
            .ok_or_else(|| absent(format!("tree {digest}")))
    }

    /// By its envelope's digest.
    pub fn bundle<W: Write>(&self, digest: Digest, open: impl FnOnce() -> W) -> Result<()> {
        let project = self.holder_of(digest)?;
        project.store.sealed_statement(digest).map_err(|_| absent(format!("bundle {digest}")))?;
        Ok(project.store.export_bundle(digest, open())?)
    }

    /// `None` if no call with this idempotency key had any effect.
    pub fn receipt(&self, key: &str) -> Result<Option<Receipt>> {
        let project = self.project()?;
        let latest = || {
            let index = record::keyed(&project.store, self.own_workspace()?, key)?;
            index.map(|index| self.call_at(index, || self.reader().map(drop))).transpose()
        };
        match latest()? {
            Some(ended) if ended.call.output.is_some() => {
                // Its caller may still be waiting for the disk.
                project.store.sync()?;
                Ok(Some(ended))
            }
            // Taking the lock closes the call if its process has died, and waits for one that is beginning.
            _ => project.lock().map(drop).and_then(|()| latest()),
        }
    }

    /// Of the intent or the outcome of one of the token's holder's own calls.
    pub fn receipt_at(&self, entry: u64) -> Result<Receipt> {
        self.call_at(entry, || Err(absent(format!("call of yours at entry {entry}"))))
    }

    fn call_at(&self, entry: u64, if_anothers: impl FnOnce() -> Result<()>) -> Result<Receipt> {
        let project = self.project()?;
        let event = self
            .sees(&project, entry)?
            .then(|| Event::of(&project.store.entry(entry)?))
            .transpose()?;
        let Some(Event::CallStarted { call, .. } | Event::CallFinished(call)) = event else {
            return Err(absent(format!("call of yours at entry {entry}")));
        };
        if call.by.agent != self.token.holder {
            if_anothers()?;
        }
        Ok(Receipt { entry, reply: reply::recorded(&project, entry, &call)?, call: *call })
    }

    /// The entries of the token's holder's own calls below an entry, whose keys begin so, latest first.
    pub fn own_calls(&self, before: u64, key_start: &str) -> Result<Page<u64, u64>> {
        let (project, mut items) = (self.project()?, Vec::new());
        let (first, mut next) =
            (self.first_entry(&project.store)?, before.min(project.store.log_size()?));
        let end = first.max(next.saturating_sub(SCANNED_MAX));
        while next > end && items.len() < PAGE_MAX {
            next -= 1;
            if let Event::CallFinished(call) = Event::of(&project.store.entry(next)?)?
                && self.may_see(&call.workspace)
                && call.by.agent == self.token.holder
                && call.key.is_some_and(|key| key.starts_with(key_start))
            {
                items.push(next);
            }
        }
        Ok(Page { items, next, more: next > first })
    }

    /// An agent asks through its `why` tool, which keeps to its workspace.
    pub fn why(&self, target: &str, workspace: Option<&str>) -> Result<Why> {
        let question =
            Question::Target { text: target.into(), workspace: workspace.map(String::from) };
        self.as_owner()?.why(&question)?.ok_or_else(|| absent("such target".into()))
    }

    /// The log and the store hold every file, so they take the right to read every file, without a budget to get around.
    pub(super) fn reader(&self) -> Result<Lent> {
        let project = self.project()?;
        if self.token.is_person || self.ledger(&project)?.reads_freely() {
            return Ok(project);
        }
        Err(Error::Denied(format!("reading the log and the store takes {READ}=worktree:unlimited")))
    }

    pub(super) fn sees(&self, project: &Project, index: u64) -> Result<bool> {
        Ok(index < project.store.log_size()?
            && self.sees_entry(&project.store, &project.store.entry(index)?)?)
    }

    fn sees_entry(&self, store: &Store, entry: &Entry) -> Result<bool> {
        Ok(self.token.bound.is_none()
            || history::workspace_of(store, entry)?
                .is_some_and(|workspace| self.may_see(&workspace)))
    }

    pub(super) fn first_entry(&self, store: &Store) -> Result<u64> {
        self.token.bound.as_ref().map_or(Ok(0), |(id, _)| Ok(history::fork(store, id)?.entry))
    }

    /// The project, if it has the object and the caller's workspace has to do with it.
    fn holder_of(&self, digest: Digest) -> Result<Lent> {
        let project = self.reader()?;
        let is_own = match &self.token.bound {
            None => true,
            Some((id, _)) => self.is_named(&project.store, digest)? || holds(&project, id, digest)?,
        };
        if is_own && (digest == Tree::empty_digest() || project.store.contains(digest)?) {
            Ok(project)
        } else {
            Err(absent(format!("object {digest}")))
        }
    }

    /// An agent can write any digest into an entry, as a key say, so only the places that World fills in count.
    fn is_named(&self, store: &Store, digest: Digest) -> Result<bool> {
        let mut range = self.first_entry(store)?..store.log_size()?;
        while let Some(index) = store.last_entry_naming(digest, range.clone())? {
            let entry = store.entry(index)?;
            let is_kept = || {
                entry.content.objects.iter().chain(&entry.content.trees).any(|kept| *kept == digest)
            };
            let names = match Event::of(&entry)? {
                // These hold the host's side too.
                Event::ApplyStarted(_) | Event::UndoStarted(_) => false,
                event => {
                    is_kept()
                        || event.files().is_some_and(|(_, files)| {
                            files
                                .changes
                                .iter()
                                .any(|change| [change.before, change.after].contains(&Some(digest)))
                        })
                }
            };
            if names && self.sees_entry(store, &entry)? {
                return Ok(true);
            }
            range.end = index;
        }
        Ok(false)
    }
}

/// Whether the workspace's base or present files have it.
fn holds(project: &Project, workspace: &str, digest: Digest) -> Result<bool> {
    let Some(workspace) = project.open_workspace(workspace)? else { return Ok(false) };
    let (base, store) = (workspace.base.project.tree, &project.store);
    for [before, after] in [[base, workspace.head], [Tree::empty_digest(), base]] {
        if store
            .compare(before, after, |_| true)?
            .iter()
            .any(|change| change.after.is_some_and(|node| node.digest == digest))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn absent(what: String) -> Error {
    Error::NotFound(format!("there is no {what}"))
}
