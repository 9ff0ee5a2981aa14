//! The secret values that World knows of, which it keeps out of the store.

use std::{
    collections::BTreeSet,
    env,
    io::{self, Read, Write},
    os::unix::ffi::OsStrExt,
};

use serde_json::Value;
use world_core::Raw;
use world_sandbox::{Fingerprint, Secrets, files::Folder};
use world_store::TreeReader;

use super::{is_secret, scrub::split_at_user_info};
use crate::{Project, Result, nodes::read_start, state::Base};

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
/// The last words of names whose values are no secrets themselves.
const DESCRIBING: &str = "algorithm audience dir domain endpoint file host issuer method model name provider type uri url";
const TEMPLATE: &str = ".env.example";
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
    /// Those that the gateway adds to requests.
    pub lent: Secrets,
    /// Those that the sandbox was handed, and so could write into a file.
    handed_in: Vec<Vec<u8>>,
}

impl Known {
    /// From the environment and the project's hidden files, then from what this run is given.
    pub fn gather(host: &Folder, secret_files: &[Raw], given: &[(Raw, Raw)]) -> Self {
        let mut known = Self::default();
        let guess = |name: &[u8], value: &[u8]| {
            secrets_in(name, value, GUESSED_LENGTH_MIN, host)
                .iter()
                .for_each(|secret| known.all.add(secret))
        };
        env::vars_os().for_each(|(name, value)| guess(name.as_bytes(), value.as_bytes()));
        for path in secret_files {
            // What was copied from the template, and left as it was, is there for all to read.
            let [text, template] = [path.to_path_buf(), path.with_file_name(TEMPLATE)]
                .map(|it| read_start(host, it, 1 << 20));
            let public =
                BTreeSet::from_iter(assignments(&template).filter(|_| !path.ends_with(TEMPLATE)));
            assignments(&text)
                .filter(|it| !public.contains(it))
                .for_each(|(name, value)| guess(name, value));
        }
        known.handed_in.extend(given.iter().flat_map(|(name, value)| {
            secrets_in(name.bytes(), value.bytes(), GIVEN_LENGTH_MIN, host)
        }));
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

    pub fn is_in(&self, text: &str) -> bool {
        !self.all.found_in(text.as_bytes()).is_empty()
    }

    fn holds_secret(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.is_in(text),
            Value::Array(items) => items.iter().any(|item| self.holds_secret(item)),
            Value::Object(fields) => {
                fields.iter().any(|(key, field)| self.is_in(key) || self.holds_secret(field))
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

    pub fn add_lent(&self, secret: &[u8]) {
        if secret.len() >= GIVEN_LENGTH_MIN {
            self.lent.add(secret);
            self.all.add(secret);
        }
    }

    /// Leaves with the workspace a way to recognize those that were handed in or are in `words`, since later
    /// commands will record its files too. Takes up what earlier ones left.
    pub fn exchange_fingerprints<'a>(
        &self,
        workspace: &Folder,
        words: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let Fingerprints(mut all) = Fingerprints::of(workspace);
        all.iter().for_each(|&secret| self.all.seek(secret));
        let (before, said) =
            (all.len(), Vec::from_iter(words.flat_map(|it| self.all.found_in(it))));
        all.extend(self.handed_in.iter().chain(&said).filter_map(|it| Fingerprint::of(it)));
        if all.len() > before {
            workspace.remove(FILE.as_ref())?;
            workspace.create(FILE.as_ref(), 0o600)?.write_all(&serde_json::to_vec(&all)?)?;
        }
        Ok(())
    }
}

impl Project {
    /// For a command in a fork. A secret file that is newer than the fork is sought at the top, and beside the others.
    pub(crate) fn known_secrets(&self, base: Option<&Base>, given: &[(Raw, Raw)]) -> Result<Known> {
        let (host, mut files) = (self.host()?, base.map_or_default(|it| it.secret_files.clone()));
        let above = files.iter().filter_map(|path| path.parent().map(Raw::new));
        for place in BTreeSet::from_iter(above.chain([Raw::default()])) {
            let Ok(folder) = host.folder(&place) else { continue };
            for (name, _) in folder.list().unwrap_or_default() {
                let path = Raw::new(place.join(&name));
                let is_forked =
                    |base: &Base| TreeReader::new(&self.store, base.project.tree).node(&path);
                if is_secret(&folder, &name)
                    && !files.contains(&path)
                    && base.map(is_forked).transpose()?.flatten().is_none()
                {
                    files.push(path);
                }
            }
        }
        Ok(Known::gather(&host, &files, given))
    }
}

/// Those of a workspace or a target.
pub struct Fingerprints(BTreeSet<Fingerprint>);

impl Fingerprints {
    pub const FILE: &str = FILE;

    pub fn of(workspace: &Folder) -> Self {
        Self(serde_json::from_slice(&read_start(workspace, FILE, u64::MAX)).unwrap_or_default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn found_in(&self, mut source: impl Read) -> io::Result<BTreeSet<Vec<u8>>> {
        let overlap = self.0.iter().map(|known| known.length).max().unwrap_or(0);
        let (mut window, mut found) = (Vec::new(), BTreeSet::new());
        while source.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            found.extend(self.0.iter().filter_map(|it| it.find_in(&window)).map(Vec::from));
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(found)
    }

    pub fn masked(&self, name: &Raw) -> Raw {
        let secrets = Secrets::default();
        self.0.iter().for_each(|&secret| secrets.seek(secret));
        secrets.redact_raw(name)
    }
}

/// Whether a value only tells of a secret, as those of `AUTH_URL`, `KEY_FILE` and `COOKIE_NAME` do. A webhook's address holds one.
fn is_about_a_secret(name: &str, value: &[u8], host: &Folder) -> bool {
    let (path, last_word) =
        (Raw::from_bytes(value), name.rsplit(['_', '-', '.']).next().unwrap_or(name));
    let exists = if path.is_absolute() {
        path.exists()
    } else {
        matches!(host.status_at(&path), Ok(Some(_)))
    };
    let (lower, runs) =
        (name.to_ascii_lowercase(), value.split(|byte| !byte.is_ascii_alphanumeric()));
    let is_plain =
        !value.iter().any(|byte| b"?@#=".contains(byte)) && runs.into_iter().all(is_word);
    let describes = DESCRIBING.split(' ').any(|it| it.eq_ignore_ascii_case(last_word));
    let is_harmless = match value.strip_prefix(b"https://").or(value.strip_prefix(b"http://")) {
        Some(address) if !address.trim_suffix(b"/").contains(&b'/') => true,
        Some(_) if describes => !lower.contains("secret"),
        Some(_) => !SECRET_WORDS.iter().any(|word| lower.contains(word)),
        None => describes,
    };
    exists || (is_plain && is_harmless)
}

/// As `oauth2`, `CustomUser` and `RS256` are, and `x7Kq` is not.
fn is_word(run: &[u8]) -> bool {
    let letters = &run[..run.iter().take_while(|byte| byte.is_ascii_alphabetic()).count()];
    let mut parts = letters.split(u8::is_ascii_uppercase).skip(1);
    let is_acronym = letters.len() <= 5 && letters.iter().all(u8::is_ascii_uppercase);
    letters.len() <= 16
        && matches!(&run[letters.len()..], digits if digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit))
        && (is_acronym || parts.all(|part| part.len() >= 2))
}

/// The value itself if its name says so, and the password of an address whatever the name.
fn secrets_in(name: &[u8], value: &[u8], length_min: usize, host: &Folder) -> Vec<Vec<u8>> {
    let name = String::from_utf8_lossy(name);
    let is_one = is_secret_name(&name)
        && value.len() >= length_min
        && !is_about_a_secret(&name, value, host);
    let mut secrets = Vec::from_iter(is_one.then(|| value.to_vec()));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_secret_from_what_is_said_about_one() {
        let scratch = tempfile::tempdir().unwrap();
        let host = Folder::open(scratch.path()).unwrap();
        let is_secret = |line: &str| {
            let (name, value) = line.split_once('=').unwrap();
            !secrets_in(name.as_bytes(), value.as_bytes(), GUESSED_LENGTH_MIN, &host).is_empty()
        };
        for line in [
            "AUTH_URL=http://localhost:3000/api/auth",
            "AUTH_SERVER=https://login.example.test/",
            "TOKEN_ENDPOINT=https://example.test/oauth2/token",
            "AUTH_USER_MODEL=accounts.CustomUser",
            "AUTH_DOMAIN=myproject123.example.test",
            "AUTH_API=http://localhost:3000/api",
        ] {
            assert!(!is_secret(line), "{line}");
        }
        for line in [
            "HOOK_SECRET=https://example.test/topic",
            "TOKEN_URL=https://example.test?token=abc",
            "TOKEN_URL=https://example.test/x7Kq2mP9vLw4Rt",
            "HOOK_SECRET=https://eo1x7kq2mp9v.example.test",
            "API_KEY_MODEL=x7Kq2mP9vLw4Rt",
            "TOKEN_URL=https://example.test/x7Kq-2mP9-vLw4",
            "SECRET_URL=https://example.test/topic",
            "AUTH_HEADER=Bearer some words",
        ] {
            assert!(is_secret(line), "{line}");
        }
    }
}
