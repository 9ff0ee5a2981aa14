//! Makes untrusted bytes safe to print: they can neither drive a terminal nor reorder what it shows.

use std::fmt::Write;

/// For a name or other single line. Distinct inputs stay distinct, since `\` is escaped too.
pub fn line(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), |c| c == '\\' || is_unsafe(c))
}

/// For running text, which keeps its newlines, tabs and backslashes.
pub fn text(bytes: impl AsRef<[u8]>) -> String {
    escape(bytes.as_ref(), |c| is_unsafe(c) && !matches!(c, '\n' | '\t'))
}

/// JSON text that is safe on a terminal too: JSON itself leaves some control characters bare.
pub fn json(json: &str) -> String {
    let mut line = String::new();
    for c in json.chars() {
        if is_unsafe(c) { line += &format!("\\u{:04x}", u32::from(c)) } else { line.push(c) }
    }
    line
}

/// One word of a shell line, whatever it holds.
pub fn shell_word(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Control characters, line separators and the overrides of text direction.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(bytes: &[u8], needs_escape: impl Fn(char) -> bool) -> String {
    let mut out = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                _ if !needs_escape(c) => out.push(c),
                _ if c.is_ascii() => out.extend((c as u8).escape_ascii().map(char::from)),
                _ => out.extend(c.escape_unicode()),
            }
        }
        let _ = write!(out, "{}", chunk.invalid().escape_ascii());
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_holds_no_control_character() {
        assert_eq!(line(b"a\n\x1b[2J\xff\\"), r"a\n\x1b[2J\xff\\");
        assert_eq!(line("é\u{9b}\u{202e}"), r"é\u{9b}\u{202e}");
    }

    #[test]
    fn text_keeps_its_layout() {
        assert_eq!(text("a\tb\\\r\n\x07"), "a\tb\\\\r\n\\x07");
    }
}
