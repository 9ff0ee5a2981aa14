//! Bundles as others check them, watching, and what does not depend on the driver.

use std::process::{Command, Stdio};

use proptest::{
    prelude::*,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};

use crate::{
    rig::{Rig, Running, eventually, tool},
    support::Seen,
    target_rig::{Lab, each},
};

const CHECK_ENVELOPE: &str = r#"
import hashlib, json, sys, tarfile
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

bundle = tarfile.open(sys.argv[1])
fields = json.load(bundle.extractfile("envelope.json"))
key = SSlibKey.from_crypto(load_pem_public_key(open(sys.argv[2], "rb").read()), keyid=fields["signatures"][0]["keyid"])
envelope = Envelope.from_dict(fields)
envelope.verify([key], 1)
statement = json.loads(envelope.payload)
for subject in statement["subject"]:
    assert hashlib.sha256(bundle.extractfile(subject["name"]).read()).hexdigest() == subject["digest"]["sha256"]
print(statement["_type"], statement["predicateType"])
"#;

#[test]
fn a_bundle_verifies_elsewhere_and_its_damage_is_named() {
    let Some(python) = tool("bin").map(|folder| folder.join("python3")) else { return };
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    let check_independently = || -> Seen {
        Command::new(&python)
            .args(["-c", CHECK_ENVELOPE, "b.tar", "key"])
            .current_dir(&lab.top)
            .output()
            .unwrap()
            .into()
    };
    lab.create("--disk 1M");
    lab.target("stop t --bundle b.tar").ended(2, "has had no run");
    lab.exec("echo 12 passed | tr 1 3");
    let record = lab.seal()["commands"][0]["stdout"]["records"][0].as_str().unwrap().to_owned();
    assert_eq!(
        check_independently().succeeded(),
        "https://in-toto.io/Statement/v1 urn:world:run:v1\n"
    );
    lab.sh("ln -s $TOP/b.tar link");
    lab.target("stop t --bundle link").ended(2, "it is not a regular file");

    let stranger = rig.sibling();
    let verify = |script: &str| {
        stranger.try_sh(&format!("cd $TOP; cp {0}/b.tar {0}/key .; {script}; cd /; world verify $TOP/b.tar --key $TOP/key", lab.top.display()))
    };
    verify("true").ended(0, "completed: commands 1");
    verify("sed -i 's/^32 passed/33 passed/; s/\\x0032 passed/\\x0033 passed/' b.tar")
        .ended(1, &format!("record `{record}` is damaged"));
    verify(
        "mkdir x; cd x; tar -xf ../b.tar; sed -i s/completed/failed/ run.json; tar -cf ../b.tar *",
    )
    .ended(1, "record `run.json` is damaged");
    verify("truncate -s -2048 b.tar").ended(1, "cut short");
    verify("(cd ~/code/project; world key) > key").ended(1, "not signed with this key");
    lab.try_sh("world verify --checkpoint $TOP/b.tar").ended(0, "complete");

    lab.try_exec("head -c 900000 /dev/zero | tee a > b");
    lab.seal();
    assert!(check_independently().succeeded().ends_with("urn:world:unfinished-run:v1\n"));
}

