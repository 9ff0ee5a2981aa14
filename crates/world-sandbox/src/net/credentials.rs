//! Puts real credentials in place of placeholders, in the headers of requests to their own hosts.

use std::{io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{HeaderMap, header::HeaderValue};

use super::{HostRule, rules::Destination};
use crate::Secrets;

/// Only these are filled in. A server may well echo another header, or store it where it can be read.
const HEADERS: [&str; 7] = [
    "authorization",
    "x-api-key",
    "api-key",
    "apikey",
    "x-goog-api-key",
    "private-token",
    "x-auth-token",
];

#[derive(Clone)]
pub struct Credential {
    pub placeholder: String,
    pub hosts: Vec<HostRule>,
    pub source: Arc<dyn CredentialSource>,
}

pub trait CredentialSource: Send + Sync {
    /// Asked for each request. It may block, to refresh a token.
    fn current(&self) -> io::Result<String>;
}

impl CredentialSource for String {
    fn current(&self) -> io::Result<String> {
        Ok(self.clone())
    }
}

impl Credential {
    pub(super) fn is_for(&self, to: &Destination) -> bool {
        self.hosts.iter().any(|rule| rule.allows(to))
    }

    /// Each form in which the credential is sent joins both sets.
    pub(super) fn fill_in(&self, headers: &mut HeaderMap, sets: [&Secrets; 2]) -> io::Result<()> {
        let note = |form: &str| sets.iter().for_each(|secrets| secrets.add(form.as_bytes()));
        for (_, value) in headers.iter_mut().filter(|(name, _)| HEADERS.contains(&name.as_str())) {
            let Ok(text) = value.to_str() else { continue };
            let basic =
                text.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
            let basic = basic.and_then(|(_, encoded)| {
                String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
            });
            let plain = basic.as_deref().unwrap_or(text);
            if !plain.contains(&self.placeholder) {
                continue;
            }
            let secret = self.source.current()?;
            note(&secret);
            let mut filled = plain.replace(&self.placeholder, &secret);
            if basic.is_some() {
                let encoded = BASE64_STANDARD.encode(filled);
                note(&encoded);
                filled = format!("Basic {encoded}");
            }
            *value = HeaderValue::try_from(filled).map_err(|_| {
                io::Error::other("the credential holds a character that no header can")
            })?;
        }
        Ok(())
    }
}
