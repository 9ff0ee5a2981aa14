use std::io::{self, Write};

use serde_json::json;

use super::project;
use crate::output::{self, Exit};

/// Print the public key that verifies this project's bundles and checkpoints
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let key = project::open_to_read()?.public_key()?;
    match args.json {
        true => output::print_json(&json!({"id": key.id(), "pem": key.to_pem()}))?,
        false => write!(io::stdout(), "{}", key.to_pem())?,
    }
    Ok(Exit::YES)
}
