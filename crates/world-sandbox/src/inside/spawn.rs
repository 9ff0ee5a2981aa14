//! Starts a command on streams made inside the sandbox, so that it holds no descriptor of the host's.

use std::{
    env, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use rustix::{
    pipe::{self, PipeFlags},
    process::{self, Pid},
    pty::{self, OpenptFlags},
    stdio,
    termios::{self, Winsize},
};

use super::{confine::confine, root::Built};
use crate::{
    End, Job, Result, Step,
    error::During,
    sys::{self, Listener},
    wire::{Channel, Order, Wiring},
};

pub struct Spawned {
    pub pid: Pid,
    /// In the order of [`crate::wire::Reply::Started`].
    pub client_ends: Vec<OwnedFd>,
    /// Once confined, the process waits here for its [`Job`], and answers only if that could not be executed.
    pub report: Channel,
}

impl Spawned {
    /// Call it once.
    pub fn await_confined(&self) -> Result<Listener> {
        let (confined, mut fds) = self.report.receive::<Result<()>>().during(Step::Supervise)?;
        confined?;
        fds.take().map(Listener::new).during(Step::Seccomp)
    }
}

/// Returns while the process is still confining itself.
pub fn spawn(order: &Order, built: &Built, cgroup: Option<OwnedFd>) -> Result<Spawned> {
    let (streams, client_ends) = make_streams(order.wiring).during(Step::Supervise)?;
    let (report, reporter) = Channel::pair().during(Step::Supervise)?;
    let Some(pid) = sys::fork().during(Step::Supervise)? else {
        drop(report);
        let confined = connect(order, &streams)
            .during(Step::Supervise)
            .and_then(|()| confine(order, built, cgroup));
        let listener = confined.as_ref().ok().map(AsFd::as_fd);
        if reporter.send(&confined.as_ref().map(drop), listener.as_slice()).is_ok()
            && confined.is_ok()
            && let Ok((job, _)) = reporter.receive()
        {
            let _ = reporter.send(&execute(&job), &[]);
        }
        sys::exit(127)
    };
    Ok(Spawned { pid, client_ends, report })
}

/// The command's input, output and errors, and the client's ends.
fn make_streams(wiring: Wiring) -> io::Result<([OwnedFd; 3], Vec<OwnedFd>)> {
    let pipe = || pipe::pipe_with(PipeFlags::CLOEXEC);
    let (mut client_ends, output) = match wiring.terminal {
        Some((ws_row, ws_col)) => {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let master = pty::openpt(flags)?;
            pty::unlockpt(&master)?;
            termios::tcsetwinsize(&master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
            let terminal = pty::ioctl_tiocgptpeer(&master, flags)?;
            (vec![master], terminal)
        }
        None => pipe().map(|(reader, writer)| (vec![reader], writer))?,
    };
    let errors = if wiring.merged {
        output.try_clone()?
    } else {
        let (reader, writer) = pipe()?;
        client_ends.push(reader);
        writer
    };
    let input = if wiring.terminal.is_some() {
        output.try_clone()?
    } else {
        let (reader, writer) = pipe()?;
        client_ends.extend([reader.try_clone()?, writer]);
        reader
    };
    Ok(([input, output, errors], client_ends))
}

fn connect(order: &Order, [input, output, errors]: &[OwnedFd; 3]) -> rustix::io::Result<()> {
    process::setsid()?;
    if order.wiring.terminal.is_some() {
        process::ioctl_tiocsctty(input)?;
    }
    stdio::dup2_stdin(input)?;
    stdio::dup2_stdout(output)?;
    stdio::dup2_stderr(errors)
}

fn execute(Job { argv, env, cwd, .. }: &Job) -> Result<End> {
    env::set_current_dir(cwd).during_for(
        Step::Supervise,
        format_args!("cannot enter {cwd} as the sandbox has it, which may differ from the host"),
    )?;
    let Some((program, arguments)) = argv.split_first() else { return Ok(End::NotFound) };
    let error = Command::new(program).args(arguments).env_clear().envs(env.iter().cloned()).exec();
    Ok(match error.kind() {
        io::ErrorKind::NotFound if program.bytes().contains(&b'/') && program.is_file() => {
            End::NotExecutable(
                "its interpreter was not found; a `#!` line must not end in a carriage return"
                    .into(),
            )
        }
        io::ErrorKind::NotFound => End::NotFound,
        _ => End::NotExecutable(error.to_string()),
    })
}
