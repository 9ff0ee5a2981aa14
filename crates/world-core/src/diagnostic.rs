//! A mistake in a file that a user wrote: plain data, rendered here for a terminal or as JSON.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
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
        let annotations = self.labels.iter().enumerate().map(|(position, label)| {
            let kind =
                if position == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
            let start = source.floor_char_boundary(label.span.start);
            let end = source.ceil_char_boundary(label.span.end).max(start);
            kind.span(start..end).label(Some(&*label.text).filter(|text| !text.is_empty()))
        });
        let snippet = Snippet::source(source).path(escape::line(file)).annotations(annotations);
        let help = self.help.as_ref().map(|help| Level::HELP.message(escape::text(help)));
        let group = level.primary_title(escape::text(&self.message)).id(self.code).element(snippet);
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.elements(help)])
    }

    pub fn locate<'a>(&'a self, file: &'a str, source: &str) -> Located<'a> {
        let before =
            self.labels.first().map(|l| &source[..source.floor_char_boundary(l.span.start)]);
        Located {
            severity: self.severity,
            code: self.code,
            message: &self.message,
            file,
            line: before.map(|text| text.matches('\n').count() + 1),
            column: before.map(|text| text.chars().rev().take_while(|&c| c != '\n').count() + 1),
            help: self.help.as_deref(),
        }
    }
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
    fn distant_words_are_not_suggested() {
        assert_eq!(nearest("pilot", ["driver", "dispatcher"]), None);
    }
}
