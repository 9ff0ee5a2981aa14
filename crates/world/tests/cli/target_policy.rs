//! `targets:` in `world.yaml`: what it allows, when it counts, and the operator's collectors.

use serde_json::json;

use crate::{
    rig::{Rig, eventually},
    target_rig::{Lab, each},
};

fn configure(lab: &Lab, text: &str) {
    std::fs::write(lab.project.join("world.yaml"), format!("targets:\n{text}\n")).unwrap();
}

#[test]
fn every_mistake_is_shown_with_its_line() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    configure(&lab, "  concurency: 2\n  recovery: {memory: retry, weather: reset}\n  collectors: {files: {ready: x}}\n  templates:
    web:\n      memory: 512\n      inputs: [../up]\n      collectors: [absent]\n      device: {serial: a b}");
    insta::assert_snapshot!(lab.target("create t"));
}

#[test]
fn limits_for_each_and_in_total_hold_without_trust() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    configure(
        &lab,
        "  concurrency: 2\n  each: {disk: 1G, lease: 10m, transfer: 1K}\n  total: {processes: 300}
  templates: {default: {processes: 100}, large: {processes: 250}}",
    );
    lab.target("create t --disk 2G")
        .ended(2, "would have `disk` of 2 GiB, and `targets.each` allows 1 GiB");
    lab.target("create t --processes 400").ended(2, "`targets.total` allows 300");
    lab.target("create t -t larg").ended(2, "Did you mean `large`?");
    lab.sh("head -c 2000 /dev/zero > big; head -c 600 big > small; for name in t u v; do world target create $name; done; world target create large -t large");
    lab.target("create t").ended(2, "already a target named `t`");
    lab.target("renew t --lease 1h").ended(2, "allows 10m");
    lab.target("push t big").ended(2, "holds more than 1 KiB");
    lab.sh("world target create tiny --disk 8500B; world target push tiny small");
    lab.target("push tiny small again").ended(2, "the disk or its limit leaves");
    lab.exec("head -c 600 /dev/zero > out");
    lab.target("export t out; world target export t out").ended(2, "holds more than 424 B");
    lab.target("exec large -- true")
        .ended(125, "the running targets would have `processes` of 350");
    lab.target("exec u -- true; world target exec v -- true")
        .ended(125, "lets 2 of the project's targets run at once");
    lab.sh("world target stop u; world target exec v -- true");
}

#[test]
fn policy_is_frozen_for_a_generation_and_compiled_against_this_host() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    configure(
        &lab,
        "  templates: {default: {timeout: 1h, inputs: data}}\n  recovery: {default: quarantine}",
    );
    lab.run("w", "echo 1 > data");
    lab.create("--disk 1M");
    let (first, doctor) = (lab.show(), lab.json(&["doctor"]));
    assert!(
        first["policy"]["host"].is_string() && first["policy"]["host"] == doctor["fingerprint"]
    );
    configure(&lab, "  templates: {default: {timeout: 2h, inputs: data, allow_net: crates}}");
    lab.run("w", "echo 2 > data");
    assert_eq!(lab.exec("cat data"), "1\n");
    lab.try_exec("head -c 900000 /dev/zero | tee a > b").ended(0, "disk incident");
    assert_eq!(
        (&lab.seal()["policy"], &lab.show()["state"]),
        (&first["policy_digest"], &json!("quarantined"))
    );

    lab.target("reset t").ended(2, "is not trusted, so a target may not reach");
    lab.world(&["trust"]).ended(0, "in `default` targets");
    lab.sh("world target reset t");
    assert!(lab.exec("cat data") == "2\n" && lab.show()["policy_digest"] != first["policy_digest"]);
    lab.target(&format!("create u --input data@{}", world_core::Digest::of("1\n")))
        .ended(2, "the input `data` is sha256:");
    if doctor["host"]["memory_cgroup"].is_null() {
        lab.target("create u --memory 1G").ended(2, "could not enforce a memory limit");
    }
}

const COLLECTORS: &str = "  collectors:
    slow: {run: 'sleep 0.3; echo $WORLD_TARGET > $TOP/was-ready; test -d /proc/$WORLD_TARGET_PID; echo listening >&2; trap \"echo flushed; exit\" TERM; sh -c \"sleep 600; true\" $MARK & wait', ready: listening}
    quits: {run: 'echo early; while test ! -e $TOP/quit; do sleep 0.02; done; exit 4'}
    mute: {run: sleep 600, ready: never, ready_within: 100ms}
  captures:
    listing: {run: ls $WORLD_TARGET_FILES}
    endless: {run: 'echo begun; sleep 600', ready: begun, duration: 100ms}
    broken: {run: exit 1}";

#[test]
fn collectors_are_awaited_supervised_and_accounted_for() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    configure(&lab, COLLECTORS);
    lab.target("create t --collector slow").ended(2, "may not execute `sleep 0.3;");
    lab.sh("world trust; touch $TOP/quit");
    lab.create("--require slow --collector quits,mute");
    lab.exec("touch made");
    assert_eq!(
        (lab.sh("cat $TOP/was-ready"), lab.target("capture t listing --wait").succeeded()),
        ("t\n".into(), "made\n".into())
    );
    assert_eq!(lab.target("capture t endless --wait").succeeded(), "begun\n");
    lab.target("capture t broken --wait").ended(1, "it exited with 1");
    lab.target("capture t lisitng").ended(2, "it has listing");
    let run = lab.seal();
    let covered = |name: &str| {
        run["coverage"].as_array().unwrap().iter().find(|it| it["signal"] == name).unwrap().clone()
    };
    assert_eq!(
        ["slow", "quits", "mute", "listing"].map(|name| covered(name)["status"].clone()),
        ["available", "degraded", "lost", "available"]
    );
    assert!(run["state"] == "completed" && covered("mute")["seen"].is_null());
    assert_eq!(lab.sh("cat $TOP/b/collectors/*-slow.stdout"), "flushed\n");
    lab.assert_nothing_is_left();

    lab.exec("true");
    assert!(lab.kill_supervisor());
    assert!(each(&lab.last_run()["gaps"], "signal").contains(&json!("slow")));
    lab.assert_nothing_is_left();
}

#[test]
fn a_required_observer_that_is_not_there_or_is_lost_fails_the_run() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    configure(&lab, COLLECTORS);
    lab.sh(
        "world trust; world target create u --require mute; world target create t --require quits",
    );
    let seen = lab.target("exec u -- echo ran");
    seen.ended(125, "the required collector `mute` was lost: it was not ready within 100ms");
    assert_eq!(seen.stdout, "");
    let mut running = lab.start_exec("echo ready; sleep 600");
    lab.sh("touch $TOP/quit");
    running.finish().ended(143, "an incident ended it");
    eventually(|| lab.last_run()["incidents"][0]["class"] == "observer");

    lab.sh("world target destroy t; world target create t --require output");
    lab.sh("world target exec t -- head -c 70000000 /dev/zero > /dev/null");
    let run = lab.seal();
    assert_eq!(
        (&run["state"], &run["gaps"][0]["count"]),
        (&json!("failed"), &json!(70_000_000 - (64 << 20)))
    );
}
