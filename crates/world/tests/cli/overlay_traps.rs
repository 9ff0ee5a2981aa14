//! Where an overlay would behave unlike a plain disk.

use crate::rig::Rig;

const LARGE_TARGET: &str = "echo target > .gitignore; mkdir -p target/deps; (cd target/deps; seq 600 | xargs touch); echo LIVE-CONTENT > target/note";
const C_PROJECT: &str = r#"printf 'target/app: $(wildcard *.c)\n\t@echo building; cc -o $@ $^\n' > Makefile
    printf '#include <stdio.h>\nint main() { puts("forked"); }\n' > main.c; make"#;
const HOST_REBUILD: &str = "sed -i s/forked/host/ main.c; make; target/app | grep -q host";

/// Calls the system call itself: `mv` would fall back to copying.
fn rename(from: &str, to: &str) -> String {
    format!("perl -e 'rename \"{from}\", \"{to}\" or die \"$!\\n\"'")
}

as_each_user! {
    fn a_large_ignored_folder_is_copy_on_write_and_never_copied(rig) {
        rig.sh(LARGE_TARGET);
        let before = rig.tree();
        assert_eq!(rig.run("w", "grep -c LIVE target/note; echo mine > target/deps/1; rm target/deps/2"), "1\n");
        assert_eq!(rig.run("w", "cat target/deps/1; ls target/deps | wc -l"), "mine\n599\n");
        assert!(!rig.state_holds("LIVE-CONTENT"));
        assert_eq!(rig.tree(), before);
        rig.sh("rm -r target");
        assert_eq!(rig.run("w", "ls target/deps"), "1\n");
    }

    fn a_mount_point_can_be_removed_and_stays_removed(rig) {
        rig.sh(LARGE_TARGET);
        rig.try_run(&["-w", "w"], "rmdir target").ended(1, "not empty");
        rig.run("w", "rm -r target; test ! -e target");
        rig.run("w", "test ! -e target; mkdir target; echo new > target/x");
        assert_eq!(rig.run("w", "ls target"), "x\n");
        rig.sh("test -f target/note");
    }

    fn folders_from_the_base_can_be_renamed(rig) {
        rig.sh("git init -q; mkdir -p src/deep/locked full empty; echo 1 > src/deep/locked/a; echo 1 > full/b; ln -s deep src/link
                git add .; chmod 555 src/deep/locked; touch -d 2001-01-01 src/deep src/deep/locked/a");
        rig.try_run(&["-w", "w"], &rename("src", "full")).ended(39, "Directory not empty");
        let seen = rig.run("w", &format!("git mv src lib; {}; ls -A; stat -c %a lib/deep/locked; date -r lib/deep +%Y; cat lib/link/locked/a", rename("full/", "empty")));
        assert_eq!(seen, ".git\nempty\nlib\n555\n2001\n1\n");
        assert_eq!(rig.changes(&[]).len(), 6);
    }

    fn renames_cross_the_edge_of_a_large_ignored_folder(rig) {
        rig.sh(&format!("{LARGE_TARGET}; mkdir -p staged pkg/target; echo 1 > staged/a; cd pkg/target; seq 600 | xargs touch"));
        let moves = [("target/note", "note"), ("staged", "target/staged"), ("target", "old"), ("pkg", "moved"), ("/tmp/t", "from-tmp")];
        rig.run("w", &format!("echo t > /tmp/t; {}", moves.map(|(from, to)| rename(from, to)).join("; ")));
        let seen = rig.run("w", "ls; cat note old/staged/a; ls old/deps moved/target | wc -l");
        assert_eq!(seen, "from-tmp\nmoved\nnote\nold\nLIVE-CONTENT\n1\n1203\n");
    }

    fn a_warm_build_stays_warm_and_never_runs_what_the_host_built_later(rig) {
        rig.sh(&format!("{LARGE_TARGET}; {C_PROJECT}"));
        let build = "make -s; target/app";
        for name in ["edited", "reverted"] {
            assert_eq!(rig.run(name, build), "forked\n");
        }
        rig.sh(HOST_REBUILD);
        assert_eq!(rig.run("edited", build), "building\nforked\n");
        assert_eq!(rig.run("edited", build), "forked\n");
        assert!(rig.changes(&["edited"]).is_empty());
        rig.sh("sed -i s/host/forked/ main.c");
        assert_eq!(rig.run("reverted", build), "building\nforked\n");
    }

    fn nor_what_the_host_built_from_an_ignored_or_an_added_input(rig) {
        rig.sh(&format!(r#"{LARGE_TARGET}; mkdir -p parts/gen; echo gen >> .gitignore; echo forked > parts/gen/config; touch parts/a
            printf 'target/out: parts/gen/config $(wildcard parts/?)\n\t@echo building; cat $^ > $@\n' > Makefile; make"#));
        for (workspace, edit) in [("ignored", "echo HOST > parts/gen/config"), ("added", "echo HOST > parts/b")] {
            rig.sh(&format!("echo forked > parts/gen/config; make; world run -w {workspace} -- true; sleep .05; {edit}; make"));
            assert_eq!(rig.run(workspace, "make -s; cat target/out"), "building\nforked\n");
            assert_eq!(rig.run(workspace, "make -s; cat target/out"), "forked\n");
        }
    }

    fn an_ignored_output_is_never_made_to_look_fresh(rig) {
        rig.sh(&format!(r"{LARGE_TARGET}; echo out >> .gitignore; echo 1 > target/lib; printf 'out: target/lib\n\tcp $< $@\n' > Makefile; make
            world run -w w -- true; sleep .05; echo 2 > target/lib; make; world run -w w -- true"));
        assert_eq!(rig.json(&["diff"])["ignored_written"], 0);
        assert_eq!(rig.run("w", "make -s; cat out"), "2\n");
    }

    fn an_applied_output_stays_older_than_the_source_that_outdated_it(rig) {
        rig.sh(r"echo out > .gitignore; echo 1 > app; printf 'out: app\n\tcp app out\n' > Makefile");
        rig.run("w", "make; sleep .05; echo 2 > app");
        assert_eq!(rig.sh("world apply w app out >&2; make -s; cat out"), "2\n");
    }

    fn a_clone_in_an_ignored_folder_shows_no_password(rig) {
        rig.sh(&format!("{LARGE_TARGET}; echo small >> .gitignore; git init -q target/clone
            for bare in target/bare small/bare; do git init -q --bare $bare; done
            for it in target/clone target/bare small/bare; do git -C $it remote add origin https://u:CANARY@example.invalid/x; done"));
        let shown = rig.run("w", "grep -h url target/clone/.git/config target/bare/config small/bare/config");
        assert_eq!(shown, "\turl = https://example.invalid/x\n".repeat(3));
    }

    fn nor_what_the_host_builds_during_the_run(rig) {
        rig.sh(&format!("{LARGE_TARGET}; {C_PROJECT}"));
        let mut running = rig.start(&[], "echo ready; read go; make -s; target/app");
        rig.sh(HOST_REBUILD);
        running.proceed();
        assert_eq!(running.finish().succeeded(), "building\nforked\n");
    }

    fn upper_layers_are_on_disk_volatile_and_mounted_once(rig) {
        rig.sh("echo 1 > a");
        let mount = "grep \" $PWD \" /proc/self/mountinfo; stat -c %d .";
        let mut first = rig.start(&["-w", "w"], &format!("echo ON-DISK > b; echo ready; {mount}; read go"));
        let seen = format!("{}\n{}\n", first.line(), first.line());
        assert!(seen.contains("volatile") && !seen.contains(&format!("lowerdir={}", rig.project.display())), "{seen}");
        assert_eq!(rig.run("w", mount), seen);
        rig.sh("grep -q ON-DISK ~/.local/share/world/projects/*/workspaces/*/upper/b");
    }
}
