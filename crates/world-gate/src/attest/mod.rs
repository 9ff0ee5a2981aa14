//! Recomputes a policy's checks on the files of one commit.
//!
//! A check that fails or cannot be finished is a claim. Only what keeps the gate from knowing which
//! files it judges, or by which policy, is an error.

mod changes;
mod commands;
mod contracts;
mod junit;
mod provenance;
mod runs;
mod scenarios;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use jiff::Timestamp;
use world_core::{Raw, prose::count};
use world_kernel::{Cleanroom, Location};
use world_store::bundle::PrivateKey;

use crate::{
    Artifact, Claim, Error, GATE, Kind, LooseFiles, Policy, PolicyOrigin, Release, Result,
    Submitted,
    checkout::Checkout,
    evidence::record_stem,
    git::Git,
    policy::{
        checks::Checks,
        requirement::{ARTIFACT, SOURCE},
    },
    submitted::cross_examine,
};

/// An Ed25519 key in PEM form takes 119.
const KEY_FILE_BYTES: std::ops::Range<u64> = 100..400;

#[derive(Default)]
pub struct AttestOptions<'a> {
    pub policy_origin: PolicyOrigin,
    /// Files on the host that no command may see, such as the key's.
    pub hidden: Vec<PathBuf>,
    pub claims: Vec<Submitted>,
    /// A workspace whose logged claims count too, as those of the commit's own trailer do.
    pub workspace: Option<String>,
    /// Bundles of runs, besides those in the commit.
    pub runs: Vec<PathBuf>,
    /// Files that were built elsewhere, to be bound to the commit on the caller's word.
    pub artifacts: Vec<Artifact>,
    /// The folder into which the artifacts of the policy's `build` are copied.
    pub export: Option<PathBuf>,
    /// Files that no exported artifact may replace. The commit chooses the artifacts' names.
    pub spared: Vec<PathBuf>,
    pub progress: Option<&'a dyn Fn(Progress)>,
}

pub enum Progress<'a> {
    /// The name of a claim that may take a while.
    Checking(&'a str),
    /// With its output or report.
    Claimed(&'a Claim, &'a [u8]),
}

/// Returns the signed bundle, whatever the results. A program that calls this must begin with
/// [`world_kernel::serve_if_launched`].
pub fn attest(
    location: &Location,
    revision: &str,
    policy: &Policy,
    key: &PrivateKey,
    options: &AttestOptions,
) -> Result<Vec<u8>> {
    let git = Git::at(&location.root)?;
    let commit = git.resolve(revision)?;
    let room = Arc::new(Cleanroom::new(location.clone(), confinement(location, policy, options))?);
    let checkout = Checkout::write(&location.root, &commit, room.sources())?;
    options.policy_origin.check_independent(policy, location, &checkout)?;
    hear((location, Some(&git)), room, &checkout, policy, key, options)
}

/// Like [`attest`], for files that are in no repository. Also returns the id of the commit that they make.
pub fn attest_files(
    location: &Location,
    files: &LooseFiles,
    policy: &Policy,
    key: &PrivateKey,
    options: &AttestOptions,
) -> Result<(String, Vec<u8>)> {
    let room = Arc::new(Cleanroom::new(location.clone(), confinement(location, policy, options))?);
    let checkout = Checkout::of_files(files, room.sources())?;
    let bundle = hear((location, None), room, &checkout, policy, key, options)?;
    Ok((checkout.commit.id, bundle))
}

fn hear(
    (location, git): (&Location, Option<&Git>),
    room: Arc<Cleanroom>,
    checkout: &Checkout,
    policy: &Policy,
    key: &PrivateKey,
    options: &AttestOptions,
) -> Result<Vec<u8>> {
    check_key_is_absent(checkout, key)?;
    let mut submitted = provenance::logged_claims(location, &checkout.commit, options)?;
    submitted.extend(options.claims.clone());
    let commit = checkout.commit.id.clone();
    let (checks, claims, artifacts) = (&policy.checks, Vec::new(), Vec::new());
    let mut hearing = Hearing { location, checks, options, room, checkout, claims, artifacts };
    hearing.record_source();
    // Scenarios come before the build and the tests, so that a real program starts on what `setup` alone left.
    let is_set_up = hearing.set_up();
    hearing.explore_scenarios();
    hearing.recheck_findings();
    hearing.prove_contracts();
    hearing.verify_runs();
    hearing.trace_provenance(git);
    hearing.build_and_test(is_set_up);
    hearing.bind_given_artifacts();

    let Hearing { mut claims, artifacts, .. } = hearing;
    let (recomputed, sealed_at) = (claims.iter().map(|(claim, _)| claim), Timestamp::now());
    let submitted = cross_examine(submitted, recomputed, &commit, sealed_at);
    claims.extend(submitted.into_iter().map(|claim| (claim, Vec::new())));
    let tree = checkout.commit.tree.clone();
    Release { commit, tree, policy: policy.digest(), artifacts, sealed_at }
        .seal(&claims, policy, key)
}

