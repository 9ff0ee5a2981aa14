//! A workspace's goal: what the work is for, what it may spend and touch, and what must pass before apply.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use world_core::Raw;
use world_store::{Change, TreeReader};

use super::{
    Bench, Cancel, Denial, Grant, JobOrder, OnTimeout, Origin, Revocable, SessionOptions,
    effect::{CONNECT, DELETE, WRITE},
    grant::Target,
    ledger::Need,
    record,
    session::Pool,
};
use crate::{
    Branch, Error, Project, Result, Workspace,
    capture::HOLDS_SECRET,
    history,
    review::{is_folder, reviewable},
    rules::Rules,
    words,
};

/// A check that changes files has passed on other files than those that are there, and so runs again.
const ROUNDS_MAX: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub text: String,
    /// Limits on top of whatever grants a session brings.
    pub budgets: Vec<Grant>,
    /// Patterns as in `.gitignore`.
    pub protect: Vec<String>,
    /// Shell lines.
    pub checks: Vec<String>,
    /// Effects that a person must see first, though they are granted. Their budgets mean nothing.
    pub ask: Vec<Grant>,
    pub approval_timeout: Option<Duration>,
    pub on_timeout: OnTimeout,
}

#[derive(Clone, Debug, Serialize)]
pub struct Checked {
    pub check: String,
    /// `None` while it runs.
    pub passed: Option<bool>,
    /// Its run's closing entry, or the opening one while it runs.
    pub entry: u64,
    /// Its run's opening entry.
    pub job: u64,
}

impl Goal {
    pub(super) fn forbids(&self, need: &Need) -> Option<Denial> {
        let Target::Path { path, is_folder } = &need.target else { return None };
        ([WRITE, DELETE].contains(&need.effect) && self.protected().cover(path, *is_folder))
            .then(|| Denial::outright("goal", format!("the goal protects {}", Raw::new(path))))
    }

    pub(super) fn asks_about(&self, need: &Need) -> bool {
        // Such a need does not say which paths it will touch.
        let is_unplaced = matches!(need.target, Target::Scope(_)) && need.effect != CONNECT;
        self.ask.iter().any(|gate| {
            gate.limits(need.effect, &need.target) || (is_unplaced && gate.effect == need.effect)
        })
    }

    /// Each effect with the paths at which the goal forbids, holds or limits it.
    pub(crate) fn watched(&self) -> Vec<(String, Rules)> {
        let scoped =
            self.ask.iter().chain(&self.budgets).map(|it| (it.effect.clone(), it.pattern()));
        let protected = [WRITE, DELETE].into_iter().filter(|_| !self.protect.is_empty());
        protected.map(|effect| (effect.into(), self.protected())).chain(scoped).collect()
    }

    pub(crate) fn protected(&self) -> Rules {
        Rules::typed(&self.protect.join("\n"))
    }
}

impl Project {
    /// Runs those of the goal's checks that have not passed on the files as they are, up to the first that fails.
    pub fn check_goal(&self, name: Option<&str>) -> Result<Vec<Checked>> {
        let workspace = self.required_workspace(name)?;
        if record::authority(&self.store, &workspace.id)?
            .goal
            .is_none_or(|(_, goal)| goal.checks.is_empty())
        {
            return Ok(Vec::new());
        }
        let workspace = self.catch_up(&self.lock()?, self.workspace_by_id(&workspace.id)?, None)?;
        let (passed, due) = self.standing_checks(&workspace)?;
        if due.is_empty() {
            return Ok(passed);
        }
        let pool = Pool::new(self.location.clone(), self.notify);
        let bench =
            Arc::new(Bench::open(self, pool, Some(workspace.name), &SessionOptions::default())?);
        let checked = self.run_checks(&bench, None, None, &Cancel::default())?;
        self.store.sync()?;
        Ok(checked)
    }

    pub(crate) fn run_checks(
        &self,
        bench: &Arc<Bench>,
        by: Option<&Origin>,
        patience: Option<Duration>,
        cancel: &Cancel,
    ) -> Result<Vec<Checked>> {
        let (since, mut runs) = (Instant::now(), 0);
        loop {
            let lock = self.lock()?;
            let workspace = self.catch_up(
                &lock,
                self.workspace_by_id(&bench.site.id)?,
                Some(&bench.site.layers),
            )?;
            let (mut all, due) = self.standing_checks(&workspace)?;
            let Some(check) = due.first().cloned() else { return Ok(all) };
            runs += 1;
            if runs > ROUNDS_MAX * (all.len() + due.len()) {
                let message = format!(
                    "the files of {} keep changing while `{check}` runs, so it proves nothing about them",
                    workspace.name
                );
                return Err(Error::refused(
                    message,
                    "`world diff --stat` lists them. End what writes them, or have git ignore them.",
                ));
            }
            let job = match bench.jobs().into_iter().find(|job| job.check.as_ref() == Some(&check))
            {
                Some(running) => {
                    drop(lock);
                    running
                }
                None => {
                    let (argv, cwd) =
                        (crate::effects::shell(&check), Raw::new(&self.location.root));
                    let (entries, grants): (_, Vec<_>) =
                        self.standing_hosts(&workspace.id)?.into_iter().unzip();
                    bench.start(
                        self,
                        lock,
                        JobOrder {
                            argv,
                            cwd,
                            timeout: Grant::time_left(&grants),
                            revocable: Revocable::new(&workspace.id, entries),
                            hosts: Grant::hosts(&grants),
                            by: by.cloned(),
                            check: Some(check.clone()),
                        },
                    )?
                }
            };
            job.wait(patience.map(|patience| patience.saturating_sub(since.elapsed())), cancel);
            let end = history::run_end(&self.store, job.id)?;
            let passed = end.as_ref().map(|(_, end)| end.exit_status == Some(0));
            if passed != Some(true) {
                all.push(Checked {
                    check,
                    passed,
                    entry: end.map_or(job.id, |(entry, _)| entry),
                    job: job.id,
                });
                return Ok(all);
            }
        }
    }

