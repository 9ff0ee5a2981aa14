//! What a search promises besides completeness: honest verdicts, and the same result however it is run.

use std::assert_matches;

use serde_json::{Value, json};
use world_sim::{
    Evidence, Fault, FaultKind, MergeError, Model, Options, Player, Search, Silence, Strategy,
    System, World,
    genome::{Genome, Transfer},
};

use crate::{
    generate::Dice,
    support::{model, schedule, seeds, story_with},
};

/// A rule over forty votes, each of its own weight.
fn votes(when: &str, more: &str) -> Model {
    let events: Vec<_> = (1..=40)
        .map(|it| format!("{{at: {it}s, source: s{}, kind: vote, payload: {{n: {it}}}}}", it % 3))
        .collect();
    let rule = format!("at: 50s, when: \"{when}\"");
    story_with("{id: desk, delivery: {latency: 1s}}", &rule, &events.join(", "), more)
}

fn search(model: &Model) -> Search<'_> {
    Search::new(model, Options::declared_by(model))
}

#[test]
fn a_count_far_from_its_threshold_is_proved_without_a_world() {
    let far = search(&votes("count() >= 38", "")).explore();
    assert_eq!((far.verdict, far.worlds), (Evidence::ProvedWithinModel, 1));
    let near = search(&votes("count() >= 39", "")).explore();
    // Any two of the forty, each of them late or lost.
    assert_eq!((near.verdict, near.findings.len()), (Evidence::Failed, 40 * 39 / 2 * 4));
}

#[test]
fn no_proof_is_claimed_past_the_budget_or_with_an_unknown_invariant() {
    let model = votes("latest(payload.n) > 0", "");
    let whole = search(&model).explore();
    assert_eq!(whole.verdict, Evidence::ProvedWithinModel);
    for (budget, verdict) in [
        (whole.worlds, Evidence::ProvedWithinModel),
        (whole.worlds - 1, Evidence::Unknown),
        (1, Evidence::Unknown),
    ] {
        let report =
            Search::new(&model, Options { budget: Some(budget), ..Options::declared_by(&model) })
                .explore();
        assert!(report.verdict == verdict && report.worlds <= budget, "{budget}: {report:?}");
    }
    let unjudged =
        search(&votes("exists()", "invariants: [decision.consistent_with_truth, ordering.causal]"))
            .explore();
    assert_eq!(unjudged.verdict, Evidence::Unknown);
    assert!(unjudged.doubts[0].starts_with("ordering.causal is UNKNOWN"));
}

#[test]
fn results_depend_on_neither_threads_nor_shards() {
    let model = votes(
        "sum(payload.n) > 785 and latest(payload.n) > 2",
        "faults: {kinds: [delay, drop, duplicate], max_delay: 20s}",
    );
    let runs = [
        (Strategy::Exhaustive, None),
        (Strategy::Exhaustive, Some(5000)),
        (Strategy::Guided, Some(900)),
        (Strategy::Windowed, Some(900)),
        (Strategy::Random, Some(900)),
    ];
    for (strategy, budget) in runs {
        let search = Search::new(
            &model,
            Options { strategy, budget, seed: 5, ..Options::declared_by(&model) },
        );
        let on = |threads| {
            rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap()
                .install(|| json!(search.explore()))
        };
        let expected = on(1);
        assert!(
            expected["findings"] != json!([])
                && (strategy == Strategy::Exhaustive || expected["worlds"] == 900)
        );
        assert_eq!(on(5), expected);
        let shards =
            ["3/3", "1/3", "2/3"].map(|it| json!(search.explore_shard(it.parse().unwrap())));
        assert!(shards.iter().all(
            |it| it["complete"] == false && it["worlds"].as_u64() < expected["worlds"].as_u64()
        ));
        let results = shards.map(|it| serde_json::from_value(it["shard"].clone()).unwrap());
        assert_eq!(json!(search.merge(&results, Silence::Checked).unwrap()), expected);
        assert_matches!(
            search.merge(&results[1..], Silence::Checked),
            Err(MergeError::Incomplete(_))
        );
        let other = Search::new(&model, Options { seed: 6, ..search.options.clone() });
        assert_matches!(other.merge(&results, Silence::Checked), Err(MergeError::OtherSearch(_)));
    }
}

/// Finds nothing, whatever it is given.
struct Blind;

impl System for Blind {
    fn player(&self) -> Box<dyn Player + '_> {
        Box::new(Self)
    }

    fn doubts(&self) -> Vec<String> {
        Vec::new()
    }
}

impl Player for Blind {
    fn broken(&mut self, _: &[Fault]) -> Vec<world_sim::Subject> {
        Vec::new()
    }

    fn explain(&mut self, _: &[Fault], _: world_sim::Subject) -> Option<world_sim::Violation> {
        None
    }
}