fn confinement(
    location: &Location,
    policy: &Policy,
    options: &AttestOptions,
) -> world_kernel::Policy {
    let policy_file = options.policy_origin.file();
    let hidden =
        options.hidden.iter().chain(policy_file).filter_map(|path| path.canonicalize().ok());
    // The working folder is out of sight already, and the commit's own files are to stay whole.
    let hidden = hidden.filter(|path| !path.starts_with(&location.root));
    world_kernel::Policy {
        hide: hidden.map(|path| path.to_string_lossy().into_owned()).collect(),
        show: policy.checks.show.iter().map(Raw::new).collect(),
        ..Default::default()
    }
}

fn check_key_is_absent(checkout: &Checkout, key: &PrivateKey) -> Result<()> {
    let is_key = |path: &Path| {
        let found = checkout.locate(path).and_then(|real| PrivateKey::read(&real));
        found.is_ok_and(|found| found.public() == key.public())
    };
    let mut files = checkout.files().iter().filter(|(_, bytes)| KEY_FILE_BYTES.contains(bytes));
    files.find(|(path, _)| is_key(path)).map_or(Ok(()), |(path, _)| {
        let message = format!("the commit holds the signing key, as {}", Raw::new(path));
        Err(Error::refused(
            message,
            "Whoever can read the commit can sign. Make a new key, outside the repository.",
        ))
    })
}

/// One attestation under way.
struct Hearing<'a> {
    location: &'a Location,
    checks: &'a Checks,
    options: &'a AttestOptions<'a>,
    room: Arc<Cleanroom>,
    checkout: &'a Checkout,
    claims: Vec<(Claim, Vec<u8>)>,
    artifacts: Vec<Artifact>,
}

/// What a check came to.
struct Finding {
    kind: Kind,
    result: String,
    inputs: BTreeMap<String, String>,
    assumptions: Vec<String>,
    /// A record's ending, and its content.
    details: Option<(&'static str, Vec<u8>)>,
}

impl Hearing<'_> {
    /// A check that ends in an error is unknown.
    fn check(
        &mut self,
        name: String,
        procedure: &str,
        check: impl FnOnce(&mut Self) -> Result<Finding>,
    ) -> Kind {
        self.options.progress.inspect(|tell| tell(Progress::Checking(&name)));
        let found = check(self).unwrap_or_else(|error| Finding::new(Kind::Unknown, error.told()));
        self.claim(name, procedure, found)
    }

    fn claim(&mut self, name: String, procedure: &str, found: Finding) -> Kind {
        let Finding { kind, result, mut inputs, assumptions, details } = found;
        inputs.insert("tree".into(), self.checkout.commit.tree.clone());
        let (ending, content) = details.unzip();
        let claim = Claim {
            details: ending
                .map(|it| format!("details/{}.{it}", record_stem(self.claims.len(), &name))),
            subject: self.checkout.commit.id.clone(),
            procedure: procedure.into(),
            time: Timestamp::now(),
            producer: GATE.into(),
            name,
            kind,
            result,
            inputs,
            assumptions,
        };
        let content = content.unwrap_or_default();
        self.options.progress.inspect(|tell| tell(Progress::Claimed(&claim, &content)));
        self.claims.push((claim, content));
        kind
    }

    fn record_source(&mut self) {
        let (files, tree) =
            (count(self.checkout.files().len(), "file"), &self.checkout.commit.tree);
        let found = Finding::new(
            Kind::Attested,
            format!("the checks ran on the {files} of tree {tree:.12}"),
        );
        self.claim(SOURCE.into(), "take the commit's objects, and hash each to its id", found);
    }

    fn bind_given_artifacts(&mut self) {
        for artifact in &self.options.artifacts {
            let found =
                Finding::new(Kind::Attested, format!("it was given as {}", artifact.digest))
                    .with_input("artifact", artifact.digest)
                    .assuming([format!(
                        "{} was built from this commit, outside the gate",
                        artifact.name
                    )]);
            self.claim(
                format!("artifact:given:{}", artifact.name),
                "hash a file that the signer gave",
                found,
            );
            self.artifacts.push(artifact.clone());
        }
    }

    fn bind_built_artifact(&mut self, artifact: Artifact) {
        let found =
            Finding::new(Kind::Attested, format!("the build made it as {}", artifact.digest))
                .with_input("artifact", artifact.digest);
        self.claim(format!("{ARTIFACT}{}", artifact.name), "hash a file that `build` left", found);
        self.artifacts.push(artifact);
    }
}

impl Finding {
    fn new(kind: Kind, result: impl Into<String>) -> Self {
        Self {
            kind,
            result: result.into(),
            inputs: BTreeMap::new(),
            assumptions: Vec::new(),
            details: None,
        }
    }

    /// The commit is at fault, and not the gate.
    fn failed(error: Error) -> Self {
        Self::new(Kind::Failed, error.told())
    }

    fn with_input(mut self, name: impl ToString, digest: impl ToString) -> Self {
        self.inputs.insert(name.to_string(), digest.to_string());
        self
    }

    fn assuming(mut self, assumptions: impl IntoIterator<Item = String>) -> Self {
        self.assumptions.extend(assumptions);
        self
    }

    fn with_report(self, report: &impl serde::Serialize) -> Self {
        Self { details: serde_json::to_vec_pretty(report).ok().map(|text| ("json", text)), ..self }
    }
}

/// A claim's name, which a pattern for the path must match as it stands.
fn named(prefix: &str, path: &Path) -> String {
    format!("{prefix}{}", path.to_string_lossy())
}
