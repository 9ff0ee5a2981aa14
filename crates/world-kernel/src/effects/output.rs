//! Cuts a command's output down to what a client will pass on, and counts what is left out.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::run::{Recorder, Tape};

const NAMES: [&str; 2] = ["stdout", "stderr"];
const SHOWN_BYTES_DEFAULT: usize = 4000;
const SHOWN_BYTES_MAX: usize = 1 << 20;

/// With an offset, a page of one stream. Without, the start and the end of both.
#[derive(Deserialize)]
pub struct Wanted {
    stream: Option<String>,
    offset: Option<u64>,
    /// For the text as JSON spells it.
    max_bytes: Option<usize>,
}

impl Wanted {
    pub fn ends(max_bytes: Option<usize>) -> Self {
        Self { stream: None, offset: None, max_bytes }
    }
}

pub fn describe(answer: &mut Value, tapes: &[Tape; 2], wanted: &Wanted) {
    let room = wanted.max_bytes.unwrap_or(SHOWN_BYTES_DEFAULT).clamp(64, SHOWN_BYTES_MAX);
    if tapes.iter().any(|tape| tape.recorder().has_masked()) {
        answer["masked"] =
            "Stars stand for a known secret. Do not write them into a file; `edit` it instead."
                .into();
    }
    if let Some(offset) = wanted.offset {
        let errors = wanted.stream.as_deref() == Some("stderr");
        let (name, stream) = (NAMES[usize::from(errors)], tapes[usize::from(errors)].recorder());
        let (start, bytes) = front(&stream, offset, room);
        answer[name] = String::from_utf8_lossy(&bytes).into();
        answer["offset"] = start.into();
        answer["total_bytes"] = stream.bytes().into();
        let next = start + bytes.len() as u64;
        if next < stream.bytes() || answer["status"] == "running" {
            answer["next_offset"] = next.into();
        }
        if start > offset {
            answer["not_kept_bytes"] = (start - offset).into();
        }
        return;
    }
    let wanted = tapes.each_ref().map(|tape| spelled(&tape.recorder().page(0, room + 1).1));
    for (own, name) in NAMES.into_iter().enumerate() {
        let (stream, room) = (tapes[own].recorder(), room - wanted[1 - own].min(room / 2));
        if wanted[own] <= room {
            answer[name] = String::from_utf8_lossy(&stream.page(0, room).1).into();
            continue;
        }
        // A build says at its end what went wrong, so the end gets the most.
        let (head, tail) = (front(&stream, 0, room / 4).1, back(&stream, room * 3 / 4));
        let omitted = stream.bytes().saturating_sub((head.len() + tail.len()) as u64);
        let [head_text, tail_text] = [&head, &tail].map(|bytes| String::from_utf8_lossy(bytes));
        answer[name] = format!("{head_text}\n[{omitted} bytes omitted]\n{tail_text}").into();
        answer[format!("{name}_omitted_bytes")] = omitted.into();
        answer[format!("{name}_more")] =
            json!({"tool": "job", "id": answer["job"], "stream": name, "offset": head.len()});
    }
}

fn spelled(bytes: &[u8]) -> usize {
    bytes.iter().map(|&byte| width(byte)).sum()
}

/// At most: a byte that is not UTF-8 becomes three, and the text form of a reply escapes twice.
fn width(byte: u8) -> usize {
    match byte {
        b'\n' | b'\t' | b'\r' | b'"' | b'\\' => 3,
        ..0x20 => 7,
        0x80.. => 3,
        _ => 1,
    }
}

fn fitting<'a>(bytes: impl Iterator<Item = &'a u8>, room: usize) -> usize {
    bytes
        .scan(0, |used, &byte| {
            *used += width(byte);
            (*used <= room).then_some(())
        })
        .count()
}

fn is_within_a_character(byte: &&u8) -> bool {
    **byte & 0xc0 == 0x80
}

fn front(stream: &Recorder, offset: u64, room: usize) -> (u64, Vec<u8>) {
    let (start, mut bytes) = stream.page(offset, room + 1);
    let length = fitting(bytes.iter(), room);
    let split = bytes
        .get(..=length)
        .map_or(0, |over| over.iter().rev().take(3).take_while(is_within_a_character).count());
    bytes.truncate(length.saturating_sub(split));
    (start, bytes)
}

fn back(stream: &Recorder, room: usize) -> Vec<u8> {
    let (_, bytes) = stream.page(stream.bytes().saturating_sub(room as u64), room);
    let kept = &bytes[bytes.len() - fitting(bytes.iter().rev(), room)..];
    kept[kept.iter().take(3).take_while(is_within_a_character).count()..].to_vec()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_byte_is_shown_or_counted_and_the_pages_join_up(text in "[a\né😀\"\u{1}]{0,300}", room in 64..400usize) {
            let mut tapes = [(); 2].map(|()| Tape::new(Recorder::new(&Default::default())));
            tapes[0].write_all(text.as_bytes()).unwrap();
            let ask = |offset| {
                let mut answer = json!({});
                describe(&mut answer, &tapes, &Wanted { offset, ..Wanted::ends(Some(room)) });
                answer
            };
            let ends = ask(None);
            let (shown, omitted) = (ends["stdout"].as_str().unwrap(), ends["stdout_omitted_bytes"].as_u64());
            match omitted.and_then(|count| shown.split_once(&format!("\n[{count} bytes omitted]\n"))) {
                Some((head, tail)) => prop_assert!(text.starts_with(head) && text.ends_with(tail) && (head.len() + tail.len()) as u64 + omitted.unwrap() == text.len() as u64),
                None => prop_assert_eq!(shown, &text),
            }
            prop_assert!(ends["stdout"].to_string().len() <= room + 30);

            let (mut joined, mut next) = (String::new(), Some(0));
            while let Some(offset) = next {
                let page = ask(Some(offset));
                joined += page["stdout"].as_str().unwrap();
                next = page["next_offset"].as_u64();
            }
            prop_assert_eq!(joined, text);
        }
    }
}
