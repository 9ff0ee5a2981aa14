//! The requests that wait for a person, and the forms that answer them.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, path::PathBuf};

use jiff::Timestamp;
use maud::{Html, html};
use world_core::{duration, prose::count};
use world_kernel::{
    Action, Approval, Decision, Evidence, Grade, Narrowing, Standing,
    words::{self, governed},
};

use super::{
    Result,
    asked::{Asked, Link, Params, decoded},
    diff::{self, Diff},
    frame::{Answer, Page},
    parts::{Tone, badge, empty, entry_link, facts, notice, sentence, when, workspace_link},
};
use crate::failure::Class;

const LISTED_MAX: usize = 100;
const REASON_CHARACTERS_MAX: usize = 2000;

pub fn first(asked: &Asked) -> Result<Answer> {
    let waiting = asked.caller.approvals()?;
    if let Some(request) = waiting.first() {
        return show(asked, &waiting, request);
    }
    // Reading the last entry rechecks its hash and its link.
    let store = asked.project.store();
    let last =
        store.log_size().and_then(|size| size.checked_sub(1).map(|it| store.entry(it)).transpose());
    let health = match last {
        Ok(Some(entry)) => html! {
            p { "World was last seen healthy " (when(entry.time)) ", when it wrote " (entry_link(entry.index)) ". That entry's hash and link still hold." }
        },
        Ok(None) => html! { p { "World has recorded nothing in this project yet." } },
        Err(error) => notice(Tone::Bad, html! { "World is not healthy: " (error) }),
    };
    let body =
        html! { h1 { "Inbox" } div #quiet data-live { (empty("Nothing waits for you", health)) } };
    Ok(Page::new("Inbox", body).polling(Link::to("/inbox")).into())
}

pub fn one(asked: &Asked) -> Result<Answer> {
    show(asked, &asked.caller.approvals()?, &asked.caller.approval(asked.params.required("id")?)?)
}

/// The request itself is never redrawn under its reader.
pub fn live(asked: &Asked) -> Result<Answer> {
    let (waiting, id) = (asked.caller.approvals()?, asked.params.required("id")?);
    let body = html! { (queue(&waiting, id)) (standing(&asked.caller.approval(id)?)) };
    Ok(Page::new("", body).polling(live_address(id)).into())
}

pub fn approve(asked: &Asked) -> Result<Answer> {
    let id = asked.params.required("id")?;
    let decided = asked.caller.decide(id, Decision::Approve(narrowing(&asked.params)?))?;
    let is_void = decided.result.as_ref().is_some_and(|result| result["ok"] != true);
    let (tone, text) = (if is_void { Tone::Bad } else { Tone::Good }, governed::decided(&decided));
    Ok(Answer::Done { next: Some(format!("/inbox/{id}")), notice: notice(tone, sentence(&text)) })
}

pub fn deny(asked: &Asked) -> Result<Answer> {
    let (id, reason) =
        (asked.params.required("id")?, asked.params.text("reason").unwrap_or_default());
    if reason.chars().count() > REASON_CHARACTERS_MAX {
        return Err(Class::BadRequest
            .because(format!("a reason takes at most {REASON_CHARACTERS_MAX} characters")));
    }
    asked.caller.decide(id, Decision::Deny(reason.trim().into()))?;
    let notice = notice(Tone::Good, format!("request {id} is denied"));
    Ok(Answer::Done { next: Some(format!("/inbox/{id}")), notice })
}

fn narrowing(params: &Params) -> Result<Narrowing> {
    let typed =
        params.all("folder").map(|path| path.trim_ascii().to_vec()).filter(|it| !it.is_empty());
    let paths = params.all("only").map(decoded).chain(typed);
    let lease = params.parsed("for", duration::parse)?;
    let expires = lease.map(|lease| Timestamp::now().checked_add(lease)).transpose();
    let narrowing = Narrowing {
        paths: paths.map(|path| PathBuf::from(OsString::from_vec(path))).collect(),
        grant: params.optional("grant")?,
        expires: expires.map_err(|_| Class::BadRequest.because("that is too long a time"))?,
        always: false,
    };
    // To the kernel, no limit at all means the whole request.
    let is_whole = narrowing.paths.is_empty() && narrowing.grant.is_none();
    if params.text("narrower").is_some() && is_whole {
        return Err(Class::BadRequest.because("Say which part you approve. Nothing was approved."));
    }
    Ok(narrowing)
}

fn show(asked: &Asked, waiting: &[Approval], request: &Approval) -> Result<Answer> {
    let Approval { id, packet, .. } = request;
    let authority = packet.action.authority();
    let body = html! {
        .with-queue {
            (queue(waiting, *id))
            article {
                .title { h1 { (governed::request(packet)) } (standing(request)) }
                p.muted { "Request " (id) " in " (workspace_link(&packet.name)) ", made " (when(request.requested)) }
                .card {
                    (facts([
                        ("Authority", html! { @for right in authority { div { (right) } } }),
                        ("Reversal", sentence(packet.action.reversal())),
                        ("Evidence", html! {
                            @for item in &packet.evidence { (evidence(item)) }
                            @if packet.evidence.is_empty() { "None was given" }
                        }),
                        match request.decided {
                            Some(entry) => ("Decided", outcome(asked, entry)?),
                            None => ("Expires", html! { (when(packet.deadline)) }),
                        },
                    ]))
                    @if request.standing == Standing::Pending {
                        (forms(request))
                    } @else if let Some(next) = waiting.first() {
                        .actions { a.button.primary href={ "/inbox/" (next.id) } { "Next request" } }
                    }
                }
                (detail(asked, request)?)
            }
        }
    };
    Ok(Page::new(format!("Request {id}"), body).polling(live_address(*id)).into())
}

fn live_address(id: u64) -> Link {
    Link::to("/inbox/live").with("id", id)
}

fn queue(waiting: &[Approval], current: u64) -> Html {
    html! {
        nav.queue #queue data-live aria-label="Requests" {
            p.caption { @if waiting.is_empty() { "Nothing else waits" } @else { (count(waiting.len(), "request")) ", oldest first" } }
            @for Approval { id, packet, requested, .. } in waiting.iter().take(LISTED_MAX) {
                a href={ "/inbox/" (id) } aria-current=[(*id == current).then_some("true")] data-row {
                    strong { (governed::brief(&governed::request(packet))) }
                    span.muted { (packet.name) " · " (when(*requested)) }
                }
            }
        }
    }
}

