//! What the log holds of a call, and the rows that follow from the broker's entries.

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};
use world_store::{Entry, Store, Transaction};

use super::{
    approval, knowledge,
    ledger::{Authority, Charge, Denial},
};
use crate::{Event, Result, event::Files, tools};

const AUTHORITY: &str = "authority";

/// On whose behalf an entry was made. An entry without one is the owner's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub agent: String,
    /// Shared by all the entries that one call leads to.
    pub correlation_id: String,
    /// The index of the entry that led to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<u64>,
}

/// A call's intent, or its outcome, which repeats the intent so that it can be read alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub workspace: String,
    pub name: String,
    #[serde(flatten)]
    pub by: Origin,
    pub tool: String,
    /// The tool's descriptor and source. `None` if there is no such tool.
    pub version: Option<Digest>,
    pub input: Digest,
    /// `None` if the call was refused before it was planned.
    pub plan: Option<Digest>,
    pub effects: Vec<EffectRecord>,
    /// The answer, less its `world` field. `None` in an intent, and if the call was lost.
    pub output: Option<Digest>,
    /// In an outcome, the index of its intent. A call that changed nothing has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The entry of the goal under which it was made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub goal: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<Files>,
    /// What the agent learned of files by it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seen: Vec<Seen>,
    /// Whether a known secret was masked in its objects.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EffectRecord {
    pub id: String,
    pub effect: String,
    pub scope: String,
    pub cost: u64,
    pub status: Status,
    /// What its handler answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Digest>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denial: Option<Denial>,
    /// The request that holds it, or by which it was decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Failed,
    Denied,
    /// It waits for a person.
    Held,
    /// Not run, because another effect of the plan was not, or failed.
    Skipped,
    /// Its intent is logged and its outcome is not. It may have happened.
    Indeterminate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub path: Raw,
    /// `None` if there was no such file.
    pub content: Option<Digest>,
    /// Whether the agent was shown it, and did not write it.
    pub read: bool,
}

impl Origin {
    pub fn because_of(&self, entry: Option<u64>) -> Self {
        Self { causation_id: entry.or(self.causation_id), ..self.clone() }
    }
}

impl Call {
    /// A call whose process died is closed with its intent named, and with no answer.
    pub fn receipt(&self) -> &'static str {
        match (self.output, self.started) {
            (Some(_), _) => "resolved",
            (None, Some(_)) => "indeterminate",
            (None, None) => "running",
        }
    }

    /// What `world forget` erases of it.
    pub fn payloads(&self) -> Vec<Digest> {
        let results = self.effects.iter().filter_map(|effect| effect.result);
        let mut all: Vec<_> =
            [self.input].into_iter().chain(self.plan).chain(results).chain(self.output).collect();
        all.dedup();
        all
    }

    /// An idempotency key is bound only by a call that did something, so a denied one can be retried.
    fn took_effect(&self) -> bool {
        self.effects.iter().all(|effect| !matches!(effect.status, Status::Denied | Status::Held))
    }
}

pub fn authority(store: &Store, workspace: &str) -> Result<Authority> {
    Ok(store.row(AUTHORITY, workspace)?.unwrap_or_default())
}

/// The latest entry of the call that bears this idempotency key.
pub fn keyed(store: &Store, workspace: &str, key: &str) -> Result<Option<u64>> {
    Ok(store.row(&format!("keys/{workspace}"), key)?)
}

pub fn derive(tx: &Transaction, entry: &Entry, event: &Event) -> Result<()> {
    let index = entry.index;
    let change = |workspace: &str, body: &dyn Fn(&mut Authority)| -> Result<()> {
        let before = authority(tx, workspace)?;
        let mut after = before.clone();
        body(&mut after);
        Ok(if after == before { Ok(()) } else { tx.set_row(AUTHORITY, workspace, &after) }?)
    };
    match event {
        Event::Forked { workspace, from: Some(parent), .. } => {
            let inherited = authority(tx, parent)?;
            change(workspace, &|authority| authority.clone_from(&inherited))?
        }
        Event::Granted { workspace, grant, .. } => {
            change(workspace, &|authority| drop(authority.added.insert(index, grant.clone())))?
        }
        Event::Revoked { workspace, grants, .. } => change(workspace, &|authority| {
            authority.added.retain(|entry, _| !grants.contains(entry))
        })?,
        Event::GoalSet { workspace, goal, .. } => {
            change(workspace, &|authority| authority.goal = goal.clone().map(|goal| (index, goal)))?
        }
        Event::ApprovalRequested(packet) => change(&packet.workspace, &|authority| {
            packet.charges.iter().for_each(|charge| authority.debit(charge))
        })?,
        Event::RunFinished(end) => {
            if let Some((check, tree)) = &end.check {
                change(&end.workspace, &|authority| match end.exit_status {
                    Some(0) => drop(authority.passed.insert(check.clone(), (*tree, index))),
                    _ => drop(authority.passed.remove(check)),
                })?
            }
        }
        Event::CallStarted { call, .. } | Event::CallFinished(call) => {
            // The intent pays for all. The outcome gives back what was paid for effects that never began.
            for effect in call.effects.iter().filter(|effect| !effect.charges.is_empty()) {
                let book = match (call.started, effect.status) {
                    (None, _) => Authority::debit,
                    (Some(_), Status::Skipped) => Authority::refund,
                    (Some(_), _) => continue,
                };
                change(&call.workspace, &|authority| {
                    effect.charges.iter().for_each(|charge| book(authority, charge))
                })?;
            }
            if let Some(key) = call.key.as_ref().filter(|_| call.took_effect()) {
                tx.set_row(&format!("keys/{}", call.workspace), key, &index)?;
            }
            knowledge::learn(tx, index, call)?;
        }
        Event::Dropped { workspace, .. } => knowledge::outlive(tx, workspace)?,
        _ => {}
    }
    approval::derive(tx, entry, event)?;
    tools::derive(tx, entry, event)
}
