//! gRPC through `grpcurl` and `buf curl`, which know the interface only by reflection.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use world_core::Digest;

use crate::{
    rig::{Rig, Running, eventually},
    served::has_clients,
};

fn joined(messages: &[Value], field: &str) -> Vec<u8> {
    messages
        .iter()
        .filter_map(|message| message[field].as_str())
        .flat_map(|text| STANDARD.decode(text).unwrap())
        .collect()
}

#[test]
fn a_target_is_made_used_watched_and_sealed() {
    if !has_clients() {
        return;
    }
    let rig = &Rig::for_self();
    let (token, stranger, served) =
        (rig.mint(&["-w", "w"]), rig.mint(&["-w", "other"]), rig.serve(&[]));
    let all = |method: &str, message: Value| served.grpc(&token, method, &[message]).unwrap();
    let one = |method: &str, message: Value| all(method, message).remove(0);
    let refused = |token: &str, method: &str, message: Value, code: &str| {
        let told = served.grpc(token, method, &[message]).unwrap_err();
        assert!(told.contains(code), "{method}: {told}");
    };
    assert_eq!(one("GetLease", json!({}))["workspace"], "w");
    let (create, named) =
        (json!({"name": "box", "mutation": {"idempotency_key": "k"}}), json!({"name": "box"}));
    let made = one("CreateTarget", create.clone());
    assert_eq!(
        (&one("CreateTarget", create), &one("ListTargets", json!({}))["targets"][0]),
        (&made, &made)
    );

    let program: Vec<u8> = (0..=255).cycle().take(700_000).collect();
    let mut parts: Vec<_> =
        program.chunks(300_000).map(|data| json!({"data": STANDARD.encode(data)})).collect();
    parts.insert(0, json!({"target": "box", "path": "in", "digest": Digest::of(&program)}));
    assert!(served.grpc(&token, "Push", &parts[..2]).unwrap_err().contains("has the digest"));
    served.grpc(&token, "Push", &parts).unwrap();
    let ran = all(
        "Exec",
        json!({"target": "box", "command": "cp in out; cat in; echo oops >&2; exit 3"}),
    );
    assert_eq!(
        (
            joined(&ran, "stdout") == program,
            joined(&ran, "stderr"),
            &ran[ran.len() - 1]["exit"]["exitCode"]
        ),
        (true, b"oops\n".into(), &3.into())
    );
    assert!(joined(&all("Pull", json!({"target": "box", "path": "out"})), "data") == program);
    assert_eq!(one("Export", json!({"name": "box", "path": "out"}))["files"], "1");
    assert!(one("Capture", json!({"name": "box", "capture": "processes"}))["job"].is_string());
    refused(
        &token,
        "RenewTarget",
        json!({"name": "box", "mutation": {"expected_revision": made["revision"]}}),
        "revision",
    );
    refused(
        &token,
        "Exec",
        json!({"target": "box", "command": "true", "mutation": {"expected_generation": 9}}),
        "generation",
    );
    one(
        "RenewTarget",
        json!({"name": "box", "mutation": {"expected_revision": one("GetTarget", named.clone())["revision"]}}),
    );

    let first_with = |token: &str, method: &str, message: Value, wanted: &str| {
        let mut stream =
            Running::spawn(&mut served.grpc_client(token, method, Some(&message.to_string())));
        std::iter::repeat_with(|| stream.line()).find(|line| line.contains(wanted)).unwrap()
    };
    first_with(&token, "StreamMetrics", named.clone(), "memoryBytes");
    let cursor = first_with(&token, "Watch", json!({}), "\"cursor\": ")
        .split('"')
        .nth(3)
        .unwrap()
        .to_owned();
    assert!(
        !first_with(&token, "Watch", json!({"cursor": cursor}), "\"kind\": ")
            .contains("target.created")
    );
    served.grpc(&stranger, "CreateTarget", &[json!({"name": "theirs"})]).unwrap();
    assert!(first_with(&stranger, "Watch", json!({}), "\"target\": ").contains("theirs"));

    all("Exec", json!({"target": "box", "command": "kill -SEGV $$"}));
    let bundle = one("StopRun", named.clone())["run"]["bundle"].clone();
    assert_eq!(one("ListRuns", named.clone())["runs"][0]["bundle"], bundle);
    assert!(one("ListIncidents", named.clone())["incidents"][0]["cause"].is_string());
    std::fs::write(
        rig.top.join("bundle"),
        joined(&all("GetBundle", json!({"digest": bundle})), "data"),
    )
    .unwrap();
    rig.sh("world key > $TOP/key; world verify $TOP/bundle --key $TOP/key");
    assert_eq!(
        [&token, &stranger].map(|token| served
            .curl(token, &format!("/v1/bundles/{}", bundle.as_str().unwrap()), &["-o", "/dev/null"])
            .0),
        [200, 404]
    );
    refused(&stranger, "GetBundle", json!({"digest": bundle}), "NotFound");
    for method in ["GetTarget", "ListRuns", "ListIncidents", "StreamMetrics"] {
        refused(&stranger, method, named.clone(), "NotFound");
    }
    refused(&stranger, "DestroyTarget", named.clone(), "has no target named");
    assert_eq!(one("ResetTarget", named.clone())["generation"], "2");
    one("DestroyTarget", named);
    rig.assert_sound();
}

#[test]
fn a_commands_output_streams_while_it_runs_and_it_ends_with_its_stream() {
    if !has_clients() {
        return;
    }
    let rig = &Rig::for_self();
    let (token, served) = (rig.mint(&["-w", "w"]), rig.serve(&[]));
    let forever =
        json!({"command": format!("echo early; exec -a {} sleep 600", rig.marker())}).to_string();
    let mut stream = Running::spawn(&mut served.grpc_client(&token, "Exec", Some(&forever)));
    while !stream.line().contains(&STANDARD.encode("early\n")) {}
    eventually(|| rig.marked_processes() == 1);
    drop(stream);
    eventually(|| rig.marked_processes() == 0);

    served
        .buf(&token, "Exec", Some(&forever))
        .args(["--reflect-header=*", "--timeout=3s"])
        .output()
        .unwrap();
    eventually(|| rig.entries("run.finished").len() == 2);
    served
        .grpc(
            &token,
            "Call",
            &[json!({"tool": "exec", "arguments_json": r#"{"command": "sleep 600", "wait": 0}"#})],
        )
        .unwrap();
    served.grpc(&token, "ReleaseLease", &[json!({})]).unwrap();
    rig.sh("world discard w");
}
