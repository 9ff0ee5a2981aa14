//! Creating, renewing, stopping, resetting, quarantining and destroying a target.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File},
    io::BufWriter,
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use world_core::{Digest, Raw};
use world_sandbox::{Survey, files::if_present};
use world_store::{Tree, TreeReader};

use super::{
    Act, Bounds, EndedBy, Generation, Handle, Input, Run, Spec, TARGETS, Target, TargetEvent,
    Template,
    control::{Answer, Request},
    parse_name,
    spec::check_ceilings,
};
use crate::{
    Error, Event, Project, Result, WholeFile, Workspace, crash, error::At, lock::Lock,
    project::new_id, state::Base, workspace::check_name,
};

const TARGETS_MAX: usize = 1000;
const REASON_BYTES_MAX: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Creation {
    pub name: String,
    /// Made if there is none of that name. Left out, the latest is meant, and one is made if there is none.
    pub workspace: Option<String>,
    pub template: Option<String>,
    /// Laid over the template, on the caller's authority.
    pub settings: Template,
}

/// A target as it is at one moment.
pub struct Standing {
    pub target: Target,
    /// The name of its workspace, unless that has been closed.
    pub workspace: Option<String>,
    /// Oldest first.
    pub runs: Vec<Run>,
    /// What runs in it, if its sandbox is up.
    pub survey: Option<Survey>,
}

impl Serialize for Standing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { target: target @ Target { generation, .. }, workspace, runs, survey } = self;
        let described = serde_json::json!({
            "name": target.name,
            "state": target.state(),
            "generation": generation.number,
            "revision": target.revision,
            "workspace": workspace,
            "template": target.template,
            "driver": generation.spec.driver.name(),
            "expires": target.expires,
            "quarantine": target.quarantine,
            "recovers_from": generation.incident,
            "inputs": generation.inputs,
            "policy": generation.spec,
            "policy_digest": generation.spec.digest(),
            "runs": runs,
            "survey": survey,
        });
        described.serialize(serializer)
    }
}

impl Project {
    pub fn create_target(&self, creation: Creation) -> Result<Target> {
        let spec = self.compile(creation.template.as_deref(), &creation.settings)?;
        self.create_compiled(creation, spec)
    }

    pub(crate) fn create_compiled(
        &self,
        Creation { name, workspace, template, settings }: Creation,
        spec: Spec,
    ) -> Result<Target> {
        parse_name(&name).map_err(|complaint| Error::refused(complaint, ""))?;
        workspace.as_deref().map(check_name).transpose()?;
        let lock = self.lock()?;
        if self.target_named(&name)?.is_some() {
            return Err(Error::refused(
                format!("there is already a target named `{name}`"),
                "Reset it, or destroy it first.",
            ));
        } else if self.store.rows::<serde::de::IgnoredAny>(TARGETS, u32::MAX)?.len() >= TARGETS_MAX
        {
            return Err(Error::refused(
                format!("this project has {TARGETS_MAX} targets"),
                "Destroy some.",
            ));
        }
        let workspace = match workspace {
            Some(name) => self.made_if_missing(&lock, Some(&name))?,
            None => self.latest_unless_outdated(&lock)?,
        };
        let (expires, id) = (after(spec.lease), workspace.id.clone());
        let generation = Box::new(self.plan_generation(&lock, None, spec, Some(workspace))?);
        let act = Act::Created {
            workspace: id,
            template,
            settings: settings.into(),
            generation,
            expires,
        };
        self.commit(&lock, [TargetEvent { target: name.clone(), run: None, act }.into()])?;
        self.current(&name)
    }

    /// A workspace in which nothing was done is only an older state of the project, which nobody means by default.
    fn latest_unless_outdated(&self, lock: &Lock) -> Result<Workspace> {
        let Some(latest) = self.find_workspace(None)? else {
            return self.made_if_missing(lock, None);
        };
        let Base { project, hide, .. } = &latest.base;
        let is_unused = latest.is_untouched(&latest.written)
            && !self.is_live(&latest)?
            && !self.is_governed(&latest.id)?;
        if is_unused && self.take_base(lock, hide, &mut false)?.project.tree != project.tree {
            return self.fork_host(lock, None, hide.clone());
        }
        Ok(latest)
    }

    /// Makes the lease end that long from now. An expired target can be used again afterwards.
    pub fn renew_target(&self, handle: &Handle, lease: Option<Duration>) -> Result<Target> {
        let lock = self.lock()?;
        let target = self.target(handle)?;
        let spec = &target.generation.spec;
        check_ceilings(
            &Bounds { lease, ..Bounds::default() },
            &Bounds { lease: spec.lease_max, ..Bounds::default() },
        )?;
        self.commit(
            &lock,
            [target.event(Act::Renewed { expires: after(lease.unwrap_or(spec.lease)) })],
        )?;
        drop(lock);
        self.tell_supervisor(&target)
    }

