//! A person's answer to a request, and carrying out what lies beyond a workspace.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Action, Approval, Grant, Origin, Standing, Verdict,
    call::is_refusal,
    effect::{APPLY, PUBLISH},
    grant::WORKTREE,
    plan::refusal,
};
use crate::{Error, Event, Project, Result, Selection, lock::Lock};

/// Less, or more lasting, than was asked for.
#[derive(Clone, Debug, Default)]
pub struct Narrowing {
    /// Of an apply, only these. Relative to the current folder.
    pub paths: Vec<PathBuf>,
    /// In place of the grant that was asked for, and within it.
    pub grant: Option<Grant>,
    pub expires: Option<Timestamp>,
    /// Also let this workspace do the same from now on, without asking.
    pub always: bool,
}

pub struct Decided {
    pub approval: Approval,
    /// What the agent will be told. `None` if it is the agent's to carry out.
    pub result: Option<Value>,
}

impl Project {
    /// Approves once, and carries it out at once if it lies beyond the workspace.
    pub fn approve(&self, id: u64, narrowing: Narrowing) -> Result<Decided> {
        let lock = self.lock()?;
        let mut approval = self.pending_approval(&lock, id)?;
        let (workspace, name) = (approval.packet.workspace.clone(), approval.packet.name.clone());
        let (action, standing) = narrow(&approval.packet.action, &narrowing)?;
        if let Action::Apply { binding, .. } = action {
            if let Some(reason) = self.why_stale(&lock, &name, binding)? {
                self.commit(&lock, [approval.verdict(Verdict::Stale { reason: reason.clone() })])?;
                let result = refusal(format!("request {id} is void: {reason}"));
                return Ok(Decided { approval, result: Some(result) });
            }
            // A mistyped path must not use the approval up.
            self.review_locked(
                &lock,
                &Selection { workspace: Some(name.clone()), paths: narrowing.paths.clone() },
            )?;
        }
        let paths = narrowing.paths.iter().map(|path| path.display().to_string());
        let narrowed_to = paths.chain(narrowing.grant.iter().map(Grant::to_string)).collect();
        let standing = standing.map(|grant| Event::Granted {
            workspace: workspace.clone(),
            name,
            grant,
            by: None,
        });
        let entries = self.commit(
            &lock,
            [approval.verdict(Verdict::Approved { narrowed_to })].into_iter().chain(standing),
        )?;
        approval.decided = Some(entries[0].index);
        if matches!(action, Action::Call { .. }) {
            return Ok(Decided { approval, result: None });
        }
        let by = approval.packet.by.because_of(approval.decided);
        let result = match self.carry_out_action(&lock, &workspace, &action, &narrowing.paths, &by)
        {
            Err(error) if is_refusal(&error) => refusal(error.told()),
            result => result?,
        };
        let stored = self.store.stage(|tx| tx.put(result.to_string().as_bytes()))?;
        self.commit(&lock, [approval.verdict(Verdict::CarriedOut { result: stored })])?;
        Ok(Decided { approval, result: Some(result) })
    }

    pub fn deny(&self, id: u64, reason: &str) -> Result<Approval> {
        self.answer_request(id, Verdict::Denied { reason: reason.into() })
    }

