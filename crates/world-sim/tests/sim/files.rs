//! Files as people write them, rightly and wrongly.

use world_core::diagnostic::Severity;
use world_sim::{Selection, World};

use crate::{
    generate::Dice,
    support::{model, model_with, seeds},
};

const PLAIN: &str = "\
id: door
clock: {horizon: 1h}
roles:
  - {id: lock, delivery: {latency: 1s}}
actors:
  - id: controller
    role: lock
    rules:
      - id: entry
        at: 25m
        when: exists(kind='revoked', payload.country='NO')
        then: deny
        otherwise: open
events:
  - {id: first, at: 20m, source: hr, kind: revoked, payload: {country: 'NO', day: '2026-03-01'}}
  - {id: second, at: 21m, source: hr, kind: revoked, payload: {country: 'NO', day: '2026-03-01'}}
";

/// Each as `line: path: message (help)`.
fn report(text: &str, severity: Severity) -> Vec<String> {
    let diagnostics = world_sim::load(text, &[], Selection::Listed).diagnostics;
    let line = |it: &world_core::Diagnostic| {
        let (line, path) = (
            it.locate("", text).line.unwrap_or(0),
            it.labels.first().map_or_default(|it| it.text.as_str()),
        );
        format!(
            "{line}: {path}: {}{}",
            it.message,
            it.help.as_ref().map_or_default(|it| format!(" ({it})"))
        )
    };
    diagnostics.iter().filter(|it| it.severity == severity).map(line).collect()
}

fn errors(text: &str) -> Vec<String> {
    report(text, Severity::Error)
}

#[test]
fn other_spellings_mean_the_same() {
    let anchored = PLAIN.replace("- {id: first", "- &first {id: first").replace(
        "at: 21m, source: hr, kind: revoked, payload: {country: 'NO', day: '2026-03-01'}",
        "at: 21m, <<: *first",
    );
    let timestamped = PLAIN
        .replace("horizon: 1h", "start: 2026-03-01T09:00:00Z, horizon: 2026-03-01 10:00:00")
        .replace("20m", "2026-03-01T10:20:00+01:00")
        .replace("25m", "2026-03-01T09:25:00Z");
    let worldline = PLAIN
        .replace("events:", "injects:")
        .replace("rules:", "decision_rules:")
        .replace("source:", "source_id:")
        .replace("latency: 1s", "base_latency_ns: 1_000_000_000")
        .replace("at: 20m", "at_ns: 1.2e12")
        .replace("at: 21m", "at_ns: '1260000000000'");
    let variants = [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        format!("---\n{PLAIN}x-note: [anything]\n...\n"),
        PLAIN.replace("{country: 'NO', day: '2026-03-01'}", "{day: 2026-03-01, country: NO}"),
        PLAIN.replace("25m", "0h 25m").replace("20m", "1200 s").replace("1h", "60.0m"),
        anchored,
        timestamped,
        worldline,
    ];
    for variant in variants {
        assert_eq!(model(&variant).scenario.digest(), model(PLAIN).scenario.digest(), "{variant}");
    }
    assert_ne!(
        model(&PLAIN.replace("21m", "22m")).scenario.digest(),
        model(PLAIN).scenario.digest()
    );
}

#[test]
fn every_mistake_is_reported_at_once() {
    let wrong = format!(
        "\u{feff}{PLAIN}invariants: [decision.consistent_with_truht]\nfaults: {{kinds: [dealy]}}\n"
    )
    .replace("latency:", "latancy:")
    .replace("role: lock", "role: lokc")
    .replace("at: 25m", "at: 25")
    .replace("payload.country=", "payload.contry=")
    .replace("id: second", "id: first, kind: x");
    assert_eq!(
        errors(&wrong),
        [
            "4: roles[0].delivery.latancy: unknown key `latancy` in a link (did you mean `latency`?)",
            "7: actors[0].role: unknown role `lokc` (did you mean `lock`?)",
            "10: actors[0].rules[0].at: `25` has no unit; write `25s`, `25ms` or the like",
            "11: actors[0].rules[0].when: no `revoked` event has `payload.contry` (did you mean `payload.country`?)",
            "16: events[1].id: two events are named `first`",
            "16: events[1]: the key `kind` is given twice",
            "17: invariants[0]: unknown invariant `decision.consistent_with_truht` (did you mean `decision.consistent_with_truth`?)",
            "18: faults.kinds[0]: unknown fault `dealy` (did you mean `delay`?)",
        ]
    );
}

