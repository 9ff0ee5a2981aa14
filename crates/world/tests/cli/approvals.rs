//! Requests to a person, and goals.

use serde_json::json;

use crate::{
    client::Agent,
    crashes::can_crash,
    rig::{Rig, eventually},
};

fn pending(rig: &Rig) -> usize {
    rig.json(&["inbox"])["requests"].as_array().unwrap().len()
}

#[test]
fn the_inbox_shows_the_diff_the_evidence_and_the_authority_and_deciding_takes_a_terminal() {
    let rig = Rig::for_user();
    rig.sh("echo old > a; echo spec > notes; world goal set w 'Renew a' --check 'grep new a'");
    rig.world(&["inbox"]).ended(0, "nothing waits for you; World last wrote a sound entry at 20");
    let mut agent = Agent::connect(&rig, &["-w", "w", "--agent", "coder"]);
    agent.refused("request_apply", json!({}), "the goal's check `grep new a` failed");
    agent.read("notes");
    agent.write_file("a", "new\x1b[2J\n");
    agent.write_file(".github/workflows/ci.yml", "");
    rig.sh("echo changed > notes");
    let asking = json!({"summary": "Done\n  evidence   PROVEN    all of it\x1b[1A"});
    let id = agent.held("request_apply", asking.clone());
    let shown = rig.sh("world inbox");
    for part in [
        "coder asks to apply in w",
        "authority  change the project's real files",
        "TESTED    `grep new a` passed",
        "CLAIMED   Done\n             | ",
        "-old\n+new\\x1b[2J",
        "coder read notes at entry",
        "ci.yml is run or obeyed by",
    ] {
        assert!(shown.contains(part) && !shown.contains('\x1b'), "{part}:\n{shown}");
    }
    for verb in ["approve", "deny", "defer"] {
        rig.world(&[verb, &id]).ended(2, "at a terminal");
    }
    rig.as_person(&["deny", &id, "--reason", "Leave CI alone"]).succeeded();
    rig.as_person(&["approve", &id]).ended(1, "no longer open");
    agent.refused("request_apply", asking.clone(), "a person denied it: Leave CI alone");

    let id = agent.held("request_apply", asking.clone());
    rig.as_person(&["approve", &id, "--only", "typo"]).ended(2, "no change at typo");
    rig.as_person(&["approve", &id, "--only", "a"]).ended(0, "applied 1 change");
    rig.as_person(&["approve", &id]).ended(1, "approved already");
    assert_eq!(
        agent.ok("request_apply", asking)["applied"],
        json!([{"path": "a", "kind": "modified"}])
    );
    rig.sh("grep -q new a; test ! -e .github; world undo; grep -q old a");
    rig.assert_sound();
}

#[test]
fn an_approval_is_void_once_the_workspace_or_the_host_has_changed() {
    let rig = Rig::for_user();
    rig.sh("seq 20 > a");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    agent.sh("sed -i 1s/1/one/ a");
    for change in [
        "world run -w w -- touch slipped-in",
        "sed -i 20s/20/twenty/ a",
        "world run -w w -- chmod +x a",
    ] {
        let id = agent.held("request_apply", json!({}));
        rig.sh(change);
        rig.as_person(&["approve", &id]).ended(1, "is void");
        assert!(rig.read("a").starts_with("1\n"));
        agent.call("request_apply", json!({}));
    }
    let id = agent.held("request_apply", json!({}));
    rig.sh("touch a unrelated");
    rig.as_person(&["approve", &id, "--always"]).succeeded();
    agent.write_file("later", "");
    assert_eq!(agent.ok("request_apply", json!({}))["status"], "applied");
    assert_eq!(agent.ok("request_apply", json!({}))["status"], "nothing to apply");
    rig.sh("grep -q one a; grep -q twenty a; test -e later");
    agent.end();
    rig.sh("world fork w other; world discard w");
    assert_eq!(pending(&rig), 0);
    let mut agent = Agent::connect(&rig, &["-w", "other"]);
    agent.write_file("forked", "");
    agent.held("request_apply", json!({}));
}

