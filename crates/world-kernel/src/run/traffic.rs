//! Logs a run's network attempts as they happen, without holding up its connections.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, Mutex, mpsc},
    thread::{self, JoinHandle},
};

use world_core::locked;
use world_sandbox::{Secrets, net::Attempt};
use world_store::Store;

use crate::{Event, Result, state};

/// Of a run's attempts, so many are logged each time they occur, and as many again if they are new.
const LOGGED_MAX: u64 = 10_000;

#[derive(Clone)]
pub struct Traffic(Arc<Mutex<Log>>);

struct Log {
    store: PathBuf,
    started: u64,
    secrets: Secrets,
    /// Started by the first attempt. Most runs make none.
    writer: Option<(mpsc::Sender<Event>, JoinHandle<Result<()>>)>,
    distinct: BTreeSet<Attempt>,
    seen: u64,
    unlogged: u64,
}

impl Traffic {
    /// `started` is the index of the run's entry.
    pub fn new(store: &Store, started: u64, secrets: Secrets) -> Self {
        let store = store.path().to_owned();
        Self(Arc::new(Mutex::new(Log {
            store,
            started,
            secrets,
            writer: None,
            distinct: BTreeSet::new(),
            seen: 0,
            unlogged: 0,
        })))
    }

    pub fn report(&self, attempt: Attempt) {
        let log = &mut *locked(&self.0);
        // A name is in lower case by now, and may still spell a secret.
        let lower = log.secrets.in_lower_case();
        let mask =
            |text: String| String::from_utf8_lossy(&lower.redact(text.as_bytes())).into_owned();
        let attempt = Attempt {
            host: mask(attempt.host),
            flag: attempt.flag.map(mask),
            failure: attempt.failure.map(mask),
            ..attempt
        };
        log.seen += 1;
        let is_new =
            (log.distinct.len() as u64) < LOGGED_MAX && log.distinct.insert(attempt.clone());
        if log.seen > LOGGED_MAX && !is_new {
            log.unlogged += 1;
            return;
        }
        let (sender, _) = log.writer.get_or_insert_with(|| {
            let ((sender, events), path) = (mpsc::channel(), log.store.clone());
            (sender, thread::spawn(move || write(&Store::open(&path)?, events)))
        });
        let _ = sender.send(Event::NetAttempt { started: log.started, attempt });
    }

    /// The distinct attempts that were denied or failed, and any gaps in their record.
    pub fn finish(self) -> (Vec<Attempt>, Vec<String>) {
        let log = &mut *locked(&self.0);
        let failure = log
            .writer
            .take()
            .map(|(_, writer)| writer)
            .and_then(|writer| writer.join().ok()?.err());
        let mut gaps: Vec<_> = failure
            .iter()
            .map(|error| format!("its network attempts could not all be logged: {error}"))
            .collect();
        gaps.extend((log.unlogged > 0).then(|| {
            format!("{} of its {} network attempts are not logged", log.unlogged, log.seen)
        }));
        (
            log.distinct
                .iter()
                .filter(|attempt| !attempt.allowed || attempt.failure.is_some())
                .cloned()
                .collect(),
            gaps,
        )
    }
}

/// These entries name no object and change no row, so they need no lock on the project.
fn write(store: &Store, events: mpsc::Receiver<Event>) -> Result<()> {
    while let Ok(first) = events.recv() {
        store.write(|tx| state::record_all(tx, [first].into_iter().chain(events.try_iter())))?;
    }
    Ok(())
}
