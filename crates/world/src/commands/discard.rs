use serde_json::json;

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
        output::tell(format!("discarded {name}; `world undo` brings it back"));
    }
    Ok(Exit::YES)
}
