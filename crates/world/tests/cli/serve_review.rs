//! Reviewing and steering through a server gives what the same commands give beside the store.

use serde_json::json;

use crate::{
    client::Agent,
    rig::{Rig, eventually},
    served::has_clients,
};

const COMMIT: &str = "git -c user.name=t -c user.email=t@example.invalid commit -q";

#[test]
fn a_remote_diff_apply_discard_and_undo_say_what_the_local_ones_do() {
    let rig = &Rig::for_self();
    rig.sh(&format!(
        "git init -q; printf 'a\\nb\\nc\\nd\\ne\\n' > both; git add -A; {COMMIT} -m one"
    ));
    rig.run("w", &format!(
        r#"printf 'caf\351\n' > latin; printf '\0\1' > binary; echo 1 > "$(printf 'odd\377')"; sed -i s/a/A/ both
           mkdir .vscode; echo {{}} > .vscode/tasks.json; echo KEY=1 > .env; {COMMIT} --allow-empty -m two"#
    ));
    rig.sh("sed -i s/e/E/ both");
    rig.export("WORLD_TOKEN", rig.mint(&["--owner"]));
    let served = rig.serve(&[]);
    let remote = format!("world --server {}", served.url);
    let local = rig.sh("world diff --raw 2>&1 | cat -v");
    assert!(
        ["M-i", "GIT binary", "look closely", "brings 1 commit"]
            .iter()
            .all(|it| local.contains(it)),
        "{local}"
    );
    assert_eq!(rig.sh(&format!("{remote} diff --raw 2>&1 | cat -v")), local);
    for words in ["discard", "apply", r#"apply ./"$(printf 'odd\377')""#] {
        let told = |world: &str| rig.sh(&format!("{world} {words} 2>&1; {world} undo 2>&1"));
        assert_eq!(told(&remote), told("world"), "{words}");
    }
    served.stop();
}

#[test]
fn an_apply_at_a_revision_brings_no_commit_that_its_diff_did_not_show() {
    let rig = &Rig::for_self();
    rig.sh(&format!("git init -q; echo 1 > a; git add a; {COMMIT} -m one"));
    rig.run("w", "echo 2 > a");
    let (token, served) = (rig.mint(&["--owner"]), rig.serve(&[]));
    let diff = || served.get(&token, "/v1/workspaces/w/diff");
    let before = diff();
    rig.run("w", &format!("{COMMIT} --allow-empty -m unseen"));
    let after = diff();
    let apply = |body| {
        let revision = format!("If-Match: {}", after["revision"]);
        served.post(&token, "/v1/workspaces/w/apply", body, &[&revision])
    };
    for body in [json!({}), json!({"commits": before["commits"]})] {
        assert!(apply(body).1.to_string().contains("other commits"));
    }
    assert_eq!(rig.sh("cat a; git branch --list 'world/*'"), "1\n");
    assert_eq!(apply(json!({"commits": after["commits"]})).1["branches"][0]["name"], "world/w");
    served.stop();
}

#[test]
fn the_last_entries_are_those_that_the_token_sees() {
    let rig = &Rig::for_self();
    rig.export("WORLD_TOKEN", rig.mint(&["-w", "mine"]));
    let served = rig.serve(&[]);
    let remote = |words: &str| rig.sh(&format!("world --server {} {words}", served.url));
    remote("call list --key café");
    remote("call write --arg path=a --arg content=1");
    rig.sh("for n in $(seq 30); do world call list -w theirs; done");
    for count in [0, 1, 3, 1000] {
        let wanted = remote(&format!("log | tail -n {count}"));
        assert_eq!(remote(&format!("log -n {count}")), wanted);
    }
    assert_eq!(remote("show head --json"), remote("log --json | tail -n 1"));
    served.stop();
}

#[test]
fn a_call_is_running_until_its_client_cancels_it() {
    let rig = &Rig::for_self();
    let token = rig.mint(&["-w", "w"]);
    rig.export("WORLD_TOKEN", &token);
    let served = rig.serve(&[]);
    let mut bridged = Agent::spawn(rig, &["mcp", "--server", &served.url]).initialized();
    let lasting = format!("sh -c 'sleep 100; :' {}", rig.marker());
    let id = bridged.send(
        "tools/call",
        json!({"name": "exec", "arguments": {"command": lasting, "wait": 45}, "_meta": {"world/idempotencyKey": "k"}}),
    );
    let receipt = || served.get(&token, "/v1/receipts/k");
    eventually(|| rig.marked_processes() > 0);
    assert_eq!(receipt()["state"], "running");
    bridged.notify("notifications/cancelled", json!({"requestId": id}));
    eventually(|| receipt()["state"] == "resolved");
    assert_eq!(receipt()["reply"]["stopped"], "cancelled");
    bridged.end();

    for door in ["mcp auto", "mcp legacy"].into_iter().filter(|_| has_clients()) {
        let awaited = |file| json!({"command": format!("timeout 20 sh -c 'until rm {file}; do sleep .05; done'")});
        let abandoned =
            json!({"command": "trap 'touch ended; exit' TERM; touch began; sleep 100 & wait"});
        let request = json!({"tool": "exec", "abandon": abandoned, "once": awaited("began"), "args": awaited("ended")});
        assert_eq!(served.official().ask(door, &token, request)["exit_code"], 0, "{door}");
    }
    served.stop();
}

#[test]
fn a_list_of_tasks_is_up_to_date_and_pages_through_tasks_alone() {
    let rig = &Rig::for_self();
    let (token, served) = (rig.mint(&["-w", "w"]), rig.serve(&[]));
    let ask = |method: &str, params| {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        served.post(&token, "/a2a", request, &["A2A-Version: 1.0"]).1["result"].take()
    };
    let send = |status: u8| {
        let parts = json!([{"data": {"command": format!("sleep .2; exit {status}")}}]);
        let message = json!({"messageId": status.to_string(), "parts": parts, "metadata": {"skill_id": "exec"}});
        ask(
            "SendMessage",
            json!({"message": message, "configuration": {"returnImmediately": true}}),
        )
    };
    for status in [0, 1] {
        send(status);
        served.call(&token, "list", json!({}));
    }
    eventually(|| rig.entries("run.finished").len() == 2);
    let first = ask("ListTasks", json!({"pageSize": 1}));
    let second = ask("ListTasks", json!({"pageSize": 1, "pageToken": first["nextPageToken"]}));
    assert_eq!([&first["totalSize"], &second["nextPageToken"]], [&json!(2), &json!("")]);
    let states = [&first["tasks"][0], &second["tasks"][0], &send(0)["task"]]
        .map(|task| task["status"]["state"].clone());
    assert_eq!(states, ["TASK_STATE_FAILED", "TASK_STATE_COMPLETED", "TASK_STATE_COMPLETED"]);
    served.stop();
}
