use std::io::{self, Write};

use anstyle::Style;
use serde_json::json;
use world_core::escape;
use world_lang::docs::{self, Kind};

use super::Printer;
use crate::output::{Exit, Palette};

/// Search the standard library and the examples
#[derive(clap::Args)]
pub struct Args {
    /// Words of a name, module, signature or description [default: list everything]
    query: Vec<String>,
}

pub(super) fn run(args: Args, printer: Printer) -> anyhow::Result<Exit> {
    let query = args.query.join(" ");
    let entries = docs::search(&query);
    let bold = Palette::of(&io::stdout()).pick(Style::new().bold());
    let mut out = io::stdout().lock();
    for (rank, entry) in entries.iter().enumerate().filter(|_| !printer.json) {
        let docs::Entry { module, name, definition, summary, .. } = entry;
        match entry.kind {
            Kind::Example if rank == 0 => writeln!(out, "{definition}")?,
            Kind::Example => {
                writeln!(out, "{bold}example: {name}{bold:#}\n    {summary}")?;
                writeln!(out, "    Read it with `world lang docs example {name}`.\n")?;
            }
            Kind::Function | Kind::Type => {
                writeln!(out, "{bold}{module}: {definition}{bold:#}\n    {summary}")?;
                entry.examples.iter().try_for_each(|example| writeln!(out, "    > {example}"))?;
                writeln!(out)?;
            }
        }
    }
    let (exit, summary) = match entries.len() {
        0 => (
            Exit::NO,
            format!(
                "nothing matches `{}`; `world lang docs` lists everything",
                escape::line(query)
            ),
        ),
        _ => (Exit::YES, String::new()),
    };
    printer.finish(exit, json!({"entries": entries}), &summary)
}
