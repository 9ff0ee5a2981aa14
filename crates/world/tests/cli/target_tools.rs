//! An agent's targets, through the broker.

use serde_json::json;

use crate::{
    client::Agent,
    rig::Rig,
    target_rig::{Lab, each},
};

as_each_user! {
    fn an_agent_builds_a_program_tries_it_in_a_target_and_reads_what_it_did(rig) {
        let lab = Lab::new(rig, None);
        lab.sh("echo build > .gitignore; echo 1 > data");
        let mut agent = Agent::connect(&lab, &["-w", "w"]);
        let (_held, port) = crate::rig::closed_port();
        agent.ok("exec", json!({"command": format!("mkdir build; echo 'cat data; /bin/echo found > report; curl -s --noproxy 127.0.0.1 127.0.0.1:{port}; seq 5000 >&2' > build/odd")}));
        assert_eq!(agent.call("target", json!({"action": "create", "name": "t", "inputs": ["data"]}))["state"], "ready");
        assert_eq!(agent.call("target_push", json!({"name": "t", "path": "build/odd", "to": "odd"}))["files"], 1);
        let ran = agent.call("target_exec", json!({"name": "t", "command": "sh odd"}));
        assert_eq!((&ran["exit_code"], &ran["stdout"], &ran["stderr_more"]["tool"]), (&json!(0), &json!("1\n"), &json!("target_exec")));
        let page = agent.call("target_exec", json!({"name": "t", "job": ran["job"], "stream": "stderr", "offset": 4}));
        assert!(page["stderr"].as_str().unwrap().starts_with("3\n4\n"));
        let shown = agent.call("target_show", json!({"name": "t"}));
        assert!(each(&shown["seen"], "argv").contains(&json!(["/bin/echo", "found"])) && each(&shown["seen"], "to").contains(&json!(format!("127.0.0.1:{port}"))));
        assert_eq!(agent.call("target_show", json!({"name": "t", "after": shown["cursor"]}))["seen"], json!([]));

        let server = agent.call("target_exec", json!({"name": "t", "command": "echo up; exec sleep 600", "wait": 0}));
        let follow = json!({"name": "t", "job": server["job"], "wait": 0});
        crate::rig::eventually(|| agent.call("target_exec", follow.clone())["stdout"] == "up\n");
        assert!(agent.call("target", json!({"action": "capture", "name": "t", "capture": "processes"}))["stdout"].to_string().contains("600"));
        assert_eq!(agent.call("target_exec", json!({"name": "t", "job": server["job"], "kill": true}))["exit_code"], 143);

        agent.ok("target", json!({"action": "export", "name": "t", "path": "report", "role": "report"}));
        agent.ok("target_pull", json!({"name": "t", "path": "report"}));
        let stopped = agent.call("target", json!({"action": "stop", "name": "t"}));
        assert_eq!((&stopped["run"]["state"], &stopped["first_changed"]), (&json!("completed"), &json!([{"path": "report", "kind": "added"}])));
        agent.refused("target_exec", json!({"name": "t", "command": "true", "generation": 7}), "stale");
        assert_eq!((lab.changes(&[]), each(&lab.seal()["outputs"], "role")), (vec!["added report".into()], vec![json!("report")]));
        assert!(lab.sh("world why -w w report:1").contains("target_pull"));
        lab.sh("world replay w; world verify");
    }
}

#[test]
fn a_target_gives_an_agent_nothing_that_it_was_not_granted() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.sh(
        "mkdir open; echo 1 > open/a; echo CANARY > closed; world run -w w --hide /etc/passwd true
            world target create theirs -w other; world target create wide -w w --allow-port 9",
    );
    let grants = [
        "Target.Manage=worktree:unlimited",
        "Target.Exec=worktree:unlimited",
        "Workspace.Read=open:unlimited",
        "Workspace.Write=open:unlimited",
    ];
    let mut agent = Agent::connect(
        &lab,
        &[&["-w", "w"], &grants.map(|grant| ["--grant", grant]).concat()[..]].concat(),
    );
    let exec = |name: &str, command: &str| json!({"name": name, "command": command});
    agent.refused(
        "target",
        json!({"action": "create", "name": "t", "inputs": ["."]}),
        "no grant of Workspace.",
    );
    agent.ok("target", json!({"action": "create", "name": "t", "inputs": ["open"]}));
    assert_eq!(agent.call("target_exec", exec("t", "cat /etc/passwd open/a"))["stdout"], "1\n");
    agent.refused("target_push", json!({"name": "t", "path": "closed"}), "no grant of Workspace.");
    agent.refused(
        "target_pull",
        json!({"name": "t", "path": "open/a", "to": "closed"}),
        "no grant of Workspace.",
    );
    agent.refused("target_exec", exec("theirs", "true"), "no target named `theirs`");
    assert_eq!(each(&agent.call("target_show", json!({}))["targets"], "name"), ["t", "wide"]);

    agent.refused("target_exec", exec("wide", "true"), "Target.Borrow is not granted");
    lab.sh("world grant w Target.Borrow=wide:1");
    assert_eq!(agent.call("target_exec", exec("wide", "true"))["exit_code"], 0);
    lab.sh("world target quarantine t");
    agent.refused("target", json!({"action": "reset", "name": "t"}), "only its owner");
}

#[test]
fn an_agent_inside_a_sandbox_has_targets_too() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    let seen = lab.run("w", "world call target -a action=create -a name=t > /dev/null; world call target_exec -a name=t -a 'command=echo $WORLD_TARGET'");
    assert!(seen.contains(r#""t\n""#), "{seen}");
    assert_eq!(lab.seal()["state"], "completed");
}

#[test]
fn a_pull_and_a_templates_inputs_are_held_to_the_goal_and_the_grants() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.sh("mkdir src; echo old > src/a; echo 'targets: {templates: {fed: {inputs: [src]}}}' > world.yaml
            world goal set w Try --ask Workspace.Write=src/a --protect kept/a --budget 'Workspace.Write=free/**:1'");
    let mut agent = Agent::connect(&lab, &["-w", "w"]);
    agent.ok("target", json!({"action": "create", "name": "t"}));
    agent.ok(
        "target_exec",
        json!({"name": "t", "command": "mkdir src; echo new | tee src/a src/b out"}),
    );
    let pull = |to| json!({"name": "t", "path": "src", "to": to});
    agent.held("target_pull", pull("src"));
    agent.refused("target_pull", pull("kept"), "the goal protects kept/a");
    agent.ok("target_pull", pull("free"));
    agent.refused("target_pull", pull("free"), "is spent");

    let grants = ["Target.Exec=worktree:9", "Target.Manage=worktree:9", "Workspace.Write=out/:9"];
    let flags = grants.into_iter().flat_map(|grant| ["--grant", grant]).chain(["-w", "w"]);
    let mut narrow = Agent::connect(&lab, &Vec::from_iter(flags));
    narrow.refused("target_pull", json!({"name": "t", "path": "out"}), "covers the file `out`");
    narrow.refused(
        "target",
        json!({"action": "create", "name": "u", "template": "fed"}),
        "Workspace.Read",
    );
    assert_eq!(lab.changes(&[]), ["added free/a", "added free/b"]);
}
