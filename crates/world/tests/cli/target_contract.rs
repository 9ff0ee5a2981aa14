//! What every driver must do. The cases use only what BusyBox has.

use rustix::process::Signal;
use serde_json::{Value, json};
use world_core::Digest;

use crate::{
    rig::{Rig, Running, eventually},
    server::Server,
    target_rig::{Engine, Lab, each},
};

/// Makes tests of each case for the native driver, and lists the cases for the others.
macro_rules! contract {
    ($(fn $name:ident($lab:ident) $body:block)*) => {
        $(fn $name($lab: &Lab) $body)*

        pub const CASES: &[(&str, fn(&Lab))] = &[$((stringify!($name), $name)),*];

        mod native {
            use super::*;

            as_each_user! {
                $(fn $name(rig) { crate::target_contract::$name(&Lab::new(rig, None)) })*
            }
        }
    };
}

as_each_user! {
    fn docker(rig) {
        let Some(engine) = Engine::start() else { return };
        for (name, case) in CASES {
            println!("case: {name}");
            case(&Lab::new(&rig.sibling(), Some(&engine)));
        }
    }
}

const FOREVER: &str = "echo ready; while :; do sleep 1; done";

#[track_caller]
fn assert_failed_for(lab: &Lab, class: &str) {
    let run = lab.last_run();
    assert_eq!(
        (&run["state"], each(&run["incidents"], "class")),
        (&json!("failed"), vec![json!(class)]),
        "{run}"
    );
    lab.assert_nothing_is_left();
    assert_eq!(lab.seal()["incidents"], run["incidents"]);
}

#[test]
fn a_brief_command_that_passes_a_distant_disk_limit_is_an_incident() {
    let rig = Rig::for_user();
    let lab = &Lab::new(&rig, None);
    lab.create("--disk 1100M");
    lab.exec("true");
    let seen = lab.try_exec("for n in 1 2 3; do fallocate -l 600M fill$n; done");
    assert!(seen.stderr.contains("disk limit of"), "{seen}");
    assert_failed_for(lab, "disk");
}

