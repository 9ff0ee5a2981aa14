//! An agent's targets: those that stand beside its workspace. It chooses a template, and never a driver,
//! a host or a limit of its own.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::{Digest, Raw};

use super::{
    Act, Payload, Step,
    exec::{SHOWN_DEFAULT, check_line, patience, time_allowed},
    output::{Excerpt, Page, describe},
    paths::LastLink,
};
use crate::{
    Error, Output, Result,
    broker::{
        Context,
        effect::{READ, TARGET_BORROW, TARGET_EXEC, TARGET_MANAGE, WRITE},
        grant::Target as Scope,
        ledger::Need,
    },
    run::{Recorder, Tape},
    target::{
        CommandRequest, Creation, Cursor, Direction, Files, Handle, Input, Progress, Run, Target,
        Template, Transfer, parse_name, parse_path,
    },
};

/// For each workspace, so that one agent cannot take the project's whole share.
const TARGETS_MAX: usize = 16;
const LISTED_MAX: usize = 50;
const WATCHED_BYTES_MAX: usize = 16 << 10;

#[derive(Deserialize)]
struct Which {
    name: String,
    generation: Option<u64>,
    revision: Option<u64>,
}

pub fn create(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        name: String,
        template: Option<String>,
        #[serde(default)]
        inputs: Vec<String>,
    }
    let Request { name, template, inputs } = payload.parse()?;
    let inputs = inputs
        .iter()
        .map(|input| input.parse().map_err(refused))
        .collect::<Result<Vec<Input>>>()?;
    let mut needs = vec![Need { effect: TARGET_MANAGE, target: Scope::whole() }];
    for input in &inputs {
        needs.push(to_read(cx, &input.path)?);
    }
    let act = outside(move |cx| {
        if own_targets(cx)?.len() >= TARGETS_MAX {
            return Err(Error::refused(
                format!("this workspace has {TARGETS_MAX} targets"),
                "Destroy one.",
            ));
        }
        let (workspace, settings) =
            (Some(cx.workspace()?.name), Template { inputs, ..Template::default() });
        Ok(Target::brief(&cx.project.create_target(Creation {
            name,
            workspace,
            template,
            settings,
        })?))
    });
    Ok(Step { needs, act })
}

pub fn manage(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(flatten)]
        which: Which,
        action: String,
        path: Option<Raw>,
        role: Option<String>,
        capture: Option<String>,
        wait: Option<bool>,
    }
    let Request { which, action, path, role, capture, wait } = payload.parse()?;
    on_target(cx, TARGET_MANAGE, which, outside, move |cx, handle, target| {
        let (project, lacking) =
            (cx.project, |what| Error::refused(format!("`{action}` needs `{what}`"), ""));
        if target.quarantine.is_some() && ["stop", "reset", "destroy"].contains(&&*action) {
            return Err(Error::refused(
                format!("{} is quarantined, and only its owner may end that", target.name),
                "",
            ));
        }
        Ok(match &*action {
            "stop" => sealed(cx, project.stop_target(handle)?)?,
            "destroy" => sealed(cx, project.destroy_target(handle)?)?,
            "reset" => Target::brief(&project.reset_target(handle)?),
            "renew" => Target::brief(&project.renew_target(handle, None)?),
            "quarantine" => Target::brief(
                &project
                    .quarantine_target(handle, &format!("the agent {} asked", cx.call.by.agent))?,
            ),
            "export" => {
                let path = parse_path(&path.ok_or_else(|| lacking("path"))?).map_err(refused)?;
                let role = parse_name(role.as_deref().unwrap_or("output")).map_err(refused)?;
                listed(&project.export_from_target(handle, &path, &role)?)
            }
            "capture" => {
                let captured = project.capture_in_target(
                    handle,
                    &capture.ok_or_else(|| lacking("capture"))?,
                    wait.unwrap_or(true),
                )?;
                let mut answer = json!({"ok": captured.failure.is_none(), "job": captured.entry, "failure": captured.failure});
                captured
                    .streams
                    .map(|streams| add_output(cx, &mut answer, &streams, Excerpt::Ends, None))
                    .transpose()?;
                answer
            }
            _ => return Err(refused(format!("`{}` is not an action", Raw::new(&action)))),
        })
    })
}

