use std::{env, ffi::OsString, io, os::unix::ffi::OsStrExt, path::PathBuf, time::Duration};

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::json;
use world_core::{Raw, duration, size};
use world_kernel::{CredentialRule, Policy, Ran, RunRequest};
use world_sandbox::{
    End, Limits, Prepared, Stop,
    net::{HostRule, PRESETS, Publish, parse_port},
};

use super::project;
use crate::{
    output::{self, Exit},
    render::{count, summary},
};

const FAILED: Exit = Exit(125);
const ATTEMPTS_SHOWN_MAX: usize = 10;

/// Named, so that clap takes it for one value.
type HostRules = Vec<HostRule>;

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
    /// Let it reach a host, such as `example.com`, `*.example.com` or `db.example.com:5432`, or those of a preset
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = HostRule::parse_all, long_help = allow_net_help())]
    allow_net: Vec<HostRules>,
    /// Let it reach this port on the host's loopback
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_port)]
    allow_port: Vec<u16>,
    /// Let the host's loopback reach this port inside
    #[arg(long, value_name = "[HOST_PORT:]N", value_delimiter = ',')]
    publish: Vec<Publish>,
    /// Give it a placeholder in this variable, and send the real value to this host alone
    #[arg(long, value_name = "NAME=HOST")]
    credential: Vec<CredentialRule>,
    /// Hide a path, or those that match a pattern as in .gitignore
    #[arg(long, value_name = "PATH", value_parser = Policy::parse_hidden)]
    hide: Vec<String>,
    /// Show a file or folder of the host, copy-on-write
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,
    /// Give `claude` and `codex` nothing that another command would not get
    #[arg(long)]
    no_profile: bool,
    /// End the command after this long [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Limit its memory; this needs a cgroup, or --monitor [default: 3/4 of the host's]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// Accept a watchdog for --memory where no cgroup can enforce it
    #[arg(long, requires = "memory")]
    monitor: bool,
    /// Limit its processes and threads [default: 8192]
    #[arg(long, value_name = "N", value_parser = Policy::parse_processes)]
    processes: Option<u64>,
    /// End it once the workspace takes this much disk [default: when the disk is nearly full]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    disk: Option<u64>,
    /// Pass a variable in, or set one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(Raw, Raw)>,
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
    Ok(run_and_report(args).unwrap_or_else(|error| {
        output::report(&error);
        FAILED
    }))
}

fn run_and_report(args: Args) -> anyhow::Result<Exit> {
    let prepared = Prepared::launch()?;
    let limits = Limits {
        time: args.timeout,
        memory_bytes: args.memory,
        processes: args.processes,
        disk_bytes: args.disk,
        accept_monitored: args.monitor,
    };
    let program = Raw::new(&args.command[0]);
    let project = project::open()?;
    let policy = Policy {
        allow_net: args
            .allow_net
            .into_iter()
            .flatten()
            .chain(args.allow_port.into_iter().map(HostRule::loopback))
            .collect(),
        publish: args.publish.into_iter().collect(),
        credentials: args.credential.into_iter().collect(),
        env: Default::default(),
        hide: args
            .hide
            .into_iter()
            .map(|pattern| project.location.pattern_from_cwd(pattern))
            .collect(),
        show: args
            .show
            .iter()
            .map(|path| {
                Raw::new(if path.starts_with("~") {
                    path.clone()
                } else {
                    project.location.cwd.join(path)
                })
            })
            .collect(),
        limits,
    };
    let argv = args.command.into_iter().map(Raw).collect();
    let ran = project.run(
        prepared,
        &RunRequest {
            workspace: args.workspace,
            argv,
            env: args.env,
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
        ran.unreached
            .iter()
            .take(ATTEMPTS_SHOWN_MAX)
            .map(summary::describe_attempt)
            .for_each(output::tell);
        if ran.unreached.len() > ATTEMPTS_SHOWN_MAX {
            output::tell("`world log` lists the other attempts");
        }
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
            summary::tell_uncarried(&workspace.written, &workspace.written.withheld);
        }
    }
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

fn allow_net_help() -> String {
    let presets: Vec<_> = PRESETS.iter().map(|(name, _)| *name).collect();
    format!(
        "Let it reach a host, such as `example.com`, `*.example.com` or `db.example.com:5432`\n\nWithout a port, 80 and 443 are meant. Presets: {}.",
        presets.join(", ")
    )
}

fn variable(text: OsString) -> Result<(Raw, Raw), &'static str> {
    let mut parts =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(std::ffi::OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("a variable needs a name")?;
    let value = parts
        .next()
        .map(OsString::from)
        .or_else(|| env::var_os(name))
        .ok_or("no such variable is set")?;
    Ok((Raw::new(name), Raw(value)))
}
