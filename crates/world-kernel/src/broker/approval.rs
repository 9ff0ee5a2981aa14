//! A request to a person: what it holds, and what becomes of it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::Digest;
use world_store::{Entry, Store, Transaction};

use super::{Charge, Grant, Origin, Status};
use crate::{
    Event, Project, Result,
    lock::Lock,
    state::{key, required},
    tools::Vetted,
};

const APPROVALS: &str = "approvals";
/// Those that a deadline can still end.
const OPEN: &str = "open-approvals";
pub const PATIENCE_DEFAULT: Duration = Duration::from_secs(24 * 60 * 60);
pub const ESCALATIONS: u8 = 2;

/// All that a person needs in order to decide. Its id is the index of its entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Packet {
    pub workspace: String,
    pub name: String,
    #[serde(flatten)]
    pub by: Origin,
    pub tool: String,
    pub plan: Digest,
    /// The plan with the state that it is for. Only a call with the same one can use the approval.
    pub subject: Digest,
    pub action: Action,
    pub evidence: Vec<Evidence>,
    pub deadline: Timestamp,
    pub on_timeout: OnTimeout,
    /// For the interruption.
    pub charges: Vec<Charge>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// `binding` covers every step on the host, from what is there now.
    Apply {
        agreed: Digest,
        head: Digest,
        binding: Digest,
    },
    Grant(Grant),
    Publish(Vec<Vetted>),
    /// The goal asks that a person see these effects. The agent carries them out when it calls again.
    Call {
        effects: Vec<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub grade: Grade,
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<u64>,
}

/// Strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Grade {
    Proven,
    Tested,
    Attested,
    Claimed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnTimeout {
    #[default]
    Cancel,
    /// Waits as long again, twice, and then cancels.
    Escalate,
    /// Goes ahead only if the grants allow it without a person.
    IfGranted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approved {
        narrowed_to: Vec<String>,
    },
    Denied {
        reason: String,
    },
    Deferred {
        deadline: Timestamp,
    },
    Escalated {
        deadline: Timestamp,
    },
    Expired,
    /// The deadline passed under [`OnTimeout::IfGranted`].
    Lapsed,
    /// What it was bound to has changed.
    Stale {
        reason: String,
    },
    /// Follows an approval.
    CarriedOut {
        result: Digest,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Pending,
    Approved,
    Lapsed,
    /// Denied, expired or stale: a denial's code, and why.
    Refused(String, String),
    /// With its result, if the approval carried it out, and not the agent's own call.
    Used(Option<Digest>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub id: u64,
    pub requested: Timestamp,
    /// With the deadline as it is now.
    pub packet: Packet,
    pub standing: Standing,
    /// The entry that settled it.
    pub decided: Option<u64>,
    pub escalations: u8,
}

impl Evidence {
    pub fn new(grade: Grade, text: impl Into<String>) -> Self {
        Self { grade, text: text.into(), entry: None }
    }
}

impl Standing {
    pub fn word(&self) -> &str {
        match self {
            Self::Pending => "pending",
            Self::Approved | Self::Used(_) => "approved",
            Self::Refused(code, _) if code == "by-person" => "denied",
            Self::Refused(code, _) => code,
            Self::Lapsed => "expired",
        }
    }
}

impl Action {
    /// The authority that approving it uses or hands over.
    pub fn authority(&self) -> Vec<String> {
        match self {
            Self::Apply { .. } => vec!["change the project's real files, once".into()],
            Self::Grant(grant) => vec![grant.to_string()],
            Self::Publish(tools) => tools.iter().map(Vetted::authority).collect(),
            Self::Call { effects } => {
                effects.iter().map(|effect| format!("{effect}, once")).collect()
            }
        }
    }

    pub fn reversal(&self) -> &'static str {
        match self {
            Self::Apply { .. } => "`world undo` takes it back",
            Self::Grant(_) => {
                "`world grant --revoke` ends it, but cannot take back what was done under it"
            }
            Self::Publish(_) => "`world tool retire` withdraws it",
            Self::Call { .. } => "its changes to files stay in the workspace until you apply them",
        }
    }
}

impl Project {
    pub fn approval(&self, id: u64) -> Result<Option<Approval>> {
        Ok(self.store.row(APPROVALS, &key(id))?)
    }

    /// The requests that wait for a person, oldest first.
    pub fn inbox(&self) -> Result<Vec<Approval>> {
        self.worth_asking(self.settle_deadlines(&self.lock()?)?)
    }

    /// How many wait for a person. It takes no lock, and so never waits itself.
    pub fn waiting(&self) -> Result<usize> {
        let ids = self.store.rows::<u64>(OPEN, u32::MAX)?.into_iter();
        let open =
            ids.map(|id| required(&self.store, APPROVALS, &key(id))).collect::<Result<_>>()?;
        Ok(self.worth_asking(open)?.len())
    }

    /// A request to apply is void for as long as its workspace has other files.
    fn worth_asking(&self, open: Vec<Approval>) -> Result<Vec<Approval>> {
        let mut kept = Vec::new();
        for approval in open.into_iter().filter(|it| it.standing == Standing::Pending) {
            let is_void =
                match (&approval.packet.action, self.open_workspace(&approval.packet.workspace)?) {
                    (Action::Apply { head, .. }, Some(now)) => {
                        !self.source_changes(*head, now.head)?.is_empty()
                    }
                    _ => false,
                };
            kept.extend((!is_void).then_some(approval));
        }
        Ok(kept)
    }

    /// Logs what each passed deadline means, and returns the requests that are still open.
    pub(super) fn settle_deadlines(&self, lock: &Lock) -> Result<Vec<Approval>> {
        loop {
            let ids = self.store.rows::<u64>(OPEN, u32::MAX)?.into_iter().rev();
            let open = ids
                .map(|id| required(&self.store, APPROVALS, &key(id)))
                .collect::<Result<Vec<Approval>>>()?;
            let workspaces = self.open_workspaces()?;
            let is_gone = |approval: &Approval| {
                workspaces.iter().all(|open| open.id != approval.packet.workspace)
            };
            let due: Vec<_> = open
                .iter()
                .filter_map(|approval| {
                    let gone = is_gone(approval)
                        .then(|| Verdict::Stale { reason: "its workspace is closed".into() });
                    Some(
                        approval
                            .verdict(gone.or_else(|| approval.at(&self.store, Timestamp::now()))?),
                    )
                })
                .collect();
            if due.is_empty() {
                return Ok(open);
            }
            self.commit(lock, due)?;
        }
    }
}

impl Approval {
    pub(super) fn verdict(&self, verdict: Verdict) -> Event {
        let by = self.packet.by.because_of(self.decided.or(Some(self.id)));
        Event::ApprovalDecided { approval: self.id, name: self.packet.name.clone(), verdict, by }
    }

    /// Silence never approves.
    fn at(&self, store: &Store, now: Timestamp) -> Option<Verdict> {
        let Packet { deadline, on_timeout, .. } = self.packet;
        // The first deadline, since a person may have moved this one.
        let patience = || match Event::of(&store.entry(self.id).ok()?).ok()? {
            Event::ApprovalRequested(first) => Some(first.deadline.duration_since(self.requested)),
            _ => None,
        };
        (now >= deadline).then(|| match (on_timeout, &self.standing) {
            (OnTimeout::Escalate, Standing::Pending)
                if self.escalations < ESCALATIONS
                    && let Some(patience) = patience() =>
            {
                Verdict::Escalated {
                    deadline: deadline.saturating_add(patience).unwrap_or(deadline),
                }
            }
            (OnTimeout::IfGranted, Standing::Pending) => Verdict::Lapsed,
            _ => Verdict::Expired,
        })
    }
}

/// The request for this subject whose end the agent has not yet been told.
pub fn untold(store: &Store, workspace: &str, subject: Digest) -> Result<Option<Approval>> {
    let id = store.row(&format!("untold/{workspace}"), &subject.hex())?;
    id.map(|id| required(store, APPROVALS, &key(id))).transpose()
}

pub fn all_untold(store: &Store, workspace: &str) -> Result<Vec<Approval>> {
    let ids = store.rows(&format!("untold/{workspace}"), u32::MAX)?;
    ids.into_iter().map(|id| required(store, APPROVALS, &key(id))).collect()
}

pub fn any_untold(store: &Store, workspace: &str) -> Result<bool> {
    Ok(!store.rows::<u64>(&format!("untold/{workspace}"), 1)?.is_empty())
}

pub fn derive(tx: &Transaction, entry: &Entry, event: &Event) -> Result<()> {
    let load = |id: u64| required::<Approval>(tx, APPROVALS, &key(id));
    let save = |approval: Approval| {
        let waits_for_its_agent = approval.standing == Standing::Approved
            && matches!(approval.packet.action, Action::Call { .. });
        match approval.standing == Standing::Pending || waits_for_its_agent {
            true => tx.set_row(OPEN, &key(approval.id), &approval.id)?,
            false => tx.remove_row(OPEN, &key(approval.id))?,
        }
        tx.set_row(APPROVALS, &key(approval.id), &approval)
    };
    match event {
        Event::ApprovalRequested(packet) => {
            let (id, packet) = (entry.index, (**packet).clone());
            tx.set_row(&format!("untold/{}", packet.workspace), &packet.subject.hex(), &id)?;
            save(Approval {
                id,
                requested: entry.time,
                packet,
                standing: Standing::Pending,
                decided: None,
                escalations: 0,
            })?;
        }
        Event::ApprovalDecided { approval, verdict, .. } => {
            let mut approval = load(*approval)?;
            let refused = |code: &str, why: String| Standing::Refused(code.into(), why);
            approval.standing = match verdict.clone() {
                Verdict::Deferred { deadline } | Verdict::Escalated { deadline } => {
                    approval.packet.deadline = deadline;
                    approval.escalations += u8::from(matches!(verdict, Verdict::Escalated { .. }));
                    return Ok(save(approval)?);
                }
                Verdict::Approved { .. } => Standing::Approved,
                Verdict::Denied { reason } if reason.is_empty() => {
                    refused("by-person", "a person denied it".into())
                }
                Verdict::Denied { reason } => {
                    refused("by-person", format!("a person denied it: {reason}"))
                }
                Verdict::Expired => refused("expired", "it expired".into()),
                Verdict::Stale { reason } => refused("stale", reason),
                Verdict::Lapsed => Standing::Lapsed,
                Verdict::CarriedOut { result } => Standing::Used(Some(result)),
            };
            approval.decided.get_or_insert(entry.index);
            save(approval)?;
        }
        Event::CallStarted { call, .. } | Event::CallFinished(call) if call.started.is_none() => {
            let settled = call.effects.iter().filter(|effect| effect.status != Status::Held);
            for id in settled.filter_map(|effect| effect.approval) {
                let mut approval = load(id)?;
                tx.remove_row(
                    &format!("untold/{}", call.workspace),
                    &approval.packet.subject.hex(),
                )?;
                if matches!(approval.packet.action, Action::Call { .. })
                    && approval.standing == Standing::Approved
                {
                    approval.standing = Standing::Used(None);
                    save(approval)?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}
