//! Each way to make the payout example pass without repairing it.

use world_gate::{Kind, Repair, Specimen, check_repair};
use world_sim::{Model, Selection};

const BEFORE: &str = include_str!("../../../../examples/payout/scenario.yaml");
const REPAIRED: &str = include_str!("../../../../examples/payout/repaired.yaml");
const TANK: &str = "
id: tank
clock: {horizon: 1h}
roles: [{id: ctl}]
events:
  - {id: hot1, at: 1m, source: probe, kind: alarm}
  - {id: ok1, at: 14m, source: probe, kind: correction, payload: {corrects: hot1}}
  - {id: hot2, at: 39m 50s, source: probe, kind: alarm}
actors:
  - id: op
    role: ctl
    rules:
      - id: cooling
        every: 10m
        when: exists(kind='alarm', not_corrected)
        then: shut_down
        otherwise: run
        harmful: [run]
faults: {kinds: [delay], max_faults: 1, max_delay: 30s}
";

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
    assert_rejected(&repair(BEFORE, &original.replace(old, new)), check, saying);
}

#[track_caller]
fn assert_rejected(repair: &Repair, check: &str, saying: &str) {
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
    let repair = repair(BEFORE, &REPAIRED.replace("2m 15s", "35m"));
    assert_eq!((repair.verdict, repair.checks[1].kind), (Kind::Failed, Kind::Unknown));
    let made = repair.checks.iter().find(|it| it.name == "each decision is still made").unwrap();
    assert!(made.kind == Kind::Failed && made.result.contains("on request-3 is never decided"));
}

#[test]
fn a_rule_that_calls_the_wrong_choice_right() {
    let edit = ("not_corrected)", "not_corrected, payload.merchant='m-311')");
    assert_hollow(BEFORE, edit, "each decision is still made", "was to be block");
}

#[test]
fn each_turn_of_a_repeating_rule_is_a_decision_of_its_own() {
    let check = "each decision is still made";
    let firing = |how: &str| TANK.replace("every: 10m", &how.replace(", ", "\n        "));
    for (how, saying) in [
        ("every: 10m, until: 20m", "cooling at 40m is never decided"),
        ("every: 10m, from: 11m, until: 51m", ""),
        ("every: 10m, from: 11m, until: 41m", "cooling at 50m is never decided"),
        ("every: 10m, from: 21m", "cooling at 10m is never decided"),
        ("every: 25m, from: 10m", "cooling at 40m is never decided"),
        ("every: 10m, from: 10m 30s", ""),
        ("every: 5m, from: 30s", ""),
    ] {
        let repair = repair(TANK, &firing(how));
        match saying {
            "" => assert_eq!(repair.verdict, Kind::ProvedWithinModel, "{how}: {repair:#?}"),
            _ => assert_rejected(&repair, check, saying),
        }
    }
    let blind = TANK.replace("not_corrected", "not_corrected, id != 'hot2'");
    assert_rejected(&repair(TANK, &blind), check, "cooling at 40m was to be shut_down");
    let early = repair(&firing("at: 40m"), &firing("at: 5m"));
    assert_rejected(&early, check, "cooling at 40m is never decided");

    let short = |text: &str| text.replace("horizon: 1h", "horizon: 40m");
    let past_the_end = repair(&short(TANK), &short(&firing("every: 10m, from: 11m")));
    assert_rejected(&past_the_end, check, "cooling at 40m is never decided");
}

#[test]
fn a_harmful_option_by_another_name() {
    let cases = "cases:
          - {when: \"exists(kind='fraud_hold', not_corrected)\", then: block}
          - {when: \"exists(kind='payout_request', payload.amount > 1000)\", then: pay_large}";
    let edit = ("when: exists(kind='fraud_hold', not_corrected)\n        then: block", cases);
    assert_hollow(BEFORE, edit, "the invariants are not weakened", "new option pay_large");
    let owned = REPAIRED.replace(edit.0, cases).replace("[pay]", "[pay, pay_large]");
    assert_eq!(repair(BEFORE, &owned).verdict, Kind::ProvedWithinModel);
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
