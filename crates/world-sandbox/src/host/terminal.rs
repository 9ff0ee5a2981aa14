//! The caller's terminal, while a command has the use of it.

use std::{fs::File, io, os::fd::AsFd};

use rustix::{
    process::{self, Signal},
    stdio::stdin,
    termios::{self, LocalModes, OptionalActions, Termios},
};

/// A Ctrl-C that ended a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interrupt {
    /// The terminal has signalled the caller's whole process group.
    Signalled,
    /// It went to the sandbox's terminal as a key, so nobody outside has heard of it.
    Relayed,
}

impl Interrupt {
    /// Of a SIGINT that this process got. One that comes where there is no terminal was sent by a program.
    pub(super) fn of_signal() -> Option<Self> {
        File::open("/dev/tty").is_ok_and(in_foreground).then_some(Self::Signalled)
    }

    /// A shell stops its loop or script only if its command dies of the signal. This ends the process.
    pub fn pass_on(self) {
        let _ = match self {
            Self::Signalled => process::kill_process(process::getpid(), Signal::INT),
            Self::Relayed => process::kill_current_process_group(Signal::INT),
        };
    }
}

pub fn in_foreground(terminal: impl AsFd) -> bool {
    termios::tcgetpgrp(terminal).is_ok_and(|group| group == process::getpgrp())
}

/// Whether another program reads single keys from standard input without showing them, as a pager does.
pub fn is_taken() -> bool {
    termios::tcgetattr(stdin())
        .is_ok_and(|it| !it.local_modes.intersects(LocalModes::ICANON | LocalModes::ECHO))
}

/// Passes every key through to the sandbox's terminal.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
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
