use std::path::PathBuf;

use serde_json::json;
use world_core::prose::count;
use world_lang::Transition;

use super::{Printer, files};
use crate::output::Exit;

/// Report every syntax, type and effect error
#[derive(clap::Args)]
pub struct Args {
    /// The `.ail` files to check
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Also demand what publishing does: only `std/` imports, and a pure `main(string) -> string`
    #[arg(long, conflicts_with = "root")]
    transition: bool,
    #[command(flatten)]
    modules: files::Modules,
}

pub(super) fn run(args: Args, mut printer: Printer) -> anyhow::Result<Exit> {
    for file in &args.files {
        if args.transition {
            match Transition::compile(files::source(file)?) {
                Ok(transition) => printer.report(transition.program().warnings()),
                Err(report) => printer.report(&report),
            }
        } else {
            args.modules.compile(file, &mut printer)?;
        }
    }
    let summary = format!("checked {}", count(args.files.len(), "file"));
    printer.finish(Exit::YES, json!({}), &summary)
}
