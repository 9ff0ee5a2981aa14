use std::io::{self, Write};

use super::project;
use crate::output::{self, Exit};

/// Print a commit trailer that names the entries behind a workspace's changes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  git commit -a --trailer \"$(world provenance)\"")]
pub struct Args {
    /// A workspace, open or applied [default: the latest]
    name: Option<String>,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let provenance = project::open_to_read()?.provenance(args.name.as_deref())?;
    match args.json {
        true => output::print_json(&provenance)?,
        false => writeln!(io::stdout(), "{provenance}")?,
    }
    Ok(Exit::YES)
}
