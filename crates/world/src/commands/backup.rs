use std::path::PathBuf;

use serde_json::json;
use world_core::{Raw, prose::count};

use super::project;
use crate::output::{self, Exit};

/// Copy the project's store to one file, even while commands are running
#[derive(clap::Args)]
pub struct Args {
    /// A file that does not exist yet
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (head, file) = (project::open_to_read()?.back_up(&args.file)?, Raw::new(&args.file));
    if args.json {
        output::print_json(&json!({"file": file, "entries": head.size, "root": head.root}))?;
    } else if head.size == 0 {
        output::tell(format!("this project has no log yet, so {file} holds nothing to restore"));
    } else {
        output::tell(format!(
            "wrote {} to {file}; `world restore` reads it back",
            count(head.size, "entry")
        ));
    }
    Ok(Exit::YES)
}
