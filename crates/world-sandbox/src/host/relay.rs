//! Carries bytes between the caller's standard streams and the command's.

use std::{
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread,
    time::Duration,
};

use rustix::{
    event::PollFlags,
    fs::{FileType, OFlags, SeekFrom},
    io::Errno,
    pipe::{self, PipeFlags, SpliceFlags},
    stdio::{stderr, stdin, stdout},
    termios,
};

use super::terminal::{self, Interrupt, RawMode, in_foreground};
use crate::{
    End, Outcome, Result,
    files::Status,
    poll,
    wire::{Fds, Wiring},
};

const CHUNK_BYTES: usize = 128 << 10;
const CTRL_C: u8 = 3;
/// How often a terminal that another program has taken is looked at.
const TAKEN_INTERVAL: Duration = Duration::from_millis(50);

pub struct Streams<'a> {
    /// Whether the command takes over this process's input, output, terminal and signals.
    /// If not, its input is empty, and what it writes goes only to the two records.
    pub inherit: bool,
    /// Receives all output, and the errors too where both go to one place.
    pub output: &'a mut (dyn Write + Send),
    pub errors: &'a mut (dyn Write + Send),
}

impl Wiring {
    pub(crate) fn of(inherit: bool) -> Self {
        let identity = |fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let interactive = inherit && stdout().is_terminal() && in_foreground(stdin());
        let size = termios::tcgetwinsize(stdout()).ok().filter(|_| interactive);
        Self {
            terminal: size.map(|size| (size.ws_row, size.ws_col)),
            merged: inherit && identity(stdout()) == identity(stderr()),
        }
    }
}

pub struct Relay<'a> {
    terminal: Option<BorrowedFd<'a>>,
}

impl Relay<'_> {
    /// Relays while `body` runs, then until the command's output has all been passed on.
    pub fn run(
        streams: Streams,
        wiring: Wiring,
        mut fds: Fds,
        body: impl FnOnce(&Relay) -> Result<Outcome>,
    ) -> io::Result<Result<Outcome>> {
        let output = fds.take()?;
        let errors = fds.take_if(!wiring.merged)?;
        let terminal = wiring.terminal.map(|_| output.try_clone()).transpose()?;
        let (unread, input) = match &terminal {
            Some(terminal) => (None, terminal.try_clone()?),
            None => (Some(fds.take()?), fds.take()?),
        };
        let _raw_mode = wiring.terminal.map(|_| RawMode::enter()).transpose()?;
        let (stopped, stop) = pipe::pipe_with(PipeFlags::CLOEXEC)?;
        let inherited = |fd| streams.inherit.then_some(fd);
        let (to_output, to_errors) = (inherited(stdout()), inherited(stderr()));
        Ok(thread::scope(|scope| {
            let out = [
                Some(scope.spawn(move || pump_out(output, to_output, streams.output))),
                errors
                    .map(|errors| scope.spawn(move || pump_out(errors, to_errors, streams.errors))),
            ];
            // A background job that read its terminal would be stopped.
            let is_read = streams.inherit && (!stdin().is_terminal() || in_foreground(stdin()));
            let typed = is_read
                .then_some(input)
                .map(|input| scope.spawn(move || pump_in(input, unread, stopped.as_fd())));
            let outcome = body(&Relay { terminal: terminal.as_ref().map(AsFd::as_fd) });
            drop(stop);
            let mut outcome = outcome?;
            let mut failures = out.into_iter().flatten().filter_map(|pump| pump.join().ok()?.err());
            outcome.unwritten = failures.next().map(|errno| io::Error::from(errno).to_string());
            if typed.is_some_and(|pump| pump.join().unwrap_or(false)) {
                outcome.interrupt = Some(Interrupt::Relayed);
            }
            outcome.interrupt.take_if(|_| outcome.end != End::Signaled(libc::SIGINT as u8));
            Ok(outcome)
        }))
    }

    pub fn resize(&self) {
        if let (Some(terminal), Ok(size)) = (self.terminal, termios::tcgetwinsize(stdout())) {
            let _ = termios::tcsetwinsize(terminal, size);
        }
    }
}

