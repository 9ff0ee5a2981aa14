use serde_json::json;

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
    let (name, what) =
        (&undone.workspace.name, if undone.changes.is_some() { "apply" } else { "discard" });
    let changes = undone.changes.unwrap_or_default();
    if args.json {
        output::print_json(
            &json!({"workspace": name, "undone": what, "changes": changes, "kept": undone.kept, "kept_branches": undone.kept_branches}),
        )?;
    } else {
        let listed = summary::list_changes(&changes, &[]);
        output::tell(format!("undid the {what}; its changes are back in {name}"));
        summary::tell_kept(&undone.kept);
        for branch in &undone.kept_branches {
            output::tell(format!(
                "the branch {} stays, because it has moved or is checked out",
                summary::branch_name(branch)
            ));
        }
        listed?;
    }
    Ok(Exit::YES)
}
