//! Which files are taken for secrets, unless git tracks them.

use std::{collections::BTreeSet, ffi::OsStr, path::Path};

use world_sandbox::files::Folder;

use crate::{Location, nodes::read_start, rules::Rules};

const NAMES: &[&str] = &[".envrc", ".dev.vars", ".netrc", ".pgpass", ".pypirc", ".git-credentials"];
const ENDINGS: &[&str] = &[".env", ".key", ".p8", ".p12", ".pfx", ".jks", ".keystore", ".ppk"];
const SSH_KEYS: &[&str] = &["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"];
/// `.env.example` and its like are there to be read.
const TEMPLATE_WORDS: &[&str] = &["example", "sample", "template", "dist", "defaults"];
const CLOUD_KEY_WORDS: &[&str] =
    &["credentials", "service-account", "service_account", "serviceaccount", "client_secret"];
/// Editors and people leave copies of a file under such names.
const COPY_ENDINGS: &[&str] =
    &["~", "#", ".swp", ".swo", ".bak", ".backup", ".old", ".orig", ".save"];
const CONTENT_BYTES_MAX: u64 = 1 << 20;

/// The paths in the project that a policy hides, whether or not git tracks them.
#[derive(Clone, Default)]
pub struct Hidden {
    pub patterns: String,
    rules: Rules,
}

impl Hidden {
    /// `/secrets` counts both as a pattern and as a path on the host, since it may be meant as either.
    pub fn new(location: &Location, hide: &BTreeSet<String>) -> Self {
        let pattern = |text: &String| {
            let on_host = text
                .strip_prefix("~/")
                .map_or_else(|| text.into(), |rest| location.home.join(rest));
            let spelled = on_host.strip_prefix(&location.root).ok().and_then(Path::to_str);
            let real =
                location.through_links(&on_host).map(|path| format!("/{}\n", path.display()));
            real.unwrap_or_default()
                + &match spelled.or(text.strip_prefix("./")) {
                    Some(in_project) => format!("/{in_project}\n"),
                    None => format!("{text}\n"),
                }
        };
        let patterns: String = hide.iter().map(pattern).collect();
        Self { rules: Rules::typed(&patterns), patterns }
    }

    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        !self.patterns.is_empty() && self.rules.cover(path, is_folder)
    }
}

/// `name` is that of a file or link, not a folder: `.env` is also a usual name for a virtualenv.
pub fn is_secret(folder: &Folder, name: &OsStr) -> bool {
    is_secret_as(folder, name, name)
}

/// Whether the file would be one under another name.
pub fn is_secret_as(folder: &Folder, name: &OsStr, other_name: &OsStr) -> bool {
    let lower = other_name.to_string_lossy().to_ascii_lowercase();
    let content = || String::from_utf8_lossy_owned(read_start(folder, name, CONTENT_BYTES_MAX));
    let is_like = |lower: &str| is_like_a_secret(lower, &content);
    let copied = COPY_ENDINGS.iter().find_map(|ending| lower.strip_suffix(ending));
    is_like(&lower)
        || copied
            .is_some_and(|rest| is_like(rest) || rest.strip_prefix(['.', '#']).is_some_and(is_like))
}

fn is_like_a_secret(lower: &str, content: &impl Fn() -> String) -> bool {
    let holds = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    if lower.starts_with(".env.")
        || lower.starts_with(".env-")
        || lower.starts_with(".env_")
        || lower.ends_with(".env")
    {
        !lower.split(['.', '-', '_']).any(|word| TEMPLATE_WORDS.contains(&word))
    } else if lower.ends_with(".pem") {
        // Certificate bundles share the ending, and TLS libraries need theirs. A link holds nothing itself.
        let content = content();
        content.contains("PRIVATE KEY")
            || !(content.is_empty() || holds(&content, &["CERTIFICATE", "PUBLIC KEY"]))
    } else if lower == ".npmrc" || lower == ".yarnrc.yml" {
        content()
            .lines()
            .any(|line| holds(line, &["_auth", "_password", "npmAuth"]) && !line.contains("${"))
    } else if lower.ends_with(".json") {
        holds(lower, CLOUD_KEY_WORDS) && holds(&content(), &["PRIVATE KEY", "\"client_secret\""])
    } else {
        NAMES.contains(&lower)
            || ENDINGS.iter().any(|ending| lower.ends_with(ending))
            || (SSH_KEYS.iter().any(|key| lower.starts_with(key)) && !lower.ends_with(".pub"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_secrets_from_their_neighbours() {
        let scratch = tempfile::tempdir().unwrap();
        let secret = |name: &str, content: &str| {
            std::fs::write(scratch.path().join(name), content).unwrap();
            is_secret(&Folder::open(scratch.path()).unwrap(), name.as_ref())
        };
        for name in [".env", ".ENV.local", "prod.env", "id_ed25519_work", "master.key", "tls.pem"] {
            assert!(secret(name, "x"), "{name}");
        }
        for name in [".env~", "#.env#", ".id_rsa.swp", "prod.env.bak", ".netrc.orig", "tls.pem~"] {
            assert!(secret(name, "x"), "{name}");
        }
        for name in [
            ".env.example",
            "sample.env",
            "id_rsa.pub",
            "env.rs",
            "key.rs",
            "main.rs~",
            ".env.example.bak",
            ".npmrc",
            "credentials.json",
        ] {
            assert!(!secret(name, "x"), "{name}");
        }
        assert!(!secret("ca.pem", "-----BEGIN CERTIFICATE-----"));
        assert!(secret("both.pem", "-----BEGIN CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----"));
        assert!(
            secret(".npmrc", "//example.test/:_authToken=abc")
                && !secret(".npmrc", "_authToken=${TOKEN}")
        );
    }
}
