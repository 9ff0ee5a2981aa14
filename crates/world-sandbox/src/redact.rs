//! Masks known secrets in a stream, even where one is split between chunks.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use memchr::memmem;
use world_core::{Digest, Raw};

use crate::Fingerprint;

/// At most so many first bytes of a secret are passed on early.
const EARLY_MAX: usize = 4;

/// Exact values. Nothing is guessed from its shape, so that ordinary text is never mangled.
/// Clones share one set, which grows when a token is refreshed.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Set>>);

#[derive(Default)]
struct Set {
    values: Vec<Vec<u8>>,
    /// Each becomes a value when it is first seen.
    sought: Vec<Fingerprint>,
}

#[derive(Clone)]
pub struct Redactor {
    secrets: Secrets,
    /// The end of what came so far, which may be the start of a secret.
    held: Vec<u8>,
    /// How much of that is already known to belong to one.
    held_masked: usize,
    /// How much of it was passed on early.
    early: usize,
    pub has_masked: bool,
}

impl Secrets {
    pub fn add(&self, secret: &[u8]) {
        let Set { values, sought } = &mut *self.0.write().unwrap_or_else(PoisonError::into_inner);
        if !secret.is_empty() && !values.iter().any(|known| known == secret) {
            values.push(secret.to_vec());
            sought.retain(|it| it.digest != Digest::of(secret));
        }
    }

    /// Masks a secret that only another process was told.
    pub fn seek(&self, secret: Fingerprint) {
        let Set { values, sought } = &mut *self.0.write().unwrap_or_else(PoisonError::into_inner);
        if !sought.contains(&secret) && !values.iter().any(|it| Digest::of(it) == secret.digest) {
            sought.push(secret);
        }
    }

    pub fn in_lower_case(&self) -> Self {
        let Set { values, sought } = &*self.after_seeing(&[]);
        let values = values.iter().map(|it| it.to_ascii_lowercase()).collect();
        let sought = sought.iter().map(|it| it.in_lower_case()).collect();
        Self(Arc::new(Set { values, sought }.into()))
    }

    pub fn found_in(&self, bytes: &[u8]) -> Vec<Vec<u8>> {
        let is_in = |secret: &&Vec<u8>| memmem::find(bytes, secret).is_some();
        self.after_seeing(bytes).values.iter().filter(is_in).cloned().collect()
    }

    fn after_seeing(&self, bytes: &[u8]) -> RwLockReadGuard<'_, Set> {
        let read = || self.0.read().unwrap_or_else(PoisonError::into_inner);
        let found = Vec::from_iter(read().sought.iter().filter_map(|it| it.find_in(bytes)));
        found.into_iter().for_each(|secret| self.add(secret));
        read()
    }

    pub fn redactor(&self) -> Redactor {
        Redactor {
            secrets: self.clone(),
            held: Vec::new(),
            held_masked: 0,
            early: 0,
            has_masked: false,
        }
    }

    pub fn redact(&self, bytes: &[u8]) -> Vec<u8> {
        let mut redactor = self.redactor();
        [redactor.push(bytes), redactor.finish()].concat()
    }

    pub fn redact_raw(&self, text: &Raw) -> Raw {
        Raw::from_bytes(&self.redact(text.bytes()))
    }
}

impl Redactor {
    /// Returns what is safe to pass on. Each byte of a secret becomes `*`, so lengths stay true.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        self.pass(chunk, true)
    }

    /// Returns the bytes that were held back.
    pub fn finish(&mut self) -> Vec<u8> {
        self.pass(&[], false)
    }

    /// For a sender that waits for an answer: a message may end in a few bytes with which a secret begins.
    /// If the rest of that secret does follow, it is still masked.
    pub fn pass_early(&mut self) -> Vec<u8> {
        if self.held.len() > EARLY_MAX {
            return Vec::new();
        }
        let passed = self.clone().finish();
        self.early = self.held.len();
        passed
    }

    fn pass(&mut self, chunk: &[u8], more_may_come: bool) -> Vec<u8> {
        let mut text = [&self.held, chunk].concat();
        let (mut passed, mut masked) = (text.len(), Vec::new());
        masked.push(0..self.held_masked);
        let set = self.secrets.after_seeing(&text);
        let begun = set.sought.iter().filter(|_| more_may_come).filter_map(|it| it.begun_in(&text));
        passed = begun.fold(passed, usize::min);
        for secret in &set.values {
            let next = |from: usize| memmem::find(&text[from..], secret).map(|at| from + at);
            masked.extend(
                std::iter::successors(next(0), |at| next(at + 1)).map(|at| at..at + secret.len()),
            );
            let mut starts = text.len().saturating_sub(secret.len() - 1)..passed;
            passed = starts
                .find(|&at| more_may_come && secret.starts_with(&text[at..]))
                .unwrap_or(passed);
        }
        self.has_masked |= masked.len() > 1;
        self.held = text[passed..].to_vec();
        // A secret that lies wholly within the held bytes is found again by the next search.
        let straddling = masked.iter().filter(|range| range.start <= passed);
        self.held_masked =
            straddling.map(|range| range.end.saturating_sub(passed)).max().unwrap_or(0);
        masked.into_iter().for_each(|range| text[range].fill(b'*'));
        text.truncate(passed);
        self.early -= text.drain(..self.early.min(passed)).len();
        text
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(24), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn masks_exactly_the_secrets_however_the_stream_is_cut(known in prop::collection::vec("[ab ]{1,5}", 0..3), by_fingerprint: bool, chunks in prop::collection::vec("[abc ]{0,6}", 0..8)) {
            let (secrets, text) = (Secrets::default(), chunks.concat());
            let mut expected = text.clone().into_bytes();
            for secret in &known {
                match Fingerprint::of(secret.as_bytes()).filter(|_| by_fingerprint) {
                    Some(fingerprint) => secrets.seek(fingerprint),
                    None => secrets.add(secret.as_bytes()),
                }
                (0..text.len()).filter(|&at| text[at..].starts_with(secret)).for_each(|at| expected[at..at + secret.len()].fill(b'*'));
            }
            let mut redactor = secrets.redactor();
            let mut passed: Vec<u8> = chunks.iter().flat_map(|chunk| redactor.push(chunk.as_bytes())).collect();
            passed.extend(redactor.finish());
            prop_assert_eq!(passed, expected);
        }
    }

    #[test]
    fn pauses_show_no_more_than_the_first_bytes_of_a_secret() {
        let secrets = Secrets::default();
        secrets.add(b"secret");
        let mut redactor = secrets.redactor();
        let passed = ["a s", "ea, s", "e", "cr", "e", "t s", "ecre", "t."].map(|chunk| {
            let passed = [redactor.push(chunk.as_bytes()), redactor.pass_early()].concat();
            String::from_utf8(passed).unwrap()
        });
        assert_eq!(passed, ["a s", "ea, s", "e", "cr", "", "** s", "", "*****."]);
    }

    #[test]
    fn what_cannot_start_a_secret_is_not_delayed() {
        let secrets = Secrets::default();
        secrets.add(b"secret");
        secrets.seek(Fingerprint::of(b"sk-some-long-token").unwrap());
        assert_eq!(secrets.redactor().push(b"task 3 of 9... "), b"task 3 of 9... ");
        assert_eq!(secrets.redactor().push(b"data: 1\n\n"), b"data: 1\n\n");
    }
}
