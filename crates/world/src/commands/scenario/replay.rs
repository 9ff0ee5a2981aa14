//! `world scenario run`

use std::{io, path::PathBuf};

use anyhow::Context;
use serde::Serialize;
use serde_json::Value;
use world_core::{Digest, prose::count};
use world_sim::{
    Decided, Outcome, System, Trace, World,
    fault::schedule_to_json,
    program::{Judge, Observed},
    time::brief,
};

use super::{
    input::{self, Input},
    page::{self, Page, Tone},
    program::{self, ProgramFlags, Recorded},
};
use crate::{output, output::Exit};

const DECISIONS_SHOWN: usize = 30;
const VIOLATIONS_SHOWN: usize = 5;

/// Play one world: on time, or with the faults of a schedule
///
/// Exits with 1 if an invariant fails in it.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// A list of faults or a finding's file, or `-` for standard input
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// List every delivery, decision and violation
    #[arg(long)]
    all: bool,
    /// Print the whole trace as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    program: ProgramFlags,
}

#[derive(Serialize)]
struct Replay<'a> {
    scenario: &'a str,
    scenario_digest: Digest,
    engine: &'static str,
    schedule: Value,
    #[serde(flatten)]
    trace: &'a Trace,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<Observed>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let model = args.input.load()?;
    let sources = args.input.library.sources([&args.input.file])?;
    args.program.check_outputs(&[], sources.chain(args.schedule.clone()))?;
    let scenario = &model.scenario;
    let schedule = args.schedule.as_ref().map(|path| input::load_schedule(path, scenario));
    let (schedule, mut world) = (schedule.transpose()?.unwrap_or_default(), World::new(&model));
    world.play(&schedule)?;
    args.program.expect_programs(scenario.system.iter().count())?;
    let (trace, observed, recording) =
        match args.program.access(&args.input.file, scenario, None)? {
            Some(access) => {
                let play = |judge: &Judge| {
                    (judge.play(&schedule).map(|it| it.map(|it| it.trace())), judge.observed())
                };
                let driven = world_drive::drive(&model, &access, play)?;
                let recording = driven.recording.clone();
                let (trace, observed) = program::untroubled(driven)?;
                (trace?.context("the program gave no answer")?, observed, recording)
            }
            None => (world.trace(), None, None),
        };
    if args.json {
        let result = Replay {
            scenario: &scenario.id,
            scenario_digest: scenario.digest(),
            engine: world_sim::ENGINE,
            schedule: schedule_to_json(&schedule, scenario),
            trace: &trace,
            system: observed,
        };
        output::print_json(&Recorded { result, recording: recording.as_ref() })?;
    } else {
        let mut page = Page::new();
        if args.all {
            deliveries(&mut page, &trace, scenario)?;
        }
        decisions(&mut page, &trace.decisions, args.all)?;
        verdicts(&mut page, &trace, if args.all { usize::MAX } else { VIOLATIONS_SHOWN })?;
        for disagreement in observed.iter().flat_map(|it| &it.disagreements) {
            page.labelled(Tone::Unsure, "DIFFERS", format_args!(" {}", disagreement.headline))?;
        }
        page.line(format_args!("trace   {}", trace.trace_digest))?;
        page.finish()?;
        recording
            .iter()
            .for_each(|it| page::note(format_args!("Every exchange is in {}", it.path)));
    }
    let fails = trace.verdicts.values().any(|verdict| verdict.result == Outcome::Fail);
    Ok(if fails { Exit::NO } else { Exit::YES })
}

fn deliveries(page: &mut Page, trace: &Trace, scenario: &world_sim::Scenario) -> io::Result<()> {
    let mut rows = Vec::new();
    for (role, received) in
        trace.views.iter().flat_map(|(role, view)| view.iter().map(move |it| (role, it)))
    {
        let happened = scenario.truth[received.event].at;
        let notes = [
            (received.copy > 0).then(|| format!("copy {}", received.copy)),
            received.corrupted.as_ref().map(|_| "corrupted".into()),
            (received.event_time_ns.0 != happened)
                .then(|| format!("stamped {}", brief(received.event_time_ns.0))),
        ];
        let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
        rows.push([
            role.to_string(),
            brief(received.received_ns.0),
            brief(happened),
            received.event_id.to_string(),
            notes,
        ]);
    }
    page.table(["role", "received", "happened", "event", ""], rows)?;
    page.blank()
}

fn decisions(page: &mut Page, decisions: &[Decided], all: bool) -> io::Result<()> {
    let is_wrong = |decision: &Decided| decision.value != decision.truth_value;
    let is_short = all || decisions.len() <= DECISIONS_SHOWN;
    let shown = decisions.iter().filter(|it| is_short || is_wrong(it));
    let mut rows = Vec::new();
    for decision in shown.take(if all { usize::MAX } else { DECISIONS_SHOWN }) {
        let entity = decision.entity.as_ref().map(|entity| format!(" for {entity}"));
        let remark = match (is_wrong(decision), decision.harmful) {
            (false, _) => String::new(),
            (true, true) => format!("wrong: the truth gives {}", decision.truth_value),
            (true, false) => format!("harmless: the truth gives {}", decision.truth_value),
        };
        let rule = format!("{}{}", decision.rule, entity.unwrap_or_default());
        rows.push([
            brief(decision.at_ns.0),
            decision.actor.to_string(),
            rule,
            decision.value.clone(),
            remark,
        ]);
    }
    if !rows.is_empty() {
        page.table(["at", "actor", "rule", "chooses", ""], rows)?;
    }
    if !is_short {
        let wrong = decisions.iter().filter(|it| is_wrong(it)).count();
        page.line(format_args!(
            "{}, {wrong} of them wrong; --all lists every one",
            count(decisions.len(), "decision")
        ))?;
    }
    if decisions.is_empty() { Ok(()) } else { page.blank() }
}

fn verdicts(page: &mut Page, trace: &Trace, most: usize) -> io::Result<()> {
    for (id, verdict) in &trace.verdicts {
        match verdict.result {
            Outcome::Pass => page.labelled(Tone::Good, "PASS   ", format_args!(" {id}"))?,
            Outcome::Fail => page.labelled(Tone::Bad, "FAIL   ", format_args!(" {id}"))?,
            Outcome::Unknown => {
                let missing = verdict.missing_data.join("`, `");
                page.labelled(
                    Tone::Unsure,
                    "UNKNOWN",
                    format_args!(" {id}, for want of `{missing}`"),
                )?;
            }
        }
        for violation in verdict.violations.iter().take(most) {
            page.line(format_args!("          {}{}", violation.outcome, violation.because()))?;
        }
        let more = verdict.violations.len().saturating_sub(most) + verdict.violations_omitted;
        if more > 0 {
            page.line(format_args!("          and {more} more"))?;
        }
    }
    Ok(())
}
