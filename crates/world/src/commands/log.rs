use std::{
    io::{self, BufWriter, Write},
    thread,
    time::Duration,
};

use super::project;
use crate::{
    output::{self, Exit, Palette},
    render::entry,
};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

/// Print the project's history, oldest first
#[derive(clap::Args)]
pub struct Args {
    /// Keep printing entries as they come
    #[arg(short, long)]
    pub follow: bool,
    /// Begin with the last N entries
    #[arg(short = 'n', long, value_name = "N")]
    pub last: Option<u64>,
    /// One object a line
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open_to_read()?;
    let (store, palette) = (project.store(), Palette::of(&io::stdout()));
    let mut next =
        args.last.map_or(Ok(0), |last| store.log_size().map(|size| size.saturating_sub(last)))?;
    let (mut out, mut exit) = (BufWriter::new(io::stdout().lock()), Exit::YES);
    loop {
        let size = store.log_size()?;
        for index in next..size {
            match store.entry(index) {
                Ok(entry) if args.json => {
                    output::json_line(&mut out, &entry::json(&project, &entry))?
                }
                Ok(entry) => writeln!(out, "{}", entry::line(&project, &entry, palette))?,
                Err(error) if error.is_damage() => {
                    out.flush()?;
                    output::report(&error.into());
                    exit = Exit::TROUBLE;
                }
                Err(error) => return Err(error.into()),
            }
        }
        next = size;
        out.flush()?;
        if !args.follow {
            return Ok(exit);
        }
        thread::sleep(FOLLOW_INTERVAL);
    }
}
