//! Evidence that meets a policy, for a test to spoil in one way.

use jiff::Timestamp;
use world_core::Digest;
use world_gate::{
    Artifact, Claim, Code, Expected, GATE, Kind, Policy, Release, Verdict, authorize,
};
use world_store::bundle::PrivateKey;

pub const COMMIT: &str = "1111111111111111111111111111111111111111";
pub const TREE: &str = "2222222222222222222222222222222222222222";
pub const POLICY: &str =
    "release: {tests: {unit: make check}, scenarios: [models/*.yaml], max_age: 1h}";

pub struct Case {
    pub key: PrivateKey,
    pub policy: Policy,
    pub release: Release,
    pub claims: Vec<Claim>,
    pub expected: Expected,
}

pub fn noon() -> Timestamp {
    "2027-03-01T12:00:00Z".parse().unwrap()
}

pub fn claim(name: &str, kind: Kind) -> Claim {
    Claim {
        name: name.into(),
        kind,
        result: "so it was".into(),
        subject: COMMIT.into(),
        inputs: [("tree".into(), TREE.into())].into(),
        procedure: "look".into(),
        assumptions: vec![format!("the model of {name} is right")],
        time: noon(),
        producer: GATE.into(),
        details: None,
    }
}

pub fn by_agent(name: &str, kind: Kind) -> Claim {
    Claim { producer: "agent:coder".into(), ..claim(name, kind) }
}

impl Case {
    pub fn new() -> Self {
        Self::under(POLICY)
    }

    pub fn under(policy: &str) -> Self {
        let policy = Policy::parse(policy).unwrap();
        let artifacts = vec![Artifact { name: "app".into(), digest: Digest::of("app") }];
        let (commit, tree) = (COMMIT.into(), TREE.into());
        Self {
            key: PrivateKey::generate().unwrap(),
            release: Release {
                commit,
                tree,
                policy: policy.digest(),
                artifacts,
                sealed_at: noon(),
            },
            claims: vec![
                claim("tests:unit", Kind::Attested),
                claim("scenario:models/pay.yaml", Kind::ProvedWithinModel),
            ],
            expected: Expected::new(COMMIT, noon()),
            policy,
        }
    }

    pub fn bundle(&self) -> Vec<u8> {
        let claims: Vec<_> = self.claims.iter().map(|it| (it.clone(), Vec::new())).collect();
        self.release.seal(&claims, &self.policy, &self.key).unwrap()
    }

    pub fn judge(&self, bundle: &[u8]) -> Verdict {
        authorize(bundle, &self.policy, &[self.key.public()], &self.expected)
    }

    pub fn verdict(&self) -> Verdict {
        self.judge(&self.bundle())
    }

    pub fn codes(&self) -> Vec<Code> {
        codes(&self.verdict())
    }
}

pub fn codes(verdict: &Verdict) -> Vec<Code> {
    assert_eq!(verdict.is_authorized(), verdict.reasons.is_empty());
    verdict.reasons.iter().map(|reason| reason.code).collect()
}
