use std::io::{self, Write};

use serde_json::json;
use world_core::escape;
use world_kernel::Error;

use super::project;
use crate::{
    output::{self, Exit},
    render::count,
};

/// Recheck every hash in the store, and name the first damaged entry or object
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut out = io::stdout();
    match project::open_to_read().and_then(|project| project.verify()) {
        Ok(verified) if args.json => output::json_line(
            out,
            &json!({"sound": true, "entries": verified.head.size, "objects": verified.objects, "root": verified.head.root}),
        )?,
        Ok(verified) => {
            writeln!(
                out,
                "sound: {} and {}",
                count(verified.head.size, "entry"),
                count(verified.objects, "object")
            )?;
            writeln!(out, "root: {}", verified.head.root)?;
            output::tell(
                "entries cut off the end would leave no trace here; only a root kept elsewhere can show that",
            );
        }
        Err(Error::Store(damage)) if damage.is_damage() => {
            match args.json {
                true => {
                    output::json_line(out, &json!({"sound": false, "damage": damage.to_string()}))?
                }
                false => writeln!(out, "{}", escape::text(damage.to_string()))?,
            }
            return Ok(Exit::NO);
        }
        Err(error) => return Err(error.into()),
    }
    Ok(Exit::YES)
}
