use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::Context;
use jiff::Timestamp;
use world_core::{Raw, escape};
use world_gate::{AttestOptions, Evidence, Expected, Progress, Submitted};
use world_store::bundle::PrivateKey;

use super::{files, verdict::Report};
use crate::{
    commands::{outputs, project, scenario::input},
    output::{self, Exit},
};

const LINES_SHOWN_MAX: usize = 30;

/// Run a policy's checks on the exact files of a commit, and sign the results
///
/// The bundle is written whatever they are. Exits with 0 if it meets the policy, and else with 1.
#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_name = "REV")]
    commit: String,
    /// A file outside the commit, or another commit's, such as origin/main:world.yaml
    #[arg(long, value_name = "FILE|REF:PATH")]
    policy: PathBuf,
    #[arg(long, value_name = "PRIVATE")]
    key: PathBuf,
    #[arg(long, value_name = "BUNDLE")]
    out: PathBuf,
    /// What agents claim, in JSON or YAML, to be set against the results
    #[arg(long, value_name = "FILE")]
    claims: Vec<PathBuf>,
    /// Also take the claims that agents logged in this workspace
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<String>,
    /// The bundle of a run, to be verified
    #[arg(long, value_name = "BUNDLE")]
    run: Vec<PathBuf>,
    /// Bind a file that was built elsewhere, on your word that it is of this commit
    #[arg(long, value_name = "FILE")]
    artifact: Vec<PathBuf>,
    /// Copy the artifacts of the policy's `build` into this folder
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    #[command(flatten)]
    report: Report,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (policy, policy_origin) = files::policy(&args.policy)?;
    let given = [&args.claims, &args.run, &args.artifact].into_iter().flatten();
    let inputs: Vec<_> = given.chain([&args.key]).chain(policy_origin.file()).cloned().collect();
    let written = [("--out", Some(&*args.out)), ("--summary", args.report.summary.as_deref())];
    outputs::check_apart(&written, &inputs)?;
    let key = PrivateKey::read(&args.key).context(Raw::new(&args.key))?;
    let mut claims = Vec::new();
    for path in &args.claims {
        let text = input::read(path)?;
        claims.extend(
            Submitted::parse(&text).map_err(|found| files::show_mistakes(path, &text, &found))?,
        );
    }
    let options = AttestOptions {
        policy_origin,
        claims,
        workspace: args.workspace,
        hidden: vec![args.key],
        runs: args.run,
        artifacts: args.artifact.iter().map(|it| files::artifact(it)).collect::<Result<_, _>>()?,
        export: args.export,
        spared: inputs
            .into_iter()
            .chain(written.iter().flat_map(|it| it.1).map(Into::into))
            .collect(),
        progress: Some(&tell),
    };
    files::check_writable(&args.out)?;
    let bundle = world_gate::attest(&project::locate()?, &args.commit, &policy, &key, &options)?;
    files::write(&args.out, &bundle)?;
    output::tell(format!("the evidence is in {}", Raw::new(&args.out)));

    let evidence = Evidence::open(&bundle, &[key.public()]);
    let commit = evidence.as_ref().map_or(&args.commit, |it| &it.release.commit);
    let expected = Expected::new(commit, Timestamp::now());
    args.report.show(&world_gate::judge(evidence, &policy, &expected), ["PASSED", "NOT PASSED"])
}

fn tell(progress: Progress) {
    match progress {
        Progress::Checking(name) => output::tell(format!("checking {}", escape::line(name))),
        Progress::Claimed(claim, log) => {
            if !claim.kind.holds() && claim.details.as_ref().is_some_and(|it| it.ends_with(".log"))
            {
                let log = escape::text(log);
                // The last line is World's own, on how it was confined.
                let lines: Vec<_> =
                    log.trim_end().rsplit_once('\n').unwrap_or_default().0.lines().collect();
                for line in &lines[lines.len().saturating_sub(LINES_SHOWN_MAX)..] {
                    let _ = writeln!(io::stderr(), "  | {line:.500}");
                }
            }
        }
    }
}
