//! The calls that stream. Each checks its token again as it goes.

use std::{io, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};
use world_core::Digest;
use world_kernel::{Caller, Cancel, Chunk};

use super::{Answer, Items, message, opened, proto::*, tool};
use crate::{
    blocking::{self, Sink},
    failure::{Class, Failure},
};

const FILE_BYTES_MAX: usize = 20 << 20;

const PUSH_TIME_MAX: Duration = Duration::from_secs(120);

type Work<R, T> = fn(&Caller, R, &Sink<T>, &Cancel) -> Result<(), Failure>;

pub async fn serve<R: Send + 'static, T: Send + 'static>(
    request: Request<R>,
    work: Work<R, T>,
) -> Answer<Items<T>> {
    let (caller, within, request) = opened(request)?;
    let items = blocking::stream(move |sink| {
        let (cancel, _watching) = sink.cancel(within);
        work(&caller, request, sink, &cancel)
    });
    Ok(Response::new(Box::pin(items.await?.map(|item| item.map_err(Status::from)))))
}

pub fn exec(
    caller: &Caller,
    request: ExecRequest,
    sink: &Sink<ExecEvent>,
    cancel: &Cancel,
) -> Result<(), Failure> {
    let ExecRequest { mutation, target, command, cwd, timeout_seconds } = request;
    let (starter, follower, id) = if target.is_empty() {
        ("exec", "job", "id")
    } else {
        ("target_exec", "target_exec", "job")
    };
    let args = json!({"name": target, "command": command, "cwd": cwd, "timeout": timeout_seconds, "wait": 0});
    let started = tool(caller, mutation, starter, args, cancel)?;
    let job = started.0["job"]
        .as_u64()
        .ok_or_else(|| Class::Internal.because("the command has no job"))?;
    sink.send(ExecEvent { job: Some(job), ..ExecEvent::default() });
    let followed = caller.follow(
        Some(&*target).filter(|name| !name.is_empty()),
        job,
        cancel,
        |Chunk { errors, offset, bytes }| {
            let [stdout, stderr] = if errors { [Vec::new(), bytes] } else { [bytes, Vec::new()] };
            sink.send(ExecEvent { stdout, stderr, offset, ..ExecEvent::default() })
        },
    );
    // It has ended by now, unless its caller is gone or its deadline has passed.
    let ended = tool(
        caller,
        None,
        follower,
        json!({"name": target, id: job, "kill": true, "max_bytes": 200}),
        &Cancel::default(),
    );
    followed?;
    sink.send(ExecEvent { exit: Some(message(ended?.0)?), ..ExecEvent::default() });
    Ok(())
}

/// The first part, with the data of all.
pub async fn gather(mut parts: Streaming<PushRequest>) -> Result<PushRequest, Status> {
    let gathered = tokio::time::timeout(PUSH_TIME_MAX, async {
        let mut whole =
            parts.message().await?.ok_or_else(|| Status::invalid_argument("nothing was sent"))?;
        while whole.data.len() <= FILE_BYTES_MAX
            && let Some(part) = parts.message().await?
        {
            whole.data.extend(part.data);
        }
        if whole.data.len() <= FILE_BYTES_MAX {
            Ok(whole)
        } else {
            Err(Status::resource_exhausted("a pushed file takes at most 20 MiB"))
        }
    });
    gathered.await.map_err(|_| Status::deadline_exceeded("the file took too long to come"))?
}

pub fn push(
    caller: &Caller,
    PushRequest { mutation, target, path, digest, data }: PushRequest,
    cancel: &Cancel,
) -> Result<Copied, Failure> {
    let found = Digest::of(&data).to_string();
    if !digest.is_empty() && digest != found {
        return Err(Class::Refused.because(format!("what came has the digest {found}")));
    }
    let write = json!({"path": path, "content": STANDARD.encode(data), "encoding": "base64"});
    if target.is_empty() {
        tool(caller, mutation, "write", write, cancel)?;
        return Ok(Copied { files: 1, first: vec![File { path, digest: found }] });
    }
    caller.target(&target)?;
    tool(caller, beside(&mutation), "write", write, cancel)?;
    message(
        tool(
            caller,
            mutation,
            "target_push",
            json!({"name": target, "path": path, "digest": found}),
            cancel,
        )?
        .0,
    )
}

pub fn pull(
    caller: &Caller,
    PullRequest { mut mutation, target, path }: PullRequest,
    sink: &Sink<Bytes>,
    cancel: &Cancel,
) -> Result<(), Failure> {
    if !target.is_empty() {
        let reading = beside(&mutation);
        tool(
            caller,
            std::mem::replace(&mut mutation, reading),
            "target_pull",
            json!({"name": target, "path": path}),
            cancel,
        )?;
    }
    let read = tool(caller, mutation, "read", json!({"path": path, "encoding": "base64"}), cancel)?;
    let content = STANDARD
        .decode(read.0["content"].as_str().unwrap_or_default())
        .map_err(|error| Class::Internal.because(error))?;
    let _ = io::Write::write_all(&mut &*sink, &content);
    Ok(())
}

pub fn bundle(
    caller: &Caller,
    request: GetBundleRequest,
    sink: &Sink<Bytes>,
    _: &Cancel,
) -> Result<(), Failure> {
    let digest = request
        .digest
        .parse()
        .map_err(|_| Class::BadRequest.because("`digest` is not a digest"))?;
    Ok(caller.bundle(digest, || io::BufWriter::with_capacity(blocking::CHUNK_BYTES, sink))?)
}

pub fn watch(
    caller: &Caller,
    request: WatchRequest,
    sink: &Sink<Observation>,
    cancel: &Cancel,
) -> Result<(), Failure> {
    let given = Some(request.cursor).filter(|cursor| !cursor.is_empty());
    let mut after = given
        .map(|cursor| cursor.parse())
        .transpose()
        .map_err(|why: &str| Class::BadRequest.because(why))?;
    loop {
        caller.check()?;
        let page = caller.watch(after)?;
        for mut watched in page.items {
            watched.line["json"] = watched.line.to_string().into();
            sink.send(message(watched.line)?);
        }
        if cancel.is_cancelled() || !sink.pause(page.more.then_some(Duration::ZERO)) {
            return Ok(());
        }
        after = page.next;
    }
}

pub fn metrics(
    caller: &Caller,
    MetricsRequest { name, interval_ms }: MetricsRequest,
    sink: &Sink<Metrics>,
    cancel: &Cancel,
) -> Result<(), Failure> {
    let interval = Duration::from_millis(if interval_ms == 0 {
        1000
    } else {
        interval_ms.clamp(100, 60_000).into()
    });
    loop {
        caller.check()?;
        let mut load = caller.target(&name)?.survey.map_or(json!({}), |survey| json!(survey.load));
        load["time"] = json!(jiff::Timestamp::now());
        if !sink.send(message(load)?) || !sink.pause(Some(interval)) || cancel.is_cancelled() {
            return Ok(());
        }
    }
}

/// For the workspace's half of a copy: a key of its own, and none of the target's expectations.
fn beside(mutation: &Option<Mutation>) -> Option<Mutation> {
    mutation.clone().map(|mutation| Mutation {
        idempotency_key: if mutation.idempotency_key.is_empty() {
            String::new()
        } else {
            format!("workspace:{}", Digest::of(mutation.idempotency_key))
        },
        expected_revision: None,
        ..mutation
    })
}

impl From<Vec<u8>> for Bytes {
    fn from(data: Vec<u8>) -> Self {
        Self { data }
    }
}
