use std::{
    io::{self, BufWriter, Write},
    thread,
    time::Duration,
};

use world_kernel::target::{Cursor, parse_name};

use super::project;
use crate::output::{self, Exit};

const INTERVAL: Duration = Duration::from_millis(50);

/// Print all that happens in targets, as JSON lines, from the start and then as it comes
///
/// It reads the log, so a slow reader neither slows a run nor misses a line.
#[derive(clap::Args)]
pub struct Args {
    /// Only this target
    #[arg(value_parser = parse_name)]
    name: Option<String>,
    /// Go on after the line with this `cursor`
    #[arg(long, value_name = "CURSOR", visible_alias = "from")]
    after: Option<Cursor>,
    /// Begin now
    #[arg(long, conflicts_with = "after")]
    new: bool,
    /// End at the last line that there is
    #[arg(long)]
    once: bool,
    /// It always is
    #[arg(long, hide = true)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (project, mut out) = (project::open()?, BufWriter::new(io::stdout().lock()));
    let size = project.store().log_size()?;
    if let Some(after) = args.after {
        anyhow::ensure!(
            after.entry < size,
            "the log has not reached {after}; was it restored, or is this another project?"
        );
    }
    if let Some(name) = &args.name
        && project.targets()?.iter().all(|target| target.name != *name)
    {
        output::tell(format!("there is no target named `{name}` now"));
    }
    let mut next = if args.new { size } else { args.after.map_or(0, |after| after.entry) };
    loop {
        let size = project.store().log_size()?;
        for index in next..size {
            let mut lines = project.watched(index)?;
            lines.retain(|it| {
                Some(it.cursor) > args.after
                    && args.name.as_ref().is_none_or(|name| it.line["target"] == **name)
            });
            lines.iter().try_for_each(|watched| output::json_line(&mut out, &watched.line))?;
        }
        next = size;
        out.flush()?;
        if args.once {
            return Ok(Exit::YES);
        }
        thread::sleep(INTERVAL);
    }
}
