//! What a person is told beside a diff, an apply or an undo, here or through a server.

use world_core::{Raw, prose::count};

use super::branch_name;
use crate::{Applied, Review, Undone, Written};

const NAMED_MAX: usize = 5;

/// `is_whole` unless paths were chosen.
pub fn of_review(review: &Review, is_whole: bool) -> Vec<String> {
    let Review { workspace, changes, branches, .. } = review;
    let mut notes =
        Vec::from_iter(changes.is_empty().then(|| format!("{} changes no file", workspace.name)));
    notes.extend(branches.iter().map(|branch| {
        let commits = count(branch.commits, "commit");
        format!("apply brings {commits} to the branch {}", branch_name(branch))
    }));
    notes.extend(auto_run(&review.auto_run));
    notes.extend(ignored(&workspace.written).filter(|_| is_whole));
    notes.extend(withheld(&review.withheld));
    notes
}

pub fn of_apply(applied: &Applied) -> Vec<String> {
    let (name, ignored) = (&applied.workspace.name, applied.workspace.written.ignored);
    let mut notes = vec![match applied.changes.len() {
        0 => format!("{name} holds no change to a file that the project lacks"),
        changes => format!(
            "applied {} from {name}; `world undo` takes that back",
            count(changes, "change")
        ),
    }];
    notes.extend(applied.branches.iter().map(|branch| {
        let adopt = (branch.is_head && branch.repository.is_empty()).then(|| {
            format!(
                "; if your branch has not moved, `git reset {}` adopts them and keeps your files",
                branch.name
            )
        });
        let (name, commits) = (branch_name(branch), count(branch.commits, "commit"));
        format!("the new branch {name} holds {commits} made inside{}", adopt.unwrap_or_default())
    }));
    notes.extend(auto_run(&applied.auto_run));
    notes.extend(applied.stale.iter().map(ToString::to_string));
    notes.extend(
        (applied.closed && ignored > 0)
            .then(|| format!("{} stayed behind", count(ignored, "ignored path"))),
    );
    notes.extend(kept(&applied.kept).chain(withheld(&applied.withheld)));
    notes
}

pub fn of_discard(name: &str) -> String {
    format!("discarded {name}; `world undo` brings it back")
}

pub fn of_undo(undone: &Undone) -> Vec<String> {
    let (what, name) = (undone.what(), &undone.workspace.name);
    let mut notes = vec![format!("undid the {what}; its changes are back in {name}")];
    notes.extend(kept(&undone.kept));
    notes.extend(undone.kept_branches.iter().map(|branch| {
        format!("the branch {} stays, because it has moved or is checked out", branch_name(branch))
    }));
    notes
}

/// What a workspace holds that a plain `apply` would leave behind.
pub fn uncarried(written: &Written) -> impl Iterator<Item = String> {
    ignored(written).into_iter().chain(withheld(&written.withheld))
}

fn ignored(written: &Written) -> Option<String> {
    let mut named = Vec::from_iter(written.ignored_in.iter().take(NAMED_MAX).map(Raw::to_string));
    named.extend(written.ignored_in.get(NAMED_MAX).map(|_| "…".into()));
    (written.ignored > 0).then(|| {
        let paths = count(written.ignored, "ignored path");
        format!("{paths} written ({}); apply takes those only by name", named.join(", "))
    })
}

pub(crate) fn withheld(files: &[(Raw, String)]) -> impl Iterator<Item = String> {
    files.iter().map(|(path, reason)| format!("not carried: {path} ({reason})"))
}

fn auto_run(files: &[(Raw, &str)]) -> impl Iterator<Item = String> {
    files.iter().map(|(path, tool)| {
        format!("look closely at {path}: it is run or obeyed by {tool}, outside the sandbox")
    })
}

fn kept(folders: &[Raw]) -> impl Iterator<Item = String> {
    folders.iter().map(|path| format!("{path}/ stays, because it holds other files"))
}
