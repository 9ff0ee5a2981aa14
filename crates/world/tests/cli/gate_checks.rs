//! The checks besides shell lines: scenarios and their floor, findings, contracts and runs.

use crate::{
    gate_rig::{AUTHORIZE, BROKEN, REPAIRED},
    rig::{Rig, tool},
    support::{REPOSITORY, shell},
};

const DECISION: &str = "decision.consistent_with_truth";

#[test]
fn a_scenario_cannot_ask_less_than_the_policy() {
    let rig = Rig::for_user();
    rig.gated("release: {scenarios: [pay.yaml]}", &[("pay.yaml", REPAIRED)]);
    let pin = rig.judged("").claim(&format!("invariant:{DECISION}"))["inputs"]["pay.yaml"].clone();
    let policy = format!(
        "release: {{scenarios: [pay.yaml], faults: {{kinds: [delay], max_delay: 2m}}, invariants: [{pin}]}}"
    );
    rig.put("../../../policy", &policy);
    rig.judged("").authorized();
    rig.try_sh(&format!("{AUTHORIZE} --invalidate-assumption 'late by up to 2m'"))
        .ended(1, "scenario:pay.yaml assumes");
    rig.try_sh(&format!("{AUTHORIZE} --invalidate-assumption 'the moon'"))
        .ended(0, "no claim has such an assumption");

    let other = "invariants: [{id: other, kind: latency, params: {bound: 1h}}]";
    for (scenario, saying) in [
        (BROKEN.replace("max_delay: 2m", "max_delay: 30s"), "`max_delay` is 30s, below 2m"),
        (BROKEN.replace("max_faults: 2", "max_faults: 0"), "`max_faults` is 0, below 1"),
        (BROKEN.replace("harmful: [pay]", "harmful: [block]"), &format!("it has {DECISION}@")),
        (format!("{BROKEN}{other}"), &format!("it does not check {DECISION}")),
        ("id: [".into(), "pay.yaml:"),
    ] {
        rig.commit(&[("pay.yaml", &scenario)]).judged("").denied(&[saying]);
    }
    rig.sh("git rm -q pay.yaml");
    rig.commit(&[])
        .judged("")
        .denied(&["scenario:pay.yaml is missing: the gate found no such file"]);
}

#[test]
fn a_search_that_is_cut_short_is_unknown_and_a_sample_is_no_proof() {
    let rig = Rig::for_user();
    rig.gated("release: {scenarios: [{files: pay.yaml, budget: 2}]}", &[("pay.yaml", REPAIRED)]);
    rig.judged("").denied(&["scenario:pay.yaml is UNKNOWN", "is UNKNOWN"]);
    rig.put(
        "../../../policy",
        "release: {scenarios: [{files: pay.yaml, strategy: guided, budget: 50}]}",
    );
    assert_eq!(
        rig.judged("").authorized().claim("scenario:pay.yaml")["kind"],
        "EMPIRICALLY_VALIDATED"
    );
}

#[test]
fn causes_genomes_and_repairs_are_recomputed() {
    let policy = "release:
  causes: {late: {scenario: old.yaml, schedule: found/finding-1.json}}
  genomes: {late: {genome: late.json, reproduces: old.yaml, immune: new.yaml}}
  repairs: {pay: {before: old.yaml, after: new.yaml}}";
    let rig = Rig::for_user();
    rig.put("old.yaml", BROKEN);
    rig.sh("world explore old.yaml --out found || true; world genome extract old.yaml > late.json");
    rig.gated(policy, &[("new.yaml", REPAIRED)]).judged("").authorized();

    let padded = "[{op: duplicate}, {op: delay, target: {source: risk}, params: {by: 10m}}]";
    rig.commit(&[("found/finding-1.json", padded), ("new.yaml", BROKEN)]).judged("").denied(&[
        "the failure does not need fault 1",
        "it breaks new.yaml",
        "not shown that the repair holds",
    ]);
    rig.commit(&[
        ("old.yaml", REPAIRED),
        ("new.yaml", REPAIRED),
        ("found/finding-1.json", "[{op: duplicate}]"),
    ]);
    rig.judged("").denied(&[
        "it breaks nothing",
        "it does not break old.yaml",
        "not shown that the original still fails",
    ]);
}

