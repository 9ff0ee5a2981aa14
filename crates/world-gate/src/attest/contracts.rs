//! Proves the contracts of the commit's transitions.

use std::path::Path;

use world_core::{Digest, Raw};
use world_kernel::{Z3, extension::Files, imported_file};
use world_lang::{
    Program, Request, Source,
    prove::{Effort, Note, Proof, Verdict},
};

use super::{Finding, Hearing, named};
use crate::{Error, Kind, Result, listing, policy::requirement::CONTRACT};

impl Hearing<'_> {
    pub(super) fn prove_contracts(&mut self) {
        let (checkout, patterns) = (self.checkout, &self.checks.contracts);
        if patterns.is_empty() {
            return;
        }
        let solver = Z3 { program: "z3".into(), deadline: None };
        let version = solver.version().unwrap_or_else(|| "Z3".into());
        let procedure =
            format!("prove with {version}, within {} of its steps", Effort::DEFAULT.resource_limit);
        let files = checkout.files().iter().map(|(path, _)| path);
        for path in files.filter(|path| patterns.iter().any(|it| it.files.matches(path))) {
            let name = |function: &str| format!("{}#{function}", named(CONTRACT, path));
            match compile(checkout, path) {
                Ok((program, digest)) => {
                    program.prove(&solver, Effort::DEFAULT).for_each(|proof| {
                        let found = weigh(&proof)
                            .with_input("source", digest)
                            .assuming([format!("{version} is sound")]);
                        self.claim(name(proof.function), &procedure, found);
                    })
                }
                Err(error) => drop(self.claim(name(""), "check its types", Finding::failed(error))),
            }
        }
    }
}

fn compile(files: &impl Files, path: &Path) -> Result<(Program, Digest)> {
    let source =
        |path: &Path| files.text(path).map(|text| Source::new(Raw::new(path).to_string(), &text));
    let mut load =
        |import: Request| source(&imported_file(path, import)).map_err(|error| error.to_string());
    let entry = source(path)?;
    let digest = Digest::of(entry.text());
    Program::compile(entry, &mut load).map(|program| (program, digest)).map_err(|report| {
        let errors = report.problems().iter().filter(|it| it.is_error()).map(|it| it.locate());
        let errors =
            errors.map(|it| format!("{}:{}: {}", it.file, it.line.unwrap_or(1), it.message));
        Error::refused(listing(errors, "; "), "")
    })
}

fn weigh(Proof { verdict, notes, .. }: &Proof) -> Finding {
    let with_notes =
        |start: &str| notes.iter().fold(start.to_owned(), |all, note| format!("{all}; {note}"));
    match verdict {
        Verdict::Verified if notes.iter().any(|note| matches!(note, Note::Vacuous)) => {
            Finding::new(Kind::Unknown, Note::Vacuous.to_string())
        }
        Verdict::Verified => {
            Finding::new(Kind::ProvedWithinModel, with_notes("it holds for all arguments"))
        }
        Verdict::Counterexample { arguments, failure } => Finding::new(
            Kind::Failed,
            format!("with {arguments}: {}", failure.problem.locate().message),
        ),
        Verdict::Skipped(why) | Verdict::Unknown(why) | Verdict::Error(why) => {
            Finding::new(Kind::Unknown, why)
        }
    }
}
