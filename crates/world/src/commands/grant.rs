use std::{io, time::Duration};

use world_core::{duration, prose::count};
use world_kernel::Grant;

use super::{agent::from_now, project};
use crate::{
    output::{self, Exit},
    render::governed,
};

/// Let a workspace's agents do more, from their next call on; or list what they hold
///
/// A scope is `worktree`, a path pattern or a host. A budget is a number of calls, or `unlimited`.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  world grant fix 'Workspace.Write=src/**:20'\n  world grant fix Net.Connect=crates:unlimited --for 1h"
)]
pub struct Args {
    /// The workspace, which is made if there is none
    name: String,
    #[arg(value_name = "EFFECT=SCOPE:BUDGET")]
    grants: Vec<Grant>,
    /// Let them expire after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse, requires = "grants")]
    lease: Option<Duration>,
    /// End the grants of this effect, or of one scope of it, that were added to the workspace
    #[arg(long, value_name = "EFFECT[=SCOPE]", conflicts_with = "grants")]
    revoke: Option<String>,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (project, expires, mut exit) = (project::open()?, from_now(args.lease)?, Exit::YES);
    if let Some(wanted) = &args.revoke {
        let revoked = project.revoke(&args.name, wanted)?;
        output::tell(format!("revoked {}", count(revoked, "added grant")));
        exit = if revoked > 0 { Exit::YES } else { Exit::NO };
    }
    let grants: Vec<_> = args.grants.into_iter().map(|grant| Grant { expires, ..grant }).collect();
    let held = if grants.is_empty() {
        project.holdings(Some(&args.name))
    } else {
        project.grant(&args.name, &grants)
    }?;
    if args.json {
        output::print_json(&held)?;
    } else if !grants.is_empty() {
        grants.iter().for_each(|grant| {
            output::tell(format!("{} gains {}", held.workspace, governed::grant(grant)))
        });
    } else if args.revoke.is_none() {
        let left = held.grants.iter().map(governed::grant);
        let left = left.chain(held.goal_budgets.iter().map(|it| format!("{it}, by the goal")));
        let spent = held.spent.iter().map(|(account, it)| ("spent", format!("{account}:{it}")));
        governed::write_fields(&mut io::stdout(), left.map(|it| ("left", it)).chain(spent))?;
    }
    Ok(exit)
}
