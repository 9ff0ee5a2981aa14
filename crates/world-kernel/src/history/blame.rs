//! Finds the entry that wrote a line. It goes by content and never asks git, so a squash or a rebase changes nothing.

use std::{
    collections::{HashMap, hash_map::Entry},
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::Serialize;
use similar::{Algorithm, DiffTag};
use world_core::{Digest, Raw};

use super::index::{self, Touch};
use crate::{Project, Result, Workspace};

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub path: Raw,
    pub number: usize,
    pub text: String,
    /// The entry that wrote it. `None` if it was written or changed outside World.
    pub entry: Option<u64>,
    /// The apply that brought it to the host.
    pub applied: Option<u64>,
    /// An entry that wrote the same line there, in a workspace that no standing apply came from.
    pub unapplied: Option<u64>,
    /// The latest entry that wrote this file at all.
    pub file_last_written: Option<u64>,
}

impl Project {
    /// `content` is the file as the workspace has it, or else the host. `number` is one of its lines.
    pub(super) fn blame(
        &self,
        workspace: Option<&Workspace>,
        path: &Path,
        content: &[u8],
        number: usize,
    ) -> Result<Line> {
        let (store, present) = (&self.store, lines(content));
        let text = present[number - 1];
        let mut line = Line {
            path: Raw::new(path),
            number,
            text: String::from_utf8_lossy(text).into(),
            entry: None,
            applied: None,
            unapplied: None,
            file_last_written: None,
        };
        let lineage = workspace
            .map(|workspace| index::lineage(store, &workspace.id))
            .transpose()?
            .unwrap_or_default();
        let (mut path, mut before) = (path.to_owned(), u64::MAX);
        let (mut sought, mut applies) = (Sought::new(self, &present, number - 1), HashMap::new());
        // A file that was renamed outside World is still known by its content.
        if index::touches_before(store, &path, before)?.iter().all(|touch| touch.contents.is_none())
            && let Some((_, Some(earlier))) = index::made(store, Digest::of(content))?
        {
            path = earlier.to_path_buf();
        }
        'pages: loop {
            let page = index::touches_before(store, &path, before)?;
            let Some(last) = page.last() else { return Ok(line) };
            before = last.entry;
            for touch in &page {
                let [old, new] = touch.contents(store, &path)?;
                let Some(new) = new.filter(|&new| Some(new) != old) else { continue };
                let carried = match applies.entry(touch.workspace.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unknown) => {
                        unknown.insert(self.standing_applies(&touch.workspace)?)
                    }
                };
                let applied = first_covering(carried, touch);
                let counts = applied.is_some()
                    || lineage
                        .iter()
                        .any(|(id, last)| *id == touch.workspace && touch.entry <= *last);
                line.file_last_written = line.file_last_written.or(counts.then_some(touch.entry));
                if !(counts || line.unapplied.is_none()) || !sought.was_written(old, new)? {
                    continue;
                }
                if !counts {
                    line.unapplied = Some(touch.entry);
                    continue;
                }
                if let Some((from, moved)) = self.renamed_from(touch, old, new)?
                    && !sought.was_written(Some(moved), new)?
                {
                    (path, before) = (from, touch.entry);
                    continue 'pages;
                }
                return Ok(Line { entry: Some(touch.entry), applied, unapplied: None, ..line });
            }
        }
    }

    /// The file that the same entry took away, if this one is new and plainly came of it.
    fn renamed_from(
        &self,
        touch: &Touch,
        old: Option<Digest>,
        new: Digest,
    ) -> Result<Option<(PathBuf, Digest)>> {
        let Some(files) = old.is_none().then(|| touch.files(&self.store)).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let gone = self
            .source_changes(files.before, files.after)?
            .into_iter()
            .filter(|change| change.after.is_none());
        let gone: Vec<_> = gone
            .filter_map(|change| {
                Some((
                    change.path.to_path_buf(),
                    change.before.filter(|node| !node.is_folder())?.digest,
                ))
            })
            .collect();
        let same = gone.iter().find(|(_, content)| *content == new);
        Ok(same.or(gone.first().filter(|_| gone.len() == 1 && files.changed == 2)).cloned())
    }

    pub(super) fn standing_apply(&self, touch: &Touch) -> Result<Option<u64>> {
        Ok(first_covering(&self.standing_applies(&touch.workspace)?, touch))
    }

    /// Oldest first, each with the last entry that it covers.
    fn standing_applies(&self, workspace: &str) -> Result<Vec<(u64, u64)>> {
        let mut standing = Vec::new();
        for (apply, covered) in index::applies(&self.store, workspace)?.into_iter().rev() {
            standing.extend(self.still_stands(apply)?.then_some((apply, covered)));
        }
        Ok(standing)
    }
}

