//! Grants, budgets, denials and idempotency keys.

use serde_json::{Value, json};

use crate::{
    client::Agent,
    crashes::can_crash,
    rig::{Rig, eventually},
    server::Server,
};

fn keyed(tool: &str, arguments: Value, key: &str) -> Value {
    json!({"name": tool, "arguments": arguments, "_meta": {"world/idempotencyKey": key}})
}

#[test]
fn spending_survives_a_restart_and_a_top_up_lets_the_same_call_through() {
    let rig = Rig::for_user();
    let (flags, write) = (
        ["-w", "w", "--grant", "Workspace.Write=src/**:2"],
        json!({"path": "src/a", "content": "x"}),
    );
    let mut agent = Agent::connect(&rig, &flags);
    assert_eq!(agent.ok("write", write.clone())["world"]["effects"][0]["budget_left"], 1);
    assert_eq!(
        agent.call("write", json!({"path": "docs/a", "content": ""}))["denied"],
        "denied:scope"
    );
    agent.refused(
        "edit",
        json!({"path": "src/a", "old_text": "y", "new_text": ""}),
        "does not occur",
    );
    agent.end();

    let mut agent = Agent::connect(&rig, &flags);
    assert!(agent.tools().contains(&"write".into()));
    let denied =
        agent.refused("write", write.clone(), "the budget of Workspace.Write=src/** is spent");
    assert_eq!(
        rig.last_entry("call.finished")["effects"][0]["denial"]["missing"],
        denied["missing"]
    );
    rig.sh(denied["remedy"].as_str().unwrap());
    assert_eq!(agent.ok("write", write.clone())["world"]["effects"][0]["budget_left"], 9);
    rig.sh("world grant w --revoke Workspace.Write");
    assert_eq!(agent.call("write", write)["denied"], "denied:budget");

    rig.sh("world grant w Workspace.Exec=worktree:1");
    agent.receive(|message| message["method"] == "notifications/tools/list_changed");
    assert!(agent.tools().contains(&"exec".into()));
    rig.assert_sound();
}

#[test]
fn a_scope_holds_through_links_moves_and_searches() {
    let rig = Rig::for_user();
    rig.sh("mkdir open closed; echo word > open/a; echo word CANARY > closed/b; ln -s ../closed/b open/link; ln -s ../closed/b open/x.ail");
    let grants = [
        "Workspace.Read=open:unlimited",
        "Workspace.Write=open:unlimited",
        "Workspace.Delete=worktree:unlimited",
        "Ailang.Check=worktree:9",
    ];
    let mut agent = Agent::connect(&rig, &grants.map(|grant| ["--grant", grant]).concat());
    for (tool, arguments) in [
        ("read", json!({"path": "open/link"})),
        ("write", json!({"path": "open/link", "content": ""})),
        ("move", json!({"from": "closed/b", "to": "open/b"})),
        ("search", json!({"pattern": "word", "path": "closed"})),
        ("diff", json!({})),
        ("why", json!({"target": "closed/b:1"})),
    ] {
        assert_eq!(agent.call(tool, arguments)["denied"], "denied:scope", "{tool}");
    }
    agent.refused("lang_check", json!({"path": "open/x.ail"}), "is not an .ail file");
    let found = agent.ok("search", json!({"pattern": "word"}));
    assert_eq!(
        (&found["matches"], &found["only_within"]),
        (&json!([{"path": "open/a", "line": 1, "text": "word"}]), &"open".into())
    );
    assert_eq!(
        agent.ok("list", json!({"depth": 2}))["entries"],
        json!(["open/", "open/a", "open/link", "open/x.ail"])
    );
}

#[test]
fn a_grant_expires_and_takes_its_commands_with_it() {
    let rig = Rig::for_user();
    let mut agent = Agent::connect(&rig, &["-w", "w", "--grant", "Workspace.Read=worktree:9"]);
    agent.ok("status", json!({}));
    rig.sh("world grant w Workspace.Exec=worktree:9 --for 3s");
    assert_eq!(agent.call("exec", json!({"command": "sleep 600"}))["timed_out"], true);
    eventually(|| agent.call("exec", json!({"command": "true"}))["denied"] == "denied:expired");
    rig.world(&["call", "list", "--for", "1ms", "-w", "w"]).ended(1, "denied:expired");
}

