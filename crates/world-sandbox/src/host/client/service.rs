//! Running a command that the caller talks to, through its input and its private loopback.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter, Write},
    net::SocketAddr,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, Mutex, Weak},
    thread,
};

use rustix::process::Signal;
use world_core::locked;

use super::{Attendant, Sandbox};
use crate::{
    End, Guards, Job, Outcome, Result, Step, Stop,
    error::During,
    files::Folder,
    poll,
    wire::{Reply, Request, SocketKind, Wiring, unexpected},
};

/// The caller's hold on a running service. Dropping it kills the service.
pub struct Service {
    pub input: File,
    pub loopback: Loopback,
    _until_dropped: PipeWriter,
}

/// Makes sockets in a service's own network, for as long as it runs.
#[derive(Clone)]
pub struct Loopback(Weak<Mutex<Sandbox>>);

impl Loopback {
    /// An unbound, non-blocking TCP socket of the address's family.
    pub fn socket_for(&self, address: SocketAddr) -> io::Result<OwnedFd> {
        let tap = self.0.upgrade().ok_or(io::ErrorKind::ConnectionRefused)?;
        let kind = if address.is_ipv4() { SocketKind::Tcp4 } else { SocketKind::Tcp6 };
        let mut sockets = locked(&tap).sockets(&[kind])?;
        Ok(sockets.pop().ok_or(io::ErrorKind::Unsupported)?)
    }
}

impl Sandbox {
    /// As [`Sandbox::run`], but hands the running command to `started`. `own` is the sandbox's folder.
    pub fn serve(
        mut self,
        (job, guards, own): (Job, Guards, &Folder),
        [output, errors]: [&mut (dyn Write + Send); 2],
        attendant: &mut dyn Attendant,
        started: impl FnOnce(Service),
    ) -> Result<Outcome> {
        self.await_built()?;
        let tap = Self::join(own).ok_or_else(unexpected).during(Step::Network)?;
        let tap = Arc::new(Mutex::new(tap));
        let fds = self.start(job, &guards, Wiring::default(), attendant)?;
        let ends = <[_; 4]>::try_from(Vec::from_iter(fds.0.map(File::from)));
        let [from_output, from_errors, _, input] =
            ends.map_err(|_| unexpected()).during(Step::Supervise)?;
        let (dropped, _until_dropped) = io::pipe().during(Step::Supervise)?;
        let mut outcome = thread::scope(|scope| {
            for (mut from, to) in [(from_output, output), (from_errors, errors)] {
                scope.spawn(move || io::copy(&mut from, to));
            }
            started(Service { input, loopback: Loopback(Arc::downgrade(&tap)), _until_dropped });
            self.outlast(dropped, attendant)
        })?;
        if outcome.end != End::Exited(0) && guards.cgroup.is_some_and(|it| it.killed_for_memory()) {
            outcome.stopped.get_or_insert(Stop::Memory);
        }
        Ok(outcome)
    }

    /// Takes the connection, since dropping it on a failure ends the command and so its streams.
    fn outlast(self, dropped: PipeReader, attendant: &mut dyn Attendant) -> Result<Outcome> {
        let mut is_held = true;
        loop {
            if is_held && !poll::readable([self.channel.as_fd(), dropped.as_fd()], None)[0] {
                is_held = false;
                let _ = self.channel.send(&Request::Cancel { signal: Signal::KILL.as_raw() }, &[]);
            }
            match self.receive()?.0 {
                Reply::Finished(outcome) => return Ok(outcome),
                Reply::HostChanged => {
                    let stale = attendant.refresh().during(Step::Supervise)?;
                    let _ = self.channel.send(&Request::Touch(stale), &[]);
                }
                _ => return Err(unexpected()).during(Step::Supervise),
            }
        }
    }
}
