//! gRPC `world.v1`. Each mutation becomes one tool call, and its answer becomes the message.

mod streams;

use std::{io, pin::Pin, time::Duration};

use axum::Router;
use proto::{
    world_server::{World, WorldServer},
    *,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_stream::Stream;
use tonic::{Request, Response, Status, Streaming, metadata::MetadataMap};
use world_kernel::{Caller, Cancel, Door, Reply};

use crate::{
    blocking,
    failure::{Class, Failure},
    front::BODY_BYTES_MAX,
};

#[allow(clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]
mod proto {
    tonic::include_proto!("world.v1");
}

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/world.bin"));

type Answer<T> = Result<Response<T>, Status>;
type Items<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

struct Grpc;

pub fn router() -> io::Result<Router> {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
    };
    Ok(Router::new()
        .route_service(
            "/world.v1.World/{method}",
            WorldServer::new(Grpc).max_decoding_message_size(BODY_BYTES_MAX),
        )
        .route_service(
            "/grpc.reflection.v1.ServerReflection/{method}",
            reflection().build_v1().map_err(io::Error::other)?,
        )
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection().build_v1alpha().map_err(io::Error::other)?,
        ))
}

#[tonic::async_trait]
impl World for Grpc {
    type ExecStream = Items<ExecEvent>;
    type PullStream = Items<Bytes>;
    type GetBundleStream = Items<Bytes>;
    type WatchStream = Items<Observation>;
    type StreamMetricsStream = Items<Metrics>;

    async fn get_lease(&self, request: Request<GetLeaseRequest>) -> Answer<Lease> {
        unary(request, |caller, _, _| lease(caller)).await
    }

    async fn release_lease(&self, request: Request<GetLeaseRequest>) -> Answer<Lease> {
        unary(request, |caller, _, _| {
            caller.close().map_err(Failure::from).and_then(|()| lease(caller))
        })
        .await
    }

    async fn call(&self, request: Request<CallRequest>) -> Answer<CallReply> {
        unary(request, |caller, CallRequest { mutation, tool, arguments_json }, cancel| {
            let text = if arguments_json.is_empty() { "{}" } else { &arguments_json };
            let args = serde_json::from_str(text).map_err(|error| {
                Class::BadRequest.because(format!("`arguments_json` is not a JSON object: {error}"))
            })?;
            let reply =
                checked(caller.call(mutation.unwrap_or_default().request(&tool, args), cancel)?)?;
            Ok(CallReply {
                ok: reply.is_ok(),
                answer_json: reply.text(),
                entry: reply.entry().unwrap_or_default(),
            })
        })
        .await
    }

    async fn exec(&self, request: Request<ExecRequest>) -> Answer<Self::ExecStream> {
        streams::serve(request, streams::exec).await
    }

    async fn push(&self, request: Request<Streaming<PushRequest>>) -> Answer<Copied> {
        let (metadata, extensions, parts) = request.into_parts();
        let whole = streams::gather(parts).await?;
        unary(Request::from_parts(metadata, extensions, whole), streams::push).await
    }

    async fn pull(&self, request: Request<PullRequest>) -> Answer<Self::PullStream> {
        streams::serve(request, streams::pull).await
    }

    async fn create_target(&self, request: Request<CreateTargetRequest>) -> Answer<Target> {
        unary(request, |caller, CreateTargetRequest { mutation, name, template, inputs }, cancel| {
            message(tool(caller, mutation, "target", json!({"action": "create", "name": name, "template": template, "inputs": inputs}), cancel)?.0)
        })
        .await
    }

    async fn get_target(&self, request: Request<TargetName>) -> Answer<Target> {
        unary(request, |caller, TargetName { name }, _| {
            message(caller.target(&name)?.target.brief())
        })
        .await
    }

    async fn list_targets(&self, request: Request<ListTargetsRequest>) -> Answer<Targets> {
        unary(request, |caller, _, _| message(json!({"targets": Vec::from_iter(caller.targets()?.iter().map(|standing| standing.target.brief()))}))).await
    }

    async fn renew_target(&self, request: Request<TargetRequest>) -> Answer<Target> {
        manage(request, "renew").await
    }

    async fn reset_target(&self, request: Request<TargetRequest>) -> Answer<Target> {
        manage(request, "reset").await
    }

    async fn quarantine_target(&self, request: Request<TargetRequest>) -> Answer<Target> {
        manage(request, "quarantine").await
    }

    async fn destroy_target(&self, request: Request<TargetRequest>) -> Answer<Sealed> {
        manage(request, "destroy").await
    }

    async fn list_runs(&self, request: Request<TargetName>) -> Answer<Runs> {
        unary(request, |caller, TargetName { name }, _| {
            message(json!({"runs": caller.target(&name)?.runs}))
        })
        .await
    }

    async fn stop_run(&self, request: Request<TargetRequest>) -> Answer<Sealed> {
        manage(request, "stop").await
    }

    async fn get_bundle(
        &self,
        request: Request<GetBundleRequest>,
    ) -> Answer<Self::GetBundleStream> {
        streams::serve(request, streams::bundle).await
    }

