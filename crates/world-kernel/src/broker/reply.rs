//! What a caller is told. It is made from the log's record alone, so a repeat can give the same.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use world_core::escape;

use super::{Call, Denial, EffectRecord, Status};
use crate::{Project, Result};

/// The tool's answer, with World's own account of the call under `world`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply(pub Value);

impl Reply {
    pub(super) fn new(entry: u64, call: &Call, mut body: Value) -> Self {
        let describe = |record: &EffectRecord| {
            let mut told =
                json!({"id": record.id, "status": record.status, "record": record.result});
            if let Some(left) = record.charges.iter().map(|charge| charge.budget_after).min() {
                told["budget_left"] = left.into();
            }
            if let Some(approval) = record.approval {
                told["approval"] = approval.into();
            }
            // A finish phase may have left the reason out.
            if let Some(denial) = record.denial.as_ref().filter(|_| body.get("denied").is_none()) {
                told["why"] = denied(&call.name, denial);
            }
            told
        };
        let effects = Value::from_iter(call.effects.iter().map(describe));
        body["world"] =
            json!({"entry": entry, "workspace": call.name, "plan": call.plan, "effects": effects});
        Self(body)
    }

    /// For a call that could not be logged.
    pub fn of_error(error: &crate::Error) -> Self {
        Self(super::plan::refusal(error.told()))
    }

    /// Whether the call did not do what it asked. A command that ran and failed did.
    pub fn is_error(&self) -> bool {
        let mut effects = self.0["world"]["effects"].as_array().into_iter().flatten();
        (self.0["ok"] == false && self.0.get("refused").is_some())
            || effects.any(|effect| {
                effect["status"] != json!(Status::Ok)
                    && effect["status"] != json!(Status::Held)
                    && effect["status"] != json!(Status::Skipped)
            })
    }

    /// The code of the denial, if the call was denied.
    pub fn denial(&self) -> Option<&str> {
        let effects = self.0["world"]["effects"].as_array().into_iter().flatten();
        [&self.0]
            .into_iter()
            .chain(effects.map(|effect| &effect["why"]))
            .find_map(|told| told["denied"].as_str())
    }

    /// The request to a person that it waits for.
    pub fn held_by(&self) -> Option<u64> {
        let first = &self.0["world"]["effects"][0];
        first["approval"].as_u64().filter(|_| first["status"] == json!(Status::Held))
    }

    pub fn entry(&self) -> Option<u64> {
        self.0["world"]["entry"].as_u64()
    }

    pub fn is_ok(&self) -> bool {
        !self.is_error() && self.0["ok"] != false
    }

    /// As JSON, with what matters most first, in case a client cuts it short.
    pub fn text(&self) -> String {
        const FIRST: [&str; 7] =
            ["exit_code", "ok", "status", "refused", "remedy", "approval", "job"];
        let mut fields: Vec<_> = self.0.as_object().into_iter().flatten().collect();
        fields.sort_by_key(|(key, _)| {
            FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len())
        });
        let fields: Vec<_> =
            fields.iter().map(|(key, value)| format!("{}:{value}", json!(key))).collect();
        format!("{{{}}}", fields.join(","))
    }
}

/// The reply that an entry gave, or would give if its outcome is not known.
pub fn recorded(project: &Project, entry: u64, call: &Call) -> Result<Reply> {
    let body = call.output.map(|output| project.json(output)).transpose()?;
    Ok(Reply::new(
        entry,
        call,
        body.unwrap_or_else(|| indeterminate(call.started.unwrap_or(entry))),
    ))
}

pub fn denied(workspace: &str, denial: &Denial) -> Value {
    let mut body = json!({"ok": false, "denied": denial.code, "refused": denial.message});
    if !denial.missing.is_empty() {
        body["missing"] = json!(denial.missing);
        body["remedy"] = grant_command(workspace, &denial.missing).into();
    }
    body
}

pub fn grant_command(workspace: &str, grants: &[String]) -> String {
    let words: Vec<_> = grants.iter().map(|grant| escape::shell_word(grant)).collect();
    format!("world grant {workspace} {}", words.join(" "))
}

pub fn held(approval: u64) -> Value {
    json!({
        "ok": false,
        "status": "held",
        "approval": approval,
        "remedy": format!("A person must decide, with `world approve {approval}` or `world deny {approval}`. Make the same call again to learn the answer."),
    })
}

pub fn indeterminate(entry: u64) -> Value {
    json!({
        "ok": false,
        "status": "indeterminate",
        "refused": format!("entry {entry} began this, and its outcome is not known: it may have happened, and it is not run again"),
    })
}
