//! String functions. Positions count code points, and results are slices wherever they can be.

use memchr::memmem;

use super::{
    Run, Stop,
    heap::{Cells, Heap, List, VALUE_BYTES, Value},
    machine::Machine,
    text::Str,
};

/// The last position that was looked up in a string that is not ASCII. Starting from it makes a
/// loop over the characters linear.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    string: Str,
    chars: u32,
    bytes: u32,
}

impl Cursor {
    pub const NONE: Self = Self { string: Str::EMPTY, chars: 0, bytes: 0 };
}

impl Machine<'_> {
    pub(super) fn substring(&mut self, s: Str, start: i64, end: i64) -> Run<Str> {
        let [start, end] = [start, end].map(|position| position.clamp(0, s.chars.into()) as u32);
        if end <= start {
            return Ok(Str::EMPTY);
        }
        let (from, to) = (self.offset(s, start)?, self.offset(s, end)?);
        Ok(Str { start: s.start + from, bytes: to - from, chars: end - start })
    }

    /// Two cursors are kept, for loops that walk two strings side by side.
    fn offset(&mut self, s: Str, position: u32) -> Run<u32> {
        if s.bytes == s.chars || position == 0 {
            return Ok(position);
        }
        if position == s.chars {
            return Ok(s.bytes);
        }
        if self.cursors[0].string != s {
            self.cursors.swap(0, 1);
        }
        let nearer_end = if position <= s.chars / 2 { (0, 0) } else { (s.chars, s.bytes) };
        let cursor = self.cursors[0];
        let is_nearer =
            cursor.string == s && cursor.chars.abs_diff(position) < nearer_end.0.abs_diff(position);
        let (chars, bytes) = if is_nearer { (cursor.chars, cursor.bytes) } else { nearer_end };
        let distance = chars.abs_diff(position) as usize;
        self.heap.meter.steps(distance / 2)?;
        let (before, after) = self.heap.text.get(s).split_at(bytes as usize);
        let bytes = if position >= chars {
            bytes + after.chars().take(distance).map(char::len_utf8).sum::<usize>() as u32
        } else {
            bytes - before.chars().rev().take(distance).map(char::len_utf8).sum::<usize>() as u32
        };
        self.cursors[0] = Cursor { string: s, chars: position, bytes };
        Ok(bytes)
    }
}

impl Heap<'_> {
    /// The offset in bytes. It costs only the text that was passed.
    pub(super) fn find(&mut self, s: Str, part: Str) -> Run<Option<usize>> {
        let found = memmem::find(self.text.get(s).as_bytes(), self.text.get(part).as_bytes());
        self.meter.scan(found.unwrap_or(s.bytes as usize))?;
        self.meter.steps(part.bytes as usize)?;
        Ok(found)
    }

    pub(super) fn map_chars(&mut self, s: Str, map: fn(char) -> char) -> Run<Str> {
        // Looking up a character outside ASCII is many times slower.
        self.meter.steps(s.chars as usize + 8 * (s.bytes - s.chars) as usize)?;
        self.meter.allocate(s.bytes as usize)?;
        let mapped: String = self.text.get(s).chars().map(map).collect();
        self.meter.allocate(mapped.len().saturating_sub(s.bytes as usize))?;
        Ok(self.text.adopt(mapped))
    }

    pub(super) fn trim(&mut self, s: Str) -> Run<Str> {
        let text = self.text.get(s);
        let (rest, kept) = (text.trim_start(), text.trim());
        let (before, after) = (&text[..text.len() - rest.len()], &rest[kept.len()..]);
        self.meter.steps(text.len() - kept.len())?;
        let chars = s.chars - (before.chars().count() + after.chars().count()) as u32;
        Ok(Str { start: s.start + before.len() as u32, bytes: kept.len() as u32, chars })
    }

    /// At a separator, or else into words.
    pub(super) fn split(&mut self, s: Str, separator: Option<Str>) -> Run<List> {
        let text = self.text.get(s);
        self.meter
            .steps(text.len() / 2 + separator.map_or(0, |separator| separator.bytes as usize))?;
        let pieces: Box<dyn Iterator<Item = &str>> = match separator.map(|s| self.text.get(s)) {
            Some("") => Box::new(text.split_inclusive(|_| true)),
            Some(separator) => Box::new(text.split(separator)),
            None => Box::new(text.split_whitespace()),
        };
        let start = self.cells.len();
        for piece in pieces {
            self.meter.allocate(VALUE_BYTES)?;
            self.meter.steps(2)?;
            self.cells
                .push(Value::String(s.part(piece.as_ptr().addr() - text.as_ptr().addr(), piece)));
        }
        Ok(List::of(Cells { start: start as u32, len: (self.cells.len() - start) as u32 }))
    }

    pub(super) fn join_all(&mut self, separator: Str, mut pieces: List) -> Run<Str> {
        self.meter.steps(2 * pieces.len as usize)?;
        let mut joined = Str::EMPTY;
        while let Some((piece, rest)) = self.uncons(pieces) {
            let Value::String(piece) = piece else { return Err(Stop::Internal) };
            joined = self.join(joined, piece)?;
            joined = self.join(joined, if rest.len > 0 { separator } else { Str::EMPTY })?;
            pieces = rest;
        }
        Ok(joined)
    }

    pub(super) fn repeat(&mut self, s: Str, times: i64) -> Run<Str> {
        let times = usize::try_from(times).unwrap_or(0);
        let bytes = times.saturating_mul(s.bytes as usize);
        self.meter.allocate(bytes)?;
        self.meter.scan(bytes)?;
        let repeated = self.text.get(s).repeat(if bytes == 0 { 0 } else { times });
        Ok(self.text.adopt(repeated))
    }
}
