use std::io::{self, Write};

use clap::CommandFactory;

use crate::{Cli, output::Exit};

/// Print a completion script for your shell
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "world", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::YES)
}