    /// Stops its processes where they are, and keeps them and its files until it is stopped or reset.
    pub fn quarantine_target(&self, handle: &Handle, reason: &str) -> Result<Target> {
        if reason.len() > REASON_BYTES_MAX {
            return Err(Error::refused(
                format!("a reason is at most {REASON_BYTES_MAX} bytes"),
                "",
            ));
        }
        let lock = self.lock()?;
        let target = self.target(handle)?;
        if target.quarantine.is_none() {
            self.commit(&lock, [target.event(Act::Quarantined { reason: reason.into() })])?;
        }
        drop(lock);
        self.tell_supervisor(&target)
    }

    /// Seals the open run, if there is one, and returns the latest.
    pub fn stop_target(&self, handle: &Handle) -> Result<Option<Run>> {
        let (_lock, target) = self.end_run(handle, EndedBy::Stop)?;
        target.last_run(&self.store)
    }

    pub fn reset_target(&self, handle: &Handle) -> Result<Target> {
        let (lock, target) = self.end_run(handle, EndedBy::Reset)?;
        self.next_generation(&lock, target, |_| Ok(()))
    }

    /// Its bundles stay in the store.
    pub fn destroy_target(&self, handle: &Handle) -> Result<Option<Run>> {
        let (lock, target) = self.end_run(handle, EndedBy::Destroy)?;
        self.commit(&lock, [target.event(Act::Destroyed {})])?;
        self.prune_targets(&lock)?;
        target.last_run(&self.store)
    }

    pub fn standing(&self, handle: &Handle) -> Result<Standing> {
        self.target(handle)?;
        let (target, survey) = self.settled(&handle.name)?;
        let workspace = self.workspace_of(&target)?.map(|workspace| workspace.name);
        Ok(Standing { runs: target.runs(&self.store)?, target, workspace, survey })
    }

    /// By name.
    pub fn standings(&self) -> Result<Vec<Standing>> {
        let standing = |target: Target| match self
            .standing(&Handle { name: target.name.clone(), ..Handle::default() })
        {
            Err(_) if matches!(self.target_named(&target.name), Ok(None)) => None,
            standing => Some(standing),
        };
        self.targets()?.into_iter().filter_map(standing).collect()
    }

    /// The bundle of a run, which may be one of a target that was destroyed.
    pub fn bundle_of_run(&self, run: u64) -> Result<Digest> {
        for index in run..self.store.log_size()? {
            match Event::of(&self.store.entry(index)?)? {
                Event::Target(event) => match event.act {
                    Act::Sealed { bundle, .. } if event.run == Some(run) => return Ok(bundle),
                    Act::RunStarted { .. } => {}
                    _ if index == run => break,
                    _ => {}
                },
                _ if index == run => break,
                _ => {}
            }
        }
        Err(Error::refused(
            format!("there is no sealed run {run}"),
            "`world target show` lists a target's runs.",
        ))
    }

    /// Of the latest run that any target of this name has had. It reads the log from its end.
    pub fn last_bundle_of(&self, name: &str) -> Result<Option<Digest>> {
        let mut end = self.store.log_size()?;
        while let Some(index) = self.store.last_entry_holding("target.sealed", 0..end)? {
            if let Event::Target(event) = Event::of(&self.store.entry(index)?)?
                && let Act::Sealed { bundle, .. } = event.act
                && event.target == name
            {
                return Ok(Some(bundle));
            }
            end = index;
        }
        Ok(None)
    }

    /// The file appears whole or not at all.
    pub fn write_bundle(&self, bundle: Digest, file: &Path) -> Result<()> {
        if fs::metadata(file).is_ok_and(|found| !found.is_file()) {
            let sink = File::options().write(true).open(file).at(file)?;
            return self.store.export_bundle(bundle, BufWriter::new(sink)).at(file);
        }
        let whole = WholeFile::private(file).at(file)?;
        whole.fill(|sink| self.store.export_bundle(bundle, BufWriter::new(sink))).at(file)
    }

    /// Has its supervisor catch up with the log, and with any command whose caller has died.
    pub(super) fn settled(&self, name: &str) -> Result<(Target, Option<Survey>)> {
        let target = self.current(name)?;
        let is_asked = target.is_running && !self.is_starting(&target)?;
        let survey =
            match is_asked.then(|| self.ask(&target, &Request::Check)).transpose()?.flatten() {
                Some((Answer::Surveyed(survey), _)) => Some(survey),
                _ => None,
            };
        Ok((self.current(name)?, survey))
    }

    /// Waits for one that is still starting, which would not otherwise learn of the change.
    fn tell_supervisor(&self, target: &Target) -> Result<Target> {
        target.is_running.then(|| self.ask(target, &Request::Check)).transpose()?;
        self.current(&target.name)
    }

