//! The targets: what runs in each now, and what each run did.

use jiff::Timestamp;
use maud::{Html, html};
use world_core::{
    prose::{count, cut},
    size,
};
use world_kernel::{
    Project,
    target::{Run, RunState, Standing, Target, Timeline},
    words::{self, governed, shell_line, target},
};
use world_sandbox::{Seen, Survey};

use super::{
    Result,
    asked::{Asked, Link},
    frame::{Answer, Page},
    parts::{
        Tone, badge, clock, empty, entry_link, facts, first_of, notice, table, when, workspace_link,
    },
    plot,
};
use crate::failure::Class;

const ROWS_MAX: usize = 30;

pub fn list(asked: &Asked) -> Result<Answer> {
    let all = asked.project.standings()?;
    let rows = html! {
        @for Standing { target, workspace, runs, survey } in &all {
            tr {
                th scope="row" { a href={ "/targets/" (target.name) } data-row { (target.name) } }
                td { (state(target)) }
                td { (target.generation.spec.driver.name()) }
                td { (workspace.as_deref().unwrap_or("closed")) }
                td { (survey.as_ref().map_or("–".into(), |it| size::format(it.load.memory_bytes))) }
                td.wide { @if let Some(run) = runs.last() { (trouble(run)) } @else { span.muted { "none yet" } } }
            }
        }
    };
    let body = html! {
        h1 { "Targets" }
        div #targets data-live {
            @if all.is_empty() {
                (empty("There is no target", html! { p { code { "world target create NAME" } " makes a disposable sandbox, in which each run is observed." } }))
            } @else {
                (table("Targets", &["Name", "State", "Driver", "Workspace", "Memory", "Latest run"], rows))
            }
        }
    };
    Ok(Page::new("Targets", body).polling(Link::to("/targets")).into())
}

pub fn one(asked: &Asked) -> Result<Answer> {
    let Standing { target, workspace, runs, survey } =
        asked.caller.target(&asked.params.required::<String>("name")?)?;
    let (spec, wanted) = (&target.generation.spec, asked.params.optional::<u64>("run")?);
    let run = runs.iter().rfind(|run| wanted.is_none_or(|id| id == run.id));
    if let (Some(id), None) = (wanted, run) {
        return Err(Class::NotFound.because(format!("{} has no run {id}", target.name)));
    }
    let [memory, disk] = [spec.limits.memory_bytes, spec.limits.disk_bytes]
        .map(|it| size::format(it.unwrap_or_default()));
    let here = Link::to(format!("/targets/{}", target.name));
    let body = html! {
        .title #head data-live { h1 { (target.name) } (state(&target)) span.muted { "generation " (target.generation.number) } }
        .with-side {
            div #run data-live {
                @if let Some(why) = &target.quarantine { (notice(Tone::Bad, html! { "Quarantined: " (why) })) }
                @if let Some(run) = run {
                    (observed(asked.project, &target, run, survey.as_ref().filter(|_| run.ended.is_none()))?)
                } @else {
                    (empty("Nothing has run in it", html! { p { code { "world target exec " (target.name) " -- COMMAND" } " begins a run." } }))
                }
            }
            .side #about data-live {
                section.card {
                    h2 { "Policy" }
                    (facts([
                        ("Workspace", html! { @if let Some(name) = &workspace { (workspace_link(name)) } @else { "closed" } }),
                        ("Driver", html! { (target::driver(&spec.driver)) }),
                        ("Lease", html! { @if target.is_expired() { "ended " } @else { "ends " } (when(target.expires)) }),
                        ("Limits", html! { (memory) " of memory, " (spec.limits.processes.unwrap_or_default()) " processes, " (disk) " of disk" }),
                        ("Network", html! { @if spec.allow_net.is_empty() { "none" } @else { (spec.allow_net.join(", ")) } }),
                    ]))
                }
                @if !runs.is_empty() {
                    section.card {
                        h2 { "Runs and bundles" }
                        ol.runs {
                            @for it in runs.iter().rev().take(ROWS_MAX) {
                                li {
                                    a href=(here.with("run", it.id)) aria-current=[run.is_some_and(|run| run.id == it.id).then_some("true")] { "Run " (it.id) }
                                    (trouble(it))
                                    @if let Some(bundle) = it.bundle {
                                        a.push href={ "/bundles/" (bundle) } download={ (target.name) "-" (it.id) ".bundle" } { "Bundle " (bundle.short()) }
                                    }
                                }
                            }
                        }
                        @if runs.len() > ROWS_MAX { p.muted { code { "world target show" } " lists all " (runs.len()) "." } }
                    }
                }
            }
        }
    };
    let poll = here.with("run", asked.params.text("run").unwrap_or_default());
    Ok(Page::new(&target.name, body).polling(poll).into())
}

fn state(target: &Target) -> Html {
    let tone = match target.state() {
        "running" => Tone::Good,
        "quarantined" => Tone::Bad,
        _ => Tone::Plain,
    };
    badge(tone, target.state())
}

fn trouble(run: &Run) -> Html {
    let tone = match run.state {
        RunState::Running => Tone::Note,
        RunState::Completed => Tone::Good,
        _ => Tone::Bad,
    };
    html! {
        (badge(tone, run.state.to_string()))
        @if !run.incidents.is_empty() { " " (badge(Tone::Bad, count(run.incidents.len(), "incident"))) }
        @if !run.gaps.is_empty() { " " (badge(Tone::Unsure, count(run.gaps.len(), "gap"))) }
    }
}

