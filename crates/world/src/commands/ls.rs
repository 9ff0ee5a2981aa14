use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::json;
use world_kernel::Listed;

use super::project;
use crate::{
    output::{self, Exit},
    render::{shell_line, table},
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
    } else if all.is_empty() {
        output::tell("this project has no workspace");
    } else {
        let rows = all.into_iter().map(|Listed { workspace, live, changes, command }| {
            let used = if live { "running".into() } else { age(workspace.used_at) };
            let [changes, ignored] =
                [changes as u64, workspace.written.ignored].map(|count| format!("{count:7}"));
            [workspace.name, changes, ignored, used, shell_line(&command, 60)]
        });
        table::lines(["NAME", "CHANGES", "IGNORED", "USED", "COMMAND"], rows)
            .try_for_each(|line| writeln!(out, "{line}"))?;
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
