//! World's own errands in a workspace's sandbox, where it must read what it cannot trust.

use std::{io::Write, time::Duration};

use world_core::{Raw, escape};
use world_sandbox::{End, Guards, Job, Limits, Prepared, Sandbox, Streams};

use super::{live::LiveFolders, view::View};
use crate::{
    Error, Policy, Project, Result, Workspace, git::commits::failure, layers::Layers, lock::Lock,
};

const TIME_MAX: Duration = Duration::from_secs(300);

pub struct Inside<'a> {
    project: &'a Project,
    layers: Layers,
    view: View,
    /// Keeps the sandbox up between errands.
    held: Sandbox,
}

impl Project {
    pub(crate) fn enter(&self, lock: &Lock, workspace: &Workspace) -> Result<Inside<'_>> {
        let policy = Policy { hide: workspace.base.hide.clone(), ..Policy::default() };
        let (layers, mut view) = (
            self.checked_layers(lock, workspace)?,
            View::new(&self.location, &policy, self.git_config())?,
        );
        view.hide(&policy);
        let held = match self.join(&layers, &view)? {
            Some(sandbox) => sandbox,
            None => {
                let live =
                    LiveFolders::survey(self, &workspace.id, &workspace.base, &layers, false)?;
                self.build(lock, Prepared::launch()?, (&workspace.base, &layers), &view, &live)?
            }
        };
        held.await_built()?;
        Ok(Inside { project: self, layers, view, held })
    }
}

impl Inside<'_> {
    pub fn into_sandbox(self) -> Sandbox {
        self.held
    }

    /// Runs a shell script in the project's folder, with no network.
    pub fn script(
        &mut self,
        script: &str,
        arguments: impl Iterator<Item = Raw>,
        output: &mut (dyn Write + Send),
    ) -> Result<()> {
        let done = self.project.errand(&self.layers, &self.view, script, arguments, output);
        done.map_err(|error| failure(error.to_string()))
    }
}

impl Project {
    pub(crate) fn errand(
        &self,
        layers: &Layers,
        view: &View,
        script: &str,
        arguments: impl Iterator<Item = Raw>,
        output: &mut (dyn Write + Send),
    ) -> Result<()> {
        let job = Job {
            argv: ["/bin/sh", "-c", script, "sh"]
                .into_iter()
                .map(Raw::new)
                .chain(arguments)
                .collect(),
            env: view.env.clone().into_iter().collect(),
            cwd: Raw::new(&self.location.root),
            seeds: view.seeds.clone(),
            touch: Vec::new(),
        };
        let guards =
            Guards::new(&Limits { time: Some(TIME_MAX), ..Limits::default() }, &self.state)?;
        let sandbox =
            Sandbox::join(&layers.folder).ok_or_else(|| Error::refused("its sandbox ended", ""))?;
        let mut errors = [0; 1000];
        let outcome = sandbox.run(
            job,
            guards,
            Streams { inherit: false, output, errors: &mut &mut errors[..] },
            &mut (),
        )?;
        let said = errors.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii();
        if outcome.end == End::Exited(0) {
            Ok(())
        } else {
            Err(Error::refused(format!("the sandbox said: {}", escape::text(said)), ""))
        }
    }
}
