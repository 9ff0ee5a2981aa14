//! Logs observations in batches as they come. It never makes the observed wait: what does not fit is a gap.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::PathBuf,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

use serde::Serialize;
use world_core::{Raw, locked};
use world_sandbox::{Observation, Redactor, Secrets, Seen};
use world_store::{Store, Transaction};

use super::{Act, Gap, Target};
use crate::{Location, Result, project::STORE_FILE, run::Tape};

/// Of one command's observations, or of those of a run's device.
const BYTES_MAX: usize = 16 << 20;
/// So much of each stream is an observation too, which can be watched and outlasts a crash.
const OUTPUT_BYTES_MAX: usize = 128 << 10;
const INTERVAL_MIN: Duration = Duration::from_millis(100);
/// A long command would otherwise add ten entries a second.
const INTERVAL_MAX: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Feed(Arc<Shared>);

struct Shared {
    store: PathBuf,
    target: Target,
    command: Option<u64>,
    secrets: Secrets,
    batch: Mutex<Batch>,
    finished: Condvar,
}

#[derive(Default)]
struct Batch {
    lines: Vec<u8>,
    counts: BTreeMap<String, u64>,
    gaps: Vec<Gap>,
    /// The rest is about all batches.
    bytes: usize,
    dropped: BTreeMap<String, u64>,
    writer: Option<JoinHandle<()>>,
    is_finished: bool,
}

/// Records a stream, and passes its start to a feed.
pub struct Echo {
    tape: Tape,
    feed: Feed,
    stream: &'static str,
    redactor: Redactor,
    room: usize,
    /// The start of a character whose end has not come.
    unfinished: Vec<u8>,
}

impl Feed {
    pub fn new(
        location: &Location,
        target: &Target,
        command: Option<u64>,
        secrets: Secrets,
    ) -> Self {
        let (store, target, (batch, finished)) =
            (location.state().join(STORE_FILE), target.clone(), Default::default());
        Self(Arc::new(Shared { store, target, command, secrets, batch, finished }))
    }

    pub fn note(&self, mut observation: Observation) {
        #[derive(Serialize)]
        struct Line<'a> {
            command: Option<u64>,
            #[serde(flatten)]
            observation: &'a Observation,
        }
        let (shared, batch) = (&self.0, &mut *locked(&self.0.batch));
        for text in observation.seen.texts_mut() {
            *text = shared.secrets.redact_raw(text);
        }
        let signal = observation.seen.signal().to_owned();
        match &observation.seen {
            Seen::Gap { cause, count, .. } => batch
                .gaps
                .push(Gap { count: Some(*count), ..Gap::new(&signal, cause, shared.command) }),
            // The whole of it is recorded elsewhere.
            Seen::Output { .. } if batch.bytes > BYTES_MAX => return,
            _ if batch.bytes > BYTES_MAX => return *batch.dropped.entry(signal).or_default() += 1,
            Seen::Output { .. } | Seen::Processes { found: false, .. } => {}
            _ => *batch.counts.entry(signal).or_default() += 1,
        }
        let before = batch.lines.len();
        let _ = serde_json::to_writer(
            &mut batch.lines,
            &Line { command: shared.command, observation: &observation },
        );
        batch.lines.push(b'\n');
        batch.bytes += batch.lines.len() - before;
        if batch.writer.is_none() && !batch.is_finished {
            let shared = shared.clone();
            batch.writer = thread::Builder::new().spawn(move || shared.write_batches()).ok();
        }
    }

    pub fn echo(&self, stream: &'static str, tape: Tape) -> Echo {
        Echo {
            tape,
            feed: self.clone(),
            stream,
            redactor: self.0.secrets.redactor(),
            room: OUTPUT_BYTES_MAX,
            unfinished: Vec::new(),
        }
    }

    /// Call this before a transaction for [`Feed::finish`] begins, since the writer may be waiting for one.
    pub fn stop(&self) {
        let writer = {
            let batch = &mut *locked(&self.0.batch);
            batch.is_finished = true;
            batch.writer.take()
        };
        self.0.finished.notify_all();
        let _ = writer.map(JoinHandle::join);
    }

    /// Logs what is left, and what was dropped.
    pub fn finish(&self, tx: &Transaction) -> Result<()> {
        let mut last = std::mem::take(&mut *locked(&self.0.batch));
        let cause = format!("more than {} MiB of observations were made", BYTES_MAX >> 20);
        let gap = |(signal, count): (&String, &u64)| Gap {
            count: Some(*count),
            ..Gap::new(signal, &cause, self.0.command)
        };
        last.gaps.extend(last.dropped.iter().map(gap));
        self.0.log(tx, &last)
    }
}

impl Shared {
    fn write_batches(&self) {
        let (mut store, mut interval) = (None, INTERVAL_MIN);
        loop {
            let waited = self
                .finished
                .wait_timeout_while(locked(&self.batch), interval, |batch| !batch.is_finished);
            let (mut batch, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if batch.is_finished {
                return;
            } else if batch.lines.is_empty() {
                continue;
            }
            let Batch { lines, counts, gaps, .. } = &mut *batch;
            let taken = Batch {
                lines: std::mem::take(lines),
                counts: std::mem::take(counts),
                gaps: std::mem::take(gaps),
                ..Batch::default()
            };
            drop(batch);
            let mut write = || {
                let store: &Store = match &mut store {
                    Some(store) => store,
                    none => none.insert(Store::open(&self.store)?),
                };
                // The command's last entry is synced, and these with it.
                store.stage(|tx| self.target.open_run(tx)?.map_or(Ok(()), |_| self.log(tx, &taken)))
            };
            if let Err(error) = write() {
                let lost = |(signal, count): (&String, &u64)| Gap {
                    count: Some(*count),
                    ..Gap::new(signal, &error, self.command)
                };
                locked(&self.batch)
                    .gaps
                    .extend(taken.counts.iter().map(lost).chain(taken.gaps.iter().cloned()));
            }
            interval = (interval + interval / 8).min(INTERVAL_MAX);
        }
    }

    fn log(&self, tx: &Transaction, Batch { lines, counts, gaps, .. }: &Batch) -> Result<()> {
        if !lines.is_empty() || !gaps.is_empty() {
            self.target.record(
                tx,
                Act::Observed { lines: tx.put(lines)?, counts: counts.clone(), gaps: gaps.clone() },
            )?;
        }
        Ok(())
    }
}

impl Write for Echo {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let shown = &bytes[..bytes.len().min(self.room)];
        self.room -= shown.len();
        let mut text = std::mem::take(&mut self.unfinished);
        text.extend(if shown.is_empty() { Vec::new() } else { self.redactor.push(shown) });
        if let Some(error) = str::from_utf8(&text).err().filter(|it| it.error_len().is_none()) {
            self.unfinished = text.split_off(error.valid_up_to());
        }
        if !text.is_empty() {
            self.feed.note(
                Seen::Output { stream: self.stream.into(), text: Raw::from_bytes(&text) }.into(),
            );
        }
        self.tape.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
