//! Reads what the solver printed. Nothing is taken on trust: whatever is not understood is no
//! answer, and the values are only a suggestion for the evaluator to try.

use super::{
    sorts::{Form, INFINITY_KEY, Shape, Sorts},
    terms::Term,
};
use crate::{
    check::types::{Head, Type},
    eval::{
        heap::{Heap, List, Value},
        text::Str,
    },
};

/// Of a value in a model. It keeps the recursion here shallow.
const DEPTH_MAX: usize = 100;
const REPEATED_BYTES_MAX: usize = 64 << 20;

pub(super) enum Answer<'a> {
    Unsatisfiable,
    /// With the text of the values.
    Satisfiable(&'a str),
    OutOfResources,
    GaveUp(&'a str),
    Error(&'a str),
}

/// The answer must be the first line. An error before it means that part of the script was lost.
pub(super) fn answer(output: &str) -> Answer<'_> {
    let (first, rest) = output.split_once('\n').unwrap_or((output, ""));
    let reason = rest.rsplit_once("(:reason-unknown").map_or_default(|(_, reason)| reason);
    let reason = brief(reason.trim_matches([' ', '"', '(', ')', '\n']));
    let is_spent = |text: &str| text.contains("resource limit") || text.contains("canceled");
    match first.trim_end() {
        "unsat" => Answer::Unsatisfiable,
        "sat" => Answer::Satisfiable(rest),
        "unknown" if is_spent(reason) => Answer::OutOfResources,
        "unknown" => Answer::GaveUp(reason),
        "" => Answer::Error("nothing"),
        error if is_spent(error) => Answer::OutOfResources,
        error => Answer::Error(brief(error)),
    }
}

fn brief(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

/// Reads `((name value) …)` into the heap.
pub(super) fn values(
    mut text: &str,
    params: &[Term],
    sorts: &Sorts,
    heap: &mut Heap,
) -> Option<Vec<Value>> {
    let Sexp::List(pairs) = parse(&mut text, 0)? else { return None };
    let mut reader = Reader { sorts, heap };
    let read = |(param, pair): (&Term, &Sexp)| match pair.call()? {
        (name, [value]) if name == param.text() => reader.value(value, param.ty),
        _ => None,
    };
    params
        .iter()
        .zip(&pairs)
        .map(read)
        .collect::<Option<Vec<_>>>()
        .filter(|all| all.len() == params.len())
}

enum Sexp<'a> {
    Atom(&'a str),
    /// Without its quotes, and still escaped.
    String(&'a str),
    List(Vec<Sexp<'a>>),
}

impl<'a> Sexp<'a> {
    /// An atom is a call with no arguments.
    fn call(&self) -> Option<(&'a str, &[Self])> {
        match self {
            Self::Atom(name) => Some((name, &[])),
            Self::List(items) => match items.split_first()? {
                (Self::Atom(name), args) => Some((name, args)),
                _ => None,
            },
            Self::String(_) => None,
        }
    }
}

fn parse<'a>(text: &mut &'a str, depth: usize) -> Option<Sexp<'a>> {
    *text = text.trim_start();
    if let Some(rest) = text.strip_prefix('(').filter(|_| depth < DEPTH_MAX) {
        *text = rest;
        let mut items = Vec::new();
        loop {
            if let Some(rest) = text.trim_start().strip_prefix(')') {
                *text = rest;
                return Some(Sexp::List(items));
            }
            items.push(parse(text, depth + 1)?);
        }
    }
    if let Some(rest) = text.strip_prefix('"') {
        let mut end = rest.find('"')?;
        while rest[end..].starts_with("\"\"") {
            end += 2 + rest[end + 2..].find('"')?;
        }
        *text = &rest[end + 1..];
        return Some(Sexp::String(&rest[..end]));
    }
    let (atom, rest) = text.split_at(text.find(|c: char| c.is_whitespace() || "()".contains(c))?);
    *text = rest;
    (!atom.is_empty()).then_some(Sexp::Atom(atom))
}

struct Reader<'a, 'p> {
    sorts: &'a Sorts,
    heap: &'a mut Heap<'p>,
}

impl Reader<'_, '_> {
    fn value(&mut self, sexp: &Sexp, ty: Type) -> Option<Value> {
        Some(match &self.sorts.get(ty)?.shape {
            Shape::Int => Value::Int(integer(sexp)?),
            Shape::Bool => Value::Bool(sexp.call()?.0.parse().ok()?),
            Shape::Float => Value::Float(match integer(sexp)? {
                key if key.unsigned_abs() > INFINITY_KEY.unsigned_abs() => f64::NAN,
                key => f64::from_bits(key.unsigned_abs()).copysign(key as f64),
            }),
            Shape::String => Value::String(self.heap.string(string(sexp)?).ok()?),
            Shape::Sequence(element) => {
                let items = self.items(sexp, *element)?;
                Value::List(List::of(self.heap.store(&items).ok()?))
            }
            Shape::Opaque(Head::List) => Value::List(List::EMPTY),
            Shape::Opaque(Head::Bytes) => Value::Bytes(Str::EMPTY),
            Shape::Opaque(_) => return None,
            Shape::Data(variants) => {
                let (name, args) = sexp.call()?;
                let variant =
                    variants.iter().find(|v| v.name == name && v.fields.len() == args.len())?;
                let fields = args.iter().zip(&variant.fields).map(|(arg, &ty)| self.value(arg, ty));
                let fields: Vec<_> = fields.collect::<Option<_>>()?;
                let fields = self.heap.store(&fields).ok()?;
                match variant.form {
                    Form::Tuple => Value::Tuple(fields),
                    Form::Record(layout) => Value::Record(layout, fields),
                    Form::Constructor(id) => Value::Variant(id, fields),
                }
            }
        })
    }

    fn items(&mut self, sexp: &Sexp, element: Type) -> Option<Vec<Value>> {
        match sexp.call()? {
            ("as", [Sexp::Atom("seq.empty"), _]) => Some(Vec::new()),
            ("seq.unit", [item]) => Some(vec![self.value(item, element)?]),
            ("seq.++", parts) => {
                let parts = parts.iter().map(|part| self.items(part, element));
                Some(parts.collect::<Option<Vec<_>>>()?.concat())
            }
            _ => None,
        }
    }
}

/// Clamped, since the solver is told no bounds for a field that is never read.
fn integer(sexp: &Sexp) -> Option<i64> {
    let (sign, digits) = match sexp.call()? {
        ("-", [Sexp::Atom(digits)]) => (-1, *digits),
        (digits, []) => (1, digits),
        _ => return None,
    };
    let push = |n: i64, digit: char| {
        Some(n.saturating_mul(10).saturating_add(sign * i64::from(digit.to_digit(10)?)))
    };
    digits.chars().try_fold(0, push)
}

fn string(sexp: &Sexp) -> Option<String> {
    let Sexp::String(escaped) = sexp else {
        return match sexp.call()? {
            ("str.++" | "seq.++", parts) => parts.iter().map(string).collect(),
            ("str.power", [part, times]) => {
                let (part, times) = (string(part)?, usize::try_from(integer(times)?).ok()?);
                (times.checked_mul(part.len())? <= REPEATED_BYTES_MAX).then(|| part.repeat(times))
            }
            _ => None,
        };
    };
    let escaped = escaped.replace("\"\"", "\"");
    let mut pieces = escaped.split("\\u{");
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let (digits, rest) = piece.split_once('}')?;
        // The solver has surrogates too. The next real character is the likeliest stand-in.
        text.push(char::from_u32(u32::from_str_radix(digits, 16).ok()?).unwrap_or('\u{e000}'));
        text.push_str(rest);
    }
    Some(text)
}
