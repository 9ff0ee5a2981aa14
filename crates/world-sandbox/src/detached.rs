//! Starts this program again in a role of its own, apart from the caller's terminal and lifetime.

use std::{
    env, io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{Child, Command, Stdio},
};

use crate::{sys, wire::Channel};

/// A process on its way to a role. Dropping this waits only for the parent that it leaves behind.
pub struct Departing(Child);

/// The new process finds the other end of the channel with [`take_role`].
pub fn start(role: &str, prepare: impl FnOnce(&mut Command)) -> io::Result<(Channel, Departing)> {
    let (channel, theirs) = Channel::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0(role).current_dir("/");
    command.stdin(OwnedFd::from(theirs.0)).stdout(Stdio::null()).stderr(Stdio::null());
    prepare(&mut command);
    Ok((channel, Departing(command.spawn()?)))
}

/// `None` unless this process was started in that role. Call it before any thread starts.
pub fn take_role(role: &str) -> Option<Channel> {
    let channel = take_channel_as(role)?;
    // It serves later callers too, who must not inherit what the first ignored.
    sys::heed_signals();
    // Its caller may live on and never wait for it, so it is left to the system's init.
    match rustix::process::setsid().map_err(Into::into).and_then(|_| sys::fork()) {
        Ok(None) => Some(channel),
        forked => sys::exit(forked.is_err().into()),
    }
}

/// The channel comes as standard input. Every other inherited descriptor is closed.
pub(crate) fn take_channel_as(role: &str) -> Option<Channel> {
    let take = || {
        sys::close_inherited()?;
        let channel = rustix::io::fcntl_dupfd_cloexec(io::stdin(), 3)?;
        rustix::stdio::dup2_stdin(io::stdout())?;
        io::Result::Ok(Channel(channel.into()))
    };
    (env::args_os().next()? == role).then(|| take().unwrap_or_else(|_| sys::exit(1)))
}

impl Drop for Departing {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
