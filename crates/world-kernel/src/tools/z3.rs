//! Z3 as a subprocess, so that its crashes, memory and time are not ours.

use std::{
    io::{ErrorKind, Write},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Instant,
};

use world_lang::prove::{Solver, SolverError};

const INSTALL: &str = "pip install z3-solver==5.5.0.0";
// The script sets a counted limit. These two only catch work that Z3 forgets to count.
const SECONDS_MAX: u64 = 60;
const MEGABYTES_MAX: u32 = 2048;
/// Z3's exit status when it runs out of memory.
const OUT_OF_MEMORY: i32 = 101;

pub struct Z3 {
    pub program: PathBuf,
    /// For all queries together.
    pub deadline: Option<Instant>,
}

impl Z3 {
    pub fn version(&self) -> Option<String> {
        let output =
            Command::new(&self.program).arg("--version").stdin(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

impl Solver for Z3 {
    fn run(&self, script: &str) -> Result<String, SolverError> {
        let name = self.program.display();
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => SolverError::Unavailable(format!(
                "`{name}` was not found; install Z3 with `{INSTALL}`"
            )),
            _ => SolverError::Failed(format!("cannot run `{name}`: {error}")),
        };
        let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let seconds = left.map_or(SECONDS_MAX, |left| left.as_secs().min(SECONDS_MAX));
        if seconds == 0 {
            return Err(SolverError::Unavailable("the time for proofs is used up".into()));
        }
        let mut child = Command::new(&self.program)
            .args(["-smt2", "-in", &format!("-T:{seconds}"), &format!("-memory:{MEGABYTES_MAX}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(failed)?;
        let stdin = child.stdin.take();
        // Z3 answers while it reads, so writing it all first could fill both pipes.
        let output = thread::scope(|scope| {
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(script.as_bytes())));
            child.wait_with_output()
        });
        let output = output.map_err(failed)?;
        let text = String::from_utf8_lossy_owned(output.stdout);
        let stopped = |limit| {
            Err(SolverError::Unavailable(format!("Z3 was stopped at its limit of {limit}")))
        };
        match output.status.code() {
            _ if text.starts_with("timeout") => stopped(format!("{seconds} s")),
            Some(OUT_OF_MEMORY) => stopped(format!("{MEGABYTES_MAX} MB")),
            // It exits 1 after any error line, and asking for the model of an `unsat` gives one.
            Some(0 | 1) => Ok(text),
            _ => Err(SolverError::Failed(format!("`{name}` ended with {}", output.status))),
        }
    }
}
