//! Replaces text in bytes, and keeps every other byte: legacy encodings, marks and line endings.

use std::ops::Range;

use memchr::memmem;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    old_text: String,
    new_text: String,
    replace_all: Option<bool>,
}

/// The new content and how many places changed, or why nothing does.
pub fn apply(content: &[u8], edits: &[Edit], bytes_max: usize) -> Result<(Vec<u8>, usize), String> {
    let (mut content, mut replaced) = (content.to_vec(), 0);
    for (number, edit) in (1..).zip(edits) {
        let name = |why| if edits.len() > 1 { format!("in edit {number}, {why}") } else { why };
        let (edited, count) = edit.apply(&content, bytes_max).map_err(name)?;
        (content, replaced) = (edited, replaced + count);
    }
    Ok((content, replaced))
}

impl Edit {
    fn apply(&self, content: &[u8], bytes_max: usize) -> Result<(Vec<u8>, usize), String> {
        let is_utf8 = str::from_utf8(content).is_ok();
        if self.old_text.is_empty() {
            return Err("`old_text` is empty".into());
        } else if !is_utf8 && (!self.new_text.is_ascii() || !self.old_text.is_ascii()) {
            return Err(
                "the file is not UTF-8, so only ASCII can be found in it or put into it".into()
            );
        }
        // Text that spells out a carriage return means exactly that. Otherwise `\n` stands for either ending.
        let is_literal = self.old_text.contains('\r');
        let view = View::of(content, is_literal);
        let (old, new) = (self.old_text.as_bytes(), self.new_text.as_bytes());
        let places = self.places(&view.text)?;
        if content.len() + places.len() * 2 * new.len() > bytes_max + places.len() * old.len() {
            return Err("the file would grow too large".into());
        }

        // What both texts share is left alone, with whatever endings it has.
        let same =
            |pairs: &mut dyn Iterator<Item = (&u8, &u8)>| pairs.take_while(|(a, b)| a == b).count();
        let front = same(&mut old.iter().zip(new));
        let mut back = same(&mut old[front..].iter().rev().zip(new[front..].iter().rev()));
        // A carriage return that is asked for goes together with its line feed.
        back -= usize::from(back > 0 && !is_literal && new[..new.len() - back].ends_with(b"\r"));
        let (mut edited, mut copied) = (Vec::with_capacity(content.len() + new.len()), 0);
        let mut line = None;
        for &place in &places {
            let Range { start, end } = view.span(place + front..place + old.len() - back);
            edited.extend(&content[copied..start]);
            let inserted = &new[front..new.len() - back];
            let wants_return = !is_literal && inserted.contains(&b'\n') && {
                // One long line may hold all the places.
                line.take_if(|(end, _)| *end < start);
                line.get_or_insert_with(|| line_end(content, start)).1
            };
            for &byte in inserted {
                if byte == b'\n' && wants_return && edited.last() != Some(&b'\r') {
                    edited.push(b'\r');
                }
                edited.push(byte);
            }
            copied = end;
        }
        edited.extend(&content[copied..]);
        Ok((edited, places.len()))
    }

    fn places(&self, text: &[u8]) -> Result<Vec<usize>, String> {
        let old = self.old_text.as_bytes();
        let first = memmem::find(text, old)
            .ok_or("`old_text` does not occur; read the file again, and mind the white space")?;
        if self.replace_all == Some(true) {
            return Ok(memmem::find_iter(text, old).collect());
        }
        let line = |at: usize| memchr::memchr_iter(b'\n', &text[..at]).count() + 1;
        match memmem::find(&text[first + 1..], old) {
            None => Ok(vec![first]),
            Some(next) => Err(format!(
                "`old_text` occurs more than once, first on lines {} and {}; give more of it, or set `replace_all`",
                line(first),
                line(first + 1 + next)
            )),
        }
    }
}

