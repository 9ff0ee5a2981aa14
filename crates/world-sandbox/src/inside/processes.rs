//! Finding and ending all that a command started. Its keeper is their subreaper, so none can leave its tree.

use std::{
    collections::HashMap,
    fs, thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

pub struct Process {
    pub pid: Pid,
    pub resident_bytes: u64,
}

pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<Pid, Vec<Process>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some((parent, process)) = entry.file_name().to_str().and_then(read_process) {
            children.entry(parent).or_default().push(process);
        }
    }
    let mut found = children.remove(&process::getpid()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn read_process(name: &str) -> Option<(Pid, Process)> {
    let pid = Pid::from_raw(name.parse().ok()?)?;
    let stat = fs::read(format!("/proc/{name}/stat")).ok()?;
    // The program's name comes in brackets and may hold anything, so count from its end.
    let mut fields =
        str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?.split_whitespace();
    let parent = Pid::from_raw(fields.nth(1)?.parse().ok()?)?;
    let pages: u64 = fields.nth(19)?.parse().ok()?;
    Some((parent, Process { pid, resident_bytes: pages * rustix::param::page_size() as u64 }))
}

pub fn signal_descendants(signal: Signal) {
    for process in descendants() {
        let _ = process::kill_process(process.pid, signal);
    }
}

/// Kills and reaps until no child is left. If they outrun that, it says so and init ends the sandbox.
pub fn end_descendants() -> bool {
    const PATIENCE: Duration = Duration::from_secs(3);
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        match process::wait(WaitOptions::NOHANG) {
            Err(Errno::CHILD) => return true,
            Ok(None) => {
                // Stopped processes keep their slots, so that a fork bomb cannot refill them.
                signal_descendants(Signal::STOP);
                signal_descendants(Signal::KILL);
                thread::sleep(Duration::from_micros(200));
            }
            _ => {}
        }
    }
    false
}
