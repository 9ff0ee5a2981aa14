//! Values, the arena that they point into, and the meter that every allocation passes.

use std::{borrow::Cow, ops::Range};

use super::{
    Run, Stop,
    text::{Str, Text},
};
use crate::{
    check::{ConstructorId, types::Layout},
    limits::Limits,
    syntax::ast::FunctionId,
};

/// What a value costs against the memory limit. It is fixed here, so that no compiler changes it.
pub(crate) const VALUE_BYTES: usize = 16;
/// Bytes that are scanned or copied for one step.
const BYTES_PER_STEP: usize = 8;

// With a one-byte tag, copies are made in odd pieces that stall the processor.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(crate) enum Value {
    Int(i64),
    Float(f64),
    Bool(bool),
    String(Str),
    /// The only way to make bytes is from a string.
    Bytes(Str),
    List(List),
    Tuple(Cells),
    Record(Layout, Cells),
    Variant(ConstructorId, Cells),
    Function(FunctionId),
    Constructor(ConstructorId),
    /// The cells from `captures` hold what it captured, and the one before the closure around it.
    Closure {
        entry: u32,
        captures: u32,
    },
}

impl Value {
    pub const UNIT: Self = Self::Tuple(Cells::NONE);
}

/// Adjacent values in the arena.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cells {
    pub start: u32,
    pub len: u32,
}

impl Cells {
    pub const NONE: Self = Self { start: 0, len: 0 };

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// The first `run` elements are adjacent cells; if `len` is more, the next cell holds the rest.
/// So a list that is built at once is an array, and neither `::` nor taking a tail copies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct List {
    start: u32,
    run: u32,
    pub len: u32,
}

impl List {
    pub const EMPTY: Self = Self { start: 0, run: 0, len: 0 };

    pub fn of(cells: Cells) -> Self {
        Self { start: cells.start, run: cells.len, len: cells.len }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Meter {
    pub steps_left: u64,
    pub bytes_left: usize,
}

impl Meter {
    pub fn steps(&mut self, count: usize) -> Run<()> {
        let left = self.steps_left.checked_sub(count as u64);
        self.steps_left = left.unwrap_or(0);
        left.map(drop).ok_or(Stop::StepLimit)
    }

    pub fn scan(&mut self, bytes: usize) -> Run<()> {
        self.steps(bytes / BYTES_PER_STEP)
    }

    pub fn allocate(&mut self, bytes: usize) -> Run<()> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Stop::MemoryLimit)?;
        Ok(())
    }

    /// Adds to a string that is being built.
    pub fn write(&mut self, out: &mut String, text: &str) -> Run<()> {
        self.allocate(text.len())?;
        self.scan(text.len())?;
        out.push_str(text);
        Ok(())
    }
}

pub(crate) struct Heap<'p> {
    pub cells: Vec<Value>,
    pub text: Text<'p>,
    pub meter: Meter,
}

impl<'p> Heap<'p> {
    pub fn new(literals: &'p str, limits: Limits) -> Self {
        let text = Text::new(literals);
        let bytes_left = text.room().min(limits.memory_bytes as usize);
        Self {
            cells: Vec::with_capacity(256),
            text,
            meter: Meter { steps_left: limits.steps, bytes_left },
        }
    }

    pub fn get(&self, cells: Cells) -> &[Value] {
        &self.cells[cells.range()]
    }

    /// Pays for `count` values, and says where they will be once they are pushed.
    pub fn reserve(&mut self, count: usize) -> Run<Cells> {
        self.meter.allocate(count * VALUE_BYTES)?;
        self.meter.steps(count / 2)?;
        Ok(Cells { start: self.cells.len() as u32, len: count as u32 })
    }

    pub fn store(&mut self, values: &[Value]) -> Run<Cells> {
        let cells = self.reserve(values.len())?;
        self.cells.extend_from_slice(values);
        Ok(cells)
    }

    pub fn variant(&mut self, constructor: ConstructorId, fields: &[Value]) -> Run<Value> {
        Ok(Value::Variant(constructor, self.store(fields)?))
    }

    pub fn string(&mut self, text: impl Into<Cow<'p, str>>) -> Run<Str> {
        let text = text.into();
        self.meter.allocate(text.len())?;
        self.meter.scan(text.len())?;
        Ok(self.text.adopt(text))
    }

