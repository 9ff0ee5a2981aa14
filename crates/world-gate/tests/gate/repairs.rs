//! Each way to make the payout example pass without repairing it.

use world_gate::{Kind, Repair, Specimen, check_repair};
use world_sim::{Model, Selection};

const BEFORE: &str = include_str!("../../../../examples/payout/scenario.yaml");
const REPAIRED: &str = include_str!("../../../../examples/payout/repaired.yaml");

fn repair(before: &str, after: &str) -> Repair {
    let specimen = |text| {
        let loaded = world_sim::load(text, &[], Selection::Listed);
        let scenario = loaded.scenario.unwrap_or_else(|| panic!("{:?}", loaded.diagnostics));
        Specimen { model: Model::new(scenario), access: None, budget: None }
    };
    check_repair(&specimen(before), &specimen(after)).unwrap()
}

/// The edit must make the search itself pass, or it would show nothing.
#[track_caller]
fn assert_hollow(original: &str, (old, new): (&str, &str), check: &str, saying: &str) {
    assert!(original.contains(old));
    let repair = repair(BEFORE, &original.replace(old, new));
    assert_eq!(
        (repair.verdict, repair.checks[1].kind),
        (Kind::Failed, Kind::ProvedWithinModel),
        "{repair:#?}"
    );
    let found = repair.checks.iter().find(|it| it.name == check).unwrap();
    assert!(found.kind == Kind::Failed && found.result.contains(saying), "{repair:#?}");
}

#[test]
fn waiting_is_a_repair() {
    let repair = repair(BEFORE, REPAIRED);
    assert_eq!((repair.verdict, repair.relies_on), (Kind::ProvedWithinModel, vec![]));
}

#[test]
fn the_original_must_fail_and_the_repair_hold() {
    let failing = |repair: Repair| {
        Vec::from_iter(repair.checks.iter().filter(|it| !it.kind.holds()).map(|it| it.name))
    };
    assert_eq!(failing(repair(REPAIRED, REPAIRED)), ["the original still fails"]);
    assert_eq!(failing(repair(BEFORE, &REPAIRED.replace("2m 15s", "1m"))), ["the repair holds"]);
}

#[test]
fn a_rule_that_always_chooses_alike() {
    let reachable = "each option stays reachable";
    assert_hollow(
        BEFORE,
        ("otherwise: pay\n        harmful: [pay]", "otherwise: block"),
        reachable,
        "no longer choose pay",
    );
    let never = (
        "exists(kind='fraud_hold', not_corrected)",
        "count(kind='fraud_hold', not_corrected) >= 9",
    );
    assert_hollow(BEFORE, never, reachable, "no longer choose block");
}

#[test]
fn a_rule_that_waits_past_the_end() {
    assert_hollow(
        REPAIRED,
        ("2m 15s", "35m"),
        "each decision is still made",
        "on request-3 is never decided",
    );
}

#[test]
fn a_rule_that_calls_the_wrong_choice_right() {
    let edit = ("not_corrected)", "not_corrected, payload.merchant='m-311')");
    assert_hollow(BEFORE, edit, "each decision is still made", "was to be block");
}

#[test]
fn weaker_invariants() {
    let check = "the invariants are not weakened";
    assert_hollow(BEFORE, ("harmful: [pay]", "harmful: [block]"), check, "a wrong pay");
}

#[test]
fn weaker_faults() {
    let check = "the faults are not weakened";
    assert_hollow(
        BEFORE,
        ("max_delay: 2m", "max_delay: 30s"),
        check,
        "`max_delay` is 30s, below 2m",
    );
    assert_hollow(BEFORE, ("[delay, duplicate, reorder]", "[duplicate]"), check, "lacks delay");
    assert_hollow(
        REPAIRED,
        ("max_faults: 2", "max_faults: 1"),
        check,
        "`max_faults` is 1, below 2",
    );
}

#[test]
fn an_easier_story() {
    let check = "the same things happen";
    assert_hollow(BEFORE, ("09:30:00Z", "09:25:00Z"), check, "hold-2 was changed");
    assert_hollow(REPAIRED, ("seed: 7", "seed: 8"), check, "seed");
}

#[test]
fn a_faster_link_is_a_repair_that_says_what_it_relies_on() {
    let slow = BEFORE.replace("max_delay: 2m", "max_delay: 40s");
    let repair = repair(&slow, &slow.replace("latency: 8s, jitter: 4s", "latency: 1s"));
    assert_eq!(repair.verdict, Kind::ProvedWithinModel);
    assert_eq!(repair.relies_on, ["messages reach payouts as the repair now says"]);
}
