//! The log's entries and the kernel's answers as plain phrases, so that a terminal and a page say the same.
//! A phrase may hold an agent's own words: whoever shows it escapes it.

pub mod entry;
pub mod governed;
pub mod notes;
pub mod target;

use world_core::{Raw, escape};
use world_sandbox::net::Attempt;

use crate::{BlamedLine, Branch, ChangeKind, Why};

/// A command as one would type it, cut to about `width` characters.
pub fn shell_line(argv: &[Raw], width: usize) -> String {
    let words = argv.iter().map(|word| escape::shell_word(&word.to_string()));
    world_core::prose::cut(&words.collect::<Vec<_>>().join(" "), width)
}

pub fn kind_name(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    }
}

/// `world/fix`, or `world/fix in vendor/lib`.
pub fn branch_name(Branch { name, repository, .. }: &Branch) -> String {
    if repository.bytes().is_empty() { name.clone() } else { format!("{name} in {repository}") }
}

pub fn describe_attempt(attempt: &Attempt) -> String {
    let Attempt { host, reason, .. } = attempt;
    let to =
        attempt.port.map_or_else(|| format!("a lookup of {host}"), |port| format!("{host}:{port}"));
    match (attempt.allowed, &attempt.flag, &attempt.failure) {
        (false, Some(flag), _) => format!("denied {to}: {reason}; allow it with {flag}"),
        (false, None, _) => format!("denied {to}: {reason}"),
        (true, _, Some(failure)) => format!("could not reach {to}: {failure}"),
        (true, _, None) => format!("allowed {to}, by the rule {reason}"),
    }
}

/// What is known of a line that no entry wrote.
pub fn outside(line: &BlamedLine) -> Vec<(&'static str, String)> {
    let mut fields = vec![("origin", "written or changed outside World".to_owned())];
    fields.extend(
        line.file_last_written
            .map(|entry| ("note", format!("World last wrote this file at entry {entry}"))),
    );
    fields.extend(line.unapplied.map(|entry| {
        ("note", format!("entry {entry} wrote the same line, in a workspace that was not applied"))
    }));
    fields
}

/// A caveat, if several calls or commands could have written the line.
pub fn concurrent(why: &Why) -> Option<(&'static str, String)> {
    let writers = why.runs.len() + usize::from(why.kind.as_deref() == Some("call.finished"));
    let note = "these ran at the same time, and any of them may have written it";
    (why.line.is_some() && writers > 1).then(|| ("note", note.into()))
}
