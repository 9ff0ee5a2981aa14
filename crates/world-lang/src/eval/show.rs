//! Values as text, in the form that source would write them.

use std::fmt::Write;

use super::{
    Run,
    heap::{Heap, List, Meter, Value},
    machine::Machine,
    text::Str,
};
use crate::{Program, syntax::ast::Symbol};

/// The most that a report shows of one value.
const EXCERPT_BYTES_MAX: usize = 16 << 10;
/// What finding a float's shortest digits costs.
pub(super) const FLOAT_STEPS: usize = 32;

/// The elements that are still to be written, and what comes after them.
struct Open<'a> {
    rest: List,
    names: &'a [Symbol],
    is_first: bool,
    close: &'static str,
}

impl Machine<'_> {
    pub fn show(&mut self, value: Value) -> Run<Str> {
        if let Value::String(s) = value {
            return Ok(s);
        }
        let (mut meter, mut out) = (self.heap.meter, String::new());
        let written = write(self.program, &self.heap, &mut meter, value, &mut out);
        self.heap.meter = meter;
        written.map(|()| self.heap.text.adopt(out))
    }

    /// For a report: a string is quoted, a large value is cut short, and the run pays nothing.
    pub fn excerpt(&self, value: Value) -> String {
        let mut meter = Meter { steps_left: u64::MAX, bytes_left: EXCERPT_BYTES_MAX };
        let mut out = String::new();
        if write(self.program, &self.heap, &mut meter, value, &mut out).is_err() {
            out.push('…');
        }
        out
    }

    pub(super) fn interpolate(&mut self, count: u32) -> Run<()> {
        let first = self.stack.len() - count as usize;
        let mut joined = Str::EMPTY;
        for index in first..self.stack.len() {
            let part = self.show(self.stack[index])?;
            joined = self.heap.join(joined, part)?;
        }
        self.stack.truncate(first);
        self.stack.push(Value::String(joined));
        Ok(())
    }
}

fn write(
    program: &Program,
    heap: &Heap,
    meter: &mut Meter,
    mut value: Value,
    out: &mut String,
) -> Run<()> {
    let (ast, facts) = (&program.ast, &program.facts);
    let mut open = Vec::new();
    let mut scratch = String::new();
    loop {
        meter.steps(8)?;
        scratch.clear();
        let mut enter = |rest, names, close| open.push(Open { rest, names, is_first: true, close });
        let opening = match value {
            Value::Int(n) => {
                let _ = write!(scratch, "{n}");
                &scratch
            }
            Value::Float(x) => {
                meter.steps(FLOAT_STEPS)?;
                write_float(x, &mut scratch);
                if scratch.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
                    scratch.push_str(".0");
                }
                &scratch
            }
            Value::Bool(true) => "true",
            Value::Bool(false) => "false",
            Value::String(s) => write_quoted(heap.text.get(s), meter, out).map(|()| "")?,
            Value::Bytes(s) => {
                meter.write(out, "fromString(")?;
                write_quoted(heap.text.get(s), meter, out).map(|()| ")")?
            }
            Value::List(items) => {
                enter(items, &[], "]");
                "["
            }
            Value::Tuple(parts) => {
                enter(List::of(parts), &[], ")");
                "("
            }
            Value::Record(layout, fields) => {
                enter(List::of(fields), &facts.types[layout], "}");
                "{"
            }
            Value::Variant(id, fields) if fields.len == 0 => &ast[facts[id].name],
            Value::Variant(id, fields) => {
                meter.write(out, &ast[facts[id].name])?;
                enter(List::of(fields), &[], ")");
                "("
            }
            Value::Function(_) | Value::Constructor(_) | Value::Closure { .. } => "<function>",
        };
        meter.write(out, opening)?;
        value = loop {
            let Some(top) = open.last_mut() else { return Ok(()) };
            let Some((next, rest)) = heap.uncons(top.rest) else {
                meter.write(out, top.close)?;
                open.pop();
                continue;
            };
            meter.write(out, if top.is_first { "" } else { ", " })?;
            if let Some(name) = top.names.split_off_first() {
                meter.write(out, &ast[*name])?;
                meter.write(out, ": ")?;
            }
            (top.rest, top.is_first) = (rest, false);
            break next;
        };
    }
}

/// The shortest digits that read back the same, with an exponent only at extremes.
pub(super) fn write_float(x: f64, out: &mut String) {
    let _ = match x.abs() {
        size if size.is_infinite() => out.write_str(if x < 0.0 { "-Inf" } else { "Inf" }),
        // The same digits as below, found sooner.
        size if (1.0..1e15).contains(&size) && x == x as i64 as f64 => write!(out, "{}", x as i64),
        size if size >= 1e21 => out.write_str(&format!("{x:e}").replace('e', "e+")),
        size if size > 0.0 && size < 1e-6 => write!(out, "{x:e}"),
        _ => write!(out, "{x}"),
    };
}

fn write_quoted(text: &str, meter: &mut Meter, out: &mut String) -> Run<()> {
    meter.write(out, "\"")?;
    for (index, c) in text.char_indices() {
        meter.steps(2)?;
        match c {
            '"' => meter.write(out, "\\\""),
            '\\' => meter.write(out, "\\\\"),
            '\n' => meter.write(out, "\\n"),
            '\r' => meter.write(out, "\\r"),
            '\t' => meter.write(out, "\\t"),
            '$' if text[index..].starts_with("${") => meter.write(out, "\\$"),
            _ if c.is_control() => {
                meter.steps(16).and(meter.write(out, &c.escape_unicode().to_string()))
            }
            _ => meter.write(out, c.encode_utf8(&mut [0; 4])),
        }?;
    }
    meter.write(out, "\"")
}
