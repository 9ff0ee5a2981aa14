//! REST under `/v1`. One table gives both the router and the OpenAPI description, so they cannot disagree.

mod routes;
mod shapes;
mod spec;

use std::{collections::HashMap, str::FromStr, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Bytes,
    extract::{Path, Query, Request, rejection::PathRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{MethodFilter, get, on},
};
use schemars::{Schema, SchemaGenerator};
use serde::{Serialize, de::DeserializeOwned};
pub use shapes::{Called, Health};
pub use spec::openapi;
use world_core::escape;
use world_kernel::{Caller, Cancel};

use crate::{
    blocking::{self, Sink},
    failure::{Class, Failure},
    front::{BODY_BYTES_MAX, read_body},
};

pub const KEY_HEADER: &str = "Idempotency-Key";
pub const REVISION_HEADER: &str = "If-Match";
pub const DEADLINE_HEADER: &str = "World-Deadline-Ms";

type Describe = fn(&mut SchemaGenerator) -> Schema;

struct Route {
    method: &'static str,
    path: &'static str,
    summary: &'static str,
    /// In the path, the query or the headers.
    parameters: &'static [Parameter],
    body: Option<Describe>,
    answer: Answer,
}

struct Parameter {
    name: &'static str,
    about: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Count,
    Text,
    Digest,
}

enum Answer {
    Json(Describe, fn(&Asked, &Cancel) -> Result<Response, Failure>),
    /// It takes less time than handing it to another thread would, whatever the store holds.
    Brief(Describe, fn(&Asked) -> Result<Response, Failure>),
    /// With its media type.
    Stream(&'static str, fn(&Asked, &Sink<Bytes>) -> Result<(), Failure>),
}

struct Asked {
    caller: Caller,
    /// From the path and the query.
    values: HashMap<String, String>,
    headers: HeaderMap,
    body: Bytes,
}

pub fn router() -> Router {
    let described = Router::new().route("/v1/openapi.json", get(async || Json(openapi())));
    routes::ALL.iter().fold(described, |router, route| {
        let method = if route.method == "get" { MethodFilter::GET } else { MethodFilter::POST };
        router.route(
            route.path,
            on(method, move |caller, path, request| answer(route, caller, path, request)),
        )
    })
}

async fn answer(
    route: &'static Route,
    Extension(caller): Extension<Caller>,
    path: Result<Path<HashMap<String, String>>, PathRejection>,
    request: Request,
) -> Result<Response, Failure> {
    let (head, body) = request.into_parts();
    let Query(query) = Query::<Vec<(String, String)>>::try_from_uri(&head.uri)
        .map_err(|error| Class::BadRequest.because(error))?;
    let mut values = path.map_err(|error| Class::BadRequest.because(error))?.0;
    for (name, value) in query {
        if route.parameters.iter().all(|known| known.name != name || known.place(route) != "query")
            || values.insert(name.clone(), value).is_some()
        {
            return Err(Class::BadRequest.because(format!(
                "the parameter `{}` is unknown or repeated",
                escape::line(name)
            )));
        }
    }
    let body = read_body(body, if route.body.is_some() { BODY_BYTES_MAX } else { 1024 }).await?;
    let asked = Asked { caller, values, headers: head.headers, body };
    let deadline = asked.optional(DEADLINE_HEADER)?.map(Duration::from_millis);
    match route.answer {
        Answer::Json(_, handle) => {
            blocking::run(deadline, move |cancel| handle(&asked, cancel)).await
        }
        Answer::Brief(_, handle) => handle(&asked),
        Answer::Stream(kind, handle) => {
            blocking::download(kind, move |sink| handle(&asked, sink)).await
        }
    }
}

impl Parameter {
    fn place(&self, route: &Route) -> &'static str {
        match self.name {
            name if route.path.contains(&format!("{{{name}}}")) => "path",
            name if name.starts_with(char::is_uppercase) => "header",
            _ => "query",
        }
    }
}

impl Asked {
    fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Failure> {
        let in_header = || {
            self.headers
                .get(name)
                .filter(|_| name.starts_with(char::is_uppercase))
                .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
        };
        let Some(text) = self.values.get(name).cloned().or_else(in_header) else { return Ok(None) };
        // A revision may be quoted, as an entity tag is.
        let text = if name == REVISION_HEADER { text.trim_matches('"') } else { &text };
        text.parse().ok().filter(|_| !text.is_empty()).map(Some).ok_or_else(|| {
            Class::BadRequest.because(format!("`{}` is not a valid `{name}`", escape::line(text)))
        })
    }

    fn required<T: FromStr>(&self, name: &str) -> Result<T, Failure> {
        self.optional(name)?
            .ok_or_else(|| Class::BadRequest.because(format!("`{name}` is missing")))
    }

    /// No body at all is an empty object.
    fn json<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let text = if self.body.is_empty() { b"{}" } else { &self.body[..] };
        let object = serde_json::from_slice::<serde_json::Map<_, _>>(text);
        object
            .and_then(|fields| serde_json::from_value(fields.into()))
            .map_err(|error| Class::BadRequest.because(format!("the body does not fit: {error}")))
    }

    /// The caller, in the workspace that the path names.
    fn within(&self) -> Result<Caller, Failure> {
        Ok(self.caller.within(&self.required::<String>("name")?)?)
    }
}

fn ok(value: impl Serialize) -> Result<Response, Failure> {
    Ok((StatusCode::OK, Json(value)).into_response())
}