pub fn show(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        name: Option<String>,
        after: Option<String>,
    }
    let Request { name, after } = payload.parse()?;
    let Some(name) = name else {
        let list = |cx: &mut Context| {
            Ok(
                json!({"targets": Vec::from_iter(own_targets(cx)?.iter().map(Target::brief)), "templates": cx.project.target_templates()?}),
            )
        };
        return Step::new(TARGET_MANAGE, Scope::whole(), looking(list));
    };
    let after = after.map(|after| after.parse::<Cursor>().map_err(refused)).transpose()?;
    on_target(
        cx,
        TARGET_MANAGE,
        Which { name, generation: None, revision: None },
        looking,
        move |cx, handle, _| {
            let standing = cx.project.standing(handle)?;
            let (mut answer, last) = (Target::brief(&standing.target), standing.runs.last());
            answer["run"] = last.map_or(Value::Null, run_brief);
            answer["load"] = json!(standing.survey.map(|survey| survey.load));
            // A cursor must not lead to an earlier target of the same name.
            let first = after.map_or(last.map_or(u64::MAX, |run| run.id), |after| {
                after.entry.max(standing.target.created)
            });
            let (mut seen, mut room) = (Vec::new(), WATCHED_BYTES_MAX);
            for index in first..cx.project.store.log_size()? {
                let is_wanted = |it: &crate::target::Watched| {
                    Some(it.cursor) > after
                        && it.line["target"] == handle.name
                        && it.line["found"] != false
                        && it.line["signal"] != "output"
                        && ["observation", "net.attempt"]
                            .iter()
                            .any(|kind| it.line["kind"] == *kind)
                };
                for mut line in
                    cx.project.watched(index)?.into_iter().filter(is_wanted).map(|it| it.line)
                {
                    if room == 0 {
                        answer["more"] = true.into();
                        break;
                    }
                    answer["cursor"] = line["cursor"].take();
                    line.as_object_mut().into_iter().for_each(|fields| {
                        fields.retain(|key, _| {
                            !["cursor", "target", "run", "kind", "time_us"].contains(&&**key)
                        })
                    });
                    room = room.saturating_sub(line.to_string().len());
                    seen.push(line);
                }
                if answer["more"] == true {
                    break;
                }
            }
            answer["seen"] = seen.into();
            Ok(answer)
        },
    )
}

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
        let job = cx
            .project
            .detach_in_target(handle, &CommandRequest { argv, env: Vec::new(), cwd, timeout })?;
        let mut progress =
            cx.project.await_in_target(&handle.name, job, cx.patience(patience(wait)), || {
                cx.cancel.is_cancelled()
            })?;
        if cx.cancel.is_cancelled() {
            progress = cx.project.end_in_target(&handle.name, job)?;
        }
        report(cx, &handle.name, job, progress, Excerpt::Ends, max_bytes)
    })
}

pub fn job(cx: &Context, payload: Payload) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(flatten)]
        which: Which,
        job: u64,
        #[serde(default)]
        kill: bool,
        wait: Option<u64>,
        stream: Option<String>,
        offset: Option<u64>,
        max_bytes: Option<usize>,
    }
    let Request { which, job, kill, wait, stream, offset, max_bytes } = payload.parse()?;
    on_target(cx, TARGET_EXEC, which, looking, move |cx, handle, _| {
        let progress = match kill {
            true => cx.project.end_in_target(&handle.name, job)?,
            false => cx.project.await_in_target(&handle.name, job, Some(patience(wait)), || {
                cx.cancel.is_cancelled()
            })?,
        };
        let page =
            offset.map(|offset| Page { errors: stream.as_deref() == Some("stderr"), offset });
        report(
            cx,
            &handle.name,
            job,
            progress,
            page.map_or(Excerpt::Ends, Excerpt::Page),
            max_bytes,
        )
    })
}

