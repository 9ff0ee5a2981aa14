//! The in-toto statement that an envelope signs. Each record of the bundle is one of its subjects.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Digest, unrepeated};

use super::{Envelope, PrivateKey, PublicKey};
use crate::Result;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    #[serde(rename = "_type")]
    version: Version,
    pub subject: Vec<Subject>,
    pub predicate_type: String,
    #[serde(deserialize_with = "unrepeated::field")]
    pub predicate: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "https://in-toto.io/Statement/v1")]
    V1,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    /// Hex digits, by algorithm.
    #[serde(deserialize_with = "unrepeated::field")]
    pub digest: BTreeMap<String, String>,
    /// Only a subject that the bundle holds has these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    annotations: Option<Annotations>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Annotations {
    record_bytes: u64,
}

/// One file in a bundle.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Record {
    pub name: String,
    pub digest: Digest,
    pub bytes: u64,
}

impl Statement {
    pub fn new(subject: Vec<Subject>, predicate_type: &str, predicate: Value) -> Self {
        Self { version: Version::V1, subject, predicate_type: predicate_type.into(), predicate }
    }

    pub fn sign(&self, key: &PrivateKey) -> Result<Envelope> {
        Ok(Envelope::sign(PAYLOAD_TYPE, world_core::canonical::to_string(self)?.as_bytes(), key))
    }

    /// `None` unless this key signed it. Only the bytes that were signed are parsed.
    pub fn open(envelope: &Envelope, key: &PublicKey) -> Option<serde_json::Result<Self>> {
        envelope.open(PAYLOAD_TYPE, key).map(|payload| serde_json::from_slice(&payload))
    }

    /// In the order in which the bundle holds them.
    pub fn records(&self) -> Vec<Record> {
        let record = |subject: &Subject| {
            Some(Record {
                name: subject.name.clone(),
                bytes: subject.annotations.as_ref()?.record_bytes,
                digest: format!("sha256:{}", subject.digest.get("sha256")?).parse().ok()?,
            })
        };
        self.subject.iter().filter_map(record).collect()
    }
}

impl Subject {
    /// Something outside the bundle, such as a `gitCommit`.
    pub fn new(name: &str, algorithm: &str, hex: &str) -> Self {
        Self {
            name: name.into(),
            digest: [(algorithm.into(), hex.into())].into(),
            annotations: None,
        }
    }
}

impl From<&Record> for Subject {
    fn from(record: &Record) -> Self {
        Self {
            annotations: Some(Annotations { record_bytes: record.bytes }),
            ..Self::new(&record.name, "sha256", &record.digest.hex())
        }
    }
}
