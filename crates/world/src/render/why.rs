//! The account that `why` gives.

use std::io::Write;

use world_core::{Digest, escape, prose::count};
use world_kernel::{
    Event, Project, Why,
    words::{concurrent, entry, kind_name, outside},
};

use super::{governed, shell_line};

const CHANGES_SHOWN_MAX: usize = 10;
const JSON_CHARACTERS_SHOWN: usize = 300;

pub fn write(out: &mut impl Write, project: &Project, why: &Why) -> anyhow::Result<()> {
    let mut fields = Vec::new();
    if let Some(line) = &why.line {
        writeln!(out, "{}:{}  {}", line.path, line.number, escape::text(line.text.trim_start()))?;
        fields.extend(line.entry.is_none().then(|| outside(line)).into_iter().flatten());
    }
    if let (Some(index), Some(kind), Some(time)) = (why.entry, &why.kind, why.time) {
        let place = why.workspace.as_ref().map_or_default(|name| format!(" in {name}"));
        fields.push(("entry", format!("{index}, {kind}{place}, at {}", governed::local(time))));
        if why.call.is_none() && why.runs.is_empty() {
            fields.push((
                "summary",
                entry::summary(project, &Event::of(&project.store().entry(index)?)?),
            ));
        }
    }
    if let Some(call) = &why.call {
        let version =
            call.version.map_or_default(|version| format!(" (version {})", version.short()));
        fields.push((
            "call",
            format!(
                "{}{version} by {}, entry {}, {}",
                call.tool, call.by.agent, call.entry, call.receipt
            ),
        ));
        let payloads = call.plan["effects"].as_array().into_iter().flatten().map(|effect| {
            (
                "plan",
                format!(
                    "{} {}",
                    effect["effect"].as_str().unwrap_or_default(),
                    cut(&effect["payload"])
                ),
            )
        });
        fields.extend([("input", cut(&call.input))].into_iter().chain(payloads));
        fields.extend(call.effects.iter().map(|effect| ("effect", governed::effect(effect))));
        fields.extend((!call.output.is_null()).then(|| ("output", cut(&call.output))));
    }
    for run in &why.runs {
        let status = run.exit_status.map_or_default(|status| format!(", exit {status}"));
        fields.push((
            "command",
            format!(
                "{} (by {}, entry {}{status})",
                shell_line(&run.argv, 200),
                run.agent.as_deref().unwrap_or("the owner"),
                run.entry
            ),
        ));
    }
    fields.extend(concurrent(why));
    fields.extend(
        why.changes
            .iter()
            .take(CHANGES_SHOWN_MAX)
            .map(|change| (kind_name(change.kind), change.path.to_string())),
    );
    fields.extend(why.read.iter().map(|read| {
        (
            "had read",
            format!(
                "{} ({}, entry {})",
                read.path,
                read.content.as_ref().map_or("absent".into(), Digest::short),
                read.entry
            ),
        )
    }));
    fields.extend(why.goal.iter().flat_map(governed::goal));
    for approval in &why.approvals {
        let decided = approval.decided.map_or_default(|entry| format!(" at entry {entry}"));
        fields.push((
            "approval",
            format!(
                "request {}: {}; {}{decided}",
                approval.id,
                governed::request(&approval.packet),
                approval.standing.word()
            ),
        ));
    }
    fields.extend(
        why.line
            .as_ref()
            .and_then(|line| line.applied)
            .map(|entry| ("applied", format!("entry {entry}"))),
    );
    fields.extend(why.forgotten.iter().map(|object| ("forgotten", object.short())));
    fields.extend(why.broken.iter().map(|link| ("BROKEN", link.clone())));
    fields.extend(
        (why.broken.is_empty() && why.checked > 0)
            .then(|| ("sound", format!("{} recomputed", count(why.checked, "digest")))),
    );
    Ok(governed::write_fields(out, fields)?)
}

fn cut(value: &serde_json::Value) -> String {
    world_core::prose::cut(&value.to_string(), JSON_CHARACTERS_SHOWN)
}