contract! {
    fn commands_keep_their_streams_and_status_and_share_one_run(lab) {
        lab.create("");
        assert_eq!((lab.names().len(), &lab.show()["runs"]), (1, &json!([])));
        let seen = lab.try_sh("echo in | world target exec t -e A=1 -- sh -c 'cat; echo $A >&2; mkdir d; echo kept > /tmp/k; exit 7'");
        assert_eq!((&*seen.stdout, &*seen.stderr, seen.status), ("in\n", "1\n", Some(7)));
        assert_eq!(lab.target("exec t --cwd d -- sh -c 'cat /tmp/k; pwd'").succeeded(), format!("kept\n{}/d\n", lab.project.display()));
        lab.target("exec t -- absent").ended(127, "`absent` was not found");
        lab.target("exec t --cwd absent -- true").ended(125, "has no folder `absent`");
        lab.target("exec t --timeout 100ms -- sleep 60").ended(124, "timeout incident");
        lab.try_exec("kill -SEGV $$").ended(139, "workload incident");
        let run = lab.seal();
        assert_eq!((&run["state"], each(&run["commands"], "exit_status")), (&json!("completed"), [7, 0, 127, 124, 139].map(Value::from).into()));
        assert_eq!(lab.record(run["commands"][0]["stderr"]["records"][0].as_str().unwrap()), "1\n");
        lab.assert_nothing_is_left();
    }

    fn a_target_reaches_neither_the_host_nor_its_workspace(lab) {
        let server = Server::start(lab);
        lab.sh("echo CANARY > source; echo CANARY > ~/private; world key");
        lab.create("");
        lab.exec(&format!(
            "! grep -rqs CANAR[Y] . ~ || exit 1; test ! -e ~/.local/share/world; test -z \"$(ls -A)\"
             for f in /etc/x /bin/x /x; do ! touch $f 2>/dev/null || exit 2; done; ! wget -q -O- http://127.0.0.1:{}/hello 2>/dev/null || exit 3
             echo changed > source; echo changed > ~/private", server.port));
        assert_eq!((lab.sh("cat source ~/private"), lab.changes(&[])), ("CANARY\nCANARY\n".into(), Vec::new()));
    }

    fn the_network_is_what_was_allowed_and_each_attempt_is_seen(lab) {
        let server = Server::start(lab);
        lab.create(&format!("--allow-port {}", server.port));
        assert_eq!(lab.exec(&format!("http_proxy= wget -q -O- http://127.0.0.1:{}/hello", server.port)), "hello\n");
        let (_held, port) = crate::rig::closed_port();
        lab.try_exec(&format!("http_proxy= wget -q -t 1 http://127.0.0.1:{port}/ || true; wget -q http://denied.invalid/ || true")).ended(0, "denied denied.invalid");
        lab.seal();
        assert!(each(&lab.observed("connections").into(), "to").contains(&json!(format!("127.0.0.1:{port}"))));
        assert!(lab.record("log/entries.jsonl").contains("denied.invalid"));
    }

    fn processes_and_files_are_seen_with_no_set_up(lab) {
        lab.sh("mkdir -p src/old; echo 1 > src/same; echo 1 > src/edit; echo 1 > src/old/gone; echo 1 > given; echo 1 > taken; echo 1 > left");
        lab.create("--input src");
        lab.sh("world target push t given; world target push t taken");
        lab.exec("test ! -e left; /bin/echo 'a b' > src/new; echo 2 > src/edit; rm -r src/old taken; mkdir src/old; touch src/same
                  echo 1 > ~/.profile; echo 1 > /tmp/dropped; ln -s /etc/passwd link");
        let run = lab.seal();
        let started = lab.observed("processes");
        let echo = started.iter().find(|it| it["argv"] == json!(["/bin/echo", "a b"])).unwrap();
        assert!(started.iter().any(|it| it["pid"] == echo["parent"] && it["argv"][1] == "-ec"), "{started:?}");
        let files: Value = lab.record("files.json").parse().unwrap();
        let line = |file: &Value| format!("{} {}", file["kind"].as_str().unwrap(), file["path"].as_str().unwrap());
        let profile = format!("added {}/.profile", lab.home.display());
        assert_eq!(
            Vec::from_iter(files.as_array().unwrap().iter().map(line)),
            ["added link", "modified src/edit", "added src/new", "deleted src/old/gone", "deleted taken", &profile, "added /tmp/dropped"]
        );
        assert_eq!([&files[1]["before"]["digest"], &files[1]["after"]["digest"]], [&json!(Digest::of("1\n")), &json!(Digest::of("2\n"))]);
        assert_eq!(run["gaps"], json!([]));
        let statuses = each(&run["coverage"], "status");
        assert!(!statuses.is_empty() && statuses.iter().all(|status| status == "available"), "{statuses:?}");
    }

    fn files_cross_by_digest_and_never_by_a_link(lab) {
        lab.sh("echo build > .gitignore; echo CANARY > .env; echo CANARY > ~/private");
        lab.run("w", "mkdir -p build/deep; printf '#!/bin/sh\necho built' > build/deep/tool; chmod 4755 build/deep/tool");
        lab.create("--output report=out/report --output log=absent");
        lab.target("push t .env").ended(2, "has nothing at `.env`");
        lab.target("push t ../outside").ended(2, "not a path within the project");
        lab.target(&format!("push t build/deep/tool x --digest {}", Digest::of(""))).ended(2, "and not sha256:e3b0");
        lab.exec("test -z \"$(ls -A)\"; mkdir -p out/sub; echo result > out/report; echo 2 > out/sub/n; ln -s ~/private leak; ln -s ~ home; mkfifo pipe");
        lab.target("push t build/deep bin").ended(0, &format!("{}  bin/tool", Digest::of("#!/bin/sh\necho built")));
        assert_eq!(lab.exec("bin/tool; stat -c %a bin/tool; echo more >> bin/tool"), "built\n755\n");
        lab.target("push t .gitignore home/planted").ended(2, "in the way");
        for (path, said) in [("leak", "is a link"), ("home/private", "has nothing at"), ("pipe", "is a FIFO"), ("out .git/hooks", "git's own folder")] {
            lab.target(&format!("pull t {path}")).ended(2, said);
        }
        lab.target("export t leak").ended(2, "no link is followed");
        lab.sh("world target pull t out/report early; world target export t out/sub --role detail");
        lab.exec("chmod 0 out/sub/n out/sub out .");
        let run = lab.seal();
        assert_eq!((each(&run["outputs"], "role"), each(&run["gaps"], "signal")), (vec![json!("detail"), json!("report")], vec![json!("outputs")]));
        assert_eq!(lab.record(run["outputs"][1]["record"].as_str().unwrap()), "result\n");
        lab.sh("world target pull t out late");
        assert_eq!(lab.changes(&[]), ["added early", "added late/report", "added late/sub/n"]);
        assert!(!lab.state_holds("CANARY") && !lab.home.join("planted").exists());
    }

    fn a_shell_has_a_terminal_and_signals_reach_a_command(lab) {
        lab.create("");
        // A background job ignores SIGINT, and the run that it starts must not.
        lab.sh("world target exec t -- true & wait $!");
        let mut shell = Running::spawn(lab.command("script").args(["-qec", "world target shell t", "/dev/null"]));
        shell.say("test -t 0 && echo on-$((40 + 2)); exit 3");
        while !shell.line().contains("on-42") {}
        assert_eq!(shell.finish().status, Some(3));
        let mut running = lab.start_exec(&format!("trap 'echo caught; exit 9' INT; {FOREVER}"));
        running.signal(Signal::INT);
        running.finish().ended(9, "caught");
    }

    fn stop_ends_every_process_and_the_next_generation_is_clean(lab) {
        lab.create("");
        let mut running = lab.start_exec(&format!("echo 1 > left; setsid sh -c 'while :; do sleep 1; done' $0 & {FOREVER}"));
        lab.target("exec t --detach -- sh -c 'while :; do sleep 1; done' $MARK").succeeded();
        eventually(|| lab.marked_processes() >= 4);
        assert_eq!(each(&lab.seal()["commands"], "exit_status"), [143, 143]);
        running.finish().ended(143, "sealed: it was stopped");
        lab.assert_nothing_is_left();

        lab.target("exec t@1 -- true").ended(125, "generation 1 of t has had its run");
        lab.try_exec("test ! -e left; touch left").ended(0, "generation 2 starts clean");
        lab.target("reset t@1").ended(2, "generation 1 of t is stale");
        lab.target("reset t --revision 1").ended(2, "revision 1 of t is stale");
        lab.target(&format!("reset t@2 --revision {}", lab.show()["revision"])).ended(0, "t@3 is ready");
        assert_eq!(each(&lab.show()["runs"], "ended_by"), ["stop", "reset"]);
        lab.exec("test ! -e left");
        let run = lab.last_run()["id"].clone();
        lab.sh(&format!("world target destroy t; world target bundle {run} $TOP/b.tar; world verify $TOP/b.tar; world verify"));
        assert_eq!(lab.sh(&format!("cd {}; ls targets; ls claims 2>/dev/null || true", lab.state().display())), "");
        lab.assert_nothing_is_left();
    }

    fn expiry_ends_the_run_and_deletes_no_work(lab) {
        lab.run("w", "echo mine > unapplied");
        lab.create("");
        let mut running = lab.start_exec(&format!("echo 1 > result; {FOREVER}"));
        lab.target("renew t --lease 300ms").succeeded();
        // No command runs meanwhile: the supervisor keeps the lease by itself.
        running.finish().ended(124, "its lease expired");
        lab.assert_nothing_is_left();
        lab.try_exec("true").ended(125, "the lease of t has expired");
        assert_eq!(lab.seal()["state"], "expired");
        lab.sh("world target pull t result; world target renew t; world target exec t -- true");
        assert_eq!(lab.changes(&[]), ["added result", "added unapplied"]);
    }

    fn quarantine_freezes_processes_and_keeps_their_files(lab) {
        lab.create("");
        let mut running = lab.start_exec("trap 'rm count' TERM; echo 1 > count; echo ready; while :; do echo 1 >> count; sleep 0.01; done");
        lab.target("quarantine t --reason odd").ended(0, "quarantined");
        let states = each(&lab.show()["survey"]["processes"], "state");
        assert!(states.contains(&json!("T")) && states.iter().all(|state| state != "R" && state != "S"), "{states:?}");
        lab.try_exec("true").ended(125, "t is quarantined: odd");
        let count = || lab.target("pull t count").succeeded();
        let frozen = count();
        assert!(lab.target("capture t processes --wait").succeeded().contains(&lab.marker()));
        assert_eq!((&lab.seal()["state"], count()), (&json!("quarantined"), frozen));
        running.finish().ended(137, "sealed");
        lab.sh("world target reset t; world target exec t -- true");
    }

    fn a_fork_bomb_is_an_incident(lab) {
        lab.create("--processes 60");
        lab.exec("for n in $(seq 30); do sleep 0.2 & done; wait");
        let seen = lab.try_exec("bomb() { test $1 = 0 || { bomb $(($1 - 1)) & bomb $(($1 - 1)) & }; exec sleep 60; }; for n in $(seq 200); do bomb 2 & done; wait");
        assert!(seen.status != Some(0) && seen.stderr.contains("limit of 60 processes"), "{seen}");
        assert_failed_for(lab, "processes");
    }

    fn a_memory_hog_is_an_incident_and_recovery_names_it(lab) {
        lab.create("--memory 64M --monitor");
        let hog = |mebibytes| format!("dd if=/dev/zero bs={mebibytes}M count=1 2>/dev/null | sleep ");
        lab.exec(&(hog(16) + "0.2"));
        lab.try_exec(&(hog(256) + "10")).ended(137, "memory limit of 64 MiB");
        assert_failed_for(lab, "memory");
        let incident = lab.last_run()["incidents"][0].clone();
        lab.exec("true");
        assert_eq!((&lab.show()["recovers_from"], incident["evidence"].as_array().unwrap().len()), (&incident["entry"], 2));
    }

    fn a_disk_filler_is_an_incident_and_reset_frees_the_space(lab) {
        lab.create("--disk 16M");
        lab.exec("head -c 4000000 /dev/urandom > fill");
        let seen = lab.try_exec("for n in $(seq 12); do head -c 4000000 /dev/urandom > fill$n; done");
        assert!(seen.stderr.contains("disk limit of 16 MiB"), "{seen}");
        assert_failed_for(lab, "disk");
        let kib = lab.sh(&format!("world target reset t; du -sk {} 2>/dev/null | cut -f1", lab.state().display()));
        assert!(kib.trim().parse::<u64>().unwrap() < 4000, "{kib}");
    }

    fn a_killed_caller_fails_the_run_and_what_was_seen_is_kept(lab) {
        lab.create("");
        let mut running = lab.start_exec(FOREVER);
        eventually(|| lab.sh("world watch --once").contains(r#""text":"ready\n""#));
        running.signal(Signal::KILL);
        running.finish();
        assert_failed_for(lab, "control_plane");
        let run = lab.seal();
        assert!(run["commands"][0]["state"] == "lost" && each(&run["gaps"], "signal").contains(&json!("output")));
        assert_eq!(each(&lab.observed("output").into(), "text"), ["ready\n"]);
    }

    fn the_sandbox_dies_with_its_supervisor(lab) {
        lab.create("");
        lab.target("exec t --detach -- sh -c 'while :; do sleep 1; done' $MARK").succeeded();
        eventually(|| lab.marked_processes() > 0);
        assert!(lab.kill_supervisor());
        eventually(|| lab.marked_processes() == 0);
        // Several find it at once, and one seals it.
        lab.sh("for n in 1 2 3 4; do world target show t & set -- $@ $!; done; for pid; do wait $pid; done");
        assert_failed_for(lab, "control_plane");
        assert_eq!(lab.sh("world log").matches("target.sealed").count(), 1);
    }
}
