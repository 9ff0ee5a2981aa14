//! Changing the user's folder: `apply`, and `undo`, which is an apply of the opposite changes.

mod plan;
mod steps;

use std::{ffi::OsString, fmt, io};

use plan::{Merging, Plan};
pub(crate) use plan::{Present, look};
use serde::Serialize;
use steps::{Interference, Steps};
use world_core::{Digest, Raw};
use world_store::{Change, Class, Node};

use crate::{
    Branch, Error, Event, FileChange, Origin, Project, Result, Review, Selection, Stale, Workspace,
    event::Journal, lock::Lock, review::reviewable, workspace::CLOSED_KEPT,
};

/// Of so many conflicts, the host's side is traced to its entry.
const TRACED_MAX: usize = 100;

#[derive(Debug, Serialize)]
pub struct Conflict {
    pub path: Raw,
    pub reason: &'static str,
    /// The entry that wrote what the host has there, if World did.
    pub entry: Option<u64>,
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.reason)?;
        self.entry
            .map_or(Ok(()), |entry| write!(f, "; the host's version was written by entry {entry}"))
    }
}

pub struct Applied {
    pub workspace: Workspace,
    /// What changed on the host.
    pub changes: Vec<FileChange>,
    /// Files whose edits were merged with the host's.
    pub merged: Vec<Raw>,
    /// Folders that the workspace deleted, and that stay for what else the host has in them.
    pub kept: Vec<Raw>,
    pub withheld: Vec<(Raw, String)>,
    pub auto_run: Vec<(Raw, &'static str)>,
    /// New on the host, for the commits made inside.
    pub branches: Vec<Branch>,
    pub stale: Vec<Stale>,
    /// Whether nothing was left to apply, so that the workspace is gone from the list.
    pub closed: bool,
}

pub struct Undone {
    /// It is open again.
    pub workspace: Workspace,
    /// What changed on the host, or `None` if a discard was undone.
    pub changes: Option<Vec<FileChange>>,
    pub kept: Vec<Raw>,
    /// Branches of the apply that have since been moved or checked out, and so stay.
    pub kept_branches: Vec<Branch>,
}

impl Undone {
    pub fn what(&self) -> &'static str {
        if self.changes.is_some() { "apply" } else { "discard" }
    }
}

impl Project {
    /// Changes all that is selected or nothing. `None` if no workspace was named and there is none.
    pub fn apply(&self, selection: &Selection) -> Result<Option<Applied>> {
        self.pass_checks(selection)?;
        self.apply_locked(&self.lock()?, selection, None, None)
    }

    pub(crate) fn pass_checks(&self, selection: &Selection) -> Result<()> {
        if let Some(workspace) = self.find_workspace(selection.workspace.as_deref())?
            && let Some(failed) = self
                .check_goal(Some(&workspace.name))?
                .into_iter()
                .find(|check| check.passed != Some(true))
        {
            return Err(Error::Denied(format!(
                "the goal's check `{}` failed, so nothing was applied; `world show {}` has its output",
                failed.check, failed.entry
            )));
        }
        Ok(())
    }

    /// What an apply of the whole workspace would carry, and a digest of every step that it would take.
    pub(crate) fn bind_apply(&self, lock: &Lock, name: &str) -> Result<(Review, Digest)> {
        let selection = Selection { workspace: Some(name.into()), paths: Vec::new() };
        let mut review = self
            .review_locked(lock, &selection)?
            .ok_or_else(|| Error::refused("its workspace is closed", ""))?;
        self.hold_to_goal(&review.workspace, &review.changes)?;
        review.branches =
            self.new_branches(lock, &review.workspace, false, &mut review.withheld)?;
        let timeless = |node: Option<Node>| {
            node.map(|node| (node.kind, node.mode, (!node.is_folder()).then_some(node.digest)))
        };
        let steps = self
            .plan_apply(&review.changes)?
            .steps
            .into_iter()
            .map(|step| (step.path, timeless(step.before), timeless(step.after)));
        let bound = serde_json::to_vec(&(steps.collect::<Vec<_>>(), &review.branches))
            .map_err(io::Error::from)?;
        Ok((review, Digest::of(bound)))
    }

