//! `why`, `replay`, `provenance`, and forking an entry.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use serde_json::{Value, json};
use world_store::{Draft, Store};

use crate::{client::Agent, rig::Rig};

fn blamed(rig: &Rig, args: &[&str]) -> Value {
    let seen = rig.world(&[&["why", "--json"], args].concat());
    serde_json::from_str::<Value>(&seen.stdout).unwrap_or_else(|_| panic!("{seen}"))["line"]["entry"].clone()
}

#[test]
fn what_was_read_outlives_a_workspace_that_was_only_read() {
    let rig = Rig::for_user();
    rig.sh("echo old > a; echo rule > b; world call read --arg path=a; world call read --arg path=b; echo human > a");
    assert_eq!(rig.names(), [""; 0]);
    let write = "world call write --arg path=a --arg content=stale";
    rig.try_sh(write).ended(1, "on the host, since you last read it");
    rig.sh(&format!("world call read --arg path=a; {write}; world apply; world verify"));
    assert_eq!(rig.json(&["why", "a:1"])["read"][1]["path"], "b");
}

#[test]
fn every_line_is_credited_to_its_writer_after_random_edits_moves_and_human_changes() {
    for seed in 0..2 {
        let (rig, mut random) = (Rig::for_user(), ChaCha8Rng::seed_from_u64(seed));
        let (mut lines, mut path) = (vec![("start".to_owned(), Value::Null)], "f".to_owned());
        let text = |lines: &[(String, Value)]| {
            lines.iter().map(|(line, _)| format!("{line}\n")).collect::<String>()
        };
        for round in 0..4 {
            lines.insert(
                random.next_u32() as usize % lines.len(),
                (format!("human {round}"), Value::Null),
            );
            rig.sh(&format!("printf %s '{}' > {path}", text(&lines)));
            let mut agent = Agent::connect(&rig, &["-w", &format!("w{round}")]);
            for step in 0..6 {
                let (at, new) =
                    (random.next_u32() as usize % lines.len(), format!("line {round}.{step}"));
                if step == 3 {
                    agent.ok("move", json!({"from": path, "to": format!("{path}x")}));
                    path.push('x');
                    continue;
                }
                let removed = usize::from(random.next_u32() % 3 == 0);
                lines.splice(at..at + removed, [(new, Value::Null)]);
                lines[at].1 = match random.next_u32() % 2 {
                    0 => {
                        agent.read(&path);
                        agent.write_file(&path, &text(&lines)).into()
                    }
                    _ => (agent.ok(
                        "exec",
                        json!({"command": format!("printf %s '{}' > {path}", text(&lines))}),
                    )["job"]
                        .as_u64()
                        .unwrap()
                        + 1)
                    .into(),
                };
            }
            agent.end();
            rig.sh("world apply");
        }
        for (number, (line, entry)) in (1..).zip(&lines) {
            assert_eq!(&blamed(&rig, &[&format!("{path}:{number}")]), entry, "seed {seed}: {line}");
        }
    }
}

#[test]
fn a_line_is_not_credited_to_work_that_was_not_applied() {
    let rig = Rig::for_user();
    rig.sh("printf 'a {\\n}\\n' > f; world run -w w -- sh -c 'printf \"b {\\n}\\n\" >> f'");
    let entry = rig.entries("run.finished")[0]["index"].clone();
    assert_eq!(
        [2, 3, 4].map(|line| blamed(&rig, &["-w", "w", &format!("f:{line}")])),
        [Value::Null, entry.clone(), entry.clone()]
    );
    rig.world(&["why", "f:3"]).ended(2, "name its workspace with -w");
    rig.sh("world apply; cp f $TOP/same; sed -i 's/$/\\r/' f");
    assert_eq!(blamed(&rig, &["f:3"]), entry);
    rig.sh("cp $TOP/same f; cp f renamed");
    assert_eq!(blamed(&rig, &["renamed:3"]), entry);
    rig.sh("world undo; cp $TOP/same f");
    rig.world(&["why", "f:3"]).ended(1, "in a workspace that was not applied");

    rig.run("many", "for n in $(seq 300); do echo $n > file$n; done");
    rig.sh("world apply many");
    rig.world(&["why", "file99:1"]).ended(0, "(by the owner");
}

