//! The log as an RFC 6962 tree: its roots, and proofs that an entry is in it.

use std::ops::Range;

use world_core::{Digest, Hasher};

use crate::{Result, Store};

impl Store {
    /// The root of a whole log of that size, or of one of the subtrees into which the RFC splits it.
    pub(crate) fn root_of(&self, entries: Range<u64>) -> Result<Digest> {
        let (mut size, mut root) = (entries.end - entries.start, None);
        while size > 0 {
            let left = self.perfect_root(entries.start + size, size.trailing_zeros())?;
            root = Some(root.map_or(left, |right| node_hash(left, right)));
            size &= size - 1;
        }
        Ok(root.unwrap_or_else(|| Digest::of([])))
    }

    /// Of the `1 << height` entries before `end`. A row holds only the largest tree that ends at it.
    fn perfect_root(&self, end: u64, height: u32) -> Result<Digest> {
        let row = self.log_row(end - 1)?;
        if height == end.trailing_zeros() {
            return Ok(row.subtree);
        }
        (0..height).try_fold(row.hash, |right, level| {
            Ok(node_hash(self.log_row(end - 1 - (1 << level))?.subtree, right))
        })
    }

    /// The siblings on the way from an entry to the root of the first `size`, lowest first.
    pub(crate) fn inclusion_proof(&self, index: u64, size: u64) -> Result<Vec<Digest>> {
        siblings(index, size).into_iter().map(|sibling| self.root_of(sibling)).collect()
    }
}

/// `None` if the proof has the wrong shape for that place.
pub(crate) fn root_by_proof(
    leaf: Digest,
    index: u64,
    size: u64,
    proof: &[Digest],
) -> Option<Digest> {
    let siblings = (index < size).then(|| siblings(index, size))?;
    (siblings.len() == proof.len()).then(|| {
        siblings.iter().zip(proof).fold(leaf, |own, (sibling, &other)| {
            if sibling.start < index { node_hash(other, own) } else { node_hash(own, other) }
        })
    })
}

fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut own, mut siblings) = (0..size, Vec::new());
    while own.end - own.start > 1 {
        let middle = own.start + (1 << (own.end - own.start - 1).ilog2());
        let (left, right) = (own.start..middle, middle..own.end);
        let sibling;
        (own, sibling) = if index < middle { (left, right) } else { (right, left) };
        siblings.push(sibling);
    }
    siblings.reverse();
    siblings
}

pub(crate) fn leaf_hash(body: &[u8]) -> Digest {
    Hasher::default().update([0]).update(body).finish()
}

pub(crate) fn node_hash(left: Digest, right: Digest) -> Digest {
    Hasher::default().update([1]).update(left.0).update(right.0).finish()
}
