//! Small pieces that several pages share.

use jiff::Timestamp;
use maud::{Html, Output, ToHtml, html};
use world_core::prose::count;
use world_kernel::words::governed::local;

use super::asked::Link;

const LISTED_MAX: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Good,
    Bad,
    Unsure,
    Note,
    Plain,
}

impl ToHtml for Tone {
    fn append_html_to(&self, output: &mut Output) {
        output.push(["good", "bad", "unsure", "note", "plain"][*self as usize]);
    }
}

pub fn badge(tone: Tone, text: impl ToHtml) -> Html {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub fn notice(tone: Tone, content: impl ToHtml) -> Html {
    html! { div class={ "notice " (tone) } { (content) } }
}

/// Nothing, if there are no lines.
pub fn warnings(lines: impl IntoIterator<Item = Html>) -> Html {
    let lines: Vec<_> = lines.into_iter().collect();
    html! { @if !lines.is_empty() { (notice(Tone::Unsure, first_of(&lines))) } }
}

pub fn first_of(items: &[Html]) -> Html {
    html! {
        ul {
            @for item in items.iter().take(LISTED_MAX) { li { (item) } }
            @if items.len() > LISTED_MAX { li { "and " (items.len() - LISTED_MAX) " more" } }
        }
    }
}

pub fn facts<L: ToHtml, V: ToHtml>(fields: impl IntoIterator<Item = (L, V)>) -> Html {
    html! { dl.facts { @for (label, value) in fields { dt { (label) } dd { (value) } } } }
}

/// A table that may scroll sideways on a phone.
pub fn table(label: &str, headings: &[&str], rows: Html) -> Html {
    html! {
        .scroll role="group" aria-label=(label) tabindex="0" {
            table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } }
        }
    }
}

pub fn empty(title: &str, advice: Html) -> Html {
    html! { .empty { h2 { (title) } (advice) } }
}

/// World's own sentences mark a command with backticks. With any other number of them, the text is left as it is.
pub fn sentence(text: &str) -> Html {
    match Vec::from_iter(text.split('`'))[..] {
        [before, command, after] => html! { (before) code { (command) } (after) },
        _ => html! { (text) },
    }
}

pub fn entry_address(index: u64) -> Link {
    Link::to("/why").with("target", index)
}

pub fn entry_link(index: u64) -> Html {
    html! { a href=(entry_address(index)) { "entry " (index) } }
}

pub fn workspace_link(name: &str) -> Html {
    html! { a href={ "/workspaces/" (name) } { (name) } }
}

/// How long ago, or how far ahead.
pub fn when(time: Timestamp) -> Html {
    let ahead = time.as_second() - Timestamp::now().as_second();
    let length = match ahead.unsigned_abs() {
        seconds @ ..60 => count(seconds, "second"),
        seconds @ ..3600 => count(seconds / 60, "minute"),
        seconds @ ..172_800 => count(seconds / 3600, "hour"),
        seconds => count(seconds / 86_400, "day"),
    };
    html! {
        time datetime=(time) title=(local(time)) {
            @match ahead { -59..=0 => "just now", ..0 => { (length) " ago" }, _ => { "in " (length) } }
        }
    }
}

pub fn clock(time: Timestamp) -> Html {
    let whole = local(time);
    html! { time datetime=(time) title=(whole) { (whole.rsplit(' ').next().unwrap_or_default()) } }
}