    fn plan_apply(&self, changes: &[Change]) -> Result<Plan> {
        let mut planned = self.plan(changes, Merging::Allowed);
        if let Err(Error::Conflicts(conflicts)) = &mut planned {
            for conflict in conflicts.iter_mut().take(TRACED_MAX) {
                conflict.entry = self.host_writer(&conflict.path)?;
            }
        }
        planned
    }

    /// With `allowed`, it applies those files or nothing. An agent's apply leaves its workspace open.
    pub(crate) fn apply_locked(
        &self,
        lock: &Lock,
        selection: &Selection,
        allowed: Option<Digest>,
        agent: Option<&Origin>,
    ) -> Result<Option<Applied>> {
        let Some(mut review) = self.review_locked(lock, selection)? else { return Ok(None) };
        let workspace = review.workspace;
        if let Some(allowed) = allowed
            && !self.source_changes(allowed, workspace.head)?.is_empty()
        {
            return Err(Error::Denied(
                "the workspace changed meanwhile, so nothing was applied".into(),
            ));
        }
        self.hold_to_goal(&workspace, &review.changes)?;
        let Plan { steps, merged, kept } = self.plan_apply(&review.changes)?;
        let stale = self.stale_reads(&workspace)?;
        let changes = listed(&steps);
        let whole = selection.paths.is_empty();
        let branches = if whole {
            self.new_branches(lock, &workspace, true, &mut review.withheld)?
        } else {
            Vec::new()
        };
        self.check_branches(&workspace, &branches)?;
        if whole {
            let reason = "git tracks files there that were ignored at the fork; apply them by name";
            let mut tracked = self.tracked_though_ignored(lock, &workspace)?;
            tracked.retain(|path| review.withheld.iter().all(|(named, _)| named != path));
            review.withheld.extend(tracked.into_iter().map(|path| (path, reason.into())));
        }
        // A workspace stays if it holds only a build, say, or anything that had to be withheld.
        let has_work = !review.changes.is_empty() || !branches.is_empty();
        let closed = whole
            && has_work
            && agent.is_none()
            && review.withheld.is_empty()
            && !self.is_live(&workspace)?;
        if has_work {
            let agreed = self.store.stage(|tx| tx.edit_tree(workspace.agreed, &review.changes))?;
            let (id, name, paths) =
                (workspace.id.clone(), workspace.name.clone(), changes.len() as u64);
            let finished = |started| Event::ApplyFinished {
                workspace: id,
                name,
                started,
                paths,
                agreed,
                closed,
            };
            self.change_host(
                lock,
                Journal {
                    by: agent.cloned(),
                    ..self.write_journal(&workspace, &steps, &branches)?
                },
                &steps,
                false,
                finished,
            )?;
            self.prune_layers(lock, CLOSED_KEPT)?;
        }
        Ok(Some(Applied {
            workspace,
            changes,
            merged,
            kept,
            withheld: review.withheld,
            auto_run: review.auto_run,
            branches,
            stale,
            closed,
        }))
    }

    /// Reverses the latest apply or discard that still stands. `None` if there is none.
    pub fn undo(&self) -> Result<Option<Undone>> {
        self.undo_entry(None)
    }

    /// With an entry, it reverses that apply or discard, or nothing.
    pub fn undo_entry(&self, meant: Option<u64>) -> Result<Option<Undone>> {
        let lock = self.lock()?;
        let Some(last) = self.undoable(1)?.pop() else { return Ok(None) };
        if let Some(meant) = meant.filter(|&meant| meant != last.index) {
            return Err(Error::Stale(format!(
                "entry {meant} is no longer the latest apply or discard, so nothing was undone"
            )));
        }
        let id = &last.workspace.id;
        let still_open = self.open_workspace(id)?;
        let name = still_open
            .map_or_else(|| self.free_name(&last.workspace.name), |workspace| Ok(workspace.name))?;
        let finished = |started| Event::UndoFinished {
            workspace: id.clone(),
            name,
            started,
            undone: last.index,
        };
        let (changes, kept, kept_branches) = match &last.journal {
            Some(journal) => {
                let Plan { steps, kept, .. } =
                    self.plan(&reversed(self.steps_of(journal)?), Merging::Refused)?;
                let journal = self.write_journal(&last.workspace, &steps, &journal.branches)?;
                let kept_branches = self
                    .change_host(&lock, journal, &steps, true, |started| finished(Some(started)))?;
                (Some(listed(&steps)), kept, kept_branches)
            }
            None => self.commit(&lock, [finished(None)]).map(|_| Default::default())?,
        };
        Ok(Some(Undone { workspace: self.workspace_by_id(id)?, changes, kept, kept_branches }))
    }

