use std::{ffi::OsString, io, time::Duration};

use serde_json::json;
use world_core::{Raw, duration, prose::count, size};
use world_kernel::{Grant, Policy, Ran, RunRequest};
use world_sandbox::{End, Prepared, Stop, driver::Image, net::Publish};

use super::{project, sandbox_flags::SandboxFlags};
use crate::{
    output::{self, Exit},
    render::summary,
};

/// Run a command in a sandbox, on a fork of the project
///
/// The real folder is untouched until `world apply`. The exit status is the command's own, or 124 for
/// a timeout, 125 if World itself failed, and 126 or 127 if the command could not be executed or found.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  world run -- sh -c 'sed -i s/foo/bar/ src/*.c && make check'")]
pub struct Args {
    /// Continue this workspace, or join it if it is live; it is made if there is none
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<String>,
    /// Let the host's loopback reach this port inside
    #[arg(long, value_name = "[HOST_PORT:]N", value_delimiter = ',')]
    publish: Vec<Publish>,
    /// Run in a container of this Docker image, given as NAME@sha256:… or by its id
    #[arg(long, value_parser = Image::parse_reference)]
    image: Option<String>,
    #[command(flatten)]
    sandbox: SandboxFlags,
    /// What World's tools may do inside, in place of the defaults
    #[arg(long, value_name = "EFFECT=SCOPE:BUDGET")]
    grant: Vec<Grant>,
    /// Give `claude` and `codex` nothing that another command would not get
    #[arg(long)]
    no_profile: bool,
    /// Print no summary
    #[arg(short, long)]
    quiet: bool,
    /// Print the summary as JSON, on the last line of stderr
    #[arg(long)]
    json: bool,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let prepared = Prepared::launch()?;
    let program = Raw::new(&args.command[0]);
    let project = project::open()?;
    let (policy, env) = args.sandbox.resolve(&project.location);
    let policy =
        Policy { publish: args.publish.into_iter().collect(), image: args.image, ..policy };
    let argv = args.command.into_iter().map(Raw).collect();
    let ran = project.run(
        prepared,
        &RunRequest {
            workspace: args.workspace,
            argv,
            env,
            grants: args.grant,
            policy,
            use_profile: !args.no_profile,
        },
    )?;
    if args.json {
        let report = json!({
            "workspace": ran.workspace.as_ref().map(|workspace| &workspace.name),
            "entry": ran.entry,
            "exit_status": ran.outcome.exit_status(),
            "outcome": ran.outcome,
            "enforced": ran.enforced,
            "changes": ran.changes,
            "unreached": ran.unreached,
        });
        output::json_line(io::stderr(), &report)?;
    } else {
        summary::tell_attempts(&ran.unreached, "");
        explain_end(&ran, &program);
        if let Some(workspace) = ran.workspace.as_ref().filter(|_| !args.quiet) {
            let next = if ran.changes > 0 || workspace.written.git {
                "; see `world diff`, then `world apply` or `world discard`"
            } else {
                ""
            };
            output::tell(format!(
                "{} holds {}{next}",
                workspace.name,
                count(ran.changes, "change")
            ));
            world_kernel::words::notes::uncarried(&workspace.written).for_each(output::tell);
        }
    }
    summary::pass_on(&ran.outcome, args.json);
    Ok(Exit(ran.outcome.exit_status()))
}

fn explain_end(Ran { outcome, enforced, .. }: &Ran, program: &Raw) {
    match (&outcome.end, outcome.stopped) {
        (End::NotFound, _) => output::tell(format!(
            "`{program}` was not found in the sandbox; if it lies outside the project and PATH, add --show with its folder"
        )),
        (End::NotExecutable(cause), _) => {
            output::tell(format!("`{program}` could not be executed: {cause}"))
        }
        (_, Some(Stop::Timeout)) => output::tell(format!(
            "timed out after {}",
            duration::format(Duration::from_millis(enforced.time_ms.max))
        )),
        (_, Some(Stop::Memory)) => output::tell(format!(
            "ended for passing the memory limit of {}",
            size::format(enforced.memory_bytes.max)
        )),
        (_, Some(Stop::Disk)) => output::tell(format!(
            "ended for passing the disk limit of {}",
            size::format(enforced.disk_bytes.max)
        )),
        (_, Some(Stop::Processes)) => {
            output::tell(format!("ended at the limit of {} processes", enforced.processes.max))
        }
        (_, Some(Stop::Cancelled) | None) => {}
    }
}
