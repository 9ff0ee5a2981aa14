//! The text of a run: literals, the input and all that is made, in one space of 32-bit addresses.

use std::{borrow::Cow, mem};

/// Text of this size keeps the buffer that it came in, since fresh pages cost more than the work.
const LARGE_BYTES: usize = 64 << 10;
/// Addresses that may be lost to the gaps between segments.
const GAPS_MAX: usize = 2 * (u32::MAX as usize / LARGE_BYTES + 2);

/// A slice of one segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Str {
    pub start: u32,
    pub bytes: u32,
    pub chars: u32,
}

impl Str {
    pub const EMPTY: Self = Self { start: 0, bytes: 0, chars: 0 };

    pub fn new(start: u32, text: &str) -> Self {
        Self { start, bytes: text.len() as u32, chars: text.chars().count() as u32 }
    }

    /// The part that is `text`, which lies `offset` bytes into this string.
    pub fn part(self, offset: usize, text: &str) -> Self {
        let start = self.start + offset as u32;
        let bytes = text.len() as u32;
        if self.bytes == self.chars {
            Self { start, bytes, chars: bytes }
        } else {
            Self::new(start, text)
        }
    }

    pub fn end(self) -> u32 {
        self.start + self.bytes
    }
}

struct Segment<'a> {
    start: u32,
    text: Cow<'a, str>,
}

/// An unused address follows each segment, so strings that are neighbours are in the same one.
pub(crate) struct Text<'a> {
    /// The program's literals come first.
    closed: Vec<Segment<'a>>,
    open: String,
    open_start: u32,
}

impl<'a> Text<'a> {
    pub fn new(literals: &'a str) -> Self {
        let mut text = Self { closed: Vec::new(), open: String::new(), open_start: 0 };
        text.close(literals.into());
        text
    }

    /// How many more bytes there are addresses for.
    pub fn room(&self) -> usize {
        (u32::MAX - self.end()) as usize - GAPS_MAX
    }

    fn close(&mut self, text: Cow<'a, str>) {
        let start = self.open_start;
        self.open_start += text.len() as u32 + 1;
        self.closed.push(Segment { start, text });
    }

    fn segment_of(closed: &[Segment], s: Str) -> usize {
        closed.partition_point(|segment| segment.start <= s.start) - 1
    }

    fn closed_text<'s>(closed: &'s [Segment], s: Str) -> &'s str {
        let segment = &closed[Self::segment_of(closed, s)];
        &segment.text[(s.start - segment.start) as usize..][..s.bytes as usize]
    }

    #[inline]
    pub fn get(&self, s: Str) -> &str {
        match s.start.checked_sub(self.open_start) {
            Some(offset) => &self.open[offset as usize..][..s.bytes as usize],
            None => Self::closed_text(&self.closed, s),
        }
    }

    /// Where a copy would start.
    pub fn end(&self) -> u32 {
        self.open_start + self.open.len() as u32
    }

    pub fn copy(&mut self, s: Str) {
        match s.start.checked_sub(self.open_start).map(|offset| offset as usize) {
            Some(offset) => self.open.extend_from_within(offset..offset + s.bytes as usize),
            None => self.open.push_str(Self::closed_text(&self.closed, s)),
        }
    }

    /// Adds text whose memory has been counted.
    pub fn adopt(&mut self, text: impl Into<Cow<'a, str>>) -> Str {
        let text = text.into();
        if text.len() < LARGE_BYTES {
            let s = Str::new(self.end(), &text);
            self.open.push_str(&text);
            return s;
        }
        let open = mem::take(&mut self.open);
        self.close(open.into());
        let s = Str::new(self.open_start, &text);
        self.close(text);
        s
    }

    /// Takes the result of a run, after which nothing else may be read.
    pub fn take(&mut self, s: Str) -> String {
        let index = Self::segment_of(&self.closed, s);
        match &mut self.closed[index] {
            Segment { start, text } if *start == s.start && text.len() == s.bytes as usize => {
                mem::take(text).into_owned()
            }
            _ => self.get(s).to_owned(),
        }
    }
}
