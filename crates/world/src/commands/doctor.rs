use std::io::{self, Write};

use anstyle::AnsiColor;
use serde::Serialize;
use serde_json::json;
use world_core::escape;
use world_kernel::Location;
use world_sandbox::{Error, Step, probe};

use crate::output::{self, Exit, Palette};

/// Try each kernel feature that the sandbox needs, and say how to mend what fails
#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Check {
    step: Step,
    required: bool,
    result: Verdict,
    cause: Option<String>,
    fix: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Failed,
    NotReached,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (sandbox, memory) = Location::with_scratch(|scratch| {
        (probe::try_sandbox(scratch), probe::try_memory_limit(scratch))
    })?;
    let required =
        probe::required_steps().into_iter().map(|step| check(step, true, sandbox.as_ref().err()));
    let checks: Vec<_> =
        required.chain([check(Step::MemoryLimit, false, memory.as_ref().err())]).collect();
    let mut out = io::stdout().lock();
    let host = probe::Host::probe();
    if args.json {
        output::json_line(
            out,
            &json!({"ready": sandbox.is_ok(), "checks": checks, "enforced": sandbox.as_ref().ok(), "host": host, "fingerprint": host.fingerprint()}),
        )?;
    } else {
        for check in &checks {
            let (word, color) = match check.result {
                Verdict::Ok => ("ok", AnsiColor::Green),
                Verdict::Failed if check.required => ("FAILED", AnsiColor::Red),
                Verdict::Failed => ("missing", AnsiColor::Yellow),
                Verdict::NotReached => ("not reached", AnsiColor::BrightBlack),
            };
            let style = Palette::of(&out).pick(color.on_default());
            let cause =
                check.cause.as_ref().map_or_default(|cause| format!(": {}", escape::text(cause)));
            writeln!(out, "{style}{word:11}{style:#} {}{cause}", check.step.action())?;
        }
        for fix in checks.iter().filter_map(|check| check.fix.as_ref()) {
            writeln!(out, "\n{fix}")?;
        }
        if sandbox.as_ref().is_ok_and(|enforced| !enforced.system_sockets_closed) {
            writeln!(
                out,
                "\nThis kernel's Landlock cannot close a socket that lies in a system folder such as /opt."
            )?;
        }
        writeln!(
            out,
            "\n{}",
            if sandbox.is_ok() {
                "World can run sandboxes here."
            } else {
                "World runs nothing until that is mended."
            }
        )?;
    }
    Ok(if sandbox.is_ok() { Exit::YES } else { Exit::NO })
}

fn check(step: Step, required: bool, failure: Option<&Error>) -> Check {
    let failed = failure.filter(|failure| failure.step == step);
    let result = match failure {
        _ if failed.is_some() => Verdict::Failed,
        Some(failure) if failure.step < step => Verdict::NotReached,
        _ => Verdict::Ok,
    };
    Check {
        step,
        required,
        result,
        cause: failed.map(|failure| failure.cause.clone()),
        fix: failed.and_then(|_| probe::remedy(step)),
    }
}
