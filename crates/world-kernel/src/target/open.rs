//! Opening a run: admit it, log the intent, and hand it to a supervisor. And closing one that lost its own.

use std::{
    fs::{File, TryLockError},
    os::{fd::AsFd, unix::net::UnixListener},
    path::Path,
};

use world_core::{Digest, Raw};
use world_sandbox::{
    Guards, Layout, Sandbox, Source, detached,
    driver::Chosen,
    files::{Folder, if_present},
    probe::Host,
};
use world_store::TreeReader;

use super::{
    Act, Class, EndedBy, Gap, Handle, Incident, TARGETS, Target,
    control::{CONTROL, SUPERVISOR},
    seal::Ending,
    supervisor::{Charter, ROLE},
};
use crate::{
    Error, Notice, Project, Result, crash,
    error::At,
    layers::{Layers, UPPER, boot_mark},
    lock::Lock,
    project::make_private,
    recovery::is_held,
};

const FILES: &str = "files";
const DEVICES: &str = "devices";

impl Project {
    /// The target with a run open, and whether this call opened it for a command in `cwd`.
    pub(super) fn ensure_run(&self, handle: &Handle, cwd: &Raw) -> Result<(Target, bool)> {
        let target = self.target(handle)?;
        if target.is_running {
            return check_usable(&target).map(|()| (target, false));
        }
        // It starts up while the rest is prepared, and ends at once if it is given nothing.
        let (supervisor, _departing) = detached::start(ROLE, crash::pass_on)?;
        let lock = self.lock()?;
        let target = self.usable_generation(&lock, handle, |inputs| {
            let is_there = cwd.is_empty() || inputs.node(cwd)?.is_some_and(|node| node.is_folder());
            is_there.ok_or_else(|| {
                let message = format!(
                    "{} has had its run, and would start clean with no folder `{cwd}`",
                    handle.name
                );
                Error::refused(message, "")
            })
        })?;
        if target.is_running {
            return Ok((target, false));
        }
        let spec = &target.generation.spec;
        if spec.host != Host::probe().fingerprint() {
            let message =
                format!("the host has changed since the policy of {} was compiled", target.name);
            return Err(Error::refused(message, "Reset the target."));
        }
        self.admit(spec)?;
        let device = self.reserve_device(&spec.driver)?;
        let layout = self.target_layout(&lock, &target)?;

        let own = self.state.folder(target.folder())?;
        let alive =
            File::create(own.path_to(SUPERVISOR)).and_then(|file| file.lock().map(|()| file))?;
        let control =
            own.remove(CONTROL.as_ref()).and_then(|()| UnixListener::bind(own.path_to(CONTROL)))?;
        self.commit(&lock, [target.event(Act::RunStarted { mounts: mount_points(&layout) })])?;
        let target = self.current(&target.name)?;
        let mut given = vec![alive.as_fd(), control.as_fd()];
        given.extend(device.as_ref().map(AsFd::as_fd));
        // If it is gone, the run is found to have no supervisor, like any other.
        let _ = supervisor.send(&Charter::new(&self.location, target.clone(), layout), &given);
        crash::point("after a supervisor is chartered");
        Ok((target, true))
    }

    /// A generation has one run, so a target that has had it gets a new one, if `admit` has nothing against its inputs.
    pub(super) fn usable_generation(
        &self,
        lock: &Lock,
        handle: &Handle,
        admit: impl FnOnce(&TreeReader) -> Result<()>,
    ) -> Result<Target> {
        let target = self.target(handle)?;
        check_usable(&target)?;
        let Target { name, generation, .. } = &target;
        if target.is_running || target.run.is_none() {
            return Ok(target);
        } else if handle.generation.is_some() {
            return Err(Error::refused(
                format!("generation {} of {name} has had its run", generation.number),
                "Reset the target.",
            ));
        }
        let target = self.next_generation(lock, target, admit)?;
        let Target { name, generation, .. } = &target;
        (self.notify)(Notice::Target(format!(
            "{name} has had its run, so generation {} starts clean",
            generation.number
        )));
        Ok(target)
    }

    /// Layers are not synced, so what was written in them counts only until the machine restarts.
    pub(super) fn target_layers(&self, _: &Lock, target: &Target) -> Result<Layers> {
        let layers = Layers::within(&self.state, &self.state_path, target.folder().join(FILES))?;
        let (own, mark) = (self.state.folder(target.folder())?, boot_mark());
        if own.status(&mark)?.is_none() {
            if target.was_given || target.run.is_some() {
                let message =
                    format!("the files of {} did not outlast a restart or a restore", target.name);
                return Err(Error::refused(message, "Reset the target."));
            }
            own.create(&mark, 0o600).at(&layers.path)?;
        }
        Ok(layers)
    }

