use serde_json::json;
use world_kernel::words::notes;

use super::project;
use crate::output::{self, Exit};

/// Throw a workspace away
#[derive(clap::Args)]
pub struct Args {
    /// [default: the latest]
    pub name: Option<String>,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let name = project::open()?.discard(args.name.as_deref())?.name;
    if args.json {
        output::print_json(&json!({"workspace": name}))?;
    } else {
        output::tell(notes::of_discard(&name));
    }
    Ok(Exit::YES)
}
