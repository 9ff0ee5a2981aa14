//! `world mcp` as clients meet it.

use serde_json::{Value, json};

use crate::{
    client::{Agent, Client, MODERN, REVISIONS},
    rig::{Rig, eventually},
    toolchains::copy_in,
};

pub const READING_TOOLS: [&str; 10] = [
    "read",
    "list",
    "search",
    "diff",
    "why",
    "status",
    "explore",
    "scenario_run",
    "genome_challenge",
    "check_repair",
];

#[test]
fn both_official_clients_work_at_every_revision() {
    let rig = Rig::for_self();
    rig.sh("echo hello > a");
    for client in
        [Client::Python, Client::TypeScript].into_iter().filter(|client| client.is_installed())
    {
        for revision in REVISIONS {
            let mut agent = client.connect(&rig, revision, &["-w", "w"]);
            assert!(agent.tools().contains(&"request_apply".into()));
            assert_eq!(agent.read("a"), "hello\n");
            agent.refused("read", json!({"path": "b"}), "there is no b");
            agent.end();
        }
    }
}

#[test]
fn a_modern_probe_may_be_followed_by_a_handshake_and_each_request_chooses_its_era() {
    let rig = Rig::for_user();
    let meta = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}});
    for lists_first in [false, true] {
        let mut agent = Agent::spawn(&rig, &["mcp"]);
        assert_eq!(
            agent.request("server/discover", meta.clone())["supportedVersions"]
                .as_array()
                .unwrap()
                .len(),
            REVISIONS.len()
        );
        if lists_first {
            assert_eq!(agent.request("tools/list", meta.clone())["resultType"], "complete");
        }
        let mut agent = agent.initialized();
        assert_eq!(agent.request("tools/list", json!({})).get("resultType"), None);
        let modern = agent.request("tools/list", meta.clone());
        assert_eq!(
            (&modern["resultType"], &modern["cacheScope"]),
            (&"complete".into(), &"private".into())
        );
        agent.end();
    }
    assert!(rig.names().is_empty());
}

