//! Puts the doors behind one listener, and shuts them in order.

use std::{io, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    http::StatusCode,
    middleware::from_fn_with_state,
    routing::{get, post},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::{
    runtime::Runtime,
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
};
use world_kernel::{Caller, Service};

use crate::{
    Address, Tls, Verifier, a2a,
    blocking::{self, CALLS_MAX, STREAMS_MAX},
    failure::Class,
    front::{self, Front, log},
    grpc,
    listener::{CONNECTIONS_MAX, Listener},
    mcp, rest,
    web::{self, Announce, Web},
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long requests that are under way get to finish, before and after their commands are ended.
const DRAIN_MAX: Duration = Duration::from_secs(1);

pub struct Options {
    pub address: Address,
    pub tls: Option<Tls>,
    /// Names that clients may use for it, besides loopback's and its address.
    pub hosts: Vec<String>,
    /// Requests a second, for each token.
    pub rate: u32,
}

pub enum Role {
    /// The verifier judges the bundles that are dropped on its Releases page.
    Project { service: Arc<Service>, verifier: Arc<Verifier>, announce: Option<Announce> },
    /// It has no store and no private key.
    Verifier(Arc<Verifier>),
}

/// Bound, and not yet serving.
pub struct Server {
    listener: Listener,
    front: Arc<Front>,
    stops: [Signal; 2],
    runtime: Runtime,
}

impl Server {
    pub fn bind(options: Options) -> io::Result<Self> {
        // Each session holds a sandbox and a connection to the store.
        let files = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: files.map(|most| most.min(1 << 16)), maximum: files },
        );
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .max_blocking_threads(CALLS_MAX + STREAMS_MAX + 16)
            .build()?;
        let (listener, stops) = runtime.block_on(async {
            let stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
            io::Result::Ok((Listener::bind(&options.address, options.tls.as_ref()).await?, stops))
        })?;
        let mut hosts =
            [options.hosts, ["localhost", "127.0.0.1", "[::1]"].map(String::from).into()].concat();
        if let Address::Tcp(address) = listener.address {
            hosts.extend(address.to_string().rsplit_once(':').map(|(host, _)| host.to_owned()));
        }
        let scheme = if listener.is_secure() { "https" } else { "http" };
        let front = Front {
            hosts,
            scheme,
            rate: options.rate.max(1),
            metrics: Default::default(),
            allowances: Default::default(),
        };
        Ok(Self { listener, front: front.into(), stops, runtime })
    }

    /// What to give `--server`.
    pub fn url(&self) -> String {
        match &self.listener.address {
            Address::Tcp(address) => format!("{}://{address}", self.front.scheme),
            socket => socket.to_string(),
        }
    }

    /// Where a browser finds it. `None` on a socket.
    fn link_base(&self) -> Option<String> {
        let Address::Tcp(address) = self.listener.address else { return None };
        Some(match self.listener.is_secure() || address.ip().is_unspecified() {
            true => format!("{}://{}:{}", self.front.scheme, self.front.hosts[0], address.port()),
            false => self.url(),
        })
    }

    /// Serves until SIGTERM or SIGINT. Then it ends the callers' commands, and seals their targets' runs.
    pub fn run(self, role: Role) -> io::Result<()> {
        let (url, link_base) = (self.url(), self.link_base());
        let Self { listener, front, stops: [mut terminated, mut interrupted], runtime } = self;
        let (close, closing) = watch::channel(false);
        let (service, web) = match &role {
            Role::Project { service, verifier, announce } => {
                let announce = link_base.zip(*announce);
                let web = Web::new(front.clone(), service.clone(), verifier.clone(), announce);
                (Some(service.clone()), Some(web))
            }
            Role::Verifier(_) => (None, None),
        };
        let ended = runtime.block_on(async {
            let (router, connections) =
                (router(role, web.clone(), &front, &listener)?, listener.connections.clone());
            log(json!({"event": "listening", "url": url}));
            // With no terminal there is no link, and the owner signs in with a token.
            web.iter().for_each(|web| drop(web.sessions.print_link()));
            tokio::select! {
                () = listener.serve(router, closing) => {}
                () = sweep(&front, service.clone()) => {}
                _ = terminated.recv() => {}
                _ = interrupted.recv() => {}
            }
            drop(listener);
            let drained = async || {
                drop(
                    tokio::time::timeout(DRAIN_MAX, connections.acquire_many(CONNECTIONS_MAX))
                        .await,
                )
            };
            close.send_replace(true);
            drained().await;
            let close = || {
                let signed_out = web.map(|web| web.sessions.close()).transpose();
                service.map(|service| service.close()).transpose().and(signed_out)
            };
            let closed = tokio::task::spawn_blocking(close).await?;
            drained().await;
            closed.map(drop).map_err(io::Error::other)
        });
        runtime.shutdown_background();
        log(json!({"event": "stopped", "error": ended.as_ref().err().map(ToString::to_string)}));
        ended
    }
}

fn router(
    role: Role,
    web: Option<Arc<Web>>,
    front: &Arc<Front>,
    listener: &Listener,
) -> io::Result<Router> {
    let health = Router::new().route("/v1/health", get(async || Json(rest::Health::now())));
    let (open, guarded) = match role {
        Role::Verifier(verifier) => (
            health.merge(web::verifier_router(verifier.clone())).merge(verifier.router()),
            Router::new(),
        ),
        Role::Project { service, .. } => {
            let (counted, sessions, connections) =
                (front.clone(), service.clone(), listener.connections.clone());
            let metrics = async move |Extension(caller): Extension<Caller>| {
                let open = u64::from(CONNECTIONS_MAX) - connections.available_permits() as u64;
                let entries = blocking::run(None, move |_| Ok(caller.head()?.size)).await?;
                let gauges = [
                    ("connections", "Open connections", open),
                    ("sessions", "Sandboxes held for tokens", sessions.session_count() as u64),
                    ("log_entries", "The length of the log", entries),
                ];
                Ok::<_, crate::failure::Failure>(counted.metrics.text(&gauges))
            };
            let guarded = rest::router()
                .merge(grpc::router()?)
                .merge(mcp::router())
                .route("/a2a", post(a2a::answer))
                .route("/a2a/", post(a2a::answer))
                .route("/metrics", get(metrics));
            let guarded = guarded.route_layer(from_fn_with_state(
                (front.clone(), service.clone()),
                front::authenticate,
            ));
            (health.merge(a2a::cards(front.clone(), service)), guarded)
        }
    };
    let all = open.route_layer(from_fn_with_state(front.clone(), front::ration)).merge(guarded);
    Ok(all
        .merge(web.map_or_default(Web::router))
        .fallback(async || Class::NotFound.because("there is no such route"))
        .method_not_allowed_fallback(async || StatusCode::METHOD_NOT_ALLOWED)
        .layer(from_fn_with_state(front.clone(), front::receive)))
}

async fn sweep(front: &Front, service: Option<Arc<Service>>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        front.forget_idle();
        let Some(service) = service.clone() else { continue };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || service.sweep()).await {
            log(json!({"event": "sweep", "error": error.to_string()}));
        }
    }
}
