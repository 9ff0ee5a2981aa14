use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use serde_json::json;
use world_core::Raw;
use world_kernel::{
    Project,
    target::{Handle, Run, parse_span},
};

use super::{Which, show};
use crate::{
    commands::project,
    output::{self, Exit},
    render::target,
};

#[derive(clap::Args)]
pub struct Ending {
    #[command(flatten)]
    which: Which,
    /// Write the latest run's bundle to this file
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[arg(long)]
    json: bool,
}

/// Write the bundle of a sealed run
#[derive(clap::Args)]
pub struct Bundle {
    /// A target, for its latest sealed run, or the number of any run
    #[arg(value_name = "NAME|RUN")]
    of: Handle,
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

/// Make a target's lease end later, or sooner
#[derive(clap::Args)]
pub struct Renew {
    #[command(flatten)]
    which: Which,
    /// From now [default: as long as it was first given]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    lease: Option<Duration>,
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Reset {
    #[command(flatten)]
    which: Which,
    #[arg(long)]
    json: bool,
}

/// Freeze a target's processes, keep its files, and refuse commands until it is reset
#[derive(clap::Args)]
pub struct Quarantine {
    #[command(flatten)]
    which: Which,
    #[arg(long, default_value = "its owner asked")]
    reason: String,
    #[arg(long)]
    json: bool,
}

pub fn stop(args: Ending) -> anyhow::Result<Exit> {
    let project = project::open()?;
    report_end(&project, project.stop_target(&args.which.handle())?, &args)
}

pub fn destroy(args: Ending) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let run = project.destroy_target(&args.which.handle())?;
    if !args.json {
        output::tell(format!("{} is destroyed", args.which.target.name));
    }
    report_end(&project, run, &args)
}

pub fn bundle(args: Bundle) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let is_gone = project.target_named(&args.of.name)?.is_none();
    let bundle = match args.of.name.parse() {
        Ok(run) if is_gone => project.bundle_of_run(run)?,
        _ if is_gone && let Some(bundle) = project.last_bundle_of(&args.of.name)? => {
            anyhow::ensure!(
                args.of.generation.is_none(),
                "{} is destroyed, so name it alone for its last run, or give a run's number from `world log`",
                args.of.name
            );
            bundle
        }
        _ => {
            let runs = project.standing(&Handle { generation: None, ..args.of.clone() })?.runs;
            let meant = runs
                .iter()
                .filter(|run| args.of.generation.is_none_or(|number| run.generation == number));
            meant
                .filter_map(|run| run.bundle)
                .next_back()
                .with_context(|| format!("{} has no such sealed run", args.of.name))?
        }
    };
    project.write_bundle(bundle, &args.file)?;
    match args.json {
        true => output::print_json(
            &json!({"bundle": bundle, "public_key": project.public_key()?.to_pem()}),
        )?,
        false => tell_written(&args.file),
    }
    Ok(Exit::YES)
}

pub fn renew(args: Renew) -> anyhow::Result<Exit> {
    let project = project::open()?;
    show::tell_state(&project, &project.renew_target(&args.which.handle(), args.lease)?, args.json)
}

pub fn reset(args: Reset) -> anyhow::Result<Exit> {
    let project = project::open()?;
    show::tell_state(&project, &project.reset_target(&args.which.handle())?, args.json)
}

pub fn quarantine(args: Quarantine) -> anyhow::Result<Exit> {
    let project = project::open()?;
    show::tell_state(
        &project,
        &project.quarantine_target(&args.which.handle(), &args.reason)?,
        args.json,
    )
}

fn report_end(project: &Project, run: Option<Run>, args: &Ending) -> anyhow::Result<Exit> {
    let name = &args.which.target.name;
    if let Some(file) = &args.bundle {
        let bundle = run.as_ref().and_then(|run| run.bundle);
        let bundle =
            bundle.with_context(|| format!("{name} has had no run, so it has no bundle"))?;
        let kept = || {
            format!(
                "the run is sealed, and `world target bundle {} FILE` can still write it",
                run.as_ref().map_or(0, |run| run.id)
            )
        };
        project.write_bundle(bundle, file).with_context(kept)?;
    }
    if args.json {
        let key = run.as_ref().map(|_| project.public_key()).transpose()?.map(|key| key.to_pem());
        output::print_json(&json!({"target": name, "run": run, "public_key": key}))?;
    } else {
        output::tell(run.as_ref().map_or(format!("{name} has had no run"), target::run_line));
        args.bundle.iter().for_each(tell_written);
    }
    Ok(Exit::YES)
}

fn tell_written(file: &PathBuf) {
    output::tell(format!(
        "wrote {}; check it with `world verify`, and elsewhere with the key that `world key` prints",
        Raw::new(file)
    ));
}
