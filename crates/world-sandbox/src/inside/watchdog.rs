//! Keeps the limits that the kernel cannot: disk always, and memory where there is no cgroup.
//! For an observed command it measures the whole sandbox, and also ends it at a limit that the kernel keeps.

use std::{
    fs, io,
    path::Path,
    time::{Duration, Instant},
};

use super::processes::{self, Process};
use crate::{
    Keeping, SCRATCH_FOLDERS, Stop,
    files::Folder,
    host::{free_bytes, killed_for_memory_in, usable_of},
    wire::Order,
};

const ROUND_MIN: Duration = Duration::from_millis(50);
/// A measurement is not repeated until this many times its cost has passed.
const REST_FACTOR: u32 = 100;
const DISK_ROOM_AMPLE: u64 = 1 << 30;

pub struct Watchdog<'a> {
    order: &'a Order,
    own: &'a Folder,
    pub due: Instant,
    free_at_start: u64,
    /// The last full measurement of the sandbox's size, the free space then, and when to repeat it.
    measured: Option<(u64, u64, Instant)>,
    /// The last count of the sandbox's threads, and the last process id that had been given out then.
    counted: Option<(u64, u64)>,
}

impl<'a> Watchdog<'a> {
    pub fn new(order: &'a Order, own: &'a Folder) -> Self {
        Self {
            order,
            own,
            due: Instant::now() + ROUND_MIN,
            free_at_start: free_bytes(own),
            measured: None,
            counted: None,
        }
    }

    pub fn check(&mut self) -> Option<Stop> {
        let started = Instant::now();
        let passed = self.over_memory().then_some(Stop::Memory);
        self.due =
            Instant::now() + (started.elapsed() * REST_FACTOR).clamp(ROUND_MIN, ROUND_MIN * 10);
        passed.or_else(|| self.over_disk().then_some(Stop::Disk))
    }

    /// A command that fails at a limit may be gone before the next round. `has_failed` is its own word.
    pub fn check_at_end(&mut self, has_failed: bool) -> Option<Stop> {
        // Measuring takes as long as a short command, and can be spared while the limit is far away.
        let max = self.order.enforced.disk_bytes.max;
        self.measured.take_if(|(size, ..)| max.saturating_sub(*size) < DISK_ROOM_AMPLE);
        match self.order.with_observer {
            true => self.check().or_else(|| self.out_of_processes(has_failed)),
            false => (has_failed && self.killed_in_container()).then_some(Stop::Memory),
        }
    }

    /// The kernel tells nobody of a fork that it refuses, and a program whose fork fails often exits and frees
    /// its place. So call this for each process that is reaped, and expect a count somewhat short of the limit.
    pub fn out_of_processes(&mut self, has_failed: bool) -> Option<Stop> {
        let max = self.order.with_observer.then_some(self.order.enforced.processes.max)?;
        let is_full = |taken: u64| taken >= max - if has_failed { max / 3 } else { max / 20 };
        // Counting is slow, and there cannot be more than were counted last and have been given an id since.
        let last_id = fs::read_to_string("/proc/loadavg")
            .ok()
            .and_then(|line| line.split_whitespace().last()?.parse::<u64>().ok());
        let at_most = self
            .counted
            .zip(last_id)
            .and_then(|((taken, then), now)| Some(taken + now.checked_sub(then)?));
        if at_most.is_some_and(|at_most| !is_full(at_most)) {
            return None;
        }
        let taken = processes::all().iter().map(|process| process.threads).sum();
        self.counted = last_id.map(|id| (taken, id));
        is_full(taken).then_some(Stop::Processes)
    }

    /// A container sees its own cgroup at the top, in either version's place.
    fn killed_in_container(&self) -> bool {
        let places = ["/sys/fs/cgroup", "/sys/fs/cgroup/memory"].map(Path::new);
        self.order.enforced.image.is_some() && places.into_iter().any(killed_for_memory_in)
    }

    fn over_memory(&self) -> bool {
        let limit = self.order.enforced.memory_bytes;
        if limit.kept == Keeping::Enforced {
            return self.order.with_observer && self.killed_in_container();
        }
        let scratch = SCRATCH_FOLDERS.iter().flat_map(|path| rustix::fs::statvfs(*path));
        let room = limit
            .max
            .saturating_sub(scratch.map(|fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize).sum());
        let mut processes =
            if self.order.with_observer { processes::all() } else { processes::descendants() };
        processes.retain(Process::is_of_a_command);
        // Resident size is quick to read but counts shared pages many times, so it only raises suspicion.
        processes.iter().map(|process| process.resident_bytes).sum::<u64>() > room
            && processes.iter().map(proportional_bytes).sum::<u64>() > room
    }

    fn over_disk(&mut self) -> bool {
        let (max, free) = (self.order.enforced.disk_bytes.max, free_bytes(self.own));
        let nearly_full = self.free_at_start.saturating_sub(free) > usable_of(self.free_at_start);
        if nearly_full || !self.order.sized_disk {
            return nearly_full;
        }
        // Free space is quick to read but moves with others' files too, so it only raises suspicion.
        let trusted = |(size, free_then, due): (u64, u64, Instant)| {
            size + free_then.saturating_sub(free) <= max && Instant::now() < due
        };
        if self.measured.is_some_and(trusted) {
            return false;
        }
        let started = Instant::now();
        let size = match self.own.disk_bytes() {
            // In a container the keeper has no right to override modes.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.free_at_start.saturating_sub(free)
            }
            size => size.unwrap_or(u64::MAX),
        };
        self.measured = Some((size, free, started + started.elapsed() * REST_FACTOR));
        size > max
    }
}

fn proportional_bytes(process: &Process) -> u64 {
    let rollup =
        fs::read_to_string(format!("/proc/{}/smaps_rollup", process.pid)).unwrap_or_default();
    let kib = rollup
        .lines()
        .find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse::<u64>().ok());
    kib.map_or(process.resident_bytes, |kib| kib * 1024)
}
