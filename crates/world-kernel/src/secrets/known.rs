//! The secret values that World knows of, which it keeps out of the store.

use std::{
    collections::BTreeSet,
    env,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Digest, Raw};
use world_sandbox::{Secrets, files::Folder};

use super::scrub::split_at_user_info;
use crate::nodes::read_start;

const SECRET_WORDS: [&str; 9] = [
    "token",
    "secret",
    "password",
    "passwd",
    "apikey",
    "credential",
    "authorization",
    "bearer",
    "cookie",
];
const SECRET_PARTS: [&str; 5] = ["key", "auth", "pass", "pat", "dsn"];
/// A shorter value would be found in ordinary text too. One that the user points out may be shorter.
const GUESSED_LENGTH_MIN: usize = 12;
const GIVEN_LENGTH_MIN: usize = 6;
const FILE: &str = "fingerprints";

/// Whether a variable or setting of this name is likely to hold a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || name.split(['_', '-', '.', ':']).any(|part| SECRET_PARTS.contains(&part))
}

#[derive(Default)]
pub struct Known {
    /// Masked in arguments, output and host names.
    pub all: Secrets,
    /// Those that the sandbox was handed, and so could write into a file.
    handed_in: Vec<Vec<u8>>,
}

impl Known {
    /// From the environment and the project's hidden files, then from what this run is given.
    pub fn gather(host: &Folder, secret_files: &[Raw], given: &[(Raw, Raw)]) -> Self {
        let mut known = Self::default();
        let guess = |name: &[u8], value: &[u8]| {
            secrets_in(name, value, GUESSED_LENGTH_MIN)
                .iter()
                .for_each(|secret| known.all.add(secret))
        };
        env::vars_os().for_each(|(name, value)| guess(name.as_bytes(), value.as_bytes()));
        for text in secret_files.iter().map(|path| read_start(host, path, 1 << 20)) {
            assignments(&text).for_each(|(name, value)| guess(name, value));
        }
        known.handed_in.extend(
            given.iter().flat_map(|(name, value)| {
                secrets_in(name.bytes(), value.bytes(), GIVEN_LENGTH_MIN)
            }),
        );
        known.handed_in.iter().for_each(|secret| known.all.add(secret));
        known
    }

    /// `None` if it holds no secret.
    pub fn masked(&self, value: &Value) -> Option<Value> {
        self.holds_secret(value).then(|| self.mask(value))
    }

    pub fn masked_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.all.redact(text.as_bytes())).into_owned()
    }

    pub fn found_in(&self, text: &str) -> Vec<Vec<u8>> {
        let is_in = |secret: &&Vec<u8>| memchr::memmem::find(text.as_bytes(), secret).is_some();
        self.all.with(|all| all.iter().filter(is_in).cloned().collect())
    }

    fn holds_secret(&self, value: &Value) -> bool {
        let is_in = |text: &str| !self.found_in(text).is_empty();
        match value {
            Value::String(text) => is_in(text),
            Value::Array(items) => items.iter().any(|item| self.holds_secret(item)),
            Value::Object(fields) => {
                fields.iter().any(|(key, field)| is_in(key) || self.holds_secret(field))
            }
            _ => false,
        }
    }

    fn mask(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.masked_text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.mask(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, field)| (self.masked_text(key), self.mask(field)))
                .collect(),
            other => other.clone(),
        }
    }

    pub fn add_given(&self, secret: &[u8]) {
        if secret.len() >= GIVEN_LENGTH_MIN {
            self.all.add(secret);
        }
    }

    /// Leaves a way to recognize them, and those in `words`, with the workspace, whose files later
    /// commands will record too.
    pub fn leave_fingerprints<'a>(
        &self,
        workspace: &Folder,
        words: impl Iterator<Item = &'a [u8]> + Clone,
    ) -> io::Result<()> {
        let is_said = |secret: &&Vec<u8>| {
            words.clone().any(|word| memchr::memmem::find(word, secret).is_some())
        };
        let said: Vec<_> = self.all.with(|all| all.iter().filter(is_said).cloned().collect());
        if said.is_empty() && self.handed_in.is_empty() {
            return Ok(());
        }
        let fingerprint = |secret: &Vec<u8>| Fingerprint {
            start: [secret[0], secret[1]],
            length: secret.len(),
            digest: Digest::of(secret),
        };
        let Fingerprints(mut all) = Fingerprints::of(workspace);
        let before = all.len();
        all.extend(self.handed_in.iter().chain(&said).map(fingerprint));
        if all.len() > before {
            workspace.remove(FILE.as_ref())?;
            workspace.create(FILE.as_ref(), 0o600)?.write_all(&serde_json::to_vec(&all)?)?;
        }
        Ok(())
    }
}

