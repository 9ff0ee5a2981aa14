#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the tests supply the solver that the crate may not run"
)]

use std::{
    env,
    io::{self, Write},
    process::{Command, Stdio},
};

use world_lang::{
    Limits, Options, Outcome, Program, Report, Source, Stop,
    prove::{Solver, SolverError},
};

/// Everything in the standard library, under names that do not clash.
pub const IMPORTS: &str = "
import std/bytes (fromString, toInts)
import std/json (Json, JArray, JNumber, JString, decode, encode, getInt, ja, jint, jn, jnum, jo, js, kv)
import std/list (length as size, any, drop, filter, foldl, foldr, head, last, map, member, nth,
  reverse, sortBy, take, zip)
import std/option (Option, Some, None, getOrElse)
import std/result (Result, Ok, Err)
import std/string (chars, compare, contains, endsWith, find, join, length, repeat, split, startsWith,
  stringToFloat, stringToInt, substring, toLower, toUpper, trim, words)
";

/// The text comes after a `module` line.
pub fn compile(text: &str) -> Result<Program, Report> {
    Program::standalone(Source::new("a.ail", &format!("module a\n{text}")))
}

/// With [`IMPORTS`].
#[track_caller]
pub fn program(text: &str) -> Program {
    match compile(&format!("{IMPORTS}{text}")) {
        Ok(program) => program,
        Err(report) => panic!("{report}"),
    }
}

pub fn codes(report: &Report) -> Vec<&'static str> {
    report.problems().iter().map(|problem| problem.diagnostic.code).collect()
}

#[track_caller]
pub fn run(declarations: &str, expr: &str, limits: Limits) -> Outcome {
    let program = program(&format!("{declarations}\nexport func main() -> string = show({expr})"));
    program.main().unwrap().run("", Options { limits, check_contracts: false })
}

#[track_caller]
pub fn eval_with(declarations: &str, expr: &str) -> Result<String, Stop> {
    let value = run(declarations, expr, Limits::DEFAULT).value;
    value.map(Option::unwrap).map_err(|failure| failure.stop)
}

#[track_caller]
pub fn assert_rows_pass(program: &Program) {
    let rows: Vec<_> =
        program.test(Options { check_contracts: true, ..Options::default() }).collect();
    assert!(!rows.is_empty());
    if let Some(error) = rows.iter().find_map(|row| row.result.as_ref().err()) {
        panic!("{}", error.problem().unwrap().render(false));
    }
}

pub struct Z3;

impl Z3 {
    /// Without Z3 the test is skipped, except in CI.
    pub fn find() -> Option<Self> {
        let is_found = Command::new("z3").arg("--version").output().is_ok();
        if !is_found {
            assert!(env::var_os("CI").is_none(), "z3 is not on PATH");
            // Written directly, since the test harness hides `eprintln!`.
            let _ = writeln!(io::stderr(), "SKIPPED: z3 is not on PATH; scripts/test installs it");
        }
        is_found.then_some(Self)
    }
}

impl Solver for Z3 {
    fn run(&self, script: &str) -> Result<String, SolverError> {
        let mut command = Command::new("z3");
        let mut z3 = command
            .args(["-in", "-T:20"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        z3.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
        let output = String::from_utf8(z3.wait_with_output().unwrap().stdout).unwrap();
        if output.starts_with("timeout") {
            Err(SolverError::Unavailable(output))
        } else {
            Ok(output)
        }
    }
}