/// If the reader goes away, so does the pipe, and the command learns of it as it would outside.
fn pump_out(
    from: OwnedFd,
    to: Option<BorrowedFd>,
    record: &mut (dyn Write + Send),
) -> Result<(), Errno> {
    let mut chunk = vec![0; CHUNK_BYTES];
    let _ = pipe::fcntl_setpipe_size(&from, 2 * CHUNK_BYTES);
    while let Some(length) = read_some(from.as_fd(), &mut chunk, None) {
        let passed = to.map_or(Ok(()), |to| write_all(to, &mut &chunk[..length], None));
        match (record.write_all(&chunk[..length]), passed) {
            (Ok(()), Ok(())) => {}
            (_, Ok(()) | Err(Errno::PIPE | Errno::CONNRESET)) => break,
            (_, failed) => return failed,
        }
    }
    Ok(())
}

/// Input that the command leaves unread stays for the next reader, as in `while read …; do world run …`.
/// Tells whether the last of it held a Ctrl-C.
fn pump_in(to: OwnedFd, unread: Option<OwnedFd>, stop: BorrowedFd) -> bool {
    let mut chunk = vec![0; CHUNK_BYTES];
    let left_in_pipe = || {
        unread.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0) as usize
    };
    let _ = rustix::fs::fcntl_setfl(&to, OFlags::NONBLOCK);
    // Nothing can be put back into a pipe, so only show its first bytes until the command takes them.
    if unread.is_some() && Status::of(stdin()).is_ok_and(|status| status.kind == FileType::Fifo) {
        let _ = pipe::fcntl_setpipe_size(&to, 1);
        if !wait(stdin(), PollFlags::IN, Some(stop)) {
            return false;
        }
        let shown = pipe::tee(stdin(), &to, CHUNK_BYTES, SpliceFlags::NONBLOCK).unwrap_or(0);
        let taken_whole = wait(to.as_fd(), PollFlags::OUT, Some(stop));
        let _ = rustix::io::read(stdin(), &mut chunk[..shown.saturating_sub(left_in_pipe())]);
        if !taken_whole {
            return false;
        }
        let _ = pipe::fcntl_setpipe_size(&to, CHUNK_BYTES);
    }
    let (mut undelivered, mut has_ctrl_c) = (0, false);
    let is_shared = unread.is_some() && stdin().is_terminal();
    while undelivered == 0 && wait(stdin(), PollFlags::IN, Some(stop)) {
        if is_shared && terminal::is_taken() {
            poll::readable([stop], Some(TAKEN_INTERVAL));
            continue;
        }
        let Some(length) = read_some(stdin(), &mut chunk, Some(stop)) else { break };
        let mut rest = &chunk[..length];
        has_ctrl_c = unread.is_none() && rest.contains(&CTRL_C);
        let _ = write_all(to.as_fd(), &mut rest, Some(stop));
        undelivered = rest.len();
    }
    drop(to);
    wait(stop, PollFlags::IN, None);
    let _ = rustix::fs::seek(stdin(), SeekFrom::Current(-((undelivered + left_in_pipe()) as i64)));
    has_ctrl_c
}

/// `None` at the end of the stream, or once told to stop.
fn read_some(from: BorrowedFd, chunk: &mut [u8], stop: Option<BorrowedFd>) -> Option<usize> {
    while wait(from, PollFlags::IN, stop) {
        match rustix::io::read(from, &mut *chunk) {
            Err(Errno::INTR | Errno::AGAIN) => {}
            read => return read.ok().filter(|&length| length > 0),
        }
    }
    None
}

/// What is not written, after a failure or once this is told to stop, is left in `bytes`.
fn write_all(to: BorrowedFd, bytes: &mut &[u8], stop: Option<BorrowedFd>) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(to, bytes) {
            Ok(length) => *bytes = &bytes[length..],
            Err(Errno::INTR | Errno::AGAIN) if wait(to, PollFlags::OUT, stop) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// Whether `fd` became ready before `stop` did.
fn wait(fd: BorrowedFd, flags: PollFlags, stop: Option<BorrowedFd>) -> bool {
    loop {
        match poll::ready(
            [(fd, flags), stop.map_or((fd, flags), |stop| (stop, PollFlags::IN))],
            None,
        ) {
            [_, true] if stop.is_some() => return false,
            [true, _] => return true,
            _ => {}
        }
    }
}
