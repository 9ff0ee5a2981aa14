//! What all parts of the parser share: the cursor, error messages, lists and recovery.

use std::sync::Arc;

use world_core::{Diagnostic, escape};

use super::{
    ast::{Ast, File, Name},
    lexer::{Kind, Token, Word, lex},
};
use crate::{
    limits::{NAME_BYTES_MAX, NESTING_MAX, with_stack},
    source::{Report, Source, Span},
};

/// Adds one module to `ast`. Only the standard library `is_trusted` to declare native functions.
pub(crate) fn parse(
    source: &Arc<Source>,
    is_trusted: bool,
    ast: &mut Ast,
    report: &mut Report,
) -> File {
    let tokens = lex(source.text());
    Parser { source, tokens, at: 0, depth: 0, is_trusted, ast, report }.file()
}

pub(crate) fn too_deep(span: Span) -> Diagnostic {
    Diagnostic::error("nesting-limit", format!("nested beyond the limit of {NESTING_MAX} levels"))
        .at(span.range(), "")
        .help("name the parts with `let`, or move them into functions")
}

/// The error is already in the report.
pub(super) struct Reported;
pub(super) type Parsed<T> = Result<T, Reported>;

pub(super) struct Parser<'a> {
    pub source: &'a Arc<Source>,
    pub tokens: Vec<Token>,
    pub at: usize,
    depth: usize,
    pub is_trusted: bool,
    pub ast: &'a mut Ast,
    pub report: &'a mut Report,
}

impl<'a> Parser<'a> {
    pub fn peek(&self) -> Kind {
        self.ahead(0)
    }

    pub fn ahead(&self, distance: usize) -> Kind {
        self.tokens.get(self.at + distance).map_or(Kind::End, |token| token.kind)
    }

    pub fn span(&self) -> Span {
        self.tokens[self.at].span
    }

    pub fn previous(&self) -> Span {
        self.tokens[self.at.saturating_sub(1)].span
    }

    pub fn since(&self, start: Span) -> Span {
        start.to(self.previous())
    }

    /// Whether the next token follows the last with no space between.
    pub fn touches(&self) -> bool {
        self.previous().end == self.span().start
    }

    pub fn begins_line(&self) -> bool {
        self.text(Span { start: 0, end: self.span().start }).ends_with('\n')
    }

