//! Comparing and merging the lines of files.

use std::ops::Range;

use similar::{Algorithm, DiffTag, TextMerge};
use world_store::{Change, Node, Store};

use crate::{Project, Result};

/// Larger files are compared and applied whole, as binary ones are.
pub const TEXT_BYTES_MAX: u64 = 16 << 20;
const CONTEXT_LINES: usize = 3;

pub enum Content {
    /// Only the mode differs, or it is a folder or an empty file.
    Same,
    Binary,
    Text(Vec<Hunk>),
}

pub struct Hunk {
    /// Lines, counted from 0.
    pub before: Range<usize>,
    pub after: Range<usize>,
    pub lines: Vec<Line>,
}

pub struct Line {
    /// A space, `-` or `+`.
    pub sign: char,
    /// With its newline, unless the file ends without one.
    pub bytes: Vec<u8>,
}

impl Project {
    pub fn compare_content(&self, change: &Change) -> Result<Content> {
        let [before, after] = [change.before, change.after]
            .map(|node| node.filter(|node| !node.is_folder() && node.size > 0));
        if before.map(|node| node.digest) == after.map(|node| node.digest) {
            return Ok(Content::Same);
        }
        let (Some(before), Some(after)) =
            (text_of(&self.store, before)?, text_of(&self.store, after)?)
        else {
            return Ok(Content::Binary);
        };
        let [before, after] = [&before, &after]
            .map(|text| text.split_inclusive(|&byte| byte == b'\n').collect::<Vec<_>>());
        let groups = similar::group_diff_ops(
            similar::capture_diff_slices(Algorithm::Myers, &before, &after),
            CONTEXT_LINES,
        );
        let hunks = groups.iter().filter_map(|group| {
            let (first, last, mut lines) = (group.first()?, group.last()?, Vec::new());
            for (tag, old, new) in group.iter().map(|operation| operation.as_tag_tuple()) {
                let mut add = |sign, side: &[&[u8]]| {
                    lines.extend(side.iter().map(|bytes| Line { sign, bytes: bytes.to_vec() }))
                };
                add(if tag == DiffTag::Equal { ' ' } else { '-' }, &before[old]);
                add('+', if tag == DiffTag::Equal { &[] } else { &after[new] });
            }
            Some(Hunk {
                before: first.old_range().start..last.old_range().end,
                after: first.new_range().start..last.new_range().end,
                lines,
            })
        });
        Ok(Content::Text(hunks.collect()))
    }
}

/// `None` if the edits overlap.
pub fn merge(base: &[u8], ours: &[u8], theirs: &[u8]) -> Option<Vec<u8>> {
    let merge = TextMerge::from_lines(base, ours, theirs);
    let mut merged = Vec::new();
    (!merge.is_conflicted() && merge.to_writer(&mut merged).is_ok()).then_some(merged)
}

/// `None` for a binary file; empty for an absent one.
pub(crate) fn text_of(store: &Store, node: Option<Node>) -> Result<Option<Vec<u8>>> {
    match node {
        None => Ok(Some(Vec::new())),
        Some(node) if node.size > TEXT_BYTES_MAX => Ok(None),
        Some(node) => Ok(Some(store.get(node.digest)?).filter(|bytes| !bytes.contains(&0))),
    }
}