fn standing(request: &Approval) -> Html {
    let tone = match request.standing {
        Standing::Pending => Tone::Note,
        Standing::Approved | Standing::Used(_) => Tone::Good,
        Standing::Lapsed | Standing::Refused(..) => Tone::Bad,
    };
    html! { span #standing data-live { (badge(tone, request.standing.word())) } }
}

fn outcome(asked: &Asked, index: u64) -> Result<Html> {
    let entry = asked.caller.entry(index)?;
    let summary = words::entry::summary(asked.project, &world_kernel::Event::of(&entry)?);
    Ok(html! { (summary) " (" (entry_link(index)) ")" })
}

fn evidence(Evidence { grade, text, entry }: &Evidence) -> Html {
    let (tone, meaning) = match grade {
        Grade::Proven => (Tone::Good, "A solver proved it"),
        Grade::Tested => (Tone::Good, "World ran it"),
        Grade::Attested => (Tone::Note, "World saw it"),
        Grade::Claimed => (Tone::Unsure, "The agent says so"),
        Grade::Unknown => (Tone::Unsure, "This version of World does not know the grade"),
    };
    html! {
        .evidence {
            span title=(meaning) { (badge(tone, governed::word(grade))) }
            @if *grade == Grade::Claimed {
                q { (text) }
            } @else {
                span { (sentence(text)) @if let Some(entry) = entry { " (" (entry_link(*entry)) ")" } }
            }
        }
    }
}

fn forms(Approval { id, packet, .. }: &Approval) -> Html {
    let narrower = match &packet.action {
        Action::Apply { .. } => Some(html! {
            label.grow { "Tick files below, or name a folder" input name="folder" spellcheck="false" autocapitalize="off"; }
        }),
        Action::Grant(grant) => Some(html! {
            label.grow { "A grant within the one asked for" input name="grant" value=(grant) required spellcheck="false" autocapitalize="off"; }
            label { "For how long, such as 1h" input name="for" size="8"; }
        }),
        Action::Publish(_) | Action::Call { .. } => None,
    };
    html! {
        .actions {
            form method="post" action={ "/inbox/" (id) "/approve" } { button.primary #whole { "Approve" } }
            @if let Some(fields) = narrower {
                details name="answer" {
                    summary.button { "Approve narrower…" }
                    form.row #narrower method="post" action={ "/inbox/" (id) "/approve" } {
                        input type="hidden" name="narrower" value="yes";
                        (fields)
                        button.primary { "Approve only this" }
                    }
                }
            }
            details name="answer" {
                summary.button { "Deny…" }
                form.row method="post" action={ "/inbox/" (id) "/deny" } {
                    label.grow { "What the agent is told" input name="reason" maxlength=(REASON_CHARACTERS_MAX); }
                    button.danger { "Deny" }
                }
            }
        }
    }
}

/// The diff, the source or the plan.
fn detail(asked: &Asked, Approval { id, packet, standing, .. }: &Approval) -> Result<Html> {
    let project = asked.project;
    Ok(match &packet.action {
        Action::Apply { .. } => {
            let changes = project.asked_changes(&packet.action)?;
            let diff = Diff {
                project,
                changes: &changes,
                here: Link::to(format!("/inbox/{id}")),
                workspaces: [&packet.name; 2],
                is_split: false,
                form: (*standing == Standing::Pending).then_some("narrower"),
            };
            html! { (diff::auto_run(&project.auto_run(&changes))) (diff.render(&asked.params)?) }
        }
        Action::Publish(tools) => html! {
            @for tool in tools {
                @let version = project.tool_version(tool.version)?;
                h2 { "The tool " (tool.name) }
                pre { (format!("{:#}", serde_json::json!(version.descriptor))) }
                pre { (version.source.trim_end()) }
            }
        },
        Action::Call { .. } => html! {
            h2 { "What it would do" }
            pre { (format!("{:#}", project.json(packet.plan)?["effects"])) }
        },
        Action::Grant(_) => html! {},
    })
}
