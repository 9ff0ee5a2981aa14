//! A keeper that runs no command, but minds the whole sandbox for its supervisor.
//! When the supervisor goes, however it goes, the holder fails, and so init ends everything.

use std::{
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use rustix::process::Signal;
use world_core::Raw;

use super::{
    keeper::GRACE,
    processes::{self, Process},
};
use crate::{
    Load, Survey, Surveyed, poll,
    wire::{Channel, Minding, Reply},
};

/// A stopped process can be woken by a timer that it set, and a late command can still start.
const REPEAT: Duration = Duration::from_millis(20);
const LISTED_MAX: usize = 2000;
const ARGV_BYTES_MAX: u64 = 4096;

/// Returns only with the failure of its connection.
pub fn serve(supervisor: &Channel) -> io::Result<!> {
    // Who made a socket is how the supervisor learns a process id as the host counts them.
    supervisor.send(&Reply::Held, &[UnixStream::pair()?.0.as_fd()])?;
    let mut standing: Option<(Signal, Instant)> = None;
    loop {
        if poll::readable([supervisor.as_fd()], standing.map(|_| REPEAT))[0] {
            match supervisor.receive()?.0 {
                Minding::Survey => {}
                Minding::Freeze => {
                    freeze();
                    standing.get_or_insert((Signal::STOP, Instant::now()));
                }
                Minding::EndCommands => {
                    // A frozen command is not thawed to wind up: it might destroy what it was frozen for.
                    let grace = if standing.is_some() { Duration::ZERO } else { GRACE };
                    signal(&commands(), if grace.is_zero() { Signal::KILL } else { Signal::TERM });
                    standing = Some((Signal::KILL, Instant::now() + grace));
                }
            }
            supervisor.send(&survey(), &[])?;
        }
        match standing {
            Some((Signal::STOP, _)) => freeze(),
            Some((kill, from)) if Instant::now() >= from => signal(&commands(), kill),
            _ => {}
        }
    }
}

/// All but init and the keepers, which are its children.
fn commands() -> Vec<Process> {
    processes::all().into_iter().filter(Process::is_of_a_command).collect()
}

fn signal(processes: &[Process], signal: Signal) {
    processes.iter().for_each(|process| process.signal(signal));
}

/// A process may fork between being listed and being stopped, so this goes on until none is awake.
fn freeze() {
    const PATIENCE: Duration = Duration::from_millis(500);
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        let mut awake = commands();
        awake.retain(|process| !matches!(process.state, 'T' | 't'));
        signal(&awake, Signal::STOP);
        if awake.iter().all(|process| matches!(process.state, 'Z' | 'D')) {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn survey() -> Survey {
    let (all, commands) = (processes::all(), commands());
    let listed = commands.iter().take(LISTED_MAX).map(|process| {
        let mut line = Vec::new();
        let _ = File::open(format!("/proc/{}/cmdline", process.pid))
            .and_then(|file| file.take(ARGV_BYTES_MAX).read_to_end(&mut line));
        let words =
            line.split_inclusive(|&byte| byte == 0).filter_map(|word| word.strip_suffix(&[0]));
        Surveyed {
            pid: process.pid,
            parent: process.parent,
            state: process.state,
            memory_bytes: process.resident_bytes,
            argv: words.map(Raw::from_bytes).collect(),
        }
    });
    // The time of commands that have ended is counted with those who waited for them.
    let load = Load { cpu_us: processes::load(&all).cpu_us, ..processes::load(&commands) };
    Survey { load, processes: listed.collect() }
}
