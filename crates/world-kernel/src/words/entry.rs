//! One entry of the log, in a phrase or in full.

use std::time::Duration;

use world_core::{Digest, duration, escape, prose::count, size};
use world_sandbox::{Enforced, Keeping, Limit, Stop};
use world_store::Entry;

use super::{describe_attempt, governed, kind_name, shell_line};
use crate::{Event, Output, Project, Result, RunEnd};

/// Of each end of a stream. The whole of what was kept is an object of its own.
const SHOWN_BYTES_MAX: usize = 4096;

/// All that the entry says, each part with its label.
pub fn fields(project: &Project, entry: &Entry, event: &Event) -> Vec<(&'static str, String)> {
    let mut fields = vec![
        ("entry", format!("{} {}", entry.index, entry.content.kind)),
        ("hash", entry.hash.to_string()),
        ("time", entry.time.to_string()),
        ("summary", summary(project, event)),
    ];
    match event {
        Event::Forked { base, .. } => {
            fields.push(("tree", base.project.tree.to_string()));
            fields.extend(base.project.live.iter().map(|path| ("not frozen", path.to_string())));
        }
        Event::RunStarted { command, cwd, policy, enforced, .. } => {
            fields.extend([
                ("command", shell_line(&project.arguments(*command), usize::MAX)),
                ("policy", policy.to_string()),
                ("folder", cwd.to_string()),
            ]);
            fields.extend(protections(enforced));
        }
        Event::RunFinished(end) => fields.extend(run_details(end)),
        Event::CallStarted { call, .. } | Event::CallFinished(call) => {
            let objects =
                [("input", Some(call.input)), ("plan", call.plan), ("output", call.output)];
            fields.extend(
                objects
                    .into_iter()
                    .filter_map(|(label, object)| Some((label, object?.to_string()))),
            );
            fields.extend(call.effects.iter().map(|effect| ("effect", governed::effect(effect))));
        }
        Event::ApplyStarted(journal) | Event::UndoStarted(journal) => {
            fields.push(("steps", journal.steps.to_string()))
        }
        _ => {}
    }
    fields
}

/// The start and the end of a command's stream.
pub fn excerpt(project: &Project, output: &Output) -> Result<String> {
    let read = |digest| -> Result<Vec<u8>> {
        Ok(if project.is_forgotten(digest)? {
            b"(forgotten)\n".into()
        } else {
            project.store().get(digest)?
        })
    };
    let mut kept =
        [read(output.head)?, output.tail.map(read).transpose()?.unwrap_or_default()].concat();
    if kept.len() > 2 * SHOWN_BYTES_MAX {
        kept.splice(SHOWN_BYTES_MAX..kept.len() - SHOWN_BYTES_MAX, "\n…\n".bytes());
    }
    Ok(escape::text(kept).replace("\\r\n", "\n").trim_end().into())
}

