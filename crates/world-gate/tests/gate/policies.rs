//! Reading policies and agents' claims.

use world_gate::{Code, Kind, Policy, Submitted};

use crate::support::{Case, claim};

fn mistakes(text: &str) -> String {
    let found = Policy::parse(text).unwrap_err();
    let said = found.iter().map(|it| {
        let line = it.locate("", text).line.unwrap_or(0);
        format!("{line}: {} {}\n", it.message, it.help.as_deref().unwrap_or_default())
    });
    said.collect()
}

#[test]
fn the_digest_follows_the_meaning_and_not_the_layout() {
    let digest = |text: &str| Policy::parse(text).unwrap().digest();
    let plain = digest("release: {tests: {unit: make}, scenarios: [a/*.yaml], max_age: 24h}");
    let spelled = "\u{feff}# ours\r\nsandbox: {hide: x}\r\nrelease:\r\n  max_age: 1d\r\n  scenarios: ./a/*.yaml\r\n  tests:\r\n    unit:\r\n      run: |\r\n        make\r\n";
    assert_eq!(digest(spelled), plain);
    assert_ne!(
        digest("release: {tests: {unit: make}, scenarios: [a/*.yaml], max_age: 25h}"),
        plain
    );
    let canonical = r#"{"release":{"max_age":"24h","scenarios":[{"files":"a/*.yaml"}],"tests":{"unit":{"run":"make"}}}}"#;
    assert_eq!(Policy::parse(spelled).unwrap().canonical(), canonical);
    assert_eq!(digest(canonical), plain);
}

#[test]
fn every_mistake_is_named_where_it_stands() {
    let text = "\u{feff}release:\n  test: {}\n  tests: {a: '', b: {junit: r.xml}}\n  scenarios: ['../x', '[a']\n  max_age: 24\n  faults: {kinds: [lag]}\n";
    let said = mistakes(text);
    for expected in [
        "2: unknown key `test` did you mean `tests`?",
        "3: it is empty",
        "3: `run` is missing",
        "4: `../x` is not a path within the project",
        "4: `[a` is not a pattern",
        "5: `24` is not a duration",
        "6: unknown fault `lag`",
    ] {
        assert!(said.contains(expected), "{expected}\n{said}");
    }
}

#[test]
fn a_policy_that_would_pass_anything_or_mislead_is_refused() {
    for (text, expected) in [
        ("", "empty"),
        ("sandbox: {hide: x}", "requires nothing"),
        ("release: {tests: {}, scenarios: []}", "requires nothing"),
        ("required: [{claim_pattern: a, optional: true}]", "requires nothing"),
        ("release: {tests: {a: ~}}", "expected a single value"),
        ("release: {tests: {a: x, a: y}}", "given twice"),
        ("release: {tests: {a: x}, invariants: [i]}", "need `scenarios`"),
        ("release: {tests: {a: {run: x, min_tests: 3}}}", "no `junit`"),
        ("required: [{claim_pattern: a, zero_failed: false}]", "always denies"),
        ("required: [{claim_pattern: a, producer: 'agent:x'}]", "only what the gate recomputed"),
        ("{required: [a], release: {required: [b]}}", "both at the top and in `release`"),
        ("[release]", "expected keys"),
        (&format!("required: ['{}']", "{".repeat(500)), "at most"),
        (&"#".repeat(2 << 20), "at most 1 MiB"),
    ] {
        assert!(mistakes(text).contains(expected), "{text:.80}: {}", mistakes(text));
    }
}

#[test]
fn worldlines_form_is_read_and_a_counterexample_denies() {
    let mut case = Case::under(
        "name: release
required:
  - {claim_pattern: 'tests:unit', min_kind: EMPIRICALLY_VALIDATED, bind_subject: true}
  - {claim_pattern: 'invariant:*', zero_failed: true}
  - {claim_pattern: 'artifact:digest', min_kind: ATTESTED, producer: kernel}
  - {claim_pattern: 'integrity:*', min_kind: ATTESTED, optional: true}
max_age_s: 60
forbid_producers_for_kinds: {ATTESTED: ['agent:*']}",
    );
    assert_eq!((case.policy.max_age().as_secs(), case.codes()), (60, vec![Code::Missing; 2]));
    case.claims.extend([
        claim("invariant:a", Kind::ProvedWithinModel),
        claim("artifact:digest", Kind::Attested),
    ]);
    assert_eq!(case.codes(), []);
    case.claims.push(claim("invariant:b", Kind::Failed));
    assert_eq!(case.codes(), [Code::Failed]);
}

#[test]
fn claims_are_read_as_json_or_yaml() {
    for text in [
        r#"[{"name": "tests:unit", "kind": "FAILED"}]"#,
        "\u{feff}claims:\r\n  - name: tests:unit\r\n    kind: failed\r\n",
        "{name: 'tests:unit', kind: FAILED}",
    ] {
        let claims = Submitted::parse(text).unwrap();
        assert_eq!(
            Vec::from_iter(claims.iter().map(|it| (&*it.name, it.kind))),
            [("tests:unit", Kind::Failed)]
        );
    }
    for text in [
        "[{name: a}]",
        "[{name: a, kind: GREAT}]",
        "[{name: a, kind: FAILED, producer: gate}]",
        "ok",
    ] {
        assert!(Submitted::parse(text).is_err(), "{text}");
    }
}
