//! JSON text, read straight into the arena and written straight from it.
//!
//! A JSON library would not do: the epoch fixes every byte of the output and of each error, member
//! order and repeated keys are kept, any depth is allowed, and all work is metered.

use super::{
    Run, Stop,
    code::Known,
    heap::{Cells, List, Meter, VALUE_BYTES, Value},
    machine::Machine,
    show::{FLOAT_STEPS, write_float},
    text::Str,
};
use crate::check::ConstructorId;

/// What reading or writing one value costs, besides its text.
const VALUE_STEPS: usize = 8;

impl Machine<'_> {
    pub(super) fn decode(&mut self, source: Str) -> Run<Value> {
        let (heap, known) = (&mut self.heap, &self.program.code.known);
        let (first_cell, unescaped_start) = (heap.cells.len(), heap.text.end());
        let mut reader = Reader {
            text: heap.text.get(source),
            source,
            at: 0,
            unescaped: String::new(),
            unescaped_start,
            cells: &mut heap.cells,
            meter: &mut heap.meter,
            known,
        };
        let read = reader.document();
        let Reader { at, unescaped, .. } = reader;
        // Large text goes into a segment of its own, a little further on.
        let shift = heap.text.adopt(unescaped).start - unescaped_start;
        for cell in &mut heap.cells[first_cell..] {
            if let Value::String(s) = cell
                && s.start >= unescaped_start
            {
                s.start += shift;
            }
        }
        heap.meter.scan(2 * at)?;
        match read {
            Ok(json) => heap.variant(known.ok, &[json]),
            Err(Unread::Stop(stop)) => Err(stop),
            Err(Unread::Invalid(why)) => {
                heap.meter.steps(FLOAT_STEPS)?;
                let why = heap.string(format!("{why} at byte {at}"))?;
                heap.variant(known.err, &[Value::String(why)])
            }
        }
    }

    pub(super) fn encode(&mut self, mut json: Value) -> Run<Str> {
        let known = &self.program.code.known;
        let mut out = String::with_capacity(256);
        let mut number = String::new();
        // The rest of each array or object that is open, and the text that will close it.
        let mut open: Vec<(List, &str)> = Vec::new();
        loop {
            let heap = &mut self.heap;
            heap.meter.steps(VALUE_STEPS)?;
            let Value::Variant(kind, fields) = json else { return Err(Stop::Internal) };
            let mut separator = ",";
            match heap.get(fields).first().copied() {
                Some(Value::Bool(value)) => {
                    heap.meter.write(&mut out, if value { "true" } else { "false" })?
                }
                Some(Value::Float(x)) if x.is_finite() => {
                    heap.meter.steps(FLOAT_STEPS)?;
                    number.clear();
                    write_float(if x == 0.0 { 0.0 } else { x }, &mut number);
                    heap.meter.write(&mut out, &number)?;
                }
                Some(Value::String(s)) => {
                    write_string(heap.text.get(s), &mut heap.meter, &mut out)?
                }
                Some(Value::List(items)) => {
                    let (opening, closing) =
                        if kind == known.array { ("[", "]") } else { ("{", "}") };
                    heap.meter.write(&mut out, opening)?;
                    open.push((items, closing));
                    separator = "";
                }
                _ => heap.meter.write(&mut out, "null")?,
            }
            json = loop {
                let Some((items, closing)) = open.last_mut() else {
                    return Ok(heap.text.adopt(out));
                };
                let Some((item, rest)) = heap.uncons(*items) else {
                    heap.meter.write(&mut out, closing)?;
                    open.pop();
                    separator = ",";
                    continue;
                };
                *items = rest;
                heap.meter.write(&mut out, separator)?;
                let Value::Record(_, member) = item else { break item };
                let &[Value::String(key), value] = heap.get(member) else {
                    return Err(Stop::Internal);
                };
                write_string(heap.text.get(key), &mut heap.meter, &mut out)?;
                heap.meter.write(&mut out, ":")?;
                break value;
            };
        }
    }
}

