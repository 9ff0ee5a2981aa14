//! The workspaces: what each is for, what it has spent and done, and applying, discarding and undoing.

use maud::{Html, html};
use world_core::prose::count;
use world_kernel::{
    Applied, Branch, Error, Event, Grant, Holdings, Listed, Project, Review, Selection, Status,
    Workspace,
    words::{self, governed},
};

use super::{
    Result,
    asked::{Asked, Link},
    diff::{self, Diff},
    frame::{Answer, Page},
    parts::{
        Tone, badge, clock, empty, entry_address, entry_link, facts, first_of, notice, sentence,
        table, warnings, when,
    },
};
use crate::failure::{Class, Failure};

const CALLS_SHOWN: usize = 30;

pub fn list(asked: &Asked) -> Result<Answer> {
    let (project, all) = (asked.project, asked.project.workspaces()?);
    let rows = html! {
        @for Listed { workspace, live, command, changes } in &all {
            @let goal = project.holdings(Some(&workspace.name)).ok().and_then(|it| it.goal);
            tr {
                th scope="row" { a href={ "/workspaces/" (workspace.name) } data-row { (workspace.name) } }
                td { @if *live { (badge(Tone::Good, "running")) } @else { (when(workspace.used_at)) } }
                td { (count(changes, "file")) }
                td.wide {
                    @if let Some(goal) = goal { (governed::brief(&goal.text)) } @else { code { (words::shell_line(command, 80)) } }
                }
            }
        }
    };
    let last = project.undoable(1)?.pop();
    let body = html! {
        .title {
            h1 { "Workspaces" }
            @if let Some(last) = last {
                form.push method="post" action="/undo" {
                    input type="hidden" name="entry" value=(last.index);
                    button { "Undo the " (if last.journal.is_some() { "apply" } else { "discard" }) " of " (last.workspace.name) }
                }
            }
        }
        div #workspaces data-live {
            @if all.is_empty() {
                (empty("There is no workspace", html! { p { code { "world run -- claude" } " makes one." } }))
            } @else {
                (table("Workspaces", &["Name", "Used", "Changes", "Goal or last command"], rows))
            }
        }
        @if all.len() > 1 { (super::compare::form(project, [&all[1].workspace.name, &all[0].workspace.name])?) }
    };
    Ok(Page::new("Workspaces", body).polling(Link::to("/workspaces")).into())
}

pub fn one(asked: &Asked) -> Result<Answer> {
    let (project, name) = (asked.project, named(asked, "name")?.name);
    let review = project.review(&Selection { workspace: Some(name.clone()), paths: Vec::new() })?;
    let review = review.ok_or_else(|| Class::NotFound.because("the workspace is closed"))?;
    let (here, changes) = (Link::to(format!("/workspaces/{name}")), review.changes());
    let diff = Diff {
        project,
        changes: &changes,
        here,
        workspaces: [&name; 2],
        is_split: false,
        form: None,
    };
    let other = project.open_workspaces()?.into_iter().find(|other| other.name != name);
    let action = |verb: &str, button: Html| {
        html! {
            form method="post" action={ "/workspaces/" (name) "/" (verb) } {
                input type="hidden" name="revision" value=(review.revision);
                input type="hidden" name="commits" value=(Branch::digest_of(&review.branches));
                (button)
            }
        }
    };
    let body = html! {
        .title {
            h1 { (name) }
            (state(project, &review.workspace)?)
            .actions.push {
                @if let Some(other) = other {
                    a.button href=(Link::to("/compare").with("left", other.name).with("right", &name)) { "Compare" }
                }
                (action("discard", html! { button.danger { "Discard" } }))
                (action("apply", html! { button.primary disabled[changes.is_empty() && review.branches.is_empty()] { "Apply" } }))
            }
        }
        (freshness(project, &review.workspace, review.revision)?)
        .with-side {
            div {
                (diff::auto_run(&review.auto_run))
                (uncarried(&review))
                (diff.render(&asked.params)?)
            }
            (side(asked, &review.workspace)?)
        }
    };
    Ok(Page::new(&name, body).polling(live_address(asked, &name, review.revision)).into())
}

/// The diff is never redrawn under its reader, since Apply takes the files that it shows.
pub fn live(asked: &Asked) -> Result<Answer> {
    let (workspace, revision) = (named(asked, "name")?, asked.params.required("revision")?);
    let body = html! {
        (state(asked.project, &workspace)?)
        (freshness(asked.project, &workspace, revision)?)
        (side(asked, &workspace)?)
    };
    Ok(Page::new("", body).polling(live_address(asked, &workspace.name, revision)).into())
}

