//! Targets, their runs and their entries.

use std::time::Duration;

use world_core::{duration, prose::count, size};
use world_sandbox::driver::Chosen;

use super::shell_line;
use crate::{
    Project,
    target::{Act, Direction, EndedBy, Run, Target, TargetEvent},
};

pub fn describe_event(project: &Project, TargetEvent { target, act, .. }: &TargetEvent) -> String {
    let what = match act {
        Act::Created { generation, .. } => driver(&generation.spec.driver),
        Act::Reset { generation } => match generation.incident {
            Some(incident) => {
                format!("generation {}, after incident {incident}", generation.number)
            }
            None => format!("generation {}", generation.number),
        },
        Act::Renewed { expires } => format!("until {expires:.0}"),
        Act::Quarantined { reason } => reason.clone(),
        Act::Destroyed {} | Act::RunStarted { .. } => return target.clone(),
        Act::Copied { direction, from, count: files, .. } => {
            format!(
                "{} {from}, {}",
                if *direction == Direction::Push { "pushed" } else { "pulled" },
                count(files, "file")
            )
        }
        Act::CommandStarted { command, .. } => shell_line(&project.arguments(*command), 80),
        Act::CommandFinished { outcome, .. } => {
            outcome.as_ref().map_or("lost".into(), |it| format!("exit {}", it.exit_status()))
        }
        Act::Observed { counts, .. } if counts.is_empty() => "output".into(),
        Act::Observed { counts, .. } => {
            Vec::from_iter(counts.iter().map(|(signal, count)| format!("{signal} {count}")))
                .join(", ")
        }
        Act::CollectorStarted { name, .. } => name.clone(),
        Act::Collected { name, streams: [printed, _], .. } => {
            format!("{name}, {}", size::format(printed.bytes))
        }
        Act::Exported { role, files } => format!("{role}, {}", count(files.len(), "file")),
        Act::Incident(incident) => format!("{}: {}", incident.class.name(), incident.cause),
        Act::Sealed { state, bundle, .. } => format!("{state}, as bundle {}", bundle.short()),
    };
    format!("{target}: {what}")
}

pub fn driver(driver: &Chosen) -> String {
    match driver {
        Chosen::Native => "native".into(),
        Chosen::Docker(image) => format!("docker, image {}", image.id.short()),
        Chosen::Android(device) => format!("android, device {}", device.serial),
    }
}

pub fn lease(target: &Target) -> String {
    match Duration::try_from(target.expires.duration_since(jiff::Timestamp::now())) {
        Ok(left) => format!(
            "ends in {}",
            duration::format(Duration::from_secs(left.as_secs_f64().ceil() as u64))
        ),
        Err(_) => "has ended".into(),
    }
}

pub fn ended_by(by: EndedBy) -> &'static str {
    match by {
        EndedBy::Stop => "it was stopped",
        EndedBy::Reset => "the target was reset",
        EndedBy::Destroy => "the target was destroyed",
        EndedBy::Expiry => "its lease expired",
        EndedBy::Incident => "an incident ended it",
    }
}

pub fn run_line(run: &Run) -> String {
    let mut parts = vec![format!("run {}, generation {}: {}", run.id, run.generation, run.state)];
    parts.extend((!run.incidents.is_empty()).then(|| count(run.incidents.len(), "incident")));
    parts.extend((!run.gaps.is_empty()).then(|| count(run.gaps.len(), "gap")));
    parts.extend(run.bundle.map(|bundle| format!("bundle {}", bundle.short())));
    parts.join(", ")
}

pub fn run_details(run: &Run) -> Vec<String> {
    let incidents = run.incidents.iter().map(|it| {
        format!("incident {} ({}): {}", it.entry, it.incident.class.name(), it.incident.cause)
    });
    let gaps = run.gaps.iter().map(|gap| {
        format!(
            "gap in {}: {}{}",
            gap.signal,
            gap.cause,
            gap.count.map_or_default(|count| format!(" ({count})"))
        )
    });
    let seen = run.coverage.iter().map(|it| {
        format!("{} {}", it.signal, it.seen.map_or("lost".into(), |seen| seen.to_string()))
    });
    let seen =
        (!run.coverage.is_empty()).then(|| format!("seen: {}", Vec::from_iter(seen).join(", ")));
    incidents.chain(gaps).chain(seen).collect()
}
