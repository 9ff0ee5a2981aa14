//! One file for each command.

mod completions;
mod lang;

use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Completions(completions::Args),
    Lang(lang::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Completions(args) => completions::run(args),
            Self::Lang(args) => lang::run(args),
        }
    }
}
