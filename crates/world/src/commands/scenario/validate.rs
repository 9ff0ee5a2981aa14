//! `world scenario validate`

use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;
use world_core::diagnostic::{Located, Severity};

use super::{
    input::{Checked, Library},
    page::Page,
};
use crate::{output, output::Exit};

/// Report every mistake in scenario files
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    library: Library,
    /// Count warnings as mistakes
    #[arg(long)]
    strict: bool,
    /// Print the diagnostics as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Mistake<'a> {
    #[serde(flatten)]
    located: Located<'a>,
    /// Such as `events[3].at`.
    path: Option<&'a str>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (mut page, mut files, mut is_valid) = (Page::new(), Vec::<Checked>::new(), true);
    let mut summaries = Vec::new();
    for path in &args.files {
        let (scenario, checked) = args.library.check(path, args.library.selection())?;
        let diagnostics = checked.iter().flat_map(|file| &file.diagnostics);
        let count = |severity| diagnostics.clone().filter(|it| it.severity == severity).count();
        let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
        let scenario = scenario.filter(|_| !args.strict || warnings == 0);
        is_valid &= scenario.is_some();
        let parts = match &scenario {
            Some(it) => vec![
                (it.truth.len(), "event"),
                (it.roles.len(), "role"),
                (it.rules.len(), "rule"),
                (it.invariants.len(), "invariant"),
            ],
            None => vec![(errors, "error"), (warnings, "warning")],
        };
        let parts: Vec<_> = parts
            .into_iter()
            .map(|(number, noun)| world_core::prose::count(number, noun))
            .collect();
        let verdict = if scenario.is_some() { "valid" } else { "not valid" };
        summaries.push(format!("{} is {verdict}: {}", path.display(), parts.join(", ")));
        // Scenarios that share a folder of invariants would repeat its mistakes.
        let is_new = |file: &Checked| {
            !file.diagnostics.is_empty() && files.iter().all(|it| it.name != file.name)
        };
        files.extend(checked.into_iter().filter(is_new).collect::<Vec<_>>());
    }
    if args.json {
        let mistakes: Vec<_> = files.iter().flat_map(mistakes).collect();
        output::print_json(&json!({"valid": is_valid, "diagnostics": mistakes}))?;
    } else {
        files.iter().for_each(Checked::show);
        summaries.iter().try_for_each(|summary| page.line(summary))?;
    }
    page.finish()?;
    Ok(if is_valid { Exit::YES } else { Exit::NO })
}

fn mistakes(file: &Checked) -> impl Iterator<Item = Mistake<'_>> {
    file.diagnostics.iter().map(|diagnostic| Mistake {
        located: diagnostic.locate(&file.name, &file.text),
        path: diagnostic.labels.first().map(|label| &*label.text).filter(|path| !path.is_empty()),
    })
}
