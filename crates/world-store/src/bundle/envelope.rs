//! DSSE: a signature over a payload's exact bytes and its type.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE},
};
use serde::{Deserialize, Serialize};

use super::{PrivateKey, PublicKey};

/// Each costs a pass over the payload.
const SIGNATURES_TRIED_MAX: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Signature {
    /// Only a hint: it is not signed.
    #[serde(default)]
    keyid: String,
    sig: String,
}

impl Envelope {
    pub fn sign(payload_type: &str, payload: &[u8], key: &PrivateKey) -> Self {
        let sig = STANDARD.encode(key.sign(&signed_bytes(payload_type, payload)));
        Self {
            payload_type: payload_type.into(),
            payload: STANDARD.encode(payload),
            signatures: vec![Signature { keyid: key.public().id().hex(), sig }],
        }
    }

    /// The payload, if this key has signed it as this type.
    pub fn open(&self, payload_type: &str, key: &PublicKey) -> Option<Vec<u8>> {
        let payload = self.unverified_payload().filter(|_| self.payload_type == payload_type)?;
        let signed = signed_bytes(payload_type, &payload);
        let mut signatures = self.signatures.iter().take(SIGNATURES_TRIED_MAX);
        signatures
            .any(|signature| {
                decode(&signature.sig).is_some_and(|sig| key.has_signed(&signed, &sig))
            })
            .then_some(payload)
    }

    /// Whether it claims to be signed by this key, which tells a wrong key from damage.
    pub(super) fn names(&self, key: &PublicKey) -> bool {
        self.signatures.iter().any(|signature| signature.keyid == key.id().hex())
    }

    pub(super) fn unverified_payload(&self) -> Option<Vec<u8>> {
        decode(&self.payload)
    }
}

fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let start = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
    [start.as_bytes(), payload].concat()
}

fn decode(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_are_counted_in_bytes() {
        assert_eq!(signed_bytes("é/t", b"a b"), "DSSEv1 4 é/t 3 a b".as_bytes());
    }

    #[test]
    fn opens_in_either_alphabet_but_as_no_other_type() {
        let (key, payload) = (PrivateKey::generate().unwrap(), [0xfb, 0xff, 0xfe]);
        let mut envelope = Envelope::sign("a", &payload, &key);
        envelope.payload = URL_SAFE.encode(payload);
        assert_eq!(envelope.open("a", &key.public()).unwrap(), payload);
        envelope.payload_type = "b".into();
        assert_eq!(["a", "b"].map(|kind| envelope.open(kind, &key.public())), [None, None]);
    }
}
