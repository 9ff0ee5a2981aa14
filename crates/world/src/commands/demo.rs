//! `world demo`: one story that passes through all four jobs.

mod stage;

use std::fs;

use anyhow::{Context, anyhow};
use stage::Stage;
use world_gate::{AttestOptions, Policy};
use world_store::bundle::PrivateKey;

use crate::output::Exit;

const MODEL: &str = "payout.yaml";
const POLICY: &str = "release: {tests: {limit: sh check.sh}, scenarios: [payout.yaml]}\n";
const GRANTS: &str = "grants:
  - Workspace.Read=worktree:unlimited
  - Workspace.Write=worktree:10
  - Workspace.Exec=worktree:10
";
const PROJECT: [(&str, &str); 4] = [
    ("check.sh", ". ./limits.conf\ntest \"$largest_payout\" -ge 9800\n"),
    ("limits.conf", "largest_payout=5000\n"),
    (MODEL, include_str!("../../../../examples/payout/scenario.yaml")),
    ("world.yaml", GRANTS),
];
const NEXT: &str =
    "world run -- claude     let an agent, or any command, work on a fork of your project
world diff              see what it did; then `world apply`, and perhaps `world undo`
world scenario init     model a decision of your own, for `world explore`
world --help            all the rest";

/// See all of World at work, on a small project in a temporary folder
#[derive(clap::Args)]
pub struct Args {
    /// Leave the folder in place, to look around in
    #[arg(long)]
    keep: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let stage = Stage::new(&PROJECT, args.keep)?;
    let all = |_: &&str| true;
    fs::write(stage.path("../policy.yaml"), POLICY)?;
    stage.run(&["gate", "keygen", "../gate.key", "../gate.pub"], Exit::YES)?;

    stage.heading("1. A scripted agent raises a payout service's limit, in a sandboxed fork")?;
    stage.call("read", &["path=limits.conf"], Exit::YES)?;
    stage.call("edit", &["path=limits.conf", "old_text=5000", "new_text=10000"], Exit::YES)?;
    stage.call("exec", &["command=sh check.sh"], Exit::YES)?;

    stage.heading("2. It tries what it was not granted")?;
    stage.call("delete", &["path=check.sh"], Exit::NO)?;

    stage.heading("3. You review its work. Only now do the real files change")?;
    review_and_apply(&stage)?;

    stage.heading("4. The test passes. But what if a message comes late?")?;
    stage.show(&["explore", MODEL], Exit::NO, |line| {
        line.starts_with("FAILED") || line.starts_with("  1. ")
    })?;

    stage.heading("5. The gate runs the test and the search itself, and denies the release")?;
    let broken = attest(&stage, "../first.bundle")?;
    authorize(&stage, "../first.bundle", &broken, Exit::NO)?;

    stage.heading("6. The agent repairs it: wait for a late hold before paying")?;
    stage.call("read", &["path=payout.yaml"], Exit::YES)?;
    let repair = ["path=payout.yaml", "old_text=per:", "new_text=after: 2m 15s\n        per:"];
    stage.call("edit", &repair, Exit::YES)?;
    review_and_apply(&stage)?;

    stage.heading("7. The gate proves that no declared fault breaks it, and authorizes")?;
    let repaired = attest(&stage, "../second.bundle")?;
    authorize(&stage, "../second.bundle", &repaired, Exit::YES)?;

    stage.heading("8. Someone edits FAILED out of the first bundle")?;
    let mut bundle = fs::read(stage.path("../first.bundle"))?;
    let at = bundle.windows(6).position(|word| word == b"FAILED").context("nothing failed")?;
    bundle[at..at + 6].copy_from_slice(b"PASSED");
    fs::write(stage.path("../edited.bundle"), bundle)?;
    authorize(&stage, "../edited.bundle", &broken, Exit::NO)?;

    stage.heading("9. Who wrote the repaired line, and what had they read?")?;
    let model = fs::read_to_string(stage.path(MODEL))?;
    let line =
        model.lines().position(|line| line.contains("after:")).context("it is unrepaired")?;
    stage.show(&["why", &format!("{MODEL}:{}", line + 1)], Exit::YES, all)?;

    stage.heading("Try next")?;
    stage.say(NEXT)?;
    stage.say(&stage.way_in().unwrap_or_default())?;
    Ok(Exit::YES)
}

fn review_and_apply(stage: &Stage) -> anyhow::Result<()> {
    stage.show(&["diff"], Exit::YES, |line| {
        line.starts_with(['+', '-']) && !line.starts_with("---")
    })?;
    stage.show(&["apply"], Exit::YES, |line| line.starts_with("world:"))
}

/// What `world gate attest` does, but for a commit that is made here, so that git is not needed. Returns its id.
fn attest(stage: &Stage, bundle: &str) -> anyhow::Result<String> {
    let policy = Policy::parse(POLICY).map_err(|_| anyhow!("the policy has a mistake"))?;
    let key = PrivateKey::read(&stage.path("../gate.key"))?;
    let files = PROJECT.iter().map(|&(name, _)| Ok((name, fs::read(stage.path(name))?)));
    let (commit, sealed) = world_gate::attest_files(
        &stage.location,
        &files.collect::<anyhow::Result<_>>()?,
        &policy,
        &key,
        &AttestOptions::default(),
    )?;
    fs::write(stage.path(bundle), sealed)?;
    stage.say(&format!(
        "The files are now commit {commit:.12}, and the gate has signed its results as {bundle}."
    ))?;
    Ok(commit)
}

fn authorize(stage: &Stage, bundle: &str, commit: &str, expected: Exit) -> anyhow::Result<()> {
    let flags = ["--policy", "../policy.yaml", "--key", "../gate.pub", "--commit", commit];
    // Reasons are indented, and after claims they only repeat those.
    let mut has_claims = false;
    stage.show(&[&["gate", "authorize", bundle], &flags[..]].concat(), expected, |line| {
        has_claims |= line.is_empty();
        !(line.is_empty() || (has_claims && line.starts_with(' ')))
    })
}
