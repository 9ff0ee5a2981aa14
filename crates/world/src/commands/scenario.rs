//! `world scenario`

mod import;
mod init;
pub mod input;
mod margins;
pub mod minimize;
pub mod page;
pub mod program;
mod replay;
mod validate;

use crate::output::Exit;

/// Write, check and replay the scenarios that `world explore` searches
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Init(init::Args),
    Import(import::Args),
    Validate(validate::Args),
    Run(replay::Args),
    Margins(margins::Args),
    Minimize(minimize::Args),
    /// Print the JSON Schema of a scenario file, for an editor
    Schema,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    match args.command {
        Command::Init(args) => init::run(args),
        Command::Import(args) => import::run(args),
        Command::Validate(args) => validate::run(args),
        Command::Run(args) => replay::run(args),
        Command::Margins(args) => margins::run(args),
        Command::Minimize(args) => minimize::run(args),
        Command::Schema => page::print_document(&world_sim::schema()).map(|()| Exit::YES),
    }
}
