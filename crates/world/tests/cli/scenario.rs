use std::{
    fs,
    process::{Command, Stdio},
};

use insta::assert_snapshot;
use serde_json::json;

use crate::support::{REPOSITORY, WORLD, examples, folder_with, json_of, shell};

#[test]
fn the_starter_does_what_its_comments_say_and_overwrites_nothing() {
    let folder = folder_with(&[]);
    shell(
        &folder,
        "world scenario init && sed 's/^# faults/faults/' scenario.yaml > declared.yaml",
    );
    assert_eq!(
        shell(&folder, "world scenario validate --strict scenario.yaml declared.yaml").status,
        Some(0)
    );
    assert_eq!(json_of(&folder, "world explore scenario.yaml --json")["verdict"], "FAILED");
    assert_eq!(
        json_of(&folder, "world explore declared.yaml --json")["verdict"],
        "PROVED_WITHIN_MODEL"
    );
    assert_snapshot!(shell(&folder, "world scenario init declared.yaml"));
}

#[test]
fn the_examples_and_the_reference_are_valid() {
    let (reference, folder) =
        (fs::read_to_string(format!("{REPOSITORY}/docs/scenarios.md")).unwrap(), examples());
    let blocks: Vec<_> =
        reference.split("```").filter_map(|block| block.strip_prefix("yaml\n")).collect();
    let [scenario, schedule] = blocks[..] else { panic!("{blocks:?}") };
    fs::write(folder.path().join("whole.yaml"), scenario).unwrap();
    fs::write(folder.path().join("faults.yaml"), schedule).unwrap();
    let seen = shell(
        &folder,
        "world scenario validate --strict whole.yaml examples/payout/* examples/failover/* examples/revoked-permission/*",
    );
    assert_eq!(seen.status, Some(0), "{seen}");
    assert_snapshot!(shell(&folder, "world scenario run whole.yaml --schedule faults.yaml --all"));
}

#[test]
fn mistakes_are_shown_in_place_by_every_command() {
    let folder = examples();
    shell(
        &folder,
        "sed 's/role: payouts/role: payout/; s/max_delay/max_dealy/; s/fraud_hold'\"'\"'/fraud_hlod'\"'\"'/' examples/payout/scenario.yaml > bad.yaml",
    );
    assert_snapshot!(shell(&folder, "world scenario validate bad.yaml"));
    let first = &json_of(&folder, "world scenario validate --json bad.yaml")["diagnostics"][0];
    assert_eq!(
        (&first["line"], &first["path"], &first["help"]),
        (&json!(15), &json!("actors[0].role"), &json!("did you mean `payouts`?"))
    );
    for command in
        ["explore", "scenario run", "scenario margins", "scenario minimize", "genome extract"]
    {
        let seen = shell(&folder, &format!("world {command} bad.yaml"));
        assert!(
            seen.status == Some(2)
                && seen.stdout.is_empty()
                && seen.stderr.contains("bad.yaml:15:11"),
            "{seen}"
        );
    }
    assert_snapshot!(shell(
        &folder,
        r"printf '\377\376i\0' > wide.yaml; world explore wide.yaml; world explore missing.yaml; world explore examples"
    ));
}

#[test]
fn invariants_are_found_beside_the_scenario_or_one_level_up() {
    let invariant = |id| format!("[{{id: {id}, kind: latency, params: {{bound: 1h}}}}]");
    let (up, beside, named) = (invariant("up"), invariant("beside"), invariant("named"));
    let folder = folder_with(&[
        ("invariants/a.yaml", &up),
        ("own/invariants/a.yml", &beside),
        ("other/a.yaml", &named),
        ("other/._a.yaml", "\0"),
    ]);
    shell(
        &folder,
        "mkdir plain && world scenario init plain/s.yaml && world scenario init own/s.yaml",
    );
    for (line, id) in [
        ("world scenario run plain/s.yaml", "up"),
        ("cd plain && world scenario run s.yaml", "up"),
        ("world scenario run own/s.yaml", "beside"),
        ("world scenario run own/s.yaml --invariants other", "named"),
    ] {
        let verdicts = &json_of(&folder, &format!("{line} --json"))["verdicts"];
        assert_eq!(
            (&verdicts[id]["result"], verdicts.as_object().unwrap().len()),
            (&json!("PASS"), 2),
            "{line}"
        );
    }
}

