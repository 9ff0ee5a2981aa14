//! Effects beyond the workspace. Each is only proposed here, with its evidence.

use std::{path::Path, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::{Digest, Raw};

use super::{
    Act, Binding, Payload, Proposal, Step,
    exec::report,
    output::Wanted,
    paths::{LastLink, file_target},
};
use crate::{
    Error, Result,
    broker::{
        Action, Checked, Context, Evidence, Grade, Grant,
        effect::{APPLY, EXTEND, PUBLISH, READ},
        grant::Target,
    },
    tools::read_manifest,
    words::notes,
};

const CHECKS_PATIENCE: Duration = Duration::from_secs(30);
const REASON_BYTES_MAX: usize = 16 << 10;

#[derive(Deserialize)]
struct Request {
    #[serde(default)]
    reason: String,
    #[serde(default)]
    grant: String,
    #[serde(default)]
    path: Raw,
}

pub fn apply(_: &Context, payload: Payload) -> Result<Step> {
    let request: Request = payload.parse()?;
    let propose = move |cx: &mut Context| {
        let (project, workspace) = (cx.project, cx.workspace()?);
        project.check_protected(&workspace)?;
        let checks = project.run_checks(
            &cx.bench,
            Some(&cx.origin()),
            cx.patience(CHECKS_PATIENCE),
            cx.cancel,
        )?;
        if let Some(check) = checks.iter().find(|check| check.passed != Some(true)) {
            return not_passed(cx, check).map(Err);
        }
        let name = cx.call.name.clone();
        let (review, binding) = project.bind_apply(cx.lock()?, &name)?;
        if review.changes.is_empty() && review.branches.is_empty() {
            return Ok(Err(
                json!({"ok": true, "status": "nothing to apply", "not_carried": review.withheld}),
            ));
        }
        let tested = |check: &Checked| Evidence {
            entry: Some(check.entry),
            ..Evidence::new(Grade::Tested, format!("`{}` passed on these files", check.check))
        };
        let mut evidence: Vec<_> = checks.iter().map(tested).chain(request.claim()).collect();
        let auto_run = review
            .auto_run
            .iter()
            .map(|(path, tool)| format!("{path} is run or obeyed by {tool}, outside the sandbox"));
        let branches = review
            .branches
            .iter()
            .map(|branch| format!("it brings commits to the new branch {}", branch.name));
        let stale =
            project.stale_reads(&review.workspace)?.into_iter().map(|stale| stale.to_string());
        evidence.extend(
            notes::withheld(&review.withheld)
                .chain(auto_run)
                .chain(branches)
                .chain(stale)
                .take(100)
                .map(|text| Evidence::new(Grade::Attested, text)),
        );
        Ok(Ok(Proposal {
            action: Action::Apply {
                agreed: review.workspace.agreed,
                head: review.workspace.head,
                binding,
            },
            evidence,
        }))
    };
    Step::new(APPLY, Target::whole(), Act::Cross(Binding::Files, Box::new(propose)))
}

pub fn extend(cx: &Context, payload: Payload) -> Result<Step> {
    let request: Request = payload.parse()?;
    let grant: Grant = request.grant.parse().map_err(|why: String| Error::refused(why, ""))?;
    cx.project.check_grants([&grant])?;
    let proposal =
        Proposal { action: Action::Grant(grant), evidence: request.claim().into_iter().collect() };
    Step::new(EXTEND, Target::whole(), Act::Cross(Binding::Nothing, Box::new(|_| Ok(Ok(proposal)))))
}

pub fn publish(cx: &Context, payload: Payload) -> Result<Step> {
    let request: Request = payload.parse()?;
    let ledger = cx.ledger()?;
    // A mistake is shown with its line, so the files must be the agent's to read.
    let mut read = |path: &Path| {
        let path = cx.resolve(path, LastLink::Follow)?;
        ledger
            .decide(READ, &file_target(&path), 0)
            .map_err(|denial| Error::refused(denial.message, ""))?;
        cx.text(&path)
    };
    let tools = read_manifest(&request.path, &mut read)?;
    let content = Digest::of(tools.iter().flat_map(|tool| tool.digest().0).collect::<Vec<_>>());
    let propose = move |cx: &mut Context| {
        let vetted = cx.project.vet(&tools)?;
        let evidence =
            vetted.iter().flat_map(|tool| tool.evidence.clone()).chain(request.claim()).collect();
        Ok(Ok(Proposal { action: Action::Publish(vetted), evidence }))
    };
    Step::new(PUBLISH, Target::whole(), Act::Cross(Binding::Content(content), Box::new(propose)))
}

impl Request {
    fn claim(&self) -> Option<Evidence> {
        let reason = self.reason[..self.reason.floor_char_boundary(REASON_BYTES_MAX)].trim();
        (!reason.is_empty()).then(|| Evidence::new(Grade::Claimed, reason))
    }
}

fn not_passed(cx: &Context, check: &Checked) -> Result<Value> {
    let job = cx.bench.jobs().into_iter().find(|job| job.id == check.job);
    let mut answer = report(cx, check.job, job, &Wanted::ends(None))?;
    answer["ok"] = false.into();
    match check.passed {
        Some(_) => {
            answer["refused"] =
                format!("the goal's check `{}` failed, so nobody was asked", check.check).into()
        }
        None => {
            answer["remedy"] = format!(
                "The goal's check `{}` is still running. Make the same call again.",
                check.check
            )
            .into()
        }
    }
    Ok(answer)
}
