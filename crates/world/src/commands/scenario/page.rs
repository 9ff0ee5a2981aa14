//! Writes the explorer's results. Names from a user's file pass through here and stay plain text.

use std::{
    fmt::Display,
    io::{self, BufWriter, StdoutLock, Write},
    path::Path,
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use world_core::escape;

use crate::{output::Palette, render::table};

pub struct Page {
    out: BufWriter<StdoutLock<'static>>,
    palette: Palette,
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Bad,
    Unsure,
}

impl Page {
    pub fn new() -> Self {
        Self { out: BufWriter::new(io::stdout().lock()), palette: Palette::of(&io::stdout()) }
    }

    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.out, "{}", one_line(text))
    }

    pub fn blank(&mut self) -> io::Result<()> {
        writeln!(self.out)
    }

    pub fn heading(&mut self, text: impl Display) -> io::Result<()> {
        let style = self.palette.pick(Style::new().bold());
        writeln!(self.out, "{style}{}{style:#}", one_line(text))
    }

    pub fn labelled(
        &mut self,
        tone: Tone,
        label: impl Display,
        rest: impl Display,
    ) -> io::Result<()> {
        let color = match tone {
            Tone::Good => AnsiColor::Green,
            Tone::Bad => AnsiColor::Red,
            Tone::Unsure => AnsiColor::Yellow,
        };
        let style = self.palette.pick(color.on_default().bold());
        writeln!(self.out, "{style}{label}{style:#}{}", one_line(rest))
    }

    pub fn table<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> io::Result<()> {
        let mut lines = table::lines(headings, rows);
        self.heading(lines.next().unwrap_or_default())?;
        lines.try_for_each(|line| self.line(line))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn one_line(text: impl Display) -> String {
    escape::text(text.to_string()).replace('\n', "\\n")
}

/// JSON that people will keep in a file, and read.
pub fn document(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(value)?
        .lines()
        .map(|line| world_sim::printable(&world_core::escape::json(line)) + "\n")
        .collect())
}

pub fn print_document(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(document(value)?.as_bytes())?)
}

/// A remark for the person, kept out of the result.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", one_line(text));
}

/// A path as it must be typed in a suggested command.
pub fn shell_word(path: &Path) -> String {
    world_core::escape::shell_word(&path.to_string_lossy())
}
