//! How a run ends, and that nothing outlives it.

use rustix::process::Signal;

use crate::rig::{Rig, eventually};

/// Leaves two stubborn daemons that hold the output pipes, and says `ready` once they are up.
fn daemons(rig: &Rig) -> String {
    let daemon = format!(
        "setsid -f sh -c 'trap \"\" TERM HUP INT; echo >> /tmp/up-$1; while :; do sleep 1; done' {} $$",
        rig.marker()
    );
    format!(
        ": > /tmp/up-$$; {daemon}; {daemon}; until test $(wc -l < /tmp/up-$$) = 2; do sleep 0.01; done; echo ready"
    )
}

as_each_user! {
    fn the_commands_status_is_passed_on_and_logged(rig) {
        rig.try_run(&[], "echo out; echo err >&2; touch a; exit 7").ended(7, "err");
        let (start, end) = (rig.last_entry("run.started"), rig.last_entry("run.finished"));
        assert_eq!((&rig.json(&["show", "1"])["argv"][0], &start["enforced"]["seccomp"]), (&"sh".into(), &true.into()));
        assert_eq!((&end["exit_status"], &end["files"]["changes"][0]["path"]), (&7.into(), &"a".into()));
        assert!(end["outcome"]["usage"]["peak_memory_bytes"].as_u64().unwrap() > 0);
        assert_eq!(rig.world(&["show", end["stderr"]["head"].as_str().unwrap()]).succeeded(), "err\n");
        rig.try_run(&[], "kill -SEGV $$").ended(139, "");
    }

    fn a_detached_child_does_not_hold_the_run_open(rig) {
        rig.run("w", &daemons(rig));
        assert_eq!(rig.marked_processes(), 0);
    }

    fn a_timeout_ends_everything(rig) {
        let seen = rig.try_run(&["--timeout", "1s"], &format!("touch kept; trap '' TERM; {}; sleep 600", daemons(rig)));
        seen.ended(124, "timed out after 1s");
        assert_eq!(rig.marked_processes(), 0);
        assert_eq!(rig.changes(&[]), ["added kept"]);
    }

    fn a_timeout_holds_even_while_world_is_stopped(rig) {
        let mut running = rig.start(&["--timeout", "3s"], &format!("{}; read never", daemons(rig)));
        running.signal(Signal::STOP);
        eventually(|| rig.marked_processes() == 0);
        running.signal(Signal::CONT);
        running.finish().ended(124, "timed out");
    }

    fn a_cancel_reaches_the_command_and_ends_everything(rig) {
        for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM")] {
            let mut running = rig.start(&[], &format!("trap 'echo cleaned up; exit 3' {name}; {}; read never || read never", daemons(rig)));
            assert!(rig.marked_processes() >= 2);
            running.signal(signal);
            running.finish().ended(3, "cleaned up");
            assert_eq!(rig.marked_processes(), 0);
            assert_eq!(rig.last_entry("run.finished")["outcome"]["stopped"], "cancelled");
        }
    }

    fn sigkill_of_world_ends_everything_and_keeps_the_work(rig) {
        let mut running = rig.start(&["-w", "w"], &format!("echo work > a; {}; sleep 600", daemons(rig)));
        running.signal(Signal::KILL);
        running.finish();
        eventually(|| rig.marked_processes() == 0);
        rig.world(&["ls"]).ended(0, "cut short");
        assert_eq!(rig.last_entry("run.finished")["gaps"].as_array().unwrap().len(), 1);
        assert_eq!(rig.run("w", "cat a"), "work\n");
    }

    fn a_joined_commands_end_takes_only_its_own_descendants(rig) {
        let mut first = rig.start(&["-w", "w"], "echo ready; read go; echo alive");
        rig.run("w", &daemons(rig));
        assert_eq!(rig.marked_processes(), 0);
        first.proceed();
        assert_eq!(first.finish().succeeded(), "alive\n");
    }

    fn stopping_or_killing_its_keeper_ends_the_sandbox(rig) {
        for signal in ["STOP", "KILL"] {
            rig.try_run(&[], &format!("{}; kill -{signal} $PPID; sleep 600", daemons(rig))).ended(125, "could not supervise");
            assert_eq!(rig.marked_processes(), 0);
        }
    }
}