#[test]
fn bad_predicates_say_what_is_wrong() {
    for (predicate, message) in [
        ("exists(kind='revoked') >= 1", "this is true or false, and cannot be compared"),
        ("cuont() > 1", "did you mean `count`?"),
        ("exists(kind=revoked)", "text goes in quotes"),
        ("exists(country='NO')", "written `payload.country`"),
        ("age(kind='revoked') > 30", "expected a duration with its unit"),
        ("age(kind='revoked')", "neither true nor false"),
        ("sum(payload.country) > 1", "`payload.country` of `first` is not a number"),
        ("count() > 1 and", "the predicate ends here"),
        ("count() > 1 && exists()", "expected `and`, `or` or the end, found `&`"),
        ("exists(kind='revoked)", "never closed"),
        (&format!("{}exists(){}", "(".repeat(5000), ")".repeat(5000)), "nest at most 64 deep"),
    ] {
        let errors =
            errors(&PLAIN.replace("exists(kind='revoked', payload.country='NO')", predicate));
        assert!(errors.len() == 1 && errors[0].contains(message), "{errors:?}");
    }
}

#[test]
fn a_rule_that_can_do_nothing_is_warned_of() {
    for (from, to, message) in [
        ("kind='revoked'", "kind='stolen'", "no event has the kind `stolen`"),
        ("at: 25m", "at: 5m", "every `revoked` event happens after this rule has decided"),
        ("country='NO'", "country=47", "of another type"),
        ("then: deny", "then: open", "this rule has one option"),
        ("at: 21m", "at: 2h", "after the horizon"),
        (
            "events:",
            "invariants: [ordering.causal]\nevents:",
            "no invariant here checks that decisions are right",
        ),
    ] {
        let warnings = report(&PLAIN.replace(from, to), Severity::Warning);
        assert!(warnings.len() == 1 && warnings[0].contains(message), "{warnings:?}");
    }
    assert_eq!(report(PLAIN, Severity::Warning), [""; 0]);
}

#[test]
fn a_misspelled_kind_is_an_error() {
    let misspelled = PLAIN.replace("kind='revoked'", "kind='revokd'");
    let errors = report(&misspelled, Severity::Error);
    assert!(errors[0].contains("the kind `revokd` (did you mean `revoked`?"), "{errors:?}");
    let declared = misspelled.replace("events:", "absent: [revokd]\nevents:");
    assert_eq!(report(&declared, Severity::Error), [""; 0]);
    let slipped = PLAIN.replace("events:\n", "events:\n  - {at: 1m, source: a, kind: revokd}\n");
    let warnings = report(&slipped, Severity::Warning);
    assert!(warnings[0].contains("nothing reads `revokd` (did you mean `revoked`?)"));
}

#[test]
fn what_passes_a_limit_is_refused() {
    let levels = (1..40).map(|it| format!("x-{it}: &a{it} [*a{0}, *a{0}, *a{0}]\n", it - 1));
    let unfolding: String = ["x-0: &a0 [boom]\n".to_owned()].into_iter().chain(levels).collect();
    let deepening: String = (1..99).map(|it| format!("x-{it}: &a{it} [*a{}]\n", it - 1)).collect();
    for (text, message) in [
        (unfolding, "too large"),
        (format!("x-0: &a0 []\n{deepening}"), "nest at most 64 deep"),
        ("- ".repeat(100_000), "nest at most 64 deep"),
        (PLAIN.replace("at: 25m", "every: 1ns"), "at most 2000000 decisions"),
        (PLAIN.replace("at: 25m", "every: 0s"), "must be longer than zero"),
        (PLAIN.replace("1h", "999999d"), "at most 146 years"),
        (format!("{PLAIN}---\n{PLAIN}"), "one document"),
        ("# nothing\n".into(), "empty"),
    ] {
        let errors = errors(&text);
        assert!(errors.len() == 1 && errors[0].contains(message), "{message}: {errors:?}");
    }
    let many = errors(&format!("{PLAIN}{}", "  - 7\n".repeat(500)));
    assert_eq!((many.len(), &*many[100]), (101, "0: : and 400 more errors"));
}

