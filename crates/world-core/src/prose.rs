//! The few turns of phrase that messages share.

use std::fmt::Display;

/// `1 change`, `2 changes`, `3 entries`.
pub fn count(number: impl Display, noun: &str) -> String {
    let stem = noun.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u']));
    match (number.to_string(), stem) {
        (number, _) if number == "1" => format!("1 {noun}"),
        (number, Some(stem)) => format!("{number} {stem}ies"),
        (number, None) => format!("{number} {noun}s"),
    }
}

/// The start of a text, with a mark if there is more.
pub fn cut(text: &str, characters: usize) -> String {
    let end = text.char_indices().nth(characters);
    end.map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_cuts() {
        let counted = [count(1, "entry"), count(0, "entry"), count(2, "key"), count(2, "file")];
        assert_eq!(counted, ["1 entry", "0 entries", "2 keys", "2 files"]);
        assert_eq!([cut("éé", 2), cut("ééé", 2)], ["éé", "éé…"]);
    }
}
