use std::io::{self, Write};

use world_core::{escape, prose::count};

use super::project;
use crate::output::{self, Exit};

/// Run every recorded plan again, with no live effect, and name the first that comes out differently
#[derive(clap::Args)]
pub struct Args {
    /// A workspace, open or closed [default: all of them]
    name: Option<String>,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let replayed = project::open_to_read()?.replay(args.name.as_deref())?;
    let mut out = io::stdout().lock();
    match &replayed.divergence {
        _ if args.json => output::json_line(&mut out, &replayed)?,
        Some(first) => writeln!(
            out,
            "entry {} diverges in its {}: {}",
            first.entry,
            first.stage,
            escape::text(&first.detail)
        )?,
        None => writeln!(out, "{} replayed, byte for byte", count(replayed.calls, "call"))?,
    }
    if let Some(first) = replayed.unreplayable.first() {
        output::tell(format!(
            "{} not replayed, the first at entry {first}: a payload was erased or masked",
            count(replayed.unreplayable.len(), "call")
        ));
    }
    Ok(if replayed.divergence.is_none() { Exit::YES } else { Exit::NO })
}
