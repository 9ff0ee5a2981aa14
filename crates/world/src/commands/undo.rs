use serde_json::json;
use world_kernel::words::notes;

use super::project;
use crate::{
    output::{self, Exit},
    render::summary,
};

/// Take back the latest apply or discard; again for the one before
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let undone = match project::open()?.undo() {
        Ok(Some(undone)) => undone,
        Ok(None) => {
            return summary::nothing_done(
                "there is no apply or discard to undo",
                args.json,
                Exit::NO,
            );
        }
        Err(error) => return project::report_conflicts(error, args.json),
    };
    let changes = undone.changes.as_deref().unwrap_or_default();
    if args.json {
        output::print_json(
            &json!({"workspace": undone.workspace.name, "undone": undone.what(), "changes": changes, "kept": undone.kept, "kept_branches": undone.kept_branches}),
        )?;
    } else {
        let listed = summary::list_changes(changes, &[]);
        notes::of_undo(&undone).iter().for_each(output::tell);
        listed?;
    }
    Ok(Exit::YES)
}