#[test]
fn watch_resumes_anywhere_and_a_stalled_reader_holds_nothing_up() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.create("");
    let mut stalled = lab.command("world").arg("watch").stdout(Stdio::piped()).spawn().unwrap();
    let mut live = Running::spawn(lab.command("world").args(["watch", "t"]));
    let mut running =
        lab.start_exec("/bin/echo ready; read go; for n in $(seq 600); do /bin/true $n; done");
    while !live.line().contains(r#"["/bin/echo","ready"]"#) {}
    running.proceed();
    running.finish().succeeded();
    assert_eq!(lab.seal()["gaps"], json!([]));
    stalled.kill().unwrap();
    stalled.wait().unwrap();

    let all = lab.sh("world watch --once");
    let lines: Vec<_> = all.split_inclusive('\n').collect();
    assert_eq!(lines.iter().filter(|line| line.contains(r#""program":"/bin/true""#)).count(), 600);
    for position in [0, 4, 300, lines.len() - 1] {
        let cursor = lines[position].parse::<Value>().unwrap()["cursor"].clone();
        assert_eq!(
            lab.sh(&format!("world watch --once --after {cursor}")),
            lines[position + 1..].concat()
        );
    }
    lab.try_sh("world watch --after 9999.0").ended(2, "has not reached");
    assert_eq!(lab.sh("world watch --once other"), "");
}

#[test]
fn top_measures_what_runs_and_never_shows_a_zero_for_what_it_cannot() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.sh("world target create idle; world target create t");
    let _running = lab.start_exec("exec python3 -c 'held = b\"x\" * (50 << 20); print(\"ready\", flush=True)\nwhile True: pass'");
    eventually(|| {
        lab.json(&["top"])["targets"][1]["survey"]["load"]["cpu_us"].as_u64() > Some(100_000)
    });
    let top = lab.json(&["top"])["targets"].clone();
    assert!(
        top[0]["survey"].is_null()
            && top[1]["survey"]["load"]["memory_bytes"].as_u64() > Some(50 << 20)
    );
    let table = lab.sh("world top | tr -s ' '");
    assert!(table.contains("idle@1 ready - - - -") && table.contains("python3 -c"), "{table}");
    eventually(|| lab.sh("world watch --once").contains(r#""signal":"usage""#));
}

#[test]
fn secrets_are_masked_in_all_that_is_seen_and_a_run_can_be_forgotten() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.create("");
    lab.sh("world target exec t -- true; world target stop t");
    lab.sh("world target exec t -e API_TOKEN=CANARY-0123456789 -- sh -c '/bin/echo $API_TOKEN; /bin/echo PRIV$0' ATE");
    lab.seal();
    assert!(!lab.state_holds("CANARY") && lab.state_holds("PRIVATE"));
    lab.sh(&format!("world forget {}; world verify; world watch --once", lab.last_run()["sealed"]));
    assert!(!lab.state_holds("PRIVATE"));
    lab.target("bundle t $TOP/again.tar").ended(2, "erased by `world forget`");
    lab.sh("world target bundle t@1 $TOP/other.tar; world verify $TOP/other.tar");
}

#[test]
fn a_run_with_a_damaged_entry_is_still_sealed_and_says_so() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.create("");
    lab.exec("true");
    crate::store::tamper(
        &lab,
        "UPDATE log SET body = x'00' WHERE instr(body, CAST('target.command_started' AS BLOB))",
    );
    assert_eq!(each(&lab.seal()["gaps"], "signal"), ["log"]);
}

#[test]
fn commands_that_start_at_once_share_a_run_and_restore_waits_for_its_end() {
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.create("");
    lab.sh("world backup $TOP/backup; for n in 1 2 3 4 5 6; do world target exec t -- sh -c \"echo $n >> all\" & done; wait");
    assert_eq!(
        (lab.exec("wc -l < all"), lab.show()["runs"].as_array().unwrap().len()),
        ("6\n".into(), 1)
    );
    lab.try_sh("world restore $TOP/backup").ended(2, "a target of this project is running");
    lab.sh("world gc; world discard; world gc; world target exec t -- test -e all");
    lab.target("pull t all").ended(2, "has been closed");
    lab.try_exec("kill -KILL $PPID; sleep 60").ended(125, "the sandbox ended before its run did");
    assert_eq!(each(&lab.last_run()["incidents"], "class"), ["sandbox"]);
}

/// The list of changes, against listings that were made inside before and after.
#[test]
fn random_edits_are_listed_as_they_were_made() {
    const PATH: &str = "[abc](/[abc]){0,2}";
    let edit = (0..6u8, PATH, PATH).prop_map(|(kind, path, other)| match kind {
        0 | 1 => format!("mkdir -p $(dirname {path}); echo {other} > {path}"),
        2 => format!("rm -rf {path}"),
        3 => format!("rm -rf {path}; mkdir -p {path}"),
        4 => format!("mv -T {path} {other}"),
        _ => format!("test ! -f {path} || chmod 700 {path}"),
    });
    let edits = prop::collection::vec(edit, 12).prop_map(|edits| {
        edits.iter().map(|edit| format!("({edit}) 2>/dev/null || true\n")).collect::<String>()
    });
    let mut runner = TestRunner::new(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() });
    let rig = Rig::for_user();
    let lab = Lab::new(&rig, None);
    lab.sh("for top in a b; do for inner in a b c; do mkdir -p $top/$inner; echo 0 | tee $top/$inner/a > $top/$inner/b; done; done; echo 0 > c");
    lab.create("--input a --input b");
    for _ in 0..12 {
        let script = edits.new_tree(&mut runner).unwrap().current();
        lab.sh("world target push t c");
        let listing = || lab.exec("find . -type f -printf '%P %m ' -exec cat {} ';'");
        let (before, _, after) = (listing(), lab.exec(&script), listing());
        let path = |line: &str| line.split(' ').next().unwrap().to_owned();
        let only_in = |own: &str, other: &str| {
            Vec::from_iter(own.lines().filter(|line| other.lines().all(|it| it != *line)).map(path))
        };
        let (old, new) = (only_in(&before, &after), only_in(&after, &before));
        let kind = |path| {
            if !old.contains(path) {
                "added"
            } else if new.contains(path) {
                "modified"
            } else {
                "deleted"
            }
        };
        let expected = std::collections::BTreeSet::from_iter(
            old.iter().chain(&new).map(|path| format!("{} {path}", kind(path))),
        );
        lab.seal();
        let files: Vec<Value> = serde_json::from_str(&lab.record("files.json")).unwrap();
        let listed = files.iter().map(|file| {
            format!("{} {}", file["kind"].as_str().unwrap(), file["path"].as_str().unwrap())
        });
        assert_eq!(std::collections::BTreeSet::from_iter(listed), expected, "{script}");
    }
}

#[test]
fn a_refused_push_leaves_what_the_last_run_wrote() {
    let rig = Rig::for_user();
    rig.sh("touch input; world target create t; world target exec t -- sh -c 'echo kept > result'; world target stop t");
    rig.world(&["target", "push", "t", "missing"]).ended(2, "has nothing at `missing`");
    let wrong = format!("sha256:{}", "0".repeat(64));
    rig.world(&["target", "push", "t", "input", "--digest", &wrong]).ended(2, "and not sha256:0");
    rig.sh("world target pull t result; world target destroy t; world apply");
    assert_eq!(rig.read("result"), "kept\n");
}

#[test]
fn watch_keeps_a_character_whole_and_says_if_its_target_is_unknown() {
    let rig = Rig::for_user();
    rig.sh(r"world target create t; world target exec t -- sh -c 'printf h\\303; sleep 0.1; printf \\251llo'; world target destroy t");
    let seen = rig.world(&["watch", "t", "--once"]);
    seen.ended(0, "there is no target named `t` now");
    assert!(seen.stdout.contains("éllo"), "{seen}");
}
