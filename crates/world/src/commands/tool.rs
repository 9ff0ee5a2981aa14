use std::{
    io::{self, Write},
    path::PathBuf,
};

use serde_json::json;
use world_core::escape;
use world_kernel::{Door, Published};

use super::{agent::Agent, project};
use crate::{
    output::{self, Exit},
    render::governed,
};

/// List, publish and retire tools
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tools that an agent with these grants is offered
    List(Agent),
    /// Type a manifest's tools, run their rows, prove their contracts, and offer them to every agent
    Publish { manifest: PathBuf },
    /// Stop offering a published tool. Its calls can still be replayed
    Retire { name: String },
    /// Offer an earlier revision of a published tool again
    Revert { name: String, revision: usize },
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut out = io::stdout().lock();
    let tools = match args.command {
        Command::List(agent) => return list(&*agent.connect(None, true)?, args.json),
        Command::Publish { manifest } => {
            let (vetted, published) = project::open()?.publish(&manifest)?;
            if args.json {
                return output::json_line(out, &json!({"tools": published, "vetted": vetted}))
                    .map(|()| Exit::YES);
            }
            for evidence in vetted.iter().flat_map(|tool| &tool.evidence) {
                writeln!(out, "{}", governed::evidence(evidence))?;
            }
            published
        }
        Command::Retire { name } => vec![project::open()?.retire(&name)?],
        Command::Revert { name, revision } => vec![project::open()?.revert_tool(&name, revision)?],
    };
    if args.json {
        return output::json_line(out, &json!({"tools": tools})).map(|()| Exit::YES);
    }
    for Published { name, number, version, retired, .. } in tools {
        output::tell(if retired {
            format!("{name} is retired")
        } else {
            format!("{name} is at revision {number}, {}", version.short())
        });
    }
    Ok(Exit::YES)
}

pub fn list(door: &dyn Door, as_json: bool) -> anyhow::Result<Exit> {
    let (tools, mut out) = (door.tools()?, io::stdout().lock());
    if as_json {
        return output::json_line(out, &json!({"tools": tools})).map(|()| Exit::YES);
    }
    let width = tools.iter().map(|tool| tool.name.len()).max().unwrap_or(0);
    for tool in tools {
        let about = if tool.title.is_empty() { &tool.description } else { &tool.title };
        let effects = if tool.effects.is_empty() { "pure".into() } else { tool.effects.join(", ") };
        writeln!(
            out,
            "{:width$}  {:17} {}",
            tool.name,
            escape::line(effects),
            governed::brief(about)
        )?;
    }
    Ok(Exit::YES)
}
