use serde_json::json;
use world_core::prose::count;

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
    match applied.changes.len() {
        0 => output::tell(format!("{name} holds no change to a file that the project lacks")),
        changes => output::tell(format!(
            "applied {} from {name}; `world undo` takes that back",
            count(changes, "change")
        )),
    }
    for branch in &applied.branches {
        let adopt = if branch.is_head && branch.repository.bytes().is_empty() {
            format!(
                "; if your branch has not moved, `git reset {}` adopts them and keeps your files",
                branch.name
            )
        } else {
            String::new()
        };
        output::tell(format!(
            "the new branch {} holds {} made inside{adopt}",
            summary::branch_name(branch),
            count(branch.commits, "commit")
        ));
    }
    summary::tell_auto_run(&applied.auto_run);
    applied.stale.iter().for_each(output::tell);
    if applied.closed && applied.workspace.written.ignored > 0 {
        output::tell(format!(
            "{} stayed behind",
            count(applied.workspace.written.ignored, "ignored path")
        ));
    }
    summary::tell_kept(&applied.kept);
    summary::tell_withheld(&applied.withheld);
    Ok(listed.map(|()| Exit::YES)?)
}