fn observed(
    project: &Project,
    target: &Target,
    run: &Run,
    survey: Option<&Survey>,
) -> Result<Html> {
    let timeline = project.timeline(target, run)?;
    let incidents = run.incidents.iter().map(|logged| html! {
        strong { (logged.incident.class.name()) ": " } (logged.incident.cause) " (" (governed::word(logged.incident.certainty)) ", " (entry_link(logged.entry)) ")"
    });
    let gaps = run.gaps.iter().map(|gap| html! {
        strong { (gap.signal) ": " } (gap.cause) @if let Some(count) = gap.count { " (" (count) ")" }
    });
    let coverage = html! {
        @for it in &run.coverage {
            tr {
                th scope="row" { (it.signal) }
                td { (badge(if it.status == "available" { Tone::Plain } else { Tone::Unsure }, &it.status)) }
                td { (it.seen.map_or("–".into(), |seen| seen.to_string())) }
                td.wide.muted { (it.blind_to.as_deref().unwrap_or("nothing")) }
            }
        }
    };
    Ok(html! {
        section.card {
            h2 { "Run " (run.id) span.muted { " began " (when(run.started)) @if let Some(by) = run.ended_by { "; " (target::ended_by(by)) } } }
            @if timeline.is_cut { (notice(Tone::Note, "This run is long, so only its end is drawn. Its bundle holds all of it.")) }
            @if timeline.forgotten > 0 { (notice(Tone::Unsure, "Some of its observations were forgotten, and are not drawn.")) }
            (plot::run(run, &timeline))
        }
        @if !run.incidents.is_empty() { h2 { "Incidents" } (notice(Tone::Bad, first_of(&Vec::from_iter(incidents)))) }
        @if !run.gaps.is_empty() { h2 { "Gaps in the record" } (notice(Tone::Unsure, first_of(&Vec::from_iter(gaps)))) }
        @if let Some(survey) = survey { (processes(survey)) }
        (sightings(&timeline))
        @if !run.coverage.is_empty() {
            h2 { "Coverage" }
            (table("Coverage", &["Signal", "Status", "Seen", "Blind to"], coverage))
        }
    })
}

fn processes(survey: &Survey) -> Html {
    let mut largest: Vec<_> = survey.processes.iter().collect();
    largest.sort_by_key(|process| std::cmp::Reverse(process.memory_bytes));
    largest.truncate(ROWS_MAX);
    largest.sort_by_key(|process| process.pid);
    let rows = largest.iter().map(|it| html! {
        tr { td { (it.pid) } td { (it.state) } td { (size::format(it.memory_bytes)) } td.wide { code { (shell_line(&it.argv, 200)) } } }
    });
    listing(
        "Processes now",
        ("largest", survey.load.processes as usize),
        &["Pid", "State", "Memory", "Command"],
        rows,
    )
}

fn sightings(timeline: &Timeline) -> Html {
    let (mut programs, mut connections) = (Vec::new(), Vec::new());
    for observation in &timeline.observations {
        let time = Timestamp::from_microsecond(observation.time_us as i64).unwrap_or(timeline.to);
        match &observation.seen {
            Seen::Processes { pid, argv, .. } => programs.push((time, pid, argv)),
            Seen::Connections { pid, to } => {
                connections.push((time, Tone::Plain, format!("pid {pid}"), to.to_string()))
            }
            Seen::Device { request, refusal } => connections.push(match refusal {
                Some(why) => (time, Tone::Bad, "device".into(), format!("{request}: {why}")),
                None => (time, Tone::Plain, "device".into(), request.to_string()),
            }),
            _ => {}
        }
    }
    connections.extend(timeline.attempts.iter().map(|(time, attempt)| {
        (
            *time,
            if attempt.allowed { Tone::Plain } else { Tone::Bad },
            "gateway".into(),
            words::describe_attempt(attempt),
        )
    }));
    connections.sort_by_key(|(time, ..)| *time);
    let connection_rows = connections.iter().rev().map(|(time, tone, by, text)| html! {
        tr { td { (clock(*time)) } td { (by) } td class={ "wide " (tone) } { code { (cut(text, 300)) } } }
    });
    let program_rows = programs.iter().rev().map(|(time, pid, argv)| {
        html! {
            tr { td { (clock(*time)) } td { (pid) } td.wide { code { (shell_line(argv, 200)) } } }
        }
    });
    html! {
        (listing("Connections", ("latest", connections.len()), &["Time", "By", "To"], connection_rows))
        (listing("Programs started", ("latest", programs.len()), &["Time", "Pid", "Command"], program_rows))
    }
}

fn listing(
    title: &str,
    (which, total): (&str, usize),
    headings: &[&str],
    rows: impl Iterator<Item = Html>,
) -> Html {
    html! {
        h2 { (title) span.muted { @match total { 0 => " none seen", 1..=ROWS_MAX => { " " (total) }, _ => { " the " (which) " " (ROWS_MAX) " of " (total) } } } }
        @if total > 0 { (table(title, headings, html! { @for row in rows.take(ROWS_MAX) { (row) } })) }
    }
}
