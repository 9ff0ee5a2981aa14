//! The `extern` functions of the standard library. None calls back into the program: functions
//! that take functions are written in the language itself.

use super::{
    Run, Stop, case,
    heap::{List, Value},
    machine::Machine,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Native {
    Show,
    IntToFloat,
    FloatToInt,
    Print,
    Decode,
    Encode,
    ToBytes,
    ByteLength,
    ByteValues,
    ListLength,
    Nth,
    Reverse,
    Take,
    Drop,
    StringLength,
    StartsWith,
    EndsWith,
    Contains,
    Find,
    Substring,
    ToLower,
    ToUpper,
    Trim,
    Split,
    Words,
    Join,
    Repeat,
    ParseInt,
    ParseFloat,
}

impl Native {
    pub fn named(module: &str, name: &str) -> Option<Self> {
        Some(match (module, name) {
            ("std/bytes", "length") => Self::ByteLength,
            ("std/list", "length") => Self::ListLength,
            (_, "length" | "_str_len") => Self::StringLength,
            (_, "show") => Self::Show,
            (_, "intToFloat") => Self::IntToFloat,
            (_, "floatToInt") => Self::FloatToInt,
            (_, "print") => Self::Print,
            (_, "decode") => Self::Decode,
            (_, "encode") => Self::Encode,
            (_, "fromString") => Self::ToBytes,
            (_, "toInts") => Self::ByteValues,
            (_, "_list_nth") => Self::Nth,
            (_, "reverse") => Self::Reverse,
            (_, "take") => Self::Take,
            (_, "drop") => Self::Drop,
            (_, "startsWith" | "_str_startsWith") => Self::StartsWith,
            (_, "endsWith") => Self::EndsWith,
            (_, "contains") => Self::Contains,
            (_, "find") => Self::Find,
            (_, "substring") => Self::Substring,
            (_, "toLower") => Self::ToLower,
            (_, "toUpper") => Self::ToUpper,
            (_, "trim") => Self::Trim,
            (_, "split") => Self::Split,
            (_, "words") => Self::Words,
            (_, "join") => Self::Join,
            (_, "repeat") => Self::Repeat,
            (_, "stringToInt") => Self::ParseInt,
            (_, "stringToFloat") => Self::ParseFloat,
            _ => return None,
        })
    }

    fn arity(self) -> usize {
        use Native::*;
        match self {
            Substring => 3,
            Nth | Take | Drop | StartsWith | EndsWith | Contains | Find | Split | Join | Repeat => {
                2
            }
            _ => 1,
        }
    }
}

impl Machine<'_> {
    /// Pops the arguments.
    pub(super) fn native(&mut self, native: Native) -> Run<Value> {
        use Value::{Bool, Bytes, Float, Int, String};

        let first = self.stack.len() - native.arity();
        let args =
            [0, 1, 2].map(|index| self.stack.get(first + index).copied().unwrap_or(Value::UNIT));
        self.stack.truncate(first);
        let heap = &mut self.heap;
        let clamp = |count: i64, list: List| count.clamp(0, list.len.into()) as u32;
        Ok(match (native, args) {
            (Native::Show, [value, ..]) => String(self.show(value)?),
            (Native::IntToFloat, [Int(n), ..]) => Float(n as f64),
            (Native::FloatToInt, [Float(x), ..]) => Int(x as i64),
            (Native::Print, [String(s), ..]) => {
                heap.meter.write(&mut self.printed, heap.text.get(s))?;
                Value::UNIT
            }
            (Native::Decode, [String(s), ..]) => self.decode(s)?,
            (Native::Encode, [json, ..]) => String(self.encode(json)?),

            (Native::ToBytes, [String(s), ..]) => Bytes(s),
            (Native::ByteLength, [Bytes(s), ..]) => Int(s.bytes.into()),
            (Native::ByteValues, [Bytes(s), ..]) => {
                let cells = heap.reserve(s.bytes as usize)?;
                heap.cells.extend(heap.text.get(s).bytes().map(|byte| Int(byte.into())));
                Value::List(List::of(cells))
            }

            (Native::ListLength, [Value::List(list), ..]) => Int(list.len.into()),
            (Native::Nth, [Value::List(list), Int(index), _]) => {
                let rest = heap.drop_first(list, index.try_into().or(Err(Stop::NoSuchElement))?)?;
                heap.uncons(rest).ok_or(Stop::NoSuchElement)?.0
            }
            (Native::Reverse, [Value::List(list), ..]) => {
                let copy = heap.copy_first(list, list.len)?;
                heap.cells[copy.range()].reverse();
                Value::List(List::of(copy))
            }
            (Native::Take, [Int(count), Value::List(list), _]) => {
                Value::List(List::of(heap.copy_first(list, clamp(count, list))?))
            }
            (Native::Drop, [Int(count), Value::List(list), _]) => {
                Value::List(heap.drop_first(list, clamp(count, list))?)
            }

            (Native::StringLength, [String(s), ..]) => Int(s.chars.into()),
            (Native::StartsWith, [String(s), String(part), _]) => {
                heap.meter.scan(part.bytes.min(s.bytes) as usize)?;
                Bool(heap.text.get(s).starts_with(heap.text.get(part)))
            }
            (Native::EndsWith, [String(s), String(part), _]) => {
                heap.meter.scan(part.bytes.min(s.bytes) as usize)?;
                Bool(heap.text.get(s).ends_with(heap.text.get(part)))
            }
            (Native::Contains, [String(s), String(part), _]) => Bool(heap.find(s, part)?.is_some()),
            (Native::Find, [String(s), String(part), _]) => {
                let before = heap.find(s, part)?.map(|at| s.part(0, &heap.text.get(s)[..at]));
                Int(before.map_or(-1, |before| before.chars.into()))
            }
            (Native::Substring, [String(s), Int(start), Int(end)]) => {
                String(self.substring(s, start, end)?)
            }
            (Native::ToLower, [String(s), ..]) => String(heap.map_chars(s, case::lower)?),
            (Native::ToUpper, [String(s), ..]) => String(heap.map_chars(s, case::upper)?),
            (Native::Trim, [String(s), ..]) => String(heap.trim(s)?),
            (Native::Split, [String(s), String(separator), _]) => {
                Value::List(heap.split(s, Some(separator))?)
            }
            (Native::Words, [String(s), ..]) => Value::List(heap.split(s, None)?),
            (Native::Join, [String(separator), Value::List(pieces), _]) => {
                String(heap.join_all(separator, pieces)?)
            }
            (Native::Repeat, [String(s), Int(times), _]) => String(heap.repeat(s, times)?),
            (Native::ParseInt | Native::ParseFloat, [String(s), ..]) => {
                heap.meter.steps(s.bytes as usize)?;
                let (text, known) = (heap.text.get(s), &self.program.code.known);
                let number = match native {
                    Native::ParseInt => text.parse().ok().map(Int),
                    _ => text.parse().ok().filter(|x: &f64| x.is_finite()).map(Float),
                };
                heap.variant(
                    if number.is_some() { known.some } else { known.none },
                    number.as_slice(),
                )?
            }
            _ => return Err(Stop::Internal),
        })
    }
}