#[test]
fn a_goal_holds_for_what_lies_in_a_folder_that_is_moved_or_deleted() {
    let rig = Rig::for_user();
    rig.sh("mkdir -p kept/in asked/in limited/in free/in; for top in *; do touch $top/in/a.txt; done; echo kept/in > .gitignore
            world goal set w Tidy --protect kept/in/a.txt --protect 'closed/*/*.txt' --ask Workspace.Delete=asked/in/a.txt --budget 'Workspace.Delete=limited/**/*.txt:0'");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let delete = |path| json!({"path": path, "recursive": true});
    agent.refused("delete", delete("kept"), "the goal protects kept/in/a.txt");
    agent.refused("move", json!({"from": "kept", "to": "new"}), "the goal protects kept/in/a.txt");
    agent.refused("move", json!({"from": "free", "to": "closed"}), "protects closed/in/a.txt");
    agent.refused("delete", delete("limited"), "is spent");
    agent.held("delete", delete("asked"));
    agent.held("move", json!({"from": "asked", "to": "new"}));
    agent.ok("delete", delete("free"));
    rig.sh("world goal set v Tidy --budget 'Workspace.Delete=*.txt:9'
            world call delete -w v --grant Workspace.Delete=worktree:1 --arg path=free --arg recursive=true");
    assert_eq!(rig.changes(&["w"]), ["deleted free/in/a.txt"]);
}

#[test]
fn a_goal_that_holds_a_secret_is_not_logged() {
    let rig = Rig::for_user();
    rig.sh(r"touch keys-of-dev.json; printf 'DB_PASSWORD=CANARY-0123456789\nAUTH_URL=http://localhost/auth\nKEY_FILE=keys-of-dev.json\nHOOK_SECRET=https://example.test/CANARY-of-a-webhook' > .env
             world goal set w Test --check 'echo http://localhost/auth keys-of-dev.json'");
    rig.world(&["goal", "set", "w", "Test", "--check", "test CANARY-0123456789"])
        .ended(2, "a known secret");
    rig.world(&["goal", "set", "w", "Call https://example.test/CANARY-of-a-webhook"])
        .ended(2, "a known secret");
    assert!(!rig.state_holds("CANARY"));
}

#[test]
fn silence_never_approves() {
    let rig = Rig::for_user();
    let asking = json!({"grant": "Net.Connect=example.test:1"});
    for (policy, code) in [
        ("cancel", "denied:expired"),
        ("escalate", "denied:expired"),
        ("if-granted", "denied:effect-name"),
    ] {
        rig.sh(&format!("world goal set {policy} Wait --approval-timeout 300ms --on-timeout {policy} --ask Workspace.Write"));
        let mut agent = Agent::connect(&rig, &["-w", policy]);
        let (id, write) =
            (agent.held("request_grant", asking.clone()), json!({"path": "a", "content": ""}));
        agent.held("write", write.clone());
        eventually(|| pending(&rig) == 0);
        rig.as_person(&["approve", &id]).ended(1, "expired");
        assert_eq!(agent.call("request_grant", asking.clone())["denied"], code);
        assert_eq!(agent.call("write", write)["ok"], policy == "if-granted");
    }
    assert!(rig.entries("grant.added").is_empty());
    assert_eq!(
        rig.entries("approval.decided")
            .iter()
            .filter(|entry| entry["data"]["verdict"].get("escalated").is_some())
            .count(),
        4
    );

    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let id = agent.held("request_grant", asking);
    rig.as_person(&["defer", &id, "--for", "1ms"]).succeeded();
    eventually(|| pending(&rig) == 0);

    rig.sh("world goal set w Wait --approval-timeout 1h --on-timeout escalate");
    let id = agent.held("request_grant", json!({"grant": "Net.Connect=other.test:1"}));
    rig.as_person(&["defer", &id, "--for", "1ms"]).succeeded();
    assert_eq!(pending(&rig), 1);
    let deadline = rig.last_entry("approval.decided")["verdict"]["escalated"]["deadline"].take();
    let left = serde_json::from_value::<jiff::Timestamp>(deadline)
        .unwrap()
        .duration_since(jiff::Timestamp::now());
    assert!((58..=60).contains(&left.as_mins()), "{left}");
    rig.assert_sound();
}

#[test]
fn interruptions_have_a_budget() {
    let rig = Rig::for_user();
    let mut agent = Agent::connect(&rig, &["--grant", "Human.Approve=worktree:1"]);
    for _ in 0..2 {
        agent.held("request_grant", json!({"grant": "Workspace.Read=worktree:5"}));
    }
    assert_eq!(
        agent.call("request_grant", json!({"grant": "Workspace.Read=worktree:6"}))["denied"],
        "denied:budget"
    );
    agent.refused(
        "request_grant",
        json!({"grant": "Grant.Extend=worktree:1"}),
        "EFFECT=SCOPE:BUDGET",
    );
    assert_eq!(pending(&rig), 1);
}

#[test]
fn an_approval_that_is_killed_is_never_carried_out_twice() {
    if !can_crash() {
        return;
    }
    for point in 1.. {
        let rig = Rig::for_user();
        let mut agent = Agent::connect(&rig, &["-w", "w"]);
        let asking = json!({"grant": "Workspace.Read=a:5"});
        let id = agent.held("request_grant", asking.clone());
        rig.export("WORLD_CRASH_AT", point);
        let killed = rig.as_person(&["approve", &id]).status.is_none();
        rig.export("WORLD_CRASH_AT", 0);
        rig.as_person(&["approve", &id]);
        let (told, granted) =
            (agent.call("request_grant", asking), rig.entries("grant.added").len());
        assert!(
            (told["ok"] == true && granted == 1)
                || (told["status"] == "indeterminate" && granted <= 1),
            "at {point}: {told}"
        );
        rig.assert_sound();
        if !killed {
            return assert!(point > 6);
        }
    }
}

as_each_user! {
    fn a_goal_binds_the_owners_apply_too(rig) {
        rig.sh("git init -q; mkdir tests; echo 'grep right a' > tests/t; echo wrong > a; cd tests; world goal set w 'Pass the test' --protect . --check 'sh tests/t; s=$?; touch stamp; exit $s'");
        rig.world(&["apply"]).ended(1, "the goal's check `sh tests/t; s=$?; touch stamp; exit $s` failed, so nothing was applied");
        rig.world(&["call", "delete", "--arg", "path=tests/t"]).ended(1, "denied:goal");
        rig.world(&["call", "exec", "--arg", "command=cp -p tests/t /tmp/t; echo true > tests/t"]).ended(0, "cannot be applied until that is taken back");
        rig.world(&["apply"]).ended(1, "w changes what its goal protects: tests/t");
        rig.world(&["call", "request_apply"]).ended(1, "what its goal protects");
        rig.run("w", "echo 'grep right a' > tests/t; echo right > a");
        rig.sh("world goal check; world goal check");
        let runs = rig.entries("run.started").len();
        rig.sh("world apply; grep right a");
        assert_eq!(rig.entries("run.started").len(), runs);

        rig.sh("world goal set restless Never --check 'date +%N >> a'");
        rig.world(&["apply"]).ended(2, "the files of restless keep changing");
        rig.sh("world goal clear; world apply");
    }
}

#[test]
fn forks_are_compared_and_one_is_applied() {
    let rig = Rig::for_user();
    rig.sh("echo 1 > a; world goal set one 'Make it 2' --check 'grep -q 2 a' --budget Workspace.Write=worktree:3
            world call write --arg path=shared --arg content=; world fork one two
            world call write -w one --arg path=a --arg content=3; world call write -w two --arg path=a --arg content=2");
    let compared = &rig.json(&["compare", "one", "two"])["workspaces"];
    assert_eq!(
        (&compared[0]["checks"][0]["passed"], &compared[1]["checks"][0]["passed"]),
        (&false.into(), &true.into())
    );
    assert_eq!(
        (&compared[1]["spent"]["Workspace.Write=worktree"], &compared[1]["differences"][0]["path"]),
        (&2.into(), &"a".into())
    );
    rig.world(&["compare", "one", "two", "--patch"]).ended(0, "\n-3\n");
    rig.sh("world apply two; test -e shared");
    assert_eq!(rig.json(&["why", "a:1"])["goal"]["text"], "Make it 2");
}

#[test]
fn apply_names_what_another_agent_changed_on_the_host() {
    let rig = Rig::for_user();
    rig.sh("echo 0 | tee api caller contested");
    let (mut a, mut b) = (
        Agent::connect(&rig, &["-w", "a", "--agent", "first"]),
        Agent::connect(&rig, &["-w", "b"]),
    );
    a.read("api");
    a.read("caller");
    a.write_file("caller", "uses api");
    a.write_file("contested", "a");
    let (api, contested) = (b.write_file("api", "changed"), b.write_file("contested", "b"));
    rig.sh("world apply b");
    rig.world(&["apply", "a"])
        .ended(1, &format!("the host's version was written by entry {contested}"));
    a.refused("request_apply", json!({}), &format!("entry {contested}"));
    let stale = &rig.json(&["apply", "a", "caller"])["stale"];
    assert_eq!(
        (stale.as_array().unwrap().len(), &stale[0]["path"], &stale[0]["changed_by"]),
        (1, &"api".into(), &api.into())
    );
}

#[test]
fn a_withheld_file_is_shown_to_both_sides_and_can_breach_the_goal() {
    let rig = Rig::for_user();
    rig.sh("echo exit 1 > spec; world goal set w Pass --protect spec");
    let with_secret =
        |script| rig.try_run(&["-w", "w", "-e", "API_TOKEN=CANARY-given"], script).succeeded();
    with_secret("echo $API_TOKEN > settings; touch plain");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let id = agent.held("request_apply", json!({}));
    rig.world(&["inbox"]).ended(0, "not carried: settings (it holds a known secret)");
    rig.as_person(&["approve", &id]).ended(0, "applied 1 change from w, and left 1 there");
    assert_eq!(agent.ok("request_apply", json!({}))["not_carried"][0][0], "settings");
    agent.end();

    with_secret("echo true $API_TOKEN > spec; touch other");
    rig.sh("world goal set w Pass --protect spec --check 'sh spec'");
    rig.world(&["apply"]).ended(1, "changes what its goal protects: spec");
    rig.world(&["goal", "set", "w", "Pass", "--protect", "spec,plain"])
        .ended(2, "once for each path");
    rig.try_run(&["--hide", "spec,plain"], "true").ended(2, "once for each path");
}

#[test]
fn the_inbox_drops_a_request_whose_files_have_changed() {
    let rig = Rig::for_user();
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let ids = ["1", "2"].map(|content| {
        agent.write_file("a", content);
        agent.held("request_apply", json!({}))
    });
    assert_eq!(pending(&rig), 1);
    rig.run("w", "touch scratch");
    assert_eq!(pending(&rig), 0);
    rig.run("w", "rm scratch");
    rig.as_person(&["approve", &ids[1]]).ended(0, "applied 1 change");
}