pub fn summary(project: &Project, event: &Event) -> String {
    match event {
        Event::Forked { name, at: Some(past), .. } => format!("{name}, from entry {}", past.entry),
        Event::Forked { name, from: None, base, .. } => {
            format!("{name}, at tree {}", base.project.tree.short())
        }
        Event::Forked { name, .. } => format!("{name}, from another workspace"),
        Event::Captured { name, files, .. } => {
            format!("{name}: {}", count(files.changed, "change"))
        }
        Event::Dropped { name, .. } => format!("{name}, in which nothing was written"),
        Event::Discarded { name, .. } => name.clone(),
        Event::RunStarted { name, command, .. } => {
            format!("{name}: {}", shell_line(&project.arguments(*command), 80))
        }
        Event::Target(event) => super::target::describe_event(project, event),
        Event::Claimed(claim) => {
            format!("{}, for {}", claim.id, super::target::driver(&claim.driver))
        }
        Event::Released { id, left } => {
            left.as_ref().map_or(id.clone(), |left| format!("{id}: {left}"))
        }
        Event::NetAttempt { attempt, .. } => describe_attempt(attempt),
        Event::Trusted { file, content: Some(content) } => {
            format!("{file}, as {}", content.short())
        }
        Event::Trusted { file, content: None } => format!("{file} no longer"),
        Event::Forgotten { objects } => {
            objects.iter().map(Digest::short).collect::<Vec<_>>().join(", ")
        }
        Event::RunFinished(end) => {
            let status =
                match (end.exit_status, end.outcome.as_ref().and_then(|outcome| outcome.stopped)) {
                    (_, Some(Stop::Timeout)) => "timed out".into(),
                    (_, Some(Stop::Cancelled)) => "cancelled".into(),
                    (_, Some(Stop::Memory)) => "out of memory".into(),
                    (_, Some(Stop::Disk)) => "out of disk".into(),
                    (_, Some(Stop::Processes)) => "out of processes".into(),
                    (Some(status), None) => format!("exit {status}"),
                    (None, None) => "lost".into(),
                };
            let changes = end
                .files
                .as_ref()
                .map_or("files not recorded".into(), |files| count(files.changed, "change"));
            format!("{}: {status}, {changes}", end.name)
        }
        Event::ApplyStarted(journal) | Event::UndoStarted(journal) => journal.name.clone(),
        Event::ApplyFinished { name, paths, .. } => format!("{name}: {}", count(paths, "change")),
        Event::UndoFinished { name, undone, .. } => format!("{name}: entry {undone} is taken back"),
        Event::CallStarted { call, .. } => governed::describe_call(project, call),
        Event::CallFinished(call) => format!(
            "{}: {}",
            governed::describe_call(project, call),
            governed::outcome(project, call)
        ),
        Event::Granted { name, grant, .. } => format!("{name}: {}", governed::grant(grant)),
        Event::Revoked { name, grants, .. } => format!("{name}: {}", count(grants.len(), "grant")),
        Event::GoalSet { name, goal, .. } => format!(
            "{name}: {}",
            goal.as_ref().map_or("none".into(), |goal| governed::brief(&goal.text))
        ),
        Event::ApprovalRequested(packet) => {
            format!("{}: {}", packet.name, governed::request(packet))
        }
        Event::ApprovalDecided { approval, name, verdict, .. } => {
            format!("{name}: request {approval} {}", governed::verdict(verdict))
        }
        Event::ToolPublished { tool, .. } => format!("{}, as {}", tool.name, tool.version.short()),
        Event::TokenMinted(token) => format!("{}, for {}", token.id(), token.holder),
        Event::TokenRevoked { hash } => hash.short(),
        Event::ToolRetired { tool } => tool.clone(),
        Event::RolledBack { started, cause, .. } => format!("entry {started}, because {cause}"),
    }
}

fn protections(enforced: &Enforced) -> Vec<(&'static str, String)> {
    let kept = |limit: Limit, amount: String| {
        format!(
            "{amount}, {}",
            if limit.kept == Keeping::Enforced { "enforced" } else { "monitored" }
        )
    };
    let Enforced { time_ms, memory_bytes, processes, disk_bytes, .. } = *enforced;
    vec![
        (
            "isolation",
            format!(
                "{} namespaces, Landlock ABI {}, seccomp, host user {}",
                enforced.namespaces.join(", "),
                enforced.landlock_abi,
                enforced.host_uid
            ),
        ),
        ("time limit", kept(time_ms, duration::format(Duration::from_millis(time_ms.max)))),
        ("memory", kept(memory_bytes, size::format(memory_bytes.max))),
        ("processes", kept(processes, processes.max.to_string())),
        ("disk", kept(disk_bytes, size::format(disk_bytes.max))),
    ]
}

fn run_details(end: &RunEnd) -> Vec<(&'static str, String)> {
    let mut fields = vec![("started", format!("entry {}", end.started))];
    if let Some(outcome) = &end.outcome {
        let (usage, seconds) = (outcome.usage, |micros: u64| micros as f64 / 1e6);
        let (wall, cpu) = (seconds(usage.wall_us), seconds(usage.user_us + usage.system_us));
        fields.push((
            "used",
            format!(
                "{wall:.3} s, {cpu:.3} s of CPU, {} in its largest process",
                size::format(usage.peak_memory_bytes)
            ),
        ));
    }
    fields.extend(end.gaps.iter().map(|gap| ("gap", gap.clone())));
    if let Some(files) = &end.files {
        fields.extend(
            files.changes.iter().map(|change| (kind_name(change.kind), change.path.to_string())),
        );
        let unlisted = files.changed - files.changes.len() as u64;
        fields.extend((unlisted > 0).then(|| ("", format!("and {unlisted} more"))));
    }
    fields
}
