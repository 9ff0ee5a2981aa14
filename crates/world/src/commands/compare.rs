use std::io::{self, BufWriter, Write};

use serde_json::json;
use world_core::prose::count;
use world_kernel::{FileChange, Selection, unified::Printer};

use super::project;
use crate::{
    output::{self, Exit, Palette},
    render::{governed, patch::Stat},
};

/// Set forks side by side: their changes, their goals' checks, what they spent, and where they differ
#[derive(clap::Args)]
#[command(after_help = "Example:\n  world compare small-fix rewrite --patch")]
pub struct Args {
    #[arg(value_name = "NAME", num_args = 2.., required = true)]
    names: Vec<String>,
    /// Show how each differs from the first, line by line
    #[arg(short, long, conflicts_with = "json")]
    patch: bool,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (project, mut out, mut reports) =
        (project::open()?, BufWriter::new(io::stdout().lock()), Vec::new());
    for name in &args.names {
        let (checks, breach) = (project.check_goal(Some(name))?, project.breach(Some(name))?);
        let review =
            project.review(&Selection { workspace: Some(name.clone()), paths: Vec::new() })?;
        let (changes, mut lines) = (review.map_or_default(|review| review.changes()), [0; 2]);
        for change in &changes {
            let stat = Stat::of(change, &project.compare_content(change)?);
            lines = [lines[0] + stat.added, lines[1] + stat.removed];
        }
        let (spent, differences) =
            (project.holdings(Some(name))?.spent, project.between(&args.names[0], name)?);
        if args.json {
            let [changes, differences] = [&changes, &differences]
                .map(|all| all.iter().map(FileChange::from).collect::<Vec<_>>());
            reports.push(json!({"name": name, "changes": changes, "lines_added": lines[0], "lines_removed": lines[1], "checks": checks, "breach": breach, "spent": spent, "differences": differences}));
            continue;
        }
        writeln!(out, "{name}")?;
        let mut fields = vec![(
            "changes",
            format!("{}, +{} -{}", count(changes.len(), "file"), lines[0], lines[1]),
        )];
        fields.extend(governed::standing(&checks, &breach));
        fields.extend(spent.iter().map(|(account, spent)| ("spent", format!("{account}:{spent}"))));
        fields.extend(differences.iter().map(|change| ("differs", change.path.to_string())));
        governed::write_fields(&mut out, fields)?;
        let mut printer = Printer {
            out: &mut out,
            color: Palette::of(&io::stdout()).color,
            raw: false,
            escaped: false,
        };
        for change in differences.iter().filter(|_| args.patch) {
            printer.change(change, &project.compare_content(change)?)?;
        }
    }
    if args.json {
        output::json_line(&mut out, &json!({"workspaces": reports}))?;
    }
    Ok(out.flush().map(|()| Exit::YES)?)
}
