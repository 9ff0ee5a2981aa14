//! Turns the kernel's answers into text. Whatever a sandbox could have written is escaped here.

pub mod entry;
pub mod patch;
pub mod summary;

use std::fmt::Display;

use world_core::Raw;

/// `1 change`, `2 changes`, `3 entries`.
pub fn count(number: impl Display, noun: &str) -> String {
    match (number.to_string(), noun.strip_suffix('y')) {
        (number, _) if number == "1" => format!("1 {noun}"),
        (number, Some(stem)) => format!("{number} {stem}ies"),
        (number, None) => format!("{number} {noun}s"),
    }
}

/// A command as one would type it, cut to about `width` characters.
pub fn shell_line(argv: &[Raw], width: usize) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@%".contains(c))
    };
    let words = argv.iter().map(Raw::to_string).map(|word| {
        if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    });
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
