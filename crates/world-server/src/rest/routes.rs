//! Every route, with what it takes and gives.

use std::{
    io::BufWriter,
    path::PathBuf,
    time::{Duration, Instant},
};

use axum::{
    Json,
    body::Bytes,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use schemars::SchemaGenerator as Schemas;
use serde_json::json;
use world_core::Raw;
use world_kernel::{Cancel, Decision, Door, Narrowing, Request, words::notes};

use super::{
    Answer, Asked, DEADLINE_HEADER, KEY_HEADER, Kind, Parameter, REVISION_HEADER, Route, ok,
    shapes::*,
};
use crate::{
    blocking::Sink,
    failure::{Class, Failure},
};

const PAGE_DEFAULT: usize = 100;
const KEEP_ALIVE: Duration = Duration::from_secs(15);

const fn parameter(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, about, kind }
}

const FROM: Parameter = parameter("from", Kind::Count, "The first entry's index");
const NAME: Parameter = parameter("name", Kind::Text, "The workspace");
const DIGEST: Parameter = parameter("digest", Kind::Digest, "As an entry or a tree gives it");
const ID: Parameter = parameter("id", Kind::Count, "The request");
const WORKSPACE: Parameter =
    parameter("World-Workspace", Kind::Text, "The workspace to act in, for the owner's token");
const REVISION: Parameter =
    parameter(REVISION_HEADER, Kind::Count, "Do nothing unless the workspace is at this revision");

const fn get(
    path: &'static str,
    summary: &'static str,
    parameters: &'static [Parameter],
    answer: Answer,
) -> Route {
    Route { method: "get", path, summary, parameters, body: None, answer }
}

const fn post(
    path: &'static str,
    summary: &'static str,
    parameters: &'static [Parameter],
    body: Option<super::Describe>,
    answer: Answer,
) -> Route {
    Route { method: "post", path, summary, parameters, body, answer }
}

