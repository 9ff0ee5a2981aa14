//! A folder as an object. The encoding is a file format: see `docs/formats.md`.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
};

use serde::{Deserialize, Serialize};
use world_core::Digest;

use crate::{Result, Store, Transaction, objects::damaged};

const MAGIC: &[u8] = b"world/tree/v1\0";
/// A longer tree is stored in parts, so that a change to one entry does not store all the others again.
const WHOLE_BYTES_MAX: usize = 16 << 10;
/// A part ends after one name in so many, wherever that name stands, or else once it is as long as a whole tree may be.
const NAMES_PER_PART: u8 = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    /// A symbolic link, whose object is its target.
    Link,
    Folder,
    /// A folder whose content stays on the host.
    LiveFolder,
}

/// What a path is to its project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Source,
    /// An ignore rule matches it, but git tracks it or something in it.
    TrackedDespiteRule,
    Ignored,
    /// Git's own metadata.
    Git,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: Kind,
    pub class: Class,
    /// Permission bits.
    pub mode: u16,
    #[serde(skip)]
    pub mtime_ns: i64,
    pub size: u64,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub name: OsString,
    pub node: Node,
}

/// Entries, sorted by the bytes of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(pub(crate) Vec<TreeEntry>);

impl Class {
    /// Whether a change to such a path is part of a diff.
    pub fn is_source(self) -> bool {
        matches!(self, Self::Source | Self::TrackedDespiteRule)
    }
}

impl Node {
    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder | Kind::LiveFolder)
    }

    /// Compares what a person would call the path's state: not its time, nor what is in a folder.
    pub fn same(a: Option<&Self>, b: Option<&Self>) -> bool {
        match (a, b) {
            (Some(a), Some(b)) if a.is_folder() && b.is_folder() => a.mode == b.mode,
            (Some(a), Some(b)) => (a.kind, a.mode, a.digest) == (b.kind, b.mode, b.digest),
            (a, b) => a.is_none() && b.is_none(),
        }
    }
}

impl TreeEntry {
    pub fn encode(name: &OsStr, node: &Node, out: &mut Vec<u8>) {
        out.extend([node.kind as u8, node.class as u8]);
        out.extend(node.mode.to_be_bytes());
        out.extend(node.mtime_ns.to_be_bytes());
        out.extend(node.size.to_be_bytes());
        out.extend(node.digest.0);
        out.extend((name.len() as u16).to_be_bytes());
        out.extend(name.as_bytes());
    }

    /// Takes one entry off the front of `bytes`.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        let [kind, class] = take(bytes)?.map(usize::from);
        let node = Node {
            kind: *[Kind::File, Kind::Link, Kind::Folder, Kind::LiveFolder].get(kind)?,
            class: *[Class::Source, Class::TrackedDespiteRule, Class::Ignored, Class::Git]
                .get(class)?,
            mode: u16::from_be_bytes(take(bytes)?),
            mtime_ns: i64::from_be_bytes(take(bytes)?),
            size: u64::from_be_bytes(take(bytes)?),
            digest: Digest(take(bytes)?),
        };
        let length = u16::from_be_bytes(take(bytes)?);
        let name = bytes.split_off(..usize::from(length))?;
        // No stored name may steer a write out of its folder.
        let plain =
            !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0);
        plain.then(|| Self { name: OsStr::from_bytes(name).to_owned(), node })
    }
}

impl Tree {
    pub fn entries(&self) -> &[TreeEntry] {
        &self.0
    }

    pub fn get(&self, name: &OsStr) -> Option<&Node> {
        let position = self.0.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok()?;
        Some(&self.0[position].node)
    }

    /// The empty tree is known to every store, and stored in none.
    pub fn empty_digest() -> Digest {
        Digest::of(MAGIC)
    }

    /// `None` if the bytes are not a tree.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes.strip_prefix(MAGIC)?;
        let mut entries = Vec::new();
        while !rest.is_empty() {
            entries.push(TreeEntry::decode(&mut rest)?);
        }
        entries.is_sorted_by(|a, b| a.name < b.name).then_some(Self(entries))
    }
}

impl Transaction<'_> {
    /// The entries come sorted by name.
    pub fn put_tree<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a OsStr, &'a Node)>,
    ) -> Result<Digest> {
        let mut bytes = MAGIC.to_vec();
        let mut names = Vec::new();
        for (name, node) in entries {
            let previous = names.last().map_or(OsStr::new(""), |&(name, _)| name);
            assert!(previous < name, "tree entries must be sorted and distinct");
            TreeEntry::encode(name, node, &mut bytes);
            names.push((name, bytes.len()));
        }
        if names.is_empty() {
            return Ok(Tree::empty_digest());
        } else if bytes.len() <= WHOLE_BYTES_MAX {
            return self.put(&bytes);
        }
        let mut ends = Vec::new();
        for (name, end) in names {
            let is_full = end - ends.last().unwrap_or(&0) >= WHOLE_BYTES_MAX;
            let is_chosen = Digest::of(name.as_bytes()).0[0] < u8::MAX / NAMES_PER_PART;
            ends.extend((is_full || is_chosen || end == bytes.len()).then_some(end));
        }
        self.put_cut(&bytes, &ends)
    }
}

impl Store {
    pub fn tree(&self, digest: Digest) -> Result<Tree> {
        if digest == Tree::empty_digest() {
            return Ok(Tree::default());
        }
        Tree::decode(&self.get(digest)?).ok_or_else(|| damaged(digest, "it is not a tree"))
    }
}
