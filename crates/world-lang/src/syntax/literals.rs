//! Numbers, truth values and strings.

use world_core::Diagnostic;

use super::{
    ast::{ExprKind, Literal, Operator},
    lexer::{Kind, Word},
    parser::{Parsed, Parser},
};

impl Parser<'_> {
    /// The sign is read with the digits, since the least `int` has no positive twin.
    pub fn at_negative_number(&self) -> bool {
        self.peek() == Kind::Operator(Operator::Subtract)
            && matches!(self.ahead(1), Kind::Int | Kind::Float)
    }

    pub fn scalar(&mut self) -> Parsed<Literal> {
        let start = self.span();
        let sign = if self.eat(Kind::Operator(Operator::Subtract)) { "-" } else { "" };
        let (kind, span) = (self.peek(), self.bump());
        let number = format!("{sign}{}", self.text(span));
        let (literal, range) = match kind {
            Kind::Int => (number.parse().ok().map(Literal::Int), "a 64-bit `int`"),
            Kind::Float => (
                number.parse().ok().filter(|x: &f64| x.is_finite()).map(Literal::Float),
                "a `float`",
            ),
            _ => return Ok(Literal::Bool(kind == Kind::Word(Word::True))),
        };
        let Some(literal) = literal else {
            let message = format!("this number does not fit in {range}");
            let diagnostic = Diagnostic::error("number-range", message);
            return self.fail(diagnostic.at(start.to(span).range(), ""));
        };
        Ok(literal)
    }

    /// A literal, or an interpolation if it has holes.
    pub fn string(&mut self) -> Parsed<ExprKind> {
        self.bump();
        let mut parts = Vec::new();
        loop {
            let span = self.span();
            if self.eat(Kind::Hole) {
                parts.push(self.expr()?);
                self.expect(Kind::CloseBrace, "`}` to close the `${`")?;
                continue;
            }
            let text = if self.peek() == Kind::Text { self.unescape()? } else { String::new() };
            let is_last = self.peek() != Kind::Hole;
            if is_last {
                self.expect(Kind::CloseQuote, "`\"`")?;
            }
            if is_last && parts.is_empty() {
                return Ok(ExprKind::Literal(Literal::String(text)));
            }
            if !text.is_empty() {
                parts.push(self.add_expr(ExprKind::Literal(Literal::String(text)), span));
            }
            if is_last {
                return Ok(ExprKind::Interpolation(parts));
            }
        }
    }

    fn unescape(&mut self) -> Parsed<String> {
        let span = self.bump();
        let mut rest = self.text(span);
        let mut text = String::with_capacity(rest.len());
        while let Some((plain, escape)) = rest.split_once('\\') {
            let Some((character, length)) = escaped(escape) else {
                let start = span.end as usize - escape.len() - 1;
                let diagnostic = Diagnostic::error("escape", "unknown escape in a string")
                    .at(start..start + 2, "")
                    .help(r#"the escapes are `\n`, `\r`, `\t`, `\\`, `\"`, `\$` and `\u{e9}`"#);
                return self.fail(diagnostic);
            };
            text.push_str(plain);
            text.push(character);
            rest = &escape[length..];
        }
        Ok(text + rest)
    }
}

/// The character that follows a backslash, and how many bytes spell it.
fn escaped(rest: &str) -> Option<(char, usize)> {
    Some(match rest.chars().next()? {
        'n' => ('\n', 1),
        'r' => ('\r', 1),
        't' => ('\t', 1),
        same @ ('\\' | '"' | '$') => (same, 1),
        _ => {
            let inside = rest.strip_prefix("u{")?;
            let length = inside.bytes().take_while(u8::is_ascii_hexdigit).count();
            inside[length..].strip_prefix('}')?;
            (char::from_u32(u32::from_str_radix(&inside[..length], 16).ok()?)?, length + 3)
        }
    })
}
