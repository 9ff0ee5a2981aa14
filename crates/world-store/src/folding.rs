//! Folding the write-ahead log into the file. SQLite would do it within some unlucky commit, while all others wait.

use std::{
    cell::{Cell, RefCell},
    sync::atomic::{AtomicBool, Ordering},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{Result, Store};

const UNFOLDED_PAGES_MAX: i64 = 1000;
/// Asking how long the log is costs a good part of a small commit.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);

/// One thread for the whole process is enough.
static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub struct Folding {
    thread: RefCell<Option<JoinHandle<()>>>,
    looked: Cell<Option<Instant>>,
}

impl Store {
    /// A failure loses nothing: the log stays as it is, and a later commit tries again.
    pub(crate) fn fold_if_due(&self) {
        if self.folding.looked.get().is_some_and(|at| at.elapsed() < LOOK_INTERVAL) {
            return;
        }
        self.folding.looked.set(Some(Instant::now()));
        let is_due = self.checkpoint_wal("NOOP").is_ok_and(|left| left >= UNFOLDED_PAGES_MAX);
        if !is_due || IS_UNDER_WAY.swap(true, Ordering::AcqRel) {
            return;
        }
        let path = self.path().to_owned();
        let fold = move || {
            let _ = Store::open(&path).and_then(|own| own.fold());
            IS_UNDER_WAY.store(false, Ordering::Release);
        };
        match thread::Builder::new().spawn(fold) {
            Ok(thread) => drop(self.folding.thread.replace(Some(thread))),
            Err(_) => IS_UNDER_WAY.store(false, Ordering::Release),
        }
    }

    /// The log starts over only once all of it is folded, so writers wait for what they added meanwhile.
    fn fold(&self) -> Result<()> {
        self.checkpoint_wal("PASSIVE")?;
        let _turn = self.take_turn()?;
        self.checkpoint_wal("PASSIVE").map(drop)
    }

    /// Returns how many pages are left unfolded.
    fn checkpoint_wal(&self, mode: &str) -> Result<i64> {
        let mut pragma = self.db.prepare_cached(&format!("PRAGMA wal_checkpoint({mode})"))?;
        Ok(pragma.query_row([], |row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))?)
    }
}

impl Folding {
    pub fn wait(&self) {
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_stays_short_under_steady_writing() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("store")).unwrap();
        let put = |number: u32| store.stage(|tx| tx.put(&number.to_be_bytes().repeat(25_000)));
        let stored = Vec::from_iter((0..600).map(|number| {
            store.folding.wait();
            put(number).unwrap()
        }));
        assert!(folder.path().join("store-wal").metadata().unwrap().len() < 20 << 20);
        assert!(stored.into_iter().all(|digest| store.get(digest).is_ok()));
    }
}
