//! Work on the whole store: verifying it, collecting garbage and backing it up.

use std::{collections::HashSet, io, path::Path};

use rusqlite::{
    Connection,
    backup::{Backup, StepResult},
};
use serde::Serialize;
use world_core::Digest;

use crate::{Error, Head, Result, Store, log, objects::split_parts};

#[derive(Debug, Serialize)]
pub struct Verified {
    pub head: Head,
    pub objects: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Collected {
    pub objects: u64,
    pub bytes: u64,
}

impl Store {
    /// Rechecks every entry, then every object, then SQLite's own structures, and returns the first
    /// damage as its error. Call it within [`Store::read`] if others may be writing.
    /// The `erased` objects may be absent.
    pub fn verify(&self, erased: &HashSet<Digest>) -> Result<Verified> {
        for index in 0..self.log_size()? {
            let hash = self.entry(index)?.hash;
            if self.subtree_ending_at(index, hash)? != self.log_row(index)?.subtree {
                return Err(log::damaged(index, "its Merkle hash is wrong"));
            }
        }
        let stored = self.all_objects()?;
        for &digest in &stored {
            self.copy(digest, io::sink())?;
        }
        let mut missing = self.reachable()?;
        for digest in stored.iter().chain(erased) {
            missing.remove(digest);
        }
        if let Some(digest) = missing.into_iter().min() {
            return Err(Error::MissingObject(digest));
        }
        match self.db.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => {
                Ok(Verified { head: self.head()?, objects: stored.len() as u64 })
            }
            verdict => Err(Error::DamagedFile(verdict)),
        }
    }

    /// Removes the objects that no entry refers to, and gives their space back. The caller keeps
    /// out writers who have stored objects and not yet appended the entry that names them.
    pub fn collect_garbage(&self) -> Result<Collected> {
        self.erase(&[])
    }

    /// Collects garbage, these objects with it, and leaves no copy of them in the file.
    pub fn erase(&self, unwanted: &[Digest]) -> Result<Collected> {
        let collected = self.write(|tx| {
            let mut collected = Collected::default();
            let mut delete = |digest| {
                if let Some(bytes) = tx.delete(digest)? {
                    collected.objects += 1;
                    collected.bytes += bytes;
                }
                Ok::<_, Error>(())
            };
            // First, so that their parts become garbage too.
            unwanted.iter().copied().try_for_each(&mut delete)?;
            let reachable = self.reachable()?;
            self.all_objects()?
                .into_iter()
                .filter(|digest| !reachable.contains(digest))
                .try_for_each(delete)?;
            Ok::<_, Error>(collected)
        })?;
        if collected.objects > 0 || !unwanted.is_empty() {
            self.folding.wait();
            let _turn = self.take_turn()?;
            self.db.execute_batch("VACUUM")?;
            if self.db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
                return Err(io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    "a reader holds the store's old pages; try again",
                )
                .into());
            }
        }
        Ok(collected)
    }

    /// Copies one moment's state into an empty file, while others go on writing.
    pub fn back_up(&self, file: &Path) -> Result<()> {
        let mut copy = Connection::open(file)?;
        // One step holds one read transaction, so that a busy writer cannot restart the copy for ever.
        if Backup::new(&self.db, &mut copy)?.step(-1)? != StepResult::Done {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "the store is locked").into());
        }
        Ok(copy.close().map_err(|(_, error)| error)?)
    }

    fn all_objects(&self) -> Result<Vec<Digest>> {
        let mut query = self.db.prepare("SELECT digest FROM objects ORDER BY content")?;
        Ok(query.query_map([], |row| row.get(0).map(Digest))?.collect::<Result<_, _>>()?)
    }

    fn reachable(&self) -> Result<HashSet<Digest>> {
        // A file may hold the very bytes of a tree, so having seen a digest is not having walked it.
        let (mut reachable, mut walked) = (HashSet::new(), HashSet::new());
        for index in 0..self.log_size()? {
            let content = self.entry(index)?.content;
            reachable.extend(content.objects);
            let mut trees = content.trees;
            while let Some(digest) = trees.pop() {
                if digest != crate::Tree::empty_digest() && walked.insert(digest) {
                    for entry in self.tree(digest)?.0 {
                        if entry.node.is_folder() {
                            trees.push(entry.node.digest);
                        } else {
                            reachable.insert(entry.node.digest);
                        }
                    }
                }
            }
        }
        reachable.extend(walked);
        let mut query = self.db.prepare(
            "SELECT digest, data FROM objects JOIN contents ON id = content WHERE split",
        )?;
        for row in query.query_map([], |row| <([u8; 32], Vec<u8>)>::try_from(row))? {
            let (digest, parts) = row?;
            if reachable.contains(&Digest(digest)) {
                reachable.extend(split_parts(&parts));
            }
        }
        Ok(reachable)
    }
}
