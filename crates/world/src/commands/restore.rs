use std::path::PathBuf;

use serde_json::json;
use world_core::{Raw, prose::count};
use world_kernel::Project;

use crate::output::{self, Exit};

/// Verify a backup and make it the project's store; the project's own files are not touched
#[derive(clap::Args)]
pub struct Args {
    /// A file that `world backup` wrote
    file: PathBuf,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let location = super::project::locate()?;
    let (head, replaced) = Project::restore(&location, &args.file)?;
    if args.json {
        output::print_json(
            &json!({"entries": head.size, "root": head.root, "replaced": replaced}),
        )?;
    } else {
        output::tell(format!("restored {}", count(head.size, "entry")));
        replaced
            .inspect(|path| output::tell(format!("the state that was there is kept in {path}")));
        if location.known_key().is_ok_and(|key| key.is_none()) {
            output::tell(format!(
                "a backup holds no signing key; if the project has moved, copy its old one to {}",
                Raw::new(location.key_path())
            ));
        }
    }
    Ok(Exit::YES)
}
