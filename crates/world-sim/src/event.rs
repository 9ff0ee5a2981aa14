//! One thing that really happens, and the values that can be read from it.

use std::{borrow::Cow, cmp::Ordering, fmt, sync::Arc};

use serde::Serialize;
use serde_json::Value;

use crate::{payload::Payload, time::Time};

pub type Name = Arc<str>;

/// An event's position in truth order.
pub type EventIx = u32;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    pub id: Name,
    pub at: Time,
    /// When it really arrived, if that was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received: Option<Time>,
    pub source: Name,
    pub kind: Name,
    pub payload: Payload,
    pub labels: Vec<Name>,
    pub priority: i64,
    pub geometry: Value,
    /// Set only on a copy that a `corrupt` fault has changed.
    pub quality: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Field {
    Id,
    Kind,
    Source,
    Priority,
    Quality,
    /// Part of WORLDLINE's events, and always missing.
    Unit,
    Labels,
    Payload(Vec<String>),
    EventTime,
    ReceivedTime,
}

impl Field {
    pub const NAMES: [(&str, Self); 13] = [
        ("id", Self::Id),
        ("kind", Self::Kind),
        ("source_id", Self::Source),
        ("source", Self::Source),
        ("priority", Self::Priority),
        ("quality", Self::Quality),
        ("unit", Self::Unit),
        ("policy_labels", Self::Labels),
        ("labels", Self::Labels),
        ("event_time_ns", Self::EventTime),
        ("event_time", Self::EventTime),
        ("received_time_ns", Self::ReceivedTime),
        ("received_time", Self::ReceivedTime),
    ];

    pub fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("payload.") {
            Some(path) if path.split('.').any(str::is_empty) => None,
            Some(path) => Some(Self::Payload(path.split('.').map(String::from).collect())),
            None => Self::NAMES.into_iter().find(|(name, _)| *name == text).map(|(_, field)| field),
        }
    }

    /// Where a correction names what it corrects.
    pub(crate) fn corrects() -> Self {
        Self::Payload(vec!["corrects".into()])
    }

    /// Whether the value belongs to a delivery rather than to the message's content.
    pub fn is_time(&self) -> bool {
        matches!(self, Self::EventTime | Self::ReceivedTime)
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Payload(path) => write!(f, "payload.{}", path.join(".")),
            _ => {
                f.write_str(Self::NAMES.iter().find(|(_, it)| it == self).map_or_default(|it| it.0))
            }
        }
    }
}

impl Event {
    pub fn get(&self, field: &Field) -> Scalar<'_> {
        match field {
            Field::Id => Scalar::Text(&self.id),
            Field::Kind => Scalar::Text(&self.kind),
            Field::Source => Scalar::Text(&self.source),
            Field::Priority => Scalar::Integer(self.priority.into()),
            Field::Quality => self.quality.map_or(Scalar::Missing, Scalar::Float),
            Field::Labels => Scalar::Compound,
            Field::EventTime => Scalar::Integer(self.at.into()),
            Field::Unit | Field::ReceivedTime => Scalar::Missing,
            Field::Payload(path) if path.is_empty() => Scalar::Compound,
            Field::Payload(path) => self.payload.get(path).map_or(Scalar::Missing, Scalar::from),
        }
    }

    /// Changes one field. The reader of schedules has checked that the value suits it.
    pub(crate) fn set(&mut self, field: &Field, value: &Value) {
        let name = |value: &Value| Name::from(value.as_str().unwrap_or_default());
        match field {
            Field::Kind => self.kind = name(value),
            Field::Source => self.source = name(value),
            Field::Priority => self.priority = value.as_i64().unwrap_or_default(),
            Field::Labels => {
                self.labels = value.as_array().into_iter().flatten().map(name).collect();
            }
            Field::Payload(path) => self.payload.set(path, value.clone()),
            _ => {}
        }
    }
}

/// A value as predicates compare it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar<'a> {
    Missing,
    Bool(bool),
    Integer(i128),
    Float(f64),
    /// In billionths, so that sums of money are exact and do not depend on their order.
    Amount(i128),
    Text(&'a str),
    /// A list or a map, which equals nothing.
    Compound,
}

/// Only values of one type can be equal, or in order.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Type {
    Number,
    Text,
    Bool,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number => "a number",
            Self::Text => "text",
            Self::Bool => "a boolean",
        })
    }
}

pub const BILLION: i128 = 1_000_000_000;

/// Larger amounts are clamped, so that no sum of them overflows.
const AMOUNT_MAX: i128 = 10i128.pow(28);

