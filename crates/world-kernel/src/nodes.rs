//! Turning what is on disk into tree nodes, and back.

use std::{
    ffi::OsStr,
    fs::{File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
};

use world_core::{Digest, Hasher};
use world_sandbox::files::{FileType, Folder, Status};
use world_store::{Class, Kind, Node, Store, Transaction, Tree};

use crate::Result;

const FILE_BYTES_MAX: u64 = 4 << 30;

/// The node for an entry, but for its digest; or why no tree can hold it.
pub fn outline(status: &Status, class: Class) -> Result<Node, &'static str> {
    let (kind, size) = match status.kind {
        FileType::RegularFile if status.size > FILE_BYTES_MAX => return Err("larger than 4 GiB"),
        FileType::RegularFile => (Kind::File, status.size),
        FileType::Symlink => (Kind::Link, status.size),
        FileType::Directory => (Kind::Folder, 0),
        FileType::Fifo => return Err("a FIFO"),
        FileType::Socket => return Err("a socket"),
        _ => return Err("a device"),
    };
    Ok(Node {
        kind,
        class,
        mode: status.mode,
        mtime_ns: status.mtime_ns,
        size,
        digest: Tree::empty_digest(),
    })
}

/// Completes an outline with the digest of the entry's content, which is stored if a transaction is given.
pub fn read(
    folder: &Folder,
    name: &OsStr,
    status: &Status,
    outline: Node,
    tx: Option<&Transaction>,
) -> Result<Node> {
    let digest_of = |source: &mut dyn Read| -> Result<(Digest, u64)> {
        let (mut source, mut hasher) = (source.take(FILE_BYTES_MAX), Hasher::default());
        Ok(match tx {
            Some(tx) => tx.put_stream(source)?,
            None => io::copy(&mut source, &mut hasher).map(|size| (hasher.finish(), size))?,
        })
    };
    let (digest, size) = match outline.kind {
        Kind::File => digest_of(&mut folder.while_readable(name, status, || folder.file(name))?.0)?,
        Kind::Link => digest_of(&mut folder.read_link(name)?.as_encoded_bytes())?,
        Kind::Folder | Kind::LiveFolder => return Ok(outline),
    };
    Ok(Node { digest, size, ..outline })
}

/// A sandbox may not make a program run with its owner's rights.
pub fn without_privilege(node: Node, before: Option<&Node>) -> Node {
    if node.kind != Kind::File || Node::same(Some(&node), before) {
        node
    } else {
        Node { mode: node.mode & 0o1777, ..node }
    }
}

/// Creates a file or link from the store, and returns the file.
pub fn create(store: &Store, folder: &Folder, name: &OsStr, node: &Node) -> Result<Option<File>> {
    if node.kind == Kind::Link {
        folder.make_link(name, &store.get(node.digest)?)?;
        return Ok(None);
    }
    let file = folder.create(name, 0o600)?;
    store.copy(node.digest, &file)?;
    set_mode(&file, node)?;
    Ok(Some(file))
}

pub fn set_mode(file: &File, node: &Node) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(node.mode.into()))
}

/// At most `limit` bytes of a regular file; nothing if it is anything else, or unreadable.
pub fn read_start(folder: &Folder, name: impl AsRef<std::path::Path>, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = folder.file(name).and_then(|(file, _)| file.take(limit).read_to_end(&mut bytes));
    bytes
}
