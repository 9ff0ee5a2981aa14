//! Signing in, in a way that a sandboxed program cannot copy.
//!
//! Such a program may be allowed this very port, and may publish a server on another port of this host,
//! to which a browser would send any cookie of ours. So there is no cookie. The script keeps the session's
//! secret in storage that only this origin, port included, can read, and sends it in a header. No other
//! site can make a browser do that, which also rules out forged requests.
//!
//! A link is printed only on the owner's terminal. It stays in the browser's history, so it works once,
//! and its code is in the fragment, which no request carries. A session ends with the server, so whatever
//! next takes the port finds nothing of use in that storage.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, HeaderValue},
    response::Response,
};
use jiff::{SignedDuration, Timestamp};
use maud::{Html, html};
use world_core::{Digest, locked};
use world_kernel::{Caller, Service, random_secret};

use super::{
    Result, Web,
    asked::{Asked, Params},
    frame::Answer,
    parts::{Tone, notice},
};
use crate::{
    blocking,
    failure::Class,
    front::{bearer, read_body},
};

const LINK_LIFE: Duration = Duration::from_secs(10 * 60);
/// Anyone may ask for a link to be printed, and must not be able to flood the terminal.
const PRINT_INTERVAL_MIN: Duration = Duration::from_secs(10);
const SESSION_LIFE: SignedDuration = SignedDuration::from_hours(12);
const HOLDER: &str = "browser";
const SECRET_HEADER: &str = "world-session";

/// Shows a sign-in link to the owner, and to no log.
pub type Announce = fn(&str);

pub struct Sessions {
    service: Arc<Service>,
    /// With the address that links begin with.
    announce: Option<(String, Announce)>,
    links: Mutex<Links>,
    /// By the hash of the browser's secret.
    open: Mutex<HashMap<Digest, Session>>,
}

struct Session {
    caller: Caller,
    /// Whether its token was minted for it, and so ends with it.
    owns_token: bool,
}

/// The hash of each unused code, and when it was printed.
#[derive(Default)]
struct Links(Vec<(Digest, Instant)>);

impl Sessions {
    pub(super) fn new(service: Arc<Service>, announce: Option<(String, Announce)>) -> Self {
        Self { service, announce, links: Mutex::default(), open: Mutex::default() }
    }

    pub fn print_link(&self) -> Result<()> {
        let (base, announce) = self.announce.as_ref().ok_or_else(|| {
            Class::Denied.because("This server has no terminal to print a link on. Use a token.")
        })?;
        let code = random_secret()?;
        locked(&self.links).add(&code, Instant::now())?;
        announce(&format!("{base}/#sign-in={code}"));
        Ok(())
    }

    /// Revokes the tokens that were minted for browsers.
    pub fn close(&self) -> world_kernel::Result<()> {
        locked(&self.open).drain().try_for_each(|(_, session)| session.end())
    }

    pub(super) fn caller(&self, headers: &HeaderMap) -> Result<Caller> {
        let hash = Digest::of(bearer(headers).unwrap_or_default());
        let caller = locked(&self.open).get(&hash).map(|session| session.caller.clone());
        let caller = caller.ok_or_else(|| Class::Unauthenticated.because("sign in first"))?;
        Ok(caller.check().map(|()| caller)?)
    }

    fn begin(&self, params: &Params) -> Result<String> {
        let session = match params.text("token") {
            Some(token) => {
                let caller = self.service.authenticate(token.trim());
                let caller = caller.map_err(|error| Class::Denied.because(error))?;
                drop(caller.as_owner()?);
                Session { caller, owns_token: false }
            }
            None => {
                let code = params.text("code").unwrap_or_default();
                locked(&self.links).take(&code, Instant::now())?;
                let caller = self.service.admit_owner(HOLDER, Timestamp::now() + SESSION_LIFE)?;
                Session { caller, owns_token: true }
            }
        };
        let (secret, mut open) = (random_secret()?, locked(&self.open));
        open.retain(|_, session| session.caller.token().expires > Timestamp::now());
        open.insert(Digest::of(&secret), session);
        Ok(secret)
    }
}

impl Session {
    fn end(self) -> world_kernel::Result<()> {
        if self.owns_token {
            self.caller.as_owner()?.revoke_tokens(&self.caller.token().id())?;
        }
        Ok(())
    }
}

impl Links {
    fn add(&mut self, code: &str, now: Instant) -> Result<()> {
        self.0.retain(|(_, printed)| now - *printed < LINK_LIFE);
        if self.0.last().is_some_and(|(_, printed)| now - *printed < PRINT_INTERVAL_MIN) {
            return Err(Class::TooManyRequests.because("A link was printed a moment ago."));
        }
        self.0.push((Digest::of(code), now));
        Ok(())
    }

    fn take(&mut self, code: &str, now: Instant) -> Result<()> {
        let hash = Digest::of(code);
        let is_live =
            |(known, printed): &(Digest, Instant)| *known == hash && now - *printed < LINK_LIFE;
        let found = self.0.iter().position(is_live).ok_or_else(|| {
            Class::Denied.because("That link has been used, or is more than ten minutes old.")
        })?;
        self.0.remove(found);
        Ok(())
    }
}

pub(super) fn form() -> Html {
    html! {
        .narrow {
            h1 { "Sign in" }
            section.card {
                h2 { "With a link" }
                p { code { "world serve" } " prints one on its terminal. It works once." }
                form method="post" action="/sign-in/link" { button { "Print a new link" } }
            }
            section.card {
                h2 { "With a token" }
                p { "For a server that has no terminal, run " code { "world token mint --owner" } "." }
                form.row method="post" action="/sign-in" {
                    label.grow { "The owner's token" input type="password" name="token" required autocomplete="off"; }
                    button.primary { "Sign in" }
                }
            }
        }
    }
}

pub(super) async fn sign_in(State(web): State<Arc<Web>>, body: Body) -> Result<Response> {
    web.front.take_turn("")?;
    let mut params = Params::default();
    params.add(&read_body(body, 1024).await?);
    let secret = blocking::run(None, move |_| web.sessions.begin(&params)).await?;
    let mut response = Answer::Done { next: Some(String::new()), notice: html! {} }.sent(None);
    let secret = HeaderValue::try_from(secret).map_err(|error| Class::Internal.because(error))?;
    response.headers_mut().insert(SECRET_HEADER, secret);
    Ok(response)
}

pub(super) async fn print_link(State(web): State<Arc<Web>>) -> Result<Response> {
    web.front.take_turn("")?;
    web.sessions.print_link()?;
    let notice = notice(Tone::Good, "A new link is on the server's terminal.");
    Ok(Answer::Done { next: None, notice }.sent(None))
}

pub(super) fn sign_out(asked: &Asked) -> Result<Answer> {
    let (hash, mut open) = (asked.caller.token().hash, locked(&asked.web.sessions.open));
    let own: Vec<_> = open.extract_if(|_, session| session.caller.token().hash == hash).collect();
    drop(open);
    own.into_iter().try_for_each(|(_, session)| session.end())?;
    Ok(Answer::Done { next: Some("/".into()), notice: notice(Tone::Good, "You are signed out.") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_works_once_and_for_ten_minutes() {
        let (mut links, start) = (Links::default(), Instant::now());
        links.add("first", start).unwrap();
        assert!(links.add("flood", start + Duration::from_secs(9)).is_err());
        links.add("second", start + Duration::from_secs(10)).unwrap();
        let late = start + Duration::from_secs(600);
        let taken =
            ["", "flood", "first", "second", "second"].map(|it| links.take(it, late).is_ok());
        assert_eq!(taken, [false, false, false, true, false]);
    }
}
