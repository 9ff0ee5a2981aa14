//! What all commands share at their edge: exit statuses, errors and colour.

use std::{
    env,
    fmt::Display,
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use world_core::{diagnostic::Diagnostic, escape};

const MISTAKES_SHOWN_MAX: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    pub const YES: Self = Self(0);
    pub const NO: Self = Self(1);
    pub const TROUBLE: Self = Self(2);
}

/// Reports a command's error, if any, and gives the process its status.
pub fn finish(result: anyhow::Result<Exit>) -> ExitCode {
    let exit = result.unwrap_or_else(|error| {
        if !is_closed_pipe(&error) {
            report(&error);
        }
        if matches!(error.downcast_ref(), Some(world_kernel::Error::Denied(_))) {
            Exit::NO
        } else {
            Exit::TROUBLE
        }
    });
    ExitCode::from(exit.0)
}

pub fn report(error: &anyhow::Error) {
    let palette = Palette::of(&io::stderr());
    if let Some(world_kernel::Error::Policy { text, diagnostics }) = error.downcast_ref() {
        show_mistakes(world_kernel::POLICY_FILE, text, diagnostics);
    }
    let style = palette.pick(AnsiColor::Red.on_default().bold());
    let message = escape::text(format!("{error:#}"));
    let _ = writeln!(io::stderr(), "{style}error:{style:#} {message}");
    if let Some(hint) = error.downcast_ref().and_then(world_kernel::Error::hint) {
        let _ = writeln!(io::stderr(), "{}", escape::text(hint));
    }
}

pub fn show_mistakes(file: &str, text: &str, diagnostics: &[Diagnostic]) {
    show_diagnostics(file, text, &diagnostics[..diagnostics.len().min(MISTAKES_SHOWN_MAX)]);
}

pub fn show_diagnostics(file: &str, text: &str, diagnostics: &[Diagnostic]) {
    let color = Palette::of(&io::stderr()).color;
    for diagnostic in diagnostics {
        let _ = writeln!(io::stderr(), "{}\n", diagnostic.render(file, text, color));
    }
}

/// For a command whose exit status is that of another program, so that 2 would not stand out.
pub fn passing_on(result: anyhow::Result<Exit>) -> Exit {
    result.unwrap_or_else(|error| {
        report(&error);
        Exit(125)
    })
}

/// A summary or a warning, on stderr. Paths in it are escaped by their own `Display`.
pub fn tell(message: impl Display) {
    let style = Palette::of(&io::stderr()).pick(Style::new().dimmed());
    let _ = io::stderr().write_all(
        format!("{style}world:{style:#} {}\n", escape::text(message.to_string())).as_bytes(),
    );
}

pub fn json_line(mut sink: impl Write, value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(sink, "{}", escape::json(&serde_json::to_string(value)?))?)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    json_line(io::stdout(), value)
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// Gives out styles for a terminal, and empty ones for a pipe or under `NO_COLOR`.
#[derive(Clone, Copy)]
pub struct Palette {
    pub color: bool,
}

impl Palette {
    pub fn of(stream: &impl IsTerminal) -> Self {
        let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { color: stream.is_terminal() && !declined }
    }

    pub fn pick(self, style: Style) -> Style {
        if self.color { style } else { Style::new() }
    }
}
