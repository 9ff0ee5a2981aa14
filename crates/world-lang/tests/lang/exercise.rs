//! What must hold of any text at all. The fuzz target includes this file too.

use std::assert_matches;

use world_lang::{
    Limits, Options, Program, RowError, Source, Stop,
    prove::{Effort, Solver, SolverError, Verdict},
};

struct NoSolver;

impl Solver for NoSolver {
    fn run(&self, script: &str) -> Result<String, SolverError> {
        assert!(script.is_ascii());
        Err(SolverError::Unavailable(String::new()))
    }
}

/// It is refused with errors that can be shown, or else it runs without going wrong. Returns the
/// codes of its errors and warnings.
pub fn exercise(text: &str) -> Vec<&'static str> {
    let compiled = Program::standalone(Source::new("a.ail", text));
    let problems = compiled.as_ref().map_or_else(|report| report, Program::warnings).problems();
    assert_eq!(problems.iter().any(|problem| problem.is_error()), compiled.is_err());
    for problem in problems {
        assert!(problem.locate().line != Some(0));
        assert!(!problem.render(false).contains(['\0', '\r', '\x1b', '\u{9b}', '\u{202e}']));
    }
    if let Ok(program) = &compiled {
        let limits = Limits { steps: 20_000, memory_bytes: 1 << 20, depth: 1_000 };
        let options = Options { limits, check_contracts: true };
        for row in program.test(options) {
            assert!(!matches!(row.result, Err(RowError::Stopped(f)) if f.stop == Stop::Internal));
        }
        if let Ok(main) = program.main() {
            assert!(!main.run(text, options).value.is_err_and(|f| f.stop == Stop::Internal));
        }
        for proof in program.prove(&NoSolver, Effort { unroll: 2, ..Effort::DEFAULT }) {
            assert_matches!(proof.verdict, Verdict::Unknown(_) | Verdict::Skipped(_));
        }
    }
    problems.iter().map(|problem| problem.diagnostic.code).collect()
}
