//! `world gate`

mod attest;
mod authorize;
pub mod files;
mod keygen;
mod repair;
mod verdict;

use crate::output::Exit;

/// Authorize a release only on evidence that was recomputed for its exact commit
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Keygen(keygen::Args),
    Attest(attest::Args),
    Authorize(authorize::Args),
    Repair(repair::Args),
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    match args.command {
        Command::Keygen(args) => keygen::run(args),
        Command::Attest(args) => attest::run(args),
        Command::Authorize(args) => authorize::run(args),
        Command::Repair(args) => repair::run(args),
    }
}
