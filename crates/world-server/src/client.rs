//! The other end of the REST routes, for the command line.

use std::{fs, io, path::PathBuf, time::Duration};

use reqwest::{Certificate, Identity, Method, Url, blocking, redirect};
use serde_json::{Value, json};
use world_kernel::{Cancel, Door, Error, ListedTool, Reply, Request, Result};

use crate::{
    Address,
    front::WORKSPACE_HEADER,
    rest::{Called, KEY_HEADER, REVISION_HEADER},
};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);

pub struct Client {
    http: blocking::Client,
    base: Url,
    token: String,
    /// For the owner's token, which is bound to none.
    pub workspace: Option<String>,
}

impl Client {
    /// `authority` is a PEM file to trust in place of the system's, and `identity` one with a certificate and its key.
    pub fn new(
        server: &str,
        token: String,
        authority: Option<PathBuf>,
        identity: Option<PathBuf>,
    ) -> Result<Self> {
        let (mut builder, url) = match server.strip_prefix("unix:") {
            Some(path) => (http_client().unix_socket(PathBuf::from(path)), "http://localhost"),
            None => (http_client(), server),
        };
        let base = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let base = base.ok_or_else(|| {
            refused("a server is http://HOST:PORT, https://HOST:PORT or unix:PATH")
        })?;
        if !is_private(&base) {
            return Err(refused("a token is sent without TLS only to loopback; use https://"));
        }
        let pem = |path: &PathBuf| {
            fs::read(path).map_err(|error| refused(format!("{}: {error}", path.display())))
        };
        if base.scheme() == "http" {
            builder = builder.no_proxy().tls_certs_only([]);
        } else if let Some(path) = &authority {
            builder =
                builder.tls_certs_only(Certificate::from_pem_bundle(&pem(path)?).map_err(failed)?);
        }
        if let Some(path) = &identity {
            builder = builder.identity(Identity::from_pem(&pem(path)?).map_err(failed)?);
        }
        Ok(Self { http: builder.build().map_err(failed)?, base, token, workspace: None })
    }

    pub fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        answer(self.send(Method::GET, path, query, |request| request)?)
    }

    pub fn post(&self, path: &[&str], body: &Value) -> Result<Value> {
        answer(self.send(Method::POST, path, &[], |request| request.json(body))?)
    }

    /// The bytes of a route that streams.
    pub fn open(&self, path: &[&str], query: &[(&str, &str)]) -> Result<impl io::Read + use<>> {
        match self.send(Method::GET, path, query, |request| request)? {
            response if response.status().is_success() => Ok(response),
            response => answer(response).and(Err(refused("the server refused"))),
        }
    }

    fn send(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
        finish: impl FnOnce(blocking::RequestBuilder) -> blocking::RequestBuilder,
    ) -> Result<blocking::Response> {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .map_err(|()| refused("that is no server's address"))?
            .pop_if_empty()
            .push("v1")
            .extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let request =
            self.workspace.iter().fold(self.http.request(method, url), |request, name| {
                request.header(WORKSPACE_HEADER, name)
            });
        finish(request.bearer_auth(&self.token)).send().map_err(failed)
    }
}

impl Door for Client {
    fn tools(&self) -> Result<Vec<ListedTool>> {
        Ok(serde_json::from_value(self.get(&["tools"], &[])?["items"].take())
            .map_err(io::Error::from)?)
    }

    fn schema(&self, tool: &str) -> Result<Value> {
        Ok(self
            .tools()?
            .into_iter()
            .find(|listed| listed.name == tool)
            .map_or_default(|listed| listed.input_schema))
    }

    /// A call that is cancelled here runs on there, until it answers within its own wait.
    fn call(
        &self,
        Request { tool, args, key, correlation_id, causation_id, revision, .. }: Request,
        _: &Cancel,
    ) -> Result<Reply> {
        let headers =
            [(KEY_HEADER, key), (REVISION_HEADER, revision.map(|revision| revision.to_string()))];
        let body = json!(Called { tool, args, correlation_id, causation_id });
        let with_headers = |request: blocking::RequestBuilder| {
            headers
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?)))
                .fold(request.json(&body), |request, (name, value)| request.header(name, value))
        };
        answer(self.send(Method::POST, &["calls"], &[], with_headers)?).map(Reply)
    }

    fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// It follows no redirect, which could carry a token elsewhere.
pub(crate) fn http_client() -> blocking::ClientBuilder {
    let _ = crate::listener::cryptography().install_default();
    blocking::Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIME_MAX)
        .timeout(None)
}

/// Whether nobody on the way can read or change what goes there.
pub(crate) fn is_private(url: &Url) -> bool {
    let address = format!("{}:1", url.host_str().unwrap_or_default()).parse::<Address>();
    url.scheme() == "https" || address.is_ok_and(|address| !address.needs_tls())
}

/// A tool's denial is an answer, whatever its status.
fn answer(response: blocking::Response) -> Result<Value> {
    let status = response.status();
    let body: Value = response
        .json()
        .map_err(|_| refused(format!("the server answered {status}, and not in JSON")))?;
    if status.is_success() || body.get("ok").or(body.get("world")).is_some() {
        return Ok(body);
    }
    let message =
        body["error"]["message"].as_str().map_or_else(|| status.to_string(), String::from);
    Err(match body["error"]["class"].as_str() {
        Some("Denied" | "Conflict") => Error::Denied(message),
        Some("NotFound") => Error::NotFound(message),
        _ => refused(message),
    })
}

fn refused(message: impl Into<String>) -> Error {
    Error::refused(message, "")
}

pub(crate) fn failed(error: reqwest::Error) -> Error {
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    refused(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
