//! Commands in a target, and their output.

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::Raw;

use super::{Which, looking, on_target, outside, refused};
use crate::{
    Output, Result,
    broker::{Context, effect::TARGET_EXEC},
    effects::{
        Payload, Step,
        exec::{Inquiry, check_line, patience, time_allowed},
        output::{Wanted, describe},
    },
    run::Tape,
    target::{CommandRequest, Progress, parse_path},
};

pub fn exec(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(flatten)]
        which: Which,
        command: String,
        cwd: Option<Raw>,
        timeout: Option<u64>,
        wait: Option<u64>,
        max_bytes: Option<usize>,
    }
    let Request { which, command, cwd, timeout, wait, max_bytes } = payload.parse()?;
    check_line(&command)?;
    let cwd = cwd.map(|cwd| parse_path(&cwd).map_err(refused)).transpose()?.unwrap_or_default();
    on_target(cx, TARGET_EXEC, which, outside, move |cx, handle, _| {
        let timeout = time_allowed(cx, timeout);
        // An image may have no bash.
        let argv = ["/bin/sh", "-c", &command].map(Raw::new).into();
        let job = cx.project.detach_in_target(
            handle,
            &CommandRequest {
                argv,
                env: Vec::new(),
                cwd,
                timeout,
                revocable: cx.revocable.clone(),
            },
        )?;
        let mut progress =
            cx.project.await_in_target(&handle.name, job, cx.patience(patience(wait)), || {
                cx.cancel.is_cancelled()
            })?;
        if cx.cancel.is_cancelled() {
            progress = cx.project.end_in_target(&handle.name, job)?;
        }
        report(cx, &handle.name, job, progress, &Wanted::ends(max_bytes))
    })
}

pub fn job(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(flatten)]
        which: Which,
        job: u64,
        #[serde(flatten)]
        inquiry: Inquiry,
    }
    let Request { which, job, inquiry: Inquiry { kill, wait, output } } = payload.parse()?;
    on_target(cx, TARGET_EXEC, which, looking, move |cx, handle, _| {
        let progress = match kill {
            true => cx.project.end_in_target(&handle.name, job)?,
            false => cx.project.await_in_target(&handle.name, job, Some(patience(wait)), || {
                cx.cancel.is_cancelled()
            })?,
        };

        report(cx, &handle.name, job, progress, &output)
    })
}

fn report(
    cx: &Context,
    name: &str,
    job: u64,
    progress: Progress,
    wanted: &Wanted,
) -> Result<Value> {
    let mut answer = json!({"job": job});
    match progress {
        Progress::Running(start) => {
            answer["status"] = "running".into();
            let tapes = start.map(|bytes| Tape::of(&bytes));
            show_output(&mut answer, &tapes, wanted);
        }
        Progress::Ended { outcome, streams, run } => {
            let status = outcome.as_ref().map(|outcome| outcome.exit_status());
            (answer["ok"], answer["exit_code"]) = (json!(status == Some(0)), json!(status));
            answer["status"] = json!(if outcome.is_some() { "ended" } else { "indeterminate" });
            streams.map(|streams| add_output(cx, &mut answer, &streams, wanted)).transpose()?;
            let own = run.incidents.iter().filter(|logged| {
                logged.incident.is_fatal() || logged.incident.evidence.contains(&job)
            });
            (answer["incidents"], answer["run"]) = (json!(Vec::from_iter(own)), json!(run.state));
        }
    }
    answer["generation"] =
        json!(cx.project.target_named(name)?.map(|target| target.generation.number));
    Ok(answer)
}

pub(super) fn add_output(
    cx: &Context,
    answer: &mut Value,
    [output, errors]: &[Output; 2],
    wanted: &Wanted,
) -> Result<()> {
    let load = |stream| Tape::load(&cx.project.store, Some(stream));
    show_output(answer, &[load(output)?, load(errors)?], wanted);
    Ok(())
}

fn show_output(answer: &mut Value, tapes: &[Tape; 2], wanted: &Wanted) {
    describe(answer, tapes, wanted);
    for stream in ["stdout", "stderr"] {
        if let Some(more) = answer.get_mut(format!("{stream}_more")) {
            *more = json!({"tool": "target_exec", "job": more["id"], "stream": stream, "offset": more["offset"]});
        }
    }
}
