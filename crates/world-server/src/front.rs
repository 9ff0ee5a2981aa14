//! What every request passes before any door: its host and origin, its token, and its rate.

use std::{
    collections::HashMap,
    io::{self, Write},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    body::{Body, Bytes},
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, HeaderValue, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use serde_json::json;
use world_core::locked;
use world_kernel::{Caller, Notice, Service};

use crate::{
    failure::{Class, Failure},
    metrics::Metrics,
};

/// Room for the largest arguments that the broker takes, as JSON spells them.
pub const BODY_BYTES_MAX: usize = 40 << 20;
const BODY_TIME_MAX: Duration = Duration::from_secs(120);
/// Names the workspace that the owner's token acts in.
pub const WORKSPACE_HEADER: &str = "world-workspace";

pub struct Front {
    /// In lower case, and without ports.
    pub hosts: Vec<String>,
    pub scheme: &'static str,
    /// Requests a second, for each token, and for all that have none.
    pub rate: u32,
    pub metrics: Metrics,
    /// By token: when its allowance will be whole again.
    pub allowances: Mutex<HashMap<String, Instant>>,
}

/// How the client spelled the server, for the links that it is given.
#[derive(Clone)]
pub struct BaseUrl(pub String);

/// Who made a request, for its log line.
#[derive(Clone)]
pub struct Holder(String, String);

/// Marks the answer to a page's own refresh, which is counted, but would drown the log.
#[derive(Clone)]
pub struct Unlogged;

impl Holder {
    pub fn of(caller: &Caller) -> Self {
        Self(caller.token().id(), caller.token().holder.clone())
    }
}

/// Refuses what a web page could have sent from elsewhere, and logs and counts every request.
pub async fn receive(
    State(front): State<Arc<Front>>,
    mut request: Request,
    next: Next,
) -> Response {
    let (since, method, is_grpc) =
        (Instant::now(), request.method().clone(), is_grpc(request.headers()));
    // The route, and never the path or the query, which could hold anything.
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("unknown".into(), |route| route.as_str().to_owned());
    let mut response = match front.check_origin(&request) {
        Ok(base) => {
            request.extensions_mut().insert(base);
            next.run(request).await
        }
        Err(failure) => failure.into_response(),
    };
    let (status, holder, failure) = (
        response.status().as_u16(),
        response.extensions().get::<Holder>(),
        response.extensions().get::<Failure>().cloned(),
    );
    front.metrics.count(&route, status, since.elapsed());
    let line = json!({
        "event": "request",
        "method": method.as_str(),
        "route": route,
        "status": status,
        "us": since.elapsed().as_micros() as u64,
        "token": holder.map(|holder| &holder.0),
        "holder": holder.map(|holder| &holder.1),
        "error": failure.as_ref().filter(|failure| failure.class == Class::Internal).map(|failure| &failure.message),
    });
    if response.extensions().get::<Unlogged>().is_none() {
        log(line);
    }
    if let Some(failure) = failure.filter(|_| is_grpc) {
        return tonic::Status::from(failure).into_http();
    }
    for (name, value) in
        [(header::X_CONTENT_TYPE_OPTIONS, "nosniff"), (header::CACHE_CONTROL, "no-store")]
    {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Puts the [`Caller`] among the request's extensions, or goes no further.
pub async fn authenticate(
    State((front, service)): State<(Arc<Front>, Arc<Service>)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let caller = front.identify(&service, request.headers())?.ok_or_else(|| {
        Class::Unauthenticated.because("send a token, as `Authorization: Bearer TOKEN`")
    })?;
    let holder = Holder::of(&caller);
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    response.extensions_mut().insert(holder);
    Ok(response)
}

/// For a route that needs no token.
pub async fn ration(
    State(front): State<Arc<Front>>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    front.take_turn("")?;
    Ok(next.run(request).await)
}

impl Front {
    /// `None` if the request has no token.
    pub fn identify(
        &self,
        service: &Arc<Service>,
        headers: &HeaderMap,
    ) -> Result<Option<Caller>, Failure> {
        let Some(secret) = bearer(headers) else { return Ok(None) };
        let caller = service.authenticate(secret)?;
        self.take_turn(&caller.token().id())?;
        Ok(Some(match headers.get(WORKSPACE_HEADER) {
            Some(name) => caller.within(&String::from_utf8_lossy(name.as_bytes()))?,
            None => caller,
        }))
    }

    /// A second's worth may come at once.
    pub fn take_turn(&self, token: &str) -> Result<(), Failure> {
        let (now, mut all) = (Instant::now(), locked(&self.allowances));
        let whole_at =
            all.get(token).map_or(now, |&at| at.max(now)) + Duration::from_secs(1) / self.rate;
        if whole_at > now + Duration::from_secs(1) {
            return Err(Class::TooManyRequests
                .because(format!("at most {} requests a second are taken", self.rate)));
        }
        all.insert(token.into(), whole_at);
        Ok(())
    }

    pub fn forget_idle(&self) {
        locked(&self.allowances).retain(|_, whole_at| *whole_at > Instant::now());
    }

    /// A page on another site can make a browser call loopback, by a form or by a name that it points there.
    fn check_origin(&self, request: &Request) -> Result<BaseUrl, Failure> {
        let given = request
            .headers()
            .get(header::HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let authority = request
            .uri()
            .authority()
            .cloned()
            .or(given)
            .filter(|authority| !authority.as_str().contains('@'));
        let authority = authority.filter(|authority| {
            self.hosts.iter().any(|host| host.eq_ignore_ascii_case(authority.host()))
        });
        let authority = authority.ok_or_else(|| {
            Class::Denied.because(
                "this server does not answer to that host name; its operator adds one with --host",
            )
        })?;
        let origins = request.headers().get_all(header::ORIGIN);
        // Behind a proxy that ends TLS, the origin's scheme is not ours.
        let is_own = |origin: &HeaderValue| {
            origin
                .to_str()
                .ok()
                .and_then(|origin| origin.split_once("://"))
                .is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(authority.as_str()))
        };
        if origins.iter().all(is_own) {
            Ok(BaseUrl(format!("{}://{authority}", self.scheme)))
        } else {
            Err(Class::Denied.because("requests from another origin are refused"))
        }
    }
}

/// `None` with no credentials at all, and empty with those of another kind.
pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let parts = headers.get(header::AUTHORIZATION)?.to_str().ok().and_then(|it| it.split_once(' '));
    let bearer = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    Some(bearer.map_or_default(|(_, secret)| secret.trim()))
}

pub async fn read_body(body: Body, bytes_max: usize) -> Result<Bytes, Failure> {
    let too_large = || {
        Class::PayloadTooLarge
            .because(format!("a body takes at most {}", world_core::size::format(bytes_max as u64)))
    };
    if hyper::body::Body::size_hint(&body).lower() > bytes_max as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIME_MAX, axum::body::to_bytes(body, bytes_max)).await;
    read.map_err(|_| Class::Timeout.because("the body took too long to come"))?
        .map_err(|_| too_large())
}

pub fn log_notice(notice: Notice) {
    log(json!({"event": "notice", "message": notice.to_string()}));
}

/// One JSON object a line, on standard error.
pub fn log(mut line: serde_json::Value) {
    line.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    line["time"] = json!(jiff::Timestamp::now());
    let _ = io::stderr()
        .write_all(format!("{}\n", world_core::escape::json(&line.to_string())).as_bytes());
}

fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