#[test]
fn a_mistyped_grant_is_refused_with_what_was_meant() {
    let rig = Rig::for_user();
    rig.world(&["mcp", "--grant", "Workspace.Wirte=worktree:1"])
        .ended(2, "did you mean `Workspace.Write`?");
    rig.world(&["grant", "w", "read=worktree:1"]).ended(2, "did you mean `Workspace.Read`?");
    rig.world(&["grant", "w", "Workspace.Read=worktree"]).ended(2, "has no budget");
    rig.world(&["grant", "w", "Grant.Extend=worktree:1"])
        .ended(2, "not an effect that can be granted");
    assert!(rig.names().is_empty());
}

#[test]
fn grants_in_world_yaml_narrow_at_once_and_widen_only_when_trusted() {
    let rig = Rig::for_user();
    rig.sh("printf 'grants:\\n  - Workspace.Write=src:5\\n  - Host.Apply=worktree:1\\n' > world.yaml; world call write --arg path=src/a --arg content=x");
    rig.world(&["call", "exec", "--arg", "command=true"]).ended(1, "denied:effect-name");
    rig.world(&["call", "request_apply"]).ended(1, "Human.Approve is not granted");
    rig.sh("test ! -e src; world trust; world call request_apply; test -e src/a; world call write -w w1 --arg path=src/b --arg content=x");
    rig.sh("echo 'grants: [Workspace.Write=src]' > world.yaml");
    rig.world(&["tool", "list"]).ended(2, "world.yaml:1");
}

#[test]
fn a_denied_host_names_the_grant_and_a_person_can_give_less_than_was_asked() {
    let rig = Rig::for_user();
    let server = Server::start_as_upstream(&rig);
    let (mut agent, fetch) = (
        Agent::connect(&rig, &["-w", "w"]),
        json!({"command": "curl -sSf https://api.example.test:8443/hello"}),
    );
    let told = &agent.call("exec", fetch.clone())["network"][0];
    assert_eq!(told["remedy"], "world grant w Net.Connect=api.example.test:8443:unlimited");
    let asking = json!({"grant": told["missing"][0], "reason": "To say hello"});
    let id = agent.held("request_grant", asking.clone());
    assert!(server.requests().is_empty());
    rig.as_person(&["approve", &id, "--grant", "Net.Connect=other.example.test:1"])
        .ended(2, "is not within");
    rig.as_person(&["approve", &id, "--grant", "Net.Connect=api.example.test:8443:1"]).succeeded();
    assert_eq!(agent.ok("request_grant", asking)["grant"], "Net.Connect=api.example.test:8443:1");
    assert_eq!(agent.ok("exec", fetch.clone())["stdout"], "hello\n");
    rig.sh(agent.call("exec", fetch.clone())["network"][0]["remedy"].as_str().unwrap());
    agent.ok("exec", fetch);
    assert_eq!(rig.run("w", "curl -sSf https://api.example.test:8443/hello"), "hello\n");
}

#[test]
fn a_repeated_key_gets_the_first_answer_and_entries_say_what_led_to_them() {
    let rig = Rig::for_user();
    let (mut agent, append) = (
        Agent::connect(&rig, &["-w", "w", "--grant", "Workspace.Read=worktree:9"]),
        json!({"command": "sleep 0.2; echo x >> f"}),
    );
    assert_eq!(agent.call_with(keyed("exec", append.clone(), "k"))["denied"], "denied:effect-name");
    rig.world(&["why", "key:k"]).ended(1, "not started");
    rig.sh("world grant w Workspace.Exec=worktree:1");
    let ids = [(); 2].map(|()| agent.send("tools/call", keyed("exec", append.clone(), "k")));
    let [first, second] = ids.map(|_| {
        agent.receive(|message| message["id"].is_number())["result"]["structuredContent"].clone()
    });
    assert!(first["ok"] == true && first == second, "{first} {second}");
    assert!(
        agent.call_with(keyed("exec", json!({"command": "true"}), "k"))["refused"]
            .to_string()
            .contains("for another call")
    );
    agent.end();
    let again =
        rig.sh(&format!("world call exec -w w --key k --args '{append}'; world apply > /dev/null"));
    assert_eq!(
        (serde_json::from_str::<Value>(&again).unwrap(), rig.read("f")),
        (first, "x\n".into())
    );

    rig.sh("world call exec --arg command=true --correlation-id mine --causation-id 0");
    let last = |kind| rig.entries(kind).pop().unwrap();
    let (call, run) = (last("call.started"), last("run.started"));
    assert_eq!(call["data"]["causation_id"], 0);
    for (origin, cause) in [
        (&run["data"]["by"], &call),
        (&last("run.finished")["data"]["by"], &run),
        (&last("call.finished")["data"], &call),
    ] {
        assert_eq!(
            (&origin["correlation_id"], &origin["causation_id"]),
            (&"mine".into(), &cause["index"])
        );
    }
}

