//! A verdict for a merge request. Whatever a commit or an agent wrote stands in a code span, where
//! it can be neither markup, a link nor a mention.

use std::{collections::BTreeSet, fmt::Write};

use world_core::{escape, prose::count};

use crate::{Claim, Verdict};

/// With these, a summary stays within the size of a comment.
const ROWS_MAX: usize = 50;
const CHARS_MAX: usize = 300;

impl Verdict {
    pub fn markdown(&self) -> String {
        let commit = self.commit.chars().take(12).collect::<String>();
        let mut page = format!("## {}: commit {}\n", self.decision.name(), code(&commit));
        section(&mut page, "", self.reasons.iter().map(|it| format!("- {}", code(&it.message))));

        let (mut recomputed, submitted): (Vec<_>, Vec<_>) =
            self.claims.iter().partition(|claim| claim.is_recomputed());
        recomputed.sort_by_key(|claim| claim.kind.holds());
        let header = "| Claim | Kind | Result |\n|---|---|---|\n";
        section(&mut page, header, recomputed.iter().map(|claim| row(claim, &claim.result)));
        let said = |claim: &&Claim| row(claim, &format!("{}: {}", claim.producer, claim.result));
        let header =
            format!("Agents also claimed this, which counts for nothing in favour:\n\n{header}");
        section(&mut page, &header, submitted.iter().map(said));

        let assumptions: BTreeSet<_> = recomputed.iter().flat_map(|it| &it.assumptions).collect();
        if !assumptions.is_empty() {
            let title = count(assumptions.len(), "assumption");
            let _ = write!(page, "\n<details><summary>{title}</summary>\n");
            section(&mut page, "", assumptions.iter().map(|it| format!("- {}", code(it))));
            page += "\n</details>\n";
        }
        let _ =
            write!(page, "\nJudged at {:.0} by policy `{}`", self.judged_at, self.policy.short());
        if let Some((bundle, signer)) = self.bundle.zip(self.signer) {
            let _ = write!(page, ", on bundle `{}` from key `{}`", bundle.short(), signer.short());
        }
        page + ".\n"
    }
}

fn section(page: &mut String, header: &str, lines: impl ExactSizeIterator<Item = String>) {
    let total = lines.len();
    if total > 0 {
        *page += &format!("\n{header}");
        page.extend(lines.take(ROWS_MAX).map(|line| line + "\n"));
        page.extend((total > ROWS_MAX).then(|| format!("\nAnd {} more.\n", total - ROWS_MAX)));
    }
}

fn row(claim: &Claim, result: &str) -> String {
    let cell = |text| code(text).replace('|', "\\|");
    let emphasis = if claim.kind.holds() { "" } else { "**" };
    format!("| {} | {emphasis}{}{emphasis} | {} |", cell(&claim.name), claim.kind, cell(result))
}

fn code(text: &str) -> String {
    let line = world_core::prose::cut(&escape::line(text), CHARS_MAX);
    let longest = line.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, gap) =
        ("`".repeat(longest + 1), if longest > 0 || line.is_empty() { " " } else { "" });
    format!("{fence}{gap}{line}{gap}{fence}")
}
