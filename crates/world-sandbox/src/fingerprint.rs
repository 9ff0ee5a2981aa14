//! Enough to recognize a secret, without holding it.

use serde::{Deserialize, Serialize};
use world_core::Digest;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    start: [u8; 2],
    pub length: usize,
    pub digest: Digest,
    #[serde(default)]
    has_spaces: bool,
    /// The digest of it in lower case, as a host's name would have it.
    lower: Option<Digest>,
}

impl Fingerprint {
    /// `None` if it is too short to tell.
    pub fn of(secret: &[u8]) -> Option<Self> {
        Some(Self {
            start: *secret.first_chunk()?,
            length: secret.len(),
            digest: Digest::of(secret),
            lower: Some(Digest::of(secret.to_ascii_lowercase())),
            has_spaces: secret.iter().any(u8::is_ascii_whitespace),
        })
    }

    pub(crate) fn in_lower_case(self) -> Self {
        let start = self.start.map(|byte| byte.to_ascii_lowercase());
        Self { start, digest: self.lower.unwrap_or(self.digest), ..self }
    }

    pub fn find_in<'a>(&self, bytes: &'a [u8]) -> Option<&'a [u8]> {
        let starts = memchr::memchr_iter(self.start[0], bytes)
            .filter(|&at| bytes[at..].starts_with(&self.start));
        starts
            .filter_map(|at| bytes[at..].get(..self.length))
            .find(|it| Digest::of(it) == self.digest)
    }

    /// Where the secret may have begun, with its end still to come.
    pub(crate) fn begun_in(&self, bytes: &[u8]) -> Option<usize> {
        let reach = (bytes.len() + 1).saturating_sub(self.length);
        let space =
            bytes[reach..].iter().rposition(|byte| byte.is_ascii_whitespace() && !self.has_spaces);
        let mut starts = reach + space.map_or(0, |at| at + 1)..bytes.len();
        starts.find(|&at| bytes[at..].iter().zip(self.start).all(|(&a, b)| a == b))
    }
}
