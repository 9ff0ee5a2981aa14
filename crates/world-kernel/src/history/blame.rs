//! Finds the entry that wrote a line. It goes by content and never asks git, so a squash or a rebase changes nothing.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::Serialize;
use similar::{Algorithm, DiffTag};
use world_core::{Digest, Raw};

use super::{
    index::{self, Touch},
    past::content_in,
};
use crate::{Event, Project, Result, Workspace, state::Undoable};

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
    /// The forgotten version before the entry's, which may have had the line already.
    #[serde(skip)]
    pub erased: Option<Digest>,
}

impl Line {
    fn new(path: Raw, number: usize, text: String) -> Self {
        let (entry, applied, unapplied, file_last_written, erased) = Default::default();
        Self { path, number, text, entry, applied, unapplied, file_last_written, erased }
    }

    pub(crate) fn unattributed(self) -> Self {
        Self::new(self.path, self.number, self.text)
    }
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
        let text = String::from_utf8_lossy(present[number - 1]).into();
        let mut line = Line::new(Raw::new(path), number, text);
        let lineage = workspace
            .map(|workspace| index::lineage(store, &workspace.id))
            .transpose()?
            .unwrap_or_default();
        // What was applied after its base was frozen cannot be in a workspace.
        let frozen = lineage.last().map(|(first, _)| index::fork(store, first)).transpose()?;
        let frozen = frozen.map_or(u64::MAX, |fork| fork.entry);
        let (mut path, mut before) = (path.to_owned(), u64::MAX);
        let mut sought = Sought::new(self, &present, number - 1);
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
                let is_written = sought.was_written(old, new)?;
                if !is_written && line.file_last_written.is_some() {
                    continue;
                }
                let applied = self.standing_apply(touch, &path)?;
                let is_own =
                    |(id, last): &(String, u64)| *id == touch.workspace && touch.entry <= *last;
                if applied.is_none_or(|apply| apply > frozen) && !lineage.iter().any(is_own) {
                    line.unapplied =
                        line.unapplied.or((is_written && applied.is_none()).then_some(touch.entry));
                    continue;
                }
                line.file_last_written.get_or_insert(touch.entry);
                let kept = if is_written { self.last_kept(touch, &path, old)? } else { continue };
                if kept != old && !sought.was_written(kept, new)? {
                    continue;
                }
                if let Some(earlier) = self.took_away(touch, &path, new)? {
                    before = earlier;
                    continue 'pages;
                }
                if let Some((from, moved)) = self.renamed_from(touch, &path, [old, Some(new)])?
                    && !sought.was_written(Some(moved), new)?
                {
                    (path, before) = (from, touch.entry);
                    continue 'pages;
                }
                let erased = old.filter(|&old| self.is_forgotten(old).unwrap_or(false));
                return Ok(Line {
                    entry: Some(touch.entry),
                    applied,
                    unapplied: None,
                    erased,
                    ..line
                });
            }
        }
    }

    /// The entry that took away the very version that this one put back, with no apply between them, as `git stash` does.
    fn took_away(&self, touch: &Touch, path: &Path, version: Digest) -> Result<Option<u64>> {
        let applies = index::applies(&self.store, &touch.workspace)?.into_iter();
        let since = applies.map(|(apply, _)| apply).find(|&apply| apply < touch.entry).unwrap_or(0);
        let earlier = index::touches_before(&self.store, path, touch.entry)?;
        for earlier in
            earlier.iter().filter(|it| it.workspace == touch.workspace && it.entry > since)
        {
            if earlier.contents(&self.store, path)?[0] == Some(version) {
                return Ok(Some(earlier.entry));
            }
        }
        Ok(None)
    }

    /// The version that an entry changed, or if that was forgotten, the latest before it that was not.
    fn last_kept(
        &self,
        touch: &Touch,
        path: &Path,
        mut version: Option<Digest>,
    ) -> Result<Option<Digest>> {
        let is_lost =
            |version: Option<Digest>| version.map_or(Ok(false), |it| self.is_forgotten(it));
        if is_lost(version)? {
            for touch in index::touches_before(&self.store, path, touch.entry)? {
                let [old, new] = touch.contents(&self.store, path)?;
                if new == version && is_lost(version)? {
                    version = old;
                }
            }
        }
        Ok(version)
    }

    /// The file that the same entry took away, if this one plainly came of it.
    fn renamed_from(
        &self,
        touch: &Touch,
        path: &Path,
        [old, new]: [Option<Digest>; 2],
    ) -> Result<Option<(PathBuf, Digest)>> {
        let Some(files) = touch.files(&self.store)?.filter(|files| files.changed > 1) else {
            return Ok(None);
        };
        let changes = self.source_changes(files.before, files.after)?.into_iter();
        let gone = changes.filter(|change| change.after.is_none()).filter_map(|change| {
            Some((
                change.path.to_path_buf(),
                change.before.filter(|node| !node.is_folder())?.digest,
            ))
        });
        // The same content tells most, and then how much of the path's end is the same.
        let likeness = |(from, content): &(PathBuf, Digest)| {
            let same_end = from.iter().rev().zip(path.iter().rev()).take_while(|(a, b)| a == b);
            (Some(*content) == new, same_end.count())
        };
        Ok(gone.max_by_key(likeness).filter(|best| {
            let (is_same, same_end) = likeness(best);
            is_same
                || (old.is_none()
                    && (same_end > 0 || files.changed == 2 && self.shares_most_lines(new, best.1)))
        }))
    }

    fn shares_most_lines(&self, new: Option<Digest>, old: Digest) -> bool {
        let [new, old] = [new, Some(old)]
            .map(|it| it.and_then(|it| self.store.get(it).ok()).unwrap_or_default());
        let (new, old) = (lines(&new), HashSet::<&[u8]>::from_iter(lines(&old)));
        2 * new.iter().filter(|line| old.contains(*line)).count() > new.len().min(old.len())
    }

    /// The first apply that carried an entry's change to a path, and has not been undone.
    pub(super) fn standing_apply(&self, touch: &Touch, path: &Path) -> Result<Option<u64>> {
        let applies = index::applies(&self.store, &touch.workspace)?.into_iter().rev();
        for (apply, _) in applies.filter(|(_, covered)| touch.entry <= *covered) {
            // One of only some paths leaves the others unlike what is agreed.
            if let Some(Undoable { workspace, .. }) = self.undoable_at(apply)?
                && let Event::ApplyFinished { agreed, .. } = Event::of(&self.store.entry(apply)?)?
                && content_in(&self.store, agreed, path)?
                    == content_in(&self.store, workspace.head, path)?
            {
                return Ok(Some(apply));
            }
        }
        Ok(None)
    }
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
