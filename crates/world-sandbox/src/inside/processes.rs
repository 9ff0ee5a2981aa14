//! Finding and ending all that a command started. Its keeper is their subreaper, so none can leave its tree.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use crate::Load;

pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub state: char,
    pub threads: u64,
    /// With that of the children that it has waited for.
    pub cpu_us: u64,
    pub resident_bytes: u64,
}

impl Process {
    /// Only init and the keepers are not, and they have no other parent than init.
    pub fn is_of_a_command(&self) -> bool {
        self.parent > 1
    }

    pub fn signal(&self, signal: Signal) {
        let _ = Pid::from_raw(self.pid as i32).map(|pid| process::kill_process(pid, signal));
    }
}

pub fn all() -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read(entry.file_name().to_str()?)).collect()
}

pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
    all().into_iter().for_each(|process| children.entry(process.parent).or_default().push(process));
    let mut found = children.remove(&std::process::id()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

pub fn read(name: &str) -> Option<Process> {
    let pid = name.parse().ok()?;
    // A held program waits for this, and one read gives the whole line.
    let mut line = [0; 2048];
    let length = File::open(format!("/proc/{name}/stat")).ok()?.read(&mut line).ok()?;
    let stat = &line[..length];
    // The program's name comes in brackets and may hold anything, so count from its end.
    let fields: Vec<_> = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?)
        .ok()?
        .split_ascii_whitespace()
        .take(22)
        .collect();
    let number = |position: usize| fields.get(position)?.parse::<u64>().ok();
    let ticks: u64 = (11..15).filter_map(number).sum();
    Some(Process {
        pid,
        parent: number(1)? as u32,
        state: fields[0].chars().next()?,
        threads: number(17)?,
        cpu_us: ticks * 1_000_000 / rustix::param::clock_ticks_per_second(),
        resident_bytes: number(21)? * rustix::param::page_size() as u64,
    })
}

pub fn load(processes: &[Process]) -> Load {
    Load {
        cpu_us: processes.iter().map(|process| process.cpu_us).sum(),
        memory_bytes: processes.iter().map(|process| process.resident_bytes).sum(),
        processes: processes.len() as u64,
    }
}

pub fn signal_descendants(signal: Signal) {
    descendants().iter().for_each(|process| process.signal(signal));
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
