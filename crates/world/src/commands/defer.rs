use std::time::Duration;

use serde_json::json;
use world_core::duration;

use super::approve::open_to_decide;
use crate::{
    output::{self, Exit},
    render::governed,
};

/// Give yourself more time to decide a request
#[derive(clap::Args)]
pub struct Args {
    /// As `world inbox` gives it
    pub id: u64,
    /// How long from now it waits
    #[arg(long = "for", value_name = "DURATION", default_value = "24h", value_parser = duration::parse)]
    pub wait: Duration,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let deadline = open_to_decide()?.defer(args.id, args.wait)?.packet.deadline;
    match args.json {
        true => output::print_json(&json!({"id": args.id, "deadline": deadline}))?,
        false => {
            output::tell(format!("request {} waits until {}", args.id, governed::local(deadline)))
        }
    }
    Ok(Exit::YES)
}
