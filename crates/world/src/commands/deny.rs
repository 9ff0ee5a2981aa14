use serde_json::json;

use super::approve::open_to_decide;
use crate::output::{self, Exit};

/// Deny a request
#[derive(clap::Args)]
pub struct Args {
    /// As `world inbox` gives it
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<u64>,
    /// What the agent is told
    #[arg(short, long, default_value = "", hide_default_value = true)]
    pub reason: String,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = open_to_decide()?;
    for id in args.ids {
        let standing = project.deny(id, &args.reason)?.standing;
        match args.json {
            true => output::print_json(&json!({"id": id, "standing": standing.word()}))?,
            false => output::tell(format!("request {id} is denied")),
        }
    }
    Ok(Exit::YES)
}
