use std::{ffi::OsString, io, time::Duration};

use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::json;
use world_core::Raw;
use world_kernel::target::{CommandRan, CommandRequest, EndedBy, parse_span};
use world_sandbox::{End, driver::Chosen};

use super::{Which, files::path};
use crate::{
    commands::{project, sandbox_flags::variable},
    output::{self, Exit},
    render::summary,
};

const TIMED_OUT: Exit = Exit(124);

/// An image may have no bash.
const SHELL: &str = "command -v bash >/dev/null && exec bash; exec sh";

/// Run a command in a target. The first starts its run
///
/// All that the command starts ends with it. The exit status is its own, or 124 for a timeout or the
/// end of the lease, 125 if World itself failed, and 126 or 127 if it could not be executed or found.
#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    how: How,
    /// Leave it running in the background, and print the index of its entry
    #[arg(short, long)]
    detach: bool,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Open a shell in a target, on a terminal of its own
#[derive(clap::Args)]
pub struct Shell {
    #[command(flatten)]
    how: How,
}

/// Run adb in an Android target, where it finds that one device and the target's files
#[derive(clap::Args)]
pub struct Adb {
    #[command(flatten)]
    how: How,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
struct How {
    #[command(flatten)]
    which: Which,
    /// Start in this folder of the target
    #[arg(long, value_name = "PATH", value_parser = path())]
    cwd: Option<Raw>,
    /// Pass a variable in, or set one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(Raw, Raw)>,
    /// End the command after this long, if that is sooner than the target's own limit
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    timeout: Option<Duration>,
    /// Print a summary as JSON, on the last line of stderr
    #[arg(long)]
    json: bool,
}

pub fn exec(args: Exec) -> Exit {
    output::passing_on(run(args.how, args.command.into_iter().map(Raw).collect(), args.detach))
}

pub fn shell(args: Shell) -> Exit {
    output::passing_on(run(args.how, ["/bin/sh", "-c", SHELL].map(Raw::new).into(), false))
}

pub fn adb(args: Adb) -> Exit {
    let argv = ["adb".into()].into_iter().chain(args.arguments).map(Raw).collect();
    let has_device = |how: &How| {
        let target = project::open()?.target(&how.which.handle())?;
        anyhow::ensure!(
            matches!(target.generation.spec.driver, Chosen::Android(_)),
            "{} has no Android device",
            target.name
        );
        Ok(())
    };
    output::passing_on(has_device(&args.how).and_then(|()| run(args.how, argv, false)))
}

fn run(how: How, argv: Vec<Raw>, detach: bool) -> anyhow::Result<Exit> {
    let (project, handle, program) = (project::open()?, how.which.handle(), argv[0].clone());
    let request = CommandRequest {
        revocable: Default::default(),
        argv,
        env: how.env,
        cwd: how.cwd.unwrap_or_default(),
        timeout: how.timeout,
    };
    if detach {
        let entry = project.detach_in_target(&handle, &request)?;
        output::print_json(&if how.json { json!({"entry": entry}) } else { json!(entry) })?;
        return Ok(Exit::YES);
    }
    let ran = project.carry_out_in_target(project.begin_in_target(&handle, &request)?, true)?;
    let exit = if ran.run_ended_by == Some(EndedBy::Expiry) {
        TIMED_OUT
    } else {
        Exit(ran.outcome.exit_status())
    };
    if how.json {
        let CommandRan {
            target, entry, outcome, enforced, unreached, incident, run_ended_by, ..
        } = &ran;
        let report = json!({
            "target": target.name,
            "generation": target.generation.number,
            "run": target.run,
            "entry": entry,
            "exit_status": exit.0,
            "outcome": outcome,
            "enforced": enforced,
            "unreached": unreached,
            "incident": incident,
            "run_ended_by": run_ended_by,
        });
        output::json_line(io::stderr(), &report)?;
    } else {
        explain(&ran, &program);
    }
    summary::pass_on(&ran.outcome, how.json);
    Ok(exit)
}

fn explain(ran: &CommandRan, program: &Raw) {
    let name = &ran.target.name;
    summary::tell_attempts(&ran.unreached, " when the target is created");
    match &ran.outcome.end {
        End::NotFound => output::tell(format!(
            "`{program}` was not found in {name}; it has only its inputs and what was pushed"
        )),
        End::NotExecutable(cause) => {
            output::tell(format!("`{program}` could not be executed: {cause}"))
        }
        End::Exited(_) | End::Signaled(_) => {}
    }
    if let Some(incident) = &ran.incident {
        output::tell(format!("{} incident in {name}: {}", incident.class.name(), incident.cause));
    }
    if let Some(by) = ran.run_ended_by {
        output::tell(format!(
            "the run of {name} is sealed: {}",
            crate::render::target::ended_by(by)
        ));
    }
}
