//! A release's claims as a bundle: sealing them, and reading them back.

use std::io::{Cursor, Read, Seek};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use world_core::{Digest, escape, prose::count, size};
use world_store::{
    Store,
    bundle::{self, PrivateKey, PublicKey, Rejection, Sealer, Subject, VerifiedBundle},
};

use crate::{Claim, Code, Error, Policy, Reason, Result};

pub const BUNDLE_BYTES_MAX: u64 = 512 << 20;
const PREDICATE_TYPE: &str = "urn:world:release-evidence:v1";
const POLICY: &str = "policy.json";
const CLAIMS: &str = "claims/";

/// What a bundle's claims are about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub commit: String,
    pub tree: String,
    pub policy: Digest,
    pub artifacts: Vec<Artifact>,
    pub sealed_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Artifact {
    pub name: String,
    pub digest: Digest,
}

/// The content of a bundle that a trusted key has signed. It is made only of a verified bundle.
#[derive(Debug)]
#[non_exhaustive]
pub struct Evidence {
    pub release: Release,
    pub claims: Vec<Claim>,
    /// The policy that it was made under, which [`Policy::parse`] reads. It is the signer's, and need not be yours.
    pub policy: String,
    pub bundle: Digest,
    pub signer: Digest,
}

impl Evidence {
    /// Checks every byte. Nothing of a bundle that fails is believed, so there is one reason.
    pub fn open(file: &[u8], keys: &[PublicKey]) -> Result<Self, Reason> {
        if file.len() as u64 > BUNDLE_BYTES_MAX {
            return Err(Reason::too_large());
        }
        Self::of(bundle::verify_among(Cursor::new(file), keys))
    }

    /// The second half of [`Evidence::open`], for a caller that has verified the bundle with the keys that it trusts.
    pub fn of(
        verified: Result<VerifiedBundle<impl Read + Seek>, Rejection>,
    ) -> Result<Self, Reason> {
        let mut bundle = verified?;
        let statement = bundle.statement();
        if statement.predicate_type != PREDICATE_TYPE {
            let found = escape::line(&statement.predicate_type);
            let message =
                format!("the bundle is not a release's evidence, but of the type {found}");
            return Err(Reason::new(Code::NotEvidence, message));
        }
        let release = Release::deserialize(&statement.predicate)
            .map_err(|error| unreadable("envelope.json", error))?;
        let names = bundle.records().iter().map(|record| &record.name);
        let names = Vec::from_iter(names.filter(|name| name.starts_with(CLAIMS)).cloned());
        let mut claims = Vec::with_capacity(names.len());
        for name in names {
            let claim = serde_json::from_slice(&bundle.record(&name)?);
            claims.push(claim.map_err(|error| unreadable(&name, error))?);
        }
        let policy = String::from_utf8_lossy_owned(bundle.record(POLICY)?);
        Ok(Self { release, claims, policy, bundle: bundle.digest(), signer: bundle.signer() })
    }
}

impl Release {
    /// Signs whatever it is given. Each claim comes with the content of its `details` record, if it names one.
    pub fn seal(
        &self,
        claims: &[(Claim, Vec<u8>)],
        policy: &Policy,
        key: &PrivateKey,
    ) -> Result<Vec<u8>> {
        let store = Store::open(":memory:".as_ref())?;
        let sealed = store.write(|tx| {
            let mut sealer = Sealer::new(tx, key);
            self.subjects().into_iter().for_each(|subject| sealer.about(subject));
            sealer.record(POLICY, policy.canonical().as_bytes())?;
            for (number, (claim, details)) in claims.iter().enumerate() {
                let text = serde_json::to_vec(claim).map_err(std::io::Error::from)?;
                let name = format!("{CLAIMS}{}.json", record_stem(number, &claim.name));
                sealer.record(&name, &text)?;
                claim.details.as_ref().map(|name| sealer.record(name, details)).transpose()?;
            }
            let failing = claims.iter().filter(|(claim, _)| !claim.kind.holds()).count();
            let mut predicate = json!(self);
            predicate["summary"] = format!(
                "{} about commit {}, of which {failing} failed or unknown",
                count(claims.len(), "claim"),
                self.commit
            )
            .into();
            sealer.seal(PREDICATE_TYPE, &predicate)
        })?;
        let mut file = Vec::new();
        store.export_bundle(sealed.envelope, &mut file)?;
        match file.len() as u64 > BUNDLE_BYTES_MAX {
            true => Err(Error::refused(Reason::too_large().message, "")),
            false => Ok(file),
        }
    }

    pub(crate) fn subjects(&self) -> Vec<Subject> {
        let mut source = Subject::new("source", "gitCommit", &self.commit);
        source.digest.insert("gitTree".into(), self.tree.clone());
        let artifacts =
            self.artifacts.iter().map(|it| Subject::new(&it.name, "sha256", &it.digest.hex()));
        artifacts.chain([source]).collect()
    }
}

/// Tells a reader which claim a record belongs to.
pub fn record_stem(number: usize, claim: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "_.".contains(c) { c } else { '-' };
    format!("{:03}-{}", number + 1, claim.chars().take(70).map(plain).collect::<String>())
}

impl Reason {
    /// For a caller that will not even read such a file.
    pub fn too_large() -> Self {
        let message = format!("the bundle is larger than {}", size::format(BUNDLE_BYTES_MAX));
        Self::new(Code::TooLarge, message)
    }
}

impl From<Rejection> for Reason {
    fn from(rejection: Rejection) -> Self {
        let message = rejection.to_string();
        match rejection {
            Rejection::OtherKey => {
                Self::new(Code::UnknownSigner, "none of the trusted keys signed the bundle")
            }
            Rejection::Record { name, .. } => {
                Self { record: Some(name), ..Self::new(Code::Tampered, message) }
            }
            Rejection::Signature => Self::new(Code::Tampered, message),
            Rejection::Malformed(_) | Rejection::Io(_) => {
                Self::new(Code::Malformed, format!("the file is malformed: {message}"))
            }
        }
    }
}

fn unreadable(record: &str, error: serde_json::Error) -> Reason {
    let message = format!("record `{record}` is signed, but cannot be read: {error}");
    Reason { record: Some(record.into()), ..Reason::new(Code::Malformed, message) }
}
