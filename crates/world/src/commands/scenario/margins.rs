//! `world scenario margins`

use serde::Serialize;
use world_sim::{Margin, time::in_seconds};

use super::{
    input::Input,
    page::{self, Page},
    program,
};
use crate::{output, output::Exit};

/// For each message, the least delay that changes a decision, to the nanosecond
///
/// Where another is the least that does harm, that is listed too. These are the margins of the rules as written. A real program is not asked.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print the margins as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Margins<'a> {
    scenario: &'a str,
    margins: Vec<&'a Margin>,
    harms: Vec<&'a Margin>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let model = args.input.load()?;
    program::require_rules(&model.scenario)?;
    let margins = world_sim::margins(&model);
    if args.json {
        let (margins, harms) = margins.iter().partition(|margin| margin.is_least_change);
        output::print_json(&Margins { scenario: &model.scenario.id, margins, harms })?;
    } else if margins.is_empty() {
        page::note("No single delay changes a decision.");
    } else {
        let width = margins.last().map_or(0, |longest| in_seconds(longest.threshold_ns.0).len());
        let rows = margins.iter().map(|margin| row(margin, width));
        let mut page = Page::new();
        page.table(["late by", "message", "to", "rule", "changes"], rows)?;
        page.finish()?;
    }
    Ok(Exit::YES)
}

fn row(margin: &Margin, width: usize) -> [String; 5] {
    let entity = margin.entity.as_ref().map_or_default(|entity| format!(" for {entity}"));
    let remark = if margin.harmful { "" } else { " (harmless)" };
    [
        format!("{:>width$}", in_seconds(margin.threshold_ns.0)),
        margin.event_id.to_string(),
        margin.role.to_string(),
        format!("{}{entity}", margin.rule),
        format!("{}{remark}", margin.change()),
    ]
}
