//! A verdict as an in-toto statement, for tools that know nothing of World.

use serde_json::json;
use world_store::bundle::{Statement, Subject};

use crate::Verdict;

pub const AUTHORIZATION_TYPE: &str = "https://slsa.dev/verification_summary/v1";
/// A signature checker that is asked for the type above must not accept a denial.
pub const DENIAL_TYPE: &str = "urn:world:release-denial:v1";
const VERIFIER: &str = "urn:world:gate:v1";

impl Verdict {
    /// A SLSA verification summary if it is authorized, and else a denial with its reasons.
    pub fn statement(&self) -> Statement {
        let described = |what: &str, digest: world_core::Digest| json!({"uri": format!("urn:world:{what}:{digest}"), "digest": {"sha256": digest.hex()}});
        let mut predicate = json!({
            "verifier": {"id": VERIFIER, "version": {"world": env!("CARGO_PKG_VERSION")}},
            "timeVerified": self.judged_at,
            "resourceUri": format!("urn:git:commit:{}", self.commit),
            "policy": described("policy", self.policy),
            "inputAttestations": Vec::from_iter(self.bundle.map(|it| described("bundle", it))),
        });
        match self.evidence.as_ref().filter(|_| self.is_authorized()) {
            Some(release) => {
                predicate["verificationResult"] = "PASSED".into();
                // The gate says that a policy was met, and nothing of how a builder is hardened.
                predicate["verifiedLevels"] = json!(["SLSA_BUILD_LEVEL_UNEVALUATED"]);
                Statement::new(release.subjects(), AUTHORIZATION_TYPE, predicate)
            }
            None => {
                predicate["reasons"] = json!(self.reasons);
                let release = self.evidence.as_ref().filter(|it| it.commit == self.commit);
                let source = || vec![Subject::new("source", "gitCommit", &self.commit)];
                Statement::new(
                    release.map_or_else(source, |it| it.subjects()),
                    DENIAL_TYPE,
                    predicate,
                )
            }
        }
    }
}
