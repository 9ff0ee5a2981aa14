//! Forking, continuing, joining and discarding workspaces, and what a fork holds.

use std::fs;

use crate::rig::{Rig, Running};

as_each_user! {
    fn a_run_that_wrote_nothing_leaves_no_workspace(rig) {
        rig.sh("git init -q; echo 1 > a; git add a");
        let seen = rig.try_run(&[], "cat a; git status --short; echo x > /tmp/x");
        assert_eq!(seen.to_string(), "1\nA  a\n");
        assert!(rig.names().is_empty() && rig.changes(&[]).is_empty());
        rig.world(&["apply"]).ended(0, "nothing to apply");
        rig.sh("echo out > .gitignore");
        for script in ["mkdir out", "echo x > ~/notes", "git branch -m other"] {
            rig.try_run(&[], script).succeeded();
        }
        assert_eq!(rig.names().len(), 3);
    }

    fn the_base_is_frozen(rig) {
        rig.sh("echo 1 > a; echo 1 > b; echo 1 > c; touch -d 2001-01-01 c");
        rig.run("one", "echo one > a");
        let mut two = rig.start(&["-w", "two"], "echo two > b; echo ready; read go; cat a c; ls -A; date -r c +%Y");
        rig.sh("world apply one; echo host > c; echo late > .env; echo late > new");
        two.proceed();
        assert_eq!(two.finish().succeeded(), "1\n1\na\nb\nc\n2001\n");
        assert_eq!(rig.run("two", "cat a c"), "1\n1\n");
        assert_eq!(rig.changes(&["two"]), ["modified b"]);
        assert_eq!(rig.sh("world apply two >/dev/null; cat a b c"), "one\ntwo\nhost\n");
    }

    fn each_fork_sees_the_host_as_it_then_is(rig) {
        let listing = "find . -mindepth 1 -printf '%p %y %m %T@\\n' | sort; grep -r . | sort";
        // More rounds than a frozen copy has layers. An edit of the same size and time must be seen too.
        let edits = ["mkdir -p d/e; echo 1 > d/e/f; echo 1 > g", "rm -r d", "mkdir d; echo 2 > d/h", "rm -r d; echo 3 > d", "rm d; mkdir -p d/e",
                     "cp -p g $TOP/g; echo 9 > g; touch -r $TOP/g g", "chmod 700 d", "ln -s g l", "rm l; mkdir l", "mv d m", "echo 4 > m/e/f", "rm g"];
        let mut views = Vec::new();
        for (round, edit) in edits.iter().enumerate() {
            views.push(rig.sh(&format!("{edit}; {listing}")));
            assert_eq!(rig.run(&format!("w{round}"), listing), views[round], "{edit}");
        }
        rig.sh("world discard w0; world discard w8; world gc");
        for round in [1, 7, 11] {
            assert_eq!(rig.run(&format!("w{round}"), listing), views[round]);
        }
    }

    fn a_new_base_adds_only_what_changed(rig) {
        rig.sh("mkdir many; (cd many; seq 300 | xargs touch); echo 1 > a; world run -w one true; echo 2 > a; world run -w two true");
        let frozen_files = rig.sh("find ~/.local/share/world/projects/*/frozen -path '*/files/*' -type f | wc -l");
        assert_eq!(frozen_files, "302\n");
    }

    fn a_live_workspace_is_joined(rig) {
        let mut first = rig.start(&["-w", "w"], "echo first > a; echo private > /tmp/shared; echo ready; read go");
        let mut second = rig.start(&["-w", "w"], "echo ready; cat a /tmp/shared; read go; echo second > b");
        assert_eq!([second.line(), second.line()], ["first", "private"]);
        assert_eq!(rig.json(&["ls"])["workspaces"][0]["live"], true);
        assert_eq!(rig.changes(&[]), ["added a"]);
        rig.world(&["discard"]).ended(2, "still running");
        // The sandbox outlives the client that made it.
        first.proceed();
        first.finish().succeeded();
        second.proceed();
        second.finish().succeeded();
        assert_eq!(rig.changes(&[]), ["added a", "added b"]);
        assert_eq!(rig.run("w", "ls -A /tmp"), "");
    }

    fn many_runs_at_once_lose_nothing(rig) {
        let start = |n: u32| Running::spawn(rig.command("world").args(Rig::run_args(&["-w", ["a", "b"][n as usize % 2]], &format!("echo > f{n}"))));
        for mut run in (0..12).map(start).collect::<Vec<_>>() {
            run.finish().succeeded();
        }
        assert_eq!((rig.changes(&["a"]).len(), rig.changes(&["b"]).len()), (6, 6));
        rig.sh("world verify");
    }

    fn a_fork_goes_its_own_way(rig) {
        rig.sh("echo out > .gitignore; mkdir d; echo 1 > d/old");
        rig.run("a", "rm -r d; mkdir d out; echo 1 > d/new; echo built > out/x; echo mine > ~/note");
        rig.sh("world fork a b");
        assert_eq!(rig.run("b", "ls d; cat out/x ~/note; echo 2 > d/new"), "new\nbuilt\nmine\n");
        assert_eq!(rig.run("a", "cat d/new"), "1\n");
        rig.world(&["fork", "a", "b"]).ended(2, "already a workspace named `b`");
        rig.world(&["run", "-w", "../x", "true"]).ended(125, "cannot name a workspace");
        rig.run("feature", "true");
        rig.world(&["diff", "featrue"]).ended(2, "Did you mean `feature`?");
    }

    fn a_discard_can_be_undone_even_after_gc(rig) {
        rig.sh("echo out > .gitignore; echo 1 > old");
        rig.run("w", "rm old; echo 1 > new; echo built > out");
        rig.sh("world discard");
        assert!(rig.names().is_empty());
        rig.sh("world undo");
        assert_eq!(rig.run("w", "ls"), "new\nout\n");
        rig.sh("world discard w; world gc; world run -w w true; world undo");
        assert_eq!(rig.names(), ["w-2", "w"]);
        rig.try_run(&["-w", "w-2"], "test \"$(ls)\" = new").ended(0, "rebuilt from the store");
    }

    fn unsynced_layers_that_a_power_cut_tore_are_rebuilt(rig) {
        rig.sh("echo base > a; echo out > .gitignore");
        rig.run("w", "echo work > b; echo built > out");
        let restart = "cd ~/.local/share/world/projects/*; mv frozen/* frozen/earlier-boot; rm workspaces/*/boot-*";
        rig.sh(restart);
        assert_eq!(rig.run("w", "cat a b out"), "base\nwork\nbuilt\n");
        rig.sh(&format!("rm -r ~/.local/share/world/projects/*/frozen/earlier-boot; {restart}; truncate -s 0 workspaces/*/upper/b frozen/*/*/files/a"));
        assert_eq!(rig.run("w", "cat a b"), "base\nwork\n");
    }

    fn ignore_rules_are_gits_and_are_fixed_at_the_fork(rig) {
        rig.sh("git init -q; mkdir -p vendor sub ~/.config/git; echo '*.swp' > ~/.config/git/ignore; echo '*.tmp' > .git/info/exclude
                printf 'vendor\\n*.log\\n' > .gitignore; echo '!keep.log' > sub/.gitignore; git init -q nested
                (cd vendor; mkdir large; cd large; seq 600 | xargs touch); echo 1 > vendor/tracked; echo 1 > tracked.log; git add -f vendor/tracked tracked.log");
        rig.run("w", "echo hidden >> .gitignore; for f in hidden a.log a.swp a.tmp sub/keep.log sub/b.log nested/c.log tracked.log vendor/tracked vendor/new vendor/large/1; do echo 2 > $f; done");
        rig.sh("echo '*' > .gitignore");
        let expected = ["modified .gitignore", "added hidden", "added nested/c.log", "added sub/keep.log", "modified tracked.log", "modified vendor/tracked"];
        assert_eq!(rig.changes(&[]), expected);
        assert_eq!(rig.json(&["diff"])["ignored_written"], 6);
    }

    fn git_status_is_the_same_inside_and_outside(rig) {
        rig.sh("git init -q; git config --global user.name Test; git config --global user.email test@example.test
                git config --global core.excludesFile '~/ignore'; echo '*.swp' > ~/ignore; printf '.env\\nbig\\n' > .gitignore
                echo 1 > a; ln -s a link; git add .; git commit -qm first; echo 2 > a; touch new x.swp .env; mkdir big; cd big; seq 600 | xargs touch");
        let (status, tree) = (rig.sh("git status"), rig.tree());
        assert_eq!(rig.run("w", "git status"), status);
        let mut running = rig.start(&["-w", "w"], "git stash -qu; git stash pop -q; git commit -qam second; echo ready; read go");
        assert_eq!(rig.tree(), tree);
        running.signal(rustix::process::Signal::KILL);
        running.finish();
        assert_eq!(rig.tree(), tree);
        assert_eq!(rig.sh("git status"), status);
        assert!(rig.changes(&[]).is_empty());
    }

    fn the_project_is_the_git_top_level_unless_that_is_home(rig) {
        rig.sh("git init -q ~; mkdir sub; echo 1 > top");
        assert_eq!(rig.sh("cd sub; world run -- ls .."), "sub\n");
        assert_eq!(rig.sh("git init -q; cd sub; world run -- sh -c 'ls ..; basename $PWD'"), "sub\ntop\nsub\n");
        assert_eq!(fs::read_dir(rig.project.join("sub")).unwrap().count(), 0);
    }
}

#[test]
fn the_folders_of_runs_that_wrote_nothing_do_not_pile_up() {
    let rig = Rig::for_user();
    rig.sh("for run in $(seq 8); do world run -q -- true; done");
    assert!(rig.names().is_empty());
    let count = |folder: &str| std::fs::read_dir(rig.state().join(folder)).unwrap().count();
    crate::rig::eventually(|| count("dropped") == 0);
    assert_eq!(count("workspaces"), 0);
}
