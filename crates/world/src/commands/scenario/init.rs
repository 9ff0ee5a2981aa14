//! `world scenario init`

use std::{
    fs::File,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;

use super::page;
use crate::output::Exit;

const STARTER: &str = include_str!("starter.yaml");

/// Write a small scenario to start from
#[derive(clap::Args)]
pub struct Args {
    /// A file that does not exist yet, or `-` for standard output
    #[arg(default_value = "scenario.yaml")]
    file: PathBuf,
}

pub fn run(Args { file }: Args) -> anyhow::Result<Exit> {
    if file.as_os_str() == "-" {
        io::stdout().write_all(STARTER.as_bytes())?;
        return Ok(Exit::YES);
    }
    let written = File::create_new(&file).and_then(|mut new| new.write_all(STARTER.as_bytes()));
    written.with_context(|| format!("cannot create {}", file.display()))?;
    page::note(format_args!(
        "Wrote {}. Try: world explore {}",
        file.display(),
        page::shell_word(&file)
    ));
    Ok(Exit::YES)
}