    /// Returns the branches that could not be removed.
    fn change_host(
        &self,
        lock: &Lock,
        journal: Journal,
        steps: &[Change],
        undoing: bool,
        finish: impl FnOnce(u64) -> Event,
    ) -> Result<Vec<Branch>> {
        let start = if undoing { Event::UndoStarted } else { Event::ApplyStarted };
        let started = self.commit(lock, [start(journal.clone())])?[0].index;
        let host = self.host()?;
        let taken = Steps::new(&self.store, &host, steps, started).take(Interference::Fail);
        let branched = taken.and_then(|_| self.set_branches(&journal.branches, !undoing));
        let error =
            match branched.and_then(|kept| self.commit(lock, [finish(started)]).map(|_| kept)) {
                Ok(kept) => return Ok(kept),
                Err(error) => error,
            };
        Err(match (self.roll_back(lock, started, &journal, undoing, &error.to_string()), error) {
            (Ok(_), conflicts @ Error::Conflicts(_)) => conflicts,
            (Ok(_), error) => Error::refused(
                format!("{error}; nothing was changed"),
                error.hint().unwrap_or_default(),
            ),
            (Err(second), error) => Error::refused(
                format!("{error}; rolling back failed too: {second}"),
                "Mend that, and the next World command finishes the rollback.",
            ),
        })
    }

    /// Takes back as much of an unfinished change as was made. Returns the paths that someone has edited since.
    pub(crate) fn roll_back(
        &self,
        lock: &Lock,
        started: u64,
        journal: &Journal,
        undoing: bool,
        cause: &str,
    ) -> Result<Vec<Raw>> {
        let (steps, host) = (reversed(self.steps_of(journal)?), self.host()?);
        let edited_since =
            Steps::new(&self.store, &host, &steps, started).take(Interference::Leave)?;
        self.set_branches(&journal.branches, undoing)?;
        self.commit(
            lock,
            [Event::RolledBack {
                started,
                cause: cause.to_owned(),
                edited_since: edited_since.clone(),
            }],
        )?;
        Ok(edited_since)
    }

    fn write_journal(
        &self,
        workspace: &Workspace,
        steps: &[Change],
        branches: &[Branch],
    ) -> Result<Journal> {
        let nodes = steps
            .iter()
            .flat_map(|step| [step.before, step.after])
            .flatten()
            .filter(|node| !node.is_folder());
        let contents: std::collections::BTreeMap<OsString, Node> = nodes
            .map(|node| {
                (node.digest.hex().into(), Node { class: Class::Source, mtime_ns: 0, ..node })
            })
            .collect();
        let (steps, contents) = self.store.stage(|tx| -> Result<(Digest, Digest)> {
            let steps = tx.put(&serde_json::to_vec(steps).map_err(io::Error::from)?)?;
            Ok((steps, tx.put_tree(contents.iter().map(|(name, node)| (name.as_os_str(), node)))?))
        })?;
        Ok(Journal {
            workspace: workspace.id.clone(),
            name: workspace.name.clone(),
            steps,
            contents,
            branches: branches.to_vec(),
            by: None,
        })
    }

    fn steps_of(&self, journal: &Journal) -> Result<Vec<Change>> {
        Ok(serde_json::from_slice(&self.store.get(journal.steps)?).map_err(io::Error::from)?)
    }
}

fn reversed(steps: Vec<Change>) -> Vec<Change> {
    steps
        .into_iter()
        .map(|step| Change { before: step.after, after: step.before, path: step.path })
        .collect()
}

fn listed(steps: &[Change]) -> Vec<FileChange> {
    let real = steps.iter().filter(|step| !Node::same(step.before.as_ref(), step.after.as_ref()));
    reviewable(real.cloned().collect()).iter().map(FileChange::from).collect()
}
