//! Creating targets, managing them, and showing what they have seen.

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::Raw;

use super::{
    LISTED_MAX, Which, commands::add_output, listed, looking, on_target, outside, refused, to_read,
};
use crate::{
    Error, Result,
    broker::{Context, effect::TARGET_MANAGE, grant::Target as Scope, ledger::Need},
    effects::{Payload, Step, output::Wanted},
    target::{Creation, Cursor, Input, Run, Target, Template, parse_name, parse_path},
};

/// For each workspace, so that one agent cannot take the project's whole share.
const TARGETS_MAX: usize = 16;
const WATCHED_BYTES_MAX: usize = 16 << 10;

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
    let settings = Template { inputs, ..Template::default() };
    let spec = cx.project.compile(template.as_deref(), &settings)?;
    // With the template's own.
    for input in &spec.inputs {
        needs.extend(to_read(cx, &input.path)?);
    }
    let act = outside(move |cx| {
        if own_targets(cx)?.len() >= TARGETS_MAX {
            return Err(Error::refused(
                format!("this workspace has {TARGETS_MAX} targets"),
                "Destroy one.",
            ));
        }
        let workspace = Some(cx.workspace()?.name);
        let creation = Creation { name, workspace, template, settings };
        Ok(Target::brief(&cx.project.create_compiled(creation, spec)?))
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
                    .map(|streams| add_output(cx, &mut answer, &streams, &Wanted::ends(None)))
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

fn own_targets(cx: &Context) -> Result<Vec<Target>> {
    Ok(cx
        .project
        .targets()?
        .into_iter()
        .filter(|target| target.workspace == cx.call.workspace)
        .collect())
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
