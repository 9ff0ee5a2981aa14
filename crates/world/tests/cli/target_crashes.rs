//! SIGKILL at every named point of a target's commands and of its supervisor.

use serde_json::Value;

use crate::{
    crashes::can_crash,
    rig::Rig,
    target_rig::{Engine, Lab},
};

const EXEC: &str = "exec t -- sh -c 'echo 1 > file; sh -c \"sleep 60; true\" $0 & echo ran' $MARK";

/// Every run that began has exactly one bundle, and that verifies. Returns their states.
fn check_settled(lab: &Lab, checked: &mut usize) -> Vec<Value> {
    lab.sh("! world target show t 2>/dev/null || world target destroy t; world verify");
    lab.assert_nothing_is_left();
    let log: Vec<Value> = lab
        .sh("world log --json")
        .lines()
        .skip(*checked)
        .map(|line| line.parse().unwrap())
        .collect();
    *checked += log.len();
    let of_kind = |kind: &'static str| log.iter().filter(move |entry| entry["kind"] == kind);
    let sealed = Vec::from_iter(of_kind("target.sealed").map(|entry| &entry["data"]));
    assert_eq!(
        Vec::from_iter(of_kind("target.run_started").map(|entry| &entry["index"])),
        Vec::from_iter(sealed.iter().map(|it| &it["run"]))
    );
    assert_eq!(
        of_kind("target.command_started").count(),
        of_kind("target.command_finished").count()
    );
    assert_eq!(of_kind("driver.claimed").count(), of_kind("driver.released").count());
    for run in &sealed {
        lab.sh(&format!("world target bundle {} $TOP/b.tar; world verify $TOP/b.tar", run["run"]));
    }
    let failed = sealed.iter().filter(|run| run["state"] == "failed");
    assert!(failed.clone().all(|run| !run["gaps"].as_array().unwrap().is_empty()));
    assert_eq!(failed.count(), of_kind("target.incident").count());
    sealed.iter().map(|run| run["state"].clone()).collect()
}

fn kill_each_command_at_every_point(lab: &Lab) {
    let mut checked = 0;
    let running = format!("world target create t $DRIVER; world target {EXEC}");
    let steps = [
        ("", "create t $DRIVER", 3),
        ("world target create t $DRIVER", EXEC, 7),
        (&*running, "stop t", 1),
        (&*running, "reset t", 3),
    ];
    for (before, step, points_min) in steps {
        for point in 1.. {
            lab.sh(before);
            let seen = lab.try_sh(&format!("WORLD_CRASH_AT={point} world target {step}"));
            check_settled(lab, &mut checked);
            if !seen.stderr.contains("crashing at") {
                assert!(seen.status == Some(0) && point > points_min, "{step} at {point}: {seen}");
                break;
            }
        }
    }
}

/// Its points span starting, ending and sealing a run. Once one of them is past the seal, the run completes.
fn kill_the_supervisor_at_every_point(lab: &Lab) {
    let mut checked = 0;
    for point in 1.. {
        lab.create("");
        lab.try_sh(&format!("WORLD_SUPERVISOR_CRASH_AT={point} world target {EXEC}"));
        lab.sh("world target stop t");
        match &check_settled(lab, &mut checked)[..] {
            [state] if state == "failed" => {}
            [state] if state == "completed" => return assert!(point > 7, "{point}"),
            states => panic!("at {point}: {states:?}"),
        }
    }
}

as_each_user! {
    fn a_killed_command_leaves_nothing_but_one_bundle_for_each_run(rig) {
        can_crash().then(|| kill_each_command_at_every_point(&Lab::new(rig, None)));
    }

    fn a_killed_supervisor_leaves_nothing_but_one_bundle(rig) {
        can_crash().then(|| kill_the_supervisor_at_every_point(&Lab::new(rig, None)));
    }
}

#[test]
fn a_killed_command_leaves_no_container() {
    if let Some(engine) = Engine::start().filter(|_| can_crash()) {
        kill_each_command_at_every_point(&Lab::new(&Rig::for_user(), Some(&engine)));
    }
}

#[test]
fn a_killed_supervisor_leaves_no_container() {
    if let Some(engine) = Engine::start().filter(|_| can_crash()) {
        kill_the_supervisor_at_every_point(&Lab::new(&Rig::for_user(), Some(&engine)));
    }
}

#[test]
fn a_killed_recovery_is_taken_up_again() {
    let rig = Rig::for_user();
    let (lab, mut checked) = (Lab::new(&rig, None), 0);
    for point in (1..).take_while(|_| can_crash()) {
        lab.create("");
        lab.exec("true");
        assert!(lab.kill_supervisor());
        let seen = lab.try_sh(&format!("WORLD_CRASH_AT={point} world target show t"));
        assert_eq!(check_settled(&lab, &mut checked), ["failed"]);
        if seen.status == Some(0) {
            return assert!(point > 3);
        }
    }
}

#[test]
fn a_torn_last_write_is_reported_as_a_crash() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.create("");
    lab.exec("true");
    // An open reader keeps the last transaction in the write-ahead log, as a power cut would find it.
    let reader = rusqlite::Connection::open(lab.state().join("store.sqlite")).unwrap();
    reader
        .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    reader.execute_batch("SELECT count(*) FROM log").unwrap();
    lab.sh("world target stop t --bundle $TOP/before.tar");
    drop(reader);
    lab.sh(&format!(
        "cd {}; truncate -s -100 store.sqlite-wal; rm store.sqlite-shm",
        lab.state().display()
    ));
    lab.try_sh("world verify --checkpoint $TOP/before.tar")
        .ended(0, "cut short, and is sealed as failed");
    assert_eq!(lab.last_run()["incidents"][0]["class"], "control_plane");
}