pub fn push(cx: &Context, payload: Payload) -> Result<Step> {
    copy(cx, payload, Direction::Push)
}

pub fn pull(cx: &Context, payload: Payload) -> Result<Step> {
    copy(cx, payload, Direction::Pull)
}

fn copy(cx: &Context, payload: Payload, direction: Direction) -> Result<Step> {
    #[derive(Deserialize)]
    struct Request {
        #[serde(flatten)]
        which: Which,
        path: Raw,
        to: Option<Raw>,
        digest: Option<Digest>,
    }
    let Request { which, path, to, digest } = payload.parse()?;
    let (mut from, mut to) =
        (parse_path(&path).map_err(refused)?, parse_path(&to.unwrap_or(path)).map_err(refused)?);
    let need = if direction == Direction::Push {
        from = Raw::new(cx.resolve(&from, LastLink::Follow)?);
        to_read(cx, &from)?
    } else {
        to = Raw::new(cx.resolve_to_change(&to, LastLink::Keep)?);
        // What comes may be a folder.
        Need { effect: WRITE, target: Scope::Path { path: to.to_path_buf(), is_folder: true } }
    };
    let transfer = Transfer { direction, workspace: None, from, to, digest };
    let kind = if direction == Direction::Pull { changing } else { outside };
    let mut step = on_target(cx, TARGET_EXEC, which, kind, move |cx, handle, _| {
        let project = cx.project;
        project.standing(handle)?;
        // The call's own entry records what a pull changes.
        let (files, whole) = project.copy_under_lock(cx.lock()?, handle, &transfer, false)?;
        whole.map(|()| listed(&files))
    })?;
    step.needs.push(need);
    Ok(step)
}

/// A step on one of the workspace's targets. One to which its owner gave more than the policy does is the
/// owner's, and has to be lent.
fn on_target(
    cx: &Context,
    effect: &'static str,
    Which { name, generation, revision }: Which,
    kind: fn(super::Deed) -> Act,
    deed: impl FnOnce(&mut Context, &Handle, Target) -> Result<Value> + 'static,
) -> Result<Step> {
    let absent = Error::refused(
        format!("this workspace has no target named `{}`", Raw::new(&name)),
        "`target_show` lists them.",
    );
    let found = cx
        .project
        .target_named(&name)?
        .filter(|target| target.workspace == cx.call.workspace)
        .ok_or(absent)?;
    let mut needs = vec![Need { effect, target: Scope::whole() }];
    needs.extend(
        (!found.settings.widenings().is_empty())
            .then(|| Need { effect: TARGET_BORROW, target: Scope::Scope(name.clone()) }),
    );
    let handle = Handle { name, generation, revision, created: Some(found.created) };
    let act = kind(Box::new(move |cx| {
        let target = cx.project.target(&handle)?;
        deed(cx, &handle, target)
    }));
    Ok(Step { needs, act })
}

