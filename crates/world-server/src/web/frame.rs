//! What surrounds every page: the document, its content security policy, and the way a page is sent.

use std::sync::LazyLock;

use axum::{
    body::Body,
    http::{HeaderMap, HeaderValue, header},
    response::{self, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Html, html};
use world_core::{Digest, Raw, escape};
use world_kernel::Project;

use super::{
    Result,
    asked::Link,
    parts::{Tone, notice},
    session,
};
use crate::failure::{Class, Failure};

/// Marks a request that the script makes by itself, every second.
pub const POLL_HEADER: &str = "world-poll";

const STYLE: &str = include_str!("assets/style.css");
const SLIDER_SCRIPT: &str = include_str!("assets/slider.js");
const SCRIPT: &str = concat!(include_str!("assets/slider.js"), include_str!("assets/app.js"));
const SECTIONS: [(&str, &str); 5] = [
    ("/inbox", "Inbox"),
    ("/workspaces", "Workspaces"),
    ("/targets", "Targets"),
    ("/worlds", "Worlds"),
    ("/releases", "Releases"),
];

pub const APP: Kind = Kind { is_app: true };
pub const VERIFIER: Kind = Kind { is_app: false };

#[derive(Clone, Copy)]
pub struct Kind {
    is_app: bool,
}

#[derive(Default)]
pub struct Page {
    pub title: String,
    pub body: Html,
    /// Where the script gets fresh copies of the elements marked `data-live`.
    pub poll: Option<Link>,
}

pub enum Answer {
    Page(Page),
    /// To a form. With no `next` the page stays, and with an empty one it is loaded again.
    Done {
        next: Option<String>,
        notice: Html,
    },
}

impl Page {
    pub fn new(title: impl Into<String>, body: Html) -> Self {
        Self { title: title.into(), body, poll: None }
    }

    pub fn polling(self, poll: impl Into<Option<Link>>) -> Self {
        Self { poll: poll.into(), ..self }
    }

    fn main(&self) -> Html {
        html! { main #main tabindex="-1" data-poll=[&self.poll] { (self.body) } }
    }

    /// One file that needs no server, and can load nothing.
    pub fn standalone(&self) -> String {
        let head =
            html! { meta http-equiv="Content-Security-Policy" content=(policy(SLIDER_SCRIPT)); };
        let body = html! { header.top { span.brand { (logo()) "World" } } (self.main()) };
        document(&self.title, head, body, SLIDER_SCRIPT)
    }
}

impl From<Page> for Answer {
    fn from(page: Page) -> Self {
        Self::Page(page)
    }
}

impl Answer {
    pub fn sent(self, status: Option<Html>) -> Response {
        let markup = html! {
            @match self {
                Self::Page(page) => { title { (page.title) " · World" } (page.main()) }
                Self::Done { next, notice } => div #answer data-next=[next] { (notice) },
            }
            @if let Some(status) = status { (status) }
        };
        response::Html(as_text(markup)).into_response()
    }
}

impl Kind {
    pub fn empty(self) -> Response {
        let body = html! {
            header.top {
                a.skip href="#main" { "Skip to the content" }
                span.brand { (logo()) "World" span #project data-live { @if !self.is_app { "verifier" } } }
                @if self.is_app {
                    nav aria-label="Sections" {
                        @for (path, name) in SECTIONS {
                            a href=(path) { (name) @if path == "/inbox" { span #waiting data-live {} } }
                        }
                    }
                    form.ask action="/why" role="search" aria-label="Ask why" {
                        input #ask name="target" required aria-label="A file and line, or an entry" placeholder="why src/pay.rs:42" spellcheck="false" autocapitalize="off";
                    }
                }
            }
            aside #notices aria-label="Notices" aria-live="polite" {}
            main #main { noscript { h1 { "World needs JavaScript" } p { "It signs you in without a cookie." } } }
            @if self.is_app {
                footer {
                    span.keys { kbd { "1" } "–" kbd { "5" } " sections " kbd { "j" } kbd { "k" } " next, previous " kbd { "Enter" } " open " kbd { "/" } " ask why" }
                    label.tick { input #pause type="checkbox"; "Pause updates" }
                    form method="post" action="/sign-out" { button.quiet { "Sign out" } }
                }
            }
        };
        response::Html(document("World", html! {}, body, SCRIPT)).into_response()
    }
}

/// The parts of the frame that only a signed-in browser may see.
pub fn status(project: &Project) -> Result<Html> {
    let waiting = project.waiting()?;
    Ok(html! {
        span #project data-live { (Raw::new(project.location.root.file_name().unwrap_or_default())) }
        span #waiting data-live { @if waiting > 0 { (waiting) span.unseen { " waiting" } } }
    })
}

/// The same failure as a page. A form shows only its `#answer`.
pub fn failed(response: Response, failure: &Failure) -> Response {
    let answer = html! { div #answer { (notice(Tone::Bad, &failure.message)) } };
    let page = match failure.class {
        Class::Unauthenticated => Page::new("Sign in", session::form()),
        class => {
            let title = if class == Class::NotFound { "Not found" } else { "That did not work" };
            Page::new(title, html! { .narrow { h1 { (title) } (answer) } })
        }
    };
    let ((mut head, _), (html, body)): ((_, Body), _) =
        (response.into_parts(), Answer::from(page).sent(None).into_parts());
    head.headers.remove(header::CONTENT_LENGTH);
    head.headers.extend(html.headers);
    Response::from_parts(head, body)
}

pub fn guard(headers: &mut HeaderMap) {
    static POLICY: LazyLock<String> = LazyLock::new(|| {
        let own = "connect-src 'self'; frame-ancestors 'none'; trusted-types page";
        format!("{}; {own}", policy(SCRIPT))
    });
    for (name, value) in [
        ("content-security-policy", POLICY.as_str()),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

/// Only this style sheet and this script count, by their hashes.
fn policy(script: &str) -> String {
    let [style, script] = [STYLE, script].map(|text| BASE64_STANDARD.encode(Digest::of(text).0));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; \
         base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
}

fn document(title: &str, head: Html, body: Html, script: &'static str) -> String {
    const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 20 20' fill='none' stroke='%23497fd1' stroke-width='2'%3E%3Ccircle cx='10' cy='10' r='8'/%3E%3Cpath d='M2 10h6l5-7M8 10h10'/%3E%3C/svg%3E";
    as_text(html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                (head)
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                link rel="icon" href=(ICON);
                style { (Html::from_already_escaped_const(STYLE)) }
            }
            body { (body) script type="module" { (Html::from_already_escaped_const(script)) } }
        }
    })
}

/// Html is escaped as it is built. This also spells out what could hide or reorder text, wherever it stands.
fn as_text(markup: Html) -> String {
    escape::text(markup.into_string())
}

fn logo() -> Html {
    html! { svg viewBox="0 0 20 20" aria-hidden="true" { circle cx="10" cy="10" r="8" {} path d="M2 10h6l5-7M8 10h10" {} } }
}
