//! One file for each command.

mod completions;

use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Completions(completions::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Completions(args) => completions::run(args),
        }
    }
}
