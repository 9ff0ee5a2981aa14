//! An operator's own programs, such as collectors and emulators. They run on the host, unconfined,
//! each under a minder that ends all it started when the caller lets go or dies.

use std::{
    fs::File,
    io::{self, Read},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{self, Signal, WaitOptions},
    stdio,
};
use serde::{Deserialize, Serialize};
use world_core::{Raw, escape};

use crate::{
    detached,
    inside::processes::{end_descendants, signal_descendants},
    poll,
    sys::{self, Signals},
    wire::Channel,
};

const ROLE: &str = "world-minder";
/// For a collector to write out what it holds.
const GRACE: Duration = Duration::from_secs(2);

/// Where and how such programs run.
#[derive(Clone, Default)]
pub struct Programs {
    pub cwd: Raw,
    /// Added to the caller's own.
    pub env: Vec<(String, Raw)>,
    /// Each minder keeps it open until its program is dead, which a lock on it then proves.
    pub lock: Option<Arc<File>>,
}

/// It becomes readable when the program has exited.
pub struct Program(Channel);

#[derive(Serialize, Deserialize)]
struct Order {
    line: String,
    cwd: Raw,
    env: Vec<(String, Raw)>,
}

impl Programs {
    /// Starts a shell line, with its output and errors going to these.
    pub fn start(&self, line: &str, [output, errors]: [BorrowedFd; 2]) -> io::Result<Program> {
        let (channel, _departing) = detached::start(ROLE, |_| {})?;
        let mut fds = vec![output, errors];
        fds.extend(self.lock.as_deref().map(AsFd::as_fd));
        channel.send(
            &Order { line: line.into(), cwd: self.cwd.clone(), env: self.env.clone() },
            &fds,
        )?;
        Ok(Program(channel))
    }

    /// Like [`Programs::start`], for a program of whose output only the last words matter.
    pub(crate) fn start_quietly(&self, line: &str) -> io::Result<Quiet> {
        const KEPT_BYTES: usize = 1000;
        let (mut reader, writer) = io::pipe()?;
        let program = self.start(line, [writer.as_fd(); 2])?;
        let last_words = thread::spawn(move || {
            let (mut kept, mut chunk) = (Vec::new(), [0; 4096]);
            while let Ok(length @ 1..) = reader.read(&mut chunk) {
                kept.extend(&chunk[..length]);
                kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
            }
            escape::text(kept.trim_ascii())
        });
        Ok(Quiet { program, last_words })
    }
}

impl Program {
    /// The status as a shell would give it, or `None` if it is still running after that long.
    /// It is told only once. What the program left in the background lives until this is dropped.
    pub fn wait(&self, patience: Duration) -> io::Result<Option<u8>> {
        let [exited] = poll::readable([self.0.as_fd()], Some(patience));
        exited.then(|| self.0.receive().map(|(status, _)| status)).transpose()
    }

    /// SIGTERM, and SIGKILL after the grace. It does not wait.
    pub fn end(&self) {
        let _ = self.0.0.shutdown(Shutdown::Write);
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.end();
        let _ = io::copy(&mut &self.0.0, &mut io::sink());
    }
}

pub(crate) struct Quiet {
    pub program: Program,
    last_words: thread::JoinHandle<String>,
}

impl Quiet {
    /// Ends it, and adds what it last said to what went wrong.
    pub fn blame(self, what: String) -> io::Error {
        drop(self.program);
        match self.last_words.join().unwrap_or_default() {
            said if said.is_empty() => io::Error::other(what),
            said => io::Error::other(format!("{what}: {said}")),
        }
    }
}

/// If this process was started as a minder, it does not return.
pub(crate) fn mind_if_launched() {
    if let Some(caller) = detached::take_role(ROLE) {
        let _ = mind(&caller);
        sys::exit(0)
    }
}

fn mind(caller: &Channel) -> io::Result<()> {
    let (order, mut fds) = caller.receive::<Order>()?;
    let streams = [fds.take()?, fds.take()?];
    let (_lock, minder) = (fds.take(), process::getpid());
    process::set_child_subreaper(Some(minder))?;
    let signals = Signals::catch(&[Signal::CHILD])?;
    let Some(child) = sys::fork()? else {
        eprintln!("it could not be started: {}", execute(&order, &streams, minder));
        sys::exit(127)
    };
    drop(streams);
    let mut deadline: Option<Instant> = None;
    loop {
        while signals.next().is_some() {}
        let is_childless = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == child => {
                    let signaled = status.terminating_signal().map(|signal| 128 + signal);
                    let _ = caller
                        .send(&signaled.or(status.exit_status()).map(|status| status as u8), &[]);
                }
                Ok(Some(_)) => {}
                other => break matches!(other, Err(Errno::CHILD)),
            }
        };
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(rest) if is_childless || rest.is_zero() => break,
            Some(rest) => drop(poll::readable([signals.as_fd()], Some(rest))),
            None if poll::readable([caller.as_fd(), signals.as_fd()], None)[0] => {
                signal_descendants(Signal::TERM);
                deadline = Some(Instant::now() + GRACE);
            }
            None => {}
        }
    }
    end_descendants();
    Ok(())
}

fn execute(order: &Order, [output, errors]: &[OwnedFd; 2], minder: process::Pid) -> io::Error {
    let tied = process::set_parent_process_death_signal(Some(Signal::KILL))
        .and_then(|()| stdio::dup2_stdout(output))
        .and_then(|()| stdio::dup2_stderr(errors));
    match tied {
        Ok(()) if process::getppid() == Some(minder) => Command::new("/bin/sh")
            .args(["-c", &order.line])
            .current_dir(&order.cwd)
            .envs(order.env.clone())
            .exec(),
        _ => tied.err().unwrap_or(Errno::SRCH).into(),
    }
}
