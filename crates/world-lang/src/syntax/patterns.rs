//! Patterns. Every list pattern is reduced to `[]` and `::`.

use world_core::Diagnostic;

use super::{
    ast::{ExprKind, Name, Operator, Pattern, PatternId, PatternKind},
    lexer::{Kind, Word},
    parser::{Parsed, Parser},
};
use crate::source::Span;

impl Parser<'_> {
    pub fn add_pattern(&mut self, kind: PatternKind, span: Span) -> PatternId {
        self.ast.patterns.push(Pattern { kind, span });
        PatternId(self.ast.patterns.len() as u32 - 1)
    }

    /// A name or `_`.
    pub fn binder(&mut self, wanted: &str) -> Parsed<PatternId> {
        let Name { symbol, span } = self.name(Kind::Lower, wanted)?;
        let is_wildcard = self.text(span) == "_";
        let kind = if is_wildcard { PatternKind::Wildcard } else { PatternKind::Bind(symbol) };
        Ok(self.add_pattern(kind, span))
    }

    pub fn pattern(&mut self) -> Parsed<PatternId> {
        self.nested(|parser| {
            let start = parser.span();
            let head = parser.simple_pattern()?;
            if !parser.eat(Kind::Operator(Operator::Cons)) {
                return Ok(head);
            }
            let tail = parser.pattern()?;
            Ok(parser.add_pattern(PatternKind::Cons(head, tail), parser.since(start)))
        })
    }

    fn simple_pattern(&mut self) -> Parsed<PatternId> {
        let start = self.span();
        let kind = match self.peek() {
            Kind::Lower => return self.binder(""),
            Kind::Bracket => return self.list_pattern(),
            Kind::Int | Kind::Float | Kind::Word(Word::True | Word::False) => {
                PatternKind::Literal(self.scalar()?)
            }
            _ if self.at_negative_number() => PatternKind::Literal(self.scalar()?),
            Kind::Quote => {
                let ExprKind::Literal(literal) = self.string()? else {
                    let diagnostic = Diagnostic::error("syntax", "a pattern cannot hold `${…}`")
                        .at(self.since(start).range(), "")
                        .help("use a guard, as in `s if s == \"…\" =>`");
                    return self.fail(diagnostic);
                };
                PatternKind::Literal(literal)
            }
            Kind::Upper => {
                let name = self.name(Kind::Upper, "")?;
                let fields = match self.peek() {
                    Kind::Paren => self.list(Kind::Paren, Self::pattern)?,
                    _ => Vec::new(),
                };
                PatternKind::Constructor(name, fields)
            }
            Kind::Paren => {
                let parts = self.list(Kind::Paren, Self::pattern)?;
                if let [only] = parts[..] {
                    return Ok(only);
                }
                PatternKind::Tuple(parts)
            }
            Kind::Brace => {
                let fields = self.list(Kind::Brace, Self::field_pattern)?;
                PatternKind::Record(fields.into_iter().flatten().collect())
            }
            _ => return self.unexpected("a name or a pattern"),
        };
        Ok(self.add_pattern(kind, self.since(start)))
    }

    /// `None` for the `...` that may stand for the other fields.
    fn field_pattern(&mut self) -> Parsed<Option<(Name, PatternId)>> {
        if self.eat(Kind::Ellipsis) {
            return Ok(None);
        }
        let name = self.field_name()?;
        let pattern = match self.eat(Kind::Colon) {
            true => self.pattern()?,
            false => self.add_pattern(PatternKind::Bind(name.symbol), name.span),
        };
        Ok(Some((name, pattern)))
    }

    fn list_pattern(&mut self) -> Parsed<PatternId> {
        let start = self.span();
        let mut rest = None;
        let heads = self.list(Kind::Bracket, |parser| {
            if rest.is_some() {
                return parser.unexpected("`]` after the rest of the list");
            }
            if !parser.eat(Kind::Ellipsis) {
                return parser.pattern().map(Some);
            }
            rest = Some(parser.binder("a name or `_` for the rest of the list")?);
            Ok(None)
        })?;
        let span = self.since(start);
        let end = rest.unwrap_or_else(|| self.add_pattern(PatternKind::Nil, span));
        let heads = heads.into_iter().flatten().rev();
        Ok(heads.fold(end, |tail, head| self.add_pattern(PatternKind::Cons(head, tail), span)))
    }
}