/// The content without the `\r` of each `\r\n`.
struct View {
    text: Vec<u8>,
    /// Where in `text` the line feeds are that lost one.
    shortened: Vec<usize>,
}

impl View {
    fn of(content: &[u8], is_literal: bool) -> Self {
        let (mut text, mut shortened, mut copied) =
            (Vec::with_capacity(content.len()), Vec::new(), 0);
        for at in memmem::find_iter(content, b"\r\n").filter(|_| !is_literal) {
            text.extend(&content[copied..at]);
            shortened.push(text.len());
            copied = at + 1;
        }
        text.extend(&content[copied..]);
        Self { text, shortened }
    }

    fn span(&self, Range { start, end }: Range<usize>) -> Range<usize> {
        let place = |at: usize| at + self.shortened.partition_point(|&feed| feed < at);
        place(start)..place(end)
    }
}

/// Where the line at this place ends, and whether it does in `\r\n`, or else the one before it.
fn line_end(content: &[u8], at: usize) -> (usize, bool) {
    let end = memchr::memchr(b'\n', &content[at..]).map(|ahead| at + ahead);
    let feed = end.or_else(|| memchr::memrchr(b'\n', &content[..at]));
    (end.unwrap_or(content.len()), feed.is_some_and(|feed| content[..feed].ends_with(b"\r")))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn edited(content: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
        let edit = Edit { old_text: old.into(), new_text: new.into(), replace_all: None };
        apply(content, &[edit], 1 << 20).map(|(bytes, _)| bytes)
    }

    #[test]
    fn line_endings_follow_the_file() {
        for (content, old, new, wanted) in [
            ("a\r\nb\r\nc", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\nc"),
            ("a\r\nb\nc\r\n", "a\nb\nc", "a\nB\nc", "a\r\nB\nc\r\n"),
            ("a\r\nb", "b", "b\nc", "a\r\nb\r\nc"),
            ("a\r\nb\r\n", "a\n", "", "b\r\n"),
            ("a\r\nb\r\n", "a\r\nb\r\n", "a\nb\n", "a\nb\n"),
            ("a\r\nb\r\n", "a\n", "x\r\n", "x\r\nb\r\n"),
            ("\u{feff}a\n", "a", "é", "\u{feff}é\n"),
        ] {
            assert_eq!(
                edited(content.as_bytes(), old, new).unwrap(),
                wanted.as_bytes(),
                "{content:?}"
            );
        }
    }

    #[test]
    fn what_is_ambiguous_changes_nothing() {
        assert!(edited(b"aaa", "aa", "b").unwrap_err().contains("more than once"));
        assert!(edited(b"caf\xe9 x", "x", "é").unwrap_err().contains("not UTF-8"));
        assert!(edited(b"a", "", "b").is_err() && edited(b"a", "b", "c").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_edit_with_context_keeps_all_other_bytes(
            lines in prop::collection::vec(("[a-c ]{0,3}", any::<bool>(), prop::option::of(0x80u8..)), 1..8),
            pick in any::<prop::sample::Index>(),
        ) {
            let at = pick.index(lines.len());
            let is_context = |number: usize| number.abs_diff(at) <= 1;
            let content = |word: &str| -> Vec<u8> {
                lines.iter().enumerate().flat_map(|(number, (text, crlf, legacy))| {
                    let text = format!("{text}{}", if number == at { word } else { "" });
                    text.bytes().chain(legacy.filter(|_| !is_context(number))).chain(crlf.then_some(b'\r')).chain(*b"\n").collect::<Vec<_>>()
                }).collect()
            };
            let context = |word: &str| -> String {
                let near = lines.iter().enumerate().filter(|(number, _)| is_context(*number));
                near.map(|(number, (text, ..))| format!("{text}{}\n", if number == at { word } else { "" })).collect()
            };
            prop_assert_eq!(edited(&content("OLD"), &context("OLD"), &context("new")).unwrap(), content("new"));
        }
    }
}
