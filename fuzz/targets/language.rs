//! Parses, checks, runs and encodes whatever text it is given.
#![no_main]

#[path = "../../crates/world-lang/tests/lang/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|text: &str| {
    exercise::exercise(text);
});