/// A supervisor needs the project's lock to seal a run, so no call may wait for one while holding it.
fn unlocked(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> super::Deed {
    Box::new(move |cx| {
        cx.unlock();
        let mut answer = deed(cx)?;
        answer["ok"] = (answer["ok"] != false).into();
        Ok(answer)
    })
}

fn outside(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Act {
    Act::Outside(unlocked(deed))
}

fn looking(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Act {
    Act::Read(unlocked(deed))
}

fn changing(deed: impl FnOnce(&mut Context) -> Result<Value> + 'static) -> Act {
    Act::Change(unlocked(deed))
}

fn to_read(cx: &Context, path: &Path) -> Result<Need> {
    let is_folder = cx.status(path)?.is_some_and(|status| status.is_folder());
    let target = if path.as_os_str().is_empty() {
        Scope::whole()
    } else {
        Scope::Path { path: path.into(), is_folder }
    };
    Ok(Need { effect: READ, target })
}

fn own_targets(cx: &Context) -> Result<Vec<Target>> {
    Ok(cx
        .project
        .targets()?
        .into_iter()
        .filter(|target| target.workspace == cx.call.workspace)
        .collect())
}

impl Target {
    /// As an agent is told of it.
    pub fn brief(&self) -> Value {
        let spec = &self.generation.spec;
        json!({
            "name": self.name,
            "state": self.state(),
            "generation": self.generation.number,
            "revision": self.revision,
            "driver": spec.driver.name(),
            "expires": self.expires,
            "captures": Vec::from_iter(spec.captures.keys().map(String::as_str).chain(["processes"])),
        })
    }
}

fn run_brief(run: &Run) -> Value {
    json!({"id": run.id, "state": run.state, "incidents": run.incidents, "gaps": run.gaps, "bundle": run.bundle})
}

/// With the first of the files that it changed.
fn sealed(cx: &Context, run: Option<Run>) -> Result<Value> {
    let Some((bundle, run)) = run.and_then(|run| Some((run.bundle?, run))) else {
        return Ok(json!({"run": null}));
    };
    let changed = cx.project.changes_in(bundle)?;
    let first = changed
        .iter()
        .take(LISTED_MAX)
        .map(|file| json!({"path": file["path"], "kind": file["kind"]}));
    Ok(
        json!({"run": run_brief(&run), "files_changed": changed.len(), "first_changed": Vec::from_iter(first)}),
    )
}

fn listed(files: &Files) -> Value {
    let first = files
        .iter()
        .take(LISTED_MAX)
        .map(|(path, file)| json!({"path": path, "digest": file.digest}));
    json!({"files": files.len(), "first": Vec::from_iter(first)})
}

fn report(
    cx: &Context,
    name: &str,
    job: u64,
    progress: Progress,
    excerpt: Excerpt,
    max_bytes: Option<usize>,
) -> Result<Value> {
    let mut answer = json!({"job": job});
    match progress {
        Progress::Running(start) => {
            answer["status"] = "running".into();
            let tapes = start.map(|bytes| Tape::of(&bytes));
            show_output(&mut answer, &tapes, excerpt, max_bytes);
        }
        Progress::Ended { outcome, streams, run } => {
            let status = outcome.as_ref().map(|outcome| outcome.exit_status());
            (answer["ok"], answer["exit_code"]) = (json!(status == Some(0)), json!(status));
            answer["status"] = json!(if outcome.is_some() { "ended" } else { "indeterminate" });
            streams
                .map(|streams| add_output(cx, &mut answer, &streams, excerpt, max_bytes))
                .transpose()?;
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

fn add_output(
    cx: &Context,
    answer: &mut Value,
    [output, errors]: &[Output; 2],
    excerpt: Excerpt,
    max_bytes: Option<usize>,
) -> Result<()> {
    let load = |stream| Recorder::load(&cx.project.store, stream).map(Tape::new);
    show_output(answer, &[load(output)?, load(errors)?], excerpt, max_bytes);
    Ok(())
}

fn show_output(answer: &mut Value, tapes: &[Tape; 2], excerpt: Excerpt, max_bytes: Option<usize>) {
    describe(answer, tapes, excerpt, max_bytes.unwrap_or(SHOWN_DEFAULT));
    for stream in ["stdout", "stderr"] {
        if let Some(more) = answer.get_mut(format!("{stream}_more")) {
            *more = json!({"tool": "target_exec", "job": more["id"], "stream": stream, "offset": more["offset"]});
        }
    }
}

fn refused(complaint: impl Into<String>) -> Error {
    Error::refused(complaint, "")
}
