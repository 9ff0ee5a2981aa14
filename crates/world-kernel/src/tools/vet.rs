//! What World finds out about a transition before anyone is asked to trust it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use world_core::Digest;
use world_lang::{
    Limits, Options, Program,
    prove::{Effort, Verdict},
};

use super::{Right, Tool, Z3, registry};
use crate::{
    Error, Project, Result,
    broker::{Evidence, Grade},
};

const ROWS: Options = Options {
    limits: Limits { steps: 50_000_000, memory_bytes: 256 << 20, ..Limits::DEFAULT },
    check_contracts: true,
};
/// For all of a call's proofs, so that it answers before its client gives up.
const PROVING_MAX: Duration = Duration::from_secs(30);
const PROBLEMS_MAX: usize = 20;

#[derive(Serialize)]
pub struct Findings {
    pub rows_passed: usize,
    pub contracts: Vec<Contract>,
    /// Failed rows and counterexamples, as they are shown.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Contract {
    pub function: String,
    pub verdict: &'static str,
    /// Why it is not decided, or why its proof says little.
    pub notes: Vec<String>,
}

/// A stored version that has no failing row and no counterexample.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vetted {
    pub id: String,
    pub name: String,
    pub version: Digest,
    pub access: Option<Right>,
    pub effects: Vec<String>,
    /// Those of them that the version before it did not declare.
    pub added_effects: Vec<String>,
    pub evidence: Vec<Evidence>,
}

impl Findings {
    pub fn of(program: &Program, prove: bool) -> Self {
        Self::until(program, prove.then(|| Instant::now() + PROVING_MAX))
    }

    fn until(program: &Program, deadline: Option<Instant>) -> Self {
        let mut findings = Self { rows_passed: 0, contracts: Vec::new(), problems: Vec::new() };
        for row in program.test(ROWS) {
            match row.result {
                Ok(()) => findings.rows_passed += 1,
                Err(error) => findings.problems.push(
                    error
                        .problem()
                        .map_or("a row was not run".into(), |problem| problem.render(false)),
                ),
            }
        }
        let solver = Z3 { program: "z3".into(), deadline };
        for proof in deadline.into_iter().flat_map(|_| program.prove(&solver, Effort::DEFAULT)) {
            let mut notes: Vec<_> = proof.notes.iter().map(ToString::to_string).collect();
            match &proof.verdict {
                Verdict::Verified => {}
                Verdict::Counterexample { arguments, failure } => findings
                    .problems
                    .push(format!("with {arguments}: {}", failure.problem.render(false))),
                Verdict::Skipped(why) | Verdict::Unknown(why) | Verdict::Error(why) => {
                    notes.push(why.clone())
                }
            }
            findings.contracts.push(Contract {
                function: proof.function.into(),
                verdict: proof.verdict.name(),
                notes,
            });
        }
        findings.problems.truncate(PROBLEMS_MAX);
        findings
    }

    fn evidence(&self, name: &str) -> Vec<Evidence> {
        let mut all =
            vec![Evidence::new(Grade::Attested, format!("{name} is well typed and pure"))];
        all.push(match self.rows_passed {
            0 => Evidence::new(Grade::Attested, format!("{name} has no test rows")),
            rows => Evidence::new(
                Grade::Tested,
                format!("{name} passes its {}", world_core::prose::count(rows, "test row")),
            ),
        });
        for Contract { function, verdict, notes } in self.contracts.iter().take(100) {
            let grade =
                if *verdict == Verdict::Verified.name() { Grade::Proven } else { Grade::Claimed };
            let notes: String = notes.iter().map(|note| format!("; {note}")).collect();
            all.push(Evidence::new(
                grade,
                format!("{name}: the contract of `{function}`: {verdict}{notes}"),
            ));
        }
        all
    }
}

impl Vetted {
    pub fn authority(&self) -> String {
        let list = |effects: &[String]| {
            if effects.is_empty() { "nothing".into() } else { effects.join(", ") }
        };
        let added = if self.added_effects == self.effects {
            String::new()
        } else {
            format!(" (new: {})", list(&self.added_effects))
        };
        format!(
            "offer `{}` to every agent; within that agent's grants, it may use {}{added}",
            self.name,
            list(&self.effects)
        )
    }
}

impl Project {
    /// Types each tool, runs its rows, proves its contracts, and stores it.
    pub(crate) fn vet(&self, tools: &[Tool]) -> Result<Vec<Vetted>> {
        let deadline = Instant::now() + PROVING_MAX;
        let vet = |tool: &Tool| {
            let unfit =
                |why: String| Error::Denied(format!("{} cannot be published:\n{why}", tool.name));
            let before = registry::published(&self.store, &tool.name)?;
            if let Some(other) = before.as_ref().filter(|other| other.id != tool.descriptor.id) {
                return Err(unfit(format!("that is the name of `{}`", other.id)));
            }
            let findings =
                Findings::until(tool.transition().map_err(unfit)?.program(), Some(deadline));
            if !findings.problems.is_empty() {
                return Err(unfit(findings.problems.join("\n")));
            }
            let (effects, had) =
                (tool.listed().effects, before.map_or_default(|before| before.effects));
            Ok(Vetted {
                id: tool.descriptor.id.clone(),
                name: tool.name.clone(),
                version: self.store.stage(|tx| tx.put_blob(tool.blob()))?,
                access: tool.descriptor.access.clone(),
                added_effects: effects
                    .iter()
                    .filter(|effect| !had.contains(effect))
                    .cloned()
                    .collect(),
                effects,
                evidence: findings.evidence(&tool.name),
            })
        };
        tools.iter().map(vet).collect()
    }
}