/// How many bytes come before the first quote, backslash or control character.
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    // Sets the top bit of the lowest byte that is below `limit`, and of none before it.
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = (below(word, 0x20) | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7);
        if found != 0 {
            return 8 * index + found.trailing_zeros() as usize / 8;
        }
    }
    8 * words.len() + rest.iter().take_while(|&&b| b >= 0x20 && b != b'"' && b != b'\\').count()
}

fn write_string(mut text: &str, meter: &mut Meter, out: &mut String) -> Run<()> {
    meter.allocate(text.len() + 2)?;
    meter.scan(text.len())?;
    out.reserve(text.len() + 2);
    out.push('"');
    loop {
        let (plain, rest) = text.split_at(plain_length(text.as_bytes()));
        out.push_str(plain);
        let Some(byte) = rest.bytes().next() else { break };
        let before = out.len();
        out.push('\\');
        match byte {
            b'"' | b'\\' => out.push(byte.into()),
            0x08 => out.push('b'),
            0x0c => out.push('f'),
            b'\n' => out.push('n'),
            b'\r' => out.push('r'),
            b'\t' => out.push('t'),
            _ => {
                out.push_str("u00");
                out.extend(
                    [byte >> 4, byte & 15]
                        .map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])),
                );
            }
        }
        meter.allocate(out.len() - before - 1)?;
        meter.steps(2)?;
        text = &rest[1..];
    }
    out.push('"');
    Ok(())
}

