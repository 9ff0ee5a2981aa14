//! A2A through the official client, in both versions.

use serde_json::{Value, json};

use crate::{
    mcp::READING_TOOLS,
    rig::{Rig, eventually},
    served::has_clients,
    target_rig::each,
};

fn answer(task: &Value) -> &Value {
    &task["artifacts"][0]["parts"][0]["data"]
}

#[test]
fn skills_follow_the_grants_and_a_held_call_is_a_waiting_task() {
    if !has_clients() {
        return;
    }
    let rig = &Rig::for_self();
    let served = rig.serve(&[]);
    let mut official = served.official();
    for (door, name) in [("a2a 1.0", "new"), ("a2a 0.3", "old")] {
        let (token, reader) = (
            rig.mint(&["-w", name]),
            rig.mint(&["-w", name, "--grant", "Workspace.Read=worktree:1"]),
        );
        assert_eq!(
            each(&official.ask(door, &reader, json!({"card": true}))["skills"], "id"),
            READING_TOOLS
        );
        let mut ask = |request: Value, state: &str| {
            let task = official.ask(door, &token, request);
            assert_eq!(task["status"]["state"], format!("TASK_STATE_{state}"), "{door}: {task}");
            task
        };
        let append = json!({"tool": "exec", "args": {"command": format!("echo x >> {name}"), "wait": 0}, "id": "once"});
        assert_eq!(ask(append.clone(), "COMPLETED")["id"], ask(append, "COMPLETED")["id"]);
        ask(json!({"tool": "exec", "args": {"command": "false"}}), "FAILED");

        for (verb, state) in [("deny", "REJECTED"), ("approve", "COMPLETED")] {
            let waiting =
                ask(json!({"tool": "request_apply", "args": {"summary": verb}}), "AUTH_REQUIRED");
            let again = json!({"get": waiting["id"]});
            ask(again.clone(), "AUTH_REQUIRED");
            rig.as_person(&[verb, &answer(&waiting)["approval"].as_f64().unwrap().to_string()])
                .succeeded();
            assert_eq!(ask(again.clone(), state), ask(again, state));
        }
        assert_eq!(rig.read(name), "x\n");

        let working = ask(
            json!({"tool": "exec", "args": {"command": format!("exec -a {} sleep 600", rig.marker())}, "polling": true}),
            "WORKING",
        );
        eventually(|| rig.marked_processes() == 1);
        ask(json!({"get": working["id"]}), "WORKING");
        ask(json!({"cancel": working["id"]}), "CANCELED");
        ask(json!({"get": working["id"]}), "CANCELED");
        assert_eq!(rig.marked_processes(), 0);
        assert!(
            official.ask(door, &reader, json!({"get": working["id"]}))["failed"]
                .to_string()
                .contains("TaskNotFound")
        );
        assert!(
            official.ask(door, &token, json!({"cancel": working["id"]}))["failed"]
                .to_string()
                .contains("TaskNotCancelable")
        );
        assert_eq!(
            official.ask("a2a 1.0", &token, json!({"list": true}))["tasks"]
                .as_array()
                .unwrap()
                .len(),
            5
        );

        let future = served
            .post(
                &token,
                "/a2a",
                json!({"jsonrpc": "2.0", "id": 1, "method": "GetTask"}),
                &["A2A-Version: 2.0"],
            )
            .1;
        assert_eq!(future["error"]["code"], -32009);
    }
    assert_eq!(rig.entries("approval.requested").len(), 4);
}