#[test]
fn a_real_program_is_the_commits_own_with_what_setup_left() {
    let program = include_str!("../../../../examples/lock/lock.py");
    let scenario = include_str!("../../../../examples/lock/scenario.yaml")
        .replace("max_delay: 1m", "max_delay: 1s");
    let rig = Rig::for_user();
    rig.gated(
        "release: {setup: cp door/source.py door/lock.py, scenarios: [door/*.yaml]}",
        &[("door/source.py", program), ("door/lock.yaml", &scenario)],
    );
    rig.sh("echo 'raise SystemExit(1)' | tee door/lock.py > door/source.py");
    assert_eq!(
        rig.judged("").authorized().claim("scenario:door/lock.yaml")["kind"],
        "EMPIRICALLY_VALIDATED"
    );
    rig.commit(&[]).judged("").denied(&["scenario:door/lock.yaml is UNKNOWN"]);
}

#[test]
fn contracts_are_proved_and_need_z3() {
    let Some(z3) = tool("bin/z3") else { return };
    let source = |body: &str| {
        format!(
            "module pay\nexport func fee(n: int) -> int\nrequires {{ n >= 0, n < 100 }}\nensures {{ result > n }}\n{{ {body} }}"
        )
    };
    let rig = Rig::for_self();
    rig.gated(
        "release: {contracts: [{files: '*.ail', functions: [fee]}]}",
        &[("pay.ail", &source("n + 1"))],
    );
    rig.sh("mkdir ~/bare; ln -s $(command -v git) $(command -v world) $(command -v rm) ~/bare");
    let mut without = rig.command("/bin/sh");
    without.env("PATH", rig.home.join("bare")).args(["-c", crate::gate_rig::ATTEST]);
    crate::support::Seen::from(without.output().unwrap())
        .ended(1, "contract:pay.ail#fee is UNKNOWN: `z3` was not found");

    rig.export("PATH", format!("{}:{}", rig.sh("printf %s $PATH"), z3.parent().unwrap().display()));
    assert_eq!(
        rig.judged("").authorized().claim("contract:pay.ail#fee")["kind"],
        "PROVED_WITHIN_MODEL"
    );
    rig.commit(&[("pay.ail", &source("n * 2"))])
        .judged("")
        .denied(&["contract:pay.ail#fee FAILED: with n = 0"]);
    rig.commit(&[("pay.ail", &source("n + 1").replace("n < 100", "n < 0"))])
        .judged("")
        .denied(&["proves nothing"]);
    rig.commit(&[("pay.ail", &source("n + 1").replace("fee", "other"))])
        .judged("")
        .denied(&["contract:*.ail#fee is missing"]);
}

#[test]
fn the_bundles_of_runs_are_verified() {
    let rig = Rig::for_user();
    rig.gated("release: {runs: {}}", &[]);
    rig.judged("").denied(&["run:* is missing"]);
    rig.sh("world target create t; world target exec t -- echo marvellous; world target stop t --bundle $TOP/run.tar");
    rig.judged("--run $TOP/run.tar").authorized();
    rig.sh("sed s/marvellous/disastrous/ $TOP/run.tar > $TOP/edited.tar; cp $TOP/run.tar .");
    rig.judged("--run $TOP/edited.tar").denied(&["is damaged"]);

    let under = |key: &str| {
        let policy = format!("release: {{runs: {{files: '*.tar', signers: [{:?}]}}}}", rig.sh(key));
        rig.put("../../../policy", &policy);
        rig.commit(&[]).judged("")
    };
    under("world key").authorized();
    under("cat $TOP/key.pub")
        .denied(&["run:run.tar FAILED: none of the policy's `signers` signed it"]);
}

#[test]
fn repair_answers_by_its_exit_status() {
    let repair =
        |rest: &str| shell(REPOSITORY, &format!("cd examples/payout; world gate repair {rest}"));
    repair("scenario.yaml repaired.yaml").ended(0, "PROVED_WITHIN_MODEL: the repair is real");
    repair("scenario.yaml scenario.yaml").ended(1, "FAILED  the repair holds");
    repair("scenario.yaml repaired.yaml --budget 20").ended(2, "UNKNOWN");
    repair("scenario.yaml absent.yaml").ended(2, "cannot read absent.yaml");
}
