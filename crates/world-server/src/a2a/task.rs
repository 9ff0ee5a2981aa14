//! A call, seen as a task. It has no state of its own: all of it is read from the log.

use serde_json::{Value, json};
use world_kernel::{Caller, Cancel, Door, Reply, Request, Standing};

use super::{Fault, TASK_NOT_FOUND, Version};
use crate::failure::Class;

pub struct Task {
    id: u64,
    context: String,
    tool: String,
    /// The target that its command runs in.
    target: Value,
    /// The latest answer that belongs to it.
    reply: Reply,
}

pub fn is_command(tool: &str) -> bool {
    ["exec", "target_exec"].contains(&tool)
}

impl Task {
    pub fn answered(caller: &Caller, id: u64, reply: Reply) -> Result<Self, Fault> {
        let receipt = caller.receipt_at(id)?;
        let target = if is_command(&receipt.call.tool) {
            caller.arguments(&receipt)?["name"].take()
        } else {
            Value::Null
        };
        Ok(Self {
            id,
            context: receipt.call.by.correlation_id,
            tool: receipt.call.tool,
            target,
            reply,
        })
    }

    /// With no further call.
    pub fn as_it_stands(caller: &Caller, id: u64) -> Result<Self, Fault> {
        let mut task = Self::answered(caller, id, caller.receipt_at(id)?.reply)?;
        if let Some(approval) = task.reply.held_by() {
            match (caller.receipt(&task.key())?, caller.approval(approval)?.standing) {
                (Some(repeated), _) => task.reply = repeated.reply,
                (None, Standing::Refused(code, why)) => {
                    task.reply = Reply(
                        json!({"ok": false, "denied": format!("denied:{code}"), "refused": why}),
                    )
                }
                (None, _) => {}
            }
        }
        Ok(task)
    }

    /// With how its command has ended, but not what it printed, which would take a call.
    pub fn at_a_glance(mut self, caller: &Caller) -> Result<Self, Fault> {
        if let Some(job) = self.reply.0["job"].as_u64().filter(|_| self.is_working())
            && let Some(outcome) = caller.job_end(self.target.as_str(), job)?
        {
            let (status, stopped) =
                outcome.map_or_default(|it| (Some(it.exit_status()), it.stopped));
            self.reply = Reply(
                json!({"ok": status == Some(0), "job": job, "exit_code": status, "stopped": stopped}),
            );
        }
        Ok(self)
    }

    /// Once a person has approved it, asking for a task is what lets it go on.
    pub fn find(caller: &Caller, id: &Value, cancel: &Cancel) -> Result<Self, Fault> {
        let id = id
            .as_str()
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| Fault(TASK_NOT_FOUND, "there is no such task".into()))?;
        let mut task = Self::as_it_stands(caller, id)?;
        if let Some(approval) = task.reply.held_by().map(|id| caller.approval(id)).transpose()? {
            match approval.standing {
                Standing::Pending => {}
                // Another task or door has had the answer, and repeating the call would ask anew.
                _ if let Some(outcome) = caller.told_outcome(&approval)? => task.reply = outcome,
                _ => task.reply = caller.repeat(id, task.key(), cancel)?,
            }
        }
        if task.is_working() { task.await_job(caller, false, cancel) } else { Ok(task) }
    }

    pub fn is_waiting(&self) -> bool {
        self.reply.held_by().is_some()
    }

    pub fn is_working(&self) -> bool {
        is_command(&self.tool) && self.reply.0["status"] == "running"
    }

    pub fn await_job(self, caller: &Caller, blocks: bool, cancel: &Cancel) -> Result<Self, Fault> {
        self.ask_job(caller, json!({"wait": if blocks { 30 } else { 0 }}), cancel)
    }

    pub fn end(self, caller: &Caller) -> Result<Self, Fault> {
        if !self.is_working() {
            return Err(Fault(
                -32002,
                "only a task whose command still runs can be cancelled".into(),
            ));
        }
        self.ask_job(caller, json!({"kill": true}), &Cancel::default())
    }

    pub fn render(&self, version: Version) -> Value {
        let state = match Class::of(&self.reply) {
            _ if self.is_waiting() => "auth-required",
            _ if self.is_working() => "working",
            _ if self.reply.0["stopped"] == "cancelled" => "canceled",
            Some(Class::Denied) => "rejected",
            _ if self.reply.is_ok() => "completed",
            _ => "failed",
        };
        let (id, why) = (
            self.id.to_string(),
            self.reply.0["refused"].as_str().or(self.reply.0["remedy"].as_str()),
        );
        let mut task =
            json!({"id": id, "contextId": self.context, "metadata": {"skill_id": self.tool}});
        let (mut data, mut text) = (json!({"data": self.reply}), json!({"text": why}));
        let mut message = json!({"messageId": format!("{id}-{state}"), "taskId": id, "contextId": self.context, "role": "ROLE_AGENT"});
        task["status"]["state"] =
            format!("TASK_STATE_{}", state.replace('-', "_").to_uppercase()).into();
        if version == Version::Legacy {
            (task["kind"], task["status"]["state"], data["kind"], text["kind"]) =
                ("task".into(), state.into(), "data".into(), "text".into());
            (message["kind"], message["role"]) = ("message".into(), "agent".into());
        }
        if why.is_some() {
            message["parts"] = json!([text]);
            task["status"]["message"] = message;
        }
        task["artifacts"] = json!([{"artifactId": "answer", "parts": [data]}]);
        task
    }

    fn ask_job(self, caller: &Caller, mut args: Value, cancel: &Cancel) -> Result<Self, Fault> {
        let (tool, job) =
            if self.target.is_null() { ("job", "id") } else { ("target_exec", "job") };
        args[job] = self.reply.0["job"].clone();
        let mut args = args.as_object().cloned().unwrap_or_default();
        args.extend((!self.target.is_null()).then(|| ("name".into(), self.target.clone())));
        let request = Request {
            tool: tool.into(),
            args,
            correlation_id: Some(self.context.clone()),
            causation_id: Some(self.id),
            ..Request::default()
        };
        Ok(Self { reply: caller.call(request, cancel)?, ..self })
    }

    fn key(&self) -> String {
        format!("a2a-task:{}", self.id)
    }
}