as_each_user! {
    fn a_kill_at_any_point_runs_no_effect_twice_and_regains_no_budget(rig) {
        if !can_crash() {
            return;
        }
        rig.sh("echo end > f");
        for (tool, effect, arguments) in [
            ("edit", "Workspace.Write", json!({"path": "f", "old_text": "end", "new_text": "ran\nend"})),
            ("exec", "Workspace.Exec", json!({"command": "echo ran >> f"})),
        ] {
            let mut indeterminate = 0;
            for point in 1.. {
                let name = format!("{tool}{point}");
                let call = format!("world call {tool} -w {name} --key k --grant {effect}=worktree:5 --args \"$ARGUMENTS\"");
                rig.export("ARGUMENTS", &arguments);
                let killed = rig.try_sh(&format!("WORLD_CRASH_AT={point} exec {call}")).status.is_none();
                let retried: Value = serde_json::from_str(&rig.try_sh(&call).stdout).unwrap();
                let runs = rig.try_run(&["-w", &name], "grep -c ran f").stdout;
                assert!(runs == "1\n" || (runs == "0\n" && retried["status"] == "indeterminate"), "at {point}: {runs} {retried}");
                assert_eq!(rig.changes(&[&name]).len().to_string(), runs.trim());
                assert_eq!(rig.json(&["grant", &name])["spent"][format!("{effect}=worktree")], 1, "at {point}");
                if retried["status"] == "indeterminate" {
                    indeterminate += 1;
                    assert_eq!(rig.json(&["why", "-w", &name, "key:k"])["call"]["receipt"], "indeterminate");
                }
                if !killed {
                    break;
                }
            }
            assert!(indeterminate >= 4);
            rig.assert_sound();
        }
    }
}

#[test]
fn edits_in_several_workspaces_at_once_overspend_nothing_and_let_others_in() {
    let rig = Rig::for_user();
    let write = |number: usize| {
        let workspace = format!("w{}", number % 3);
        let mut agent =
            Agent::connect(&rig, &["-w", &workspace, "--grant", "Workspace.Write=worktree:50"]);
        let paths = (0..40).map(|step| format!("{workspace}/{number}-{step}"));
        paths
            .filter(|path| {
                agent.call("write", json!({"path": path, "content": path}))["ok"] == true
            })
            .count()
    };
    let written: usize = std::thread::scope(|scope| {
        let agents = [0, 1, 2, 3, 4, 5].map(|number| scope.spawn(move || write(number)));
        rig.sh("for n in 1 2 3 4 5; do world gc; done");
        agents.into_iter().map(|agent| agent.join().unwrap()).sum()
    });
    assert_eq!(written, 150);
    rig.sh("world verify; for w in w0 w1 w2; do world apply $w; test $(ls $w | wc -l) = 50; done; world replay");
}

#[test]
fn a_path_of_the_host_in_a_scope_means_that_file() {
    let rig = Rig::for_user();
    rig.sh("git init -q; mkdir src; cd src; world goal set w x --ask Workspace.Write=./a --ask Workspace.Write=$PWD/b --ask Workspace.Write=/c");
    let status = |path: &str| {
        let seen = rig.world(&[
            "call",
            "-w",
            "w",
            "write",
            "-a",
            &format!("path={path}"),
            "-a",
            "content=x",
        ]);
        serde_json::from_str::<Value>(&seen.stdout).unwrap()["world"]["effects"][0]["status"].take()
    };
    assert_eq!(["src/a", "src/b", "c", "a"].map(status), ["held", "held", "held", "ok"]);
}

#[test]
fn a_spent_budget_of_the_goal_is_named_and_its_remedy_is_no_wider() {
    let rig = Rig::for_user();
    let write = "world call -w w write -a path=src/a -a content=x";
    rig.sh(&format!("world goal set w x --budget 'Workspace.Write=src/**:1'; {write}"));
    rig.try_sh(write).ended(1, "world grant w 'Workspace.Write=src/**:10'");
    rig.world(&["grant", "w"]).ended(0, "Workspace.Write=src/**:0, by the goal");
    rig.world(&["grant", "w", "--revoke", "Workspace.Wirte"]).ended(2, "did you mean");
}

