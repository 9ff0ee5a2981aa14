//! Small stories whose right answers were worked out from the manual, not from either evaluator.

use world_sim::{Model, Outcome, World};

use crate::support::{schedule, story_with};

fn story(rule: &str, events: &str) -> Model {
    story_with("{id: desk, delivery: {latency: 1s}}", rule, events, "")
}

fn played<'m>(model: &'m Model, faults: &str) -> World<'m> {
    let mut world = World::new(model);
    world.play(&schedule(model, &format!("[{faults}]"))).unwrap();
    world
}

fn choices(model: &Model, faults: &str) -> String {
    played(model, faults).decided().iter().map(|it| it.value.clone()).collect::<Vec<_>>().join(" ")
}

const TWO: &str = "{id: old, at: 10s, source: s, kind: k, payload: {n: 0.1, state: up}},
                   {id: new, at: 20s, source: s, kind: k, payload: {n: 0.2, state: down, extra: 1}}";

fn holds(predicate: &str, faults: &str) -> bool {
    choices(&story(&format!("at: 50s, when: \"{predicate}\""), TWO), faults) == "act"
}

#[test]
fn a_comparison_on_a_missing_field_is_false() {
    assert!(holds("count(payload.extra != 5) = 1 and count(payload.extra = null) = 1", ""));
    assert!(holds("count(payload.extra != null) = 1 and not exists(payload.extra < null)", ""));
}

#[test]
fn sums_are_exact_and_copies_count_unless_once() {
    let copy = "{op: duplicate, target: {event_id: old}}";
    assert!(holds("sum(payload.n) = 0.3", ""));
    assert!(holds(
        "sum(payload.n) = 0.4 and sum(payload.n, once) = 0.3 and count(id='old') = 2",
        copy
    ));
}

#[test]
fn latest_is_the_last_to_arrive_unless_told_otherwise() {
    let swap = "{op: reorder, target: {event_id: old}}";
    assert!(holds("latest(payload.state) = 'down'", ""));
    assert!(holds(
        "latest(payload.state) = 'up' and latest(payload.state, by=event_time) = 'down'",
        swap
    ));
}

#[test]
fn a_skew_changes_timestamps_and_not_arrivals() {
    let skew = "{op: clock_skew, params: {source_id: s, offset: -15s}}";
    assert!(holds("age() = 30s", ""));
    assert!(holds("age() = 45s and exists(received_time = 21s)", skew));
    assert!(holds("age() > 1000d", "{op: drop}"));
}

#[test]
fn a_delay_may_be_overtaken_and_a_stall_may_not() {
    let model = story("at: 50s, when: exists()", TWO);
    let arrivals = |faults| {
        played(&model, faults)
            .view(0)
            .iter()
            .map(|it| format!("{} {}", it.event_id, it.received_ns.0 / 1_000_000_000))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        arrivals("{op: delay, target: {kind: k, nth: 0}, params: {by: 20s}}"),
        ["new 21", "old 31"]
    );
    assert_eq!(
        arrivals("{op: stall, target: {source: s}, params: {from: 11s, to: 31s}}"),
        ["old 31", "new 31"]
    );
    assert!(
        World::new(&model).play(&schedule(&model, "[{op: delay, params: {by: -2s}}]")).is_err()
    );
}

#[test]
fn a_correction_covers_the_copies() {
    let events =
        format!("{TWO}, {{at: 30s, source: s, kind: correction, payload: {{corrects: old}}}}");
    let model = story("at: 50s, when: \"exists(id='old', not_corrected)\"", &events);
    assert_eq!(
        choices(
            &model,
            "{op: duplicate, target: {event_id: old}, params: {count: 2, spacing: 15s}}"
        ),
        "rest"
    );
    assert_eq!(choices(&model, "{op: drop, target: {event_id: correction-001}}"), "act");
}

#[test]
fn a_triggered_rule_fires_for_each_arrival_and_a_lost_trigger_is_a_wrong_decision() {
    let model = story("on: k, after: 5s, when: count() >= 2", TWO);
    assert_eq!(choices(&model, ""), "rest act");
    assert_eq!(choices(&model, "{op: duplicate, target: {event_id: new}}"), "rest act act");
    let lost = played(&model, "{op: drop, target: {event_id: new}}").verdicts();
    let violation = &lost["decision.consistent_with_truth"].violations[0];
    assert_eq!(violation.outcome, "clerk does nothing instead of act on new");
}

#[test]
fn an_event_without_the_entity_field_counts_for_every_entity() {
    let events = format!("{TWO}, {{at: 45s, source: s, kind: freeze}}");
    let model = story(
        "every: 40s, per: payload.state, when: \"count() >= 2 or exists(id='old')\"",
        &events,
    );
    assert_eq!(choices(&model, ""), "rest act act act");
}

#[test]
fn a_decision_that_is_wrong_on_time_names_its_cause_and_nothing_else() {
    let events = "{id: noise, at: 49s, source: slow, kind: other}, {id: alarm, at: 40s, source: s, kind: k, labels: [secret]}";
    let (knows, outage) =
        ("at: 50s, when: exists(kind='k')", "outages: [{id: cut, from: 40s, to: 40s}]");
    for (role, rule, more, cause) in [
        ("{id: desk, delivery: {latency: 11s}}", knows, "", "latency"),
        ("{id: desk, links: {s: {latency: 11s}}}", knows, "", "latency"),
        ("{id: desk, visibility: []}", knows, "", "label"),
        ("{id: desk, delivery: {drop_probability: 1}}", knows, "", "loss"),
        ("{id: desk}", knows, outage, "outage"),
        ("{id: desk, delivery: {latency: 5s}}", &format!("{knows}, window: 8s"), "", "window"),
    ] {
        let verdicts = World::new(&story_with(role, rule, events, more)).verdicts();
        let causes = &verdicts["decision.consistent_with_truth"].violations[0].causes;
        assert_eq!(
            causes.iter().map(|it| (&*it.event_id, it.cause)).collect::<Vec<_>>(),
            [("alarm", cause)]
        );
    }
}

#[test]
fn a_message_that_never_arrives_breaks_a_latency_bound() {
    let bound = "invariants: [{id: quick, kind: latency, params: {bound: 500s}}]";
    let model = story_with("{id: desk}", "at: 50s, when: exists()", TWO, bound);
    let result = |faults| played(&model, faults).verdicts()["quick"].result;
    assert_eq!(result("{op: delay, params: {by: 400s}}"), Outcome::Pass);
    assert_eq!(result("{op: drop, target: {event_id: old}}"), Outcome::Fail);
}

#[test]
fn many_decisions_after_a_wide_fault_each_see_their_own_instant() {
    let events: Vec<_> = (0..99).map(|it| format!("{{at: {it}s, source: s, kind: k}}")).collect();
    let model = story("every: 1s, window: 9s, when: count() = 10", &events.join(", "));
    let expected: Vec<_> = (1..=100).map(|at| if at >= 15 { "act" } else { "rest" }).collect();
    assert_eq!(choices(&model, "{op: delay, params: {by: 5s}}"), expected.join(" "));
}
