//! The short accounts that follow a run, a diff, an apply or an undo.

use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};
use world_core::Raw;
use world_kernel::{
    FileChange,
    words::{describe_attempt, kind_name},
};
use world_sandbox::{Outcome, net::Attempt};

use crate::output::{self, Exit};

const ATTEMPTS_SHOWN_MAX: usize = 10;

pub fn list_changes(changes: &[FileChange], merged: &[Raw]) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for change in changes {
        let word = if merged.binary_search(&change.path).is_ok() {
            "merged"
        } else {
            kind_name(change.kind)
        };
        writeln!(out, "{word:8}  {}", change.path)?;
    }
    out.flush()
}

pub fn withheld_json(withheld: &[(Raw, String)]) -> Value {
    withheld.iter().map(|(path, reason)| json!({"path": path, "reason": reason})).collect()
}

pub fn auto_run_json(files: &[(Raw, &str)]) -> Value {
    files.iter().map(|(path, tool)| json!({"path": path, "by": tool})).collect()
}

/// `when` follows the flag that would allow one.
pub fn tell_attempts(unreached: &[Attempt], when: &str) {
    for attempt in unreached.iter().take(ATTEMPTS_SHOWN_MAX) {
        output::tell(describe_attempt(attempt) + if attempt.flag.is_some() { when } else { "" });
    }
    if unreached.len() > ATTEMPTS_SHOWN_MAX {
        output::tell("`world log` lists the other attempts");
    }
}

pub fn nothing_done(reason: &str, as_json: bool, exit: Exit) -> anyhow::Result<Exit> {
    output::tell(reason);
    if as_json {
        output::print_json(&json!({"workspace": null, "changes": []}))?;
    }
    Ok(exit)
}

/// What every command that takes over the streams ends with. After a Ctrl-C it does not return.
pub fn pass_on(outcome: &Outcome, as_json: bool) {
    if let Some(cause) = outcome.unwritten.as_ref().filter(|_| !as_json) {
        output::tell(format!("the command's output could not be written: {cause}"));
    }
    if let Some(interrupt) = outcome.interrupt {
        interrupt.pass_on();
    }
}