#[test]
fn why_takes_an_entry_a_digest_or_an_answer_and_names_a_broken_link() {
    let rig = Rig::for_user();
    rig.sh("echo the-content > a; world call read -w w --arg path=a > $TOP/answer; world call write --arg path=b --arg content=x");
    let answer: Value = serde_json::from_str(&rig.sh("cat $TOP/answer")).unwrap();
    for target in [
        answer["world"]["entry"].to_string(),
        answer["world"]["plan"].to_string(),
        answer["world"]["effects"][0]["record"].to_string(),
        "< $TOP/answer".into(),
    ] {
        assert!(rig.sh(&format!("world why {target}")).contains("call       read"), "{target}");
    }
    rig.try_sh("sed s/the-content/forged/ $TOP/answer | world why")
        .ended(1, "no call in this log gave that answer");
    rig.world(&["why", "999"]).ended(1, "nothing named");
    assert_eq!(
        Agent::connect(&rig, &["-w", "w"]).ok("why", json!({"target": "b:1"}))["read"][0]["path"],
        "a"
    );
    Agent::connect(&rig, &["-w", "other"]).refused(
        "why",
        json!({"target": "1"}),
        "this workspace's entries",
    );

    crate::store::tamper(
        &rig,
        "UPDATE contents SET data = CAST(replace(data, 'the-content', 'the-forgery') AS BLOB) WHERE instr(data, '\"lines\"')",
    );
    rig.world(&["why", "-w", "w", "b:1"]).ended(2, "BROKEN");
    rig.world(&["replay"]).ended(1, "entry 1 diverges in its record");
}

