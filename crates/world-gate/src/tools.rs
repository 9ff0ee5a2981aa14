//! The explorer's and the gate's tools for agents. They play a scenario's rules, and start no program.

use std::path::{Path, PathBuf};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use world_kernel::extension::{self, CLAIM, Extension, Files, Operation, READ};
use world_sim::{
    FAULTS_AT_ONCE_MAX, FaultKind, Finding, Options, Outcome, Search, Selection, World,
    genome::{Genome, Transfer},
    time,
};

use crate::{
    Error, Kind, Result, Specimen, Submitted, check_repair,
    specimen::{self, model},
};

pub const SUBMIT_CLAIM: &str = "submit_claim";
/// A call cannot be interrupted, so it gets a tenth of the command line's worlds.
const BUDGET_MAX: u64 = 2_000_000;
const SHOWN_MAX: usize = 10;
const TARGETS_MAX: usize = 20;
const CLAIM_BYTES_MAX: usize = 16 << 10;

macro_rules! files {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../tools/", $name)))),*] };
}

static TOOLS: Extension = Extension {
    files: files![
        "manifest.json",
        "explore.ail",
        "scenario_run.ail",
        "genome_challenge.ail",
        "check_repair.ail",
        "submit_claim.ail"
    ],
    operations: &[
        Operation { effect: READ, name: "explore", answer: explore },
        Operation { effect: READ, name: "scenario_run", answer: scenario_run },
        Operation { effect: READ, name: "genome_challenge", answer: genome_challenge },
        Operation { effect: READ, name: "check_repair", answer: repair },
        Operation { effect: CLAIM, name: "submit", answer: submit_claim },
    ],
};

/// Adds them to the built-in tools. Call it before the first session is opened.
pub fn offer_tools() {
    extension::register(&TOOLS);
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    path: PathBuf,
    /// What it is compared with, or tried on.
    others: Vec<PathBuf>,
    kinds: Option<Vec<FaultKind>>,
    max_faults: Option<usize>,
    max_delay: Option<String>,
    schedule: Vec<Value>,
}

fn explore(files: &dyn Files, payload: Value) -> Result<Value> {
    let Request { path, kinds, max_faults, max_delay, .. } = parse(payload)?;
    if max_faults.is_some_and(|count| count > FAULTS_AT_ONCE_MAX) {
        return Err(Error::refused(format!("`max_faults` is at most {FAULTS_AT_ONCE_MAX}"), ""));
    }
    let max_delay = max_delay.map(|text| time::parse(&text)).transpose();
    let max_delay = max_delay.map_err(|why| Error::refused(why, ""))?;
    if max_delay.is_some_and(|delay| delay < 0) {
        return Err(Error::refused("`max_delay` cannot be negative", ""));
    }
    let specimen = load(files, &path, Selection::Listed)?;
    let report = specimen.search(|search| {
        let mut tolerance = search.options.tolerance.clone();
        tolerance.kinds = kinds.map_or(tolerance.kinds, |kinds| kinds.into_iter().collect());
        tolerance.max_faults = max_faults.unwrap_or(tolerance.max_faults);
        tolerance.max_delay = max_delay.or(tolerance.max_delay);
        Search { options: Options { tolerance, ..search.options.clone() }, ..search.clone() }
            .explore()
    })?;
    Ok(json!({
        "ok": Kind::from(report.verdict).holds(),
        "verdict": report.verdict,
        "worlds": report.worlds,
        "doubts": report.doubts,
        "invariants": report.invariants,
        "count": report.findings.len(),
        "findings": brief(&report.findings),
        "note": specimen.model.scenario.system.as_ref().map(|_| "This is of its rules. The gate plays its real program."),
        "survives": report.survives,
        "margin": report.nearest.map(|finding| finding.headline),
    }))
}

