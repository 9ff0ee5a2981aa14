//! The release gate. [`attest`] recomputes a policy's checks on the exact tree of a commit, and signs
//! what it found. [`authorize`] judges that bundle, and is pure: it needs no store, repository or clock.
//!
//! ```
//! use world_gate::{Code, Expected, Policy, authorize};
//! use world_store::bundle::PrivateKey;
//!
//! let policy = Policy::parse("release: {tests: {unit: make check}}").unwrap();
//! let expected = Expected::new(&"0".repeat(40), jiff::Timestamp::now());
//! let verdict = authorize(b"all tests pass", &policy, &[PrivateKey::generate()?.public()], &expected);
//! assert_eq!(verdict.reasons[0].code, Code::Malformed);
//! # Ok::<(), std::io::Error>(())
//! ```

mod attest;
mod authorize;
mod checkout;
mod claim;
mod evidence;
mod git;
mod loose;
mod markdown;
mod policy;
pub mod prompts;
mod repair;
mod specimen;
mod statement;
mod submitted;
mod tools;
mod verdict;

pub use world_kernel::{Error, Result};

pub use self::{
    attest::{AttestOptions, Progress, attest, attest_files},
    authorize::{Expected, authorize, judge},
    claim::{Claim, GATE, Kind},
    evidence::{Artifact, BUNDLE_BYTES_MAX, Evidence, Release},
    git::{Commit, identify, is_id},
    loose::LooseFiles,
    policy::{Policy, PolicyOrigin, PolicyText},
    repair::{Repair, RepairCheck, check_repair},
    specimen::{Specimen, model},
    statement::{AUTHORIZATION_TYPE, DENIAL_TYPE},
    submitted::Submitted,
    tools::offer_tools,
    verdict::{Code, Decision, Reason, Verdict},
};

/// The first few of a list that may be long.
fn listing(items: impl IntoIterator<Item: ToString>, separator: &str) -> String {
    const SHOWN_MAX: usize = 5;
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(SHOWN_MAX).map(|item| item.to_string()).collect();
    shown.extend(
        Some(items.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")),
    );
    shown.join(separator)
}
