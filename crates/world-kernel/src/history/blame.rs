//! Finds the entry that wrote a line. It goes by content and never asks git, so a squash or a rebase changes nothing.

use std::path::{Path, PathBuf};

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
                let applied = self.standing_apply(touch)?;
                let counts = applied.is_some()
                    || lineage
                        .iter()
                        .any(|(id, last)| *id == touch.workspace && touch.entry <= *last);
                line.file_last_written = line.file_last_written.or(counts.then_some(touch.entry));
                if !(counts || line.unapplied.is_none())
                    || !self.wrote(old, new, &present, number - 1)?
                {
                    continue;
                }
                if !counts {
                    line.unapplied = Some(touch.entry);
                    continue;
                }
                if let Some((from, moved)) = self.renamed_from(touch, old, new)?
                    && !self.wrote(Some(moved), new, &present, number - 1)?
                {
                    (path, before) = (from, touch.entry);
                    continue 'pages;
                }
                return Ok(Line { entry: Some(touch.entry), applied, unapplied: None, ..line });
            }
        }
    }

    /// Whether the line is one of `new`'s that `old` lacks.
    fn wrote(
        &self,
        old: Option<Digest>,
        new: Digest,
        present: &[&[u8]],
        at: usize,
    ) -> Result<bool> {
        let read = |content: Digest| match self.store.get(content) {
            Err(world_store::Error::MissingObject(_)) if self.is_forgotten(content)? => {
                Ok(Vec::new())
            }
            found => Result::<_>::Ok(found?),
        };
        let (text, new) = (present[at], read(new)?);
        let count = |content: &[u8]| match text {
            [] => lines(content).iter().filter(|line| line.is_empty()).count(),
            _ => memchr::memmem::find_iter(content, text)
                .filter(|&start| is_whole_line(content, start, text.len()))
                .count(),
        };
        let times = count(&new);
        if times == 0 {
            return Ok(false);
        }
        let old = old.map(read).transpose()?.unwrap_or_default();
        let is_unique = times == 1 && present.iter().filter(|line| **line == text).count() == 1;
        // A line that occurs once is the same line wherever it has moved. Others are told apart by their place.
        if is_unique {
            return Ok(count(&old) == 0);
        }
        let (old, new) = (lines(&old), lines(&new));
        Ok(place_in(&new, present, at).is_some_and(|at| place_in(&old, &new, at).is_none()))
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
        for (apply, covered) in index::applies(&self.store, &touch.workspace)?.into_iter().rev() {
            if touch.entry <= covered && self.still_stands(apply)? {
                return Ok(Some(apply));
            }
        }
        Ok(None)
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
