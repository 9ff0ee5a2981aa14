use std::io::{self, BufWriter, Write};

use serde_json::json;
use world_kernel::{FileChange, unified::Printer, words::notes};

use super::project::{self, Choice};
use crate::{
    output::{self, Exit, Palette},
    render::{patch, summary},
};

/// Show what a workspace would change in the project
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub choice: Choice,
    /// Show only how much each file changed
    #[arg(long)]
    pub stat: bool,
    /// An exact patch for `git apply`: control characters unescaped, and binary files whole
    #[arg(long, conflicts_with_all = ["stat", "json"])]
    pub raw: bool,
    /// When to use colour
    #[arg(long, value_name = "WHEN", default_value_t)]
    pub color: clap::ColorChoice,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let selection = args.choice.resolve(&project)?;
    let review = project.review(&selection)?;
    let changes = review.as_ref().map_or_default(|review| review.changes());
    let mut out = BufWriter::new(io::stdout().lock());
    if args.json {
        let described = changes.iter().map(|change| json!({"path": change.path, "kind": FileChange::from(change).kind, "before": change.before, "after": change.after}));
        let written = review.as_ref().map_or_default(|review| review.workspace.written.clone());
        let report = json!({
            "workspace": review.as_ref().map(|review| &review.workspace.name),
            "changes": described.collect::<Vec<_>>(),
            "ignored_written": written.ignored,
            "ignored_in": written.ignored_in,
            "auto_run": summary::auto_run_json(review.as_ref().map_or(&[], |review| &review.auto_run)),
            "branches": review.as_ref().map_or(&[][..], |review| &review.branches),
            "withheld": summary::withheld_json(review.as_ref().map_or(&[], |review| &review.withheld)),
        });
        output::json_line(&mut out, &report)?;
        return Ok(out.flush().map(|()| Exit::YES)?);
    }
    let Some(review) = review else {
        output::tell("this project has no workspace, so there is nothing to show");
        return Ok(Exit::YES);
    };

    let palette = match args.color {
        clap::ColorChoice::Auto => Palette::of(&io::stdout()),
        choice => Palette { color: choice == clap::ColorChoice::Always },
    };
    let mut printer =
        Printer { out: &mut out, color: palette.color, raw: args.raw, escaped: false };
    let mut stats = Vec::new();
    for change in &changes {
        if args.stat {
            stats.push(patch::Stat::of(change, &project.compare_content(change)?))
        } else {
            project.print_change(&mut printer, change)?
        }
    }
    patch::write_stats(&mut printer, &stats)?;
    let escaped = printer.escaped;
    out.flush()?;
    if escaped {
        output::tell(
            "control characters and bytes that are not UTF-8 are shown escaped; --raw gives an exact patch",
        );
    }
    notes::of_review(&review, selection.paths.is_empty()).iter().for_each(output::tell);
    Ok(Exit::YES)
}
