//! The standard library: its documented examples, and JSON against an independent implementation.

use std::sync::LazyLock;

use proptest::prelude::*;
use serde_json::Value;
use world_lang::{
    Limits, Source, Transition,
    docs::{self, Kind},
};

use crate::{
    properties::seeded,
    support::{assert_rows_pass, compile, eval_with},
};

#[test]
fn every_documented_example_is_true() {
    let entries = docs::search("");
    assert!(entries.iter().any(|entry| entry.kind == Kind::Function && entry.name == "split"));
    for entry in
        entries.iter().filter(|entry| entry.kind == Kind::Function && entry.module != "std/io")
    {
        assert!(!entry.summary.is_empty() && !entry.examples.is_empty(), "{}", entry.name);
        let mut names: Vec<_> =
            entries.iter().filter(|other| other.module == entry.module).map(|e| e.name).collect();
        names.extend(if entry.module == "std/json" { &["JNull", "JNumber"][..] } else { &[] });
        let text = format!(
            "import {} ({})\nexport func main() -> [bool] tests [((), [{}])] = [{}]",
            entry.module,
            names.join(", "),
            vec!["true"; entry.examples.len()].join(", "),
            entry.examples.join(", "),
        );
        assert_rows_pass(&compile(&text).unwrap_or_else(|report| panic!("{report}")));
    }
}

#[test]
fn search_puts_the_name_first_and_needs_every_word() {
    let found = |query| -> Vec<_> {
        docs::search(query).iter().map(|e| format!("{} {}", e.module, e.name)).collect()
    };
    assert_eq!(found("SPLIT")[0], "std/string split");
    assert_eq!(found("list length")[0], "std/list length");
    assert_eq!(found("parse json")[0], "std/json decode");
    assert_eq!(found("example write")[0], "examples write");
    assert_eq!(found("split zebra"), [""; 0]);
}

fn round_trip(text: &str) -> String {
    static ECHO: LazyLock<Transition> = LazyLock::new(|| {
        let text = r#"module echo import std/json (decode, encode)
            export func main(s: string) -> string = match decode(s) { Ok(j) => encode(j), Err(why) => "!${why}" }"#;
        Transition::compile(Source::new("echo.ail", text)).unwrap()
    });
    ECHO.call(text, Limits::DEFAULT).unwrap()
}

/// Large text is stored apart from small, so both are mixed here.
#[test]
fn large_strings_keep_their_contents() {
    let large = "é\n".repeat(50_000);
    let document =
        serde_json::json!(["", "a\n", large, {"b": "c", large.clone(): "\"d"}, ""]).to_string();
    assert!(round_trip(&document) == document);
    let expr = r#"{
        let before = toUpper("a"); let large = repeat("é", 70000); let after = toUpper("b");
        let all = before ++ large ++ after ++ large ++ "${1}";
        (length(all), substring(all, 0, 2), substring(all, 70000, 70003), substring(all, 140001, 999999), large ++ after == large ++ "B")
    }"#;
    assert_eq!(eval_with("", expr).unwrap(), r#"(140003, "Aé", "éBé", "é1", true)"#);
}

/// Every number as a float, which is how the language reads them.
fn as_floats(value: Value) -> Value {
    match value {
        Value::Number(n) => n.as_f64().into(),
        Value::Array(items) => items.into_iter().map(as_floats).collect(),
        Value::Object(members) => members.into_iter().map(|(k, v)| (k, as_floats(v))).collect(),
        other => other,
    }
}

fn json() -> impl Strategy<Value = Value> {
    let text = || prop::collection::vec(any::<char>(), 0..20).prop_map(String::from_iter);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        let object =
            prop::collection::vec((text(), inner.clone()), 0..4).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..4).prop_map(Value::from), object]
    })
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn json_agrees_with_serde_on_documents_and_on_damaged_ones(
        value in json(),
        is_pretty: bool,
        place: prop::sample::Index,
        damage in prop::option::of(prop::sample::select(&[
            "", "\"", "\\", ",", ":", "]", "}", "[", "0", "-", ".", "e", " ", "\n", "\\u00e9", "\\ud83d", "\\ud83d\\ude00", "\\/",
        ][..])),
    ) {
        let mut text = if is_pretty { format!("{value:#}") } else { value.to_string() };
        if let Some(damage) = damage {
            let start = text.floor_char_boundary(place.index(text.len()));
            text.replace_range(start..text.ceil_char_boundary(start + 1), damage);
        }
        let ours = round_trip(&text);
        let read = |text| serde_json::from_str(text).ok().map(as_floats);
        prop_assert_eq!(ours.starts_with('!'), read(&text).is_none(), "{} gave {}", &text, &ours);
        prop_assert_eq!(read(&ours), read(&text));
    }
}
