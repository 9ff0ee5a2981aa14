//! Judges evidence against a policy. Everything comes in as an argument, the time too.

use std::time::Duration;

use jiff::Timestamp;
use world_core::duration;
use world_store::bundle::PublicKey;

use crate::{
    Artifact, Claim, Code, Decision, Evidence, Kind, Policy, Reason, Release, Verdict,
    policy::Requirement,
};

/// How far the signer's clock may be ahead.
const CLOCK_SKEW_MAX: Duration = Duration::from_secs(5 * 60);

/// What the caller means to release, and knows.
#[derive(Clone, Debug)]
pub struct Expected {
    /// A whole commit id, in lower case.
    pub commit: String,
    /// The id of its tree, if the caller knows it.
    pub tree: Option<String>,
    /// Each must have a digest that the evidence binds. The names are only for messages.
    pub artifacts: Vec<Artifact>,
    /// A claim is void if one of its assumptions holds one of these texts, in any case.
    pub invalidated: Vec<String>,
    pub now: Timestamp,
}

impl Expected {
    pub fn new(commit: &str, now: Timestamp) -> Self {
        let (artifacts, invalidated) = Default::default();
        Self { commit: commit.to_ascii_lowercase(), tree: None, artifacts, invalidated, now }
    }
}

/// Any of the keys may have signed the bundle. Whatever the bytes are, the answer is a verdict.
pub fn authorize(
    bundle: &[u8],
    policy: &Policy,
    keys: &[PublicKey],
    expected: &Expected,
) -> Verdict {
    judge(Evidence::open(bundle, keys), policy, expected)
}

/// The second half of [`authorize`], for a caller that looks at the evidence first.
pub fn judge(opened: Result<Evidence, Reason>, policy: &Policy, expected: &Expected) -> Verdict {
    let reasons = match &opened {
        Ok(Evidence { release, claims, .. }) => {
            let mut reasons = mismatches(release, policy, expected);
            reasons.extend(untimeliness(release, claims, policy, expected.now));
            reasons.extend(claims.iter().flat_map(|it| objections(it, release, policy, expected)));
            reasons.extend(policy.requirements().iter().flat_map(|it| shortfalls(it, claims)));
            reasons
        }
        Err(reason) => vec![reason.clone()],
    };
    let evidence = opened.ok();
    Verdict {
        decision: if reasons.is_empty() { Decision::Authorized } else { Decision::Denied },
        reasons,
        commit: expected.commit.clone(),
        policy: policy.digest(),
        judged_at: expected.now,
        bundle: evidence.as_ref().map(|it| it.bundle),
        signer: evidence.as_ref().map(|it| it.signer),
        evidence: evidence.as_ref().map(|it| it.release.clone()),
        claims: evidence.map_or_default(|it| it.claims),
    }
}

fn mismatches(release: &Release, policy: &Policy, expected: &Expected) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let mut compare = |code, what: &str, found: &str, wanted: &str| {
        let message = || format!("the evidence is for {what} {found}, not {wanted}");
        reasons.extend((found != wanted).then(|| Reason::new(code, message())));
    };
    compare(Code::WrongCommit, "commit", &release.commit, &expected.commit);
    if let Some(tree) = &expected.tree {
        compare(Code::WrongTree, "tree", &release.tree, tree);
    }
    let policies = [release.policy, policy.digest()].map(|digest| digest.to_string());
    compare(Code::DifferentPolicy, "the policy", &policies[0], &policies[1]);
    for Artifact { name, digest } in &expected.artifacts {
        if release.artifacts.iter().all(|bound| bound.digest != *digest) {
            let message = format!("the evidence binds no artifact like {name}, which is {digest}");
            reasons.push(Reason::new(Code::WrongArtifact, message));
        }
    }
    reasons
}

fn untimeliness(
    release: &Release,
    claims: &[Claim],
    policy: &Policy,
    now: Timestamp,
) -> Vec<Reason> {
    let recomputed = claims.iter().filter(|claim| claim.is_recomputed());
    let (oldest, newest) = recomputed
        .fold((release.sealed_at, release.sealed_at), |(oldest, newest), claim| {
            (oldest.min(claim.time), newest.max(claim.time))
        });
    let between =
        |from, to: Timestamp| to.duration_since(from).try_into().unwrap_or(Duration::ZERO);
    let mut reasons = Vec::new();
    if between(oldest, now) > policy.max_age() {
        let allowed = duration::format(policy.max_age());
        let message =
            format!("the evidence is stale: it dates from {oldest:.0}, over {allowed} ago");
        reasons.push(Reason::new(Code::Stale, message));
    }
    if between(now, newest) > CLOCK_SKEW_MAX {
        let message = format!("the evidence is from the future: it is dated {newest:.0}");
        reasons.push(Reason::new(Code::Future, message));
    }
    reasons
}

/// An agent's word can stop a release, and can do nothing else.
fn objections(
    claim: &Claim,
    release: &Release,
    policy: &Policy,
    expected: &Expected,
) -> Vec<Reason> {
    let Claim { name, kind, result, producer, subject, .. } = claim;
    let mut reasons = Vec::new();
    let mut object = |code, message| reasons.push(Reason::about(name, code, message));
    if policy.forbids(claim) {
        object(Code::ForbiddenProducer, format!("{name}: {producer} may not claim {kind}"));
    }
    if !claim.is_recomputed() {
        if *kind == Kind::Failed && *subject == release.commit {
            object(Code::Failed, format!("{name} FAILED, says {producer}: {result}"));
        }
        return reasons;
    }
    match kind {
        Kind::Failed => object(Code::Failed, format!("{name} FAILED: {result}")),
        Kind::Unknown => object(Code::Unknown, format!("{name} is UNKNOWN: {result}")),
        _ => {}
    }
    if *subject != release.commit {
        object(Code::WrongCommit, format!("{name} is about another commit, {subject}"));
    }
    let is_void = |assumption: &&String| {
        let holds = |text: &String| assumption.to_lowercase().contains(&text.to_lowercase());
        expected.invalidated.iter().any(holds)
    };
    for assumption in claim.assumptions.iter().filter(is_void) {
        object(Code::Invalidated, format!("{name} assumes what no longer holds: {assumption}"));
    }
    reasons
}

fn shortfalls(requirement: &Requirement, claims: &[Claim]) -> Vec<Reason> {
    let matching = claims.iter().filter(|claim| requirement.matches(&claim.name));
    let (recomputed, submitted): (Vec<_>, Vec<_>) = matching.partition(|it| it.is_recomputed());
    let Requirement { min_kind, .. } = requirement;
    if recomputed.is_empty() && !requirement.optional {
        let besides =
            if submitted.is_empty() { "" } else { ", and an agent's word does not count" };
        let message = format!("{requirement} is missing: {}{besides}", requirement.absence());
        return vec![Reason::about(&requirement.to_string(), Code::Missing, message)];
    }
    let weak = recomputed.iter().filter(|claim| claim.kind.holds() && claim.kind < *min_kind);
    weak.map(|Claim { name, kind, .. }| {
        Reason::about(
            name,
            Code::TooWeak,
            format!("{name} is only {kind}, and {min_kind} is required"),
        )
    })
    .collect()
}
