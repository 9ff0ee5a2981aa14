use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::json;
use world_kernel::Listed;

use super::project;
use crate::{
    output::{self, Exit},
    render::shell_line,
};

/// List the project's workspaces, latest first
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (all, mut out) = (project::open()?.workspaces()?, io::stdout().lock());
    if args.json {
        let describe = |Listed { workspace, live, changes, command }: &Listed| {
            json!({
                "name": workspace.name,
                "live": live,
                "changes": changes,
                "ignored_written": workspace.written.ignored,
                "forked_at": workspace.base.taken_at,
                "used_at": workspace.used_at,
                "command": command,
            })
        };
        output::json_line(
            out,
            &json!({"workspaces": all.iter().map(describe).collect::<Vec<_>>()}),
        )?;
    } else if let Some(width) = all.iter().map(|listed| listed.workspace.name.len().max(4)).max() {
        writeln!(out, "{:width$}  CHANGES  IGNORED  {:8}  COMMAND", "NAME", "USED")?;
        for Listed { workspace, live, changes, command } in all {
            let used = if live { "running".into() } else { age(workspace.used_at) };
            writeln!(
                out,
                "{:width$}  {changes:7}  {:7}  {used:8}  {}",
                workspace.name,
                workspace.written.ignored,
                shell_line(&command, 60)
            )?;
        }
    } else {
        output::tell("this project has no workspace");
    }
    Ok(Exit::YES)
}

fn age(time: Timestamp) -> String {
    match Timestamp::now().as_second() - time.as_second() {
        seconds @ ..60 => format!("{}s ago", seconds.max(0)),
        seconds @ ..3600 => format!("{}m ago", seconds / 60),
        seconds @ ..86400 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86400),
    }
}
