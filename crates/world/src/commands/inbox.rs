use std::io::{self, BufWriter, Write};

use anstyle::Style;
use serde_json::json;
use world_core::escape;
use world_kernel::{Action, Approval, FileChange, Project, unified::Printer};

use super::project;
use crate::{
    output::{self, Exit, Palette},
    render::{
        governed,
        patch::{self, Stat},
    },
};

/// In the list, a request shows so many lines of its diff or source.
const LINES_SHOWN_MAX: usize = 200;

/// Show the requests that wait for you: what each would do, the evidence, and the authority it asks for
#[derive(clap::Args)]
pub struct Args {
    /// Show this request alone, and in full
    pub id: Option<u64>,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let mut requests = project.inbox()?;
    if let Some(id) = args.id {
        let Some(request) = project.approval(id)? else {
            return Ok(project::tell_not_found(&project, &id.to_string()));
        };
        requests = vec![request];
    }
    // Reading the last entry rechecks its hash and its link.
    let last = project
        .store()
        .log_size()?
        .checked_sub(1)
        .map(|index| project.store().entry(index))
        .transpose()?;
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        let described = requests
            .iter()
            .map(|request| describe(&project, request))
            .collect::<anyhow::Result<Vec<_>>>()?;
        output::json_line(
            &mut out,
            &json!({"requests": described, "last_healthy": last.map(|entry| entry.time)}),
        )?;
    } else if requests.is_empty() {
        let healthy = last.map(|entry| {
            format!("; World last wrote a sound entry at {}", governed::local(entry.time))
        });
        output::tell(format!("nothing waits for you{}", healthy.unwrap_or_default()));
    } else {
        requests
            .iter()
            .try_for_each(|request| write(&mut out, &project, request, args.id.is_some()))?;
    }
    Ok(out.flush().map(|()| Exit::YES)?)
}

fn describe(project: &Project, request: &Approval) -> anyhow::Result<serde_json::Value> {
    let Approval { id, packet, standing, .. } = request;
    let changes: Vec<_> =
        project.asked_changes(&packet.action)?.iter().map(FileChange::from).collect();
    Ok(json!({
        "id": id,
        "workspace": packet.name,
        "agent": packet.by.agent,
        "tool": packet.tool,
        "standing": standing.word(),
        "action": packet.action,
        "plan": packet.plan,
        "evidence": packet.evidence,
        "authority": packet.action.authority(),
        "reversal": packet.action.reversal(),
        "deadline": packet.deadline,
        "changes": changes,
        "detail": String::from_utf8_lossy(&detail(project, request, false)?),
    }))
}

fn write(
    out: &mut impl Write,
    project: &Project,
    request: &Approval,
    whole: bool,
) -> anyhow::Result<()> {
    let (Approval { id, packet, standing, .. }, palette) = (request, Palette::of(&io::stdout()));
    let bold = palette.pick(Style::new().bold());
    writeln!(
        out,
        "{bold}request {id}, {}: {} in {}{bold:#}",
        standing.word(),
        governed::request(packet),
        packet.name
    )?;
    let mut fields: Vec<_> =
        packet.action.authority().into_iter().map(|right| ("authority", right)).collect();
    fields.push(("reversal", packet.action.reversal().into()));
    fields
        .extend(packet.evidence.iter().map(|evidence| ("evidence", governed::evidence(evidence))));
    fields.push(("expires", governed::local(packet.deadline)));
    governed::write_fields(out, fields)?;

    let detail = detail(project, request, palette.color)?;
    let lines: Vec<_> = detail.split_inclusive(|&byte| byte == b'\n').collect();
    let shown = if whole { lines.len() } else { lines.len().min(LINES_SHOWN_MAX) };
    writeln!(out)?;
    out.write_all(&lines[..shown].concat())?;
    if shown < lines.len() {
        writeln!(out, "… {} more lines: `world inbox {id}` shows them", lines.len() - shown)?;
    }
    Ok(writeln!(
        out,
        "{}Decide with `world approve {id}` or `world deny {id}`.\n",
        if shown > 0 { "\n" } else { "" }
    )?)
}

/// The diff, the source or the plan, escaped.
fn detail(
    project: &Project,
    Approval { packet, .. }: &Approval,
    color: bool,
) -> anyhow::Result<Vec<u8>> {
    let mut printer = Printer { out: Vec::new(), color, raw: false, escaped: false };
    match &packet.action {
        Action::Apply { .. } => {
            let changes = project.asked_changes(&packet.action)?;
            let contents = changes
                .iter()
                .map(|change| project.compare_content(change))
                .collect::<Result<Vec<_>, _>>()?;
            let both = || changes.iter().zip(&contents);
            patch::write_stats(
                &mut printer,
                &both().map(|(change, content)| Stat::of(change, content)).collect::<Vec<_>>(),
            )?;
            both().try_for_each(|(change, content)| printer.change(change, content))?;
        }
        Action::Publish(tools) => {
            for tool in tools {
                let version = project.tool_version(tool.version)?;
                let descriptor = serde_json::to_string_pretty(&version.descriptor)?;
                writeln!(
                    printer.out,
                    "{}",
                    escape::text(format!("{descriptor}\n{}", version.source.trim_end()))
                )?;
            }
        }
        Action::Call { .. } => writeln!(
            printer.out,
            "{}",
            escape::text(format!("{:#}", project.json(packet.plan)?["effects"]))
        )?,
        Action::Grant(_) => {}
    }
    Ok(printer.out)
}
