//! The gate as others meet it: their verifiers, their CI systems, the manual, and World's own release.

use std::{env, fs};

use serde_json::Value;
use world_core::yaml;

use crate::{
    gate_rig::{ATTEST, AUTHORIZE, BROKEN, REPAIRED},
    rig::{Rig, conda_tool, tool},
    support::{REPOSITORY, Seen, assert_shown, shell},
};

const GITHUB: &str = include_str!("../../../../packaging/ci/github.yml");
const GITLAB: &str = include_str!("../../../../packaging/ci/gitlab.yml");
const BUILDS: &str =
    "release: {build: {run: cp source app, artifacts: app}, tests: {unit: grep good app}}";
const OPEN_ENVELOPE: &str = r#"
import json, sys
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.dsse import Envelope
from securesystemslib.signer import SSlibKey

fields = json.load(open(sys.argv[1]))
key = SSlibKey.from_crypto(load_pem_public_key(open(sys.argv[2], "rb").read()), keyid=fields["signatures"][0]["keyid"])
envelope = Envelope.from_dict(fields)
envelope.verify([key], 1)
sys.stdout.buffer.write(envelope.payload)
"#;

#[test]
fn cosign_and_securesystemslib_verify_our_envelopes_and_take_no_denial_for_a_pass() {
    let (Some(cosign), Some(python)) = (tool("release/bin/cosign"), tool("bin")) else { return };
    let (rig, name) = (Rig::for_self(), "café-😀-\u{ff5e}-18446744073709551617");
    rig.gated(BUILDS, &[("source", "good"), (name, "notes")])
        .judged(&format!("--export $TOP --artifact {name}"))
        .authorized();
    rig.sh(&format!(
        "{AUTHORIZE} --sign $TOP/key --out yes.json; tar -xf $TOP/bundle envelope.json"
    ));
    rig.try_sh(&format!(
        "{AUTHORIZE} --sign $TOP/key --out no.json --invalidate-assumption toolchains"
    ))
    .ended(1, "DENIED");

    let (summary, evidence) =
        ("https://slsa.dev/verification_summary/v1", "urn:world:release-evidence:v1");
    let verify = |envelope: &str, kind: &str, artifact: &str| {
        rig.try_sh(&format!(
            "unshare -rn {} verify-blob-attestation --key $TOP/key.pub --signature {envelope} --type {kind} --insecure-ignore-tlog {artifact}",
            cosign.display()
        ))
    };
    verify("yes.json", summary, "$TOP/app").ended(0, "Verified OK");
    verify("yes.json", summary, name).ended(0, "Verified OK");
    verify("envelope.json", evidence, "$TOP/app").ended(0, "Verified OK");
    verify("yes.json", summary, "yes.json").ended(1, "no matching subject");
    verify("no.json", summary, "$TOP/app").ended(1, "invalid predicate type");

    let open = |envelope: &str| -> Value {
        let mut command = rig.command(python.join("python3").to_str().unwrap());
        let seen =
            command.args(["-c", OPEN_ENVELOPE, envelope]).arg(rig.top.join("key.pub")).output();
        serde_json::from_str(&Seen::from(seen.unwrap()).succeeded()).unwrap()
    };
    let (yes, commit) = (open("yes.json"), rig.sh("git rev-parse HEAD"));
    assert_eq!(
        (&yes["subject"][1]["name"], &yes["subject"][2]["digest"]["gitCommit"]),
        (&name.into(), &commit.trim().into())
    );
    assert_eq!(
        yes["predicate"]["inputAttestations"][0]["digest"]["sha256"],
        rig.sh("sha256sum envelope.json")[..64]
    );
    assert_eq!(open("envelope.json")["predicateType"], evidence);
    assert_eq!(open("no.json")["predicate"]["reasons"][0]["code"], "invalidated");
}

