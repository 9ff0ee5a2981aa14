use std::{
    collections::HashMap,
    io::{self, IsTerminal, Write},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;
use world_core::size;
use world_kernel::target::Standing;

use super::project;
use crate::{
    output::{self, Exit},
    render::{shell_line, table, target},
};

const INTERVAL: Duration = Duration::from_secs(1);
const HEADINGS: [&str; 8] =
    ["TARGET", "STATE", "CPU", "CPU TIME", "MEMORY", "PROCESSES", "LEASE", "LARGEST"];

/// Show what each target's processes take. On a terminal it refreshes until Ctrl-C
#[derive(clap::Args)]
pub struct Args {
    /// Print once, as it does into a pipe
    #[arg(long)]
    once: bool,
    /// Print once, with every process
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (project, mut out) = (project::open()?, io::stdout().lock());
    let (refreshes, mut earlier) = (out.is_terminal() && !args.once, HashMap::new());
    loop {
        let standings = project.standings()?;
        if args.json {
            let brief = |Standing { target, survey, .. }: &Standing| json!({"name": target.name, "generation": target.generation.number, "state": target.state(), "expires": target.expires, "survey": survey});
            output::json_line(
                out,
                &json!({"targets": Vec::from_iter(standings.iter().map(brief))}),
            )?;
            return Ok(Exit::YES);
        }
        let rows = standings.iter().map(|standing| row(standing, &mut earlier));
        let table = String::from_iter(table::lines(HEADINGS, rows).map(|line| line + "\n"));
        write!(out, "{}{table}", if refreshes { "\x1b[H\x1b[2J" } else { "" })?;
        if !refreshes {
            return Ok(Exit::YES);
        }
        out.flush()?;
        thread::sleep(INTERVAL);
    }
}

/// What was not measured is a dash, and never zero. `earlier` has each run's last CPU time.
fn row(
    Standing { target, survey, .. }: &Standing,
    earlier: &mut HashMap<Option<u64>, (Instant, u64)>,
) -> [String; 8] {
    let [share, time, memory, processes] =
        survey.as_ref().map_or([(); 4].map(|()| "-".into()), |survey| {
            let (load, now) = (survey.load, Instant::now());
            let share = earlier.insert(target.run, (now, load.cpu_us)).map(|(then, cpu_us)| {
                format!(
                    "{:.0}%",
                    load.cpu_us.saturating_sub(cpu_us) as f64 / 1e4 / (now - then).as_secs_f64()
                )
            });
            let time = format!("{:.2} s", load.cpu_us as f64 / 1e6);
            [
                share.unwrap_or("-".into()),
                time,
                size::format(load.memory_bytes),
                load.processes.to_string(),
            ]
        });
    let largest = survey
        .iter()
        .flat_map(|survey| &survey.processes)
        .max_by_key(|process| process.memory_bytes);
    let largest = largest.map_or_default(|process| shell_line(&process.argv, 40));
    let name = format!("{}@{}", target.name, target.generation.number);
    [name, target.state().into(), share, time, memory, processes, target::lease(target), largest]
}
