use serde_json::json;
use world_kernel::Found;

use super::project;
use crate::output::{self, Exit};

/// Copy a workspace, or its source files as they were at some entry, to try something else from the same point
#[derive(clap::Args)]
pub struct Args {
    /// A workspace; or an entry's index, `head` or hash
    #[arg(value_name = "NAME|REF")]
    name: String,
    new: String,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let name = match project.find(&args.name) {
        Ok(Some(Found::Entry(entry))) if !project.has_workspace(&args.name)? => {
            project.fork_entry(&entry, &args.new)?.name
        }
        _ => project.fork(&args.name, &args.new)?.name,
    };
    if args.json {
        output::print_json(&json!({"workspace": name, "from": args.name}))?;
    } else {
        output::tell(format!(
            "forked {} as {name}; continue with `world run -w {name}`",
            args.name
        ));
    }
    Ok(Exit::YES)
}
