//! The command line: parse, call, render. Nothing is decided here.

mod commands;
mod output;
mod render;

use std::process::ExitCode;

use clap::Parser;

/// Let an agent work freely, know exactly what it did, and ship only what survives checking.
#[derive(Parser)]
#[command(name = "world", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    world_sandbox::serve_if_launched();
    world_kernel::target::supervise_if_launched();
    output::finish(Cli::parse().command.run())
}
