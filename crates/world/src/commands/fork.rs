use std::io;

use serde_json::json;

use super::project;
use crate::output::{self, Exit};

/// Copy a workspace, to try something else from the same point
#[derive(clap::Args)]
pub struct Args {
    name: String,
    new: String,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let name = project::open()?.fork(&args.name, &args.new)?.name;
    if args.json {
        output::json_line(io::stdout(), &json!({"workspace": name, "from": args.name}))?;
    } else {
        output::tell(format!(
            "forked {} as {name}; continue with `world run -w {name}`",
            args.name
        ));
    }
    Ok(Exit::YES)
}
