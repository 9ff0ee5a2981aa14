//! `world forget`: what it erases is gone, and all else stays.

use serde_json::json;
use world_core::Digest;

use crate::{client::Agent, rig::Rig};

#[test]
fn a_forgotten_payload_is_gone_and_the_chain_still_verifies() {
    let rig = Rig::for_user();
    rig.run("w", "echo IN-ARGUMENTS >/dev/null; echo TUPTUO-NI | rev; echo ELIF-NI | rev > leaked; seq 500000");
    let digest = rig.json(&["diff"])["changes"][0]["after"]["digest"].as_str().unwrap().to_owned();
    let canaries = ["IN-ARGUMENTS", "IN-OUTPUT", "IN-FILE"];
    assert!(canaries.iter().all(|canary| rig.state_holds(canary)));
    let log = rig.sh("world log --json | sed 's/.*\"hash\"://; s/,\"argv.*/}/'");

    rig.world(&["forget", &digest]).ended(2, "w still holds that as leaked");
    rig.world(&["forget", rig.json(&["show", "2"])["trees"][0].as_str().unwrap()])
        .ended(2, "lists files");
    rig.sh(&format!("world discard; world forget 1; world forget 2; world forget {digest}; world verify; world gc; world backup $TOP/b; world restore $TOP/b"));
    assert!(!canaries.iter().any(|canary| rig.state_holds(canary)));
    assert!(rig.sh("world log --json | sed 's/.*\"hash\"://; s/,\"argv.*/}/'").starts_with(&log));
    rig.world(&["show", "2"]).ended(0, "(forgotten)");
    rig.world(&["show", &digest]).ended(1, "erased by `world forget`");
}

#[test]
fn forgetting_an_entry_spares_what_undo_and_other_calls_need() {
    let rig = Rig::for_user();
    rig.sh("echo precious > a; world run -w w -- cat a; world run -w w -- rm a; world apply");
    let output = rig.entries("run.finished")[0]["index"].to_string();
    rig.world(&["forget", &output]).ended(2, "cannot be undone");
    assert_eq!(rig.sh("world undo > /dev/null; cat a"), "precious\n");

    let mut agent = Agent::connect(&rig, &["-w", "calls"]);
    let [_, second, _] = ["x", "y", "z"].map(|name| agent.write_file(name, name));
    rig.sh(&format!("world forget {second}"));
    assert_eq!(rig.json(&["replay", "calls"])["unreplayable"], json!([second]));
}

#[test]
fn forgetting_output_cannot_take_a_part_out_of_a_large_file() {
    let rig = Rig::for_user();
    rig.sh("seq 170000 > big; world run -w w -- tail -c +1048577 big > /dev/null");
    let output = rig.entries("run.finished")[0]["index"].to_string();
    rig.world(&["forget", &output]).ended(2, "is also a part of the object");
    rig.assert_sound();
}

fn digest_of(line: &str) -> String {
    Digest::of(format!("{line}\n")).to_string()
}

#[test]
fn only_the_closed_workspaces_that_had_the_file_lose_their_commits() {
    let rig = Rig::for_user();
    let commit = "git add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm";
    rig.sh(&format!("git init -q; echo a > a; {commit} first"));
    rig.run("leaky", &format!("echo KAEL | rev > leak; {commit} leak"));
    rig.run("leaky", "rm leak");
    rig.run("clean", &format!("echo b > b; {commit} mine"));
    rig.sh(&format!(
        "world discard leaky; world discard clean; world forget 1; world forget {}",
        digest_of("LEAK")
    ));
    rig.sh("world undo; world undo");
    assert_eq!(rig.run("clean", "git log --format=%s"), "mine\nfirst\n");
    assert_eq!(rig.run("leaky", "git log --format=%s"), "first\n");
}

#[test]
fn a_copy_that_no_tree_lists_is_found() {
    let rig = Rig::for_user();
    rig.sh("echo out/ > .gitignore");
    rig.run(
        "w",
        "mkdir -p out/shut; echo DERONGI | rev | tee out/a > out/shut/a; chmod 0 out/shut",
    );
    rig.sh("world apply w out/a; rm out/a; world run -w w -- rm out/a");
    rig.world(&["forget", &digest_of("IGNORED")]).ended(2, "the workspace w still holds that");
    rig.sh(&format!("world discard w; world forget {}", digest_of("IGNORED")));
    assert!(!rig.state_holds("IGNORED"));

    rig.sh("world target create t --output o=made; world target exec t -- sh -c 'echo DETROPXE | rev > made'; world target stop t");
    rig.world(&["forget", &digest_of("EXPORTED")]).ended(2, "the target t still holds that");
    rig.sh(&format!("world target destroy t; world forget {}", digest_of("EXPORTED")));
    assert!(!rig.state_holds("EXPORTED"));
}

#[test]
fn a_call_is_forgotten_with_its_command() {
    let rig = Rig::for_user();
    rig.sh("world call exec -w w -a 'command=echo TUPTUO-NI | rev # IN-ARGUMENTS'");
    let call = rig.entries("call.finished")[0]["index"].to_string();
    rig.sh(&format!("world forget {call}"));
    assert!(!rig.state_holds("IN-ARGUMENTS") && !rig.state_holds("IN-OUTPUT"));
    rig.assert_sound();
}

#[test]
fn what_needed_a_forgotten_file_says_so() {
    let rig = Rig::for_user();
    rig.sh("echo old > a; world run -w applied -- sh -c 'echo new > a'; world apply");
    rig.world(&["forget", &digest_of("old")]).ended(0, "`world undo` cannot go back past it");

    rig.sh("echo leaked > leak; world run -w w -- touch b; world discard w; rm leak");
    rig.sh(&format!("world forget {}; world undo", digest_of("leaked")));
    rig.try_run(&["-w", "w"], "true")
        .ended(125, "leak, whose content was erased by `world forget`");
    rig.sh("world apply w; test -f b");
}