fn first_covering(applies: &[(u64, u64)], touch: &Touch) -> Option<u64> {
    applies.iter().find(|(_, covered)| touch.entry <= *covered).map(|(apply, _)| *apply)
}

/// One line, as it is looked for in one version of its file after another.
struct Sought<'a> {
    project: &'a Project,
    present: &'a [&'a [u8]],
    at: usize,
    is_unique: bool,
    /// The last that was read: going back, one edit's old version is the next one's new.
    last: Option<(Digest, Rc<Version>)>,
}

#[derive(Default)]
struct Version {
    content: Vec<u8>,
    /// How often it has the line.
    times: usize,
}

impl<'a> Sought<'a> {
    fn new(project: &'a Project, present: &'a [&'a [u8]], at: usize) -> Self {
        let is_unique = present.iter().filter(|line| **line == present[at]).count() == 1;
        Self { project, present, at, is_unique, last: None }
    }

    /// Whether the line is one of `new`'s that `old` lacks.
    fn was_written(&mut self, old: Option<Digest>, new: Digest) -> Result<bool> {
        let new = self.version(new)?;
        if new.times == 0 {
            return Ok(false);
        }
        let old = old.map(|old| self.version(old)).transpose()?.unwrap_or_default();
        // A line that occurs once is the same line wherever it has moved. Others are told apart by their place.
        if self.is_unique && new.times == 1 {
            return Ok(old.times == 0);
        }
        let (old, new) = (lines(&old.content), lines(&new.content));
        Ok(place_in(&new, self.present, self.at)
            .is_some_and(|at| place_in(&old, &new, at).is_none()))
    }

    fn version(&mut self, digest: Digest) -> Result<Rc<Version>> {
        if let Some((_, version)) = self.last.as_ref().filter(|(last, _)| *last == digest) {
            return Ok(version.clone());
        }
        let content = match self.project.store.get(digest) {
            Err(world_store::Error::MissingObject(_)) if self.project.is_forgotten(digest)? => {
                Vec::new()
            }
            found => found?,
        };
        let times = match self.present[self.at] {
            [] => lines(&content).iter().filter(|line| line.is_empty()).count(),
            text => memchr::memmem::find_iter(&content, text)
                .filter(|&start| is_whole_line(&content, start, text.len()))
                .count(),
        };
        Ok(self.last.insert((digest, Rc::new(Version { content, times }))).1.clone())
    }
}

/// Without their endings, which git or an editor may have converted.
pub(super) fn lines(content: &[u8]) -> Vec<&[u8]> {
    let whole = content.split_inclusive(|&byte| byte == b'\n');
    whole
        .map(|line| line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line))
        .collect()
}

fn is_whole_line(content: &[u8], start: usize, length: usize) -> bool {
    matches!(content[..start], [] | [.., b'\n'])
        && matches!(content[start + length..], [] | [b'\n', ..] | [b'\r', b'\n', ..])
}

/// Where `later`'s line was in `earlier`, if it was.
fn place_in(earlier: &[&[u8]], later: &[&[u8]], at: usize) -> Option<usize> {
    let mut operations = similar::capture_diff_slices(Algorithm::Patience, earlier, later)
        .into_iter()
        .map(|operation| operation.as_tag_tuple());
    let (tag, old, new) = operations.find(|(_, _, new)| new.contains(&at))?;
    (tag == DiffTag::Equal).then(|| old.start + at - new.start)
}