#[test]
fn an_empty_shard_is_not_believed() {
    let model = votes("exists(id='vote-007')", "");
    let (honest, whole) = (search(&model), "1/1".parse().unwrap());
    let mut emptied = json!(honest.explore_shard(whole))["shard"].clone();
    emptied["failures"] = json!([]);
    let emptied = [serde_json::from_value(emptied).unwrap()];
    for silence in [Silence::Checked, Silence::Trusted] {
        assert_eq!(honest.merge(&emptied, silence).unwrap_err(), MergeError::Edited(whole));
    }
    let forged = [Search { system: &Blind, ..search(&model) }.explore_shard(whole).shard.unwrap()];
    let refusal = honest.merge(&forged, Silence::Checked).unwrap_err().to_string();
    assert!(refusal.contains("no failure, but there is one: clerk chooses rest"), "{refusal}");
    let trusted = honest.merge(&forged, Silence::Trusted).unwrap();
    assert_eq!((trusted.verdict, trusted.complete), (Evidence::EmpiricallyValidated, false));
}

#[test]
fn a_name_that_no_event_has_proves_nothing_unless_it_is_declared_absent() {
    let checked =
        |it: &str| format!("invariants: [decision.consistent_with_truth, {{id: i, {it}}}]");
    for (when, more) in [
        ("exists(kind='ghost')", String::new()),
        ("exists(kind!='ghost')", String::new()),
        ("exists(source='ghost')", String::new()),
        ("exists(id='ghost')", String::new()),
        ("acknowledged(ack_kind='ghost')", String::new()),
        ("exists()", checked("kind: absence, params: {match: {kind: ghost}}")),
        ("exists()", checked("kind: absence, params: {match: {label: ghost}}")),
        ("exists()", checked("kind: duplicate, params: {match: {source: ghost}}")),
    ] {
        let report = search(&votes(when, &more)).explore();
        assert_eq!(report.verdict, Evidence::Unknown, "{when} {more}");
        assert!(report.doubts[0].contains("`ghost`, which no event has"), "{report:?}");
        assert!(report.invariants.iter().all(|it| it.result == world_sim::Outcome::Unknown));
        let declared = votes(when, &format!("{more}\nabsent: [ghost]"));
        assert_eq!(search(&declared).explore().verdict, Evidence::ProvedWithinModel);
    }
}

#[test]
fn an_invariant_on_a_field_or_type_that_no_event_has_proves_nothing() {
    let checked = |it: &str, more: &str| {
        search(&votes("exists()", &format!("invariants: [{{id: i, {it}}}]\n{more}"))).explore()
    };
    let absence = |it: &str| format!("kind: absence, params: {{match: {{{it}}}}}");
    let (missing, mistyped) = ("`payload.m`, which no event has", "`payload.n` with text");
    for (invariant, saying) in [
        (absence("payload_min: {m: 1}"), missing),
        (absence("payload: {m: open}"), missing),
        (absence("payload: {n: '5'}"), mistyped),
        ("kind: always, params: {field: payload.n, not_equals: '5'}".into(), mistyped),
    ] {
        let report = checked(&invariant, "");
        assert!(
            report.verdict == Evidence::Unknown && report.doubts[0].contains(saying),
            "{report:?}"
        );
        let declared = checked(&invariant, "absent: [payload.m, payload.n]");
        assert_eq!(declared.verdict, Evidence::ProvedWithinModel);
    }
    for (matched, more) in [
        ("payload: {n: 99}", ""),
        ("quality: 0", ""),
        ("kind: ghost, payload: {m: 1}", "absent: [ghost]"),
        ("payload: {n: bad}", "faults: {corrupt_values: {payload.n: [bad]}}"),
    ] {
        assert_eq!(
            checked(&absence(matched), more).verdict,
            Evidence::ProvedWithinModel,
            "{matched}"
        );
    }
}

#[test]
fn a_rule_that_compares_unlike_types_proves_nothing() {
    let explore = |rule: &str, second: &str| {
        let charge =
            |amount| format!("{{at: 1s, source: s, kind: charge, payload: {{amount: {amount}}}}}");
        let events = ["'9900.00'", second].map(charge).join(", ");
        search(&story_with("{id: desk}", rule, &events, "faults: {max_faults: 0}")).explore()
    };
    for rule in [
        "at: 9s, when: \"exists(kind='charge', payload.amount > 1000)\"",
        "at: 9s, when: 'exists(payload.amount != 1000)'",
        "at: 9s, when: 'latest(payload.amount) > 1000'",
        "at: 9s, when: 'count() < latest(payload.amount)'",
        "on: 'payload.amount != 1000', when: 'exists()'",
    ] {
        let report = explore(rule, "'12.00'");
        assert_eq!(report.verdict, Evidence::Unknown, "{rule}");
        assert!(report.doubts[0].contains("compares `payload.amount` with a number"), "{report:?}");
        assert_eq!(explore(rule, "12").verdict, Evidence::ProvedWithinModel, "{rule}");
    }
}

