//! The secret values that World knows of, which it keeps out of the store.

use std::{collections::BTreeSet, env, io, os::unix::ffi::OsStrExt};

use serde_json::Value;
use world_core::Raw;
use world_sandbox::{Fingerprint, Secrets, files::Folder};
use world_store::TreeReader;

use super::{
    Fingerprints, assignments,
    guess::{GIVEN_LENGTH_MIN, GUESSED_LENGTH_MIN, secrets_in},
    is_secret,
};
use crate::{Project, Result, nodes::read_start, state::Base};

const TEMPLATE: &str = ".env.example";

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
            Fingerprints(all).save(workspace)?;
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
