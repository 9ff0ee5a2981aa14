//! JSON that is kept as it was spelled, since a number would lose digits as a float.

use std::{
    borrow::{Borrow, Cow},
    collections::BTreeMap,
};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{rows::abridged, write::word};

/// A scenario's own limit, less what stands around a payload.
const DEPTH_MAX: usize = 56;

pub type Object<'a> = BTreeMap<Text<'a>, Json<'a>>;

/// A string, borrowed unless it has escapes.
#[derive(Clone, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

#[derive(Clone)]
pub enum Json<'a> {
    /// Any well-formed value.
    Spelled(&'a str),
    /// An object that has been looked into.
    Opened(Object<'a>),
}

pub fn object(line: &str) -> Result<Object<'_>, String> {
    serde_json::from_str(line).map_err(|error| {
        let cause = error.to_string().replace(" at line 1 column ", " at column ");
        format!("it is not one JSON object: {cause}")
    })
}

/// Moves a key such as `log.level` into `log`, where a rule looks for it, unless that place is taken.
pub fn nested(mut object: Object) -> Object {
    let dotted: Vec<_> = object.extract_if(.., |key, _| key.0.contains('.')).collect();
    for (key, value) in dotted {
        let owned = |part: &str| Text(part.to_owned().into());
        let parts = key.0.split_once('.').filter(|_| !key.0.split('.').any(str::is_empty));
        let place = parts.and_then(|(first, rest)| {
            let inner = object.entry(owned(first)).or_insert(Json::Opened(Object::new()));
            inner.as_object().filter(|it| !it.contains_key(rest)).zip(Some(owned(rest)))
        });
        match place {
            Some((inner, rest)) => inner.insert(rest, value),
            None => object.insert(key, value),
        };
    }
    object
}

impl<'a> Json<'a> {
    pub fn as_object(&mut self) -> Option<&mut Object<'a>> {
        if let Self::Spelled(text) = *self
            && text.starts_with('{')
        {
            *self = Self::Opened(object(text).ok()?);
        }
        if let Self::Opened(object) = self { Some(object) } else { None }
    }

    /// As a cell of a table would hold it.
    pub fn into_cell(self) -> Result<Option<Cow<'a, str>>, String> {
        let text = if let Self::Spelled(text) = self { text } else { "{…}" };
        match text.as_bytes() {
            b"null" => Ok(None),
            [b'"', ..] => string(text).map(Some),
            [b'[' | b'{', ..] => Err(format!("expected a single value, found {}", abridged(text))),
            _ => Ok(Some(without_exponent(text).map_or(text.into(), Cow::from))),
        }
    }

    /// Writes it as YAML. Returns how many keys and values lie within it.
    pub fn write(self, out: &mut String, depth: usize) -> Result<usize, String> {
        let mut inner = 0;
        match self {
            _ if depth > DEPTH_MAX => return Err(format!("it nests more than {DEPTH_MAX} deep")),
            Self::Opened(object) => {
                out.push('{');
                for (Text(key), value) in nested(object) {
                    out.push_str(if inner == 0 { "" } else { ", " });
                    word(out, &key);
                    out.push_str(": ");
                    inner += 2 + value.write(out, depth + 1)?;
                }
                out.push('}');
            }
            Self::Spelled(text) => match text.as_bytes() {
                [b'{', ..] => return Self::Opened(parse(text)?).write(out, depth),
                [b'[', ..] => {
                    out.push('[');
                    for item in parse::<Vec<Self>>(text)? {
                        out.push_str(if inner == 0 { "" } else { ", " });
                        inner += 1 + item.write(out, depth + 1)?;
                    }
                    out.push(']');
                }
                [b'"', ..] => word(out, &string(text)?),
                _ => out.push_str(text),
            },
        }
        Ok(inner)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Json<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self::Spelled(raw.get()))
    }
}

impl Borrow<str> for Text<'_> {
    fn borrow(&self) -> &str {
        &self.0
    }
}

fn string(quoted: &str) -> Result<Cow<'_, str>, String> {
    match quoted.contains('\\') {
        true => parse(quoted).map(|Text(text)| text),
        false => Ok(quoted[1..quoted.len() - 1].into()),
    }
}

/// The syntax has been checked, but not whether each escape stands for a character.
fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|_| format!("{} has a broken escape", abridged(text)))
}

/// Some programs write a time as `1.7734791E9`.
fn without_exponent(number: &str) -> Option<String> {
    let (mantissa, power) = number.split_once(['e', 'E'])?;
    let power = power.parse().ok().filter(|&power: &usize| power <= 20)?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{fraction:0<power$}");
    let (moved, fraction) = digits.split_at(power);
    Some(format!("{whole}{moved}.{fraction}").trim_end_matches('.').into())
}
