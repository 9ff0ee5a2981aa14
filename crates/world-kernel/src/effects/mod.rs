//! The handlers of effects. A plan is not trusted, so each handler does its own confining.

mod boundary;
mod content;
mod edit;
mod exec;
pub mod extension;
mod files;
mod include;
mod lang;
mod output;
mod paths;
mod report;
mod search;
mod targets;
mod walk;

pub(crate) use exec::shell;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use world_core::{Digest, escape};

use crate::{
    Error, Result,
    broker::{
        Action, Context, Evidence,
        effect::{
            APPLY, CHECK, CLI, DELETE, DISCOVER, EXEC, EXTEND, PUBLISH, READ, RUN, STATUS,
            TARGET_EXEC, TARGET_MANAGE, WRITE,
        },
        grant::Target,
        ledger::Need,
        plan::Planned,
    },
};

/// Reads a payload and says what it needs. It must have no effect itself.
type Handler = fn(&Context, Payload) -> Result<Step>;

/// By effect and by the payload's `op`, if it has one.
const HANDLERS: &[(&str, &str, Handler)] = &[
    (READ, "read", files::read),
    (READ, "list", walk::list),
    (READ, "search", search::search),
    (READ, "diff", report::diff),
    (READ, "why", report::why),
    (STATUS, "status", report::status),
    (WRITE, "write", files::write),
    (WRITE, "edit", files::edit),
    (WRITE, "move", files::rename),
    (DELETE, "delete", files::delete),
    (EXEC, "", exec::exec),
    (EXEC, "exec", exec::exec),
    (EXEC, "job", exec::job),
    (CHECK, "verify", lang::verify),
    (CHECK, "ai_check", lang::check_as_ailang),
    (RUN, ANY, lang::run),
    ("Ailang.RunEnv", ANY, lang::refuse_impure),
    ("Ailang.RunNet", ANY, lang::refuse_impure),
    (DISCOVER, "docs", lang::docs),
    (DISCOVER, "builtins_list", lang::builtins_as_ailang),
    (DISCOVER, "examples_search", lang::examples_as_ailang),
    (CLI, "check", lang::cli_check),
    (CLI, "test", lang::cli_test),
    (TARGET_MANAGE, "create", targets::create),
    (TARGET_MANAGE, "manage", targets::manage),
    (TARGET_MANAGE, "show", targets::show),
    (TARGET_EXEC, "exec", targets::exec),
    (TARGET_EXEC, "job", targets::job),
    (TARGET_EXEC, "push", targets::push),
    (TARGET_EXEC, "pull", targets::pull),
    (APPLY, "", boundary::apply),
    (EXTEND, "", boundary::extend),
    (PUBLISH, "", boundary::publish),
];
const ANY: &str = "*";

pub struct Payload(Map<String, Value>);

pub struct Step {
    pub needs: Vec<Need>,
    pub act: Act,
}

pub type Deed<T = Value> = Box<dyn FnOnce(&mut Context) -> Result<T>>;

pub enum Act {
    /// It changes nothing, so one entry records it.
    Read(Deed),
    /// It writes the workspace's files, under the project's lock.
    Change(Deed),
    /// It starts a run, which logs an intent of its own before anything happens.
    Run(Deed),
    /// It has an effect that is none of those, and records that itself.
    Outside(Deed),
    /// It reaches beyond the workspace, so it is proposed first. It may answer that there is nothing to propose.
    Cross(Binding, Deed<Result<Proposal, Value>>),
}

/// What an approval is for, besides the plan.
#[derive(Clone, Copy)]
pub enum Binding {
    Nothing,
    Files,
    Content(Digest),
}

pub struct Proposal {
    pub action: Action,
    pub evidence: Vec<Evidence>,
}

pub fn has_handler(effect: &str) -> bool {
    HANDLERS.iter().any(|(name, ..)| *name == effect)
        || extension::operations().iter().any(|operation| operation.effect == effect)
}

pub fn prepare(cx: &Context, planned: &mut Planned) -> Result<Step> {
    let mut payload = std::mem::take(&mut planned.payload);
    // A plan passes on what was left out as null.
    payload.retain(|_, value| !value.is_null());
    let op = payload.remove("op");
    let op = op.as_ref().and_then(Value::as_str).unwrap_or_default();
    let mut added = extension::operations().iter();
    if let Some(added) = added.find(|it| it.effect == planned.effect && it.name == op) {
        return added.prepare(cx, payload.into());
    }
    let found = HANDLERS
        .iter()
        .find(|(effect, known, _)| *effect == planned.effect && [op, ANY].contains(known));
    let unknown = || {
        Error::refused(format!("{} has no operation `{}`", planned.effect, escape::line(op)), "")
    };
    found.ok_or_else(unknown)?.2(cx, Payload(payload))
}

impl Payload {
    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_value(self.0.into()).map_err(|error| Error::refused(error.to_string(), ""))
    }
}

impl Step {
    pub fn new(effect: &'static str, target: Target, act: Act) -> Result<Self> {
        Ok(Self { needs: vec![Need { effect, target }], act })
    }
}

impl Act {
    pub fn read(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Self {
        Self::Read(Box::new(deed))
    }

    pub fn change(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Self {
        Self::Change(Box::new(deed))
    }

    pub fn carry_out(self, cx: &mut Context) -> Result<Value> {
        match self {
            Self::Change(deed) => cx.lock_files().map(drop).and_then(|()| deed(cx)),
            Self::Read(deed) | Self::Run(deed) | Self::Outside(deed) => deed(cx),
            Self::Cross(..) => Err(Error::refused("it was not proposed", "")),
        }
    }
}
