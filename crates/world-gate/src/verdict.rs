//! What the gate decided, and every reason to deny.

use jiff::Timestamp;
use serde::Serialize;
use world_core::Digest;

use crate::{Claim, Release};

#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub decision: Decision,
    /// Empty if and only if it is authorized.
    pub reasons: Vec<Reason>,
    /// The commit that was asked about.
    pub commit: String,
    /// The policy that it was judged by.
    pub policy: Digest,
    pub judged_at: Timestamp,
    /// What the bundle is about. `None`, with no claims, if it did not verify.
    pub evidence: Option<Release>,
    /// The digest of the bundle's envelope, and the id of the key that signed it.
    pub bundle: Option<Digest>,
    pub signer: Option<Digest>,
    pub claims: Vec<Claim>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Decision {
    Authorized,
    Denied,
}

/// Its text may come from the bundle, so it must be escaped for wherever it is shown.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reason {
    pub code: Code,
    pub message: String,
    /// The claim that it is about, or the pattern that none matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// The damaged record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    Malformed,
    TooLarge,
    Tampered,
    UnknownSigner,
    /// It is sound, but of something else, such as a run.
    NotEvidence,
    WrongCommit,
    WrongTree,
    WrongArtifact,
    DifferentPolicy,
    Stale,
    Future,
    Missing,
    Failed,
    Unknown,
    TooWeak,
    ForbiddenProducer,
    Invalidated,
}

impl Verdict {
    pub fn is_authorized(&self) -> bool {
        self.decision == Decision::Authorized
    }
}

impl Decision {
    pub fn name(self) -> &'static str {
        match self {
            Self::Authorized => "AUTHORIZED",
            Self::Denied => "DENIED",
        }
    }
}

impl Reason {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), claim: None, record: None }
    }

    pub(crate) fn about(claim: &str, code: Code, message: String) -> Self {
        Self { claim: Some(claim.into()), ..Self::new(code, message) }
    }
}