#[test]
fn keys_go_both_ways_with_openssl_and_rotate() {
    let rig = Rig::for_user();
    rig.gated(BUILDS, &[("source", "good")]);
    rig.sh("cd $TOP; openssl pkey -in key -pubout | cmp - key.pub; test $(stat -c %a key) = 600
            openssl genpkey -algorithm ed25519 -out next; openssl pkey -in next -pubout | sed 's/$/\r/' > next.pub");
    rig.sh(&ATTEST.replace("$TOP/key", "$TOP/next"));
    rig.try_sh(AUTHORIZE).ended(1, "none of the trusted keys signed");
    rig.try_sh(&format!("{AUTHORIZE} --key $TOP/next.pub")).ended(0, "AUTHORIZED");
}

#[test]
fn authorizing_needs_no_network_repository_git_or_state() {
    let rig = Rig::for_user();
    rig.gated(BUILDS, &[("source", "good")]).judged("").authorized();
    let [commit, tree] =
        ["HEAD", "HEAD:"].map(|it| rig.sh(&format!("git rev-parse {it}")).trim().to_uppercase());
    let authorize = |flags: &str| {
        let line = AUTHORIZE.replace("HEAD", &commit);
        rig.try_sh(&format!("cd /; unshare -rn env -i HOME=$TOP/nobody $TOP/bin/{line} {flags}"))
    };
    authorize(&format!("--tree {tree}")).ended(0, "AUTHORIZED");
    authorize(&format!("--tree {commit}")).ended(1, "the evidence is for tree");
    authorize("--at 2999-01-01T00:00:00Z").ended(1, "stale");
    authorize("--at 2001-01-01T00:00:00Z").ended(1, "from the future");
    rig.try_sh(&format!("test ! -e $TOP/nobody; cd /; {AUTHORIZE}"))
        .ended(2, "give the commit's whole id");
}

#[test]
fn the_templates_fit_their_schemas_and_actionlint() {
    let Some(tools) = tool("bin") else { return };
    let (tools, passes) = (tools.display(), |line: String| shell(REPOSITORY, &line).succeeded());
    for (schema, file) in [("github-workflows", "github"), ("gitlab-ci", "gitlab")] {
        passes(format!(
            "{tools}/check-jsonschema --builtin-schema vendor.{schema} packaging/ci/{file}.yml"
        ));
    }
    if let Some(actionlint) = conda_tool("release/bin/actionlint") {
        let actionlint = actionlint.display();
        passes(format!("{actionlint} -shellcheck {tools}/shellcheck packaging/ci/github.yml"));
    }
}

#[test]
fn the_templates_keep_the_key_from_branches_and_publish_only_what_is_authorized() {
    let [github, gitlab] = [GITHUB, GITLAB].map(|text| yaml::parse(text).unwrap().0.to_value());
    let jobs = &github["jobs"];
    assert_eq!(
        GITHUB.matches("secrets.").count(),
        jobs["gate"].to_string().matches("secrets.").count()
    );
    assert!(!gitlab["gate-preview"].to_string().contains("WORLD_GATE_KEY"));
    assert_eq!([&jobs["gate"]["environment"], &jobs["publish"]["needs"]], ["release", "gate"]);
    assert_eq!((jobs["publish"].get("if"), &gitlab["publish"]["needs"][0]), (None, &"gate".into()));

    let lines = |list: &Value| {
        Vec::from_iter(list.as_array().unwrap().iter().map(|it| it.as_str().unwrap().to_owned()))
    };
    let of_gitlab = |job: &str| {
        [lines(&gitlab[".world-gate"]["before_script"]), lines(&gitlab[job]["script"])]
            .concat()
            .join("\n")
    };
    let of_github = |job: &str| jobs[job]["steps"][2]["run"].as_str().unwrap().to_owned();
    let github_keys = "WORLD_GATE_KEY=$(cat $TOP/key) WORLD_GATE_PUBLIC_KEY=$(cat $TOP/key.pub)";
    let gitlab_keys = "WORLD_GATE_KEY=$TOP/key WORLD_GATE_PUBLIC_KEY=$TOP/key.pub";

    let rig = Rig::for_user();
    rig.gated("", &[("source", "good"), ("world.yaml", BUILDS)]);
    rig.sh("git checkout -qb release-policy; git commit -q --allow-empty -m policy; git checkout -q main");
    let job = |script: &str, keys: &str, branch: &str| {
        rig.put("../job", script);
        rig.try_sh(&format!(
            "rm -rf $TOP/ci; git clone -q -b {branch} . $TOP/ci/clone; cd $TOP/ci/clone; id=$(git rev-parse HEAD); set -a; {keys}
             POLICY={} RUNNER_TEMP=$TOP/ci GITHUB_STEP_SUMMARY=$TOP/ci/summary GITHUB_SHA=$id CI_COMMIT_SHA=$id
             DEFAULT_BRANCH=main CI_DEFAULT_BRANCH=main; bash -eo pipefail ~/code/job; ls $TOP/ci/release world-release 2>&1 || true",
            github["env"]["POLICY"]
        ))
    };
    let releases = [(of_github("gate"), github_keys), (of_gitlab("gate"), gitlab_keys)];
    for (script, keys) in &releases {
        job(script, keys, "main").ended(0, "app\nauthorization.json\nevidence.tar\nsummary.md\n");
        job(script, keys, "release-policy").ended(1, "The tag is not on main");
    }
    rig.commit(&[("source", "bad"), ("world.yaml", "release: {tests: {unit: 'true'}}")]);
    for (script, keys) in
        releases.into_iter().chain([(of_gitlab("gate-preview"), ""), (of_github("preview"), "")])
    {
        job(&script, keys, "main").ended(1, "tests:unit FAILED");
        assert_eq!(rig.sh("find $TOP/ci -name authorization.json"), "");
    }
    assert!(rig.sh("cat $TOP/ci/summary").starts_with("## DENIED"));
}

#[test]
fn the_manual_shows_what_happens() {
    let rig = Rig::for_user();
    rig.gated(
        "",
        &[
            ("models/payout.yaml", REPAIRED),
            ("old/payout.yaml", BROKEN),
            ("Makefile", "check:\n\ttrue\n"),
        ],
    );
    let manual = fs::read_to_string(format!("{REPOSITORY}/docs/gate.md")).unwrap();
    rig.put(
        "../release.yaml",
        manual.split("```").find_map(|block| block.strip_prefix("yaml")).unwrap(),
    );
    assert_shown("gate.md", |line| rig.try_sh(line));
    manual.split("```").filter_map(|block| block.strip_prefix("yaml")).skip(1).for_each(|text| {
        let is_claims = text.trim_start().starts_with('-');
        assert!(
            if is_claims {
                world_gate::Submitted::parse(text).is_ok()
            } else {
                world_gate::Policy::parse(text).is_ok()
            },
            "{text}"
        );
    });
}

#[test]
fn world_gates_itself_but_for_its_shell_lines() {
    gate_world_itself(|release| release.retain(|key, _| key != "setup" && key != "tests"));
}

#[test]
#[ignore = "it builds World twice, from nothing"]
fn world_gates_itself() {
    // Building the tests has fetched what `setup` would.
    gate_world_itself(|release| release.retain(|key, _| key != "setup"));
}

fn gate_world_itself(edit: fn(&mut serde_json::Map<String, Value>)) {
    let Some(tools) = tool("bin") else { return };
    let mut policy = yaml::parse(include_str!("../../../../world.yaml")).unwrap().0.to_value();
    edit(policy["release"].as_object_mut().unwrap());
    let rig = Rig::for_self();
    rig.export(
        "PATH",
        format!("{}/bin:{}:{}", rig.top.display(), tools.display(), env::var("PATH").unwrap()),
    );
    for (name, usual) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        rig.export(
            name,
            env::var(name)
                .unwrap_or_else(|_| env::home_dir().unwrap().join(usual).display().to_string()),
        );
    }
    rig.sh(&format!("tar -C '{REPOSITORY}' --exclude=./target --exclude=./.git --exclude=./fuzz/target --exclude=./fuzz/corpus -c . | tar -x --no-same-owner"));
    rig.gated(&policy.to_string(), &[]).judged("").authorized();

    let hasty = REPAIRED.replace("after: 2m 15s", "after: 15s");
    let broken = rig.commit(&[("examples/payout/repaired.yaml", &hasty)]).judged("");
    assert_eq!(broken.verdict["decision"], "DENIED");
    assert_eq!(broken.claim("scenario:examples/payout/repaired.yaml")["kind"], "FAILED");
}
