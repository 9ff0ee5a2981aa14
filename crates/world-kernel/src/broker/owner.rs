//! What the owner says of a workspace: its grants and its goal.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;
use world_core::escape;

use super::{
    Goal, Grant,
    effect::{APPLY, CONNECT, PUBLISH},
    ledger::Ledger,
    record,
};
use crate::{Error, Event, Project, Result, Workspace, lock::Lock, state::Base, tools};

const GRANTS_MAX: usize = 1000;
const GOAL_BYTES_MAX: usize = 64 << 10;

/// What an agent has in a workspace now. Each budget is what is left of it.
#[derive(Debug, Serialize)]
pub struct Holdings {
    pub workspace: String,
    pub grants: Vec<Grant>,
    pub goal: Option<Goal>,
    pub goal_budgets: Vec<Grant>,
    pub spent: std::collections::BTreeMap<String, u64>,
}

impl Project {
    /// Adds to what any session in the workspace holds, at once. The workspace is made if need be.
    pub fn grant(&self, name: &str, grants: &[Grant]) -> Result<Holdings> {
        self.check_grants(grants)?;
        let lock = self.lock()?;
        let Workspace { id, name, .. } = self.made_if_missing(&lock, Some(name))?;
        if record::authority(&self.store, &id)?.added.len() + grants.len() > GRANTS_MAX {
            return Err(Error::refused(
                format!("a workspace holds at most {GRANTS_MAX} added grants"),
                "Revoke some.",
            ));
        }
        let granted = |grant: &Grant| Event::Granted {
            workspace: id.clone(),
            name: name.clone(),
            grant: grant.clone(),
            by: None,
        };
        self.commit(&lock, grants.iter().map(granted))?;
        self.holdings(Some(&name))
    }

    /// Ends the added grants of an effect, or of one scope of it. Returns how many there were.
    pub fn revoke(&self, name: &str, wanted: &str) -> Result<usize> {
        let lock = self.lock()?;
        let Workspace { id, name, .. } = self.required_workspace(Some(name))?;
        let added = record::authority(&self.store, &id)?.added;
        // A path may come with or without a leading `./` or `/`.
        let plain = |grant: &Grant| grant.account().replacen("=/", "=", 1);
        let named_by = |text: &str| {
            let account = text.parse().ok().map(|grant| plain(&grant));
            let meant =
                added.iter().filter(|(_, it)| it.effect == wanted || Some(plain(it)) == account);
            Vec::from_iter(meant.map(|(&entry, _)| entry))
        };
        // What follows the last colon is a port before it is a budget.
        let grants = Some(named_by(&format!("{wanted}:0"))).filter(|it| !it.is_empty());
        let grants = grants.unwrap_or_else(|| named_by(wanted));
        let count = grants.len();
        if count == 0 {
            self.check_grants([&Grant::new(wanted.split('=').next().unwrap_or(wanted), "", None)])?;
        } else {
            self.commit(&lock, [Event::Revoked { workspace: id, name, grants }])?;
        }
        Ok(count)
    }

    /// Leave to go beyond a workspace without asking was given to that one, and not to its forks.
    pub(crate) fn not_inherited(
        &self,
        parent: &str,
        (id, name): (&str, &str),
    ) -> Result<Option<Event>> {
        let added = record::authority(&self.store, parent)?.added.into_iter();
        let beyond = added.filter(|(_, grant)| [APPLY, PUBLISH].contains(&&*grant.effect));
        let grants = Vec::from_iter(beyond.map(|(entry, _)| entry));
        Ok((!grants.is_empty()).then(|| Event::Revoked {
            workspace: id.into(),
            name: name.into(),
            grants,
        }))
    }

    /// `None` takes the goal away.
    pub fn set_goal(&self, name: Option<&str>, goal: Option<Goal>) -> Result<Holdings> {
        if let Some(goal) = &goal {
            self.check_grants(goal.budgets.iter().chain(&goal.ask))?;
            if serde_json::to_vec(goal).is_ok_and(|text| text.len() > GOAL_BYTES_MAX) {
                return Err(Error::refused("a goal takes at most 64 KiB", ""));
            }
        }
        let lock = self.lock()?;
        let Workspace { id, name, base, .. } = if goal.is_some() {
            self.made_if_missing(&lock, name)?
        } else {
            self.required_workspace(name)?
        };
        goal.iter().try_for_each(|goal| self.check_for_secrets(goal, &base))?;
        self.commit(&lock, [Event::GoalSet { workspace: id, name: name.clone(), goal }])?;
        self.holdings(Some(&name))
    }

    fn check_for_secrets(&self, goal: &Goal, base: &Base) -> Result<()> {
        let known = self.known_secrets(Some(base), &[])?;
        let holds_one = |text: &&String| known.is_in(text);
        goal.checks.iter().chain(&goal.protect).chain([&goal.text]).find(holds_one).map_or(Ok(()), |text| {
            let shown = escape::line(known.masked_text(text));
            Err(Error::refused(
                format!("`{shown}` holds a known secret, and a goal stays in the log for good"),
                "A check can read it from a variable that `sandbox.env` in world.yaml passes in.",
            ))
        })
    }

    /// For a session that brings no grants of its own.
    pub fn holdings(&self, name: Option<&str>) -> Result<Holdings> {
        let workspace = self.required_workspace(name)?;
        let grants = self.configured_policy()?.grants.unwrap_or_else(Grant::defaults);
        let authority = record::authority(&self.store, &workspace.id)?;
        Ok(Holdings::of(
            workspace.name,
            &Ledger { grants: &grants, authority, now: Timestamp::now() },
        ))
    }

    pub(crate) fn check_grants<'a>(
        &self,
        grants: impl IntoIterator<Item = &'a Grant>,
    ) -> Result<()> {
        let own = tools::access_effects(&self.store)?;
        let checked = grants
            .into_iter()
            .try_for_each(|grant| grant.check_effect(own.iter().map(String::as_str)));
        checked.map_err(|why| Error::refused(why, ""))
    }

    /// The hosts that were granted to the workspace without limit, which its checks and its owner's commands get too.
    /// Each comes with its entry.
    pub(crate) fn standing_hosts(&self, workspace: &str) -> Result<Vec<(u64, Grant)>> {
        let mut all = Vec::from_iter(record::authority(&self.store, workspace)?.added);
        all.retain(|(_, it)| {
            it.effect == CONNECT && it.budget.is_none() && it.is_live(Timestamp::now())
        });
        // Of those with one scope, the longest lasting is kept.
        all.sort_by_key(|(_, it)| {
            (it.scope.clone(), Reverse(it.expires.unwrap_or(Timestamp::MAX)))
        });
        all.dedup_by(|later, first| later.1.scope == first.1.scope);
        Ok(all)
    }

    pub(crate) fn made_if_missing(&self, lock: &Lock, name: Option<&str>) -> Result<Workspace> {
        let found =
            name.map_or_else(|| self.find_workspace(None), |name| self.workspace_named(name))?;
        found.map_or_else(|| self.fork_host(lock, name, Default::default()), Ok)
    }
}

impl Holdings {
    pub(crate) fn of(workspace: String, ledger: &Ledger) -> Self {
        Self {
            workspace,
            grants: ledger
                .held()
                .map(|(_, grant)| grant)
                .filter(|grant| grant.is_live(ledger.now))
                .collect(),
            goal: ledger.goal().cloned(),
            goal_budgets: ledger.caps().collect(),
            spent: ledger.authority.spent.clone(),
        }
    }
}
