use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use serde_json::json;
use world_core::duration;
use world_kernel::{Grant, Narrowing, Project};

use super::{agent::from_now, project};
use crate::{
    output::{self, Exit},
    render::governed,
};

/// Approve a request, once. An apply, a grant or a publication is carried out now
#[derive(clap::Args)]
pub struct Args {
    /// As `world inbox` gives it
    #[arg(value_name = "ID", required = true)]
    pub ids: Vec<u64>,
    /// Apply only this path
    #[arg(long, value_name = "PATH")]
    pub only: Vec<PathBuf>,
    /// Give this grant, which is less than was asked for
    #[arg(long, value_name = "EFFECT=SCOPE:BUDGET")]
    pub grant: Option<Grant>,
    /// Let the grant, or the standing approval, expire after this long
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse)]
    pub lease: Option<Duration>,
    /// Let this workspace apply, or publish, without asking from now on
    #[arg(long)]
    pub always: bool,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (project, mut exit) = (open_to_decide()?, Exit::YES);
    let narrowing = Narrowing {
        paths: args.only,
        grant: args.grant,
        expires: from_now(args.lease)?,
        always: args.always,
    };
    for id in args.ids {
        let decided = project.approve(id, narrowing.clone())?;
        let result =
            decided.result.clone().unwrap_or_else(|| json!({"ok": true, "status": "approved"}));
        exit = if result["ok"] == true { exit } else { Exit::NO };
        if args.json {
            output::print_json(&json!({"id": id, "result": result}))?;
            continue;
        }
        output::tell(governed::decided(&decided));
    }
    Ok(exit)
}

/// This guards against a script or an agent deciding by accident. A sandbox has no store to decide in.
pub fn open_to_decide() -> anyhow::Result<Project> {
    let project = project::open()?;
    check_terminal().map(|()| project)
}

pub fn check_terminal() -> anyhow::Result<()> {
    anyhow::ensure!(io::stdin().is_terminal(), "a request is decided by a person, at a terminal");
    Ok(())
}
