//! A mistake in a file that a user wrote: plain data, rendered here for a terminal or as JSON.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer, Snippet};
use serde::Serialize;

use crate::escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    /// A stable name for the kind of mistake, such as `unknown-role`.
    pub code: &'static str,
    pub message: String,
    /// The first label marks the mistake; later ones give context.
    pub labels: Vec<Label>,
    /// The remedy, kept apart from the complaint.
    pub help: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// Byte offsets into the source.
    pub span: Range<usize>,
    pub text: String,
}

/// A diagnostic as `--json` prints it. Lines and columns count from 1, columns in characters.
#[derive(Debug, Serialize)]
pub struct Located<'a> {
    pub severity: Severity,
    pub code: &'a str,
    pub message: &'a str,
    pub file: &'a str,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub help: Option<&'a str>,
}

impl Diagnostic {
    pub fn error(code: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { severity: Severity::Error, code, message, labels: Vec::new(), help: None }
    }

    pub fn warning(code: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, message) }
    }

    pub fn at(mut self, span: Range<usize>, text: impl Into<String>) -> Self {
        self.labels.push(Label { span, text: text.into() });
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Suggests the known word nearest to `typed`, if one is near enough.
    pub fn suggest<'a>(self, typed: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(typed, known) {
            Some(word) => self.help(format!("did you mean `{word}`?")),
            None => self,
        }
    }

    /// Renders in the manner of rustc.
    pub fn render(&self, file: &str, source: &str, color: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let title = level.primary_title(escape::text(&self.message)).id(self.code);
        let group = match self.excerpt(source) {
            Some((lines, spans)) => {
                let annotations = spans.into_iter().zip(&self.labels).enumerate();
                let annotations = annotations.map(|(index, (span, label))| {
                    let kind =
                        if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                    kind.span(span.start - lines.start..span.end - lines.start)
                        .label(Some(&*label.text).filter(|text| !text.is_empty()))
                });
                let snippet =
                    Snippet::source(quotable(&source[lines.clone()])).path(escape::line(file));
                let first_line = position(source, lines.start).0;
                title.element(snippet.line_start(first_line).annotations(annotations))
            }
            None => {
                let (line, column) = position(source, self.labels[0].span.start);
                title.element(Origin::path(escape::line(file)).line(line).char_column(column))
            }
        };
        let help = self.help.as_ref().map(|help| Level::HELP.message(escape::text(help)));
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.elements(help)])
    }

    /// The lines to quote, and the span of each label that is shown. The renderer is slow for its
    /// input's size, so it is given little: all labels, else where the first begins, else nothing.
    fn excerpt(&self, source: &str) -> Option<(Range<usize>, Vec<Range<usize>>)> {
        const BYTES_MAX: usize = 64 << 10;
        let line_end = |at: usize| source[at..].find('\n').map_or(source.len(), |n| at + n + 1);
        let spans = self.labels.iter().map(|label| {
            let start = source.floor_char_boundary(label.span.start);
            start..source.ceil_char_boundary(label.span.end).max(start)
        });
        let all: Vec<_> = spans.collect();
        let first = all.iter().take(1).map(|span| {
            let length = source[span.clone()].find('\n').unwrap_or(span.len());
            span.start..span.start + length
        });
        let first = first.collect();
        [all, first].into_iter().find_map(|spans: Vec<_>| {
            let Some(end) = spans.iter().map(|span| span.end).max() else {
                return Some((0..0, spans));
            };
            // The very end of a file belongs to its last line.
            let start = spans.iter().map(|span| span.start).min()?;
            let before =
                &source[..source.floor_char_boundary(start.min(source.len().saturating_sub(1)))];
            let lines = before.rfind('\n').map_or(0, |n| n + 1)..line_end(end);
            (lines.len() <= BYTES_MAX).then_some((lines, spans))
        })
    }

    pub fn locate<'a>(&'a self, file: &'a str, source: &str) -> Located<'a> {
        let (line, column) = self.labels.first().map(|l| position(source, l.span.start)).unzip();
        Located {
            severity: self.severity,
            code: self.code,
            message: &self.message,
            file,
            line,
            column,
            help: self.help.as_deref(),
        }
    }
}

/// The renderer disarms ASCII controls only. The others become marks of the same size in bytes.
fn quotable(source: &str) -> String {
    let mark = |c: char| if c.len_utf8() == 2 { '¿' } else { char::REPLACEMENT_CHARACTER };
    source
        .chars()
        .map(|c| if !c.is_ascii() && escape::is_unsafe(c) { mark(c) } else { c })
        .collect()
}

/// The line and column of an offset.
fn position(source: &str, offset: usize) -> (usize, usize) {
    let before = &source[..source.floor_char_boundary(offset)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.bytes().filter(|&byte| byte == b'\n').count() + 1, line.chars().count() + 1)
}

/// The known word within about one typing slip in three characters of `typed`.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // The comparison is quadratic, and nobody mistypes a longer name.
    const LENGTH_MAX: usize = 128;
    if typed.len() > LENGTH_MAX {
        return None;
    }
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .filter(|word| word.len() <= LENGTH_MAX)
        .map(|word| (strsim::osa_distance(&typed, &word.to_lowercase()), word))
        .filter(|(distance, _)| *distance <= (typed.len() / 3).max(1))
        .min()
        .map(|(_, word)| word)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "rules:\n  - rôle: dispacher\n";

    fn unknown_role() -> Diagnostic {
        Diagnostic::error("unknown-role", "unknown role `dispacher`")
            .at(18..27, "")
            .suggest("dispacher", ["driver", "dispatcher"])
    }

    #[test]
    fn renders_like_rustc() {
        let expected = "\
error[unknown-role]: unknown role `dispacher`
 --> a.yaml:2:11
  |
2 |   - rôle: dispacher
  |           ^^^^^^^^^
  |
  = help: did you mean `dispatcher`?";
        assert_eq!(unknown_role().render("a.yaml", SOURCE, false), expected);
    }

    #[test]
    fn locates_by_line_and_character() {
        let diagnostic = unknown_role();
        let located = diagnostic.locate("a.yaml", SOURCE);
        assert_eq!((located.line, located.column), (Some(2), Some(11)));
    }

    #[test]
    fn a_span_past_the_end_is_clamped() {
        let rendered =
            Diagnostic::error("eof", "ends early").at(90..99, "").render("a", "é", false);
        assert!(rendered.contains("a:1:2"), "{rendered}");
    }

    #[test]
    fn a_huge_span_or_line_is_placed_but_not_quoted_whole() {
        let source = format!("a\nb\n{}", "c".repeat(100_000));
        let render =
            |span| Diagnostic::error("e", "wrong").at(span, "").render("a", &source, false);
        assert_eq!(render(2..90_000), "error[e]: wrong\n --> a:2:1\n  |\n2 | b\n  | ^");
        assert_eq!(render(90_000..90_001), "error[e]: wrong\n--> a:3:89997");
    }

    #[test]
    fn quoted_source_cannot_drive_a_terminal() {
        let rendered = Diagnostic::error("e", "").at(10..11, "").render(
            "a",
            "\x1b\u{9b}\u{2028}\u{202e} x",
            false,
        );
        assert!(!rendered.replace('\n', "").contains(escape::is_unsafe), "{rendered:?}");
        assert!(rendered.contains("a:1:6"), "{rendered}");
    }

    #[test]
    fn distant_words_are_not_suggested() {
        assert_eq!(nearest("pilot", ["driver", "dispatcher"]), None);
    }
}
