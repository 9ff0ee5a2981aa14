use std::io::{self, Write};

use serde_json::json;
use world_core::{escape, size};
use world_kernel::{
    Project,
    target::{Handle, Target},
};

use super::Which;
use crate::{
    commands::project,
    output::{self, Exit},
    render::{table, target},
};

/// Describe a target: its policy, its runs, and their incidents, gaps and coverage
#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    which: Which,
    #[arg(long)]
    json: bool,
}

/// List the project's targets
#[derive(clap::Args)]
pub struct Ls {
    #[arg(long)]
    json: bool,
}

pub fn show(args: Show) -> anyhow::Result<Exit> {
    let (standing, mut out) =
        (project::open()?.standing(&args.which.handle())?, io::stdout().lock());
    if args.json {
        return output::json_line(out, &standing).map(|()| Exit::YES);
    }
    let (Target { name, generation, revision, quarantine, .. }, spec) =
        (&standing.target, &standing.target.generation.spec);
    let limits = spec.limits;
    let [memory, disk] = [limits.memory_bytes, limits.disk_bytes]
        .map(|bytes| size::format(bytes.unwrap_or_default()));
    let mut fields = vec![
        ("target", format!("{name}@{}, revision {revision}", generation.number)),
        (
            "state",
            format!(
                "{}{}",
                standing.target.state(),
                quarantine.as_ref().map_or_default(|why| format!(": {why}"))
            ),
        ),
        ("lease", target::lease(&standing.target)),
        ("workspace", standing.workspace.clone().unwrap_or("closed".into())),
        ("driver", target::driver(&spec.driver)),
        (
            "limits",
            format!(
                "{memory} of memory, {} processes, {disk} of disk",
                limits.processes.unwrap_or_default()
            ),
        ),
        (
            "network",
            if spec.allow_net.is_empty() { "none".into() } else { spec.allow_net.join(", ") },
        ),
        ("policy", spec.digest().to_string()),
    ];
    fields.extend((!spec.inputs.is_empty()).then(|| ("inputs", generation.inputs.to_string())));
    fields.extend(generation.incident.map(|entry| ("recovers", format!("from incident {entry}"))));
    fields
        .iter()
        .try_for_each(|(label, value)| writeln!(out, "{label:10} {}", escape::line(value)))?;
    for run in &standing.runs {
        writeln!(out, "\n{}", target::run_line(run))?;
        target::run_details(run)
            .iter()
            .try_for_each(|line| writeln!(out, "  {}", escape::line(line)))?;
    }
    Ok(Exit::YES)
}

pub fn ls(args: Ls) -> anyhow::Result<Exit> {
    let (standings, mut out) = (project::open()?.standings()?, io::stdout().lock());
    if args.json {
        output::json_line(out, &json!({"targets": standings}))?;
    } else if standings.is_empty() {
        output::tell("this project has no target; `world target create NAME` makes one");
    } else {
        let row = |it: &world_kernel::target::Standing| {
            let (Target { name, generation, .. }, workspace) =
                (&it.target, it.workspace.clone().unwrap_or("-".into()));
            [
                format!("{name}@{}", generation.number),
                it.target.state().into(),
                generation.spec.driver.name().into(),
                workspace,
                it.runs.len().to_string(),
                target::lease(&it.target),
            ]
        };
        let headings = ["TARGET", "STATE", "DRIVER", "WORKSPACE", "RUNS", "LEASE"];
        table::lines(headings, standings.iter().map(row))
            .try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(Exit::YES)
}

/// What a command that changed a target says of it.
pub fn tell_state(project: &Project, target: &Target, as_json: bool) -> anyhow::Result<Exit> {
    if as_json {
        output::print_json(
            &project.standing(&Handle { name: target.name.clone(), ..Handle::default() })?,
        )?;
    } else {
        let Target { name, generation, .. } = target;
        output::tell(format!(
            "{name}@{} is {}; its lease {}",
            generation.number,
            target.state(),
            target::lease(target)
        ));
    }
    Ok(Exit::YES)
}