    /// Neighbours are not copied, and the newest text grows in place, so a loop that appends to a
    /// string usually stays linear.
    pub fn join(&mut self, left: Str, right: Str) -> Run<Str> {
        if left.bytes == 0 || right.bytes == 0 {
            return Ok(if left.bytes == 0 { right } else { left });
        }
        let (start, to_copy) = match left.end() {
            end if end == right.start => (left.start, &[][..]),
            end if end == self.text.end() => (left.start, &[right][..]),
            _ => (self.text.end(), &[left, right][..]),
        };
        for &part in to_copy {
            self.meter.allocate(part.bytes as usize)?;
            self.meter.scan(part.bytes as usize)?;
            self.text.copy(part);
        }
        Ok(Str { start, bytes: left.bytes + right.bytes, chars: left.chars + right.chars })
    }

    pub fn cons(&mut self, head: Value, tail: List) -> Run<List> {
        let start = self.store(&[head, Value::List(tail)])?.start;
        Ok(List { start, run: 1, len: tail.len + 1 })
    }

    pub fn uncons(&self, list: List) -> Option<(Value, List)> {
        (list.len > 0).then(|| (self.cells[list.start as usize], self.advance(list, 1)))
    }

    /// Drops `count` elements, which are all in the first run.
    fn advance(&self, list: List, count: u32) -> List {
        let rest = List { start: list.start + count, run: list.run - count, len: list.len - count };
        match self.cells.get(rest.start as usize) {
            Some(Value::List(next)) if rest.run == 0 && rest.len > 0 => *next,
            _ => rest,
        }
    }

    pub fn drop_first(&mut self, mut list: List, count: u32) -> Run<List> {
        let len = list.len.saturating_sub(count);
        while list.len > len {
            self.meter.steps(1)?;
            list = self.advance(list, list.run.min(list.len - len));
        }
        Ok(list)
    }

    /// Copies the first `count` elements, which the list has, into adjacent cells.
    pub fn copy_first(&mut self, mut list: List, count: u32) -> Run<Cells> {
        let copy = self.reserve(count as usize)?;
        let len = list.len - count;
        while list.len > len {
            let run = Cells { start: list.start, len: list.run.min(list.len - len) };
            self.cells.extend_from_within(run.range());
            list = self.advance(list, run.len);
        }
        Ok(copy)
    }

    pub fn append(&mut self, left: List, right: List) -> Run<List> {
        if left.len == 0 || right.len == 0 {
            return Ok(if left.len == 0 { right } else { left });
        }
        let start = self.copy_first(left, left.len)?.start;
        self.store(&[Value::List(right)])?;
        Ok(List { start, run: left.len, len: left.len + right.len })
    }

    #[inline]
    pub fn same_text(&mut self, a: Str, b: Str) -> Run<bool> {
        if a.bytes != b.bytes {
            return Ok(false);
        }
        self.meter.scan(a.bytes as usize)?;
        Ok(self.text.get(a) == self.text.get(b))
    }

    /// Structural equality. Shared parts can make a value exponentially larger than its memory,
    /// so each comparison is a step.
    pub fn equal(&mut self, a: Value, b: Value) -> Run<bool> {
        let mut pending = Vec::new();
        let (mut a, mut b) = (a, b);
        loop {
            let mut descend = |a: List, b: List| {
                pending.push((a, b));
                a.len == b.len
            };
            let is_alike = match (a, b) {
                (Value::Int(a), Value::Int(b)) => a == b,
                (Value::Float(a), Value::Float(b)) => a == b,
                (Value::Bool(a), Value::Bool(b)) => a == b,
                (Value::String(a), Value::String(b)) | (Value::Bytes(a), Value::Bytes(b)) => {
                    self.same_text(a, b)?
                }
                (Value::List(a), Value::List(b)) => descend(a, b),
                (Value::Variant(x, a), Value::Variant(y, b)) => {
                    x == y && (a.len == 0 || descend(List::of(a), List::of(b)))
                }
                (Value::Tuple(a), Value::Tuple(b)) | (Value::Record(_, a), Value::Record(_, b)) => {
                    descend(List::of(a), List::of(b))
                }
                _ => return Err(Stop::Internal),
            };
            if !is_alike {
                return Ok(false);
            }
            (a, b) = loop {
                let Some((left, right)) = pending.pop() else { return Ok(true) };
                if let (Some((a, left)), Some((b, right))) = (self.uncons(left), self.uncons(right))
                {
                    pending.extend((left.len > 0).then_some((left, right)));
                    break (a, b);
                }
            };
            self.meter.steps(2)?;
        }
    }
}