#[test]
fn a_schedule_must_name_what_exists() {
    let model = model(PLAIN);
    for (schedule, message) in [
        ("[{op: drop, target: {event_id: frist}}]", "unknown event `frist`"),
        ("[{op: drop, target: {role: door}}]", "unknown role `door`"),
        ("[{op: drop, target: {kind: revoked, nth: 2}}]", "selects no event"),
        ("[{op: drop, target: {payload_match: {country: SE}}}]", "selects no event"),
        ("[{op: delay, params: {by_ms: 5}}]", "unknown key `by_ms`"),
        ("[{op: reorder, target: {event_id: second}}]", "none to swap with"),
        ("[{op: corrupt, params: {field: id, value: x}}]", "cannot be corrupted"),
        ("[{op: stall, params: {from: 2s, to: 1s}}]", "ends before it begins"),
        ("{op: drop}", "expected a list of faults"),
    ] {
        let (faults, diagnostics) = world_sim::load_schedule(schedule, &model.scenario);
        assert!(faults.is_none() && diagnostics[0].message.contains(message), "{diagnostics:?}");
    }
}

#[test]
fn invariants_come_from_the_file_then_the_library_then_the_built_in() {
    let library = "[{id: quick, kind: latency, params: {bound: 1ms}}, {id: ordering.causal, version: own, kind: ordering}]";
    let checked = |list: &str| {
        let model = model_with(&format!("{PLAIN}{list}"), &[library], Selection::Listed);
        model
            .scenario
            .invariants
            .iter()
            .map(|it| format!("{} {}", it.id, it.version))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        checked(""),
        ["decision.consistent_with_truth 1.0", "ordering.causal own", "quick 1.0"]
    );
    assert_eq!(
        checked(
            "invariants: [duplicate.suppressed, {id: quick, version: 2, kind: latency, params: {bound: 1m}}]"
        ),
        ["duplicate.suppressed 1.0", "quick 2"]
    );
    let typo = errors(&format!(
        "{PLAIN}invariants: [{{id: x, kind: latency, params: {{role: lok, bound: 1s}}}}]"
    ));
    assert!(typo[0].contains("unknown role `lok`"), "{typo:?}");
}

/// Whatever is accepted must also play and be searched, at the far ends of every range.
#[test]
fn damaged_files_never_panic() {
    let extremes = [
        "4611686018427387904",
        "4611686018427387903",
        "0",
        "-1",
        "1e308",
        "null",
        "[]",
        "{}",
        "\"é\"",
        "9223372036854775807",
    ];
    let mut accepted = 0;
    for seed in seeds(1500) {
        let mut dice = Dice::new(seed);
        let mut text = dice.model(4).1;
        for _ in 0..=dice.below(3) {
            let digits: Vec<_> =
                text.match_indices(|c: char| c.is_ascii_digit()).map(|it| it.0).collect();
            let (anywhere, digit) = (
                text.floor_char_boundary(dice.below(text.len() as u64) as usize),
                dice.pick(&digits),
            );
            match dice.below(6) {
                0 => text.insert(anywhere, dice.pick(&['"', '{', ']', '\n', '*', '&', 'é'])),
                1 => text = text.replace("\"horizon_ns\":12", "\"horizon_ns\":4611686018427387904"),
                _ => text.replace_range(digit..=digit, dice.pick(&extremes)),
            }
        }
        let loaded = world_sim::load(&text, &[], Selection::Listed);
        loaded.diagnostics.iter().for_each(|it| _ = it.render("file", &text, false));
        assert_eq!(
            loaded.scenario.is_none(),
            loaded.diagnostics.iter().any(|it| it.severity == Severity::Error),
            "{text}"
        );
        let Some(model) = loaded.scenario.map(world_sim::Model::new) else { continue };
        let mut options =
            world_sim::Options { budget: Some(300), ..world_sim::Options::declared_by(&model) };
        options
            .tolerance
            .kinds
            .extend(dice.one_in(2).then_some(world_sim::FaultKind::ALL).into_iter().flatten());
        options.tolerance.max_delay = dice.pick(&[None, Some(1 << 62)]);
        options.tolerance.max_skew = dice.pick(&[1, 1 << 62]);
        options.strategy =
            dice.pick(&[world_sim::Strategy::Exhaustive, world_sim::Strategy::Guided]);
        let report = world_sim::Search::new(&model, options).explore();
        assert!(!report.doubts.iter().any(|it| it.contains("checked again")), "{text}");
        world_sim::margins(&model);
        World::new(&model).trace();
        accepted += 1;
    }
    assert!(accepted > 0);
}
