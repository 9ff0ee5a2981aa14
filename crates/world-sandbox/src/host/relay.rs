//! Carries bytes between the caller's standard streams and the command's.

use std::{
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread,
};

use rustix::{
    event::PollFlags,
    fs::{FileType, OFlags, SeekFrom},
    io::Errno,
    pipe::{self, PipeFlags, SpliceFlags},
    process,
    stdio::{stderr, stdin, stdout},
    termios::{self, OptionalActions, Termios},
};

use crate::{
    files::Status,
    poll,
    wire::{Fds, Wiring},
};

const CHUNK_BYTES: usize = 128 << 10;

pub struct Streams<'a> {
    /// Whether the command takes over this process's input, output, terminal and signals.
    /// If not, its input is empty, and what it writes goes only to the two records.
    pub inherit: bool,
    /// Receives all output, and the errors too where both go to one place.
    pub output: &'a mut (dyn Write + Send),
    pub errors: &'a mut (dyn Write + Send),
}

impl Streams<'_> {
    pub(crate) fn wiring(&self) -> Wiring {
        let identity = |fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino));
        let interactive = self.inherit && stdout().is_terminal() && in_foreground();
        let size = termios::tcgetwinsize(stdout()).ok().filter(|_| interactive);
        Wiring {
            terminal: size.map(|size| (size.ws_row, size.ws_col)),
            merged: self.inherit && identity(stdout()) == identity(stderr()),
        }
    }
}

pub struct Relay<'a> {
    terminal: Option<BorrowedFd<'a>>,
}

impl Relay<'_> {
    /// Relays while `body` runs, then until the command's output has all been passed on.
    pub fn run<T>(
        streams: Streams,
        wiring: Wiring,
        mut fds: Fds,
        body: impl FnOnce(&Relay) -> T,
    ) -> io::Result<T> {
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
            scope.spawn(move || pump_out(output, to_output, streams.output));
            if let Some(errors) = errors {
                scope.spawn(move || pump_out(errors, to_errors, streams.errors));
            }
            // A background job that read its terminal would be stopped.
            if streams.inherit && (!stdin().is_terminal() || in_foreground()) {
                scope.spawn(move || pump_in(input, unread, stopped.as_fd()));
            } else {
                drop(input);
            }
            let result = body(&Relay { terminal: terminal.as_ref().map(AsFd::as_fd) });
            drop(stop);
            result
        }))
    }

    pub fn resize(&self) {
        if let (Some(terminal), Ok(size)) = (self.terminal, termios::tcgetwinsize(stdout())) {
            let _ = termios::tcsetwinsize(terminal, size);
        }
    }
}

fn in_foreground() -> bool {
    termios::tcgetpgrp(stdin()).is_ok_and(|group| group == process::getpgrp())
}

/// If the reader goes away, so does the pipe, and the command learns of it as it would outside.
fn pump_out(from: OwnedFd, to: Option<BorrowedFd>, record: &mut (dyn Write + Send)) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let _ = pipe::fcntl_setpipe_size(&from, 2 * CHUNK_BYTES);
    while let Some(length) = read_some(from.as_fd(), &mut chunk, None) {
        let passed = to.map_or(length, |to| write_most(to, &chunk[..length], None));
        if record.write_all(&chunk[..length]).is_err() || passed < length {
            return;
        }
    }
}

/// Input that the command leaves unread stays for the next reader, as in `while read …; do world run …`.
fn pump_in(to: OwnedFd, unread: Option<OwnedFd>, stop: BorrowedFd) {
    let mut chunk = vec![0; CHUNK_BYTES];
    let left_in_pipe = || {
        unread.as_ref().and_then(|pipe| rustix::io::ioctl_fionread(pipe).ok()).unwrap_or(0) as usize
    };
    let _ = rustix::fs::fcntl_setfl(&to, OFlags::NONBLOCK);
    // Nothing can be put back into a pipe, so only show its first bytes until the command takes them.
    if unread.is_some() && Status::of(stdin()).is_ok_and(|status| status.kind == FileType::Fifo) {
        let _ = pipe::fcntl_setpipe_size(&to, 1);
        if !wait(stdin(), PollFlags::IN, Some(stop)) {
            return;
        }
        let shown = pipe::tee(stdin(), &to, CHUNK_BYTES, SpliceFlags::NONBLOCK).unwrap_or(0);
        let taken_whole = wait(to.as_fd(), PollFlags::OUT, Some(stop));
        let _ = rustix::io::read(stdin(), &mut chunk[..shown.saturating_sub(left_in_pipe())]);
        if !taken_whole {
            return;
        }
        let _ = pipe::fcntl_setpipe_size(&to, CHUNK_BYTES);
    }
    let mut undelivered = 0;
    while undelivered == 0
        && let Some(length) = read_some(stdin(), &mut chunk, Some(stop))
    {
        undelivered = length - write_most(to.as_fd(), &chunk[..length], Some(stop));
    }
    drop(to);
    wait(stop, PollFlags::IN, None);
    let _ = rustix::fs::seek(stdin(), SeekFrom::Current(-((undelivered + left_in_pipe()) as i64)));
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

/// How much was written: all, unless the reader is gone or this is told to stop.
fn write_most(to: BorrowedFd, bytes: &[u8], stop: Option<BorrowedFd>) -> usize {
    let mut written = 0;
    while written < bytes.len() {
        match rustix::io::write(to, &bytes[written..]) {
            Ok(length) => written += length,
            Err(Errno::INTR | Errno::AGAIN) if wait(to, PollFlags::OUT, stop) => {}
            Err(_) => break,
        }
    }
    written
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

/// Passes every key through to the sandbox's terminal.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> io::Result<Self> {
        let settings = termios::tcgetattr(stdin())?;
        let mut raw = settings.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(settings))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
