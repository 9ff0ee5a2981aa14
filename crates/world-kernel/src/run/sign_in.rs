//! An agent's OAuth sign-in, read from its own file on the host and refreshed there.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::{Value, json};
use world_sandbox::net::{CredentialSource, post_json};

use crate::{WholeFile, git::read_regular};

const REFRESH_AHEAD_SECONDS: i64 = 60;

/// Where an agent keeps its tokens, as JSON pointers, and how it renews them.
pub struct SignIn {
    /// What the access token is for.
    pub host: &'static str,
    token_url: &'static str,
    client_id: &'static str,
    access_token: &'static str,
    refresh_token: &'static str,
    id_token: Option<&'static str>,
    /// In milliseconds. Without it, the access token is a JWT that says when it ends.
    expires_at: Option<&'static str>,
    refreshed_at: Option<&'static str>,
}

pub const CLAUDE: SignIn = SignIn {
    host: "api.anthropic.com",
    token_url: "https://platform.claude.com/v1/oauth/token",
    client_id: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
    access_token: "/claudeAiOauth/accessToken",
    refresh_token: "/claudeAiOauth/refreshToken",
    id_token: None,
    expires_at: Some("/claudeAiOauth/expiresAt"),
    refreshed_at: None,
};

pub const CODEX: SignIn = SignIn {
    host: "chatgpt.com",
    token_url: "https://auth.openai.com/oauth/token",
    client_id: "app_EMoamEEZ73f0CkXaXp7hrann",
    access_token: "/tokens/access_token",
    refresh_token: "/tokens/refresh_token",
    id_token: Some("/tokens/id_token"),
    expires_at: None,
    refreshed_at: Some("/last_refresh"),
};

pub struct Tokens {
    file: PathBuf,
    kind: &'static SignIn,
}

impl Tokens {
    pub fn in_file(file: PathBuf, kind: &'static SignIn) -> Option<Self> {
        text_at(&read_json(&file), kind.access_token)
            .is_ok()
            .then(|| Self { file: crate::location::resolve(&file), kind })
    }

    fn is_fresh(&self, saved: &Value) -> bool {
        let from_jwt = || {
            let claims = BASE64_URL_SAFE_NO_PAD
                .decode(text_at(saved, self.kind.access_token).ok()?.split('.').nth(1)?)
                .ok()?;
            serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()
        };
        let ends = self
            .kind
            .expires_at
            .map_or_else(from_jwt, |pointer| saved.pointer(pointer)?.as_i64().map(|ms| ms / 1000));
        ends.is_none_or(|ends| ends > Timestamp::now().as_second() + REFRESH_AHEAD_SECONDS)
    }

    /// A refresh token works once, so the new one must reach the user's file, or they are signed out.
    fn refresh(&self) -> io::Result<Value> {
        let (kind, folder) = (self.kind, File::open(self.file.parent().unwrap_or(&self.file))?);
        folder.lock()?;
        let mut saved = read_json(&self.file);
        if self.is_fresh(&saved) {
            return Ok(saved);
        }
        // Made first: if the folder cannot be written, the token is not spent.
        WholeFile::private(&self.file)?.fill(|mut file| {
            let request = json!({"grant_type": "refresh_token", "refresh_token": text_at(&saved, kind.refresh_token)?, "client_id": kind.client_id});
            let (answer, now) = (post_json(kind.token_url, &request)?, Timestamp::now());
            text_at(&answer, "/access_token")?;
            let lifetime_ms = answer["expires_in"].as_i64().unwrap_or(3600).saturating_mul(1000);
            let fields = [
                (Some(kind.access_token), answer["access_token"].clone()),
                (Some(kind.refresh_token), answer["refresh_token"].clone()),
                (kind.id_token, answer["id_token"].clone()),
                (kind.expires_at, now.as_millisecond().saturating_add(lifetime_ms).into()),
                (kind.refreshed_at, now.to_string().into()),
            ];
            for (pointer, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
                pointer
                    .and_then(|pointer| saved.pointer_mut(pointer))
                    .into_iter()
                    .for_each(|field| *field = value.clone());
            }
            writeln!(file, "{saved:#}").map(|()| saved)
        })
    }
}

impl CredentialSource for Tokens {
    /// Read each time, since the agent may be running on the host too, and refresh it there.
    fn current(&self) -> io::Result<String> {
        let saved = Some(read_json(&self.file))
            .filter(|saved| self.is_fresh(saved))
            .map_or_else(|| self.refresh(), Ok);
        let saved = saved.map_err(|error| {
            io::Error::other(format!(
                "the sign-in could not be refreshed ({error}); sign in again outside World"
            ))
        })?;
        text_at(&saved, self.kind.access_token).map(String::from)
    }
}

/// Null if the file is missing or is not JSON.
pub fn read_json(file: &Path) -> Value {
    serde_json::from_slice(&read_regular(file)).unwrap_or_default()
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> io::Result<&'a str> {
    value
        .pointer(pointer)
        .and_then(Value::as_str)
        .filter(|text| !text.is_empty())
        .ok_or_else(|| io::Error::other(format!("there is no {pointer}")))
}
