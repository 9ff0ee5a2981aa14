//! An agent's targets: those that stand beside its workspace. It chooses a template, and never a driver,
//! a host or a limit of its own.

mod commands;
mod copies;
mod lifecycle;

use std::path::Path;

pub use commands::{exec, job};
pub use copies::{pull, push};
pub use lifecycle::{create, manage, show};
use serde::Deserialize;
use serde_json::{Value, json};
use world_core::Raw;

use super::{Act, Step, content};
use crate::{
    Error, Result,
    broker::{
        Context,
        effect::{READ, TARGET_BORROW},
        grant::Target as Scope,
        ledger::Need,
    },
    target::{Files, Handle, Target},
};

const LISTED_MAX: usize = 50;
#[derive(Deserialize)]
struct Which {
    name: String,
    generation: Option<u64>,
    revision: Option<u64>,
}

/// A step on one of the workspace's targets. One to which its owner gave more than the policy does is the
/// owner's, and has to be lent.
fn on_target(
    cx: &Context,
    effect: &'static str,
    Which { name, generation, revision }: Which,
    kind: fn(super::Deed) -> Act,
    deed: impl FnOnce(&mut Context, &Handle, Target) -> Result<Value> + 'static,
) -> Result<Step> {
    let absent = Error::refused(
        format!("this workspace has no target named `{}`", Raw::new(&name)),
        "`target_show` lists them.",
    );
    let found = cx
        .project
        .target_named(&name)?
        .filter(|target| target.workspace == cx.call.workspace)
        .ok_or(absent)?;
    let mut needs = vec![Need { effect, target: Scope::whole() }];
    needs.extend(
        (!found.settings.widenings().is_empty())
            .then(|| Need { effect: TARGET_BORROW, target: Scope::Scope(name.clone()) }),
    );
    let handle = Handle { name, generation, revision, created: Some(found.created) };
    let act = kind(Box::new(move |cx| {
        let target = cx.project.target(&handle)?;
        deed(cx, &handle, target)
    }));
    Ok(Step { needs, act })
}

/// A supervisor needs the project's lock to seal a run, so no call may wait for one while holding it.
fn unlocked(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> super::Deed {
    Box::new(move |cx| {
        cx.unlock();
        let mut answer = deed(cx)?;
        answer["ok"] = (answer["ok"] != false).into();
        Ok(answer)
    })
}

fn outside(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Act {
    Act::Outside(unlocked(deed))
}

fn looking(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Act {
    Act::Read(unlocked(deed))
}

fn changing(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Act {
    Act::Change(unlocked(deed))
}

fn to_read(cx: &Context, path: &Path) -> Result<Vec<Need>> {
    match path.is_empty() {
        true => Ok(vec![Need { effect: READ, target: Scope::whole() }]),
        false => content::needs_of(cx, path, &[(READ, path)]),
    }
}

impl Target {
    /// As an agent is told of it.
    pub fn brief(&self) -> Value {
        let spec = &self.generation.spec;
        json!({
            "name": self.name,
            "state": self.state(),
            "generation": self.generation.number,
            "revision": self.revision,
            "driver": spec.driver.name(),
            "expires": self.expires,
            "captures": Vec::from_iter(spec.captures.keys().map(String::as_str).chain(["processes"])),
        })
    }
}

fn listed(files: &Files) -> Value {
    let first = files
        .iter()
        .take(LISTED_MAX)
        .map(|(path, file)| json!({"path": path, "digest": file.digest}));
    json!({"files": files.len(), "first": Vec::from_iter(first)})
}

fn refused(complaint: impl Into<String>) -> Error {
    Error::refused(complaint, "")
}
