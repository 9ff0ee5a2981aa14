use std::io::{self, Write};

use world_core::{prose::count, size};

use super::project;
use crate::output::{self, Exit};

/// Free the space of closed workspaces, unused frozen copies and objects that no entry refers to
///
/// The log stays whole, and so does undo; a closed workspace comes back without its ignored files.
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let cleaned = project::open_to_read()?.collect_garbage()?;
    if args.json {
        output::print_json(&cleaned)?;
    } else {
        writeln!(
            io::stdout(),
            "freed {}, with {} from the store",
            size::format(cleaned.freed_bytes),
            count(cleaned.store.objects, "object")
        )?;
    }
    Ok(Exit::YES)
}