/// If one of these digests changes, so must `world_sim::ENGINE`.
#[test]
fn a_trace_is_the_same_in_every_process_and_on_any_number_of_threads() {
    let folder = examples();
    let events: String =
        (0..5000).map(|it| format!("  - {{at: {it}ms, source: primary, kind: noise}}\n")).collect();
    let text = fs::read_to_string(folder.path().join("examples/failover/scenario.yaml")).unwrap();
    fs::write(
        folder.path().join("large.yaml"),
        text.replace("events:\n", &format!("events:\n{events}")),
    )
    .unwrap();
    let digest = |threads| {
        json_of(
            &folder,
            &format!("RAYON_NUM_THREADS={threads} world scenario run large.yaml --json"),
        )["trace_digest"]
            .clone()
    };
    assert_eq!(digest(1), digest(7));
    assert_snapshot!(digest(2));
    assert_snapshot!(shell(&folder, "world scenario minimize examples/payout/scenario.yaml"));
}

#[test]
fn margins_and_decisions_hold_the_promised_fields() {
    let (folder, file) = (examples(), "examples/payout/scenario.yaml");
    let margin = &json_of(&folder, &format!("world scenario margins {file} --json"))["margins"][0];
    assert_eq!(
        [&margin["event_id"], &margin["role"], &margin["rule"]],
        ["hold-2", "payouts", "pay_or_block"]
    );
    let threshold: i64 = margin["threshold_ns"].as_str().unwrap().parse().unwrap();
    for (delay, value, result, witness) in
        [(threshold - 1, "block", "PASS", json!([])), (threshold, "pay", "FAIL", json!(["hold-2"]))]
    {
        let schedule =
            json!([{"op": "delay", "target": {"event_id": "hold-2"}, "params": {"by_ns": delay}}]);
        let trace = json_of(
            &folder,
            &format!("echo '{schedule}' | world scenario run {file} --schedule - --json"),
        );
        let (last, verdict) =
            (&trace["decisions"][2], &trace["verdicts"]["decision.consistent_with_truth"]);
        assert_eq!(
            [&last["rule"], &last["value"], &last["truth_value"]],
            ["pay_or_block", value, "block"]
        );
        assert_eq!((&verdict["result"], &verdict["witness"]), (&json!(result), &witness));
    }
}

#[test]
fn a_schedule_that_is_impossible_or_harmless_is_said_to_be() {
    let line = "f=examples/payout/scenario.yaml
        echo '[{op: delay, params: {by: -1m}}]' | world scenario run $f --schedule -; echo $?
        echo '[{op: duplicate}]' | world scenario minimize $f --schedule -; echo $?";
    assert_snapshot!(shell(examples(), line));
}

#[test]
fn the_schema_names_both_spellings() {
    let schema = json_of(&folder_with(&[]), "world scenario schema");
    let event = &schema["properties"]["injects"]["anyOf"][0]["items"];
    assert!(
        ["at", "at_ns", "source", "source_id"]
            .iter()
            .all(|key| event["properties"][key].is_object())
    );
    assert_eq!(event["additionalProperties"], false);
}

#[test]
fn a_closed_pipe_is_not_complained_of() {
    let folder = examples();
    for flag in ["--json", "--all"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = Command::new(WORLD);
        command
            .args(["scenario", "run", "examples/payout/scenario.yaml", flag])
            .current_dir(&folder);
        let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(2), &b""[..]));
    }
}
