//! Looking things up in the store, verifying it, collecting garbage, and backing it up.

use std::{
    fs::{self, File},
    path::Path,
};

use serde::Serialize;
use world_core::{Digest, Raw, escape};
use world_sandbox::Guards;
use world_store::{Collected, Entry, Head, Store, Verified};

use crate::{
    Error, Location, Project, Result, WholeFile,
    error::At,
    project::{STORE_FILE, make_private, new_id},
    state,
};

const PREFIX_LENGTH_MIN: usize = 6;

pub enum Found {
    Entry(Entry),
    Object(Digest),
}

#[derive(Debug, Serialize)]
pub struct Cleaned {
    pub store: Collected,
    /// How much the disk's free space grew.
    pub freed_bytes: u64,
}

impl Project {
    /// An entry's index, `head`, or the digest of an entry or object, which may be cut short.
    pub fn find(&self, reference: &str) -> Result<Option<Found>> {
        let size = self.store.log_size()?;
        let index = if reference == "head" {
            size.checked_sub(1)
        } else {
            reference.parse().ok().filter(|&index| index < size)
        };
        if let Some(index) = index {
            return Ok(Some(Found::Entry(self.store.entry(index)?)));
        }
        let hex = reference.trim_prefix("sha256:");
        if hex.len() < PREFIX_LENGTH_MIN || !hex.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let hint = format!(
                "Give an entry's index, `head`, or at least {PREFIX_LENGTH_MIN} hex digits of a digest. `why` also takes FILE:LINE."
            );
            let plausible = reference == "head" || reference.parse::<u64>().is_ok();
            return if plausible {
                Ok(None)
            } else {
                Err(Error::refused(
                    format!("`{}` is not a reference", escape::line(reference)),
                    hint,
                ))
            };
        }
        let objects = self.store.objects_by_prefix(hex)?;
        let entries =
            if objects.is_empty() { self.store.entries_by_prefix(hex)? } else { Vec::new() };
        match (&objects[..], &entries[..]) {
            ([], []) => Ok(None),
            ([digest], _) => Ok(Some(Found::Object(*digest))),
            (_, [index]) => Ok(Some(Found::Entry(self.store.entry(*index)?))),
            _ => Err(Error::refused(
                format!("more than one digest begins with `{hex}`"),
                "Give more digits.",
            )),
        }
    }

    pub fn verify(&self) -> Result<Verified> {
        verify(&self.store)
    }

    /// Removes closed workspaces' folders, unused frozen copies, and objects that no entry refers to.
    pub fn collect_garbage(&self) -> Result<Cleaned> {
        let free =
            || rustix::fs::fstatvfs(&self.state).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        let free_before = free();
        // Space comes first, and without recovery: on a full disk, that needs some to write its entries.
        if let Some(lock) = self.try_lock()? {
            self.prune_layers(&lock, 0)?;
            self.prune_frozen(&lock)?;
        }
        let lock = self.lock()?;
        self.prune_layers(&lock, 0)?;
        self.prune_frozen(&lock)?;
        self.prune_targets(&lock)?;
        self.prune_claims(&lock)?;
        self.clear_dead_cleanrooms()?;
        Guards::sweep();
        let store = self.store.collect_garbage()?;
        Ok(Cleaned { store, freed_bytes: free().saturating_sub(free_before) })
    }

    /// Writes the whole store to a new file, while other processes go on using it.
    pub fn back_up(&self, file: &Path) -> Result<Head> {
        let file = std::path::absolute(file).at(file)?;
        if fs::symlink_metadata(&file).is_ok() {
            return Err(Error::refused(
                format!("{} exists already", Raw::new(&file)),
                "A backup never replaces a file.",
            ));
        }
        let (store, whole) = (&self.store, WholeFile::private(&file).at(&file)?);
        whole
            .fill(|copy| store.read(|| store.back_up(copy.path()).and_then(|()| store.head())))
            .at(&file)
    }

    /// Makes a verified backup the project's store. The state that was there is moved aside, not removed,
    /// and its new place is returned. It works even if that state cannot be opened.
    pub fn restore(location: &Location, backup: &Path) -> Result<(Head, Option<Raw>)> {
        let (state, id) = (location.state(), new_id());
        let (fresh, aside) = (
            state.with_added_extension(format!("restoring-{id}")),
            state.with_added_extension(format!("replaced-{id}")),
        );
        make_private(&fresh)?;
        let filled = (|| {
            // The backup itself is only ever read, even if it needs migrating.
            let mut file = File::create(fresh.join(STORE_FILE))?;
            File::open(backup)
                .and_then(|mut from| std::io::copy(&mut from, &mut file))
                .at(backup)?;
            file.sync_all()?;
            let head =
                verify_copy(&fresh.join(STORE_FILE)).map_err(|error| unfit(backup, error))?;
            if head.size == 0 {
                return Err(Error::refused(format!("{} holds no log entry", Raw::new(backup)), ""));
            }
            Ok((head, crate::lock::lock_idle_state(&state)?))
        })();
        let (head, old) = filled.inspect_err(|_| drop(fs::remove_dir_all(&fresh)))?;
        if old.is_some() {
            fs::rename(&state, &aside).at(&state)?;
        }
        fs::rename(&fresh, &state).at(&state)?;
        File::open(state.parent().unwrap_or(&state))?.sync_all()?;
        Ok((head, old.map(|_| Raw::new(aside))))
    }
}

fn verify_copy(file: &Path) -> Result<Head> {
    let store = Store::open(file)?;
    state::bring_rows_up_to_date(&store)?;
    Ok(verify(&store)?.head)
}

/// The store's own words would blame the project's store, or the copy.
fn unfit(backup: &Path, error: Error) -> Error {
    let cause = match error {
        Error::Store(world_store::Error::Foreign(_)) => "it is another program's database".into(),
        Error::Store(world_store::Error::DamagedFile(cause)) => cause,
        Error::Store(error) if error.is_damage() => error.to_string(),
        error => return error,
    };
    let message = format!("{} is not a whole backup: {cause}", Raw::new(backup));
    Error::refused(message, "The project's store was not changed.")
}

/// Besides the store's own checks, replays the log and compares the rows that are derived from it.
fn verify(store: &Store) -> Result<Verified> {
    store.read(|| {
        let (verified, replayed) =
            (store.verify(&state::forgotten(store)?)?, Store::open(Path::new(":memory:"))?);
        replayed.write(|tx| state::derive_all(store, tx))?;
        store.check_rows_against(&replayed)?;
        Ok(verified)
    })
}
