//! Reads a commit's provenance trailer back, and finds the work in the log that it names.

use std::{ops::Range, path::Path, str::FromStr};

use jiff::Timestamp;
use serde_json::Value;
use world_core::{Digest, Hasher, escape};
use world_store::{Kind, TreeReader};

use super::index;
use crate::{Error, Event, Project, Result, Status, patch::TEXT_BYTES_MAX};

const NAME: &str = "World-Provenance:";

/// What [`crate::Provenance`] prints.
#[derive(Clone, Debug)]
pub struct Trailer {
    /// The start of the hash of the log's first entry.
    pub store: String,
    pub workspace: String,
    pub first: u64,
    pub last: u64,
    pub head: Digest,
}

/// A workspace's files and calls up to a trailer's last entry, which the log bears out.
pub struct Work<'a> {
    project: &'a Project,
    workspace: String,
    entries: std::ops::RangeInclusive<u64>,
    before: Digest,
    after: Digest,
    readers: [TreeReader<'a>; 2],
}

/// A file or link, as a commit has it.
pub struct Committed {
    pub content: Digest,
    pub is_link: bool,
    pub is_executable: bool,
    /// Whether it is executable just if it was before, which a new file was not.
    pub keeps_mode: bool,
}

impl Trailer {
    /// A squash leaves those of its commits in the middle of the message, and indented.
    pub fn all_in(message: &str) -> impl Iterator<Item = Result<Self>> {
        message.lines().map(str::trim).filter(|line| line.starts_with(NAME)).map(str::parse)
    }
}

impl FromStr for Trailer {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let read = || {
            let field = |name| line.split(' ').find_map(|word| word.strip_prefix(name));
            let (first, last) = field("entries=")?.split_once('-')?;
            Some(Self {
                store: field("store=")?.into(),
                workspace: field("workspace=")?.into(),
                first: first.parse().ok()?,
                last: last.parse().ok()?,
                head: field("head=")?.parse().ok()?,
            })
        };
        read()
            .ok_or_else(|| Error::Denied(format!("`{:.200}` is not a trailer", escape::line(line))))
    }
}

impl Project {
    /// [`Error::NotFound`] if the trailer is another store's, and [`Error::Denied`] if the log belies it.
    /// `sound` holds the entries that earlier calls have checked, since trailers mostly name the same.
    pub fn work_behind(&self, trailer: &Trailer, sound: &mut Range<u64>) -> Result<Work<'_>> {
        let (store, &Trailer { first, last, head, .. }) = (&self.store, trailer);
        let size = store.log_size()?;
        if size == 0 || store.entry(0)?.hash.short() != trailer.store {
            let other = escape::line(&trailer.store);
            return Err(Error::NotFound(format!(
                "its trailer names the store {other}, which is not this one"
            )));
        }
        let belied = |how: &str| {
            Error::Denied(format!("its trailer names entries {first} to {last}, {how}"))
        };
        if first > last || last >= size || store.entry(last)?.hash != head {
            return Err(belied("which are not those of the log"));
        }
        let (below, above) = (first..last.min(sound.start), first.max(sound.end)..last);
        below.chain(above).try_for_each(|entry| store.entry(entry).map(drop))?;
        let touches = first <= sound.end && sound.start <= last;
        *sound = if touches { first.min(sound.start)..last.max(sound.end) } else { first..last };
        let workspace = index::workspace_of(store, &store.entry(last)?)?;
        let others = || belied("which are not those of its workspace");
        let workspace = workspace.ok_or_else(others)?;
        let is_own = index::fork(store, &workspace)?.name == trailer.workspace;
        let root = index::lineage(store, &workspace)?.pop().map(|(id, _)| id);
        match Event::of(&store.entry(first)?)? {
            Event::Forked { workspace: forked, base, .. }
                if is_own && root.as_ref() == Some(&forked) =>
            {
                let before = base.project.tree;
                let after = self.files_after(&workspace, last)?.unwrap_or(before);
                let readers = [before, after].map(|tree| TreeReader::new(store, tree));
                Ok(Work { project: self, workspace, entries: first..=last, before, after, readers })
            }
            _ => Err(others()),
        }
    }
}

impl Work<'_> {
    /// Whether it changed the path, and left it as a commit has it. `None` is a deletion.
    pub fn left(&self, path: &Path, committed: Option<&Committed>) -> Result<bool> {
        let [before, after] = self.readers.each_ref().map(|tree| {
            let node = tree.node(path)?.filter(|node| !node.is_folder() && node.class.is_source());
            Result::<_>::Ok(node.map(|node| {
                (
                    node.digest,
                    node.kind == Kind::Link,
                    node.kind == Kind::File && node.mode & 0o100 != 0,
                )
            }))
        });
        let (before, after) = (before?, after?);
        let (Some((digest, is_link, is_executable)), Some(committed)) = (after, committed) else {
            return Ok(before != after && after.is_none() && committed.is_none());
        };
        // Git can be told to take no notice of modes, and to store lines without carriage returns.
        let is_mode_untouched =
            committed.keeps_mode && before.is_none_or(|it| it.2 == is_executable);
        let is_content_same = || {
            Result::<_>::Ok(
                digest == committed.content
                    || (!is_link && self.without_returns(digest)? == committed.content),
            )
        };
        Ok(before != after
            && is_link == committed.is_link
            && (is_executable == committed.is_executable || is_mode_untouched)
            && is_content_same()?)
    }

    fn without_returns(&self, content: Digest) -> Result<Digest> {
        let (store, mut hasher) = (&self.project.store, Hasher::default());
        if !store.contains(content)? || store.size_of(content)? > TEXT_BYTES_MAX {
            return Ok(content);
        }
        for line in store.get(content)?.split_inclusive(|&byte| byte == b'\n') {
            match line.strip_suffix(b"\r\n") {
                Some(text) => hasher.update(text).update(b"\n"),
                None => hasher.update(line),
            };
        }
        Ok(hasher.finish())
    }

    /// The time, agent and arguments of each call of a tool that succeeded on the files as they were left.
    pub fn last_calls(&self, tool: &str) -> Result<Vec<(Timestamp, String, Value)>> {
        let (project, mut calls) = (self.project, Vec::new());
        for index in self.entries.clone() {
            let entry = project.store.entry(index)?;
            if entry.content.data["tool"] == tool
                && let Event::CallFinished(call) = Event::of(&entry)?
                && call.workspace == self.workspace
                && call.effects.first().is_some_and(|effect| effect.status == Status::Ok)
                && !project.is_forgotten(call.input)?
            {
                let files = project.files_after(&self.workspace, index)?.unwrap_or(self.before);
                if project.source_changes(files, self.after)?.is_empty() {
                    calls.push((entry.time, call.by.agent, project.json(call.input)?));
                }
            }
        }
        Ok(calls)
    }
}
