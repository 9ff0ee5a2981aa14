//! Text to [`Expr`], with the type checks that need no knowledge of the scenario.

use std::ops::Range;

use serde_json::Value;
use world_core::Diagnostic;

use super::{Call, Comparison, Condition, Expr, Filter, Function, Operand};
use crate::{
    event::{Field, Scalar},
    time::{self, NEVER, Time},
};

const NESTING_MAX: usize = 64;
const FUNCTIONS: [&str; 6] = ["count", "exists", "sum", "latest", "age", "acknowledged"];
const FLAGS: [&str; 3] = ["corrected", "not_corrected", "once"];
const COMPARISONS: [(&str, Comparison); 7] = [
    (">=", Comparison::AtLeast),
    ("<=", Comparison::AtMost),
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("=", Comparison::Equal),
    (">", Comparison::Greater),
    ("<", Comparison::Less),
];

type Span = Range<usize>;
type Parsed<T> = Result<T, Box<Diagnostic>>;

/// A field that the text reads, to be checked against the scenario's events.
pub(crate) struct Mention {
    pub span: Span,
    pub field: Field,
    /// The kind that the surrounding call selects.
    pub kind: Option<String>,
    pub literal: Option<Value>,
    pub is_summed: bool,
    pub is_ranked: bool,
}

/// Spans in errors and mentions are offsets into the text.
pub(crate) struct Parser<'a> {
    text: &'a str,
    position: usize,
    depth: usize,
    calls: &'a mut Vec<Call>,
    pub mentions: Vec<Mention>,
}