    async fn list_incidents(&self, request: Request<TargetName>) -> Answer<Incidents> {
        unary(request, |caller, TargetName { name }, _| {
            message(json!({"incidents": Vec::from_iter(caller.target(&name)?.runs.into_iter().flat_map(|run| run.incidents))}))
        })
        .await
    }

    async fn capture(&self, request: Request<CaptureRequest>) -> Answer<Captured> {
        unary(request, |caller, CaptureRequest { mutation, name, capture }, cancel| {
            message(
                tool(
                    caller,
                    mutation,
                    "target",
                    json!({"action": "capture", "name": name, "capture": capture}),
                    cancel,
                )?
                .0,
            )
        })
        .await
    }

    async fn export(&self, request: Request<ExportRequest>) -> Answer<Copied> {
        unary(request, |caller, ExportRequest { mutation, name, path, role }, cancel| {
            message(
                tool(
                    caller,
                    mutation,
                    "target",
                    json!({"action": "export", "name": name, "path": path, "role": role}),
                    cancel,
                )?
                .0,
            )
        })
        .await
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<Self::WatchStream> {
        streams::serve(request, streams::watch).await
    }

    async fn stream_metrics(
        &self,
        request: Request<MetricsRequest>,
    ) -> Answer<Self::StreamMetricsStream> {
        streams::serve(request, streams::metrics).await
    }
}

impl Mutation {
    fn request(self, tool: &str, args: serde_json::Map<String, Value>) -> world_kernel::Request {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        let (key, correlation_id) = (given(self.idempotency_key), given(self.correlation_id));
        world_kernel::Request {
            tool: tool.into(),
            args,
            key,
            correlation_id,
            causation_id: self.causation_id,
            revision: self.expected_revision,
            ..Default::default()
        }
    }
}

async fn unary<R: Send + 'static, T: Send + 'static>(
    request: Request<R>,
    work: impl FnOnce(&Caller, R, &Cancel) -> Result<T, Failure> + Send + 'static,
) -> Answer<T> {
    let (caller, within, request) = opened(request)?;
    Ok(Response::new(blocking::run(within, move |cancel| work(&caller, request, cancel)).await?))
}

async fn manage<T: DeserializeOwned + Send + 'static>(
    request: Request<TargetRequest>,
    action: &'static str,
) -> Answer<T> {
    unary(request, move |caller, TargetRequest { mutation, name }, cancel| {
        message(
            tool(caller, mutation, "target", json!({"action": action, "name": name}), cancel)?.0,
        )
    })
    .await
}

fn opened<R>(request: Request<R>) -> Result<(Caller, Option<Duration>, R), Failure> {
    let (metadata, mut extensions, request) = request.into_parts();
    let caller =
        extensions.remove().ok_or_else(|| Class::Unauthenticated.because("there is no token"))?;
    Ok((caller, deadline(&metadata), request))
}

fn deadline(metadata: &MetadataMap) -> Option<Duration> {
    let text = metadata.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let units = [
        ("H", 3_600_000_000_000),
        ("M", 60_000_000_000),
        ("S", 1_000_000_000),
        ("m", 1_000_000),
        ("u", 1000),
        ("n", 1),
    ];
    Duration::from_nanos(units.into_iter().find(|(name, _)| *name == unit)?.1)
        .checked_mul(count.parse().ok()?)
}

/// Proto3 cannot tell an empty string from none. For a target, the expectations are that target's.
fn tool(
    caller: &Caller,
    mutation: Option<Mutation>,
    name: &str,
    args: Value,
    cancel: &Cancel,
) -> Result<Reply, Failure> {
    let (mut mutation, mut args) =
        (mutation.unwrap_or_default(), args.as_object().cloned().unwrap_or_default());
    if name.starts_with("target") {
        args.extend([
            ("revision".into(), json!(mutation.expected_revision.take())),
            ("generation".into(), json!(mutation.expected_generation)),
        ]);
    }
    args.retain(|key, value| !value.is_null() && (value != "" || key == "content"));
    let reply = checked(caller.call(mutation.request(name, args), cancel)?)?;
    match reply.held_by() {
        Some(_) => Err(Class::Refused.because(reply.0["remedy"].as_str().unwrap_or_default())),
        None => Ok(reply),
    }
}

fn checked(reply: Reply) -> Result<Reply, Failure> {
    let told = || {
        ["denied", "refused", "remedy"]
            .into_iter()
            .filter_map(|key| reply.0[key].as_str())
            .collect::<Vec<_>>()
            .join("; ")
    };
    match Class::of(&reply) {
        Some(class) => Err(class
            .because(Some(told()).filter(|told| !told.is_empty()).unwrap_or_else(|| reply.text()))),
        None => Ok(reply),
    }
}

fn message<T: DeserializeOwned>(mut answer: Value) -> Result<T, Failure> {
    fn without_nulls(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(without_nulls),
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(without_nulls);
            }
            _ => {}
        }
    }
    without_nulls(&mut answer);
    serde_json::from_value(answer).map_err(|error| Class::Internal.because(error))
}

fn lease(caller: &Caller) -> Result<Lease, Failure> {
    let (token, workspace) = (caller.token(), caller.workspace()?);
    Ok(Lease {
        holder: token.holder.clone(),
        workspace: workspace.name,
        revision: workspace.revision,
        expires: token.expires.to_string(),
        grants: workspace.grants,
    })
}