enum Unread {
    Invalid(&'static str),
    Stop(Stop),
}

impl From<Stop> for Unread {
    fn from(stop: Stop) -> Self {
        Self::Stop(stop)
    }
}

/// An array or object that is being read.
struct Container {
    /// Where its items begin among those that are waiting.
    first: usize,
    /// In an object, the key of the member that is being read.
    key: Option<Str>,
}

struct Reader<'a> {
    text: &'a str,
    source: Str,
    at: usize,
    /// Strings that had escapes, to be added to the arena. All others are slices of the source.
    unescaped: String,
    unescaped_start: u32,
    cells: &'a mut Vec<Value>,
    meter: &'a mut Meter,
    known: &'a Known,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Value, Unread> {
        let (mut open, mut items) = (Vec::<Container>::new(), Vec::new());
        loop {
            self.meter.steps(VALUE_STEPS)?;
            // Its cell in a list, which it waits for in `items`.
            self.meter.allocate(VALUE_BYTES)?;
            let mut value = if self.eat(b'[') {
                if !self.eat(b']') {
                    open.push(Container { first: items.len(), key: None });
                    continue;
                }
                self.wrap(self.known.array, Value::List(List::EMPTY))?
            } else if self.eat(b'{') {
                if !self.eat(b'}') {
                    open.push(Container { first: items.len(), key: Some(self.key()?) });
                    continue;
                }
                self.wrap(self.known.object, Value::List(List::EMPTY))?
            } else {
                self.scalar()?
            };
            loop {
                let Some(container) = open.last_mut() else {
                    let is_all = self.peek().is_none();
                    return is_all
                        .then_some(value)
                        .ok_or(Unread::Invalid("unexpected text after the value"));
                };
                items.push(match container.key {
                    Some(key) => {
                        Value::Record(self.known.pair, self.store(&[Value::String(key), value])?)
                    }
                    None => value,
                });
                if self.eat(b',') {
                    container.key = container.key.map(|_| self.key()).transpose()?;
                    break;
                }
                let kind = match container.key {
                    Some(_) => self.expect(b'}', "expected `,` or `}`").map(|()| self.known.object),
                    None => self.expect(b']', "expected `,` or `]`").map(|()| self.known.array),
                }?;
                let list = List::of(self.place(&items[container.first..]));
                items.truncate(container.first);
                open.pop();
                value = self.wrap(kind, Value::List(list))?;
            }
        }
    }

    fn place(&mut self, values: &[Value]) -> Cells {
        let cells = Cells { start: self.cells.len() as u32, len: values.len() as u32 };
        self.cells.extend_from_slice(values);
        cells
    }

    fn store(&mut self, values: &[Value]) -> Run<Cells> {
        self.meter.allocate(values.len() * VALUE_BYTES)?;
        Ok(self.place(values))
    }

    fn wrap(&mut self, kind: ConstructorId, payload: Value) -> Run<Value> {
        Ok(Value::Variant(kind, self.store(&[payload])?))
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\n' | b'\r') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8, complaint: &'static str) -> Result<(), Unread> {
        self.eat(byte).ok_or(Unread::Invalid(complaint))
    }

    /// Takes `word` if it comes next, with no space before it.
    fn take(&mut self, word: &str) -> bool {
        let found = self.text.as_bytes()[self.at..].starts_with(word.as_bytes());
        self.at += if found { word.len() } else { 0 };
        found
    }

    fn key(&mut self) -> Result<Str, Unread> {
        self.meter.steps(VALUE_STEPS)?;
        self.expect(b'"', "expected a key in quotes")?;
        let key = self.string()?;
        self.expect(b':', "expected `:`").map(|()| key)
    }

    fn scalar(&mut self) -> Result<Value, Unread> {
        let (kind, payload) = match self.peek() {
            Some(b'-' | b'0'..=b'9') => (self.known.number, Value::Float(self.number()?)),
            _ if self.take("\"") => (self.known.string, Value::String(self.string()?)),
            _ if self.take("true") => (self.known.bool, Value::Bool(true)),
            _ if self.take("false") => (self.known.bool, Value::Bool(false)),
            _ if self.take("null") => return Ok(Value::Variant(self.known.null, Cells::NONE)),
            _ => return Err(Unread::Invalid("expected a value")),
        };
        Ok(self.wrap(kind, payload)?)
    }

    fn digits(&mut self) -> Result<(), Unread> {
        let count = self.text[self.at..].bytes().take_while(u8::is_ascii_digit).count();
        self.at += count;
        (count > 0).ok_or(Unread::Invalid("expected a digit"))
    }

    fn number(&mut self) -> Result<f64, Unread> {
        let start = self.at;
        self.take("-");
        if !self.take("0") {
            self.digits()?;
        }
        if self.take(".") {
            self.digits()?;
        }
        if self.take("e") || self.take("E") {
            let _ = self.take("+") || self.take("-");
            self.digits()?;
        }
        self.meter.steps(self.at - start)?;
        let number = self.text[start..self.at].parse().ok().filter(|x: &f64| x.is_finite());
        number.ok_or(Unread::Invalid("a number too large for a float ends"))
    }

    /// From just after the opening quote.
    fn string(&mut self) -> Result<Str, Unread> {
        let (start, first) = (self.at, self.unescaped.len());
        loop {
            let plain = &self.text[self.at..][..plain_length(&self.text.as_bytes()[self.at..])];
            let is_whole = self.at == start;
            self.at += plain.len();
            let next = self.text.as_bytes().get(self.at);
            if is_whole && next == Some(&b'"') {
                self.at += 1;
                return Ok(self.source.part(start, plain));
            }
            self.meter.write(&mut self.unescaped, plain)?;
            match next {
                Some(b'"') => self.at += 1,
                Some(b'\\') => {
                    let character = self.escape()?;
                    self.meter.allocate(character.len_utf8())?;
                    self.meter.steps(2)?;
                    self.unescaped.push(character);
                    continue;
                }
                Some(_) => return Err(Unread::Invalid("a control character in a string")),
                None => return Err(Unread::Invalid("a string is not closed")),
            }
            return Ok(Str::new(self.unescaped_start + first as u32, &self.unescaped[first..]));
        }
    }

    fn escape(&mut self) -> Result<char, Unread> {
        let character = match self.text.as_bytes().get(self.at + 1) {
            Some(&same @ (b'"' | b'\\' | b'/')) => same.into(),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => {
                let unit = self.code_unit().ok_or(Unread::Invalid("an invalid escape"))?;
                let low = if (0xd800..0xdc00).contains(&unit) { self.code_unit() } else { None };
                let decoded = char::decode_utf16([unit].into_iter().chain(low)).next();
                return decoded
                    .and_then(Result::ok)
                    .ok_or(Unread::Invalid("half of a surrogate pair ends"));
            }
        };
        self.at += 2;
        Ok(character)
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 6)?.strip_prefix("\\u")?;
        let unit =
            digits.chars().try_fold(0, |unit, digit| Some(unit << 4 | digit.to_digit(16)?))?;
        self.at += 6;
        Some(unit as u16)
    }
}
