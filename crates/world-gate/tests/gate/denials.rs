//! One test for each reason to deny, each beside the nearest case that is authorized.

use jiff::SignedDuration;
use world_core::Digest;
use world_gate::{
    AUTHORIZATION_TYPE, Artifact, BUNDLE_BYTES_MAX, Code, DENIAL_TYPE, Kind, Policy, authorize,
};
use world_store::{
    Store,
    bundle::{PrivateKey, Sealer},
};

use crate::support::{COMMIT, Case, TREE, by_agent, claim, codes, noon};

#[test]
fn sound_evidence_is_authorized_with_all_its_claims() {
    let case = Case::new();
    let verdict = case.verdict();
    assert_eq!(codes(&verdict), []);
    assert_eq!((verdict.claims, verdict.signer), (case.claims, Some(case.key.public().id())));
}

#[test]
fn malformed() {
    let case = Case::new();
    for file in [&b""[..], b"{\"decision\": \"AUTHORIZED\"}", &[0; 4096]] {
        assert_eq!(codes(&case.judge(file)), [Code::Malformed]);
    }
}

#[test]
fn too_large() {
    assert_eq!(
        codes(&Case::new().judge(&vec![0; BUNDLE_BYTES_MAX as usize + 1])),
        [Code::TooLarge]
    );
}

#[test]
fn tampered() {
    let mut case = Case::new();
    case.claims[0].kind = Kind::Failed;
    let mut bundle = case.bundle();
    let at = bundle.windows(8).position(|it| it == b"\"FAILED\"").unwrap();
    bundle[at..at + 8].copy_from_slice(b"\"PASSED\"");
    let verdict = case.judge(&bundle);
    assert_eq!(codes(&verdict), [Code::Tampered]);
    assert_eq!(verdict.reasons[0].record.as_deref(), Some("claims/001-tests-unit.json"));
    assert!(verdict.claims.is_empty(), "nothing of it is believed");
}

#[test]
fn unknown_signer_and_rotation() {
    let (case, other) = (Case::new(), PrivateKey::generate().unwrap().public());
    let under = |keys: &[_]| codes(&authorize(&case.bundle(), &case.policy, keys, &case.expected));
    assert_eq!(under(&[]), [Code::UnknownSigner]);
    assert_eq!(under(std::slice::from_ref(&other)), [Code::UnknownSigner]);
    assert_eq!(under(&[other, case.key.public()]), []);
}

#[test]
fn not_evidence() {
    let (case, store, mut file) =
        (Case::new(), Store::open(":memory:".as_ref()).unwrap(), Vec::new());
    let sealed =
        store.write(|tx| Sealer::new(tx, &case.key).seal("urn:world:run:v1", &case.release));
    store.export_bundle(sealed.unwrap().envelope, &mut file).unwrap();
    assert_eq!(codes(&case.judge(&file)), [Code::NotEvidence]);
}

#[test]
fn wrong_commit() {
    let mut case = Case::new();
    for other in [TREE, &COMMIT[..12], ""] {
        case.expected.commit = other.into();
        assert_eq!(case.codes(), [Code::WrongCommit]);
    }
    let mut case = Case::new();
    case.claims[0].subject = TREE.into();
    assert_eq!(case.codes(), [Code::WrongCommit]);
}

#[test]
fn wrong_tree() {
    let mut case = Case::new();
    case.expected.tree = Some(TREE.into());
    assert_eq!(case.codes(), []);
    case.expected.tree = Some(COMMIT.into());
    assert_eq!(case.codes(), [Code::WrongTree]);
}

#[test]
fn wrong_artifact() {
    let mut case = Case::new();
    case.expected.artifacts = vec![Artifact { name: "renamed".into(), digest: Digest::of("app") }];
    assert_eq!(case.codes(), []);
    case.expected.artifacts.push(Artifact { name: "app".into(), digest: Digest::of("another") });
    assert_eq!(case.codes(), [Code::WrongArtifact]);
}

#[test]
fn different_policy() {
    let mut case = Case::under("release: {tests: {unit: 'true'}}");
    let bundle = case.bundle();
    case.policy = Policy::parse("release: {tests: {unit: make check}}").unwrap();
    assert_eq!(codes(&case.judge(&bundle)), [Code::DifferentPolicy]);
}

