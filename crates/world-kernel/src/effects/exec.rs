//! Commands and their jobs. Each is a run like any other, in the sandbox that the session holds.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::{Raw, escape};
use world_sandbox::{End, net::Attempt};

use super::{
    Act, Payload, Step,
    output::{Wanted, describe},
    paths::{LastLink, missing},
};
use crate::{
    Error, Result,
    broker::{
        Context, Grant, Job, JobOrder,
        effect::{CONNECT, EXEC},
        grant::Target,
        ledger::Need,
        reply::grant_command,
    },
    event::RunEnd,
    history,
    run::Tape,
};

const TIMEOUT_DEFAULT: u64 = 1800;
const WAIT_DEFAULT: u64 = 30;
/// Clients give a call up after 60 s.
const WAIT_MAX: u64 = 45;
/// The kernel's limit on one argument.
const COMMAND_BYTES_MAX: usize = (128 << 10) - 1;
const LISTED_MAX: usize = 5;

/// Models write for bash. Where there is none, `sh` takes the line.
pub fn shell(line: &str) -> Vec<Raw> {
    static HAS_BASH: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::path::Path::new("/bin/bash").exists());
    [if *HAS_BASH { "/bin/bash" } else { "/bin/sh" }, "-c", line].map(Raw::new).into()
}

pub fn exec(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        command: String,
        #[serde(default)]
        args: Vec<String>,
        #[serde(default)]
        cwd: Raw,
        timeout: Option<u64>,
        wait: Option<u64>,
        max_bytes: Option<usize>,
    }
    let Request { command, args, cwd, timeout, wait, max_bytes } = payload.parse()?;
    let line =
        args.iter().fold(command, |line, word| format!("{line} {}", escape::shell_word(word)));
    check_line(&line)?;
    let cwd = cx.resolve(cwd, LastLink::Follow)?;
    let hosts = cx
        .ledger()?
        .hosts()
        .into_iter()
        .map(|host| Need { effect: CONNECT, target: Target::Scope(host.scope) });
    let needs = [Need { effect: EXEC, target: Target::whole() }].into_iter().chain(hosts).collect();
    let run = move |cx: &mut Context| {
        if !cx.status(&cwd)?.ok_or_else(|| missing(&cwd))?.is_folder() {
            return Err(Error::refused(format!("{} is not a folder", Raw::new(cwd)), ""));
        }
        let order = JobOrder {
            argv: shell(&line),
            cwd: Raw::new(cx.project.location.root.join(cwd).components().as_path()),
            timeout: time_allowed(cx, timeout),
            hosts: Grant::hosts(&cx.grants),
            revocable: cx.revocable.clone(),
            by: Some(cx.origin()),
            check: None,
        };
        let site = &cx.bench.site;
        site.known.exchange_fingerprints(
            &site.layers.folder,
            [line.as_bytes()].into_iter().filter(|_| cx.call.masked),
        )?;
        let lock = cx.take_lock()?;
        let job = cx.bench.start(cx.project, lock, order)?;
        if job.wait(cx.patience(patience(wait)), cx.cancel).is_none() && cx.cancel.is_cancelled() {
            end(&job);
        }
        report(cx, job.id, Some(job), &Wanted::ends(max_bytes))
    };
    Ok(Step { needs, act: Act::Run(Box::new(run)) })
}

/// What is asked of a job, in a workspace or in a target.
#[derive(Deserialize)]
pub(super) struct Inquiry {
    #[serde(default)]
    pub kill: bool,
    pub wait: Option<u64>,
    #[serde(flatten)]
    pub output: Wanted,
}

pub fn job(_: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        id: u64,
        #[serde(flatten)]
        inquiry: Inquiry,
    }
    let Request { id, inquiry: Inquiry { kill, wait, output } } = payload.parse()?;
    Step::new(
        EXEC,
        Target::whole(),
        Act::read(move |cx| {
            cx.unlock();
            let job = cx.bench.jobs().into_iter().find(|job| job.id == id);
            match &job {
                Some(job) if kill => end(job),
                Some(job) => drop(job.wait(Some(patience(wait)), cx.cancel)),
                None => {}
            }
            let answer = report(cx, id, job, &output)?;
            // It may tell of an end that is not on disk yet.
            cx.project.store.sync()?;
            Ok(answer)
        }),
    )
}