    pub fn text(&self, span: Span) -> &'a str {
        &self.source.text()[span.range()]
    }

    pub fn bump(&mut self) -> Span {
        let span = self.span();
        self.at = (self.at + 1).min(self.tokens.len() - 1);
        span
    }

    pub fn eat(&mut self, kind: Kind) -> bool {
        let found = self.peek() == kind;
        if found {
            self.bump();
        }
        found
    }

    pub fn eat_word(&mut self, word: Word) -> bool {
        self.eat(Kind::Word(word))
    }

    pub fn expect(&mut self, kind: Kind, wanted: &str) -> Parsed<Span> {
        if self.peek() == kind { Ok(self.bump()) } else { self.unexpected(wanted) }
    }

    pub fn name(&mut self, kind: Kind, wanted: &str) -> Parsed<Name> {
        let span = self.expect(kind, wanted)?;
        self.within_name_limit(span)?;
        Ok(Name { symbol: self.ast.names.intern(self.text(span)), span })
    }

    pub fn within_name_limit(&mut self, span: Span) -> Parsed<()> {
        if span.range().len() > NAME_BYTES_MAX {
            let message = format!("this name is beyond the limit of {NAME_BYTES_MAX} characters");
            return self.fail(Diagnostic::error("name-limit", message).at(span.range(), ""));
        }
        Ok(())
    }

    /// A field may be any word, since JSON keys such as `type` are natural names for one.
    pub fn field_name(&mut self) -> Parsed<Name> {
        let kind = if is_word(self.peek()) { self.peek() } else { Kind::Lower };
        self.name(kind, "a field name")
    }

    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= NESTING_MAX {
            return self.fail(too_deep(self.span()));
        }
        self.depth += 1;
        let parsed = with_stack(|| parse(self));
        self.depth -= 1;
        parsed
    }

    /// Items with commas between, from an opening bracket to its partner.
    pub fn list<T>(
        &mut self,
        open: Kind,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let (close, opening, separator) = match open {
            Kind::Paren => (Kind::CloseParen, "`(`", "`,` or `)`"),
            Kind::Bracket => (Kind::CloseBracket, "`[`", "`,` or `]`"),
            _ => (Kind::CloseBrace, "`{`", "`,` or `}`"),
        };
        let opener = self.at;
        self.expect(open, opening)?;
        self.items(opener, close, &[Kind::Comma], |parser| {
            let parsed = item(parser)?;
            if parser.peek() != close && !parser.eat(Kind::Comma) {
                return parser.unexpected_inside(opener, separator);
            }
            Ok(parsed)
        })
    }

    /// Parses items up to `close`. After a bad one it resumes at the next of `resume_at`, to report
    /// what else is wrong, and fails at the end.
    pub fn items<T>(
        &mut self,
        opener: usize,
        close: Kind,
        resume_at: &[Kind],
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Ok(Vec::new());
        while !self.eat(close) {
            let start = self.at;
            match (item(self), &mut items) {
                (Ok(item), Ok(items)) => items.push(item),
                (Ok(_), Err(Reported)) => {}
                (Err(Reported), _) => {
                    let end = self.tokens[opener].partner.ok_or(Reported)? as usize;
                    self.skip(start, |parser| {
                        parser.at >= end || resume_at.contains(&parser.peek())
                    });
                    if self.at > end || self.report.is_full() {
                        return Err(Reported);
                    }
                    while self.eat(Kind::Comma) || self.eat(Kind::Semicolon) {}
                    items = Err(Reported);
                }
            }
        }
        items
    }

    /// Moves on to a token that is outside all brackets opened since `start`, and that `stops`.
    pub fn skip(&mut self, start: usize, stops: impl Fn(&Self) -> bool) {
        let least = self.at.max(start + 1);
        self.at = start;
        while self.peek() != Kind::End && !(self.at >= least && stops(self)) {
            self.at = self.tokens[self.at].partner.map_or(self.at, |close| close as usize) + 1;
        }
    }

    pub fn fail<T>(&mut self, diagnostic: Diagnostic) -> Parsed<T> {
        self.report.push(self.source, diagnostic);
        Err(Reported)
    }

    /// Refuses a construct of another language, or of a later AILANG, by name.
    pub fn unsupported<T>(&mut self, what: &str, help: &str) -> Parsed<T> {
        self.fail(unsupported(self.span(), what, help))
    }

    pub fn unexpected<T>(&mut self, wanted: &str) -> Parsed<T> {
        self.fail(self.complaint(wanted))
    }

    pub fn unexpected_inside<T>(&mut self, opener: usize, wanted: &str) -> Parsed<T> {
        let Token { span, partner, .. } = self.tokens[opener];
        let mut diagnostic = self.complaint(wanted);
        if partner.is_none() && diagnostic.code == "syntax" {
            diagnostic = diagnostic.at(span.range(), "this may be unclosed");
        }
        self.fail(diagnostic)
    }

    pub fn complaint(&self, wanted: &str) -> Diagnostic {
        let (span, text) = (self.span(), self.text(self.span()));
        let found = match self.peek() {
            Kind::Invalid => return invalid(span, text),
            Kind::Unclosed => return self.unclosed_string(),
            Kind::End => "the end of the file".to_owned(),
            Kind::Quote | Kind::Text => "a string".to_owned(),
            Kind::Word(_) => format!("the reserved word `{text}`"),
            _ => format!("`{}`", &text[..text.floor_char_boundary(40)]),
        };
        // What is missing belongs at the end of this declaration, not at the start of the next.
        let is_unfinished = self.at > 0 && self.begins_declaration() && self.begins_line();
        let (found, span) = match is_unfinished {
            true => ("the next declaration".to_owned(), self.previous().end()),
            false => (found, span),
        };
        let diagnostic = Diagnostic::error("syntax", format!("expected {wanted}, found {found}"))
            .at(span.range(), "");
        match self.peek() {
            Kind::Assign if wanted.contains("expression") || wanted.contains("then") => {
                diagnostic.help("compare with `==`, or bind a new name with `let`")
            }
            Kind::Upper if wanted.contains("name") => {
                diagnostic.help("only types and constructors begin with a capital")
            }
            Kind::Lower if text == "and" => diagnostic.help("write `&&`"),
            Kind::Lower if text == "or" => diagnostic.help("write `||`"),
            _ => diagnostic,
        }
    }

    fn unclosed_string(&self) -> Diagnostic {
        let earlier = self.tokens[..self.at].iter().rev();
        let quote = earlier
            .take_while(|token| token.kind != Kind::Unclosed)
            .find(|token| token.kind == Kind::Quote && token.partner.is_none());
        let span = quote.map_or(self.span(), |quote| quote.span.to(self.span()));
        Diagnostic::error("unclosed-string", "this string is never closed")
            .at(span.range(), "")
            .help("end it with `\"`; inside a string, write `\\\"` for a quote and `\\${` for `${`")
    }
}

pub(super) fn is_word(kind: Kind) -> bool {
    matches!(kind, Kind::Lower | Kind::Upper | Kind::Word(_))
}

fn unsupported(span: Span, what: &str, help: &str) -> Diagnostic {
    Diagnostic::error("unsupported", format!("transitions have no {what}"))
        .at(span.range(), "")
        .help(help)
}

fn invalid(span: Span, text: &str) -> Diagnostic {
    let first = text.chars().next().unwrap_or_default();
    let (what, help) = match first {
        '|' => ("pipe operator `|>`", "write `f(x)` for `x |> f`"),
        '?' => ("`?` operator", "take the `Result` or `Option` apart with `match`"),
        '/' | '#' => ("comments of this kind", "begin a comment with `--`"),
        '\'' | '`' | '“' | '”' | '‘' | '’' => {
            ("quotes of this kind", "write strings as `\"text\"`")
        }
        '0'..='9' => ("numbers of this form", "write decimal digits, as in `255`, `0.8` or `1e9`"),
        _ => {
            let shown = escape::text(text);
            let message = format!("unexpected character `{shown}` (U+{:04X})", u32::from(first));
            let diagnostic = Diagnostic::error("syntax", message).at(span.range(), "");
            return match first {
                _ if first.is_ascii() => diagnostic,
                _ if first.is_whitespace() => diagnostic.help("replace it with a plain space"),
                _ => diagnostic.help("outside strings and comments, source is ASCII"),
            };
        }
    };
    unsupported(span, what, help)
}