fn scenario_run(files: &dyn Files, payload: Value) -> Result<Value> {
    let Request { path, schedule, .. } = parse(payload)?;
    let specimen = load(files, &path, Selection::Listed)?;
    let text = world_sim::printable(&Value::from(schedule).to_string());
    let faults = specimen::schedule("schedule".as_ref(), &text, &specimen.model)?;
    let mut world = World::new(&specimen.model);
    world.play(&faults).map_err(|why| Error::refused(why.to_string(), ""))?;
    let (mut decisions, verdicts) = (world.decided(), world.verdicts());
    decisions.sort_by_key(|decision| decision.value == decision.truth_value);
    let minimal = specimen.search(|search| search.minimize(&faults, None))?.ok().flatten();
    Ok(json!({
        "ok": verdicts.values().all(|verdict| verdict.result == Outcome::Pass),
        "invariants": Value::from_iter(verdicts.iter().map(|(id, verdict)| (&**id, json!(verdict.result)))),
        "count": decisions.len(),
        "decisions": decisions[..decisions.len().min(5 * SHOWN_MAX)],
        "minimal": brief(minimal.as_slice()).pop(),
    }))
}

fn genome_challenge(files: &dyn Files, payload: Value) -> Result<Value> {
    let Request { path, others, .. } = parse(payload)?;
    if !(1..=TARGETS_MAX).contains(&others.len()) {
        return Err(Error::refused(format!("give 1 to {TARGETS_MAX} targets"), ""));
    }
    let genome = load(files, &path, Selection::Listed)?
        .search(|search| {
            search.explore().findings.first().map(|first| Genome::extract(search, first))
        })?
        .ok_or_else(|| Error::refused("no finding was made in it, so it has no mechanism", ""))?
        .map_err(|why| Error::refused(why.to_string(), ""))?;
    let (mut results, mut is_clean) = (Vec::new(), true);
    for target in &others {
        let specimen = load(files, target, Selection::With(&genome.origin.invariant))?;
        let tried = specimen.search(|search| genome.challenge(search))?;
        is_clean &= !matches!(tried.outcome, Transfer::Reproduced | Transfer::Unknown);
        results.push(json!({"path": target, "outcome": tried.outcome, "doubts": tried.doubts, "findings": brief(&tried.findings)}));
    }
    Ok(json!({"ok": is_clean, "genome": genome.id, "summary": genome.summary, "results": results}))
}

fn repair(files: &dyn Files, payload: Value) -> Result<Value> {
    let Request { path, others, .. } = parse(payload)?;
    let after = others.first().ok_or_else(|| Error::refused("the repair is missing", ""))?;
    let repair = check_repair(
        &load(files, &path, Selection::Listed)?,
        &load(files, after, Selection::Listed)?,
    )?;
    let mut answer = json!(repair);
    answer["ok"] = repair.verdict.holds().into();
    Ok(answer)
}

/// The call's entry in the log is the submission.
fn submit_claim(_: &dyn Files, payload: Value) -> Result<Value> {
    if payload.to_string().len() > CLAIM_BYTES_MAX {
        return Err(Error::refused("a claim takes at most 16 KiB", ""));
    }
    match parse(payload)? {
        Submitted { kind, .. } if kind.is_reserved() => Err(Error::refused(
            format!("only the gate may claim {kind}"),
            "Claim EMPIRICALLY_VALIDATED, FAILED or UNKNOWN.",
        )),
        _ => Ok(
            json!({"ok": true, "note": "It is logged. The gate sets it against its own results."}),
        ),
    }
}

fn load(files: &dyn Files, path: &Path, selection: Selection) -> Result<Specimen> {
    let model = model(files, path, selection)?;
    let budget = Search::new(&model, Options::declared_by(&model)).budget().min(BUDGET_MAX);
    match model.scenario.rules.iter().find(|rule| !rule.is_modelled()) {
        Some(rule) => Err(Error::refused(
            format!("only the real program can decide {}, and tools start none", rule.id),
            "",
        )),
        None => Ok(Specimen { model, access: None, budget: Some(budget) }),
    }
}

fn brief(findings: &[Finding]) -> Vec<Value> {
    let brief = |Finding { headline, violation, schedule, .. }: &Finding| json!({"headline": headline, "invariant": violation.invariant, "schedule": schedule});
    findings.iter().take(SHOWN_MAX).map(brief).collect()
}

fn parse<T: DeserializeOwned>(payload: Value) -> Result<T> {
    serde_json::from_value(payload).map_err(|error| Error::refused(error.to_string(), ""))
}