#[test]
fn the_advised_tolerance_is_proved() {
    let mut advised = 0;
    for seed in seeds(300) {
        let (original, text) = Dice::new(seed).model(6);
        let mut options = Options::declared_by(&original);
        options
            .tolerance
            .kinds
            .extend([FaultKind::Stall, FaultKind::ClockSkew].into_iter().filter(|_| seed % 4 == 0));
        let Some(block) = Search::new(&original, options).explore().survives else { continue };
        let entries = serde_json::from_str::<serde_json::Map<_, _>>(&text).unwrap().into_iter();
        let yaml: String =
            entries.map(|(key, value)| format!("{key}: {value}\n")).chain([block]).collect();
        assert_eq!(search(&model(&yaml)).explore().verdict, Evidence::ProvedWithinModel, "{yaml}");
        advised += 1;
    }
    assert!(advised > 0);
}

#[test]
fn a_schedule_is_shrunk_in_count_breadth_and_size() {
    let model = votes("exists(id='vote-030')", "");
    let brought = "[{op: duplicate, params: {count: 3}}, {op: delay, target: {source: s0}, params: {by: 1h}}, {op: drop, target: {kind: vote, nth: -1}}]";
    let finding = search(&model).minimize(&schedule(&model, brought), None).unwrap().unwrap();
    let least = json!([{"op": "delay", "target": {"event_id": "vote-030", "role": "desk"}, "params": {"by_ns": "19000000001"}}]);
    assert_eq!(finding.schedule, least);
    assert!(search(&model).minimize(&[], None).unwrap().is_none());
}

#[test]
fn whatever_fails_shrinks_to_a_genome_that_reproduces_on_its_origin() {
    let mut genomes = 0;
    for seed in seeds(400) {
        let mut dice = Dice::new(seed);
        let (model, text) = dice.model(6);
        let written: Value = (0..4).map(|_| dice.fault(&model)).collect();
        let (faults, mut world, search) =
            (schedule(&model, &written.to_string()), World::new(&model), search(&model));
        let Ok(finding) = search.minimize(&faults, None) else { continue };
        world.play(&faults).unwrap();
        assert_eq!(finding.is_none(), world.broken().is_empty(), "{text}\n{written}");
        let Some(finding) = finding.filter(|it| (1..=3).contains(&it.faults.len())) else {
            continue;
        };
        let genome =
            Genome::from_json(&json!(Genome::extract(&search, &finding).unwrap()).to_string())
                .unwrap();
        assert_eq!(genome.challenge(&search).outcome, Transfer::Reproduced, "{text}\n{written}");
        genomes += 1;
    }
    assert!(genomes > 0);
}

/// Stands for a real program: it sees whole schedules, behaves as another model does, and can
/// never be proved.
struct Program(Model);

struct Session<'a>(Box<dyn Player + 'a>);

impl System for Program {
    fn player(&self) -> Box<dyn Player + '_> {
        Box::new(Session(self.0.player()))
    }

    fn doubts(&self) -> Vec<String> {
        vec!["it is a real program".into()]
    }
}

impl Player for Session<'_> {
    fn broken(&mut self, schedule: &[Fault]) -> Vec<world_sim::Subject> {
        self.0.broken(schedule)
    }

    fn explain(
        &mut self,
        schedule: &[Fault],
        subject: world_sim::Subject,
    ) -> Option<world_sim::Violation> {
        self.0.explain(schedule, subject)
    }
}

#[test]
fn another_system_is_searched_by_what_it_does_and_never_proved() {
    let described = votes("count() >= 1", "faults: {kinds: [drop], max_faults: 1}");
    let explore =
        |when| Search { system: &Program(votes(when, "")), ..search(&described) }.explore();
    assert_eq!(explore("exists()").verdict, Evidence::Unknown);
    assert_eq!(explore("exists(id='vote-007')").findings[0].violation.witness, ["vote-007".into()]);
}

#[test]
fn a_triggered_rule_far_from_its_threshold_costs_a_few_worlds_for_each_trigger() {
    let events = (0..2000)
        .map(|it| format!("{{at: {}s, source: s, kind: {}}}", 10 * it, ["hit", "ask"][it % 2]));
    let events = Vec::from_iter(events).join(", ");
    for rule in ["when: count(kind='hit') > 5000", "window: 1m, when: count(kind='hit') > 9"] {
        let model = crate::support::model(&format!(
            "id: far\nclock: {{horizon: 6h}}\nroles: [{{id: desk, delivery: {{latency: 200ms}}}}]\nevents: [{events}]\n\
             actors: [{{id: clerk, role: desk, rules: [{{id: rule, on: ask, {rule}, then: act, otherwise: rest, harmful: act}}]}}]"
        ));
        let report = Search::new(&model, Options::declared_by(&model)).explore();
        assert_eq!(report.verdict, Evidence::ProvedWithinModel, "{rule}");
        assert!(report.worlds < 20_000, "{rule}: {}", report.worlds);
    }
}

#[test]
fn a_test_for_null_of_a_field_that_no_event_has_proves_nothing() {
    let verdict = |when, more| search(&votes(when, more)).explore().verdict;
    assert_eq!(verdict("exists(payload.m != null)", ""), Evidence::Unknown);
    assert_eq!(verdict("exists(payload.m = null)", ""), Evidence::Unknown);
    assert_eq!(
        verdict("exists(payload.m != null)", "absent: [payload.m]"),
        Evidence::ProvedWithinModel
    );
}
