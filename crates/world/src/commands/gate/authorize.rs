use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Context;
use jiff::Timestamp;
use world_core::Raw;
use world_gate::{BUNDLE_BYTES_MAX, Code, Evidence, Expected, Reason};
use world_store::bundle::{PrivateKey, PublicKey};

use super::{files, verdict::Report};
use crate::{
    commands::outputs,
    output::{self, Exit},
};

/// Decide whether a bundle's evidence allows a commit to be released; it needs no network
///
/// Exits with 0 if it is authorized, and with 1 if it is denied.
#[derive(clap::Args)]
pub struct Args {
    bundle: PathBuf,
    /// With a whole id, no repository is needed
    #[arg(long, value_name = "REV")]
    commit: String,
    #[arg(long, value_name = "FILE|REF:PATH")]
    policy: PathBuf,
    /// A trusted signer; give it again for each other one
    #[arg(long, value_name = "PUBLIC", required = true)]
    key: Vec<PathBuf>,
    /// The id of the commit's tree [default: the repository's, if it has the commit]
    #[arg(long, value_name = "ID")]
    tree: Option<String>,
    /// Deny unless the evidence binds this file, or this digest
    #[arg(long, value_name = "FILE|sha256:…", num_args = 1..)]
    artifact: Vec<PathBuf>,
    /// Deny if a claim has an assumption that holds this text
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    invalidate_assumption: Vec<String>,
    /// Judge as of this time, such as 2027-03-01T12:00:00Z, to audit an earlier release
    #[arg(long, value_name = "TIME", conflicts_with = "sign")]
    at: Option<Timestamp>,
    /// Write the verdict as an in-toto statement: a SLSA verification summary, or a denial
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Sign that statement, as a DSSE envelope
    #[arg(long, value_name = "PRIVATE", requires = "out")]
    sign: Option<PathBuf>,
    #[command(flatten)]
    report: Report,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (policy, origin) = files::policy(&args.policy)?;
    let given = args.key.iter().chain(&args.artifact).chain(&args.sign).chain(origin.file());
    let written = [("--out", args.out.as_deref()), ("--summary", args.report.summary.as_deref())];
    outputs::check_apart(&written, &Vec::from_iter(given.chain([&args.bundle]).cloned()))?;
    let keys = args.key.iter().map(|path| PublicKey::read(path).context(Raw::new(path)));
    let keys = keys.collect::<Result<Vec<_>, _>>()?;
    let signer =
        args.sign.map(|path| PrivateKey::read(&path).context(Raw::new(path))).transpose()?;
    let (commit, tree) = world_gate::identify(&args.commit)?;
    let expected = Expected {
        tree: args.tree.map(|tree| tree.to_ascii_lowercase()).or(tree),
        artifacts: args.artifact.iter().map(|it| files::artifact(it)).collect::<Result<_, _>>()?,
        invalidated: args.invalidate_assumption,
        ..Expected::new(&commit, args.at.unwrap_or_else(Timestamp::now))
    };
    let evidence = open(&args.bundle, &keys).context(Raw::new(&args.bundle))?;
    let verdict = world_gate::judge(evidence, &policy, &expected);

    if !expected.invalidated.is_empty()
        && verdict.evidence.is_some()
        && verdict.reasons.iter().all(|reason| reason.code != Code::Invalidated)
    {
        output::tell("no claim has such an assumption; --json lists them all");
    }
    if let Some(path) = &args.out {
        let text = match signer {
            Some(key) => serde_json::to_string(&verdict.statement().sign(&key)?)?,
            None => serde_json::to_string(&verdict.statement())?,
        };
        files::write(path, format!("{text}\n").as_bytes())?;
    }
    args.report.show(&verdict, ["AUTHORIZED", "DENIED"])
}

fn open(path: &Path, keys: &[PublicKey]) -> io::Result<Result<Evidence, Reason>> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    if length > BUNDLE_BYTES_MAX {
        return Ok(Err(Reason::too_large()));
    }
    let mut bytes = Vec::with_capacity(length as usize + 1);
    file.take(BUNDLE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    Ok(Evidence::open(&bytes, keys))
}