    /// The checks that have passed on these very files, and those that have not.
    pub fn standing_checks(&self, workspace: &Workspace) -> Result<(Vec<Checked>, Vec<String>)> {
        let (authority, mut passed, mut due) =
            (record::authority(&self.store, &workspace.id)?, Vec::new(), Vec::new());
        for check in authority.goal.into_iter().flat_map(|(_, goal)| goal.checks) {
            match authority.passed.get(&check) {
                Some(&(tree, entry)) if self.source_changes(tree, workspace.head)?.is_empty() => {
                    let job =
                        self.store.entry(entry)?.content.data["started"].as_u64().unwrap_or(entry);
                    passed.push(Checked { check, passed: Some(true), entry, job })
                }
                _ => due.push(check),
            }
        }
        Ok((passed, due))
    }

    /// Binds the owner's apply and an agent's alike.
    pub(crate) fn hold_to_goal(&self, workspace: &Workspace, changes: &[Change]) -> Result<()> {
        let (passed, due) = self.standing_checks(workspace)?;
        // A check has seen every file, and so proves nothing once a protected one has changed.
        match passed.is_empty() {
            true => self.check_protected_among(workspace, || Ok(changes.to_vec()))?,
            false => self.check_protected(workspace)?,
        }
        match due.first() {
            Some(check) => Err(Error::Denied(format!(
                "the goal's check `{check}` has not passed on the files as they are"
            ))),
            None => Ok(()),
        }
    }

    /// Says so, if the workspace has changed what its goal protects.
    pub fn breach(&self, name: Option<&str>) -> Result<Option<String>> {
        match self.check_protected(&self.required_workspace(name)?) {
            Err(Error::Denied(breach)) => Ok(Some(breach)),
            checked => checked.map(|()| None),
        }
    }

    /// A file that holds a secret is in no tree, but a check has seen it.
    pub(crate) fn check_protected(&self, workspace: &Workspace) -> Result<()> {
        let changes = || self.source_changes(workspace.agreed, workspace.head);
        self.check_protected_among(workspace, changes)?;
        self.refuse_breaches(workspace, &workspace.name, |protected| {
            let sources = workspace.written.withheld.iter().filter(|(_, why)| why == HOLDS_SECRET);
            let paths = sources.map(|(path, _)| path);
            Ok(paths.filter(|path| protected.cover(path, false)).cloned().collect())
        })
    }

    fn check_protected_among(
        &self,
        workspace: &Workspace,
        changes: impl FnOnce() -> Result<Vec<Change>>,
    ) -> Result<()> {
        self.refuse_breaches(workspace, &workspace.name, |protected| {
            let is_breach = |it: &Change| {
                protected.cover(&it.path, is_folder(it.before) || is_folder(it.after))
            };
            Ok(reviewable(changes()?).into_iter().filter(is_breach).map(|it| it.path).collect())
        })
    }

    /// A commit may change a file that was then put back. One that holds what the fork had changes nothing.
    pub(crate) fn check_branches(&self, workspace: &Workspace, branches: &[Branch]) -> Result<()> {
        let forked = TreeReader::new(&self.store, workspace.agreed);
        branches.iter().try_for_each(|branch| {
            let changer =
                format!("a commit or stash that would become {}", words::branch_name(branch));
            self.refuse_breaches(workspace, &changer, |protected| {
                self.changed_by(branch, &forked, |path| protected.cover(path, false))
            })
        })
    }

    fn refuse_breaches(
        &self,
        workspace: &Workspace,
        changer: &str,
        find: impl FnOnce(&Rules) -> Result<Vec<Raw>>,
    ) -> Result<()> {
        let goal = record::authority(&self.store, &workspace.id)?
            .goal
            .filter(|(_, goal)| !goal.protect.is_empty());
        let Some((_, goal)) = goal else { return Ok(()) };
        let breaches = Vec::from_iter(find(&goal.protected())?.iter().take(20).map(Raw::to_string));
        if breaches.is_empty() {
            return Ok(());
        }
        Err(Error::Denied(format!(
            "{changer} changes what its goal protects: {}",
            breaches.join(", ")
        )))
    }
}
