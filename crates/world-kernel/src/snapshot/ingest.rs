//! Stores the files that a scan found changed, then the trees above them.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Mutex, mpsc},
    thread,
};

use world_core::{Raw, locked};
use world_sandbox::{
    files::{Folder, if_present},
    threads::thread_count,
};
use world_store::{Blob, Class, Kind, PART_SIZE, Store, Transaction};

use super::index::{Entry, Stamp};
use crate::{Result, error::At, git::config};

/// Readers hand files to the one writer in batches of about this size.
const BATCH_BYTES: u64 = 256 << 10;
/// A transaction ends after about this much, which bounds the write-ahead log.
const TRANSACTION_BYTES: u64 = 64 << 20;

type Unread<'a> = (PathBuf, &'a mut Entry);

enum Content {
    Small(Blob),
    /// The writer streams it itself.
    Large(std::fs::File),
}

/// Returns the files that could not be read.
pub fn ingest(
    store: &Store,
    folder: &Folder,
    root: &mut Entry,
) -> Result<Vec<(Raw, &'static str)>> {
    let mut unread = Vec::new();
    collect(Path::new(""), root, &mut unread);
    let mut unreadable = Vec::new();
    let readers = thread_count().min(unread.len().div_ceil(64));
    let queue = Mutex::new(unread.into_iter());
    thread::scope(|scope| {
        let (sender, batches) = mpsc::sync_channel(2 * readers);
        for sender in std::iter::repeat_n(sender, readers) {
            let batches = std::iter::from_fn(|| read_batch(folder, &queue));
            scope.spawn(move || batches.map(|batch| sender.send(batch)).all(|sent| sent.is_ok()));
        }
        let mut files = batches.into_iter().flatten().peekable();
        while files.peek().is_some() {
            store.stage(|tx| {
                let mut bytes = 0;
                while bytes < TRANSACTION_BYTES
                    && let Some(((path, entry), content)) = files.next()
                {
                    keep(tx, entry, content)
                        .map(|denied| {
                            unreadable.extend(denied.then(|| (Raw::new(&path), "unreadable")))
                        })
                        .at(&path)?;
                    bytes += entry.node.size;
                }
                Result::<()>::Ok(())
            })?;
        }
        Result::<()>::Ok(())
    })?;
    store.stage(|tx| write_trees(tx, root))?;
    Ok(unreadable)
}

fn collect<'a>(path: &Path, folder: &'a mut Entry, unread: &mut Vec<Unread<'a>>) {
    for entry in folder.children.iter_mut().filter(|entry| entry.changed) {
        let path = path.join(&entry.name);
        if entry.node.is_folder() {
            collect(&path, entry, unread)
        } else {
            unread.push((path, entry))
        }
    }
}

fn read_batch<'a>(
    root: &Folder,
    queue: &Mutex<impl Iterator<Item = Unread<'a>>>,
) -> Option<Vec<(Unread<'a>, io::Result<Content>)>> {
    const FILE_COST_BYTES: u64 = 1024;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let next = || locked(queue).next();
    while bytes < BATCH_BYTES
        && let Some((path, entry)) = next()
    {
        bytes += entry.node.size + FILE_COST_BYTES;
        let content = read(root, &path, entry);
        batch.push(((path, entry), content));
    }
    (!batch.is_empty()).then_some(batch)
}

fn read(root: &Folder, path: &Path, entry: &Entry) -> io::Result<Content> {
    if entry.node.kind == Kind::Link {
        let (parent, name) = root.parent_of(path)?.ok_or(io::ErrorKind::NotFound)?;
        return Ok(Content::Small(Blob::new(parent.read_link(name)?.into_encoded_bytes())));
    }
    let (file, status) = root.file(path)?;
    let is_config = match entry.node.class {
        Class::Git => config::is_config_name(&entry.name),
        class => class == Class::Ignored && config::is_config(root, path),
    };
    if status.size > PART_SIZE as u64 && !is_config {
        return Ok(Content::Large(file));
    }
    let mut bytes = Vec::with_capacity(status.size as usize);
    file.take(status.size).read_to_end(&mut bytes)?;
    Ok(Content::Small(Blob::new(if is_config {
        config::without_credentials(&bytes)
    } else {
        bytes
    })))
}

/// Tells whether the file was refused to us.
fn keep(tx: &Transaction, entry: &mut Entry, content: io::Result<Content>) -> Result<bool> {
    let denied =
        content.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    match if denied { None } else { if_present(content)? } {
        Some(Content::Small(blob)) => {
            (entry.node.digest, entry.node.size) = (tx.put_blob(&blob)?, blob.bytes().len() as u64)
        }
        Some(Content::Large(file)) => {
            (entry.node.digest, entry.node.size) = tx.put_stream(file.take(entry.node.size))?
        }
        None => entry.left_out = true,
    }
    Ok(denied)
}

fn write_trees(tx: &Transaction, folder: &mut Entry) -> Result<()> {
    if folder.children.iter().any(|entry| entry.left_out) {
        folder.children.retain(|entry| !entry.left_out);
        folder.stamp = Stamp::default();
    }
    for entry in folder.children.iter_mut().filter(|entry| entry.changed && entry.node.is_folder())
    {
        write_trees(tx, entry)?;
    }
    folder.node.digest =
        tx.put_tree(folder.children.iter().map(|entry| (entry.name.as_os_str(), &entry.node)))?;
    Ok(())
}
