//! The last steps before a command is executed. None can be undone by it.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr,
};
use rustix::{
    process::{self, Resource, Rlimit},
    thread::{self, CapabilitySet, CapabilitySets},
};

use super::{filter, root::Built};
use crate::{Result, Step, error::During, sys, wire::Order};

/// Returns the listener of the seccomp filter.
pub fn confine(order: &Order, built: &Built, cgroup: Option<OwnedFd>) -> Result<OwnedFd> {
    if let Some(members) = cgroup {
        rustix::io::write(members, b"0").during(Step::MemoryLimit)?;
    }
    set_limits(order).during(Step::Supervise)?;
    // The engine has left a container none, and not even the right to drop them.
    if order.enforced.image.is_none() {
        drop_capabilities().during(Step::Supervise)?;
    }
    restrict_paths(&built.writable_paths).map_err(io::Error::other).during(Step::Landlock)?;
    sys::install_filter(&filter::program(!built.removable.is_empty(), order)).during(Step::Seccomp)
}

/// The command's capabilities, which count only over files that the sandbox was given.
/// Root's programs expect to override modes and set owners there, as `tar` does.
pub fn command_capabilities() -> CapabilitySet {
    match process::geteuid().is_root() {
        true => CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER,
        false => CapabilitySet::empty(),
    }
}

fn set_limits(order: &Order) -> io::Result<()> {
    let lower = |resource, max: u64| {
        let max = Some(process::getrlimit(resource).maximum.map_or(max, |hard| hard.min(max)));
        process::setrlimit(resource, Rlimit { current: max, maximum: max })
    };
    // The kernel counts these for each user namespace, so the user's other processes do not matter.
    // A container has no such namespace, and its engine keeps the limit.
    if order.enforced.image.is_none() {
        lower(Resource::Nproc, order.enforced.processes.max)?;
    }
    // A dump would be handed to a program on the host.
    lower(Resource::Core, 0)?;
    if order.sized_disk {
        lower(Resource::Fsize, order.enforced.disk_bytes.max)?;
    }
    // If the host runs out of memory between two rounds of the watchdog, the sandbox goes first.
    process::set_dumpable_behavior(process::DumpableBehavior::Dumpable)?;
    fs::write("/proc/self/oom_score_adj", "1000")?;
    // It may wait long for its command, with its keeper's descriptors. An observed one does not wait, and must be readable.
    if !order.with_observer {
        process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable)?;
    }
    Ok(())
}

fn drop_capabilities() -> io::Result<()> {
    let kept = command_capabilities();
    for bit in 0..u64::BITS {
        let capability = CapabilitySet::from_bits_retain(1 << bit);
        if !kept.contains(capability) {
            match thread::remove_capability_from_bounding_set(capability) {
                Err(rustix::io::Errno::INVAL) => break,
                dropped => dropped?,
            }
        }
    }
    thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?;
    Ok(thread::set_no_new_privs(true)?)
}

/// Mounts already make the system folders read-only. Landlock is a second wall around them, closes
/// their FIFOs and sockets, guards the root folder, where keepers put their seeds, and keeps
/// the command from tracing its keeper.
fn restrict_paths(writable: &[PathBuf]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    const NEWEST: ABI = ABI::V9;
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .create()?
        .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::from_read(ABI::V2)))?;
    let writable = writable.iter().map(|path| (path.as_path(), AccessFs::from_all(NEWEST)));
    let special = ["/dev", "/proc"].map(|path| (Path::new(path), AccessFs::from_file(NEWEST)));
    for (path, access) in writable.chain(special) {
        rules = rules.add_rule(PathBeneath::new(PathFd::new(path)?, access))?;
    }
    rules.restrict_self()?;
    Ok(())
}
