use std::fs;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{assert_shown, examples, json_of, shell};

#[test]
fn the_tutorial_shows_what_happens() {
    let folder = examples();
    assert_shown("explore.md", |line| shell(&folder, line));
}

#[test]
fn the_examples_report_their_causes() {
    let folder = examples();
    assert_snapshot!(shell(&folder, "world explore examples/revoked-permission/scenario.yaml"));
    assert_snapshot!(shell(&folder, "world explore examples/failover/scenario.yaml"));
}

#[test]
fn flags_override_the_declared_faults_and_the_status_tells_the_verdict() {
    let folder = examples();
    for (flags, verdict, status) in [
        ("", "PROVED_WITHIN_MODEL", 0),
        ("--faults drop", "FAILED", 1),
        ("--faults all --max-faults 1", "FAILED", 1),
        ("--max-delay none", "FAILED", 1),
        ("--max-delay '2m 49s'", "PROVED_WITHIN_MODEL", 0),
        ("--max-delay 170s", "FAILED", 1),
        ("--budget 5", "UNKNOWN", 2),
        ("--strategy guided --budget 200", "EMPIRICALLY_VALIDATED", 0),
    ] {
        let seen =
            shell(&folder, &format!("world explore examples/payout/repaired.yaml --json {flags}"));
        let report: Value = serde_json::from_str(&seen.stdout).unwrap();
        assert_eq!(
            (&report["verdict"], seen.status, &*seen.stderr),
            (&json!(verdict), Some(status), ""),
            "{flags}"
        );
    }
    for flags in ["--faults dealy", "--max-delay 5", "--max-faults 9", "--shard 0/2", "--budget 0"]
    {
        let seen = shell(&folder, &format!("world explore examples/payout/repaired.yaml {flags}"));
        assert!(seen.status == Some(2) && seen.stderr.contains("invalid value"), "{seen}");
    }
}

#[test]
fn every_finding_replays_from_its_file() {
    let (folder, file) = (examples(), "examples/revoked-permission/scenario.yaml --all-invariants");
    let report = json_of(
        &folder,
        &format!("world explore {file} --faults all --max-faults 1 --out found --json"),
    );
    let findings = report["findings"].as_array().unwrap();
    assert!(findings.len() > 20);
    for (number, finding) in (1..).zip(findings) {
        let trace = json_of(
            &folder,
            &format!("world scenario run {file} --schedule found/finding-{number}.json --json"),
        );
        assert_eq!(trace["verdicts"][finding["invariant"].as_str().unwrap()]["result"], "FAIL");
        assert_eq!(
            (&trace["schedule"], &trace["scenario_digest"]),
            (&finding["schedule"], &report["scenario_digest"])
        );
    }
}

#[test]
fn shards_merge_into_the_report_of_one_run() {
    let (folder, explore) = (examples(), "world explore examples/failover/scenario.yaml --json");
    shell(
        &folder,
        &format!("{explore} --shard 1/2 > 1.json; {explore} --shard 2/2 --jobs 3 > 2.json"),
    );
    let whole = json_of(&folder, &format!("{explore} --jobs 1"));
    assert_eq!(json_of(&folder, &format!("{explore} --merge 2.json 1.json")), whole);
    assert_snapshot!(shell(
        &folder,
        &format!("{explore} --merge 1.json 1.json; {explore} --max-faults 1 --merge 1.json 2.json")
    ));
}

#[test]
fn names_from_the_file_stay_text() {
    let folder = examples();
    let text = fs::read_to_string(folder.path().join("examples/payout/scenario.yaml")).unwrap();
    let hostile = text.replace("hold-2", r#""<b a=\"&\">\e[2J\x9b\nFAILED\uFFFF""#);
    fs::write(folder.path().join("it's.yaml"), hostile).unwrap();
    for command in [
        "explore",
        "explore --json",
        "scenario margins",
        "scenario run --all",
        "scenario minimize",
        "genome extract",
    ] {
        let seen = shell(&folder, &format!("world {command} \"it's.yaml\"")).to_string();
        assert!(
            seen.contains("[2J")
                && !seen.contains(['\x1b', '\u{9b}'])
                && !seen.contains("\nFAILED\u{ffff}"),
            "{seen}"
        );
    }
    let hint = shell(&folder, "world explore \"it's.yaml\" --out 'a b' --junit report.xml").stderr;
    let replay = shell(&folder, hint.split_once(": ").unwrap().1);
    assert!(replay.status == Some(1) && replay.stdout.contains("FAIL "), "{replay}");
    assert_snapshot!(fs::read_to_string(folder.path().join("report.xml")).unwrap());
}

#[test]
fn junit_does_not_pass_an_unfinished_search() {
    let line =
        "world explore examples/payout/repaired.yaml --budget 5 --junit report.xml; cat report.xml";
    assert_snapshot!(shell(examples(), line));
}

#[test]
fn no_output_replaces_an_input() {
    let folder = examples();
    let copies = "cp examples/payout/scenario.yaml z.yaml; ln z.yaml twin; cp z.yaml finding-2.json
                  mkdir invariants; echo [] > invariants/none.yaml; echo [] > schedule";
    shell(&folder, copies).succeeded();
    for line in [
        "explore z.yaml --junit z.yaml",
        "explore z.yaml --html twin",
        "explore - --junit z.yaml < z.yaml",
        "explore z.yaml --junit invariants/none.yaml",
        "explore z.yaml --junit report --html ./report",
        "explore finding-2.json --out .",
        "explore examples/lock/scenario.yaml --record examples/lock/scenario.yaml",
        "scenario run examples/lock/scenario.yaml --schedule schedule --record schedule",
        "scenario minimize examples/lock/scenario.yaml --schedule schedule --record schedule",
    ] {
        shell(&folder, &format!("world {line}")).ended(2, "would overwrite the");
    }
    shell(&folder, "cmp z.yaml examples/payout/scenario.yaml").succeeded();
    shell(&folder, "world explore z.yaml --junit /dev/null --html /dev/null").ended(1, "FAILED");
}

#[test]
fn a_decision_that_waits_past_the_horizon_is_not_proved_right() {
    let folder = examples();
    let explore = |horizon: &str| {
        let edit = format!("s/horizon: 1h/horizon: {horizon}/; s/per:/after: 20s\\n        per:/");
        let line =
            format!("sed '{edit}' examples/payout/scenario.yaml > a.yaml; world explore a.yaml");
        shell(&folder, &line)
    };
    explore("31m").ended(2, "would decide on request-3 only after the horizon");
    explore("32m").ended(1, "FAILED");
}
