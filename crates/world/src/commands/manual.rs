use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use clap::Command;
use world_core::Raw;

use crate::{help, output::Exit};

/// Print the reference of every command, as Markdown
#[derive(clap::Args)]
pub struct Args {
    /// Write manual pages into this folder instead
    #[arg(long, value_name = "DIR")]
    pages: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut world = help::command().disable_help_subcommand(true);
    if let Some(folder) = args.pages {
        fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(world, &folder))
            .with_context(|| format!("cannot write into {}", Raw::new(&folder)))?;
        return Ok(Exit::YES);
    }
    world.build();
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(
        out,
        "# Commands\n\n`world manual` prints this page.\n\n```text\n{}```",
        world.render_help()
    )?;
    for (name, ..) in help::JOBS.iter().flat_map(|(_, rows)| *rows) {
        world.find_subcommand(name).map(|command| describe(command, &mut out)).transpose()?;
    }
    Ok(out.flush().map(|()| Exit::YES)?)
}

fn describe(command: &Command, out: &mut impl Write) -> io::Result<()> {
    // What all commands share is said once, at the top.
    let mut own = command.clone().mut_args(|arg| match arg.get_id().as_str() {
        "help" | "server" => arg.hide(true),
        _ => arg,
    });
    let about = own.get_long_about().or(own.get_about()).cloned().unwrap_or_default();
    own = own.about(about);
    let name = command.get_bin_name().unwrap_or_default();
    writeln!(out, "\n## {name}\n\n```text\n{}\n```", own.render_help().to_string().trim_end())?;
    command.get_subcommands().try_for_each(|inner| describe(inner, out))
}
