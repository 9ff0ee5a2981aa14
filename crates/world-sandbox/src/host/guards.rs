//! Settles how each limit will be kept on this host, or refuses.

use std::{io, os::fd::AsFd, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};

use super::cgroup::{Cgroup, Parent};
use crate::{Enforced, Keeping, Limit, Limits, Result, Step, error::During, inside::host_uid, sys};

const TIME_DEFAULT: Duration = Duration::from_secs(24 * 60 * 60);
const TIME_MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const PROCESSES_DEFAULT: u64 = 8192;
const LANDLOCK_ABI_MIN: u32 = 2;
const LANDLOCK_ABI_SOCKETS: u32 = 9;
/// By default a command may fill the disk but for a tenth of what is free, or this much.
const DISK_RESERVE_MAX: u64 = 2 << 30;

/// The protections for one command.
pub struct Guards {
    pub enforced: Enforced,
    pub(crate) sized_disk: bool,
    pub(crate) cgroup: Option<Arc<Cgroup>>,
}

/// The protections of a whole sandbox, for the processes that run commands in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SharedGuards {
    pub enforced: Enforced,
    sized_disk: bool,
    cgroup: Option<Raw>,
}

impl Guards {
    /// `disk` is any open file on the disk that will hold the layers.
    pub fn new(limits: &Limits, disk: impl AsFd) -> Result<Self> {
        let memory_max = limits.memory_bytes.unwrap_or_else(memory_default);
        let cgroup = match (Parent::find(), limits.memory_bytes) {
            // Joining one stalls for an RCU grace period, several times a whole start: too much for a default.
            (Ok(Parent::V2(_)), None) => None,
            (parent, Some(_)) if !limits.accept_monitored => Some(
                parent.and_then(|parent| parent.create(memory_max)).during(Step::MemoryLimit)?,
            ),
            (parent, _) => parent.and_then(|parent| parent.create(memory_max)).ok(),
        };
        Self::with_cgroup(limits, disk, cgroup)
    }

    /// The engine keeps the limits on memory and processes.
    pub(crate) fn in_container(limits: &Limits, disk: impl AsFd, image: Digest) -> Result<Self> {
        let mut guards = Self::with_cgroup(limits, disk, None)?;
        let enforced = &mut guards.enforced;
        enforced.namespaces[0] = "cgroup".into();
        enforced.host_uid = rustix::process::geteuid().as_raw();
        enforced.memory_bytes.kept = Keeping::Enforced;
        enforced.image = Some(image);
        Ok(guards)
    }

    /// For guards that were made ahead: the command's own time, and the disk's room as it is now.
    pub(crate) fn renewed(mut self, time: Option<Duration>, disk: impl AsFd) -> Self {
        self.enforced.time_ms.max = time_ms(time.unwrap_or(TIME_DEFAULT));
        if !self.sized_disk {
            self.enforced.disk_bytes.max = usable_bytes(disk);
        }
        self
    }

    /// They hold for as long as these do.
    pub fn shared(&self) -> SharedGuards {
        let cgroup = self.cgroup.as_ref().map(|cgroup| Raw::new(cgroup.folder()));
        SharedGuards { enforced: self.enforced.clone(), sized_disk: self.sized_disk, cgroup }
    }

    fn with_cgroup(limits: &Limits, disk: impl AsFd, cgroup: Option<Cgroup>) -> Result<Self> {
        let landlock_abi = sys::landlock_abi().during(Step::Landlock)?;
        if landlock_abi < LANDLOCK_ABI_MIN {
            return Err(io::Error::other(format!("this kernel has only ABI {landlock_abi}")))
                .during(Step::Landlock);
        }
        let memory_max = limits.memory_bytes.unwrap_or_else(memory_default);
        let free = free_bytes(disk);
        let enforced = |max| Limit { max, kept: Keeping::Enforced };
        let monitored = |max| Limit { max, kept: Keeping::Monitored };
        let enforced = Enforced {
            namespaces: ["user", "mount", "pid", "net", "ipc", "uts"].map(String::from).to_vec(),
            host_uid: host_uid(),
            landlock_abi,
            system_sockets_closed: landlock_abi >= LANDLOCK_ABI_SOCKETS,
            seccomp: true,
            time_ms: enforced(time_ms(limits.time.unwrap_or(TIME_DEFAULT))),
            memory_bytes: if cgroup.is_some() {
                enforced(memory_max)
            } else {
                monitored(memory_max)
            },
            processes: enforced(limits.processes.unwrap_or(PROCESSES_DEFAULT)),
            disk_bytes: monitored(limits.disk_bytes.unwrap_or(usable_of(free))),
            image: None,
        };
        Ok(Self { enforced, sized_disk: limits.disk_bytes.is_some(), cgroup: cgroup.map(Arc::new) })
    }

    /// For a server, before it starts any process. If this fails, whatever needs a cgroup says so later.
    pub fn take_over_cgroup() {
        let _ = Parent::take_over();
    }

    /// Clears away what the guards of killed callers left on the host.
    pub fn sweep() {
        if let Ok(parent) = Parent::find() {
            parent.sweep();
        }
    }
}

impl SharedGuards {
    /// For one command, which may be given less time.
    pub fn for_command(self, time: Option<Duration>) -> Result<Guards> {
        let cgroup = self
            .cgroup
            .map(|folder| Cgroup::open(&folder).map(Arc::new))
            .transpose()
            .during(Step::MemoryLimit)?;
        let mut enforced = self.enforced;
        enforced.time_ms.max = enforced.time_ms.max.min(time_ms(time.unwrap_or(TIME_MAX)));
        Ok(Guards { enforced, sized_disk: self.sized_disk, cgroup })
    }
}

impl Limits {
    /// Without whatever is looser than the defaults. A limit on size adds to the one on free space.
    pub fn within_defaults(&self) -> Self {
        Self {
            time: self.time.filter(|&time| time <= TIME_DEFAULT),
            memory_bytes: self.memory_bytes.filter(|&bytes| bytes <= memory_default()),
            processes: self.processes.filter(|&count| count <= PROCESSES_DEFAULT),
            ..*self
        }
    }
}

fn time_ms(time: Duration) -> u64 {
    time.min(TIME_MAX).as_millis() as u64
}

fn memory_default() -> u64 {
    let host = rustix::system::sysinfo();
    host.totalram * u64::from(host.mem_unit) / 4 * 3
}

/// How much of this free space a command may take, whatever its own limit.
pub fn usable_of(free: u64) -> u64 {
    free - (free / 10).min(DISK_RESERVE_MAX)
}

/// How much more may be written on the disk that holds this.
pub fn usable_bytes(disk: impl AsFd) -> u64 {
    usable_of(free_bytes(disk))
}

pub fn free_bytes(disk: impl AsFd) -> u64 {
    const COUNTED_MAX: u64 = 1 << 50;
    rustix::fs::fstatvfs(disk)
        .map_or(0, |fs| fs.f_bavail.saturating_mul(fs.f_frsize).min(COUNTED_MAX))
}
