use std::io::{self, Write};

use serde_json::json;
use world_core::Digest;
use world_kernel::POLICY_FILE;

use super::project;
use crate::output::{self, Exit};

/// Let world.yaml, exactly as it is now, widen the sandbox's defaults
///
/// Until then, only what narrows them counts. Any edit to the file withdraws the trust.
#[derive(clap::Args)]
pub struct Args {
    /// Only check the file, and print what it asks for
    #[arg(long, group = "mode")]
    dry_run: bool,
    /// Withdraw the trust
    #[arg(long, group = "mode")]
    revoke: bool,
    /// Print the file's JSON Schema, for an editor
    #[arg(long, group = "mode")]
    schema: bool,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let mut out = io::stdout().lock();
    if args.schema {
        let mut schema = world_kernel::schema();
        schema["properties"]["release"] = world_gate::Policy::schema();
        writeln!(out, "{schema:#}")?;
        return Ok(Exit::YES);
    }
    let project = project::open()?;
    let (file, summary) = match args {
        Args { revoke: true, .. } => (project.distrust().map(|()| None)?, "is no longer trusted"),
        Args { dry_run: true, .. } => (Some(project.required_policy_file()?), "has no mistake"),
        _ => (Some(project.trust()?), "is trusted until it changes"),
    };
    let asked = file.as_ref().map_or_default(|file| file.widenings());
    if args.json {
        let targets = file.as_ref().map(|file| json!(file.targets));
        let (digest, policy) = file.map(|file| (Digest::of(&file.text), file.policy)).unzip();
        output::json_line(
            out,
            &json!({"digest": digest, "widenings": asked, "policy": policy, "targets": targets}),
        )?;
    } else {
        asked.iter().try_for_each(|widening| writeln!(out, "runs may {widening}"))?;
        output::tell(format!("{POLICY_FILE} {summary}"));
    }
    Ok(Exit::YES)
}
