//! A program in World's sandbox: started, watched and ended.

use std::{
    collections::VecDeque,
    io::{self, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use world_core::{Raw, locked};
use world_kernel::{Location, Project, RunRequest};
use world_sandbox::{End, Outcome, Secrets, Service, Stop};
use world_sim::program::{Channel, Setup};

use crate::Access;

const SHOWN_BYTES: usize = 4 << 10;
/// More is kept than shown, so that a secret which straddles the cut is still masked.
const KEPT_BYTES: usize = 4 * SHOWN_BYTES;
/// A program that is crashing drops its connections before it says why.
const LAST_WORDS: Duration = Duration::from_millis(300);

/// Dropping it ends the program and all that it started.
pub struct Process {
    pub secrets: Secrets,
    /// Over stdio, what the program prints comes out here.
    pub output: UnixStream,
    service: Option<Service>,
    supervisor: Option<JoinHandle<world_kernel::Result<Outcome>>>,
    tail: Tail,
}

#[derive(Clone, Default)]
struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Process {
    pub fn start(setup: &Setup, access: &Access) -> Result<Self, String> {
        let request = RunRequest {
            argv: setup.start.iter().map(Raw::new).collect(),
            env: setup.env.iter().map(|(name, value)| (Raw::new(name), Raw::new(value))).collect(),
            ..RunRequest::default()
        };
        let (output, printed) = UnixStream::pair().map_err(|error| error.to_string())?;
        let (tail, (sender, started)) = (Tail::default(), mpsc::channel());
        let Access { folder, cleanroom, .. } = access.clone();
        let mut errors = tail.clone();
        let mut printed: Box<dyn Write + Send> = match setup.channel {
            Channel::Stdio => Box::new(printed),
            _ => Box::new(tail.clone()),
        };
        let supervisor = thread::spawn(move || {
            let streams: [&mut (dyn Write + Send); 2] = [&mut printed, &mut errors];
            let started = |service, secrets| drop(sender.send((service, secrets)));
            match cleanroom {
                Some(cleanroom) => cleanroom.serve(&request, &folder, streams, started),
                None => Project::open(Location::of_folder(&folder)?, drop)?
                    .serve(&request, streams, started),
            }
        });
        let (service, secrets) = started.recv().ok().unzip();
        let secrets = secrets.unwrap_or_default();
        let mut process = Self { secrets, output, service, supervisor: Some(supervisor), tail };
        match process.service {
            Some(_) => Ok(process),
            None => Err(process.stop().unwrap_or_default()),
        }
    }

    pub fn service(&self) -> Option<&Service> {
        self.service.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        self.supervisor.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Ends it after trouble. Returns how it ended if that was not World's doing, and its output.
    pub fn examine(mut self) -> (Option<String>, String) {
        let began = Instant::now();
        while !self.has_ended() && began.elapsed() < LAST_WORDS {
            thread::sleep(Duration::from_millis(5));
        }
        let end = self.stop();
        let kept = self.secrets.redact(locked(&self.tail.0).make_contiguous());
        let shown = &kept[kept.len().saturating_sub(SHOWN_BYTES)..];
        (end, String::from_utf8_lossy(shown).trim_end().into())
    }

    fn stop(&mut self) -> Option<String> {
        self.service = None;
        // The supervisor may be waiting to pass on output that nobody will read.
        let _ = self.output.shutdown(Shutdown::Both);
        let outcome = match self.supervisor.take()?.join().ok()? {
            Ok(outcome) => outcome,
            Err(error) => {
                let hint = error.hint().map_or_default(|hint| format!(". {hint}"));
                return Some(format!("the sandbox failed: {error}{hint}"));
            }
        };
        Some(match (outcome.end, outcome.stopped) {
            (End::NotFound, _) => {
                "the program was not found in the sandbox, which shows the project and PATH".into()
            }
            (End::NotExecutable(cause), _) => format!("the program could not be executed: {cause}"),
            (_, Some(Stop::Timeout)) => "the program passed the sandbox's time limit".into(),
            (_, Some(Stop::Memory)) => "the program passed the sandbox's memory limit".into(),
            (_, Some(Stop::Disk)) => "the program passed the sandbox's disk limit".into(),
            (_, Some(Stop::Processes)) => "the program passed the sandbox's process limit".into(),
            (End::Exited(status), None) => format!("the program exited with status {status}"),
            (End::Signaled(signal), None) => format!("the program was killed by signal {signal}"),
            (_, Some(Stop::Cancelled)) => return None,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut kept = locked(&self.0);
        kept.extend(bytes);
        let excess = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..excess);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