with_each_client! {
    fn names_and_schemas_suit_every_client_and_only_granted_tools_are_listed(rig, connect) {
        let listed = connect(&[]).request("tools/list", json!({}));
        for tool in listed["tools"].as_array().unwrap() {
            let (name, schema) = (tool["name"].as_str().unwrap(), tool["inputSchema"].as_object().unwrap());
            assert!(name.len() <= 32 && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')), "{name}");
            assert!(schema["type"] == "object" && schema.keys().all(|key| ["type", "properties", "required", "additionalProperties"].contains(&&**key)));
            assert!(schema["properties"].as_object().unwrap().values().all(|property| property["type"].is_string()));
            assert_eq!(tool.get("outputSchema"), None);
        }
        let mut reader = connect(&["--grant", "Workspace.Read=worktree:0"]);
        assert_eq!(reader.tools(), READING_TOOLS);
        let denied = reader.refused("write", json!({"path": "a b", "content": ""}), "Workspace.Write is not granted");
        rig.sh(denied["remedy"].as_str().unwrap());
        reader.write_file("a b", "");
    }

    fn a_scripted_client_fixes_a_failing_test_in_a_real_repository(rig, connect) {
        if !copy_in(rig, "python", ".") {
            return;
        }
        let (test, file) = ("python3 -B -m unittest tests.test_recipes.TailTests tests.test_recipes.TakeTests", "more_itertools/recipes.py");
        let (right, wrong) = ("return list(islice(iterable, n))", "return list(islice(iterable, n + 1))");
        let original = rig.read(file);
        rig.sh(&format!("sed -i 's/{right}/{wrong}/' {file}; git init -q; git add -A; git -c user.name=t -c user.email=t@example.test commit -qm Start
            world goal set fix 'Make the tests pass' --protect tests/ --check '{test}'"));
        let mut agent = connect(&["-w", "fix"]);
        assert!(agent.call("exec", json!({"command": test}))["stderr"].as_str().unwrap().contains("FAIL: test_simple_take"));
        let found = &agent.ok("search", json!({"pattern": "^def take\\(", "regex": true, "include": "*.py"}))["matches"][0];
        assert!(agent.ok("read", json!({"path": found["path"], "offset": found["line"], "limit": 20}))["content"].as_str().unwrap().contains(wrong));
        agent.ok("edit", json!({"path": file, "old_text": wrong, "new_text": right}));
        assert_eq!(agent.ok("diff", json!({}))["changes"], json!([{"path": file, "kind": "modified"}]));
        let id = agent.held("request_apply", json!({"summary": "`take` took one too many"}));
        assert_ne!(rig.read(file), original);
        rig.as_person(&["approve", &id]).succeeded();
        assert_eq!(agent.ok("request_apply", json!({"summary": "`take` took one too many"}))["status"], "applied");
        assert_eq!(rig.read(file), original);
        rig.assert_sound();
    }

    fn fifty_commands_ask_nothing(rig, connect) {
        rig.sh("printf 'out: in\\n\\tcp in out\\n' > Makefile; git init -q");
        let mut agent = connect(&[]);
        for round in 0..25 {
            agent.sh(&format!("echo {round} | tee in | wc -l && git add -A"));
            assert_eq!(agent.sh("rm -f out; make -s && cat out"), format!("{round}\n"));
        }
        assert!(rig.entries("approval.requested").is_empty());
    }

    fn a_stale_write_is_refused_and_names_the_entry(rig, connect) {
        rig.sh("echo 0 > shared");
        let (mut a, mut b) = (connect(&["-w", "w"]), connect(&["-w", "w", "--agent", "b"]));
        a.read("shared");
        let entry = b.write_file("shared", "1\n");
        a.refused("write", json!({"path": "shared", "content": "old"}), &format!("entry {entry} (`write` by b)"));
        a.ok("edit", json!({"path": "shared", "old_text": "1", "new_text": "2"}));
        a.refused("write", json!({"path": "./shared", "content": "old"}), "since you last read it");
        assert_eq!(a.read("shared"), "2\n");
        a.write_file("shared", "3\n");
        a.write_file("shared", "4\n");
        b.sh("echo 5 > shared");
        a.refused("write", json!({"path": "shared", "content": "old"}), "(a command of b)");
    }

    fn an_edit_keeps_every_other_byte(rig, connect) {
        let files = [("cp1252", r"caf\351\nOLD\n\223x\224\n"), ("bom", r"\357\273\277a\nOLD\n"), ("crlf", r"a\r\nOLD\r\nb\n\r\n"), ("open", r"a\nOLD\nb")];
        files.iter().for_each(|(name, text)| drop(rig.sh(&format!("printf '{text}' > {name}; chmod 751 {name}; sed s/OLD/new/ {name} > $TOP/{name}"))));
        let mut agent = connect(&[]);
        for (name, _) in files {
            agent.ok("edit", json!({"path": name, "old_text": "\nOLD\n", "new_text": "\nnew\n"}));
        }
        let lossy = agent.read("cp1252");
        agent.refused("write", json!({"path": "cp1252", "content": lossy}), "is not UTF-8");
        rig.sh("world apply; for f in *; do cmp $f $TOP/$f; test $(stat -c %a $f) = 751; done");
    }

    fn a_long_command_returns_a_handle_and_huge_output_is_paged(rig, connect) {
        let mut agent = connect(&["-w", "w"]);
        let started = agent.call("exec", json!({"command": "echo early; until test -e go; do sleep 0.01; done; seq 100000; seq 9999 >&2; exit 3", "wait": 0}));
        let id = &started["job"];
        assert_eq!((&started["status"], started.get("exit_code")), (&"running".into(), None));
        eventually(|| agent.call("job", json!({"id": id, "wait": 0}))["stdout"] == "early\n");
        agent.write_file("go", "");
        let result = agent.request("tools/call", json!({"name": "job", "arguments": {"id": id}}));
        assert!(result.to_string().len() < 10_000 && result["content"][0]["text"].as_str().unwrap().starts_with(r#"{"exit_code":3,"#), "{result}");
        let (ended, whole) = (&result["structuredContent"], format!("early\n{}", rig.sh("seq 100000")));
        let omitted = ended["stdout_omitted_bytes"].as_u64().unwrap() as usize;
        let (head, tail) = ended["stdout"].as_str().unwrap().split_once(&format!("\n[{omitted} bytes omitted]\n")).unwrap();
        assert!(whole.starts_with(head) && whole.ends_with(tail) && head.len() + omitted + tail.len() == whole.len());
        agent.end();

        let (mut agent, mut paged, mut next) = (connect(&["-w", "w"]), head.to_owned(), ended["stdout_more"]["offset"].clone());
        while !next.is_null() {
            let page = agent.call("job", json!({"id": id, "offset": next, "max_bytes": 200_000}));
            paged += page["stdout"].as_str().unwrap();
            next = page["next_offset"].clone();
        }
        assert_eq!(paged, whole);
    }

    fn an_approved_request_is_carried_out_and_charged_once_even_across_a_restart(rig, connect) {
        rig.sh("world goal set w Count --ask Workspace.Exec --budget Workspace.Exec=worktree:5");
        let (mut agent, command) = (connect(&["-w", "w"]), json!({"command": "echo ran >> /tmp/count; cat /tmp/count"}));
        let id = agent.held("exec", command.clone());
        assert_eq!(agent.held("exec", command.clone()), id);
        agent.end();
        assert!(rig.sh("world inbox").contains("echo ran >> /tmp/count"));
        rig.as_person(&["approve", &id]).succeeded();

        let mut agent = connect(&["-w", "w"]);
        assert_ne!(agent.held("exec", json!({"command": "echo other"})), id);
        let ran = agent.ok("exec", command.clone());
        assert_eq!((&ran["stdout"], &ran["world"]["effects"][0]["budget_left"]), (&"ran\n".into(), &4.into()));
        assert_ne!(agent.held("exec", command), id);
        assert_eq!(rig.entries("run.started").len(), 1);
        rig.assert_sound();
    }

    fn why_covers_shell_edits_survives_a_squash_and_sees_edits_outside(rig, connect) {
        rig.sh("git init -q; git config user.name t; git config user.email t@example.test; printf 'one\\ntwo\\n' > f; echo spec > notes; git add -A; git commit -qm Start");
        let mut agent = connect(&["--agent", "coder"]);
        agent.read("notes");
        agent.ok("edit", json!({"path": "f", "old_text": "two", "new_text": "by tool"}));
        agent.sh("git commit -qam Tool; printf 'by shell\\nalso by shell\\n' >> f; git commit -qam Shell");
        agent.end();
        rig.sh("world apply; git commit -qam One; sed -i '1i header' f; sed -i s/also/and/ f; git commit -qam Two; git reset -q --soft HEAD~2; git commit -qm Squashed");
        let why = |line: usize| -> Value { serde_json::from_str(&rig.world(&["why", "--json", &format!("f:{line}")]).stdout).unwrap() };
        assert_eq!((&why(3)["call"]["tool"], &why(3)["call"]["agent"], &why(3)["read"][0]["path"]), (&"edit".into(), &"coder".into(), &"notes".into()));
        assert!(why(4)["call"]["tool"] == "exec" && why(4)["runs"][0]["argv"][2].to_string().contains(">> f"), "{}", why(4));
        for line in ["f:1", "f:2", "f:5"] {
            rig.world(&["why", line]).ended(1, "changed outside World");
        }
    }
}

as_each_user! {
    fn a_gigabyte_of_output_takes_bounded_memory(rig) {
        let mut agent = Agent::connect(rig, &[]);
        let mut ended = agent.call("exec", json!({"command": "head -c 1000000000 /dev/zero; echo failed; exit 2"}));
        while ended["status"] == "running" {
            ended = agent.call("job", json!({"id": ended["job"]}));
        }
        assert!(ended["exit_code"] == 2 && ended["stdout"].as_str().unwrap().ends_with("\0failed\n") && ended.to_string().len() < 5000);
        let gap = agent.call("job", json!({"id": ended["job"], "offset": 500_000_000}));
        assert_eq!(gap["offset"].as_u64().unwrap() - gap["not_kept_bytes"].as_u64().unwrap(), 500_000_000);
        let peak = rig.sh(&format!("awk '/VmHWM/ {{print $2}}' /proc/{}/status", agent.process.child.id()));
        assert!(peak.trim().parse::<u64>().unwrap() < 300 << 10, "{peak} KiB");
    }

    fn a_cancel_an_end_of_input_and_a_deadline_each_end_the_command(rig) {
        let forever = json!({"name": "exec", "arguments": {"command": format!("exec -a {} sleep 600", rig.marker())}});
        let mut agent = Agent::connect(rig, &["-w", "w"]);
        let id = agent.send("tools/call", forever.clone());
        eventually(|| rig.marked_processes() == 1);
        agent.notify("notifications/cancelled", json!({"requestId": id}));
        eventually(|| rig.marked_processes() == 0 && rig.entries("call.finished").len() == 1);
        assert_eq!(agent.call("job", json!({"id": rig.entries("run.started")[0]["index"]}))["stopped"], "cancelled");

        let late = agent.call("exec", json!({"command": "sleep 600", "timeout": 1}));
        assert_eq!((&late["exit_code"], &late["timed_out"]), (&124.into(), &true.into()));
        // Some of these are killed before they have begun.
        for _ in 0..40 {
            let server = agent.call("exec", json!({"command": "sleep 600", "wait": 0}));
            assert_eq!(agent.call("job", json!({"id": server["job"], "kill": true}))["stopped"], "cancelled");
        }

        let terminate: fn(Agent) = |mut agent| {
            agent.process.signal(rustix::process::Signal::TERM);
            agent.process.finish().succeeded();
        };
        for (mut agent, end) in [(agent, terminate), (Agent::connect(rig, &["-w", "w"]), Agent::end)] {
            agent.send("tools/call", forever.clone());
            eventually(|| rig.marked_processes() == 1);
            end(agent);
            assert_eq!(rig.marked_processes(), 0);
            assert_eq!(rig.last_entry("run.finished")["outcome"]["stopped"], "cancelled");
            assert!(rig.last_entry("call.finished")["output"].is_string());
        }
    }

    fn an_agent_inside_a_run_has_the_tools_and_cannot_decide(rig) {
        rig.sh("echo 0 > a");
        let mut agent = Agent::spawn(rig, &["run", "-w", "w", "--", "env", "-i", "/run/world/bin/world", "mcp"]).initialized();
        agent.read("a");
        rig.run("w", "echo 1 > a");
        agent.refused("write", json!({"path": "a", "content": "2"}), "changed by entry");
        assert_eq!(agent.sh("cat a"), "1\n");
        let id = agent.held("request_apply", json!({}));
        for command in [format!("world approve {id}"), "world apply".into(), "world grant w Host.Apply=worktree:1".into()] {
            assert_eq!(agent.call("exec", json!({"command": format!("script -qec '{command}' /dev/null")}))["exit_code"], 2);
        }
        assert_eq!(rig.read("a"), "0\n");
        rig.as_person(&["approve", &id]).succeeded();
        assert_eq!(rig.read("a"), "1\n");
        agent.end();

        let limited = ["--grant", "Workspace.Read=a:1"];
        rig.try_run(&limited, "world call read --arg path=a --arg limit=1; world call read --arg path=a").ended(1, "denied:budget");
        rig.try_run(&limited, "world call read --arg path=a --grant Workspace.Read=a:9").ended(2, "those of its `world run`");
        rig.assert_sound();
    }

    fn a_command_whose_process_was_confined_ahead_of_time_behaves_as_the_first(rig) {
        let mut agent = Agent::connect(rig, &["-w", "w"]);
        let confinement = "grep -E '^(Cap|NoNew|Seccomp|Sig[BI])' /proc/self/status; ulimit -a; ls /proc/self/fd; env | cut -d= -f1 | sort; mkdir -p made";
        let first = agent.sh(confinement);
        assert_eq!(agent.sh(confinement), first);
        assert!(agent.ok("exec", json!({"command": "pwd", "cwd": "made"}))["stdout"].as_str().unwrap().ends_with("/made\n"));
        assert_eq!(agent.call("exec", json!({"command": "true", "cwd": "absent"}))["ok"], false);
        assert_eq!(agent.call("exec", json!({"command": "sleep 600", "timeout": 1}))["timed_out"], true);

        // A joined command finds the waiting process, and ends it.
        let waiting = "for it in /proc/[0-9]*; do grep -qs '^Seccomp:.2' $it/status && ! grep -qs joined $it/cmdline && echo ${it#/proc/}; done; true";
        eventually(|| !rig.run("w", &format!("{waiting} # joined")).is_empty());
        rig.run("w", &format!("kill -9 $({waiting}) # joined"));
        assert_eq!(agent.sh(confinement), first);

        agent.end();
        assert_eq!(rig.json(&["ls"])["workspaces"][0]["live"], false);
        rig.assert_sound();
    }

    fn a_command_that_brings_its_sandbox_down_loses_no_file_and_the_session_goes_on(rig) {
        let mut agent = Agent::connect(rig, &[]);
        agent.write_file("a", "kept");
        assert_eq!(agent.call("exec", json!({"command": "echo also > b; kill -9 $PPID; sleep 5"}))["ok"], false);
        assert_eq!(agent.sh("cat a b"), "keptalso\n");
        assert_eq!(rig.changes(&[]), ["added a", "added b"]);
    }
}

#[test]
fn eight_agents_at_once_lose_no_entry_and_overspend_no_budget() {
    let rig = &Rig::for_user();
    rig.sh("seq 8 | sed 's/.*/<&:0>/' > tally");
    let allowed: usize = std::thread::scope(|scope| {
        let work = |number: usize| {
            let mut agent = Agent::connect(
                rig,
                &[
                    "-w",
                    "w",
                    "--grant",
                    "Workspace.Write=worktree:unlimited",
                    "--grant",
                    "Workspace.Exec=worktree:unlimited",
                    "--grant",
                    "Workspace.Read=worktree:30",
                ],
            );
            let mut allowed = 0;
            for round in 0..10 {
                agent.ok("edit", json!({"path": "tally", "old_text": format!("<{number}:{round}>"), "new_text": format!("<{number}:{}>", round + 1)}));
                agent.sh(&format!("echo {round} > of-{number}"));
                allowed += usize::from(agent.call("read", json!({"path": "tally"}))["ok"] == true);
            }
            agent.end();
            allowed
        };
        (1..=8)
            .map(|number| scope.spawn(move || work(number)))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|agent| agent.join().unwrap())
            .sum()
    });
    assert_eq!(
        (allowed, rig.entries("call.finished").len(), rig.entries("run.finished").len()),
        (30, 240, 80)
    );
    rig.sh("world apply; test $(grep -c :10 tally) = 8; test $(cat of-* | grep -c 9) = 8");
    rig.assert_sound();
}

#[test]
fn a_workspace_that_was_only_read_or_is_all_applied_holds_no_later_agent_to_its_base() {
    let rig = Rig::for_user();
    for text in ["first", "second"] {
        assert!(rig.sh(&format!("echo {text} > a; world call read --arg path=a")).contains(text));
    }
    assert!(rig.names().is_empty());
    let mut agent = Agent::connect(&rig, &[]);
    agent.write_file("b", "");
    rig.world(&["discard"]).ended(2, "still running");
    rig.sh("world apply");
    assert_eq!(agent.read("b"), "");
    agent.end();
    assert!(rig.sh("echo third > a; world call read --arg path=a").contains("third"));
}
