//! Authorizing and attesting.

use std::{fs, hint::black_box, time::Instant};

use jiff::Timestamp;
use world_gate::{Claim, Expected, GATE, Kind, Policy, Release, authorize};
use world_store::bundle::PrivateKey;

use crate::bench::{Bench, in_turn, median_ms};

const REPAIRED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/payout/repaired.yaml");
const ATTEST: &str =
    "world gate attest --commit HEAD --policy ../policy --key ../key --out ../bundle";

pub fn measure() {
    [10, 10_000, 100_000].into_iter().for_each(authorizing);
    [(50, 41), (500, 21), (20_000, 5)].into_iter().for_each(attesting);
}

/// Each claim is a record of its own.
fn authorizing(claims: usize) {
    let text = "release: {scenarios: ['models/*.yaml'], required: ['scenario:*']}";
    let (policy, key) = (Policy::parse(text).unwrap(), PrivateKey::generate().unwrap());
    let (commit, tree, now) = ("1".repeat(40), "2".repeat(40), Timestamp::now());
    let claim = |number| Claim {
        name: format!("scenario:models/{number}.yaml"),
        kind: Kind::ProvedWithinModel,
        result: "no finding in 35 worlds".into(),
        subject: commit.clone(),
        inputs: [("tree".into(), tree.clone())].into(),
        procedure: "explore within its declared faults".into(),
        assumptions: vec![format!("the scenario {number} stands for the real system")],
        time: now,
        producer: GATE.into(),
        details: None,
    };
    let all: Vec<_> = (0..claims).map(|number| (claim(number), Vec::new())).collect();
    let (artifacts, sealed_at) = (Vec::new(), now);
    let release =
        Release { commit: commit.clone(), tree, policy: policy.digest(), artifacts, sealed_at };
    let bundle = release.seal(&all, &policy, &key).unwrap();

    let (bench, folder) = (Bench::with_files(1), tempfile::tempdir_in("/var/tmp").unwrap());
    let write = |name: &str, content: &[u8]| {
        fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let line = format!(
        "world gate authorize {} --commit {commit} --policy {} --key {}",
        write("bundle", &bundle),
        write("policy", text.as_bytes()),
        write("key", key.public().to_pem().as_bytes()),
    );
    let in_process = || {
        let started = Instant::now();
        let verdict =
            authorize(black_box(&bundle), &policy, &[key.public()], &Expected::new(&commit, now));
        assert!(verdict.is_authorized() && verdict.claims.len() == claims);
        started.elapsed()
    };
    let [command, library] = in_turn(11, [&|| bench.time(&line), &in_process]);
    let mib = bundle.len() as f64 / f64::from(1 << 20);
    println!(
        "authorize {claims} claims ({mib:.1} MiB): {command:.1} ms; in process {library:.1} ms"
    );
}

/// What the gate takes beyond the same checks, run bare in the working folder.
fn attesting((files, rounds): (usize, usize)) {
    let bench = Bench::with_files(files);
    bench.shell(&format!(
        "cp {REPAIRED} .; git init -q; git add .; git -c user.name=a -c user.email=a@example.invalid -c gc.auto=0 commit -qm a
         git gc -q; world gate keygen ../key ../key.pub; sync -f ."
    ));
    let use_policy = |tests: &str| {
        bench.shell(&format!(
            "echo 'release: {{tests: {{{tests}}}, scenarios: repaired.yaml}}' > ../policy"
        ))
    };
    let checks = || {
        // The gate's copy is removed behind it, which must not slow what is timed next.
        bench.shell("while ls $WORLD_HOME/projects/*/dropped | grep -q .; do sleep 0.01; done");
        bench.time("bash -ec true") + bench.time("world explore repaired.yaml")
    };
    let clone = || {
        bench.shell("rm -rf ../clone");
        bench.time("git clone -q --shared . ../clone")
    };
    use_policy("a: true");
    let [gate, bare, clone] = in_turn(rounds, [&|| bench.time(ATTEST), &checks, &clone]);
    println!(
        "attest {files} files: {gate:.1} ms; its checks {bare:.1} ms; added {:.1} ms; git's checkout {clone:.1} ms",
        gate - bare
    );
    if files < 100 {
        use_policy(&(0..11).map(|number| format!("t{number}: true, ")).collect::<String>());
        println!(
            "  each further test: {:.1} ms",
            (median_ms(rounds, &|| bench.time(ATTEST)) - gate) / 10.0
        );
    }
}
