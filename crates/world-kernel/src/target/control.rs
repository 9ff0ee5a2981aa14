//! Talking to a run's supervisor: one request on each connection.

use std::{
    io,
    os::unix::net::UnixStream,
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use world_sandbox::{Channel, SharedGuards, Survey, files::if_present};

use super::{CommandRequest, EndedBy, Handle, Target};
use crate::{Error, Output, Project, Result, recovery::is_held};

pub const CONTROL: &str = "control";
pub const SUPERVISOR: &str = "supervisor";
/// It appears once the supervisor answers requests.
pub const UP: &str = "up";
/// For a supervisor that is ending a run, which may include stopping a device.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// To run a command. The connection stays open until [`Done`], and its loss before then fails the run.
    Enter {
        owner: String,
    },
    /// To read the log again, and act on a new lease, a quarantine or an incident.
    Check,
    /// It has no answer: the connection closes when the run is sealed.
    End(EndedBy),
    Capture {
        name: String,
        wait: bool,
    },
    /// To run a command that has no caller to wait for it.
    Detach(CommandRequest),
    /// To end such a command, by its entry. It is answered as a check is.
    Cancel(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Entered(SharedGuards),
    Surveyed(Survey),
    Captured(Captured),
    /// With the command's entry.
    Detached(u64),
    Refused(String),
    /// To each command's caller, before the commands are ended.
    Ending(EndedBy),
}

#[derive(Serialize, Deserialize)]
pub struct Done;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Captured {
    /// The entry that started it.
    pub entry: u64,
    /// What it printed, if its end was waited for.
    pub streams: Option<[Output; 2]>,
    pub failure: Option<String>,
}

impl Project {
    /// `None` if the run is over, and by then it has been sealed. The caller must not hold the project's lock.
    pub(super) fn ask(
        &self,
        target: &Target,
        request: &Request,
    ) -> Result<Option<(Answer, Channel)>> {
        let exchange = || {
            let supervisor =
                Channel(UnixStream::connect(self.state.enter(target.folder())?.path_to(CONTROL))?);
            // Starting a device, or waiting for a capture, has a limit of its own.
            supervisor.0.set_read_timeout(matches!(request, Request::Check).then_some(PATIENCE))?;
            supervisor.send(request, &[])?;
            io::Result::Ok((supervisor.receive()?.0, supervisor))
        };
        match exchange() {
            Ok((Answer::Refused(cause), _)) => Err(Error::refused(cause, "")),
            Ok(answered) => Ok(Some(answered)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(unanswered(target)),
            Err(_) => self.await_seal(target).map(|()| None),
        }
    }

    /// Waits for the supervisor to go, and does its last work if it has not.
    pub(super) fn await_seal(&self, target: &Target) -> Result<()> {
        let started = Instant::now();
        while self.is_supervised(&target.generation.id)? {
            if started.elapsed() > PATIENCE {
                return Err(unanswered(target));
            }
            thread::sleep(
                (started.elapsed() / 8)
                    .clamp(Duration::from_micros(100), Duration::from_millis(20)),
            );
        }
        if target.open_run(&self.store)?.is_some() {
            let lock = self.lock()?;
            // Taking the lock has tried already, and has only warned of a failure.
            if target.open_run(&self.store)?.is_some() {
                self.seal_lost_run(&lock, &target.name)?;
            }
        }
        Ok(())
    }

    pub(super) fn is_supervised(&self, generation: &str) -> Result<bool> {
        is_held(
            &self.state,
            std::path::Path::new(super::TARGETS).join(generation).join(SUPERVISOR).as_os_str(),
        )
    }

    /// A device may take minutes, and a look at the target should not.
    pub(super) fn is_starting(&self, target: &Target) -> Result<bool> {
        let is_up = if_present(self.state.handle(target.folder().join(UP)))?.is_some();
        Ok(!is_up && self.is_supervised(&target.generation.id)?)
    }

    /// Starts one of the policy's captures in the open run.
    pub fn capture_in_target(&self, handle: &Handle, name: &str, wait: bool) -> Result<Captured> {
        let target = self.target(handle)?;
        let request = Request::Capture { name: name.into(), wait };
        match target.is_running.then(|| self.ask(&target, &request)).transpose()?.flatten() {
            Some((Answer::Captured(captured), _)) => Ok(captured),
            _ => Err(no_open_run(&target)),
        }
    }
}

pub fn no_open_run(target: &Target) -> Error {
    Error::refused(
        format!("{} has no open run", target.name),
        "A command starts one. The files of a sealed run can still be pulled.",
    )
}

fn unanswered(target: &Target) -> Error {
    let hint = "If it is stopped, continue or kill it. The sandbox dies with it, and the next command seals the run.";
    Error::refused(format!("the supervisor of {} does not answer", target.name), hint)
}