pub const ALL: &[Route] = &[
    get(
        "/v1/head",
        "The log's length and root",
        &[],
        Answer::Brief(Schemas::subschema_for::<Head>, |asked| ok(asked.caller.head()?)),
    ),
    get(
        "/v1/log",
        "A page of the entries that the token may see, oldest first",
        &[FROM, parameter("limit", Kind::Count, "100 unless given, and at most 500")],
        Answer::Json(Schemas::subschema_for::<LogPage>, |asked, _| {
            ok(asked.caller.entries(
                asked.optional("from")?.unwrap_or(0),
                asked.optional("limit")?.unwrap_or(PAGE_DEFAULT),
            )?)
        }),
    ),
    get(
        "/v1/log/stream",
        "Those entries as server-sent events, without end",
        &[FROM, parameter("Last-Event-ID", Kind::Count, "Go on after this entry")],
        Answer::Stream("text/event-stream", follow_log),
    ),
    get(
        "/v1/log/{index}",
        "One entry",
        &[parameter("index", Kind::Count, "Its index")],
        Answer::Json(Schemas::subschema_for::<Entry>, |asked, _| {
            ok(asked.caller.entry(asked.required("index")?)?)
        }),
    ),
    get(
        "/v1/objects/{digest}",
        "An object's bytes",
        &[DIGEST],
        Answer::Stream("application/octet-stream", |asked, sink| {
            Ok(asked.caller.object(asked.required("digest")?, || sink)?)
        }),
    ),
    get(
        "/v1/trees/{digest}",
        "A folder's entries",
        &[DIGEST],
        Answer::Json(Schemas::subschema_for::<Items<TreeEntry>>, |asked, _| {
            let tree = asked.caller.tree(asked.required("digest")?)?;
            ok(Items {
                items: tree
                    .entries()
                    .iter()
                    .map(|entry| json!({"name": Raw::new(&entry.name), "node": entry.node}))
                    .collect(),
            })
        }),
    ),
    get(
        "/v1/bundles/{digest}",
        "A run's bundle, for `world verify`",
        &[DIGEST],
        Answer::Stream("application/x-tar", |asked, sink| {
            Ok(asked.caller.bundle(asked.required("digest")?, || buffered(sink))?)
        }),
    ),
    get(
        "/v1/tools",
        "The tools that the token is granted",
        &[WORKSPACE],
        Answer::Json(Schemas::subschema_for::<Items<Tool>>, |asked, _| {
            ok(Items { items: asked.caller.tools()? })
        }),
    ),
    post(
        "/v1/calls",
        "Call a tool. The body of a denial or a refusal is the tool's answer too",
        &[
            WORKSPACE,
            REVISION,
            parameter(KEY_HEADER, Kind::Text, "A repeat with this key gets the first answer"),
            parameter(
                DEADLINE_HEADER,
                Kind::Count,
                "After so many milliseconds, begin nothing and end the call's command",
            ),
        ],
        Some(Schemas::subschema_for::<Called>),
        Answer::Json(Schemas::subschema_for::<Reply>, call),
    ),
    get(
        "/v1/receipts/{key}",
        "What became of the call with an idempotency key",
        &[parameter("key", Kind::Text, "The key"), WORKSPACE],
        Answer::Json(Schemas::subschema_for::<Receipt>, |asked, _| {
            ok(match asked.caller.receipt(&asked.required::<String>("key")?)? {
                None => json!({"state": "not-started"}),
                Some(found) => {
                    let mut receipt = json!({"state": found.call.receipt(), "entry": found.entry});
                    if found.call.output.is_some() {
                        receipt["reply"] = found.reply.0;
                    }
                    receipt
                }
            })
        }),
    ),
    get(
        "/v1/why",
        "The account of a line or an entry, for the owner's token. An agent has the `why` tool",
        &[
            parameter("target", Kind::Text, "As for `world why`"),
            parameter("workspace", Kind::Text, "Look at this workspace's file"),
        ],
        Answer::Json(Schemas::subschema_for::<Account>, |asked, _| {
            ok(asked.caller.why(
                &asked.optional("target")?.unwrap_or_else(|| "head".to_owned()),
                asked.optional::<String>("workspace")?.as_deref(),
            )?)
        }),
    ),
    get(
        "/v1/workspaces",
        "The open workspaces that the token may see",
        &[],
        Answer::Json(Schemas::subschema_for::<Items<Workspace>>, |asked, _| {
            ok(Items { items: asked.caller.workspaces()? })
        }),
    ),
    get(
        "/v1/workspaces/{name}",
        "One workspace",
        &[NAME],
        Answer::Json(Schemas::subschema_for::<Workspace>, |asked, _| {
            ok(asked.within()?.workspace()?)
        }),
    ),
    get(
        "/v1/workspaces/{name}/diff",
        "What it would change in the real project",
        &[NAME],
        Answer::Json(Schemas::subschema_for::<Diff>, |asked, _| ok(asked.within()?.changes()?)),
    ),
    get(
        "/v1/workspaces/{name}/patch",
        "Those changes byte for byte, binary files too, for `git apply`",
        &[NAME],
        Answer::Stream("text/x-diff", |asked, sink| {
            Ok(asked.within()?.exact_patch(|| buffered(sink))?)
        }),
    ),
    post(
        "/v1/workspaces/{name}/apply",
        "Apply it, with a person's token",
        &[NAME, REVISION],
        Some(Schemas::subschema_for::<Applying>),
        Answer::Json(Schemas::subschema_for::<Changed>, |asked, _| {
            let (Applying { paths, commits }, revision) =
                (asked.json()?, asked.optional(REVISION_HEADER)?);
            let applied = asked.within()?.apply(into_paths(paths), revision, commits)?;
            ok(applied.map_or(json!({"changes": []}), |applied| {
                json!({
                    "workspace": applied.workspace.name,
                    "changes": applied.changes,
                    "merged": applied.merged,
                    "withheld": applied.withheld,
                    "auto_run": applied.auto_run,
                    "branches": applied.branches,
                    "stale": applied.stale,
                    "closed": applied.closed,
                    "notes": notes::of_apply(&applied),
                })
            }))
        }),
    ),
    post(
        "/v1/workspaces/{name}/discard",
        "Discard it, with a person's token",
        &[NAME, REVISION],
        None,
        Answer::Json(Schemas::subschema_for::<Changed>, |asked, _| {
            let revision = asked.optional(REVISION_HEADER)?;
            let name = asked.within()?.discard(revision)?.name;
            ok(json!({"workspace": name, "changes": [], "notes": [notes::of_discard(&name)]}))
        }),
    ),
    post(
        "/v1/undo",
        "Take back the latest apply or discard, with the owner's token",
        &[],
        None,
        Answer::Json(Schemas::subschema_for::<Changed>, |asked, _| {
            let undone = asked
                .caller
                .undo()?
                .ok_or_else(|| Class::Conflict.because("there is nothing to undo"))?;
            ok(
                json!({"workspace": undone.workspace.name, "notes": notes::of_undo(&undone), "changes": undone.changes.unwrap_or_default()}),
            )
        }),
    ),
    get(
        "/v1/approvals",
        "The requests that wait for a person",
        &[],
        Answer::Json(Schemas::subschema_for::<Items<Held>>, |asked, _| {
            ok(Items { items: asked.caller.approvals()?.into_iter().map(Held::from).collect() })
        }),
    ),
    get(
        "/v1/approvals/{id}",
        "One request, open or not",
        &[ID],
        Answer::Json(Schemas::subschema_for::<Held>, |asked, _| {
            ok(Held::from(asked.caller.approval(asked.required("id")?)?))
        }),
    ),
    post(
        "/v1/approvals/{id}/approve",
        "Approve it once, with a person's token",
        &[ID],
        Some(Schemas::subschema_for::<Approving>),
        Answer::Json(Schemas::subschema_for::<Held>, |asked, _| {
            let Approving { only, grant, seconds, always } = asked.json()?;
            let grant = grant
                .map(|text| text.parse())
                .transpose()
                .map_err(|why: String| Class::BadRequest.because(why))?;
            let expires =
                seconds.map(|seconds| jiff::Timestamp::now() + Duration::from_secs(seconds.into()));
            decide(
                asked,
                Decision::Approve(Narrowing { paths: into_paths(only), grant, expires, always }),
            )
        }),
    ),
    post(
        "/v1/approvals/{id}/deny",
        "Deny it, with a person's token",
        &[ID],
        Some(Schemas::subschema_for::<Denying>),
        Answer::Json(Schemas::subschema_for::<Held>, |asked, _| {
            decide(asked, Decision::Deny(asked.json::<Denying>()?.reason))
        }),
    ),
    post(
        "/v1/approvals/{id}/defer",
        "Move its deadline, with a person's token",
        &[ID],
        Some(Schemas::subschema_for::<Deferring>),
        Answer::Json(Schemas::subschema_for::<Held>, |asked, _| {
            decide(
                asked,
                Decision::Defer(Duration::from_secs(asked.json::<Deferring>()?.seconds.into())),
            )
        }),
    ),
];

