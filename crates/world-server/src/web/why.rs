//! The account of a line or an entry, as the steps that led to it.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use maud::{Html, html};
use serde_json::Value;
use world_core::{
    Digest,
    prose::{count, cut},
};
use world_kernel::{
    CallAccount, Event, Project, Why,
    words::{self, governed},
};

use super::{
    Result,
    asked::Asked,
    frame::{Answer, Page},
    parts::{Tone, badge, entry_link, facts, first_of, notice, when},
};

pub fn account(asked: &Asked) -> Result<Answer> {
    let (project, params) = (asked.project, &asked.params);
    let workspace = params.text("workspace");
    let why = match params.all("path").next() {
        Some(path) => project.why_in_version(
            workspace.map(|name| project.workspace_named(&name)).transpose()?.flatten().as_ref(),
            Path::new(OsStr::from_bytes(path)),
            params.required("version")?,
            params.required("line")?,
        )?,
        None => {
            let target: String = params.required("target")?;
            asked.caller.why(target.trim_prefix("why "), workspace.as_deref())?
        }
    };
    let title = match (&why.line, why.entry) {
        (Some(line), _) => format!("{}:{}", line.path, line.number),
        (None, entry) => format!("Entry {}", entry.unwrap_or_default()),
    };
    let body = html! {
        .title { h1 { (title) } @if let Some(kind) = &why.kind { (badge(Tone::Plain, kind)) } }
        @if let Some(line) = &why.line { pre { (cut(line.text.trim(), 2000)) } }
        .card { (steps(project, &why)?) }
        @if let Some(index) = why.entry.filter(|_| why.broken.is_empty()) { (record(asked, index)?) }
    };
    Ok(Page::new(title, body).into())
}

/// In the order in which they happened.
fn steps(project: &Project, why: &Why) -> Result<Html> {
    let mut steps = Vec::new();
    if let Some(line) = why.line.as_ref().filter(|line| line.entry.is_none()) {
        steps.extend(
            words::outside(line).into_iter().map(|(label, text)| (label, html! { (text) })),
        );
    }
    steps.extend(why.goal.as_ref().map(|goal| ("goal", html! { span.prose { (goal.text) } })));
    if !why.read.is_empty() {
        let files = why.read.iter().map(|read| html! {
            code { (read.path) } " " span.muted { (read.content.as_ref().map_or("absent".into(), Digest::short)) ", " } (entry_link(read.entry))
        });
        steps.push(("had read", first_of(&Vec::from_iter(files))));
    }
    steps.extend(why.call.iter().flat_map(call));
    for run in &why.runs {
        steps.push((
            "command",
            html! {
                code { (words::shell_line(&run.argv, 2000)) }
                " by " (run.agent.as_deref().unwrap_or("the owner"))
                @if let Some(status) = run.exit_status { ", exit " (status) }
                ", " (entry_link(run.entry))
            },
        ));
    }
    steps.extend(words::concurrent(why).map(|(label, text)| (label, html! { (text) })));
    if let (Some(index), Some(time)) = (why.entry, why.time) {
        steps.push(("logged", html! {
            (entry_link(index)) @if let Some(name) = &why.workspace { " in " (name) } ", " (when(time))
            @if why.call.is_none() && why.runs.is_empty() {
                div { (words::entry::summary(project, &Event::of(&project.store().entry(index).map_err(world_kernel::Error::from)?)?)) }
            }
        }));
    }
    if why.line.is_none() && !why.changes.is_empty() {
        let files = why
            .changes
            .iter()
            .map(|it| html! { code { (it.path) } " " span.muted { (words::kind_name(it.kind)) } });
        steps.push(("files", first_of(&Vec::from_iter(files))));
    }
    for approval in &why.approvals {
        steps.push(("approval", html! {
            a href={ "/inbox/" (approval.id) } { "request " (approval.id) } ": " (governed::request(&approval.packet)) "; " (approval.standing.word())
        }));
    }
    steps.extend(
        why.line.as_ref().and_then(|line| line.applied).map(|it| ("applied", entry_link(it))),
    );
    steps.extend(
        why.forgotten.iter().map(|object| ("forgotten", html! { code { (object.short()) } })),
    );
    Ok(html! {
        div #account {
            @for link in &why.broken { (notice(Tone::Bad, html! { strong { "BROKEN " } (link) })) }
            ol.steps {
                @for (label, content) in steps { li { span.label { (label) } div { (content) } } }
                @if why.broken.is_empty() && why.checked > 0 {
                    li { span.label.good { "sound" } div { (count(why.checked, "digest")) " recomputed" } }
                }
            }
        }
    })
}

fn call(call: &CallAccount) -> Vec<(&'static str, Html)> {
    let json = |label: &str, value: &Value| {
        html! {
            @if !value.is_null() { details { summary { (label) } pre { (cut(&format!("{value:#}"), 20_000)) } } }
        }
    };
    let made = html! {
        strong { (call.tool) } " by " (call.by.agent) ", " (call.receipt)
        @if let Some(version) = call.version { span.muted { ", version " (version.short()) } }
        .folds { (json("Input", &call.input)) (json("Plan", &call.plan)) (json("Answer", &call.output)) }
    };
    let effects =
        call.effects.iter().map(|effect| ("effect", html! { (governed::effect(effect)) }));
    [("call", made)].into_iter().chain(effects).collect()
}

fn record(asked: &Asked, index: u64) -> Result<Html> {
    let entry = asked.caller.entry(index)?;
    let event = Event::of(&entry)?;
    Ok(html! {
        @if let Event::RunFinished(end) = &event {
            @for (name, output) in [("Standard output", &end.stdout), ("Standard error", &end.stderr)] {
                @if let Some(output) = output.as_ref().filter(|output| output.bytes > 0) {
                    h2 { (name) span.muted { " " (count(output.bytes, "byte")) } }
                    pre { (words::entry::excerpt(asked.project, output)?) }
                }
            }
        }
        h2 { "On the record" }
        .card.mono { (facts(words::entry::fields(asked.project, &entry, &event))) }
    })
}