/// Enough to recognize secrets in a file, without holding them.
pub struct Fingerprints(BTreeSet<Fingerprint>);

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Fingerprint {
    start: [u8; 2],
    length: usize,
    digest: Digest,
}

impl Fingerprints {
    pub const FILE: &str = FILE;

    pub fn of(workspace: &Folder) -> Self {
        Self(serde_json::from_slice(&read_start(workspace, FILE, u64::MAX)).unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn found_in(&self, mut source: impl Read) -> io::Result<BTreeSet<Digest>> {
        let overlap = self.0.iter().map(|known| known.length).max().unwrap_or(0);
        let (mut window, mut found) = (Vec::new(), BTreeSet::new());
        while source.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            found.extend(self.occurrences(&window).map(|(digest, _)| digest));
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(found)
    }

    pub fn masked(&self, name: &Raw) -> Raw {
        let found = Secrets::default();
        self.occurrences(name.bytes()).for_each(|(_, secret)| found.add(secret));
        found.redact_raw(name)
    }

    /// The first of each.
    fn occurrences<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (Digest, &'a [u8])> {
        self.0.iter().filter_map(|known| {
            let starts = memchr::memchr_iter(known.start[0], bytes)
                .filter(|&at| bytes[at..].starts_with(&known.start));
            let mut candidates = starts.filter_map(|at| bytes.get(at..at + known.length));
            Some((known.digest, candidates.find(|it| Digest::of(it) == known.digest)?))
        })
    }
}

/// The value itself if its name says so, and the password of an address whatever the name.
fn secrets_in(name: &[u8], value: &[u8], length_min: usize) -> Vec<Vec<u8>> {
    let is_path = value.starts_with(b"/")
        && std::path::Path::new(std::ffi::OsStr::from_bytes(value)).exists();
    let mut secrets = Vec::new();
    secrets.extend(
        (is_secret_name(&String::from_utf8_lossy(name)) && !is_path && value.len() >= length_min)
            .then(|| value.to_vec()),
    );
    if let Some((_, user_info, _)) = split_at_user_info(value)
        && let Some(colon) = user_info.iter().position(|&byte| byte == b':')
    {
        // A short one may be a common word, so it counts only between its colon and its `@`.
        let (marked, password) = (&user_info[colon..], &user_info[colon + 1..user_info.len() - 1]);
        secrets.extend(
            Some(if password.len() >= GUESSED_LENGTH_MIN { password } else { marked }.to_vec())
                .filter(|secret| secret.len() > 2),
        );
    }
    secrets
}

/// The `NAME=value` lines of a `.env` or settings file.
pub fn assignments(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split(|&byte| byte == b'\n').filter_map(|line| {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b'=')?);
        let value = match value[1..].trim_ascii() {
            [quote @ (b'"' | b'\''), rest @ ..] => rest.split(|byte| byte == quote).next()?,
            bare => bare.split(u8::is_ascii_whitespace).next()?,
        };
        Some((name.trim_ascii().rsplit(u8::is_ascii_whitespace).next()?, value))
    })
}
