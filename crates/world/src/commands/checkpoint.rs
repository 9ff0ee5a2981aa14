use std::io::{self, Write};

use serde_json::json;

use super::project;
use crate::output::{self, Exit};

/// Print the log's size and root, signed; kept elsewhere, it lets `world verify` notice lost entries
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let note = project::open()?.checkpoint()?;
    match args.json {
        true => output::print_json(&json!({"checkpoint": note}))?,
        false => write!(io::stdout(), "{note}")?,
    }
    Ok(Exit::YES)
}
