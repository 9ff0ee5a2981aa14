//! The web pages. They are rendered here, from the kernel's answers, and hold no rule of their own.
//!
//! A browser that opens any address gets the same empty frame. The frame's script then asks for that
//! address again with its session's secret in a header, and shows what comes. See [`session`] for why.

mod asked;
mod axis;
mod compare;
mod diff;
mod frame;
mod inbox;
mod parts;
mod plot;
mod releases;
mod session;
mod targets;
mod why;
mod workspaces;
mod worlds;

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{Method, header},
    middleware::{Next, from_fn, from_fn_with_state},
    response::Response,
    routing::{MethodRouter, get, post},
};
use world_kernel::{Caller, Service};

use self::{
    asked::{Asked, Params},
    frame::{Answer, Page},
    session::Sessions,
};
pub use self::{
    session::Announce,
    worlds::{Exploration, Other},
};
use crate::{
    Verifier, blocking,
    failure::Failure,
    front::{Front, Holder, read_body},
};

const FORM_BYTES_MAX: usize = 1 << 20;

type Result<T, E = Failure> = std::result::Result<T, E>;
type Handler = fn(&Asked) -> Result<Answer>;

pub struct Web {
    front: Arc<Front>,
    pub sessions: Sessions,
    verifier: Arc<Verifier>,
    worlds: worlds::Shelf,
}

impl Web {
    pub fn new(
        front: Arc<Front>,
        service: Arc<Service>,
        verifier: Arc<Verifier>,
        announce: Option<(String, Announce)>,
    ) -> Arc<Self> {
        let sessions = Sessions::new(service, announce);
        Arc::new(Self { front, sessions, verifier, worlds: Default::default() })
    }

    pub fn router(self: Arc<Self>) -> Router {
        let signed_in = Router::new()
            .route("/", page(inbox::first))
            .route("/inbox", page(inbox::first))
            .route("/inbox/live", page(inbox::live))
            .route("/inbox/{id}", page(inbox::one))
            .route("/inbox/{id}/approve", action(inbox::approve))
            .route("/inbox/{id}/deny", action(inbox::deny))
            .route("/workspaces", page(workspaces::list))
            .route("/workspaces/{name}", page(workspaces::one))
            .route("/workspaces/{name}/live", page(workspaces::live))
            .route("/workspaces/{name}/apply", action(workspaces::apply))
            .route("/workspaces/{name}/discard", action(workspaces::discard))
            .route("/undo", action(workspaces::undo))
            .route("/compare", page(compare::forks))
            .route("/why", page(why::account))
            .route("/targets", page(targets::list))
            .route("/targets/{name}", page(targets::one))
            .route("/bundles/{digest}", get(download))
            .route("/worlds", page(worlds::browse))
            .route("/releases", page(releases::of_project).post(releases::check_in_project))
            .route("/live", page(|_| Ok(Page::default().into())))
            .route("/sign-out", action(session::sign_out))
            .route_layer(from_fn_with_state(self.clone(), admit));
        signed_in
            .route("/sign-in", post(session::sign_in))
            .route("/sign-in/link", post(session::print_link))
            .route_layer(from_fn(async |request, next| dress(request, next, frame::APP).await))
            .with_state(self)
    }
}

/// The Releases page alone, for anyone.
pub fn verifier_router(verifier: Arc<Verifier>) -> Router {
    Router::new()
        .route("/", get(releases::of_verifier).post(releases::check_in_verifier))
        .route_layer(from_fn(async |request, next| dress(request, next, frame::VERIFIER).await))
        .with_state(verifier)
}

/// Gives a browser the frame, turns each failure into a page, and sets the headers that guard both.
async fn dress(request: Request, next: Next, frame: frame::Kind) -> Response {
    let (is_read, headers) = (request.method() != Method::POST, request.headers());
    let mut response = if is_read && !headers.contains_key(header::AUTHORIZATION) {
        frame.empty()
    } else {
        let is_poll = headers.contains_key(frame::POLL_HEADER);
        let mut response = next.run(request).await;
        if let Some(failure) = response.extensions().get::<Failure>().cloned() {
            response = frame::failed(response, &failure);
        } else if is_poll {
            response.extensions_mut().insert(crate::front::Unlogged);
        }
        response
    };
    frame::guard(response.headers_mut());
    response
}

async fn admit(State(web): State<Arc<Web>>, mut request: Request, next: Next) -> Result<Response> {
    let caller = web.sessions.caller(request.headers())?;
    web.front.take_turn(&caller.token().id())?;
    let holder = Holder::of(&caller);
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    response.extensions_mut().insert(holder);
    Ok(response)
}

fn page(handler: Handler) -> MethodRouter<Arc<Web>> {
    get(move |web, caller, path, request| answer(handler, web, caller, path, request))
}

fn action(handler: Handler) -> MethodRouter<Arc<Web>> {
    post(move |web, caller, path, request| answer(handler, web, caller, path, request))
}

async fn answer(
    handler: Handler,
    State(web): State<Arc<Web>>,
    axum::Extension(caller): axum::Extension<Caller>,
    Path(path): Path<HashMap<String, String>>,
    request: Request,
) -> Result<Response> {
    let (head, body) = request.into_parts();
    let mut params = Params::from(path);
    params.add(head.uri.query().unwrap_or_default().as_bytes());
    params.add(&read_body(body, FORM_BYTES_MAX).await?);
    blocking::run(None, move |_| {
        let project = caller.as_owner()?;
        let asked = Asked { web: &web, caller: &caller, project: &project, params };
        let answer = handler(&asked)?;
        Ok(answer.sent(Some(frame::status(&project)?)))
    })
    .await
}

async fn download(
    axum::Extension(caller): axum::Extension<Caller>,
    Path(path): Path<HashMap<String, String>>,
) -> Result<Response> {
    let digest = Params::from(path).required("digest")?;
    blocking::download("application/x-tar", move |sink| Ok(caller.bundle(digest, || sink)?)).await
}
