use std::{process, time::SystemTime};

use world_core::Digest;

use super::{agent::Agent, sandbox_flags::SandboxFlags};
use crate::output::Exit;

/// Offer World's tools to an agent, over MCP on standard input and output
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  claude mcp add world -- world mcp\n  world mcp -w fix --grant Workspace.Read=worktree:unlimited --grant 'Workspace.Write=src/**:50'"
)]
pub struct Args {
    #[command(flatten)]
    pub agent: Agent,
    #[command(flatten)]
    pub sandbox: SandboxFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let door = args.agent.connect(Some(args.sandbox), false)?;
    let unique = || {
        format!(
            "mcp-{}",
            &Digest::of(format!("{:?} {}", SystemTime::now(), process::id())).hex()[..6]
        )
    };
    let served =
        world_server::serve_mcp_on_stdio(door.clone(), args.agent.name.unwrap_or_else(unique));
    door.close()?;
    Ok(served.map(|()| Exit::YES)?)
}
