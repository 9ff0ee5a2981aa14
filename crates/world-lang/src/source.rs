//! Source text, and reports of what is wrong with it.

use std::{fmt, ops::Range, sync::Arc};

use unicode_normalization::{UnicodeNormalization, is_nfc};
use world_core::{
    Diagnostic,
    diagnostic::{Located, Severity},
};

use crate::limits::DIAGNOSTICS_MAX;

/// The text of one module, and the name that messages call it by.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    /// Drops a byte-order mark, makes every line end in `\n` and normalizes to NFC, so that a
    /// program means the same however an editor saved it.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        let text = text.trim_prefix('\u{feff}');
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let text = if text.is_ascii() || is_nfc(&text) { text } else { text.nfc().collect() };
        Self { name: name.into(), text }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// Byte offsets into one module's source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end.max(self.start) }
    }

    /// The empty span just after this one.
    pub fn end(self) -> Self {
        Self { start: self.end, end: self.end }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A diagnostic, with the source that it points into.
#[derive(Clone, Debug)]
pub struct Problem {
    pub source: Arc<Source>,
    pub diagnostic: Diagnostic,
}

impl Problem {
    pub fn render(&self, color: bool) -> String {
        self.diagnostic.render(&self.source.name, &self.source.text, color)
    }

    pub fn locate(&self) -> Located<'_> {
        self.diagnostic.locate(&self.source.name, &self.source.text)
    }

    pub fn is_error(&self) -> bool {
        self.diagnostic.severity == Severity::Error
    }
}

/// The errors and warnings of a program, by file and position.
#[derive(Clone, Debug, Default)]
pub struct Report {
    problems: Vec<Problem>,
    errors: usize,
    warnings: usize,
}

impl Report {
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    pub(crate) fn push(&mut self, source: &Arc<Source>, diagnostic: Diagnostic) {
        let is_error = diagnostic.severity == Severity::Error;
        let count = if is_error { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        let diagnostic = if *count <= DIAGNOSTICS_MAX {
            diagnostic
        } else if *count == DIAGNOSTICS_MAX + 1 && is_error {
            let message = format!("stopped at the limit of {DIAGNOSTICS_MAX} errors");
            Diagnostic::error("too-many-errors", message)
        } else {
            return;
        };
        self.problems.push(Problem { source: Arc::clone(source), diagnostic });
    }

    pub(crate) fn error_count(&self) -> usize {
        self.errors
    }

    /// Whether further errors would be dropped, so that looking for them is wasted.
    pub(crate) fn is_full(&self) -> bool {
        self.errors > DIAGNOSTICS_MAX
    }

    pub(crate) fn sort(&mut self) {
        fn place(problem: &Problem) -> (bool, &str, Option<usize>) {
            let start = problem.diagnostic.labels.first().map(|label| label.span.start);
            (start.is_none(), problem.source.name(), start)
        }
        self.problems.sort_by(|a, b| place(a).cmp(&place(b)));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rendered: Vec<_> = self.problems.iter().map(|problem| problem.render(false)).collect();
        f.write_str(&rendered.join("\n\n"))
    }
}

impl std::error::Error for Report {}

/// Quotes names for a message, leaving out the end of a long list.
pub(crate) fn listing<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN_MAX: usize = 12;
    let mut names = names.into_iter().map(|name| format!("`{name}`"));
    let mut shown: Vec<_> = names.by_ref().take(SHOWN_MAX).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(", ")
}
