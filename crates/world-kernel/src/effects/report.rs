//! What World can tell an agent of its own workspace: its changes, their history and its standing.

use serde::Deserialize;
use serde_json::json;
use world_core::Raw;

use super::{Act, Payload, Step, paths::LastLink};
use crate::{
    Error, FileChange, Result, Selection,
    broker::{Context, Holdings, approval, effect::READ, grant::Target},
    history::{BlamedLine, Question, Why},
};

const LISTED_MAX: usize = 1000;

pub fn diff(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(default)]
        path: Raw,
        max_bytes: usize,
    }
    let Request { path, max_bytes } = payload.parse()?;
    let path = cx.resolve(path, LastLink::Keep)?;
    let target = if path.file_name().is_some() { cx.target(&path)? } else { Target::whole() };
    Step::new(
        READ,
        target,
        Act::read(move |cx| {
            let (project, selection) = (
                cx.project,
                Selection { workspace: Some(cx.call.name.clone()), paths: Vec::new() },
            );
            let review = project.review_locked(cx.lock()?, &selection)?;
            let (mut changes, mut withheld) =
                review.map_or_default(|review| (review.changes(), review.withheld));
            changes.retain(|change| change.path.starts_with(&path));
            withheld.retain(|(held, _)| held.starts_with(&path));
            let (patch, truncated) = project.patch(&changes, max_bytes)?;
            let listed = changes
                .iter()
                .take(LISTED_MAX)
                .map(|change| json!({"path": change.path, "kind": FileChange::from(change).kind}));
            Ok(json!({
                "ok": true,
                "count": changes.len(),
                "changes": listed.collect::<Vec<_>>(),
                "patch": patch,
                "truncated": truncated && max_bytes > 0,
                "not_carried": withheld,
            }))
        }),
    )
}

pub fn why(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        target: String,
    }
    let Request { target } = payload.parse()?;
    let line = Question::split_line(&target)
        .map(|(path, line)| cx.resolve(path, LastLink::Follow).map(|path| (path, line)))
        .transpose()?;
    // The answer names other files, and holds the arguments of calls.
    Step::new(
        READ,
        Target::whole(),
        Act::read(move |cx| {
            cx.lock()?;
            let (project, workspace) = (cx.project, cx.workspace()?);
            let mut why = match (line, target.parse()) {
                (Some((path, line)), _) => project.why_line(Some(&workspace), &path, line)?,
                (None, Ok(index)) if project.is_entry_of(&workspace.id, index)? => {
                    project.why_entry(index)?
                }
                _ => {
                    return Err(Error::refused(
                        "give FILE:LINE, or the index of one of this workspace's entries",
                        "",
                    ));
                }
            };
            let is_own = |entry| project.is_entry_of(&workspace.id, entry);
            let is_withheld = cx.is_bound() && why.entry.map(is_own).transpose()? != Some(true);
            if is_withheld {
                why = Why { line: why.line.map(BlamedLine::unattributed), ..Why::default() };
            }
            let mut answer = json!(why);
            if is_withheld {
                answer["note"] = "The line was not written in this workspace.".into();
            }
            answer["ok"] = why.broken.is_empty().into();
            Ok(answer)
        }),
    )
}

pub fn status(_: &Context, _: Payload) -> Result<Step> {
    let act = Act::read(|cx| {
        let held = Holdings::of(cx.call.name.clone(), &cx.ledger()?);
        let texts =
            |grants: &[crate::Grant]| grants.iter().map(ToString::to_string).collect::<Vec<_>>();
        let goal = held.goal.as_ref().map(|goal| {
            json!({"text": goal.text, "protect": goal.protect, "checks": goal.checks, "budgets_left": texts(&held.goal_budgets)})
        });
        let requests = approval::all_untold(&cx.project.store, &cx.call.workspace)?.into_iter().map(|approval| {
            json!({"approval": approval.id, "tool": approval.packet.tool, "standing": approval.standing.word()})
        });
        Ok(json!({
            "ok": true,
            "root": Raw::new(&cx.project.location.root),
            "goal": goal,
            "grants_left": texts(&held.grants),
            "jobs": cx.bench.jobs().iter().map(|job| job.id).collect::<Vec<_>>(),
            "requests": requests.collect::<Vec<_>>(),
        }))
    });
    Ok(Step { needs: Vec::new(), act })
}
