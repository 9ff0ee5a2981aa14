//! The fuzz target's property, on every cut of a real file. What the fuzzer finds belongs here too.

use crate::exercise::exercise;

#[test]
fn a_file_may_end_anywhere() {
    let text = include_str!("../../../../fuzz/seeds/tour.ail");
    assert_eq!(exercise(text), [""; 0]);
    let refused = text.char_indices().filter(|(end, _)| !exercise(&text[..*end]).is_empty());
    assert!(refused.count() > text.len() / 2);
}
