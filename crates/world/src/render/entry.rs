//! Log entries, as one line or in full.

use std::io::Write;

use anstyle::AnsiColor;
use jiff::tz::TimeZone;
use serde::Serialize;
use world_core::{Digest, Raw, escape, prose::count};
use world_kernel::{
    Event, Output, Project,
    words::entry::{excerpt, fields, summary},
};
use world_store::Entry;

use crate::output::Palette;

/// The entry, with a run's arguments looked up beside it.
pub fn json<'a>(project: &Project, entry: &'a Entry) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Resolved<'a> {
        #[serde(flatten)]
        entry: &'a Entry,
        #[serde(skip_serializing_if = "Option::is_none")]
        argv: Option<Vec<Raw>>,
    }
    let command = entry.content.data["command"].as_str().and_then(|digest| digest.parse().ok());
    Resolved { entry, argv: command.map(|command| project.arguments(command)) }
}

pub fn line(project: &Project, entry: &Entry, palette: Palette) -> String {
    let (style, kind) =
        (palette.pick(AnsiColor::Yellow.on_default()), escape::line(&entry.content.kind));
    let time = TimeZone::system().to_datetime(entry.time).strftime("%F %T");
    let summary = Event::of(entry).map_or_default(|event| summary(project, &event));
    format!("{style}{:>4}{style:#}  {time}  {kind:24}  {}", entry.index, escape::text(summary))
}

pub fn write_whole(out: &mut impl Write, project: &Project, entry: &Entry) -> anyhow::Result<()> {
    let event = Event::of(entry)?;
    fields(project, entry, &event)
        .iter()
        .try_for_each(|(label, value)| writeln!(out, "{label:11} {}", escape::text(value)))?;
    if let Event::RunFinished(end) = &event {
        for (name, output) in [("stdout", &end.stdout), ("stderr", &end.stderr)] {
            output
                .iter()
                .filter(|output| output.bytes > 0)
                .try_for_each(|output| write_output(out, project, name, output))?;
        }
    }
    Ok(())
}

fn write_output(
    out: &mut impl Write,
    project: &Project,
    name: &str,
    output: &Output,
) -> anyhow::Result<()> {
    let objects: Vec<_> = [output.head].iter().chain(&output.tail).map(Digest::short).collect();
    let omitted = if output.omitted_bytes > 0 {
        format!(", {} omitted between", count(output.omitted_bytes, "byte"))
    } else {
        String::new()
    };
    writeln!(
        out,
        "\n{name}: {}, in {}{omitted}",
        count(output.bytes, "byte"),
        objects.join(" and ")
    )?;
    Ok(writeln!(out, "{}", excerpt(project, output)?)?)
}