/// No command outlives a grant that it runs under.
pub(super) fn time_allowed(cx: &Context, seconds: Option<u64>) -> Option<Duration> {
    let left = Grant::time_left(&cx.grants).into_iter();
    left.chain([Duration::from_secs(seconds.unwrap_or(TIMEOUT_DEFAULT))]).min()
}

pub(super) fn check_line(line: &str) -> Result<()> {
    if line.len() > COMMAND_BYTES_MAX || line.contains('\0') {
        return Err(Error::refused(
            "a command takes less than 128 KiB, and no zero byte",
            "Write it to a file.",
        ));
    }
    Ok(())
}

pub(super) fn patience(asked: Option<u64>) -> Duration {
    Duration::from_secs(asked.unwrap_or(WAIT_DEFAULT).min(WAIT_MAX))
}

fn end(job: &Job) {
    job.kill();
    job.wait(None, &Default::default());
}

/// From the job if this session still has it, and otherwise from the log.
pub(super) fn report(
    cx: &Context,
    id: u64,
    job: Option<Arc<Job>>,
    wanted: &Wanted,
) -> Result<Value> {
    let store = &cx.project.store;
    let unreached =
        job.as_ref().and_then(|job| job.wait(Some(Duration::ZERO), cx.cancel)).transpose();
    let unreached = unreached.map_err(std::io::Error::other)?;
    let is_running = job.is_some() && unreached.is_none();
    let ended = history::run_end(store, id)?
        .filter(|(_, end)| end.workspace == cx.call.workspace && !is_running);
    let (mut answer, tapes) = match (job, &ended) {
        (Some(job), None) => (json!({"status": "running"}), job.tapes.clone()),
        (Some(job), Some((_, end))) => (summary(cx, end)?, job.tapes.clone()),
        (None, Some((_, end))) => {
            let load = |output: &Option<_>| Tape::load(store, output.as_ref());
            (summary(cx, end)?, [load(&end.stdout)?, load(&end.stderr)?])
        }
        (None, None) => {
            return Err(Error::refused(
                format!(
                    "there is no job {id} that has ended in this workspace, or that runs in this session"
                ),
                "",
            ));
        }
    };
    answer["job"] = id.into();
    describe(&mut answer, &tapes, wanted);
    let unreached = unreached.unwrap_or_default();
    if !unreached.is_empty() {
        answer["network"] = unreached
            .iter()
            .take(LISTED_MAX)
            .map(|attempt| explain(&cx.call.name, attempt))
            .collect();
    }
    Ok(answer)
}

fn summary(cx: &Context, end: &RunEnd) -> Result<Value> {
    let Some(outcome) = &end.outcome else {
        return Ok(json!({"ok": false, "status": "indeterminate", "gaps": end.gaps}));
    };
    let status = outcome.exit_status();
    let mut answer = json!({"exit_code": status, "ok": status == 0, "duration_ms": outcome.usage.wall_us / 1000});
    answer["timed_out"] = (outcome.stopped == Some(world_sandbox::Stop::Timeout)).into();
    if let Some(stop) = outcome.stopped {
        answer["stopped"] = json!(stop);
    }
    if let End::NotExecutable(cause) = &outcome.end {
        answer["refused"] = cause.clone().into();
    }
    if let Some(files) = end.files.as_ref().filter(|files| files.changed > 0) {
        answer["files_changed"] = files.changed.into();
        answer["first_changed"] =
            files.changes.iter().take(LISTED_MAX).map(|change| json!(change.path)).collect();
        let workspace = cx.workspace()?;
        if let Err(breach @ Error::Denied(_)) = cx.project.check_protected(&workspace) {
            answer["warning"] =
                format!("{breach}. It cannot be applied until that is taken back.").into();
        }
    }
    Ok(answer)
}

fn explain(workspace: &str, Attempt { host, port, reason, flag, failure, .. }: &Attempt) -> Value {
    let mut told = json!({"host": host, "port": port, "why": failure.as_ref().unwrap_or(reason)});
    let rule =
        flag.as_deref().and_then(|flag| flag.split_once(' ')).map(|(name, value)| match name {
            "--allow-port" => format!("localhost:{value}"),
            _ => value.trim_matches('\'').into(),
        });
    if let Some(grant) = rule.map(|rule| Grant::new(CONNECT, &rule, None).to_string()) {
        told["remedy"] = grant_command(workspace, std::slice::from_ref(&grant)).into();
        told["missing"] = json!([grant]);
    }
    told
}
