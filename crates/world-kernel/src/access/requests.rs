//! The requests that a caller may see, and a person's answer to one.

use std::time::Duration;

use super::{Caller, sight::absent};
use crate::{Approval, Decided, Narrowing, Reply, Result, Standing};

pub enum Decision {
    /// Its paths start at the project's top.
    Approve(Narrowing),
    Deny(String),
    Defer(Duration),
}

impl Caller {
    /// Those that wait, oldest first.
    pub fn approvals(&self) -> Result<Vec<Approval>> {
        let mut all = self.project()?.inbox()?;
        all.retain(|approval| self.may_know(approval));
        Ok(all)
    }

    pub fn approval(&self, id: u64) -> Result<Approval> {
        let project = self.project()?;
        let mut found = project.approval(id)?;
        if found.as_ref().is_some_and(|approval| approval.packet.deadline <= jiff::Timestamp::now())
        {
            found = project.inbox().and_then(|_| project.approval(id))?;
        }
        found
            .filter(|approval| self.may_know(approval))
            .ok_or_else(|| absent(format!("request {id}")))
    }

    pub fn decide(&self, id: u64, decision: Decision) -> Result<Decided> {
        let project = self.as_person()?;
        if self.approval(id)?.standing != Standing::Pending {
            return Err(crate::Error::Stale(format!("request {id} is no longer open")));
        }
        let result = match decision {
            Decision::Approve(mut narrowing) => {
                narrowing
                    .paths
                    .iter_mut()
                    .for_each(|path| *path = project.location.root.join(&path));
                project.approve(id, narrowing)?.result
            }
            Decision::Deny(reason) => project.deny(id, &reason).map(|_| None)?,
            Decision::Defer(wait) => project.defer(id, wait).map(|_| None)?,
        };
        Ok(Decided { approval: self.approval(id)?, result })
    }

    /// Makes one of the holder's own calls again, once, so as to get what a person has said to it.
    pub fn repeat(&self, entry: u64, key: String, cancel: &crate::Cancel) -> Result<Reply> {
        let receipt = self.receipt_at(entry)?;
        let (args, call) =
            (self.arguments(&receipt)?.as_object().cloned().unwrap_or_default(), receipt.call);
        if call.masked {
            return Err(absent(format!("call of yours at entry {entry}")));
        }
        let request = crate::Request {
            tool: call.tool,
            args,
            key: Some(key),
            correlation_id: Some(call.by.correlation_id),
            causation_id: Some(entry),
            ..Default::default()
        };
        crate::Door::call(self, request, cancel)
    }

    pub fn arguments(&self, receipt: &super::Receipt) -> Result<serde_json::Value> {
        self.project()?.json(receipt.call.input)
    }

    /// What came of a request, if some call has been told that already.
    pub fn told_outcome(&self, approval: &Approval) -> Result<Option<Reply>> {
        let (project, packet) = (self.project()?, &approval.packet);
        if crate::broker::approval::untold(&project.store, &packet.workspace, packet.subject)?
            .is_some_and(|untold| untold.id == approval.id)
        {
            return Ok(None);
        }
        Ok(Some(Reply(match approval.standing {
            Standing::Used(Some(result)) => project.json(result)?,
            _ => crate::broker::plan::refusal(format!(
                "request {} was used by another call",
                approval.id
            )),
        })))
    }

    /// An agent sees what it asked for itself.
    fn may_know(&self, Approval { packet, .. }: &Approval) -> bool {
        self.may_see(&packet.workspace)
            && (self.token.is_person || packet.by.agent == self.token.holder)
    }
}
