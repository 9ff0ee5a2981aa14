//! Virtual time: whole nanoseconds since the start of a scenario.

use std::time::Duration;

use serde::{Serialize, Serializer};
use world_core::duration;

/// An instant or a length of time, in nanoseconds.
pub type Time = i64;

/// The arrival of a lost message, and the length of an unbounded window.
pub const NEVER: Time = Time::MAX;

/// The largest time that a file may state, about 146 years.
pub const TIME_MAX: Time = 1 << 62;

pub const MILLISECOND: Time = 1_000_000;
pub const SECOND: Time = 1000 * MILLISECOND;

/// Reads `90s`, `1.5h` or `1h 30m`, with an optional minus.
pub fn parse(text: &str) -> Result<Time, String> {
    let text = text.trim();
    let (sign, length) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let length = match length.strip_suffix(['d', 'D']).map(|days| format!("{}h", days.trim())) {
        // Calendars have no fractional days, but a day here is always 24 hours.
        Some(hours) if length.contains('.') => {
            duration::parse(&hours).map(|hours| hours * 24).or_else(|_| duration::parse(length))
        }
        _ => duration::parse(length),
    };
    let nanoseconds = length.map_err(|error| error.to_string())?.as_nanos();
    Ok(sign * checked(nanoseconds as i128)?)
}

pub fn checked(nanoseconds: i128) -> Result<Time, String> {
    if nanoseconds.unsigned_abs() > TIME_MAX as u128 {
        return Err("a time may be at most 146 years".into());
    }
    Ok(nanoseconds as Time)
}

/// Every digit, in a form that [`parse`] reads back.
pub fn exact(time: Time) -> String {
    let sign = if time < 0 { "-" } else { "" };
    format!("{sign}{}", duration::format(Duration::from_nanos(time.unsigned_abs())))
}

/// For a column of figures: `90.218282098 s`.
pub fn in_seconds(time: Time) -> String {
    let (sign, length) = (if time < 0 { "-" } else { "" }, time.unsigned_abs());
    format!("{sign}{}.{:09} s", length / SECOND as u64, length % SECOND as u64)
}

/// For a sentence: `90.218 s`. Digits are cut, never rounded up, so "more than" stays true.
pub fn brief(time: Time) -> String {
    let length = time.unsigned_abs();
    let (unit, name) = match length {
        0 | 1_000_000_000.. => (1_000_000_000, "s"),
        1_000_000.. => (1_000_000, "ms"),
        1000.. => (1000, "µs"),
        _ => (1, "ns"),
    };
    let digits = format!("{}.{:03}", length / unit, length % unit * 1000 / unit);
    let sign = if time < 0 { "-" } else { "" };
    format!("{sign}{} {name}", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// A time in JSON. It may pass 2^53, so it is written as a decimal string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanos(pub Time);

impl Serialize for Nanos {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_exact() {
        assert_eq!(parse("90.218282098s"), Ok(90_218_282_098));
        assert_eq!(parse("1753831200.000000001 s"), Ok(1_753_831_200_000_000_001));
        assert_eq!(parse("1h 30m"), parse("5400s"));
        assert_eq!(parse("1.5d"), parse("36h"));
        assert_eq!(parse("-5us"), Ok(-5000));
        assert!(checked(i128::MIN).is_err());
        assert!(parse("90").is_err() && parse("100000d").is_err());
        assert_eq!(parse(&exact(-90_218_282_098)), Ok(-90_218_282_098));
    }

    #[test]
    fn brief_times_are_cut_not_rounded() {
        let times = [90_218_999_999, 60 * SECOND, 1_500_000, 7, 0];
        assert_eq!(times.map(brief), ["90.218 s", "60 s", "1.5 ms", "7 ns", "0 s"]);
    }
}
