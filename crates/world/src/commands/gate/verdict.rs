//! Shows a verdict, for both `attest` and `authorize`.

use std::{fs, path::PathBuf};

use anyhow::Context;
use world_core::{Raw, prose::count};
use world_gate::{Claim, Kind, Verdict};

use crate::{
    commands::scenario::page::{Page, Tone},
    output,
    output::Exit,
};

/// Of the claims that hold. The others are always shown.
const CLAIMS_SHOWN_MAX: usize = 100;

#[derive(clap::Args)]
pub struct Report {
    /// Also write the verdict as Markdown, for a merge request
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    /// Print the verdict as JSON
    #[arg(long)]
    json: bool,
}

impl Report {
    /// With the word for each decision.
    pub fn show(&self, verdict: &Verdict, [yes, no]: [&str; 2]) -> anyhow::Result<Exit> {
        if let Some(path) = &self.summary {
            fs::write(path, verdict.markdown())
                .with_context(|| format!("cannot write {}", Raw::new(path)))?;
        }
        let exit = if verdict.is_authorized() { Exit::YES } else { Exit::NO };
        if self.json {
            return output::print_json(verdict).map(|()| exit);
        }
        let (mut page, mut room) = (Page::new(), CLAIMS_SHOWN_MAX);
        for Claim { name, kind, result, producer, .. } in verdict.claims.iter().filter(|claim| {
            room = room.saturating_sub(usize::from(claim.kind.holds()));
            room > 0 || !claim.kind.holds()
        }) {
            let by = if producer == world_gate::GATE {
                String::new()
            } else {
                format!(" (says {producer})")
            };
            page.labelled(
                tone(*kind),
                format_args!("{kind:<21}"),
                format_args!("  {name}{by}: {result}"),
            )?;
        }
        if room == 0 {
            page.line("…and more that hold, which --json lists")?;
        }
        if !verdict.claims.is_empty() {
            page.blank()?;
        }
        let commit = &verdict.commit;
        match verdict.reasons.len() {
            0 => page.labelled(
                Tone::Good,
                yes,
                format_args!(": commit {commit} meets policy {}", verdict.policy.short()),
            )?,
            reasons => page.labelled(
                Tone::Bad,
                no,
                format_args!(": commit {commit}, for {}", count(reasons, "reason")),
            )?,
        }
        verdict
            .reasons
            .iter()
            .try_for_each(|reason| page.line(format_args!("  {}", reason.message)))?;
        page.finish()?;
        Ok(exit)
    }
}

pub fn tone(kind: Kind) -> Tone {
    match kind {
        Kind::Failed => Tone::Bad,
        Kind::Unknown => Tone::Unsure,
        _ => Tone::Good,
    }
}
