//! `log`, `show`, `verify`, `gc`, `backup` and `restore`, on sound and on damaged stores.

use std::{fs, os::unix::fs::MetadataExt};

use crate::rig::{Rig, Running};

fn used() -> Rig {
    let rig = Rig::for_user();
    rig.sh("echo base > a");
    rig.run("w", "echo WORK > b; echo hello");
    rig
}

pub fn tamper(rig: &Rig, sql: &str) {
    rusqlite::Connection::open(rig.state().join("store.sqlite"))
        .unwrap()
        .execute_batch(sql)
        .unwrap();
}

#[test]
fn state_is_private_and_outside_the_project() {
    let rig = used();
    assert_eq!(rig.state().metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(rig.sh("ls -A"), "a\n");
}

#[test]
fn the_log_can_be_followed_beside_a_run() {
    let rig = used();
    let mut log =
        Running::spawn(rig.command("world").args(["log", "--follow", "--json", "-n", "1"]));
    let mut next = || serde_json::from_str::<serde_json::Value>(&log.line()).unwrap();
    let last = next();
    let _running = rig.start(&["-w", "w"], "echo ready; read go");
    let started = next();
    assert_eq!(
        (&started["index"], &started["kind"], &started["previous"]),
        (&3.into(), &"run.started".into(), &last["hash"])
    );
}

#[test]
fn show_takes_an_index_or_any_digest() {
    let rig = used();
    let entry = rig.json(&["show", "head"]);
    assert_eq!(rig.json(&["show", &entry["hash"].as_str().unwrap()[..20]]), entry);
    assert!(
        rig.world(&["show", "2"])
            .succeeded()
            .contains("added       b\n\nstdout: 6 bytes, in 5891b5b522d5\nhello\n")
    );
    let tree = rig.json(&["show", entry["data"]["files"]["after"].as_str().unwrap()]);
    assert_eq!(
        rig.world(&["show", tree["entries"][1]["node"]["digest"].as_str().unwrap()]).succeeded(),
        "WORK\n"
    );
    rig.world(&["show", "99"]).ended(1, "nothing named `99`");
    rig.world(&["show", "latest"]).ended(2, "not a reference");
}

#[test]
fn a_damaged_entry_is_named_and_the_rest_stays_readable() {
    for damage in [
        "UPDATE log SET body = CAST(replace(body, 'true', 'null') AS BLOB)",
        "DELETE FROM log",
        "UPDATE log SET hash = x'00'",
    ] {
        let rig = used();
        tamper(&rig, &format!("{damage} WHERE position = 1"));
        rig.world(&["verify"]).ended(1, "log entry 1 is damaged");
        rig.world(&["show", "1"]).ended(2, "log entry 1 is damaged");
        let log = rig.world(&["log"]);
        log.ended(2, "log entry 1 is damaged");
        assert_eq!(log.stdout.lines().count(), 2);
        rig.world(&["gc"]).ended(2, "damaged");
        rig.sh("world apply; world run true");
    }
}

#[test]
fn a_damaged_object_is_named_and_never_applied() {
    let rig = used();
    let digest = rig.json(&["diff"])["changes"][0]["after"]["digest"].as_str().unwrap().to_owned();
    tamper(
        &rig,
        "UPDATE contents SET data = CAST('EVIL' AS BLOB) WHERE data = CAST('WORK\n' AS BLOB)",
    );
    rig.world(&["verify"]).ended(1, &format!("object {digest} is damaged"));
    rig.world(&["diff"]).ended(2, "is damaged");
    rig.world(&["apply"]).ended(2, "nothing was changed");
    assert_eq!(rig.sh("ls -A; world log >/dev/null"), "a\n");
    tamper(&rig, &format!("DELETE FROM objects WHERE digest = x'{}'", &digest[7..]));
    rig.world(&["verify"]).ended(1, &format!("object {digest} is missing"));
}

#[test]
fn a_derived_row_that_the_log_does_not_bear_out_is_found() {
    let rig = used();
    tamper(
        &rig,
        "UPDATE derived SET value = replace(value, '\"name\":\"w\"', '\"name\":\"x\"') WHERE space = 'workspaces'",
    );
    rig.world(&["verify"]).ended(1, "`workspaces` table is damaged");
}

#[test]
fn a_store_from_a_newer_version_is_refused_and_left_as_it_is() {
    let rig = used();
    tamper(&rig, "PRAGMA user_version = 99");
    let before = fs::read(rig.state().join("store.sqlite")).unwrap();
    rig.world(&["log"]).ended(2, "has format 99");
    rig.world(&["run", "true"]).ended(125, "upgrade World");
    assert_eq!(fs::read(rig.state().join("store.sqlite")).unwrap(), before);
}

#[test]
fn gc_removes_what_nothing_refers_to_and_keeps_undo_whole() {
    let rig = used();
    rig.sh("echo out > .gitignore; head -c 3M /dev/urandom > large");
    let before = rig.tree();
    rig.run("x", "head -c 3M /dev/urandom > large; echo UNREFERENCED | rev > out");
    // Looking at an ignored file stores it.
    rig.sh("world diff x out; world apply x");
    assert_eq!(rig.json(&["gc"])["store"]["objects"], 1);
    assert!(!rig.state_holds("DECNEREFERNU"));
    rig.sh("world verify; world undo");
    assert_eq!(rig.tree(), before);
    assert_eq!(rig.run("w", "cat b"), "WORK\n");
}

#[test]
fn a_backup_taken_during_a_run_restores_everything() {
    let rig = used();
    let mut running = rig.start(&["-w", "live"], "echo ready; read go");
    let root = rig.json(&["backup", &format!("{}/backup", rig.top.display())])["root"].clone();
    rig.try_sh("world backup $TOP/backup").ended(2, "exists already");
    rig.try_sh("world restore $TOP/backup").ended(2, "still running");
    running.proceed();
    running.finish().succeeded();

    fs::write(rig.state().join("store.sqlite"), "ruined".repeat(1000)).unwrap();
    rig.sh("rm -f ~/.local/share/world/projects/*/store.sqlite-*");
    rig.world(&["verify"]).ended(1, "file is damaged");
    rig.try_sh("sed s/WORK/EVIL/g $TOP/backup > $TOP/bad; world restore $TOP/bad")
        .ended(2, "is damaged");
    assert_eq!(rig.json(&["restore", &format!("{}/backup", rig.top.display())])["root"], root);
    assert_eq!(rig.run("w", "cat a b"), "base\nWORK\n");
    assert_eq!(rig.run("live", "ls"), "a\n");
    rig.sh("world apply w; test -f b; world verify");
}

#[test]
fn a_store_whose_rows_were_derived_by_older_rules_gets_them_anew() {
    let rig = Rig::for_self();
    rig.run("w", "echo new > a");
    let db = rusqlite::Connection::open(rig.state().join("store.sqlite")).unwrap();
    assert!(db.execute("DELETE FROM derived WHERE space != 'workspaces'", []).unwrap() > 0);
    rig.sh("world verify; world apply; world why a:1");
}

#[test]
fn what_is_no_backup_is_named_and_changes_nothing() {
    let rig = Rig::for_user();
    rig.sh("seq 1000 > notes; mkdir folder");
    rig.run("w", "true");
    rig.world(&["restore", "notes"]).ended(2, "notes is not a whole backup");
    rig.world(&["restore", "folder"]).ended(2, "folder: ");
    assert_eq!(rig.names(), ["w"]);
}

#[test]
fn a_frozen_copy_whose_tree_was_collected_is_not_built_on() {
    let rig = Rig::for_user();
    let killed = rig.try_sh("echo 0 > a; WORLD_CRASH_AT=2 exec world run -- true");
    assert!(killed.stderr.contains("before a commit"), "{killed}");
    rig.sh("echo 1 > a; world run -w w1 -- true; world gc");
    for number in 2..12 {
        rig.sh(&format!("echo {number} > a"));
        assert_eq!(rig.run(&format!("w{number}"), "cat a"), format!("{number}\n"));
    }
    rig.assert_sound();
}
