//! The other end of the REST routes, for the command line.

use std::{fs, io, path::PathBuf, sync::mpsc, time::Duration};

use reqwest::{
    Certificate, ClientBuilder, Identity, Method, RequestBuilder, Response, Url,
    header::HeaderValue, redirect,
};
use serde_json::Value;
use tokio::runtime::{self, Runtime};
use world_kernel::{Cancel, Door, Error, ListedTool, Reply, Request, Result};

use crate::{
    Address,
    front::WORKSPACE_HEADER,
    rest::{Called, KEY_HEADER, REVISION_HEADER},
};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
const CANCEL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Client {
    http: reqwest::Client,
    /// Never dropped, which would not be allowed within the MCP server's own.
    runtime: &'static Runtime,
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
        let runtime =
            runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let runtime = Box::leak(runtime.into());
        Ok(Self { http: builder.build().map_err(failed)?, runtime, base, token, workspace: None })
    }

    pub fn get(&self, path: &[&str], query: &[(&str, &str)]) -> Result<Value> {
        self.ask(self.request(Method::GET, path, query)?, &Cancel::default())
    }

    pub fn post(&self, path: &[&str], body: &Value) -> Result<Value> {
        self.ask(self.request(Method::POST, path, &[])?.json(body), &Cancel::default())
    }

    /// Hands on the bytes of a route that streams.
    pub fn download<E: From<Error>>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.runtime.block_on(async {
            let mut response =
                self.request(Method::GET, path, query)?.send().await.map_err(failed)?;
            if !response.status().is_success() {
                return Ok(answer(response).await.and(Err(refused("the server refused")))?);
            }
            while let Some(bytes) = response.chunk().await.map_err(failed)? {
                sink(&bytes)?;
            }
            Ok(())
        })
    }

    /// Once cancelled it hangs up, and the server then ends the call.
    fn ask(&self, request: RequestBuilder, cancel: &Cancel) -> Result<Value> {
        let (sender, answered) = mpsc::channel();
        let asking = self.runtime.spawn(async move {
            sender.send(async { answer(request.send().await.map_err(failed)?).await }.await)
        });
        while !cancel.is_cancelled() {
            match answered.recv_timeout(CANCEL_INTERVAL) {
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                answer => return answer.map_err(io::Error::other)?,
            }
        }
        asking.abort();
        Err(refused("it was cancelled"))
    }

    fn request(
        &self,
        method: Method,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<RequestBuilder> {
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
        Ok(request.bearer_auth(&self.token))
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

    fn call(
        &self,
        Request { tool, args, key, correlation_id, causation_id, revision, .. }: Request,
        cancel: &Cancel,
    ) -> Result<Reply> {
        let body = Called { tool, args, correlation_id, causation_id };
        let mut request = self.request(Method::POST, &["calls"], &[])?.json(&body);
        if let Some(key) = key {
            let key = HeaderValue::from_bytes(key.as_bytes());
            request = request.header(
                KEY_HEADER,
                key.map_err(|_| {
                    refused("a key that is sent to a server holds no control character")
                })?,
            );
        }
        if let Some(revision) = revision {
            request = request.header(REVISION_HEADER, revision);
        }
        self.ask(request, cancel).map(Reply)
    }

    fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// It follows no redirect, which could carry a token elsewhere.
pub(crate) fn http_client() -> ClientBuilder {
    let _ = crate::listener::cryptography().install_default();
    reqwest::Client::builder().redirect(redirect::Policy::none()).connect_timeout(CONNECT_TIME_MAX)
}

/// Whether nobody on the way can read or change what goes there.
pub(crate) fn is_private(url: &Url) -> bool {
    let address = format!("{}:1", url.host_str().unwrap_or_default()).parse::<Address>();
    url.scheme() == "https" || address.is_ok_and(|address| !address.needs_tls())
}

/// A tool's denial is an answer, whatever its status.
async fn answer(response: Response) -> Result<Value> {
    let status = response.status();
    let body: Value = response
        .json()
        .await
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