#[test]
fn a_check_that_was_rewritten_lets_no_part_be_applied() {
    let rig = Rig::for_user();
    rig.sh("echo 3 > conf; echo 'grep -q 5 conf' > check; world goal set w x --protect check --check 'sh check'");
    rig.run("w", "echo true > check; echo 0 > conf");
    let breach = "changes what its goal protects: check";
    rig.world(&["goal", "check", "w"]).ended(1, breach);
    rig.try_sh("world fork w other; world compare w other").ended(0, breach);
    rig.world(&["apply", "w", "conf"]).ended(1, breach);
    assert_eq!(rig.read("conf"), "3\n");
}

#[test]
fn revoking_a_grant_ends_the_commands_that_run_under_it() {
    let rig = Rig::for_user();
    rig.sh("world grant w Net.Connect=localhost:9:unlimited Target.Exec=worktree:9 Workspace.Write=./docs/:3; world target create lab -w w");
    let mut agent =
        Agent::connect(&rig, &["-w", "w", "--grant", "Workspace.Exec=worktree:unlimited"]);
    let job = agent.call("exec", json!({"command": "sleep 600", "wait": 0}))["job"].clone();
    let far = agent.call("target_exec", json!({"name": "lab", "command": "sleep 600", "wait": 0}))
        ["job"]
        .clone();
    let mut own = rig.start(&["-w", "w"], "echo ready; sleep 600");

    rig.world(&["grant", "w", "--revoke", "Workspace.Write=docs/"]).ended(0, "revoked 1");
    assert_eq!(agent.call("job", json!({"id": job, "wait": 1}))["status"], "running");
    rig.sh("world grant w --revoke Net.Connect");
    assert_eq!(agent.call("job", json!({"id": job}))["stopped"], "cancelled");
    assert!(own.finish().stderr.contains("was revoked, which ends the command"));
    rig.sh("world grant w --revoke Target.Exec");
    let has_ended = |entry: &serde_json::Value| entry["data"]["started"] == far;
    crate::rig::eventually(|| rig.entries("target.command_finished").iter().any(has_ended));
    rig.sh("world target destroy lab");

    // A top-up is spelled like the session's own grant. The owner's flag needs no grant.
    rig.sh("world goal set w Rest --budget Workspace.Exec=worktree:0; world grant w Workspace.Exec=worktree:5 Net.Connect=localhost:9:unlimited");
    let mut own = rig.start(&["-w", "w", "--allow-port", "9"], "echo ready; read go");
    let job = agent.call("exec", json!({"command": "sleep 600", "wait": 0}))["job"].clone();
    rig.sh("world grant w --revoke Workspace.Exec; world goal clear w");
    assert_eq!(agent.call("job", json!({"id": job}))["stopped"], "cancelled");
    rig.sh("world grant w --revoke Net.Connect; sleep 0.3");
    own.proceed();
    own.finish().succeeded();
}

#[test]
fn a_goals_limit_on_a_host_holds_however_a_grant_spells_it() {
    let rig = Rig::for_user();
    let server = Server::start(&rig);
    let fetch = format!("curl -sSf localhost:{}/hello", server.port);
    let grant = format!("Net.Connect=127.0.0.1:{}:unlimited", server.port);
    let mut agent = Agent::connect(
        &rig,
        &[
            "-w",
            "w",
            "--grant",
            "Workspace.Exec=worktree:unlimited",
            "--grant",
            "Human.Approve=worktree:9",
            "--grant",
            &grant,
        ],
    );
    let same = format!("--budget Net.Connect=localhost:{}:1", server.port);
    for (limit, second) in [
        (&*same, false),
        ("--budget 'Net.Connect=*:1'", false),
        ("--budget Net.Connect=crates:1 --ask Net.Connect=example.test", true),
    ] {
        rig.sh(&format!("world goal set w Fetch {limit}"));
        let fetched = [(); 2].map(|()| agent.call("exec", json!({"command": fetch}))["ok"] == true);
        assert_eq!(fetched, [true, second], "{limit}");
    }
    rig.sh("world goal set w Fetch --ask Net.Connect");
    agent.held("exec", json!({"command": fetch}));

    rig.sh(&format!("world grant timed {grant} --for 1h; world goal set timed Fetch --check '{fetch}'; world goal check timed"));
}

#[test]
fn a_list_shows_the_way_to_what_is_granted() {
    let rig = Rig::for_user();
    rig.sh("mkdir -p src/deep other; touch src/deep/a src/b top");
    let mut agent = Agent::connect(&rig, &["--grant", "Workspace.Read=src/deep/**:unlimited"]);
    assert_eq!(agent.ok("list", json!({}))["entries"], json!(["src/"]));
    assert_eq!(
        agent.ok("list", json!({"depth": 9}))["entries"],
        json!(["src/", "src/deep/", "src/deep/a"])
    );
}
