//! The short accounts that follow a run, a diff, an apply or an undo.

use std::io::{self, BufWriter, Write};

use serde_json::{Value, json};
use world_core::Raw;
use world_core::prose::count;
pub use world_kernel::words::{branch_name, describe_attempt, kind_name};
use world_kernel::{FileChange, Written};

use crate::output::{self, Exit};

const NAMED_MAX: usize = 5;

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

/// What a workspace holds that a plain `apply` would leave behind.
pub fn tell_uncarried(written: &Written, withheld: &[(Raw, String)]) {
    if written.ignored > 0 {
        let mut named: Vec<_> =
            written.ignored_in.iter().take(NAMED_MAX).map(Raw::to_string).collect();
        named.extend(written.ignored_in.get(NAMED_MAX).map(|_| "…".into()));
        output::tell(format!(
            "{} written ({}); apply takes those only by name",
            count(written.ignored, "ignored path"),
            named.join(", ")
        ));
    }
    tell_withheld(withheld);
}

pub fn tell_withheld(withheld: &[(Raw, String)]) {
    withheld
        .iter()
        .for_each(|(path, reason)| output::tell(format!("not carried: {path} ({reason})")));
}

pub fn withheld_json(withheld: &[(Raw, String)]) -> Value {
    withheld.iter().map(|(path, reason)| json!({"path": path, "reason": reason})).collect()
}

pub fn tell_auto_run(files: &[(Raw, &str)]) {
    files.iter().for_each(|(path, tool)| {
        output::tell(format!(
            "look closely at {path}: it is run or obeyed by {tool}, outside the sandbox"
        ))
    });
}

pub fn auto_run_json(files: &[(Raw, &str)]) -> Value {
    files.iter().map(|(path, tool)| json!({"path": path, "by": tool})).collect()
}

pub fn tell_kept(folders: &[Raw]) {
    folders
        .iter()
        .for_each(|path| output::tell(format!("{path}/ stays, because it holds other files")));
}

pub fn nothing_done(reason: &str, as_json: bool, exit: Exit) -> anyhow::Result<Exit> {
    output::tell(reason);
    if as_json {
        output::json_line(io::stdout(), &json!({"workspace": null, "changes": []}))?;
    }
    Ok(exit)
}
