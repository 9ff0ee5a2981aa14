//! Naming, listing, forking and discarding workspaces.

use std::{collections::BTreeSet, path::Path};

use world_core::{Digest, Raw, diagnostic::nearest, escape};
use world_sandbox::files::if_present;

use crate::{
    Error, Event, Project, Result, Workspace,
    error::At,
    layers::{Layers, WORKSPACES},
    lock::Lock,
    project::new_id,
    recovery::count_owners,
    review::reviewable,
    state::Pending,
};

const NAME_LENGTH_MAX: usize = 64;
/// So many closed workspaces keep their folders. Undoing an older one rebuilds its source files alone.
pub(crate) const CLOSED_KEPT: u32 = 5;

pub struct Listed {
    pub workspace: Workspace,
    pub live: bool,
    pub command: Vec<Raw>,
    /// As last recorded, so a live workspace may have more.
    pub changes: usize,
}

impl Project {
    /// Latest first.
    pub fn workspaces(&self) -> Result<Vec<Listed>> {
        let listed = self.open_workspaces()?.into_iter().map(|workspace| {
            let changes = self.count_changes(&workspace)?;
            Ok(Listed {
                command: workspace.command.map_or_default(|command| self.arguments(command)),
                live: self.is_live(&workspace)?,
                changes,
                workspace,
            })
        });
        listed.collect()
    }