#[test]
fn replay_has_no_effect_and_names_the_first_divergence() {
    let rig = Rig::for_self();
    rig.sh("world call exec -w w --arg 'command=echo x >> f'; world call read --arg path=f; world call read --arg path=../f || true");
    assert_eq!(rig.sh("world replay w"), "3 calls replayed, byte for byte\n");
    assert_eq!((rig.entries("run.started").len(), rig.run("w", "cat f")), (1, "x\n".into()));
    rig.sh("world forget 5");
    assert_eq!(rig.json(&["replay"])["unreplayable"], json!([5]));

    // A sound chain that holds an entry which no transition would have led to.
    let store = Store::open(&rig.state().join("store.sqlite")).unwrap();
    let mut forged: Draft = store.entry(4).unwrap().content;
    forged.data["started"] = Value::Null;
    let index = store
        .write(|tx| {
            forged.data["input"] = json!(tx.put(br#"{"command":"echo y >> f"}"#)?);
            tx.append(forged)
        })
        .unwrap()
        .index;
    rig.world(&["replay", "w"]).ended(1, &format!("entry {index} diverges in its plan"));
}

#[test]
fn any_entrys_files_can_be_forked_and_a_trailer_names_the_entries() {
    let rig = Rig::for_user();
    rig.sh("echo 0 > a; git init -q; git add a");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    let entries = ["1", "2"].map(|text| {
        (agent.write_file("a", text), agent.ok("list", json!({}))["world"]["entry"].clone())
    });
    agent.end();
    rig.sh("world apply; git -c user.name=t -c user.email=t@example.test commit -qam Change --trailer \"$(world provenance)\"");
    let last = rig.entries("apply.finished").pop().unwrap();
    let trailer = rig.sh("git log --format='%(trailers:key=World-Provenance,valueonly)'");
    assert!(
        trailer.contains(&format!(
            "workspace=w entries=0-{} head={}",
            last["index"],
            last["hash"].as_str().unwrap()
        )),
        "{trailer}"
    );

    rig.sh("world gc");
    for (reference, text) in [
        ("0".to_owned(), "0\n"),
        (entries[0].0.to_string(), "1"),
        (entries[0].1.to_string(), "1"),
        (entries[1].1.to_string(), "2"),
    ] {
        rig.sh(&format!("world fork {reference} at{reference}"));
        assert_eq!(rig.run(&format!("at{reference}"), "cat a"), text);
    }
    assert_eq!(blamed(&rig, &["-w", &format!("at{}", entries[0].0), "a:1"]), entries[0].0);
    rig.assert_sound();
}

#[test]
fn only_what_an_apply_carried_before_the_fork_is_credited() {
    let rig = Rig::for_user();
    rig.sh("echo base | tee f g");
    let [own, other] = ["own", "other"].map(|name| {
        rig.run(name, "echo same | tee -a f g");
        rig.entries("run.finished").pop().unwrap()["index"].clone()
    });
    rig.sh("world apply other f; echo same >> g");
    assert_eq!(
        [&["-w", "own", "f:2"][..], &["f:2"], &["g:2"]].map(|it| blamed(&rig, it)),
        [own, other.clone(), Value::Null]
    );
    rig.sh("echo base > g; world apply other");
    let line = &rig.json(&["why", "g:2"])["line"];
    assert_eq!(
        (&line["entry"], &line["applied"]),
        (&other, &rig.entries("apply.finished")[1]["index"])
    );
}

#[test]
fn a_line_keeps_its_writer_through_moves_and_a_forgotten_version() {
    let rig = Rig::for_user();
    rig.sh("mkdir src; printf 'human\\nsecond\\n' > src/a; echo b > src/b; echo fresh > new; echo stale > current");
    rig.run("w", "mv src lib; sed -i s/second/SECRET/ lib/a; mv new current");

    rig.run("w", "sed -i s/SECRET/clean/ lib/a");
    let cleaned = rig.entries("run.finished").pop().unwrap()["index"].clone();
    rig.sh("world apply");
    let all = || ["lib/a:1", "lib/a:2", "current:1"].map(|line| blamed(&rig, &[line]));
    assert_eq!(all(), [Value::Null, cleaned, Value::Null]);

    rig.run("again", "sed -i s/clean/HIDDEN/ lib/a");
    let hidden = format!("sha256:{}", &rig.run("again", "sha256sum lib/a")[..64]);
    rig.run("again", "sed -i s/HIDDEN/last/ lib/a");
    rig.sh(&format!("world apply; world forget {hidden}"));
    assert_eq!(blamed(&rig, &["lib/a:1"]), Value::Null);
    assert_eq!(rig.json(&["why", "lib/a:2"])["forgotten"], json!([hidden]));
}

#[test]
fn knowledge_follows_a_moved_folder_and_no_refusal_adds_to_it() {
    let rig = Rig::for_user();
    rig.sh("mkdir d; echo old | tee g d/f");
    let [mut slow, mut quick] =
        ["slow", "quick"].map(|name| Agent::connect(&rig, &["-w", "w", "--agent", name]));
    for path in ["g", "d/f"] {
        slow.read(path);
        quick.write_file(path, "new\n");
    }
    slow.refused("read", json!({"path": "g", "offset": 500}), "no line 500");
    slow.refused("move", json!({"from": "g", "to": "archive/"}), "slash");
    slow.ok("move", json!({"from": "d", "to": "e"}));
    for path in ["g", "e/f"] {
        slow.refused("write", json!({"path": path, "content": ""}), "since you last read it");
    }
}

#[test]
fn a_line_that_was_put_back_is_not_the_agents_and_one_in_an_unlike_file_is() {
    let rig = Rig::for_user();
    rig.sh(r"printf 'first\nmine\n' > f; printf 'import os\nx = 1\n' > old.py; echo human > grows");
    rig.run("w", "sed -i /mine/d f");
    rig.run("w", "echo mine >> f");
    rig.run("w", r"rm old.py; printf 'import os\nos.abort()\n' > new.py");
    rig.run("w", "mv grows grown; seq 5 >> grown");
    rig.sh("world apply");
    rig.world(&["why", "grown:1"]).ended(1, "outside World");
    rig.world(&["why", "f:2"]).ended(1, "outside World");
    rig.world(&["why", "new.py:1"]).ended(0, "os.abort");
}