struct Literal {
    value: Value,
    span: Span,
    has_unit: bool,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, calls: &'a mut Vec<Call>) -> Self {
        Self { text, position: 0, depth: 0, calls, mentions: Vec::new() }
    }

    pub fn predicate(&mut self) -> Parsed<Expr> {
        let expr = self.disjunction()?;
        self.end("`and`, `or` or the end")?;
        Ok(expr)
    }

    /// What a rule fires on: a kind, or the arguments of a call.
    pub fn trigger(&mut self) -> Parsed<Filter> {
        let whole = 0..self.text.len();
        if !self.text.contains(['=', '<', '>']) {
            let kind = self.text.trim();
            self.mention(whole, Field::Kind).literal = Some(kind.into());
            return Ok(Filter::of_kind(kind));
        }
        let filter = self.arguments(&mut Function::Exists)?;
        self.end("`,` or the end")?;
        if filter.corrected.is_some() || !filter.timing.is_empty() {
            let message = "a trigger is chosen by its content, not by times or corrections";
            return Err(mistake(whole, message).help("move that test to `when`").into());
        }
        Ok(filter)
    }

    fn disjunction(&mut self) -> Parsed<Expr> {
        self.joined("or", Self::conjunction, Expr::Or)
    }

    fn conjunction(&mut self) -> Parsed<Expr> {
        self.joined("and", Self::negation, Expr::And)
    }

    fn joined(
        &mut self,
        keyword: &str,
        term: fn(&mut Self) -> Parsed<Expr>,
        join: fn(Vec<Expr>) -> Expr,
    ) -> Parsed<Expr> {
        let mut terms = vec![term(self)?];
        while self.keyword(keyword) {
            terms.push(term(self)?);
        }
        Ok(if terms.len() == 1 { terms.remove(0) } else { join(terms) })
    }

    fn negation(&mut self) -> Parsed<Expr> {
        self.depth += 1;
        if self.depth > NESTING_MAX {
            let message = format!("a predicate may nest at most {NESTING_MAX} deep");
            return Err(mistake(self.next_span(), message).into());
        }
        let expr = if self.keyword("not") {
            Expr::Not(Box::new(self.negation()?))
        } else if self.symbol("(") {
            let inner = self.disjunction()?;
            self.expect(")")?;
            inner
        } else {
            self.term()?
        };
        self.depth -= 1;
        Ok(expr)
    }

    fn term(&mut self) -> Parsed<Expr> {
        let (call, span) = self.call()?;
        let Some(comparison) = self.comparison() else {
            if matches!(self.calls[call].function, Function::Age) {
                let error = mistake(span, "an age is neither true nor false");
                return Err(error.help("compare it: `age(..) > 30s`").into());
            }
            return Ok(Expr::Truthy(call));
        };
        self.comparable(call, &span)?;
        let next = self.next_span();
        if self.text[next.end..].trim_start().starts_with('(') {
            let (other, other_span) = self.call()?;
            self.comparable(other, &other_span)?;
            if [call, other].iter().any(|&it| matches!(self.calls[it].function, Function::Age)) {
                let message = "an age can be compared only with a duration";
                return Err(mistake(span.start..other_span.end, message).into());
            }
            return Ok(Expr::Compare(call, comparison, Operand::Call(other)));
        }
        let literal = self.literal()?;
        let operand = match (&self.calls[call].function, Scalar::from(&literal.value).amount()) {
            (Function::Latest { .. }, _) => Operand::Literal(literal.value),
            (Function::Age, _) => Operand::Literal(duration(&literal, false)?.into()),
            (Function::Sum(_), Some(amount)) => Operand::Amount(amount),
            (_, Some(_)) => Operand::Literal(literal.value),
            (_, None) => return Err(mistake(literal.span, "expected a number").into()),
        };
        Ok(Expr::Compare(call, comparison, operand))
    }

    fn comparable(&self, call: usize, span: &Span) -> Parsed<()> {
        if matches!(self.calls[call].function, Function::Exists | Function::Acknowledged { .. }) {
            let error = mistake(span.clone(), "this is true or false, and cannot be compared");
            return Err(error.help("drop the comparison, or use `count(..)`").into());
        }
        Ok(())
    }

    fn call(&mut self) -> Parsed<(usize, Span)> {
        let (name, span) = self.name("a call such as `count(kind='alert')`")?;
        if !FUNCTIONS.contains(&name) {
            let error = mistake(span, format!("unknown function `{name}`"));
            let error = error.help(format!("the functions are {}", FUNCTIONS.join(", ")));
            return Err(error.suggest(name, FUNCTIONS).into());
        }
        self.expect("(")?;
        let first_mention = self.mentions.len();
        let mut function = match name {
            "count" => Function::Count,
            "exists" => Function::Exists,
            "age" => Function::Age,
            "sum" => Function::Sum(self.measured_field(name)?),
            "latest" => {
                Function::Latest { field: self.measured_field(name)?, by: Field::ReceivedTime }
            }
            _ => Function::Acknowledged { kind: "ack".into(), within: NEVER },
        };
        let has_field = matches!(function, Function::Sum(_) | Function::Latest { .. });
        let has_arguments =
            if has_field { self.symbol(",") } else { !self.rest().starts_with(')') };
        let filter = if has_arguments { self.arguments(&mut function)? } else { Filter::default() };
        self.expect(")")?;
        self.scope_mentions(first_mention, &filter);
        self.calls.push(Call { function, filter });
        Ok((self.calls.len() - 1, span.start..self.position))
    }

    fn measured_field(&mut self, function: &str) -> Parsed<Field> {
        let (name, span) = self.name("a field")?;
        let field = field(name, &span)?;
        if field.is_time() || field == Field::Labels || self.comparison().is_some() {
            let error = mistake(span, format!("`{function}` first takes the field to read"));
            return Err(error
                .help(format!("write `{function}(payload.amount, kind='payout')`"))
                .into());
        }
        self.mention(span, field.clone()).is_summed = function == "sum";
        Ok(field)
    }

    fn arguments(&mut self, function: &mut Function) -> Parsed<Filter> {
        let (mut filter, first_mention) = (Filter::default(), self.mentions.len());
        loop {
            let (name, span) = self.name("a field or a flag")?;
            match (name, &mut *function) {
                ("once", _) => filter.once = true,
                ("corrected" | "not_corrected", _) => {
                    let wanted = name == "corrected";
                    if filter.corrected.replace(wanted) == Some(!wanted) {
                        let message = "no event is both `corrected` and `not_corrected`";
                        return Err(mistake(span, message).into());
                    }
                }
                ("by", Function::Latest { by, .. }) => {
                    self.expect("=")?;
                    let (name, span) = self.name("a field")?;
                    *by = field(name, &span)?;
                    self.mention(span, by.clone()).is_ranked = !by.is_time();
                }
                ("within" | "within_ns", Function::Acknowledged { within, .. }) => {
                    self.expect("=")?;
                    *within = duration(&self.literal()?, name.ends_with("_ns"))?;
                }
                ("ack_kind", Function::Acknowledged { kind, .. }) => {
                    self.expect("=")?;
                    let Literal { value, span, .. } = self.literal()?;
                    let text =
                        value.as_str().ok_or_else(|| mistake(span.clone(), "expected a kind"));
                    *kind = text?.into();
                    self.mention(span, Field::Kind).literal = Some(value);
                }
                _ => self.condition(name, span, &mut filter)?,
            }
            if !self.symbol(",") {
                self.scope_mentions(first_mention, &filter);
                return Ok(filter);
            }
        }
    }

    fn condition(&mut self, name: &str, span: Span, filter: &mut Filter) -> Parsed<()> {
        let field = field(name, &span)?;
        if field == Field::Labels {
            return Err(
                mistake(span, "labels decide who sees an event; rules cannot read them").into()
            );
        }
        let comparison = self.comparison().ok_or_else(|| self.unexpected("a comparison"))?;
        let literal = self.literal()?;
        if field.is_time() {
            let literal = duration(&literal, name.ends_with("_ns"))?.into();
            filter.timing.push(Condition { field, comparison, literal });
        } else {
            self.mention(span.start..literal.span.end, field.clone()).literal =
                Some(literal.value.clone());
            filter.content.push(Condition { field, comparison, literal: literal.value });
        }
        Ok(())
    }

    fn mention(&mut self, span: Span, field: Field) -> &mut Mention {
        let (is_summed, is_ranked) = (false, false);
        self.mentions.push_mut(Mention {
            span,
            field,
            kind: None,
            literal: None,
            is_summed,
            is_ranked,
        })
    }

    fn scope_mentions(&mut self, first: usize, filter: &Filter) {
        for mention in &mut self.mentions[first..] {
            mention.kind = filter.kind().map(String::from);
        }
    }

    fn literal(&mut self) -> Parsed<Literal> {
        let rest = self.rest();
        let start = self.position;
        if let Some(quote) = rest.chars().next().filter(|c| matches!(c, '\'' | '"')) {
            let unclosed = || mistake(start..self.text.len(), "this quote is never closed");
            let length = rest[1..].find(quote).ok_or_else(unclosed)?;
            self.position += length + 2;
            let (value, span) = (rest[1..=length].into(), start..self.position);
            return Ok(Literal { value, span, has_unit: false });
        }
        self.symbol("-");
        self.name("a value")?;
        let (word, span) = (&self.text[start..self.position], start..self.position);
        let is_numeric = word.trim_start_matches('-').starts_with(|c: char| c.is_ascii_digit());
        let float = word.parse().ok().filter(|float: &f64| is_numeric && float.is_finite());
        let (value, has_unit) = match (word.to_lowercase().as_str(), word.parse::<i64>(), float) {
            ("true", ..) => (true.into(), false),
            ("false", ..) => (false.into(), false),
            ("null", ..) => (Value::Null, false),
            (_, Ok(integer), _) => (integer.into(), false),
            (.., Some(float)) => (word.parse::<u64>().map_or(float.into(), Value::from), false),
            _ if is_numeric => {
                (time::parse(word).map_err(|it| mistake(span.clone(), it))?.into(), true)
            }
            _ => {
                let error = mistake(span, format!("expected a value, found `{word}`"));
                return Err(error.help(format!("text goes in quotes: `'{word}'`")).into());
            }
        };
        Ok(Literal { value, span, has_unit })
    }

    fn comparison(&mut self) -> Option<Comparison> {
        COMPARISONS.into_iter().find(|(symbol, _)| self.symbol(symbol)).map(|(_, it)| it)
    }

    fn name(&mut self, wanted: &str) -> Parsed<(&'a str, Span)> {
        let span = self.next_span();
        let name = &self.text[span.clone()];
        if !name.starts_with(is_name_char) {
            return Err(self.unexpected(wanted));
        }
        self.position = span.end;
        Ok((name, span))
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let span = self.next_span();
        let found = self.text[span.clone()].eq_ignore_ascii_case(keyword);
        self.position = if found { span.end } else { span.start };
        found
    }

    fn symbol(&mut self, symbol: &str) -> bool {
        let found = self.rest().starts_with(symbol);
        self.position += if found { symbol.len() } else { 0 };
        found
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.unexpected(&format!("`{symbol}`"))) }
    }

    fn end(&mut self, wanted: &str) -> Parsed<()> {
        if self.rest().is_empty() { Ok(()) } else { Err(self.unexpected(wanted)) }
    }

    fn unexpected(&mut self, wanted: &str) -> Box<Diagnostic> {
        let span = self.next_span();
        let message = match &self.text[span.clone()] {
            "" => format!("expected {wanted}, but the predicate ends here"),
            found => format!("expected {wanted}, found `{found}`"),
        };
        mistake(span, message).into()
    }

    /// The next name, or else the next character.
    fn next_span(&mut self) -> Span {
        let rest = self.rest();
        let name = rest.find(|c| !is_name_char(c)).unwrap_or(rest.len());
        self.position..self.position + name.max(rest.chars().next().map_or(0, char::len_utf8))
    }

    /// Skips blanks, and returns what is left.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.position..].trim_start();
        self.position = self.text.len() - rest.len();
        rest
    }
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.')
}

fn field(name: &str, span: &Span) -> Parsed<Field> {
    Field::parse(name).ok_or_else(|| {
        let known = Field::NAMES.map(|(name, _)| name).into_iter().chain(FLAGS);
        let error = mistake(span.clone(), format!("unknown field `{name}`"));
        let key = name.split_once('.').map_or(name, |(_, key)| key);
        error
            .help(format!("a field of the payload is written `payload.{key}`"))
            .suggest(name, known)
            .into()
    })
}

fn duration(literal: &Literal, is_in_nanoseconds: bool) -> Parsed<Time> {
    let time =
        literal.value.as_i64().filter(|&it| literal.has_unit || is_in_nanoseconds || it == 0);
    let time = time.ok_or_else(|| "expected a duration with its unit, such as `30s`".to_owned());
    time.and_then(|time| time::checked(time.into()))
        .map_err(|message| mistake(literal.span.clone(), message).into())
}

fn mistake(span: Span, message: impl Into<String>) -> Diagnostic {
    Diagnostic::error("bad-predicate", message).at(span, "")
}
