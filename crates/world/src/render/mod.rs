//! Turns the kernel's answers into text. Whatever a sandbox could have written is escaped here.

pub mod entry;
pub mod governed;
pub mod patch;
pub mod summary;
pub mod target;
pub mod why;

use std::fmt::Display;

use world_core::{Raw, escape};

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
    let words = argv.iter().map(|word| escape::shell_word(&word.to_string()));
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(width) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}
