//! Writes the difference between two trees as an overlay layer.

use std::{
    io::{self, Write},
    path::Path,
    sync::{Mutex, PoisonError, mpsc},
    thread,
};

use world_core::locked;
use world_sandbox::{
    files::{Folder, if_present, layer},
    threads::thread_count,
};
use world_store::{Change, Kind, Node, PART_SIZE, Store};

use crate::{Error, Result, error::At, nodes, state};

const BATCH_BYTES: u64 = 512 << 10;

/// Small files of one folder, with their content. Threads that share a folder only wait for each other.
type Batch<'a> = Vec<(&'a Path, &'a Node, Vec<u8>)>;

/// `changes` come from [`Store::compare`], and `layer` is empty.
pub fn write_layer(store: &Store, changes: &[Change], layer: &Folder) -> Result<()> {
    let writers = thread_count().min(changes.len() / 64);
    let (sender, batches) = mpsc::sync_channel::<Batch>(2 * writers);
    let (batches, failure) = (Mutex::new(batches), Mutex::new(None));
    thread::scope(|scope| {
        for _ in 0..writers {
            scope.spawn(|| {
                let next = || locked(&batches).recv();
                while let Ok(batch) = next() {
                    if let Err(error) = write_batch(layer, &batch) {
                        *locked(&failure) = Some(error);
                    }
                }
            });
        }
        let failure = &failure;
        write_entries(store, changes, layer, move |batch| {
            if writers == 0 {
                return write_batch(layer, &batch);
            }
            let _ = sender.send(batch);
            locked(failure).take().map_or(Ok(()), Err)
        })
    })
    .map_err(|error| name_forgotten(store, changes, &error).unwrap_or(error))?;
    failure
        .into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .map_or(Ok(()), Err::<(), Error>)?;

    // Last and innermost first: filling a folder changes its time, and its mode may forbid filling it.
    for change in changes.iter().rev() {
        if let Some(node) = change.after.filter(Node::is_folder) {
            let (parent, name) = parent_of(layer, &change.path)?;
            parent
                .set_mtime(name, node.mtime_ns)
                .and_then(|()| parent.set_mode(name, node.mode))
                .at(&change.path)?;
        }
    }
    Ok(())
}

fn name_forgotten(store: &Store, changes: &[Change], error: &Error) -> Option<Error> {
    let Error::Store(world_store::Error::MissingObject(missing)) = error else { return None };
    let file = changes.iter().find(|it| it.after.is_some_and(|node| node.digest == *missing))?;
    state::forgotten(store).ok()?.contains(missing).then(|| {
        Error::refused(
            format!("these files include {}, whose content was erased by `world forget`", file.path),
            "Nothing can run on them. `world diff` and `world apply` still carry the other changes.",
        )
    })
}

fn write_entries<'a>(
    store: &Store,
    changes: &'a [Change],
    layer: &Folder,
    mut hand_over: impl FnMut(Batch<'a>) -> Result<()>,
) -> Result<()> {
    let (mut batch, mut bytes) = (Batch::new(), 0);
    for Change { path, after, .. } in changes {
        match after {
            Some(node) if node.kind == Kind::File && node.size <= PART_SIZE as u64 => {
                if bytes > BATCH_BYTES
                    || batch.first().is_some_and(|(first, ..)| first.parent() != path.parent())
                {
                    hand_over(std::mem::take(&mut batch))?;
                    bytes = 0;
                }
                bytes += node.size + 256;
                batch.push((path, node, store.get(node.digest)?));
            }
            Some(node) if node.is_folder() => parent_of(layer, path)
                .and_then(|(parent, name)| parent.make_folder(name).map(drop).at(path))?,
            Some(node) => {
                let (parent, name) = parent_of(layer, path)?;
                nodes::create(store, &parent, name, node).at(path)?;
                parent.set_mtime(name, node.mtime_ns).at(path)?;
            }
            // What lay in a deleted folder needs no whiteout of its own, and has no parent here.
            None => drop(
                layer
                    .parent_of(path)?
                    .map(|(parent, name)| if_present(layer::make_whiteout(&parent, name)))
                    .transpose()
                    .at(path)?,
            ),
        }
    }
    hand_over(batch)
}

fn write_batch(layer: &Folder, batch: &Batch) -> Result<()> {
    let Some((first, ..)) = batch.first() else { return Ok(()) };
    let (parent, _) = parent_of(layer, first)?;
    batch.iter().try_for_each(|(path, node, content)| {
        let name = path.file_name().unwrap_or_default();
        let mut file = parent.create(name, 0o600).at(path)?;
        file.write_all(content)
            .and_then(|()| nodes::set_mode(&file, node))
            .and_then(|()| parent.set_mtime(name, node.mtime_ns))
            .at(path)
    })
}

fn parent_of<'a>(layer: &Folder, path: &'a Path) -> Result<(Folder, &'a std::ffi::OsStr)> {
    layer.parent_of(path).and_then(|found| found.ok_or(io::ErrorKind::NotFound.into())).at(path)
}
