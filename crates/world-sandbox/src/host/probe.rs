//! Tries each kernel feature in a real sandbox, and knows the fix for each that fails.

use std::{env, fs, io, path::Path, time::Duration};

use world_core::Raw;

use super::{Guards, Prepared, Streams};
use crate::{
    End, Enforced, Error, Job, Layout, Limits, Mount, Result, Source, Step,
    error::During,
    files::{Folder, layer},
};

const APPARMOR_PROFILE: &str = include_str!("../../../../packaging/apparmor/world");
const APPARMOR_PATH: &str = "/usr/local/bin/world";

/// What every sandbox needs, in the order in which it is tried.
pub fn required_steps() -> Vec<Step> {
    use Step::*;
    let steps = [
        Launch,
        Namespaces,
        UserMapping,
        Loopback,
        Mounts,
        IdMappedMounts,
        Layout,
        Overlay,
        Landlock,
        Seccomp,
        Supervise,
    ];
    steps
        .into_iter()
        .filter(|&step| step != IdMappedMounts || rustix::process::geteuid().is_root())
        .collect()
}

/// Builds a sandbox in the empty folder `scratch`, and works its overlay through a shell.
pub fn try_sandbox(scratch: &Path) -> Result<Enforced> {
    let own = Folder::open(scratch).during(Step::Launch)?;
    for path in ["lower/remade", "lower/moved/inner", "upper", "work"] {
        own.make_folders(path).during(Step::Launch)?;
    }
    let source = Source::Overlay {
        lower: vec![Raw::new(scratch.join("lower"))],
        layers: Raw::new(scratch),
        masked: Vec::new(),
        removable: false,
    };
    let layout = Layout {
        state: Raw::new(scratch),
        own: Raw::new(scratch),
        mounts: vec![Mount { at: Raw::new("/probe"), source }],
    };
    let sandbox = Prepared::launch()?.build(&layout)?;
    sandbox.await_built()?;
    let guards =
        Guards::new(&Limits { time: Some(Duration::from_secs(20)), ..Limits::default() }, &own)?;
    let enforced = guards.enforced.clone();
    let job = Job {
        argv: ["/bin/sh", "-c", "rmdir remade && mkdir remade && mv moved renamed"]
            .map(Raw::new)
            .to_vec(),
        env: vec![(Raw::new("PATH"), Raw::new("/usr/bin:/bin"))],
        cwd: Raw::new("/probe"),
        seeds: Vec::new(),
        touch: Vec::new(),
    };
    let mut errors = Vec::new();
    let outcome = sandbox.run(
        job,
        guards,
        Streams { inherit: false, output: &mut io::sink(), errors: &mut errors },
        &mut (),
    )?;
    let marked =
        own.folder("upper/remade").and_then(|folder| layer::is_opaque(&folder)).unwrap_or(false);
    if outcome.end != End::Exited(0) || !marked {
        let cause = format!(
            "it did not record a folder that was deleted and made again. {}",
            String::from_utf8_lossy(&errors)
        );
        return Err(Error { step: Step::Overlay, cause: cause.trim_end().to_owned() });
    }
    Ok(enforced)
}

/// Whether `--memory` can be enforced.
pub fn try_memory_limit(scratch: &Path) -> Result<()> {
    let limits = Limits { memory_bytes: Some(1 << 30), ..Limits::default() };
    Guards::new(&limits, Folder::open(scratch).during(Step::Launch)?).map(drop)
}

/// What this host can enforce, as far as that is quick to learn.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Host {
    pub kernel: String,
    pub machine: String,
    pub landlock_abi: u32,
    /// The version of cgroups in which World may limit memory, if any.
    pub memory_cgroup: Option<u8>,
    pub under_root: bool,
}

impl Host {
    pub fn probe() -> Self {
        let system = rustix::system::uname();
        Self {
            kernel: system.release().to_string_lossy().into(),
            machine: system.machine().to_string_lossy().into(),
            landlock_abi: crate::sys::landlock_abi().unwrap_or(0),
            memory_cgroup: super::cgroup::Parent::find()
                .ok()
                .and_then(|parent| parent.usable_version()),
            under_root: rustix::process::geteuid().is_root(),
        }
    }

    pub fn fingerprint(&self) -> world_core::Digest {
        world_core::Digest::of(world_core::canonical::to_string(self).unwrap_or_default())
    }
}

pub fn remedy(step: Step) -> Option<String> {
    let is_zero = |setting: &str| {
        fs::read_to_string(Path::new("/proc/sys").join(setting))
            .is_ok_and(|value| value.trim() == "0")
    };
    let text = match step {
        Step::Launch | Step::Layout | Step::Network | Step::Supervise => return None,
        Step::Container | Step::Device => return None,
        Step::Namespaces if is_zero("user/max_user_namespaces") => {
            "Allow user namespaces: sudo sysctl user.max_user_namespaces=15000"
        }
        Step::Namespaces if is_zero("kernel/unprivileged_userns_clone") => {
            "Allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1"
        }
        Step::Namespaces => {
            "Something around World forbids user namespaces. World cannot run inside its own sandbox; in Docker, \
             start the container with `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`."
        }
        Step::UserMapping | Step::Loopback | Step::Mounts
            if rustix::process::geteuid().is_root() =>
        {
            "Root needs its full capabilities and range of user ids to hand a sandbox to an unused user. \
             In a container that lacks them, run World as an ordinary user."
        }
        Step::UserMapping | Step::Loopback | Step::Mounts => return Some(apparmor_remedy()),
        Step::IdMappedMounts => {
            "That file system has no idmapped mounts. Use ext4, XFS or Btrfs for it, or run World as an ordinary user."
        }
        Step::Overlay => {
            "World's state must be on a local file system with user extended attributes, such as ext4, XFS or \
             Btrfs: set WORLD_HOME to a folder on one. A large ignored folder must have no mount inside it."
        }
        Step::Landlock => {
            "World needs Linux 5.19 or later, with `landlock` in the `lsm=` list on the kernel's command line."
        }
        Step::Seccomp => {
            "World needs Linux 5.19 or later, and cannot run under another program that listens to seccomp."
        }
        Step::MemoryLimit => {
            "Give World a cgroup: `systemd-run --user --scope world run …`. Or add `--monitor`, and a watchdog \
             ends the command soon after it passes the limit."
        }
    };
    Some(text.to_owned())
}

fn apparmor_remedy() -> String {
    let program =
        env::current_exe().map_or(APPARMOR_PATH.into(), |path| Raw::new(path).to_string());
    format!(
        "The namespace was created and then denied its capabilities, as AppArmor does on Ubuntu 24.04 and later. \
         Allow this one program: save the profile below as /etc/apparmor.d/world, then run \
         `sudo apparmor_parser -r /etc/apparmor.d/world`.\n\n{}",
        APPARMOR_PROFILE.replace(APPARMOR_PATH, &program).trim_end()
    )
}
