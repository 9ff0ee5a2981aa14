//! A caller's workspaces, and what a person may do with them.

use std::{io::Write, path::PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use world_core::{Digest, Raw};

use super::Caller;
use crate::{
    Applied, Branch, Error, FileChange, Goal, Grant, Holdings, Project, Result, Review, Selection,
    Undone, Workspace, unified::Printer, words::notes,
};

const PATCH_BYTES_MAX: usize = 16 << 20;

#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: String,
    /// The entry that last changed its files.
    pub revision: u64,
    pub tree: Digest,
    pub changes: usize,
    pub live: bool,
    pub used_at: Timestamp,
    pub goal: Option<Goal>,
    /// The caller's, each with what is left of its budget.
    pub grants: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Changes {
    pub revision: u64,
    pub changes: Vec<FileChange>,
    pub patch: String,
    pub truncated: bool,
    pub withheld: Vec<(Raw, String)>,
    pub auto_run: Vec<(Raw, &'static str)>,
    pub branches: Vec<Branch>,
    /// Stands for the branches, when applying.
    pub commits: Digest,
    pub notes: Vec<String>,
}

impl Caller {
    /// Latest first.
    pub fn workspaces(&self) -> Result<Vec<Summary>> {
        let project = self.project()?;
        let all = match &self.token.bound {
            Some((id, _)) => project.open_workspace(id)?.into_iter().collect(),
            None => project.open_workspaces()?,
        };
        all.into_iter().map(|workspace| self.summarize(&project, workspace)).collect()
    }

    pub fn workspace(&self) -> Result<Summary> {
        let project = self.project()?;
        project
            .store
            .read(|| self.summarize(&project, project.bound_workspace(self.own_workspace()?)?))
    }

    pub fn changes(&self) -> Result<Changes> {
        let project = self.reader()?;
        let review = self.review(&project)?;
        let changes = review.changes();
        let (patch, truncated) = project.patch(&changes, PATCH_BYTES_MAX)?;
        Ok(Changes {
            revision: review.revision,
            changes: changes.iter().map(FileChange::from).collect(),
            patch,
            truncated,
            commits: Branch::digest_of(&review.branches),
            notes: notes::of_review(&review, true),
            withheld: review.withheld,
            auto_run: review.auto_run,
            branches: review.branches,
        })
    }

    /// Every change, byte for byte, for `git apply`. `open` gives the place to write it.
    pub fn exact_patch<W: Write>(&self, open: impl FnOnce() -> W) -> Result<()> {
        let project = self.reader()?;
        let changes = self.review(&project)?.changes();
        let mut printer = Printer { out: open(), color: false, raw: true, escaped: false };
        changes.iter().try_for_each(|change| project.print_change(&mut printer, change))?;
        Ok(printer.out.flush()?)
    }

    /// With a revision, it applies the files that the caller has seen, or nothing. That then goes for
    /// the commits too, which are none unless their [`Branch::digest_of`] is given.
    pub fn apply(
        &self,
        paths: Vec<PathBuf>,
        revision: Option<u64>,
        commits: Option<Digest>,
    ) -> Result<Option<Applied>> {
        let project = self.as_person()?;
        let selection = self.selection(&project, paths)?;
        project.pass_checks(&selection)?;
        self.let_go(|session| !session.has_jobs())?;
        let lock = project.lock()?;
        let workspace =
            project.catch_up(&lock, project.bound_workspace(self.own_workspace()?)?, None)?;
        project.check_revision(&workspace.id, revision)?;
        let commits = commits.or(revision.map(|_| Branch::digest_of(&[])));
        if let Some(shown) = commits.filter(|_| selection.paths.is_empty())
            && Branch::digest_of(&project.new_branches(
                &lock,
                &workspace,
                false,
                &mut Vec::new(),
            )?) != shown
        {
            return Err(Error::Stale(
                "the workspace has other commits than the ones that were named".into(),
            ));
        }
        project.apply_locked(&lock, &selection, revision.map(|_| workspace.head), None)
    }

    /// Ends the commands that this server runs in it.
    pub fn discard(&self, revision: Option<u64>) -> Result<Workspace> {
        let project = self.as_person()?;
        let workspace = project.catch_up(
            &project.lock()?,
            project.bound_workspace(self.own_workspace()?)?,
            None,
        )?;
        project.check_revision(&workspace.id, revision)?;
        self.let_go(|_| true)?;
        project.discard(Some(&workspace.name))
    }

    pub fn undo(&self) -> Result<Option<Undone>> {
        self.as_owner()?.undo()
    }

    fn review(&self, project: &Project) -> Result<Review> {
        let review = project.review(&self.selection(project, Vec::new())?)?;
        review.ok_or_else(|| super::sight::absent("workspace".into()))
    }

    /// An open session would keep the workspace from closing.
    fn let_go(&self, may_end: impl Fn(&crate::Session) -> bool) -> Result<()> {
        let own = self.own_workspace()?;
        self.service.end_sessions(|(_, workspace), session, _| workspace == own && may_end(session))
    }

    /// A remote caller's paths start at the project's top, wherever the server was started.
    fn selection(&self, project: &Project, paths: Vec<PathBuf>) -> Result<Selection> {
        let workspace = Some(project.bound_workspace(self.own_workspace()?)?.name);
        Ok(Selection {
            workspace,
            paths: paths.iter().map(|path| project.location.root.join(path)).collect(),
        })
    }

    fn summarize(&self, project: &Project, workspace: Workspace) -> Result<Summary> {
        let within = Self { workspace: Some(workspace.id.clone()), ..self.clone() };
        let Holdings { grants, goal, .. } =
            Holdings::of(workspace.name.clone(), &within.ledger(project)?);
        Ok(Summary {
            revision: project.revision(&workspace.id)?,
            tree: workspace.head,
            changes: project.count_changes(&workspace)?,
            live: project.is_live(&workspace)?,
            used_at: workspace.used_at,
            name: workspace.name,
            goal,
            grants: grants.iter().map(Grant::to_string).collect(),
        })
    }
}

impl Project {
    /// A token outlives its workspace, and must never come to mean another of the same name.
    pub(crate) fn bound_workspace(&self, id: &str) -> Result<Workspace> {
        self.open_workspace(id)?.ok_or_else(|| {
            Error::Denied("this token's workspace has been applied or discarded".into())
        })
    }

    /// The entry that last changed a workspace's files, or else its fork.
    pub fn revision(&self, workspace: &str) -> Result<u64> {
        let changed = crate::history::tree_at(&self.store, workspace, u64::MAX)?;
        changed.map_or_else(
            || Ok(crate::history::fork(&self.store, workspace)?.entry),
            |(entry, _)| Ok(entry),
        )
    }

    pub(crate) fn check_revision(&self, workspace: &str, expected: Option<u64>) -> Result<()> {
        match expected
            .map(|expected| self.revision(workspace).map(|present| (expected, present)))
            .transpose()?
        {
            Some((expected, present)) if expected != present => {
                Err(Error::Stale(format!("the workspace is at revision {present}, not {expected}")))
            }
            _ => Ok(()),
        }
    }
}
