use serde_json::json;
use world_core::prose::count;

use super::project;
use crate::output::{self, Exit};

/// Erase a stored payload for good; the log keeps its digest, and still verifies
///
/// An apply that needs an erased file can no longer be undone. Backups are not touched, nor is a state
/// that `restore` moved aside.
#[derive(clap::Args)]
pub struct Args {
    /// An object's digest, a `run.started` entry for its arguments, or a `run.finished` one for its output
    #[arg(value_name = "REF")]
    reference: String,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let Some(found) = project.find(&args.reference)? else {
        return Ok(project::tell_not_found(&project, &args.reference));
    };
    let erased = project.forget(&found)?;
    if args.json {
        output::print_json(&json!({"forgotten": erased}))?;
    } else {
        output::tell(format!("erased {}", count(erased.len(), "object")));
    }
    Ok(Exit::YES)
}
