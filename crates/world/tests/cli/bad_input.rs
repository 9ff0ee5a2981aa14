//! Bad input gets a clear error, and nothing is lost.

use crate::{rig::Rig, support::Seen};

/// Runs a script with a small file system of its own at `$TOP/small`.
fn with_small_disk(rig: &Rig, script: &str) -> String {
    let script = format!(
        "mkdir $TOP/small; mount -t tmpfs -o size=8m none $TOP/small; fill() {{ ! cat /dev/zero > $TOP/small/fill 2>/dev/null; }}\n{script}"
    );
    Seen::from(rig.command("unshare").args(["--mount", "sh", "-ec", &script]).output().unwrap())
        .succeeded()
}

as_each_user! {
    fn a_command_that_cannot_start_says_why(rig) {
        rig.sh("echo x > plain");
        rig.world(&["run", "--", "no-such-program"]).ended(127, "`no-such-program` was not found");
        rig.world(&["run", "--", "./plain"]).ended(126, "Permission denied");
        rig.world(&["run"]).ended(2, "<COMMAND>");
        rig.world(&["run", "--timeout", "5", "true"]).ended(2, "`5` is not a duration");
        assert!(rig.names().is_empty());
    }

    fn home_and_system_folders_are_no_projects(rig) {
        for (folder, reason) in [("~", "your home folder"), ("/", "the root folder"), ("$TOP", "holds your home"), ("/tmp", "a system folder")] {
            rig.try_sh(&format!("cd {folder}; world run true")).ended(125, reason);
        }
        rig.try_sh("WORLD_HOME=state world run true").ended(125, "overlap");
        assert!(rig.tree().is_empty());
    }

    fn any_name_survives(rig) {
        let names = r#"for name in "$(printf 'a\nb')" "$(printf '\377\376')" ' -x' '"q"' 'a:b,c\' $(printf %0255d 0); do"#;
        let odd = rig.sibling();
        odd.sh(&format!("{names} mkdir -- \"$name\"; echo 1 > \"./$name/$name\"; done"));
        let before = odd.tree();
        odd.run("w", &format!("{names} echo 2 >> \"./$name/$name\"; done"));
        assert!(odd.changes(&[]).contains(&r#"modified "\377\376/\377\376""#.to_owned()));
        assert_eq!(odd.sh("world apply | wc -l; cat -- */* | wc -l; world undo >/dev/null; world verify >/dev/null"), "6\n12\n");
        assert_eq!(odd.tree(), before);
        // The project's own path ends up in mount options, and in the log.
        assert_eq!(rig.sh(&format!("{names} mkdir -- \"$name\"; (cd \"./$name\"; world run touch x; world apply); done | uniq -c")).trim(), "6 added     x");
    }

    fn fifos_and_sockets_are_left_out_and_left_alone(rig) {
        rig.sh("mkdir d; mkfifo d/fifo .gitignore; echo 1 > d/file");
        let _socket = std::os::unix::net::UnixListener::bind(rig.project.join("socket")).unwrap();
        rig.try_run(&["-w", "w"], "test \"$(ls -A d)\" = file; rm -r d; mkfifo made; echo 1 > socket").ended(0, "d/fifo (a FIFO), socket (a socket)");
        rig.world(&["diff"]).ended(0, "not carried: made (a FIFO)");
        rig.world(&["apply"]).ended(1, "socket: the host has a special file there");
        rig.sh("world apply w d; test -p d/fifo; test ! -e d/file");
    }

    fn folders_nested_past_the_limit_are_refused_and_can_be_mended(rig) {
        let nest = "touch kept; perl -e 'for (1..3000) { mkdir \"d\"; chdir \"d\" }'";
        rig.try_run(&["-w", "w"], nest).ended(125, "folders nest more than 200 deep");
        rig.world(&["apply"]).ended(2, "folders nest more than 200 deep");
        rig.run("w", "rm -r d");
        assert_eq!(rig.changes(&[]), ["added kept"]);
        rig.try_run(&["-w", "w"], nest);
        assert_eq!(rig.sh("world discard; world gc >/dev/null; ls ~/.local/share/world/projects/*/workspaces"), "");
    }

    fn a_huge_sparse_file_is_not_read(rig) {
        rig.try_run(&[], "truncate -s 1T huge").ended(0, "not carried: huge (larger than 4 GiB)");
    }
}

#[test]
fn flags_that_could_only_fail_inside_are_refused_before_anything_is_logged() {
    let rig = Rig::for_self();
    rig.try_run(&["--memory", "32K"], "true").ended(125, "no program starts in 32");
    rig.try_run(&["--publish", "8080", "--publish", "8080:80"], "true")
        .ended(125, "published twice");
    assert_eq!(rig.sh("world log"), "");
}

#[test]
fn what_the_user_cannot_read_is_left_out_and_not_deleted() {
    let rig = Rig::for_user();
    rig.sh("mkdir closed; touch closed/a unreadable; chmod 000 closed unreadable");
    rig.try_run(&[], "test -z \"$(ls)\"; touch new")
        .ended(0, "closed (unreadable), unreadable (unreadable)");
    assert_eq!(rig.changes(&[]), ["added new"]);
    rig.sh("chmod 700 closed unreadable");
    assert_eq!(rig.run("again", "ls closed unreadable"), "unreadable\n\nclosed:\na\n");
}

#[test]
fn a_full_disk_under_the_project_stops_an_apply_unharmed() {
    let Some(rig) = Rig::for_root() else { return };
    let script = "mkdir $TOP/small/p; cd $TOP/small/p; echo 1 > a; echo 1 > b
                  world run -- sh -c 'echo 2 > a; rm b; head -c 1M /dev/urandom > c'
                  fill; truncate -s -100K ../fill; world apply 2>&1 || echo status $?; ls -A; cat a
                  rm ../fill; world apply; world verify >/dev/null";
    insta::assert_snapshot!(with_small_disk(&rig, script), @r"
    error: c: No space left on device (os error 28); nothing was changed
    status 2
    a
    b
    1
    modified  a
    deleted   b
    added     c
    ");
}

#[test]
fn a_full_disk_under_the_store_loses_no_work() {
    let Some(rig) = Rig::for_root() else { return };
    let script = "export WORLD_HOME=$TOP/small/state; echo 1 > a; mkfifo $TOP/up $TOP/go
                  world run -w w -- sh -c 'head -c 1M /dev/urandom > work; echo; read go' <>$TOP/go >$TOP/up 2>$TOP/errors &
                  exec 3<$TOP/up; read up <&3; fill; echo >$TOP/go; wait $! || echo status $?; grep -c 'no space is left' $TOP/errors
                  world run touch b 2>$TOP/errors || echo status $?; grep -ci 'no space' $TOP/errors
                  rm $TOP/small/fill; world apply w; world verify >/dev/null; wc -c < work";
    assert_eq!(
        with_small_disk(&rig, script),
        "status 125\n1\nstatus 125\n1\nadded     work\n1048576\n"
    );
}
