//! Records a stream in bounded memory: known secrets are masked, every byte is hashed, and the first and last are kept.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Arc, Mutex, MutexGuard},
};

use world_core::{Hasher, locked};
use world_sandbox::{Redactor, Secrets};
use world_store::{Store, Transaction};

use crate::{Output, Result};

const KEPT_BYTES: usize = 32 << 20;

pub struct Recorder {
    redactor: Redactor,
    hasher: Hasher,
    bytes: u64,
    head: Vec<u8>,
    tail: VecDeque<u8>,
}

impl Recorder {
    pub fn new(secrets: &Secrets) -> Self {
        Self {
            redactor: secrets.redactor(),
            hasher: Hasher::default(),
            bytes: 0,
            head: Vec::new(),
            tail: VecDeque::new(),
        }
    }

    pub fn store(&mut self, tx: &Transaction) -> Result<Output> {
        let held = self.redactor.finish();
        self.keep(&held);
        let omitted_bytes = self.bytes - (self.head.len() + self.tail.len()) as u64;
        let tail = (!self.tail.is_empty())
            .then(|| tx.put_stream(&*self.tail.make_contiguous()))
            .transpose()?
            .map(|(digest, _)| digest);
        Ok(Output {
            bytes: self.bytes,
            digest: self.hasher.finish(),
            head: tx.put(&self.head)?,
            omitted_bytes,
            tail,
        })
    }

    /// Ends the stream, and gives at most `length` bytes of its start and as many of its end.
    pub fn excerpt(&mut self, length: usize) -> Vec<u8> {
        let held = self.redactor.finish();
        self.keep(&held);
        let mut kept = self.page(0, length).1;
        let shown = kept.len() as u64;
        let (resumed, end) = self.page(self.bytes.saturating_sub(length as u64).max(shown), length);
        if resumed > shown {
            kept.extend(format!("\n[{} bytes left out]\n", resumed - shown).bytes());
        }
        [kept, end].concat()
    }

    /// A stream that has been stored, for paging.
    fn load(store: &Store, output: &Output) -> Result<Self> {
        let tail = output.tail.map(|tail| store.get(tail)).transpose()?.unwrap_or_default();
        let (bytes, head) = (output.bytes, store.get(output.head)?);
        Ok(Self { bytes, head, tail: tail.into(), ..Self::new(&Secrets::default()) })
    }

    pub fn has_masked(&self) -> bool {
        self.redactor.has_masked
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// At most `length` bytes from `start`, or from the next byte that was kept, and where they begin.
    pub fn page(&self, start: u64, length: usize) -> (u64, Vec<u8>) {
        let tail_start = self.bytes - self.tail.len() as u64;
        let start = if start < self.head.len() as u64 {
            start
        } else {
            start.clamp(tail_start, self.bytes)
        };
        let head = self.head.get(start as usize..).unwrap_or_default();
        let joins_up = head.is_empty() || tail_start == self.head.len() as u64;
        let tail = self.tail.range(start.saturating_sub(tail_start) as usize..).take(if joins_up {
            length
        } else {
            0
        });
        (start, head.iter().chain(tail).take(length).copied().collect())
    }

    fn keep(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend(head);
        if !rest.is_empty() {
            let rest = &rest[rest.len().saturating_sub(KEPT_BYTES)..];
            self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(KEPT_BYTES));
            self.tail.reserve_exact(KEPT_BYTES - self.tail.len());
            self.tail.extend(rest);
        }
    }
}

/// A recorder that others can read while it is written.
#[derive(Clone)]
pub struct Tape(Arc<Mutex<Recorder>>);

impl Tape {
    pub fn new(recorder: Recorder) -> Self {
        Self(Arc::new(Mutex::new(recorder)))
    }

    /// For a command's output and errors.
    pub fn pair(secrets: &Secrets) -> [Self; 2] {
        [(); 2].map(|()| Self::new(Recorder::new(secrets)))
    }

    /// A stream as it was stored. One that was not is empty.
    pub fn load(store: &Store, output: Option<&Output>) -> Result<Self> {
        output.map_or(Ok(Self::of(&[])), |output| Recorder::load(store, output).map(Self::new))
    }

    pub fn of(bytes: &[u8]) -> Self {
        let mut recorder = Recorder::new(&Secrets::default());
        recorder.keep(bytes);
        Self::new(recorder)
    }

    pub fn recorder(&self) -> MutexGuard<'_, Recorder> {
        locked(&self.0)
    }
}

impl Write for Tape {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.recorder().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Recorder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let passed = self.redactor.push(bytes);
        self.keep(&passed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