impl<'a> From<&'a Value> for Scalar<'a> {
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Missing,
            Value::Bool(value) => Self::Bool(*value),
            Value::Number(number) => number
                .as_i128()
                .map_or_else(|| Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Integer),
            Value::String(text) => Self::Text(text),
            Value::Array(_) | Value::Object(_) => Self::Compound,
        }
    }
}

impl<'a> Scalar<'a> {
    pub(crate) fn type_of(self) -> Option<Type> {
        match self {
            Self::Integer(_) | Self::Float(_) | Self::Amount(_) => Some(Type::Number),
            Self::Text(_) => Some(Type::Text),
            Self::Bool(_) => Some(Type::Bool),
            Self::Missing | Self::Compound => None,
        }
    }

    /// Numbers are ordered by value and texts by code point. Nothing else has an order.
    pub fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(&b)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(&b),
            // Rounding the integer can only make a tie, which the exact comparison then settles.
            (Self::Integer(a), Self::Float(b)) => {
                Some((a as f64).partial_cmp(&b)?.then(a.cmp(&(b as i128))))
            }
            (Self::Float(_), Self::Integer(_)) => other.order(self).map(Ordering::reverse),
            (Self::Amount(_), _) | (_, Self::Amount(_)) => {
                Some(self.amount()?.cmp(&other.amount()?))
            }
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    /// A number in billionths. A float counts as the decimal that the user wrote.
    pub fn amount(self) -> Option<i128> {
        let billionths = match self {
            Self::Amount(billionths) => return Some(billionths),
            Self::Integer(integer) => integer * BILLION,
            Self::Float(float) => {
                let decimal = float.clamp(-1e19, 1e19).to_string();
                let (whole, fraction) = decimal.split_once('.').unwrap_or((&decimal, ""));
                format!("{whole}{fraction:0<9.9}").parse().ok()?
            }
            _ => return None,
        };
        Some(billionths.clamp(-AMOUNT_MAX, AMOUNT_MAX))
    }

    /// What `latest(.., by=..)` orders by: a number, or a timestamp written as text.
    pub fn rank(self) -> Option<i128> {
        match self {
            Self::Text(text) => parse_timestamp(text),
            _ => self.amount(),
        }
    }

    /// The value as an id or an entity's name, so that `42` and `"42"` name the same thing.
    pub fn as_name(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Text(text) => Some(text.into()),
            Self::Integer(integer) => Some(integer.to_string().into()),
            Self::Float(float) => Some(float.to_string().into()),
            Self::Bool(value) => Some(value.to_string().into()),
            _ => None,
        }
    }

    pub fn is_truthy(self) -> bool {
        match self {
            Self::Missing => false,
            Self::Bool(value) => value,
            Self::Integer(number) | Self::Amount(number) => number != 0,
            Self::Float(number) => number != 0.0,
            Self::Text(text) => !text.is_empty(),
            Self::Compound => true,
        }
    }
}

/// Nanoseconds since 1970. As in YAML, a timestamp without an offset is in UTC.
pub fn parse_timestamp(text: &str) -> Option<i128> {
    parse_timestamp_in(text, &jiff::tz::TimeZone::UTC)
}

pub fn parse_timestamp_in(text: &str, zone: &jiff::tz::TimeZone) -> Option<i128> {
    let (text, zone) = match text.trim().strip_suffix("[UTC]") {
        Some(text) => (text, &jiff::tz::TimeZone::UTC),
        None => (text.trim(), zone),
    };
    // The parser also takes `20260301`, which is more likely a number.
    if text.as_bytes().get(4) != Some(&b'-') {
        return None;
    }
    let zoned = text.parse::<jiff::Timestamp>().ok();
    // The parser would pass over a zone that is named in brackets.
    let local = || zone.to_timestamp(text.parse().ok().filter(|_| !text.contains('['))?).ok();
    zoned.or_else(local).map(|timestamp| timestamp.as_nanosecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_the_decimals_written() {
        let amount = |float| Scalar::Float(float).amount().unwrap();
        assert_eq!(amount(0.1) + amount(0.2), amount(0.3));
        assert_eq!(amount(-1_000_000_000.1), -1_000_000_000_100_000_000);
        assert_eq!(amount(1e300), AMOUNT_MAX);
    }

    #[test]
    fn large_integers_and_floats_compare_exactly() {
        let (odd, even) = (Scalar::Integer((1 << 53) + 1), Scalar::Float((1u64 << 53) as f64));
        assert_eq!(odd.order(even), Some(Ordering::Greater));
        assert_eq!(Scalar::Float(2.0).order(Scalar::Integer(2)), Some(Ordering::Equal));
    }
}