    pub(super) fn target_layout(&self, lock: &Lock, target: &Target) -> Result<Layout> {
        let view = self.view_for(&target.generation.spec)?;
        let inputs =
            self.freeze(lock, target.generation.inputs, target.generation.inputs_before)?;
        inputs.is_new.then(|| self.prune_frozen(lock)).transpose()?;
        self.lay_out_apart(&self.target_layers(lock, target)?, &view, inputs)
    }

    /// The folder that holds its layers, unless it is gone.
    pub(super) fn target_files(&self, target: &Target) -> Result<Option<Folder>> {
        Ok(if_present(self.state.folder(target.folder().join(FILES)))?)
    }

    /// One run at a time has a device, whichever project it is in.
    fn reserve_device(&self, driver: &Chosen) -> Result<Option<File>> {
        let Chosen::Android(device) = driver else { return Ok(None) };
        let name = Digest::of(format!("{} {}", device.server_port, device.serial)).hex();
        let file =
            File::create(make_private(&self.location.world_home.join(DEVICES))?.path_to(name))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Err(Error::refused(
                format!("another target's run has the device {}", device.serial),
                "Stop that one first.",
            )),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The targets whose run is open, and whose supervisor is gone.
    fn lost_target_runs(&self) -> Result<Vec<String>> {
        let mut lost = Vec::new();
        for run in self.open_runs()? {
            lost.extend((!self.is_supervised(&run.generation)?).then_some(run.target));
        }
        Ok(lost)
    }

    pub(crate) fn has_targets_to_recover(&self) -> Result<bool> {
        Ok(!self.lost_target_runs()?.is_empty() || !self.abandoned_claims()?.is_empty())
    }

    /// One target that cannot be settled must not stop the rest of the project.
    pub(crate) fn recover_targets(&self, lock: &Lock) -> Result<()> {
        for name in self.lost_target_runs()? {
            (self.notify)(Notice::Target(match self.seal_lost_run(lock, &name) {
                Ok(()) => format!("the run of {name} was cut short, and is sealed as failed"),
                Err(error) => {
                    format!("the run of {name} was cut short, and cannot be sealed yet: {error}")
                }
            }));
        }
        self.release_abandoned_claims(lock, false)
    }

    pub(super) fn seal_lost_run(&self, lock: &Lock, name: &str) -> Result<()> {
        let target = self.current(name)?;
        // Init lets go of this lock only after the last process, so having it proves them all dead.
        self.target_files(&target)?.as_ref().map(Sandbox::await_end).transpose()?;
        Guards::sweep();
        let mut ending = Ending::by(EndedBy::Incident);
        ending.incident = Some(Incident::proven(
            Class::ControlPlane,
            "World died while it supervised this run",
            target.run,
        ));
        if let Chosen::Android(_) = target.generation.spec.driver {
            ending.gaps.push(Gap::new("device", "the last requests were not recorded", None));
        }
        self.seal(lock, &target, ending)
    }
}

pub(super) fn check_usable(target: &Target) -> Result<()> {
    let name = &target.name;
    if let Some(reason) = &target.quarantine {
        let hint = "Its files can be pulled. Reset it to use it again.";
        Err(Error::refused(format!("{name} is quarantined: {reason}"), hint))
    } else if target.is_expired() {
        Err(Error::refused(format!("the lease of {name} has expired"), "Renew it."))
    } else {
        Ok(())
    }
}

fn mount_points(layout: &Layout) -> Vec<(Raw, Option<Raw>)> {
    let written_in = |source: &Source| {
        let path = match source {
            Source::Private(path) => path.to_path_buf(),
            Source::Overlay { layers, .. } => layers.join(UPPER),
            _ => return None,
        };
        path.strip_prefix(&layout.own).ok().map(Raw::new)
    };
    layout.mounts.iter().map(|mount| (mount.at.clone(), written_in(&mount.source))).collect()
}

/// Whether any target of the project with this state has a run open. It needs no store.
pub fn any_is_live(state: &Path) -> Result<bool> {
    let Some(all) = if_present(Folder::open(state.join(TARGETS)))? else { return Ok(false) };
    all.list()?.iter().try_fold(false, |any, (id, _)| {
        Ok(any || is_held(&all, Path::new(id).join(SUPERVISOR).as_os_str())?)
    })
}
