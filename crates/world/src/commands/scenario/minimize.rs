//! `world scenario minimize`

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{bail, ensure};
use world_core::diagnostic::nearest;
use world_sim::{Evidence, Finding, Model, Search};

use super::{
    input::{self, Input},
    page, program,
};
use crate::{commands::explore::flags::SearchFlags, output::Exit};

/// Shrink a failing schedule, in count and in size, and print it as a schedule file
///
/// Exits with 1 if there is no failure to shrink.
#[derive(clap::Args)]
pub struct Args {
    /// Accepted for uniformity: the result is always JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: Choice,
}

/// Picks out one failure of a scenario.
#[derive(clap::Args)]
pub struct Choice {
    #[command(flatten)]
    pub input: Input,
    /// A schedule that fails, or `-` for standard input [default: search for one]
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// Take the finding with this number in the report of `world explore` [default: the first]
    #[arg(long, value_name = "N", conflicts_with_all = ["schedule", "invariant"])]
    finding: Option<NonZeroUsize>,
    /// Take a failure of this invariant [default: a wrong decision, if there is one]
    #[arg(long, value_name = "ID")]
    invariant: Option<String>,
    #[command(flatten)]
    pub search: SearchFlags,
}

pub fn run(Args { choice, .. }: Args) -> anyhow::Result<Exit> {
    let model = choice.load()?;
    let Some(finding) = choice.with_finding(&model, |_, finding| finding)? else {
        page::note("Nothing fails, so there is nothing to shrink.");
        return Ok(Exit::NO);
    };
    page::print_document(&finding.to_file(&model.scenario))?;
    page::note(&finding.headline);
    Ok(Exit::YES)
}

impl Choice {
    pub fn load(&self) -> anyhow::Result<Model> {
        self.search.limits.start_threads()?;
        let model = self.input.load()?;
        let sources = self.input.library.sources([&self.input.file])?;
        self.search.limits.program.check_outputs(&[], sources.chain(self.schedule.clone()))?;
        self.search.limits.program.expect_programs(model.scenario.system.iter().count())?;
        Ok(model)
    }

    /// `None` if nothing fails.
    pub fn with_finding<T: Send>(
        &self,
        model: &Model,
        work: impl FnOnce(&Search, Finding) -> T + Send,
    ) -> anyhow::Result<Option<T>> {
        let work = |search: &Search| Ok(self.finding(search)?.map(|it| work(search, it)));
        program::untroubled(self.search.with_progress((&self.input.file, model), work)?)?
    }

    fn finding(&self, search: &Search) -> anyhow::Result<Option<Finding>> {
        let (scenario, wanted) = (&search.model.scenario, self.invariant.as_deref());
        let checked = || scenario.invariants.iter().map(|invariant| &*invariant.id);
        if let Some(id) = wanted.filter(|id| checked().all(|known| known != *id)) {
            match nearest(id, checked()) {
                Some(meant) => {
                    bail!("`{id}` is not checked in this scenario; did you mean `{meant}`?")
                }
                None => bail!(
                    "`{id}` is not checked in this scenario; these are: {}",
                    checked().collect::<Vec<_>>().join(", ")
                ),
            }
        }
        if let Some(path) = &self.schedule {
            return Ok(search.minimize(&input::load_schedule(path, scenario)?, wanted)?);
        }
        let report = search.explore();
        ensure!(
            report.verdict != Evidence::Unknown,
            "no failure was found, but {}",
            report.doubts.join(", and ")
        );
        let (count, mut findings) = (report.findings.len(), report.findings.into_iter());
        if let Some(number) = self.finding {
            ensure!(
                number.get() <= count,
                "there is no finding {number}: the search gives {count}"
            );
            return Ok(findings.nth(number.get() - 1));
        }
        let findings = findings.filter(|it| wanted.is_none_or(|id| id == &*it.violation.invariant));
        Ok(findings.min_by_key(|finding| finding.faults.is_empty()))
    }
}
