//! A project's store and state folder.

use std::{
    cell::OnceCell,
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    process, thread,
    time::SystemTime,
};

use serde::Serialize;
use world_core::{Digest, Raw, canonical};
use world_sandbox::files::Folder;
use world_store::{Entry, Store, Transaction};

use crate::{
    Error, Event, Location, Notice, Result, crash, error::At, git::config::UserConfig, lock::Lock,
    run::SEEDS, state,
};

pub(crate) const STORE_FILE: &str = "store.sqlite";

/// File times come from a clock that lags the real one by less than this.
pub(crate) const CLOCK_TICK_NS: i64 = 20_000_000;

pub struct Project {
    pub location: Location,
    pub(crate) state_path: PathBuf,
    pub(crate) state: Folder,
    pub(crate) store: Store,
    pub(crate) notify: fn(Notice),
    git_config: OnceCell<UserConfig>,
}

impl Project {
    /// Also settles whatever a killed process left unfinished.
    pub fn open(location: Location, notify: fn(Notice)) -> Result<Self> {
        let project = Self::open_as_it_is(location, notify)?;
        state::bring_rows_up_to_date(&project.store)?;
        if project.needs_recovery()? {
            project.try_lock()?.map(|lock| project.recover(&lock)).transpose()?;
        }
        Ok(project)
    }

    /// Writes nothing to an existing store, so that a damaged one can still be read.
    pub fn open_as_it_is(location: Location, notify: fn(Notice)) -> Result<Self> {
        let state_path = location.state();
        let state = make_private(&state_path)?;
        let store = Store::open(&state_path.join(STORE_FILE))?;
        Ok(Self { location, state_path, state, store, notify, git_config: OnceCell::new() })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Appends the events and updates the rows derived from them, all or none, and syncs.
    pub(crate) fn commit(
        &self,
        _: &Lock,
        events: impl IntoIterator<Item = Event>,
    ) -> Result<Vec<Entry>> {
        crash::point("before a commit");
        let entries = self.store.write(|tx| state::record_all(tx, events))?;
        crash::point("after a commit");
        Ok(entries)
    }

    /// Like [`Project::commit`], for events that may come with objects to store. Whoever acts on them or tells of them syncs first.
    pub(crate) fn commit_unsynced<E: IntoIterator<Item = Event>>(
        &self,
        _: &Lock,
        make: impl FnOnce(&Transaction) -> Result<E>,
    ) -> Result<Vec<Entry>> {
        crash::point("before a commit");
        let entries = self.store.stage(|tx| state::record_all(tx, make(tx)?))?;
        crash::point("after a commit");
        Ok(entries)
    }

    pub(crate) fn git_config(&self) -> &UserConfig {
        self.git_config.get_or_init(|| UserConfig::read(&self.location.home, SEEDS))
    }

    pub(crate) fn host(&self) -> Result<Folder> {
        Folder::open(&self.location.root).at(&self.location.root)
    }
}

pub(crate) fn put_json(tx: &Transaction, value: &impl Serialize) -> Result<Digest> {
    Ok(tx.put(canonical::to_string(value).map_err(world_store::Error::from)?.as_bytes())?)
}

/// Makes a folder that only its owner can enter, or makes sure of one that is there.
pub(crate) fn make_private(path: &Path) -> Result<Folder> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
    let found = fs::symlink_metadata(path).at(path)?;
    if found.uid() != rustix::process::geteuid().as_raw() || !found.is_dir() {
        return Err(Error::refused(
            format!("{} belongs to another user, or is a link", Raw::new(path)),
            "Set WORLD_HOME to a folder of your own.",
        ));
    }
    if found.mode() & 0o7777 != 0o700 {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).at(path)?;
    }
    Folder::open(path).at(path)
}

/// A name for a workspace's folder or a run's lock that no other has had.
pub(crate) fn new_id() -> String {
    Digest::of(format!("{:?} {} {:?}", SystemTime::now(), process::id(), thread::current().id()))
        .short()
}

pub(crate) fn now_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}