    /// A run's arguments, or none if they were forgotten or are damaged.
    pub fn arguments(&self, command: Digest) -> Vec<Raw> {
        self.store
            .get(command)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub fn has_workspace(&self, name: &str) -> Result<bool> {
        Ok(self.workspace_named(name)?.is_some())
    }

    /// Makes a workspace with the same base and all that `name` has written so far.
    pub fn fork(&self, name: &str, new_name: &str) -> Result<Workspace> {
        let lock = self.lock()?;
        self.check_free(new_name)?;
        let parent = self.catch_up(&lock, self.required_workspace(Some(name))?, None)?;
        let id = new_id();
        let layers = self.layers(&id)?;
        self.checked_layers(&lock, &parent)?
            .copy_into(&layers)
            .at(&layers.path)
            .inspect_err(|_| drop(self.prune_layers(&lock, CLOSED_KEPT)))?;
        let (workspace, name) = (id.clone(), new_name.to_owned());
        // A live parent may have written more between being recorded and being copied.
        let files = self
            .has_runs(&parent)?
            .then(|| self.record_files(&lock, &parent, &layers))
            .transpose()?;
        let captured =
            files.map(|files| Event::Captured { workspace: id.clone(), name: name.clone(), files });
        let revoked = self.not_inherited(&parent.id, (&id, &name))?;
        self.commit(
            &lock,
            [Event::Forked { workspace, name, base: parent.base, from: Some(parent.id), at: None }]
                .into_iter()
                .chain(captured)
                .chain(revoked),
        )?;
        self.workspace_by_id(&id)
    }

    /// A workspace of the project as it is now, in which nothing has run. `hide` is added to what `world.yaml` hides.
    pub(crate) fn fork_host(
        &self,
        lock: &Lock,
        name: Option<&str>,
        mut hide: BTreeSet<String>,
    ) -> Result<Workspace> {
        let name = self.name_for_new(name)?;
        self.check_free(&name)?;
        let (id, mut grew) = (new_id(), false);
        hide.extend(self.configured_policy()?.hide);
        let base = self.take_base(lock, &hide, &mut grew)?;
        self.new_layers(&id, base.project.mode)?;
        self.commit(
            lock,
            [Event::Forked { workspace: id.clone(), name, base, from: None, at: None }],
        )?;
        grew.then(|| self.prune_frozen(lock)).transpose()?;
        self.workspace_by_id(&id)
    }

    pub(crate) fn name_for_new(&self, wanted: Option<&str>) -> Result<String> {
        wanted.map_or_else(
            || self.free_name(&format!("w{}", self.store.log_size()?)),
            |name| Ok(name.into()),
        )
    }

    pub(crate) fn check_free(&self, name: &str) -> Result<()> {
        check_name(name)?;
        match self.has_workspace(name)? {
            true => Err(Error::refused(format!("there is already a workspace named `{name}`"), "")),
            false => Ok(()),
        }
    }

    pub fn discard(&self, name: Option<&str>) -> Result<Workspace> {
        let lock = self.lock()?;
        let workspace = self.required_workspace(name)?;
        if self.is_live(&workspace)? {
            return Err(Error::refused(
                format!("a command or an agent is still running in {}", workspace.name),
                "End it first. A server counts until 30 s after a token's last call, but `world --server URL discard` does not wait.",
            ));
        }
        self.commit(
            &lock,
            [Event::Discarded { workspace: workspace.id.clone(), name: workspace.name.clone() }],
        )?;
        self.prune_layers(&lock, CLOSED_KEPT)?;
        Ok(workspace)
    }

    pub fn workspace_named(&self, name: &str) -> Result<Option<Workspace>> {
        Ok(self.open_workspaces()?.into_iter().find(|workspace| workspace.name == name))
    }

    /// The named one, which must exist, or else the latest if there is any.
    pub(crate) fn find_workspace(&self, name: Option<&str>) -> Result<Option<Workspace>> {
        let all = self.open_workspaces()?;
        let found = all.iter().find(|workspace| name.is_none_or(|name| workspace.name == name));
        match (found, name) {
            (None, Some(name)) => {
                let near = nearest(name, all.iter().map(|workspace| workspace.name.as_str()));
                let hint = near.map_or("`world ls` lists the workspaces.".into(), |near| {
                    format!("Did you mean `{near}`?")
                });
                Err(Error::refused(
                    format!("there is no workspace named `{}`", escape::line(name)),
                    hint,
                ))
            }
            (found, _) => Ok(found.cloned()),
        }
    }

    pub(crate) fn required_workspace(&self, name: Option<&str>) -> Result<Workspace> {
        self.find_workspace(name)?.ok_or_else(|| {
            Error::refused("this project has no workspace", "`world run -- COMMAND` makes one.")
        })
    }

    /// `wanted`, or the first free name that begins with it.
    pub(crate) fn free_name(&self, wanted: &str) -> Result<String> {
        let taken = self.open_workspaces()?;
        let mut names =
            [wanted.to_owned()].into_iter().chain((2..).map(|number| format!("{wanted}-{number}")));
        Ok(names
            .find(|name| taken.iter().all(|workspace| workspace.name != *name))
            .unwrap_or_default())
    }

    pub(crate) fn count_changes(&self, workspace: &Workspace) -> Result<usize> {
        Ok(reviewable(self.source_changes(workspace.agreed, workspace.head)?).len())
    }

    /// Whether a command runs in it, or an agent is connected to it.
    pub fn is_live(&self, workspace: &Workspace) -> Result<bool> {
        let folder = if_present(self.state.folder(Path::new(WORKSPACES).join(&workspace.id)))?;
        Ok(self.has_runs(workspace)? || folder.map(|own| count_owners(&own)).transpose()? > Some(0))
    }

    pub(crate) fn has_runs(&self, workspace: &Workspace) -> Result<bool> {
        Ok(!self.runs_in(workspace)?.is_empty())
    }

    /// By their opening entries.
    pub(crate) fn runs_in(&self, Workspace { id, .. }: &Workspace) -> Result<Vec<u64>> {
        let own = self.pending()?.into_iter().filter_map(|pending| match pending {
            Pending::Run { started, workspace, .. } if workspace == *id => Some(started),
            _ => None,
        });
        Ok(own.collect())
    }

    /// Records what has been written since the last entry about this workspace, if anything can have been.
    pub(crate) fn catch_up(
        &self,
        lock: &Lock,
        workspace: Workspace,
        open: Option<&Layers>,
    ) -> Result<Workspace> {
        if !workspace.unrecorded && !self.has_runs(&workspace)? {
            return Ok(workspace);
        }
        let files = match open {
            Some(layers) => self.record_files(lock, &workspace, layers),
            None => self.record_files(lock, &workspace, &self.checked_layers(lock, &workspace)?),
        }?;
        if workspace.unrecorded
            || files.after != workspace.head
            || files.written != workspace.written
        {
            self.commit(
                lock,
                [Event::Captured { workspace: workspace.id.clone(), name: workspace.name, files }],
            )?;
        }
        self.workspace_by_id(&workspace.id)
    }
}

pub(crate) fn is_plain_name(name: &str) -> bool {
    name.len() <= NAME_LENGTH_MAX
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if is_plain_name(name) {
        return Ok(());
    }
    let hint = format!(
        "Use at most {NAME_LENGTH_MAX} letters, digits, `-`, `_` and `.`, beginning with a letter or digit."
    );
    Err(Error::refused(format!("`{}` cannot name a workspace", escape::line(name)), hint))
}
