//! The command line: parse, call, render. Nothing is decided here.

mod commands;
mod help;
mod output;
mod render;
mod text;

use std::process::ExitCode;

use clap::Parser;

/// Let an agent work freely, know exactly what it did, and ship only what survives checking.
#[derive(Parser)]
#[command(name = "world", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// Work against a `world serve`, with the token in $WORLD_TOKEN
    #[arg(long, global = true, value_name = "URL", display_order = 900)]
    server: Option<String>,
}

fn main() -> ExitCode {
    world_kernel::serve_if_launched();
    world_gate::offer_tools();
    let Cli { command, server } = Cli::try_parse()
        .unwrap_or_else(|error| help::command().try_get_matches().err().unwrap_or(error).exit());
    output::finish(match server {
        Some(server) => commands::remote::run(command, &server),
        None => command.run(),
    })
}
