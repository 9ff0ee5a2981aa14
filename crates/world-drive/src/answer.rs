//! Reads a decision from what a program said. A live run and a replay both do it here.

use serde_json::Value;
use world_sim::program::{Answer, Place, Reading};

use crate::{
    exchange::{Heard, abridged},
    render::as_text,
};

/// `heard` is `None` if the wait ended in silence.
pub fn option(reading: &Reading, heard: Option<&Heard>) -> Result<usize, String> {
    let spoken = heard.map(|heard| spoken(reading, heard)).transpose()?.flatten();
    spoken.or(reading.nothing).ok_or_else(|| match (heard, &reading.answer) {
        (Some(heard), Answer::Read { place, .. }) => {
            format!("its answer has no `{place}`: {heard}")
        }
        _ => "no answer came within `wait`, and `nothing` does not say what that means".into(),
    })
}

/// The option that was stated, if one was.
pub fn spoken(reading: &Reading, heard: &Heard) -> Result<Option<usize>, String> {
    let (place, options) = match &reading.answer {
        _ if heard.status == Some(404) && !reads_status(reading) => return Ok(None),
        Answer::Fixed(option) => return Ok(Some(*option)),
        Answer::Read { place, options } => (place, options),
    };
    let is_final = |value: &String| reading.pending.iter().all(|it| **it != **value);
    let Some(value) = text_at(heard, place)?.filter(is_final) else { return Ok(None) };
    options.get(&value).map(|&option| Some(option)).ok_or_else(|| {
        let known = options.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        format!("its answer `{}` is none of: {known}", abridged(&value))
    })
}

pub fn reads_status(reading: &Reading) -> bool {
    matches!(reading.answer, Answer::Read { place: Place::Status, .. })
}

pub fn text_at(heard: &Heard, place: &Place) -> Result<Option<String>, String> {
    let Place::Body(keys) = place else { return Ok(heard.status.map(|it| it.to_string())) };
    let body = heard.body.trim();
    let json = match serde_json::from_str::<Value>(body) {
        Ok(json) => json,
        Err(_) if body.is_empty() => return Ok(None),
        Err(_) if keys.is_empty() => return Ok(Some(body.into())),
        Err(_) => return Err(format!("its answer is not JSON: {heard}")),
    };
    let part = keys.iter().try_fold(&json, |value, key| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    });
    Ok(part.and_then(as_text))
}
