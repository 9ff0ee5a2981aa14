//! `world genome`

use std::{io, path::PathBuf};

use anyhow::Context;
use serde::Serialize;
use serde_json::json;
use world_sim::{
    Selection,
    genome::{Challenge, Genome, Transfer},
};

use super::{
    explore::flags::Limits,
    scenario::{
        input::{self, Library},
        minimize::Choice,
        page::{self, Page, Tone},
        program,
    },
};
use crate::{output, output::Exit};

/// Take the mechanism of a finding, and try it on other systems
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Extract(ExtractArgs),
    Challenge(ChallengeArgs),
}

/// Print the mechanism of a finding as a genome, free of the scenario's names and times
///
/// Exits with 1 if nothing fails.
#[derive(clap::Args)]
struct ExtractArgs {
    /// Accepted for uniformity: the result is always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

/// Try a genome at every matching site of other scenarios, within their longest delay
///
/// Exits with 0 if it reproduces on every scenario and on no immune control, and otherwise 1.
#[derive(clap::Args)]
struct ChallengeArgs {
    /// The output of `world genome extract`, or `-` for standard input
    genome: PathBuf,
    /// The scenarios on which it is expected to reproduce
    #[arg(value_name = "SCENARIO", required_unless_present = "immune")]
    targets: Vec<PathBuf>,
    /// A control: a scenario on which it should not reproduce
    #[arg(long, value_name = "SCENARIO")]
    immune: Vec<PathBuf>,
    #[command(flatten)]
    library: Library,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Serialize)]
struct Trial {
    file: String,
    immune_control: bool,
    reproduced: bool,
    #[serde(flatten)]
    challenge: Challenge,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    match args.command {
        Command::Extract(args) => extract(&args.choice),
        Command::Challenge(args) => challenge(&args),
    }
}

fn extract(choice: &Choice) -> anyhow::Result<Exit> {
    let genome = choice.with_finding(&choice.load()?, |search, it| Genome::extract(search, &it))?;
    let Some(genome) = genome.transpose()? else {
        page::note("Nothing fails, so there is no mechanism to extract.");
        return Ok(Exit::NO);
    };
    page::print_document(&genome)?;
    page::note(format_args!("{}: {}", genome.id, genome.summary));
    Ok(Exit::YES)
}

fn challenge(args: &ChallengeArgs) -> anyhow::Result<Exit> {
    args.limits.start_threads()?;
    let genome = Genome::from_json(&input::read(&args.genome)?)
        .with_context(|| format!("cannot use {}", args.genome.display()))?;
    let selection = match args.library.selection() {
        Selection::All => Selection::All,
        _ => Selection::With(&genome.origin.invariant),
    };
    let paths = args.targets.iter().chain(&args.immune);
    let models = paths.clone().map(|path| args.library.load(path, selection));
    let models = models.collect::<Result<Vec<_>, _>>()?;
    let sources = args.library.sources(paths.clone())?;
    args.limits.program.check_outputs(&[], sources.chain([args.genome.clone()]))?;
    args.limits
        .program
        .expect_programs(models.iter().flat_map(|it| &it.scenario.system).count())?;
    let mut trials = Vec::new();
    for (position, (path, model)) in paths.zip(&models).enumerate() {
        let driven = args.limits.with_progress((path, model), |search| genome.challenge(search))?;
        driven.trouble.iter().for_each(program::show_output);
        let challenge = driven.value;
        trials.push(Trial {
            file: path.display().to_string(),
            immune_control: position >= args.targets.len(),
            reproduced: challenge.outcome == Transfer::Reproduced,
            challenge,
        });
    }
    if args.json {
        output::print_json(
            &json!({"genome": genome.id, "summary": genome.summary, "results": trials}),
        )?;
    } else {
        let mut page = Page::new();
        page.heading(format_args!("{}: {}", genome.id, genome.summary))?;
        trials.iter().try_for_each(|trial| show(&mut page, trial))?;
        page.finish()?;
    }
    Ok(match () {
        () if trials.iter().any(|trial| trial.challenge.outcome == Transfer::Unknown) => {
            Exit::TROUBLE
        }
        () if trials.iter().all(|trial| trial.reproduced != trial.immune_control) => Exit::YES,
        () => Exit::NO,
    })
}

fn show(page: &mut Page, Trial { file, immune_control, challenge, .. }: &Trial) -> io::Result<()> {
    let tone = match challenge.outcome {
        Transfer::Reproduced => Tone::Bad,
        Transfer::NotReproduced => Tone::Good,
        Transfer::PreconditionsUnmet | Transfer::Unknown => Tone::Unsure,
    };
    page.blank()?;
    page.labelled(
        tone,
        challenge.outcome.name(),
        format_args!(": {file}{}", if *immune_control { " (immune control)" } else { "" }),
    )?;
    page.line(format_args!("  {}", challenge.detail()))
}