pub fn apply(asked: &Asked) -> Result<Answer> {
    let (name, revision) = (named(asked, "name")?.name, asked.params.required("revision")?);
    let applied = asked
        .caller
        .within(&name)?
        .apply(Vec::new(), Some(revision), Some(asked.params.required("commits")?))
        .map_err(outdated)?;
    let Applied { changes, merged, kept, withheld, branches, stale, .. } =
        applied.ok_or_else(|| Class::NotFound.because("the workspace is closed"))?;
    let remarks: Vec<_> = (merged.iter().map(|path| html! { code { (path) } " was merged with your edits." }))
        .chain(kept.iter().map(|path| html! { code { (path) "/" } " stays, because it holds other files." }))
        .chain(withheld.iter().map(|(path, why)| html! { "Not carried: " code { (path) } " (" (why) ")." }))
        .chain(branches.iter().map(|it| html! { "The new branch " code { (words::branch_name(it)) } " holds " (count(it.commits, "commit")) "." }))
        .chain(stale.iter().map(|stale| html! { (stale) }))
        .collect();
    Ok(done(
        "/workspaces",
        format!("applied {} from {name}", count(changes.len(), "change")),
        &remarks,
    ))
}

pub fn discard(asked: &Asked) -> Result<Answer> {
    let (name, revision) = (named(asked, "name")?.name, asked.params.required("revision")?);
    asked.caller.within(&name)?.discard(Some(revision)).map_err(outdated)?;
    Ok(done("/workspaces", format!("discarded {name}"), &[]))
}

pub fn undo(asked: &Asked) -> Result<Answer> {
    let undone = asked.project.undo_entry(Some(asked.params.required("entry")?))?;
    let undone =
        undone.ok_or_else(|| Class::Conflict.because("there is no apply or discard to undo"))?;
    let (name, what) =
        (&undone.workspace.name, if undone.changes.is_some() { "apply" } else { "discard" });
    let remarks: Vec<_> = (undone.kept.iter().map(|path| html! { code { (path) "/" } " stays, because it holds other files." }))
        .chain(undone.kept_branches.iter().map(|it| html! { "The branch " code { (words::branch_name(it)) } " stays, because it has moved or is checked out." }))
        .collect();
    Ok(done(
        &format!("/workspaces/{name}"),
        format!("undid the {what}; its changes are back in {name}"),
        &remarks,
    ))
}

pub fn named(asked: &Asked, parameter: &str) -> Result<Workspace> {
    let name: String = asked.params.required(parameter)?;
    let absent = || Class::NotFound.because(format!("there is no open workspace named `{name}`"));
    asked.project.workspace_named(&name)?.ok_or_else(absent)
}

/// Its goal, with the checks as they stand. None is run.
pub fn goal(project: &Project, workspace: &Workspace, holdings: &Holdings) -> Result<Html> {
    let Some(goal) = &holdings.goal else {
        return Ok(html! { p.muted { "None. " code { "world goal set" } " gives it one." } });
    };
    let (passed, due) = project.standing_checks(workspace)?;
    let rules = governed::goal(goal)
        .into_iter()
        .filter(|(label, _)| !["goal", "budget", "check"].contains(label));
    let passed = passed.iter().map(|it| {
        (badge(Tone::Good, "passed"), html! { code { (it.check) } " (" (entry_link(it.entry)) ")" })
    });
    let due =
        due.iter().map(|check| (badge(Tone::Unsure, "not passed"), html! { code { (check) } }));
    let rules = rules.map(|(label, value)| (html! { (label) }, html! { code { (value) } }));
    let fields: Vec<_> = passed.chain(due).chain(rules).collect();
    Ok(html! { p.prose { (goal.text) } @if !fields.is_empty() { (facts(fields)) } })
}

pub fn budgets(holdings: &Holdings) -> Html {
    let spent = |grant: &Grant| holdings.spent.get(&grant.account()).copied().unwrap_or(0);
    let all = holdings.goal_budgets.iter().chain(&holdings.grants);
    let is_limited =
        |account: &str| all.clone().any(|it| it.budget.is_some() && it.account() == account);
    let unlimited: Vec<_> = all.clone().filter(|grant| !is_limited(&grant.account())).collect();
    let others = holdings.spent.iter().filter(|(account, _)| !is_limited(account));
    html! {
        @for (grant, left) in all.clone().filter_map(|grant| Some((grant, grant.budget?))) {
            @let whole = left.saturating_add(spent(grant)).max(1);
            .budget {
                code { (grant.account()) }
                span class=(if left == 0 { "bad" } else { "muted" }) { (left) " left" @if let Some(end) = grant.expires { ", ends " (when(end)) } }
                meter value=(left) max=(whole) aria-label={ "Left of " (grant.account()) } {}
            }
        }
        @for (account, spent) in others { .budget { code { (account) } span.muted { (spent) " spent" } } }
        @if !unlimited.is_empty() {
            p.muted.small { "Without limit, unless a session brings its own grants: " (Vec::from_iter(unlimited.iter().map(|it| it.account().replace("=worktree", ""))).join(", ")) }
        }
    }
}

fn outdated(error: Error) -> Failure {
    match error {
        Error::Stale(_) => {
            Class::Conflict.because("Its files are no longer those shown, so nothing was done.")
        }
        error => error.into(),
    }
}