#[test]
fn stale() {
    let mut case = Case::new();
    case.expected.now = noon() + SignedDuration::from_hours(1);
    assert_eq!(case.codes(), []);
    case.claims[0].time = noon() - SignedDuration::from_secs(1);
    assert_eq!(case.codes(), [Code::Stale], "the oldest claim counts, and not the seal");
}

#[test]
fn future() {
    let mut case = Case::new();
    case.expected.now = noon() - SignedDuration::from_mins(5);
    assert_eq!(case.codes(), []);
    case.claims[1].time = noon() + SignedDuration::from_secs(1);
    assert_eq!(case.codes(), [Code::Future]);
}

#[test]
fn missing() {
    let mut case = Case::new();
    case.claims[1].name = "scenario:models/old/pay.yaml".into();
    assert_eq!(case.verdict().reasons[0].claim.as_deref(), Some("scenario:models/*.yaml"));
    case.claims[0] = by_agent("tests:unit", Kind::EmpiricallyValidated);
    assert_eq!(case.codes(), [Code::Missing; 2]);
    assert!(case.verdict().reasons[0].message.ends_with("an agent's word does not count"));
}

#[test]
fn failed() {
    for failure in [claim("genome:unasked", Kind::Failed), by_agent("review", Kind::Failed)] {
        let mut case = Case::new();
        case.claims.push(failure);
        assert_eq!(case.codes(), [Code::Failed]);
    }
}

#[test]
fn unknown() {
    let mut case = Case::new();
    case.claims.push(by_agent("tests:unit", Kind::Unknown));
    assert_eq!(case.codes(), []);
    case.claims[1].kind = Kind::Unknown;
    assert_eq!(case.codes(), [Code::Unknown]);
}

#[test]
fn too_weak() {
    let mut case =
        Case::under("required: [{claim_pattern: 'scenario:*', min_kind: PROVED_WITHIN_MODEL}]");
    assert_eq!(case.codes(), []);
    case.claims.push(claim("scenario:live.yaml", Kind::EmpiricallyValidated));
    assert_eq!(case.codes(), [Code::TooWeak]);
}

#[test]
fn forbidden_producer() {
    let mut case = Case::new();
    case.claims.push(by_agent("tests:unit", Kind::Attested));
    assert_eq!(case.codes(), [Code::ForbiddenProducer]);
    let mut case =
        Case::under("{required: ['tests:*'], forbid_producers_for_kinds: {UNKNOWN: 'agent:c*'}}");
    case.claims.push(by_agent("review", Kind::Unknown));
    assert_eq!(case.codes(), [Code::ForbiddenProducer]);
}

#[test]
fn invalidated() {
    let mut case = Case::new();
    case.expected.invalidated = vec!["the network is fast".into()];
    assert_eq!(case.codes(), []);
    case.expected.invalidated.push("Model of tests".into());
    assert_eq!(case.codes(), [Code::Invalidated]);
}

#[test]
fn every_reason_is_listed() {
    let mut case = Case::new();
    case.claims = vec![claim("tests:unit", Kind::Failed)];
    (case.expected.commit, case.expected.now) =
        (TREE.into(), noon() + SignedDuration::from_hours(2));
    assert_eq!(case.codes(), [Code::WrongCommit, Code::Stale, Code::Failed, Code::Missing]);
}

#[test]
fn a_denial_is_no_verification_summary() {
    let mut case = Case::new();
    let passed = case.verdict().statement();
    assert_eq!(passed.predicate_type, AUTHORIZATION_TYPE);
    assert_eq!(passed.predicate["verificationResult"], "PASSED");
    case.claims.clear();
    let denied = case.verdict().statement();
    assert_eq!(denied.predicate_type, DENIAL_TYPE);
    assert_eq!(denied.predicate.get("verificationResult"), None);
}

#[test]
fn a_run_that_was_given_does_not_stand_in_for_one_in_the_commit() {
    let mut case = Case::under("release: {runs: {files: '**/*.tar'}}");
    case.claims = vec![claim("run:/given/soak.tar", Kind::Attested)];
    assert_eq!(case.codes(), [Code::Missing]);
    case.claims.push(claim("run:runs/soak.tar", Kind::Attested));
    assert_eq!(case.codes(), []);
}
