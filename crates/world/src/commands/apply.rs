use serde_json::json;
use world_kernel::words::notes;

use super::project::{self, Choice};
use crate::{
    output::{self, Exit},
    render::summary,
};

/// Bring a workspace's changes into the real folder: all of them, or on a conflict none
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  world apply\n  world apply fix src/pay.rs dist/app.js")]
pub struct Args {
    #[command(flatten)]
    pub choice: Choice,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let selection = args.choice.resolve(&project)?;
    let applied = match project.apply(&selection) {
        Ok(Some(applied)) => applied,
        Ok(None) => {
            return summary::nothing_done(
                "this project has no workspace, so there is nothing to apply",
                args.json,
                Exit::YES,
            );
        }
        Err(error) => return project::report_conflicts(error, args.json),
    };
    let name = &applied.workspace.name;
    if args.json {
        let report = json!({
            "workspace": name,
            "changes": applied.changes,
            "merged": applied.merged,
            "kept": applied.kept,
            "withheld": summary::withheld_json(&applied.withheld),
            "auto_run": summary::auto_run_json(&applied.auto_run),
            "branches": applied.branches,
            "stale": applied.stale,
            "closed": applied.closed,
        });
        return output::print_json(&report).map(|()| Exit::YES);
    }
    // What was done is told even if the list cannot be written.
    let listed = summary::list_changes(&applied.changes, &applied.merged);
    notes::of_apply(&applied).iter().for_each(output::tell);
    Ok(listed.map(|()| Exit::YES)?)
}