fn buffered(sink: &Sink<Bytes>) -> BufWriter<&Sink<Bytes>> {
    BufWriter::with_capacity(64 << 10, sink)
}

fn into_paths(paths: Vec<Raw>) -> Vec<PathBuf> {
    paths.into_iter().map(|path| path.0.into()).collect()
}

fn call(asked: &Asked, cancel: &Cancel) -> Result<Response, Failure> {
    let Called { tool, args, correlation_id, causation_id } = asked.json()?;
    let (key, revision) = (asked.optional(KEY_HEADER)?, asked.optional(REVISION_HEADER)?);
    let reply = asked.caller.call(
        Request { tool, args, key, revision, correlation_id, causation_id, ..Request::default() },
        cancel,
    )?;
    let status = match Class::of(&reply) {
        Some(class) => class.status(),
        None if reply.held_by().is_some() => StatusCode::ACCEPTED,
        None => StatusCode::OK,
    };
    Ok((status, Json(reply)).into_response())
}

fn decide(asked: &Asked, decision: Decision) -> Result<Response, Failure> {
    let decided = asked.caller.decide(asked.required("id")?, decision)?;
    let mut held = Held::from(decided.approval);
    held.result = decided.result;
    ok(held)
}

/// It is read from the log, so a slow reader holds nothing up and misses nothing.
fn follow_log(asked: &Asked, sink: &Sink<Bytes>) -> Result<(), Failure> {
    let resumed = asked.optional::<u64>("Last-Event-ID")?.map(|last| last.saturating_add(1));
    let (mut from, mut spoke) = (resumed.or(asked.optional("from")?).unwrap_or(0), None::<Instant>);
    loop {
        asked.caller.check()?;
        let page = asked.caller.entries(from, PAGE_DEFAULT)?;
        let mut events: String = page
            .items
            .iter()
            .map(|entry| format!("id: {}\ndata: {}\n\n", entry.index, json!(entry)))
            .collect();
        if events.is_empty() && spoke.is_none_or(|at| at.elapsed() > KEEP_ALIVE) {
            events = ":\n\n".into();
        }
        if !events.is_empty() {
            spoke = Some(Instant::now());
            sink.send(events.into());
        }
        if !sink.pause(page.more.then_some(Duration::ZERO)) {
            return Ok(());
        }
        from = page.next;
    }
}
