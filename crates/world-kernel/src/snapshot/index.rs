//! What the last snapshot saw of each path, so that an unchanged one costs a single `stat`.

use std::{ffi::OsString, fs, io, path::Path};

use world_core::Digest;
use world_store::{Class, Kind, Node, Tree, TreeEntry};

const MAGIC: &[u8] = b"world/index/v2\0";

pub struct Entry {
    pub name: OsString,
    pub node: Node,
    pub stamp: Stamp,
    /// For a folder: a fingerprint of all that decides the class of its entries.
    pub rules: u64,
    pub children: Vec<Entry>,
    /// A file must be read again, or a folder's tree be written again.
    pub changed: bool,
    pub left_out: bool,
}

/// The inode and its change time, which no program can set. The default matches nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp(pub u64, pub i64);

impl Entry {
    pub fn unknown(name: OsString) -> Self {
        let node = Node {
            kind: Kind::File,
            class: Class::Source,
            mode: 0,
            mtime_ns: 0,
            size: 0,
            digest: Tree::empty_digest(),
        };
        Self {
            name,
            node,
            stamp: Stamp::default(),
            rules: 0,
            children: Vec::new(),
            changed: true,
            left_out: false,
        }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        TreeEntry::encode(&self.name, &self.node, out);
        out.extend(self.stamp.0.to_le_bytes());
        out.extend(self.stamp.1.to_le_bytes());
        if self.node.is_folder() {
            out.extend(self.rules.to_le_bytes());
            out.extend((self.children.len() as u64).to_le_bytes());
            self.children.iter().for_each(|child| child.encode(out));
        }
    }

    fn decode(rest: &mut &[u8], count: &mut u64) -> Option<Self> {
        let number =
            |rest: &mut &[u8]| Some(u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?));
        let TreeEntry { name, node } = TreeEntry::decode(rest)?;
        let stamp = Stamp(number(rest)?, number(rest)? as i64);
        let (rules, length) =
            if node.is_folder() { (number(rest)?, number(rest)?) } else { (0, 0) };
        let mut children = Vec::with_capacity(length as usize);
        for _ in 0..length {
            children.push(Self::decode(rest, count)?);
        }
        *count += length;
        Some(Self { name, node, stamp, rules, children, changed: false, left_out: false })
    }
}

/// The root and the number of entries, unless the file is missing or damaged.
pub fn load(file: &Path) -> Option<(Entry, u64)> {
    let bytes = fs::read(file).ok()?;
    let (body, checksum) = bytes.split_last_chunk()?;
    let mut rest = body.strip_prefix(MAGIC).filter(|_| Digest::of(body) == Digest(*checksum))?;
    let mut count = 0;
    Entry::decode(&mut rest, &mut count).map(|root| (root, count))
}

/// Not synced: a torn index fails its checksum, and is made again.
pub fn save(file: &Path, root: &Entry) -> io::Result<()> {
    let mut bytes = MAGIC.to_vec();
    root.encode(&mut bytes);
    bytes.extend(Digest::of(&bytes).0);
    // Replacing a file in place, or by renaming over it, makes ext4 write it out at once.
    let _ = fs::remove_file(file);
    fs::write(file, bytes)
}
