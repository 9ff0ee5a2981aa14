//! Opening, migrating and writing the SQLite file.

use std::{
    cell::{Cell, OnceCell},
    fs::{self, File},
    io,
    ops::Deref,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use rusqlite::{Connection, ErrorCode, TransactionBehavior, config::DbConfig};

use crate::{Error, Result, folding::Folding};

/// Script `n` takes a store from format `n` to format `n + 1`.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Wrld");
const BUSY_WAIT_MAX: Duration = Duration::from_secs(60);
/// The first process to open the store reads the whole write-ahead log, and folding that log into
/// the file costs two syncs. Folding once it passes this size keeps both costs small.
const WAL_BYTES_KEPT: u64 = 256 << 10;

pub struct Store {
    pub(crate) db: Connection,
    path: PathBuf,
    /// Kept open, so that a failed write-back is reported to it whoever else has heard of it.
    wal: OnceCell<File>,
    syncs_commits: Cell<Option<bool>>,
    pub(crate) folding: Folding,
}

/// Writers queue here, and are woken in turn. Left to SQLite, they would sleep and try again.
pub(crate) struct Turn<'a>(&'a File);

/// Proof of being inside [`Store::write`] or [`Store::stage`]. It reads like the store, and sees its own writes.
pub struct Transaction<'a>(&'a Store);

impl Store {
    /// Creates the file if need be, and migrates an older one.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, MIGRATIONS)
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<Self> {
        let db = Connection::open(path)?;
        db.busy_timeout(BUSY_WAIT_MAX)?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let store = Self {
            db,
            path: path.to_owned(),
            wal: OnceCell::new(),
            syncs_commits: Cell::new(None),
            folding: Folding::default(),
        };
        if store.version(migrations)? < migrations.len() {
            store.migrate(migrations)?;
        }
        // Writing over the log's old blocks is cheaper to sync than growing it, so up to 8 MiB are kept.
        store
            .db
            .execute_batch("PRAGMA journal_size_limit = 8388608; PRAGMA wal_autocheckpoint = 0")?;
        store.db.set_prepared_statement_cache_capacity(32);
        // Opened now, since another connection may commit for this one, which must hear of a failed write-back.
        store.wal()?;
        Ok(store)
    }

    fn version(&self, migrations: &[&str]) -> Result<usize> {
        let found: u32 = self.db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let id: i32 = self.db.pragma_query_value(None, "application_id", |row| row.get(0))?;
        if id != APPLICATION_ID && (id != 0 || found != 0) {
            return Err(Error::Foreign(self.path.clone()));
        }
        if found as usize > migrations.len() {
            return Err(Error::Newer { path: self.path.clone(), found });
        }
        Ok(found as usize)
    }

    fn migrate(&self, migrations: &[&str]) -> Result<()> {
        // SQLite does not wait for the lock that a change of journal mode needs.
        let started = Instant::now();
        while let Err(error) = self.db.execute_batch("PRAGMA journal_mode = WAL") {
            if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy)
                || started.elapsed() > BUSY_WAIT_MAX
            {
                return Err(error.into());
            }
            thread::sleep(Duration::from_millis(2));
        }
        self.write(|_| {
            // Another process may have migrated while this one waited.
            for script in &migrations[self.version(migrations)?..] {
                self.db.execute_batch(script)?;
            }
            self.db.pragma_update(None, "application_id", APPLICATION_ID)?;
            Ok(self.db.pragma_update(None, "user_version", migrations.len())?)
        })
    }

    /// Commits all that `body` wrote, or none of it. It is on disk before anyone can read it.
    pub fn write<T, E: From<Error>>(
        &self,
        body: impl FnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transact(true, body)
    }

    /// Like [`Store::write`] without its sync. The write-ahead log is in order, so any later one covers this.
    pub fn stage<T, E: From<Error>>(
        &self,
        body: impl FnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        self.transact(false, body)
    }

    fn transact<T, E: From<Error>>(
        &self,
        synced: bool,
        body: impl FnOnce(&Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        if self.syncs_commits.get() != Some(synced) {
            let mode = if synced { "FULL" } else { "NORMAL" };
            self.db.pragma_update(None, "synchronous", mode).map_err(Error::from)?;
            self.syncs_commits.set(Some(synced));
        }
        let turn = self.take_turn()?;
        let begun = rusqlite::Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)
            .map_err(Error::from)?;
        let value = body(&Transaction(self))?;
        begun.commit().map_err(Error::from)?;
        drop(turn);
        self.fold_if_due();
        Ok(value)
    }

    pub(crate) fn take_turn(&self) -> Result<Option<Turn<'_>>> {
        Ok(self.wal()?.map(|wal| wal.lock().map(|()| Turn(wal))).transpose()?)
    }

    /// Lets `body` read one moment's state, whatever others write meanwhile.
    pub fn read<T, E: From<Error>>(&self, body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let begun = self.db.is_autocommit().then(|| self.db.unchecked_transaction());
        let _begun = begun.transpose().map_err(Error::from)?;
        body()
    }

    /// Puts on disk all that anyone has committed. Others write meanwhile, and share the disk's work.
    pub fn sync(&self) -> Result<()> {
        Ok(self.wal()?.map_or(Ok(()), File::sync_data)?)
    }

    /// `None` in memory, and before the first write. SQLite holds no lock on it, so closing it releases none.
    fn wal(&self) -> Result<Option<&File>> {
        if self.wal.get().is_none() {
            match File::open(self.wal_path()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                opened => drop(self.wal.set(opened?)),
            }
        }
        Ok(self.wal.get())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn wal_path(&self) -> PathBuf {
        let mut wal = self.path.clone().into_os_string();
        wal.push("-wal");
        wal.into()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.folding.wait();
        if fs::metadata(self.wal_path()).is_ok_and(|wal| wal.len() > WAL_BYTES_KEPT) {
            let _ = self.db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
        }
    }
}

impl Deref for Transaction<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrates_forward_and_never_back() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let kept = Store::open(&path).unwrap().write(|tx| tx.put(b"kept")).unwrap();

        let broken = [MIGRATIONS, &["CREATE TABLE half (a); nonsense"]].concat();
        assert!(Store::open_with(&path, &broken).is_err());
        assert_eq!(Store::open(&path).unwrap().get(kept).unwrap(), b"kept");

        let later = [MIGRATIONS, &["CREATE TABLE half (a)"]].concat();
        assert_eq!(Store::open_with(&path, &later).unwrap().get(kept).unwrap(), b"kept");
        assert!(matches!(Store::open(&path), Err(Error::Newer { .. })));
    }
}
