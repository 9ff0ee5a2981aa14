//! Each limit from both sides, and what happens when one cannot be kept.

use std::{fs, path::Path, process::Command};

use serde_json::json;

use crate::{
    rig::{Rig, skip, tests_run_as_root},
    support::Seen,
};

fn hold_memory(mebibytes: u32, seconds: u32) -> String {
    format!("python3 -c 'import time; held = b\"x\" * ({mebibytes} << 20); time.sleep({seconds})'")
}

as_each_user! {
    fn memory_is_enforced_or_nothing_runs(rig) {
        let checks = rig.json(&["doctor"])["checks"].clone();
        let has_cgroup = checks.as_array().unwrap().iter().any(|check| check["step"] == "memory_limit" && check["result"] == "ok");
        let seen = rig.try_run(&["--memory", "100M"], &format!("echo ran; {}", hold_memory(20, 0)));
        if has_cgroup {
            seen.ended(0, "ran");
            assert_eq!(rig.last_entry("run.started")["enforced"]["memory_bytes"]["kept"], "enforced");
            rig.try_run(&["--memory", "100M"], &hold_memory(300, 0)).ended(137, "memory limit of 100 MiB");
        } else {
            seen.ended(125, "--monitor");
            assert_eq!(seen.stdout, "");
        }
        let monitored = ["--memory", "100M", "--monitor"];
        rig.try_run(&monitored, &hold_memory(20, 1)).succeeded();
        assert_eq!(rig.last_entry("run.started")["enforced"]["memory_bytes"]["kept"], if has_cgroup { "enforced" } else { "monitored" });
        rig.try_run(&monitored, &hold_memory(300, 60)).ended(137, "memory limit");
        rig.try_run(&monitored, "head -c 300M /dev/zero > /dev/shm/x; sleep 60").ended(137, "memory limit");
    }

    fn processes_are_limited(rig) {
        let fork_many = "perl -e 'for (1..100) { $pid = fork; defined $pid or last; $pid or sleep 60, exit; $n++ } print $n'";
        let made: u32 = rig.try_run(&["--processes", "30"], fork_many).succeeded().parse().unwrap();
        assert!((20..30).contains(&made), "{made}");
        assert_eq!(rig.run("w", fork_many), "100");
    }

    fn a_fork_bomb_is_bounded_and_ended(rig) {
        let bomb = format!("perl -e '$SIG{{TERM}} = IGNORE; for (1..6000) {{ fork; select undef, undef, undef, 0.01 }}' {}", rig.marker());
        rig.try_run(&["--processes", "50", "--timeout", "500ms"], &bomb).ended(124, "timed out");
        assert_eq!(rig.marked_processes(), 0);
    }

    fn disk_is_limited(rig) {
        rig.sh("echo 'fill*' > .gitignore");
        rig.try_run(&["--disk", "20M"], "head -c 5M /dev/zero > fill; sleep 0.3").succeeded();
        rig.try_run(&["--disk", "20M"], "for n in $(seq 20); do head -c 5M /dev/zero > fill$n; done; sleep 60").ended(137, "disk limit of 20 MiB");
        assert_eq!(rig.last_entry("run.started")["enforced"]["disk_bytes"]["kept"], "monitored");
    }
}

/// As systemd's `Delegate=yes` does it: the user owns the cgroup, and not the one above.
#[test]
fn a_server_limits_memory_within_a_cgroup_that_it_was_given() {
    if !tests_run_as_root() {
        return skip("it needs root");
    }
    let (rig, membership) = (Rig::for_user(), fs::read_to_string("/proc/self/cgroup").unwrap());
    let own = membership.lines().find_map(|line| line.split_once(":memory:/"));
    let above =
        own.map_or("/sys/fs/cgroup".into(), |(_, own)| format!("/sys/fs/cgroup/memory/{own}"));
    let given = Path::new(&above).join(rig.top.file_name().unwrap());
    let as_root = |script: &str| {
        let mut shell = Command::new("sh");
        Seen::from(shell.args(["-ec", script]).args([&given, &rig.top]).output().unwrap())
            .succeeded()
    };
    let give = |pid| {
        drop(as_root(&format!(
            "mkdir $0; chown -R --reference $1 $0; echo {pid} > $0/cgroup.procs"
        )))
    };
    let (token, server) = (rig.mint(&["-w", "w"]), rig.serve_after(give, &["--memory", "100M"]));
    let (_, answer) = server.call(&token, "exec", json!({"command": hold_memory(300, 0)}));
    server.stop();
    as_root(
        "for try in $(seq 100); do find $0 -depth -type d -delete && exit; sleep 0.1; done; false",
    );
    assert_eq!(answer["exit_code"], 137, "{answer}");
    assert_eq!(rig.last_entry("run.started")["enforced"]["memory_bytes"]["kept"], "enforced");
}
