//! The pure half of the gate. `world`'s own tests attest real commits.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod denials;
mod exercise;
mod policies;
mod repairs;
mod summaries;
mod support;
mod tampering;

#[test]
fn no_test_file_is_left_out() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gate")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let module = name.strip_suffix(".rs").filter(|&module| module != "main");
        assert!(
            module.is_none_or(|it| include_str!("main.rs").contains(&format!("mod {it};"))),
            "{name}"
        );
    }
}
