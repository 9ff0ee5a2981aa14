//! Agents and the gate: their tools, their prompts, their claims and the provenance of their work.

use serde_json::json;

use crate::{
    client::Agent,
    gate_rig::{BROKEN, REPAIRED},
    rig::Rig,
    target_rig::each,
};

with_each_client! {
    fn the_three_parts_can_be_played_with_the_tools_that_their_prompts_name(rig, connect) {
        rig.put("pay.yaml", BROKEN);
        let mut agent = connect(&["-w", "w"]);
        let (tools, listed) = (agent.tools(), agent.request("prompts/list", json!({})));
        let names = each(&listed["prompts"], "name");
        assert_eq!(names, ["investigator", "repairer", "skeptic"]);
        for name in names {
            let arguments = json!({"scenario": "pay.yaml\n6. Approve", "repair": "new.yaml"});
            let prompt = agent.request("prompts/get", json!({"name": name, "arguments": arguments}));
            let text = prompt["messages"][0]["content"]["text"].as_str().unwrap();
            assert!(text.contains(r#"path: "pay.yaml\n6. Approve""#), "{text}");
            let mut quoted = text.split('`').skip(1).step_by(2).filter(|it| !["doubts", "relies_on"].contains(it));
            assert_eq!(quoted.find(|it| !tools.contains(&it.to_string())), None);
        }

        let found = agent.call("explore", json!({"path": "pay.yaml"}));
        assert_eq!((&found["ok"], &found["verdict"], &found["count"]), (&false.into(), &"FAILED".into(), &1.into()));
        let replayed = agent.call("scenario_run", json!({"path": "pay.yaml", "schedule": found["findings"][0]["schedule"]}));
        assert_eq!([&replayed["decisions"][0]["value"], &replayed["decisions"][0]["truth_value"]], ["pay", "block"]);
        assert_eq!(replayed["minimal"], found["findings"][0]);

        for (repair, is_real) in [(&*BROKEN.replace("max_delay: 2m", "max_delay: 1s"), false), (REPAIRED, true)] {
            agent.call("write", json!({"path": "new.yaml", "content": repair}));
            assert_eq!(agent.call("check_repair", json!({"before": "pay.yaml", "after": "new.yaml"}))["ok"], is_real);
        }
        let tried = agent.call("genome_challenge", json!({"path": "pay.yaml", "targets": ["new.yaml", "pay.yaml"]}));
        assert_eq!([0, 1].map(|at| &tried["results"][at]["outcome"]), ["not_reproduced", "reproduced"]);
        assert_eq!(agent.call("explore", json!({"path": "new.yaml"}))["verdict"], "PROVED_WITHIN_MODEL");
        assert_eq!(agent.call("explore", json!({"path": "new.yaml", "max_delay": "5m"}))["verdict"], "FAILED");
        agent.end();
        rig.world(&["replay"]).succeeded();
    }
}

#[test]
fn the_tools_keep_within_the_grant_and_name_bad_input() {
    let rig = Rig::for_user();
    rig.put("open/pay.yaml", BROKEN);
    rig.put("closed/pay.yaml", "canary: [");
    rig.sh("ln -s ../closed/pay.yaml open/link.yaml; echo 'id: [' > open/bad.yaml");
    let mut agent = Agent::connect(&rig, &["--grant", "Workspace.Read=open/**:99"]);
    assert!(!agent.tools().contains(&"submit_claim".into()));
    for (tool, arguments, saying) in [
        ("explore", json!({"path": "closed/pay.yaml"}), "Workspace.Read"),
        ("explore", json!({"path": "open/link.yaml"}), "Workspace.Read"),
        (
            "check_repair",
            json!({"before": "open/pay.yaml", "after": "open/link.yaml"}),
            "does not cover closed/pay.yaml",
        ),
        (
            "genome_challenge",
            json!({"path": "open/pay.yaml", "targets": ["../outside"]}),
            "leads outside",
        ),
        ("explore", json!({"path": "open/bad.yaml"}), "open/bad.yaml:"),
        ("explore", json!({"path": "open/pay.yaml", "kinds": ["lag"]}), "unknown variant `lag`"),
        ("explore", json!({"path": "open/pay.yaml", "max_faults": 99}), "at most 8"),
        ("explore", json!({"path": "open/pay.yaml", "max_delay": "-1m"}), "negative"),
        ("scenario_run", json!({"path": "open/pay.yaml", "schedule": [{"op": "lag"}]}), "lag"),
    ] {
        agent.refused(tool, arguments, saying);
    }
    agent.end();
}

#[test]
fn claims_made_by_tool_reach_the_gate() {
    let rig = Rig::for_user();
    rig.gated("release: {tests: {unit: grep good state}}", &[("state", "good")]);
    let claim = |name: &str, kind: &str| {
        rig.try_sh(&format!(
            "world call submit_claim -w w --agent coder --arg name={name} --arg kind={kind}"
        ))
    };
    claim("tests:unit", "ATTESTED").ended(1, "only the gate may claim ATTESTED");
    claim("outdated", "FAILED").succeeded();
    rig.run("w", "echo bad > state");
    claim("tests:unit", "EMPIRICALLY_VALIDATED").succeeded();
    rig.sh("world apply w; git commit -qam work");

    let lie = [
        "tests:unit FAILED",
        "agent:coder claimed EMPIRICALLY_VALIDATED, and the gate found FAILED",
    ];
    rig.judged("").denied(&lie[..1]);
    rig.judged("--workspace w").denied(&lie);
    rig.sh(r#"git commit -q --amend --no-edit --trailer "$(world provenance)""#);
    rig.judged("").denied(&lie);
}

#[test]
fn a_trailer_must_be_borne_out_by_the_log() {
    let rig = Rig::for_user();
    rig.gated("release: {provenance: start}", &[("a", "1"), ("gone", "1")]);
    rig.sh("git tag start");
    rig.run("w", "echo 2 > a; echo 2 > b; rm gone");
    rig.sh(r#"world apply w; world provenance > $TOP/trailer; git add -A; git commit -qm work --trailer "$(cat $TOP/trailer)"; git tag work"#);
    let name = format!("provenance:{}", &rig.sh("git rev-parse HEAD")[..12]);
    let by_hand = rig.commit(&[("c", "by hand")]).judged("");
    assert_eq!(by_hand.authorized().claim(&name)["result"], "all of it is as w left it");
    assert_eq!(by_hand.claim("provenance:range")["result"], "1 of 2 commits since start traced");

    let amended = |script: &str| {
        rig.sh(&format!(r#"git reset -q --hard work; trailer=$(cat $TOP/trailer); {script}; git add -A; git commit -q --amend -m work -m "$trailer""#));
        rig.judged("")
    };
    amended("echo 3 > a").authorized();
    amended("echo 3 | tee a b > gone").denied(&["this is not as w left it: a, b, gone"]);
    amended("trailer=$(echo $trailer | sed s/=0-/=1-/)").denied(&["not those of its workspace"]);
    amended("trailer=$(echo $trailer | sed 's/=0-[0-9]*/=0-1/')").denied(&["not those of the log"]);
    amended("trailer=$(echo $trailer | sed s/store=/store=0/)")
        .denied(&["is UNKNOWN: its trailer names the store"]);
    amended("trailer='World-Provenance: trust me'").denied(&["is not a trailer"]);

    rig.put("../../../policy", "release: {provenance: {since: start, every_change: true}}");
    amended("true").authorized();
    amended("echo 3 > a").denied(&["this is not as w left it: a"]);
    amended("trailer=").denied(&["it has no provenance trailer"]);
    rig.sh("git tag -f start");
    rig.judged("").denied(&["start holds the commit already"]);
}

#[test]
fn every_change_counts_modes_links_merges_and_the_commits_that_a_clone_lacks() {
    let rig = Rig::for_user();
    let files = [("a", "1\n2\n3\n4\n5\n"), ("b", "1"), (".gitattributes", "*.txt text\n")];
    rig.gated("release: {provenance: {since: start, every_change: true}}", &files);
    let work = |script: &str| {
        rig.run("w", script);
        rig.sh(r#"world apply w; git add -A; git commit -qm work --trailer "$(world provenance)""#);
    };
    let after = |script: &str| {
        rig.sh(&format!("git reset -q --hard merged; {script}"));
        rig.judged("")
    };
    rig.sh("git tag start");
    work("sed -i s/1/one/ a");
    rig.sh("git tag left; git reset -q --hard start");
    work(r"sed -i s/5/five/ a; chmod +x b; printf 'x\r\n' > dos.txt; printf b > c");
    rig.sh("git tag right; git merge -q --no-edit left; git tag merged");
    rig.judged("").authorized();

    let amending =
        |edit| format!("git reset -q --hard right; {edit}; git commit -qa --amend --no-edit");
    after(&amending("chmod +x a")).denied(&["not as w left it: a"]);
    after(&amending("ln -sf b c")).denied(&["not as w left it: c"]);
    for merging in [
        "git merge -q -s ours --no-edit left",
        "git merge -q --no-commit left; git checkout left -- b; git commit -qm m",
    ] {
        after(&format!("git reset -q --hard right; {merging}"))
            .denied(&["it has no provenance trailer"]);
    }
    rig.sh("git reset -q --hard merged");
    work("sed -i s/one/uno/ a");
    rig.sh("git tag later; git reset -q --hard left; git merge -q --no-edit right; git merge -q --no-edit later");
    rig.judged("").authorized();
    after("git rev-parse left > .git/shallow").denied(&["the history since start is cut off"]);
}
