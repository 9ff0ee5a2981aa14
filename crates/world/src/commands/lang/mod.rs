//! `world lang`: one file for each subcommand, and here what they share.

mod check;
mod docs;
mod files;
mod prove;
mod run;
mod test;

use std::io::{self, Write};

use anyhow::Context;
use serde_json::{Value, json};
use world_core::{prose::count, size};
use world_lang::{Limits, Options, Problem, Report};

use crate::output::{self, Exit, Palette};

/// Check, test, prove and run transitions
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    Check(check::Args),
    Test(test::Args),
    Prove(prove::Args),
    Run(run::Args),
    Docs(docs::Args),
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let printer = Printer { json: args.json, diagnostics: Vec::new(), errors: 0 };
    match args.command {
        Command::Check(args) => check::run(args, printer),
        Command::Test(args) => test::run(args, printer),
        Command::Prove(args) => prove::run(args, printer),
        Command::Run(args) => run::run(args, printer),
        Command::Docs(args) => docs::run(args, printer),
    }
}

#[derive(clap::Args)]
struct Evaluation {
    /// Evaluate `requires` and `ensures` at each call
    #[arg(long)]
    contracts: bool,
    /// Stop after this many steps
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.steps)]
    max_steps: u64,
    /// Stop after allocating this much, such as 64M [default: 1G]
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    max_memory: Option<u32>,
    /// Stop when this many calls are waiting
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.depth)]
    max_depth: u32,
}

impl Evaluation {
    fn options(&self) -> Options {
        let memory_bytes = self.max_memory.unwrap_or(Limits::DEFAULT.memory_bytes);
        let limits = Limits { steps: self.max_steps, memory_bytes, depth: self.max_depth };
        Options { limits, check_contracts: self.contracts }
    }
}

fn memory_size(text: &str) -> anyhow::Result<u32> {
    u32::try_from(size::parse(text)?).ok().context("a run can address less than 4G")
}

/// Prints for a person as things happen, or collects for one JSON object at the end.
struct Printer {
    json: bool,
    diagnostics: Vec<Value>,
    errors: usize,
}

impl Printer {
    fn report(&mut self, report: &Report) {
        report.problems().iter().for_each(|problem| self.problem(problem));
    }

    fn problem(&mut self, problem: &Problem) {
        self.errors += usize::from(problem.is_error());
        if self.json {
            self.diagnostics.push(json!(problem.locate()));
        } else {
            let _ =
                writeln!(io::stderr(), "{}\n", problem.render(Palette::of(&io::stderr()).color));
        }
    }

    /// Ends with `fields` as JSON, or else with a summary on stderr.
    fn finish(self, exit: Exit, mut fields: Value, summary: &str) -> anyhow::Result<Exit> {
        let exit = if self.errors > 0 { Exit::NO } else { exit };
        if self.json {
            fields["ok"] = json!(exit == Exit::YES);
            fields["diagnostics"] = Value::Array(self.diagnostics);
            output::print_json(&fields)?;
        } else {
            let errors = (self.errors > 0).then(|| count(self.errors, "error"));
            let parts: Vec<_> =
                [summary].into_iter().chain(errors.as_deref()).filter(|s| !s.is_empty()).collect();
            if !parts.is_empty() {
                output::tell(parts.join("; "));
            }
        }
        Ok(exit)
    }
}