    fn end_run(&self, handle: &Handle, by: EndedBy) -> Result<(Lock, Target)> {
        let mut handle = handle.clone();
        loop {
            let lock = self.lock()?;
            let target = self.target(&handle)?;
            if !target.is_running {
                return Ok((lock, target));
            }
            drop(lock);
            self.ask(&target, &Request::End(by))?;
            crash::point("after a run was ended");
            handle.revision = None;
        }
    }

    /// Its run, if it had one, is sealed. `admit` sees the new inputs, and can refuse before the old files go.
    pub(super) fn next_generation(
        &self,
        lock: &Lock,
        old: Target,
        admit: impl FnOnce(&TreeReader) -> Result<()>,
    ) -> Result<Target> {
        let spec = self.compile(old.template.as_deref(), &old.settings)?;
        let generation =
            Box::new(self.plan_generation(lock, Some(&old), spec, self.workspace_of(&old)?)?);
        admit(&TreeReader::new(&self.store, generation.inputs))?;
        self.commit(lock, [old.event(Act::Reset { generation })])?;
        self.drop_with_files(lock, &old.folder()).at(self.state_path.join(old.folder()))?;
        self.current(&old.name)
    }

    /// Inputs are taken anew from the workspace, for as long as that is open.
    fn plan_generation(
        &self,
        lock: &Lock,
        old: Option<&Target>,
        mut spec: Spec,
        workspace: Option<Workspace>,
    ) -> Result<Generation> {
        let (before, empty) = (old.map(|old| &old.generation), Tree::empty_digest());
        // What is hidden from an agent's workspace must not show in its target.
        let hidden = workspace.as_ref().map(|it| &it.base.hide).or(before.map(|it| &it.spec.hide));
        spec.hide.extend(hidden.into_iter().flatten().cloned());
        let head = match workspace {
            _ if spec.inputs.is_empty() => empty,
            Some(workspace) => self.catch_up(lock, workspace, None)?.head,
            None => before.map_or(empty, |before| before.inputs_from),
        };
        let same =
            before.filter(|before| before.inputs_from == head && before.spec.inputs == spec.inputs);
        let inputs =
            same.map_or_else(|| self.project_inputs(head, &spec.inputs), |same| Ok(same.inputs))?;
        let run = old.and_then(|old| Some(old.run_by_id(&self.store, old.run?))).transpose()?;
        Ok(Generation {
            number: before.map_or(1, |before| before.number + 1),
            id: new_id(),
            spec,
            inputs,
            inputs_from: head,
            inputs_before: before.map(|before| before.inputs),
            incident: run.and_then(|run| Some(run.fatal_incident()?.entry)),
        })
    }

    fn project_inputs(&self, head: Digest, inputs: &[Input]) -> Result<Digest> {
        let reader = TreeReader::new(&self.store, head);
        for Input { path, digest } in inputs {
            let node = reader.node(path)?.filter(|node| node.class.is_source());
            let Some(found) =
                node.map(|node| node.digest).or(path.bytes().is_empty().then_some(head))
            else {
                let hint = "An input is a source file or folder. Push anything else, such as a build's output.";
                return Err(Error::refused(format!("the workspace has no input `{path}`"), hint));
            };
            if let Some(pinned) = digest.filter(|&pinned| pinned != found) {
                return Err(Error::refused(
                    format!("the input `{path}` is {found}, and not {pinned}"),
                    "",
                ));
            }
        }
        let mut wanted =
            self.store.compare(Tree::empty_digest(), head, |node| node.class.is_source())?;
        wanted.retain(|it| {
            inputs
                .iter()
                .any(|input| it.path.starts_with(&input.path) || input.path.starts_with(&it.path))
        });
        Ok(self.store.stage(|tx| tx.edit_tree(Tree::empty_digest(), &wanted))?)
    }

    pub(super) fn workspace_of(&self, target: &Target) -> Result<Option<Workspace>> {
        self.open_workspace(&target.workspace)
    }

    /// Removes the folders of generations that have passed.
    pub(crate) fn prune_targets(&self, _: &Lock) -> Result<()> {
        let Some(all) = if_present(self.state.folder(TARGETS))? else { return Ok(()) };
        let kept: HashSet<OsString> =
            self.targets()?.into_iter().map(|target| target.generation.id.into()).collect();
        let mut passed = all.list()?.into_iter().filter(|(id, _)| !kept.contains(id));
        passed.try_for_each(|(id, _)| {
            all.remove_all(&id).at(Raw::new(self.state_path.join(TARGETS).join(&id)))
        })
    }
}

fn after(lease: Duration) -> Timestamp {
    Timestamp::now().checked_add(lease).unwrap_or(Timestamp::MAX)
}
