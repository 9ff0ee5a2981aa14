//! SIGKILL at every named point, and what the next command makes of it.

use crate::rig::{Rig, skip};

const SETUP: &str = "mkdir -p d/e locked swap; for f in a b d/e/f locked/g swap/h file; do echo $f > $f; done; chmod 555 locked";
const EDITS: &str = "echo 2 > a; rm -r b d swap file; echo 2 > swap; mkdir -p file new/deep; echo 2 > new/deep/n; ln -s a link
                     chmod 755 locked; echo 2 > locked/g; chmod 555 locked";

pub fn can_crash() -> bool {
    if !cfg!(feature = "crash-points") {
        skip("it needs --all-features");
    }
    cfg!(feature = "crash-points")
}

/// Calls `check` after killing `world` at each point in turn, until it runs to its end.
fn at_every_point(rig: &Rig, args: &[String], mut check: impl FnMut()) {
    for point in 1.. {
        let output = rig
            .command("world")
            .args(args)
            .env("WORLD_CRASH_AT", point.to_string())
            .output()
            .unwrap();
        if output.status.code().is_some() {
            return assert!(output.status.success() && point > 4, "at point {point}: {output:?}");
        }
        rig.sh("world verify");
        check();
    }
}

as_each_user! {
    fn a_killed_apply_or_undo_is_whole_or_not_at_all(rig) {
        if !can_crash() {
            return;
        }
        rig.sh(SETUP);
        let before = rig.tree();
        rig.run("w", EDITS);
        rig.sh("world apply");
        let after = rig.tree();
        for (command, opposite, from, to) in [("undo", "apply", &after, &before), ("apply", "undo", &before, &after)] {
            at_every_point(rig, &[command.into()], || {
                let applied = rig.names().is_empty();
                assert_eq!(&rig.tree(), if applied { &after } else { &before });
                if rig.tree() != *from {
                    rig.world(&[opposite]).succeeded();
                }
            });
            assert_eq!(&rig.tree(), to);
        }
    }

    fn a_killed_rollback_is_taken_up_again(rig) {
        if !can_crash() {
            return;
        }
        rig.sh(SETUP);
        let before = rig.tree();
        rig.run("w", EDITS);
        let interrupt_apply = || {
            assert_eq!((rig.names().len(), rig.tree()), (1, before.clone()));
            rig.try_sh("WORLD_CRASH_AT=17 world apply");
            assert_ne!(rig.tree(), before);
        };
        interrupt_apply();
        at_every_point(rig, &["ls".into()], interrupt_apply);
        assert_eq!(rig.tree(), before);
    }

    fn an_edit_after_a_killed_apply_survives_the_rollback(rig) {
        if !can_crash() {
            return;
        }
        rig.sh("echo 1 > a; echo 1 > b");
        rig.run("w", "echo 2 > a; echo 2 > b");
        rig.try_sh("WORLD_CRASH_AT=6 world apply").ended(137, "after a step on the host");
        rig.sh("grep -q 2 a; echo mine > b");
        rig.world(&["ls"]).ended(0, "b was edited since");
        assert_eq!(rig.sh("cat a b; ls -A"), "1\nmine\na\nb\n");
    }

    fn a_killed_run_keeps_what_it_wrote(rig) {
        if !can_crash() {
            return;
        }
        rig.sh("echo 0 > count");
        at_every_point(rig, &Rig::run_args(&["-w", "w"], "echo ran; echo 1 >> count"), || {
            rig.sh("echo $$ > forces-a-new-layer");
        });
        let log = rig.sh("world log");
        assert_eq!(log.matches("run.started").count(), log.matches("run.finished").count());
        assert!(log.contains("w: lost, 1 change"), "{log}");
        assert_eq!(rig.changes(&[]), ["modified count"]);
    }
}
