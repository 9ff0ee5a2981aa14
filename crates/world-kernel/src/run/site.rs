//! Opening a workspace for commands: fork or continue it, and start or join its sandbox.

use std::{
    collections::BTreeSet,
    fs::File,
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use jiff::Timestamp;
use world_core::{Raw, locked};
use world_sandbox::{Prepared, Sandbox};
use world_store::Class;

use super::{live::LiveFolders, plan::Plan};
use crate::{
    Error, Event, Project, Result, Workspace,
    error::At,
    git::Repository,
    layers::Layers,
    lock::Lock,
    project::{new_id, put_json},
    recovery::{count_owners, run_lock_name},
    secrets::{Hidden, Known},
    state::Base,
};

/// A workspace as one run or one session has it open.
pub struct Site {
    pub id: String,
    pub name: String,
    pub layers: Layers,
    pub plan: Plan,
    pub known: Known,
    /// Names the lock by which others know that this process lives.
    pub owner: String,
    /// Whether the workspace goes if nothing is written in it.
    pub provisional: bool,
    pub(super) live: Mutex<LiveFolders>,
    /// Sources that the first command must find newer than the host's build.
    pub(super) stale: Mutex<Vec<Raw>>,
    froze_more: bool,
    _alive: File,
}

impl Project {
    /// Continues the workspace of that name, or makes one. The caller logs its fork, and then settles it.
    pub(crate) fn open_site(
        &self,
        lock: &Lock,
        prepared: Prepared,
        wanted: Option<&str>,
        mut plan: Plan,
    ) -> Result<(Site, Sandbox, Option<Event>)> {
        let existing = wanted.map(|name| self.workspace_named(name)).transpose()?.flatten();
        let (is_new, mut froze_more) = (existing.is_none(), false);
        let (id, name, base, layers) = match existing {
            Some(workspace) => {
                check_hidden(&workspace, &plan.policy.hide)?;
                let layers = self.checked_layers(lock, &workspace)?;
                (workspace.id, workspace.name, workspace.base, layers)
            }
            None => {
                let name = self.name_for_new(wanted)?;
                let (id, base) =
                    (new_id(), self.take_base(lock, &plan.policy.hide, &mut froze_more)?);
                let layers = self.new_layers(&id, base.project.mode)?;
                (id, name, base, layers)
            }
        };

        // What a workspace was forked without stays hidden in it.
        plan.policy.hide.clone_from(&base.hide);
        plan.view.hide(&plan.policy);
        let live = LiveFolders::survey(self, &id, &base, &layers, !is_new)?;
        let joined = (!is_new).then(|| self.join(&layers, &plan.view)).transpose()?.flatten();
        let sandbox = joined
            .map_or_else(|| self.build(lock, prepared, (&base, &layers), &plan.view, &live), Ok)?;

        self.overlook_hidden(&base, &layers, &plan.view)?;

        let known = match is_new {
            true => Known::gather(&self.host()?, &base.secret_files, &plan.given),
            false => self.known_secrets(Some(&base), &plan.given)?,
        };
        plan.lent.iter().for_each(|secret| known.add_lent(secret.as_bytes()));
        known
            .exchange_fingerprints(&layers.folder, plan.argv.iter().map(Raw::bytes))
            .at(&layers.path)?;
        let owner = new_id();
        let forked = is_new.then(|| Event::Forked {
            workspace: id.clone(),
            name: name.clone(),
            base,
            from: None,
            at: None,
        });
        let site = Site {
            _alive: layers.hold_run_lock(&owner).at(&layers.path)?,
            stale: live.stale_paths(self, lock)?.into(),
            live: live.into(),
            provisional: wanted.is_none(),
            id,
            name,
            layers,
            plan,
            known,
            owner,
            froze_more,
        };
        Ok((site, sandbox, forked))
    }

    /// Once the log names a new frozen copy, older ones can go.
    pub(crate) fn settle_site(&self, lock: &Lock, site: &Site) -> Result<()> {
        if site.froze_more { self.prune_frozen(lock) } else { Ok(()) }
    }

    /// Snapshots and freezes the project as it is now. Sets `grew` if that took a new layer.
    pub(crate) fn take_base(
        &self,
        lock: &Lock,
        hide: &BTreeSet<String>,
        grew: &mut bool,
    ) -> Result<Base> {
        let (root, taken_at) = (&self.location.root, Timestamp::now());
        let mut take = |path, class, hidden| {
            let snapshot = self.snapshot(lock, path, class, &hidden)?;
            *grew |= self.freeze(lock, snapshot.area.tree, snapshot.previous)?.is_new;
            Result::<_>::Ok(snapshot)
        };
        let project = take(root, Class::Source, Hidden::new(&self.location, hide))?;
        let outside = Repository::at(root)
            .map(|repository| repository.common_dir)
            .filter(|path| !path.starts_with(root));
        let git = outside
            .as_ref()
            .map(|path| take(path, Class::Git, Hidden::default()))
            .transpose()?
            .map(|snapshot| snapshot.area);
        let excludes = self.store.stage(|tx| put_json(tx, &project.excludes))?;
        Ok(Base {
            project: project.area,
            git,
            excludes,
            hide: hide.clone(),
            secret_files: project.secret_files,
            taken_at,
        })
    }
}

impl Site {
    /// Readable once the host has changed a large ignored folder.
    pub fn watch(&self) -> Option<Arc<OwnedFd>> {
        locked(&self.live).watch.clone()
    }

    pub fn is_alone(&self) -> Result<bool> {
        Ok(count_owners(&self.layers.folder)? == 1)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.layers.folder.remove(run_lock_name(&self.owner).as_ref());
    }
}

/// What was frozen and stored cannot be hidden afterwards.
fn check_hidden(workspace: &Workspace, hide: &BTreeSet<String>) -> Result<()> {
    hide.difference(&workspace.base.hide).next().map_or(Ok(()), |path| {
        let message =
            format!("{} was forked before `{}` was hidden", workspace.name, Raw::new(path));
        Err(Error::refused(message, "Apply or discard it, and start a new workspace."))
    })
}
