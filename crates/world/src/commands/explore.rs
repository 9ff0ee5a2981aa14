//! `world explore`

pub mod flags;
mod junit;
mod text;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::Deserialize;
use world_drive::Driven;
use world_server::{Exploration, Other};
use world_sim::{
    Evidence, MergeError, Model, Report, Scenario, Search, Shard, ShardResult, Silence, Strategy,
};

use self::flags::SearchFlags;
use super::scenario::{
    input::{self, Input},
    page::{self, Page},
    program::{self, Recorded},
};
use crate::{output, output::Exit};

/// Find the late, lost or repeated message that makes a decision wrong, or prove there is none
///
/// Exits with 0 if nothing is found, 1 on a finding, and 2 if it cannot tell.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Do only this share of the search, to be joined by --merge
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Join the --json reports of all the shards of this search
    #[arg(long, value_name = "REPORT", num_args = 1.., conflicts_with = "shard")]
    merge: Vec<PathBuf>,
    /// If the shards found nothing, take their word and do not search again. That is no proof
    #[arg(long, requires = "merge")]
    trust_shards: bool,
    /// List every finding, not only the first few of each sort
    #[arg(long)]
    all: bool,
    /// Write a schedule file for each finding into this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Also write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also draw the worlds, in one file that needs no server
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// In that file, also show whether the findings' mechanisms transfer to these scenarios
    #[arg(long, value_name = "SCENARIO", num_args = 1.., requires = "html")]
    transfer: Vec<PathBuf>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    search: SearchFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    args.search.limits.start_threads()?;
    check_outputs(&args)?;
    let model = args.input.load()?;
    for path in &args.transfer {
        args.input.library.load(path, args.input.library.selection())?;
    }
    let parts = args.merge.iter().map(|path| read_shard(path)).collect::<Result<Vec<_>, _>>()?;
    args.search.limits.program.expect_programs(model.scenario.system.iter().count())?;
    let explore = |search: &Search| match args.shard {
        Some(_) if !search.system.is_the_model() => Err(MergeError::RealProgram),
        Some(shard) => Ok(search.explore_shard(shard)),
        None if parts.is_empty() => Ok(search.explore()),
        None if args.trust_shards => search.merge(&parts, Silence::Trusted),
        None => search.merge(&parts, Silence::Checked),
    };
    let Driven { value: report, trouble, recording } =
        args.search.with_progress((&args.input.file, &model), explore)?;
    let report = report?;
    if let Some(path) = &args.junit {
        write(path, junit::render(&report))?;
    }
    if let Some(path) = &args.html {
        write(path, html(&args, &model, &report))?;
    }
    if let Some(folder) = &args.out {
        write_schedules(folder, &report, &model.scenario)?;
    }
    if args.json {
        output::print_json(&Recorded { result: &report, recording: recording.as_ref() })?;
    } else {
        let mut page = Page::new();
        text::render(&mut page, &report, &model.scenario, args.all)?;
        page.finish()?;
        trouble.iter().for_each(program::show_output);
        recording
            .iter()
            .for_each(|it| page::note(format_args!("Every exchange is in {}", it.path)));
        hint(&args, &report);
    }
    Ok(match report.verdict {
        Evidence::Failed => Exit::NO,
        Evidence::Unknown if args.shard.is_none() => Exit::TROUBLE,
        _ => Exit::YES,
    })
}

fn check_outputs(args: &Args) -> anyhow::Result<()> {
    let sources =
        args.input.library.sources([&args.input.file].into_iter().chain(&args.transfer))?;
    let present = args.out.iter().flat_map(fs::read_dir).flatten().flatten().map(|it| it.path());
    let schedules: Vec<_> = present.filter(|path| is_schedule_path(path)).collect();
    let mut outputs = vec![("--junit", args.junit.as_deref()), ("--html", args.html.as_deref())];
    outputs.extend(schedules.iter().map(|path| ("--out", Some(&**path))));
    args.search.limits.program.check_outputs(&outputs, sources.chain(args.merge.clone()))
}

fn html(args: &Args, model: &Model, report: &Report) -> String {
    let Input { file, library } = &args.input;
    let others = args.transfer.iter().map(|path| Other {
        name: path.display().to_string(),
        load: Box::new(|selection| library.load(path, selection).map_err(|it| format!("{it:#}"))),
    });
    let margins = if model.scenario.is_modelled() { world_sim::margins(model) } else { Vec::new() };
    Exploration { model, report: Some(report), margins: &margins }
        .to_html(&file.display().to_string(), &Vec::from_iter(others))
}

fn read_shard(path: &Path) -> anyhow::Result<ShardResult> {
    #[derive(Deserialize)]
    struct Part {
        shard: ShardResult,
    }
    let part: Part = serde_json::from_str(&input::read(path)?)
        .with_context(|| format!("{} is not the output of `--shard I/N --json`", path.display()))?;
    Ok(part.shard)
}

fn write(path: &Path, text: String) -> anyhow::Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn schedule_path(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("finding-{number}.json"))
}

fn is_schedule_path(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let number = name.strip_circumfix("finding-", ".json");
    number.is_some_and(|it| it.parse::<usize>().is_ok())
}

fn write_schedules(folder: &Path, report: &Report, scenario: &Scenario) -> anyhow::Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for (number, finding) in (1..).zip(&report.findings) {
        write(&schedule_path(folder, number), page::document(&finding.to_file(scenario))?)?;
    }
    let next = schedule_path(folder, report.findings.len() + 1);
    if next.exists() {
        page::note(format_args!(
            "{} and any after it are left from an earlier run",
            next.display()
        ));
    }
    Ok(())
}

fn hint(args: &Args, report: &Report) {
    match &args.out {
        _ if args.shard.is_some() => page::note("To --merge the shards, run each with --json."),
        _ if report.verdict == Evidence::Unknown
            && report.doubts.iter().any(|doubt| doubt.contains("the budget of"))
            && report.strategy == Strategy::Exhaustive =>
        {
            page::note("A larger --budget, or fewer or shorter faults, may settle it.");
        }
        _ if report.findings.is_empty() => {}
        Some(folder) => page::note(format_args!(
            "Replay the first with: world scenario run {} --schedule {}{}",
            page::shell_word(&args.input.file),
            page::shell_word(&schedule_path(folder, 1)),
            args.search.limits.program.for_another_command(),
        )),
        None => page::note("To replay a finding, write its schedule file with --out DIR."),
    }
}