fn done(next: &str, text: String, remarks: &[Html]) -> Answer {
    let content = html! { (text) @if !remarks.is_empty() { (first_of(remarks)) } };
    Answer::Done { next: Some(next.into()), notice: notice(Tone::Good, content) }
}

fn live_address(asked: &Asked, name: &str, revision: u64) -> Link {
    let link = Link::to(format!("/workspaces/{name}/live")).with("revision", revision);
    link.with("before", asked.params.text("before").unwrap_or_default())
}

fn state(project: &Project, workspace: &Workspace) -> Result<Html> {
    Ok(html! {
        span.muted #state data-live {
            @if project.is_live(workspace)? { (badge(Tone::Good, "running")) " " }
            "forked " (when(workspace.base.taken_at))
        }
    })
}

fn freshness(project: &Project, workspace: &Workspace, shown: u64) -> Result<Html> {
    Ok(html! {
        div #freshness data-live role="status" {
            @if project.revision(&workspace.id)? != shown {
                (notice(Tone::Note, html! { "Its files have changed since this diff was drawn. " a href={ "/workspaces/" (workspace.name) } { "Show the new diff" } }))
            }
        }
    })
}

fn uncarried(Review { workspace, withheld, branches, .. }: &Review) -> Html {
    let written = &workspace.written;
    let places =
        Vec::from_iter(written.ignored_in.iter().take(5).map(ToString::to_string)).join(", ");
    html! {
        (warnings(withheld.iter().map(|(path, why)| html! { "Not carried: " code { (path) } " (" (why) ")." })))
        @for branch in branches {
            p.muted { "Apply brings " (count(branch.commits, "commit")) " to the branch " code { (words::branch_name(branch)) } "." }
        }
        @if written.ignored > 0 {
            p.muted { (count(written.ignored, "ignored path")) " written (" (places) "), which Apply leaves behind." }
        }
    }
}

fn side(asked: &Asked, workspace: &Workspace) -> Result<Html> {
    let (project, before) = (asked.project, asked.params.optional("before")?);
    let entries = project.activity(workspace, before.unwrap_or(u64::MAX), CALLS_SHOWN)?;
    let here = Link::to(format!("/workspaces/{}", workspace.name));
    let (mut calls, mut finished) = (Vec::new(), Vec::new());
    for entry in &entries {
        let event = Event::of(entry)?;
        finished.extend(
            entry.content.data["started"]
                .as_u64()
                .filter(|_| !matches!(event, Event::NetAttempt { .. })),
        );
        // The call's outcome tells of both.
        if matches!(event, Event::CallStarted { .. } | Event::RunStarted { by: Some(_), .. })
            && finished.contains(&entry.index)
        {
            continue;
        }
        let summary = words::entry::summary(project, &event);
        let summary = summary.trim_prefix(&format!("{}: ", workspace.name));
        calls.push(html! {
            li class=(tone(&event)) {
                a href=(entry_address(entry.index)) {
                    (clock(entry.time))
                    span { @if !matches!(event, Event::CallFinished(_)) { span.muted { (entry.content.kind) " " } } (summary) }
                }
            }
        });
    }
    Ok(html! {
        .side {
            div #holdings data-live {
                // A mistake in `world.yaml` must not keep the files from being reviewed.
                @match project.holdings(Some(&workspace.name)) {
                    Ok(holdings) => {
                        section.card { h2 { "Goal" } (goal(project, workspace, &holdings)?) }
                        section.card { h2 { "Budgets" } (budgets(&holdings)) }
                    }
                    Err(error) => (notice(Tone::Bad, sentence(&error.told()))),
                }
            }
            section.card #calls data-live {
                h2 { "Calls" span.muted { @if before.is_some() { " earlier" } @else { " live, latest first" } } }
                ol.stream { @for call in calls { (call) } }
                @if before.is_some() || entries.len() == CALLS_SHOWN {
                    nav.pager aria-label="More calls" {
                        @if before.is_some() { a href=(here) { "Latest" } }
                        @if let Some(last) = entries.get(CALLS_SHOWN - 1) { a href=(here.with("before", last.index)) { "Earlier" } }
                    }
                }
            }
        }
    })
}

fn tone(event: &Event) -> Tone {
    match event {
        Event::CallFinished(call) => match call
            .effects
            .iter()
            .map(|it| it.status)
            .find(|it| !matches!(it, Status::Ok | Status::Skipped))
        {
            Some(Status::Held | Status::Indeterminate) => Tone::Unsure,
            Some(_) => Tone::Bad,
            None if call.files.as_ref().is_some_and(|files| files.changed > 0) => Tone::Note,
            None => Tone::Plain,
        },
        Event::RunFinished(end) if end.exit_status != Some(0) => Tone::Bad,
        Event::NetAttempt { attempt, .. } if !attempt.allowed => Tone::Bad,
        Event::ApprovalRequested(_) => Tone::Unsure,
        _ => Tone::Plain,
    }
}