    /// Puts the deadline this far from now.
    pub fn defer(&self, id: u64, wait: Duration) -> Result<Approval> {
        let deadline = Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX);
        self.answer_request(id, Verdict::Deferred { deadline })
    }

    pub(super) fn carry_out_action(
        &self,
        lock: &Lock,
        workspace: &str,
        action: &Action,
        paths: &[PathBuf],
        by: &Origin,
    ) -> Result<Value> {
        let name = self.workspace_by_id(workspace)?.name;
        match action {
            Action::Apply { head, .. } => {
                let selection = Selection { workspace: Some(name), paths: paths.to_vec() };
                let applied = self.apply_locked(lock, &selection, Some(*head), Some(by))?;
                let (changes, branches, stale, withheld) =
                    applied.map_or_default(|it| (it.changes, it.branches, it.stale, it.withheld));
                let applied: Vec<_> = changes
                    .iter()
                    .map(|change| json!({"path": change.path, "kind": change.kind}))
                    .collect();
                Ok(
                    json!({"ok": true, "status": "applied", "applied": applied, "branches": branches, "stale": stale, "not_carried": withheld}),
                )
            }
            Action::Grant(grant) => {
                let event = Event::Granted {
                    workspace: workspace.into(),
                    name,
                    grant: grant.clone(),
                    by: Some(by.clone()),
                };
                self.commit(lock, [event])?;
                Ok(
                    json!({"ok": true, "status": "granted", "grant": grant.to_string(), "expires": grant.expires}),
                )
            }
            Action::Publish(tools) => {
                let published = self.publish_locked(lock, tools, Some(by))?;
                let tools: Vec<_> = published
                    .iter()
                    .map(|tool| json!({"name": tool.name, "version": tool.number}))
                    .collect();
                Ok(json!({"ok": true, "status": "published", "tools": tools}))
            }
            Action::Call { .. } => Err(Error::refused("that is the agent's to carry out", "")),
        }
    }

    fn answer_request(&self, id: u64, verdict: Verdict) -> Result<Approval> {
        let lock = self.lock()?;
        let approval = self.pending_approval(&lock, id)?;
        self.commit(&lock, [approval.verdict(verdict)])?;
        Ok(self.approval(id)?.unwrap_or(approval))
    }

    fn pending_approval(&self, lock: &Lock, id: u64) -> Result<Approval> {
        self.settle_deadlines(lock)?;
        let approval = self.approval(id)?.ok_or_else(|| {
            Error::refused(format!("there is no request {id}"), "`world inbox` lists them.")
        })?;
        let why = match &approval.standing {
            Standing::Pending => return Ok(approval),
            Standing::Approved | Standing::Used(_) => "it was approved already",
            Standing::Lapsed => "it expired",
            Standing::Refused(_, why) => why,
        };
        Err(Error::Denied(format!("request {id} is no longer open: {why}")))
    }

    fn why_stale(
        &self,
        lock: &Lock,
        workspace: &str,
        bound: world_core::Digest,
    ) -> Result<Option<String>> {
        match self.bind_apply(lock, workspace) {
            Ok((_, binding)) if binding == bound => Ok(None),
            Ok(_) => Ok(Some(
                "the workspace, or those files on the host, changed after it was made".into(),
            )),
            Err(error @ (Error::Conflicts(_) | Error::Denied(_))) => Ok(Some(error.told())),
            Err(error) => Err(error),
        }
    }
}

/// The action as it will be carried out, and any standing grant.
fn narrow(
    asked: &Action,
    Narrowing { paths, grant, expires, always }: &Narrowing,
) -> Result<(Action, Option<Grant>)> {
    let unfit = |what: &str| Err(Error::refused(format!("{what} does not fit this request"), ""));
    if !paths.is_empty() && !matches!(asked, Action::Apply { .. }) {
        return unfit("a list of paths");
    }
    let standing =
        |effect| always.then(|| Grant { expires: *expires, ..Grant::new(effect, WORKTREE, None) });
    match asked {
        Action::Grant(_) | Action::Call { .. } if *always => unfit("a standing approval"),
        Action::Grant(asked) => match grant.as_ref().unwrap_or(asked) {
            given if given.is_within(asked) => {
                Ok((Action::Grant(Grant { expires: *expires, ..given.clone() }), None))
            }
            given => Err(Error::refused(
                format!("{given} is not within {asked}"),
                "`world grant` gives any grant.",
            )),
        },
        _ if grant.is_some() => unfit("a grant"),
        _ if expires.is_some() && !always => unfit("a duration"),
        Action::Apply { .. } => Ok((asked.clone(), standing(APPLY))),
        Action::Publish(_) => Ok((asked.clone(), standing(PUBLISH))),
        Action::Call { .. } => Ok((asked.clone(), None)),
    }
}
