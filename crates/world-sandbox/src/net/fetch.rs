//! Requests that World itself makes: from the host, and through the user's own proxy.

use std::{error::Error, io, time::Duration};

use http_body_util::{BodyExt, Full, Limited};
use hyper::{Method, Request, StatusCode, Uri, body::Bytes, header};
use serde_json::Value;

use super::{
    certificates::Trust,
    dial::{Dialer, PATIENCE, Stream, http_over},
    rules::Destination,
};

const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(120);
const ANSWER_BYTES_MAX: usize = 1 << 20;

type Failure = Box<dyn Error + Send + Sync>;

/// One request on a connection of its own. No redirect is followed.
pub(crate) struct Exchange<'a> {
    pub method: Method,
    pub host: &'a str,
    pub path: &'a str,
    pub body: Option<&'a Value>,
    pub bytes_max: usize,
    pub patience: Duration,
}

/// Blocks for the status and the body.
pub fn get(url: &str, bytes_max: usize) -> io::Result<(u16, Vec<u8>)> {
    let (status, body) = fetch(url, None, bytes_max, DOWNLOAD_PATIENCE)?;
    Ok((status.as_u16(), body.into()))
}

/// Blocks for the answer, which must be a success.
pub fn post_json(url: &str, body: &Value) -> io::Result<Value> {
    match fetch(url, Some(body), ANSWER_BYTES_MAX, PATIENCE)? {
        (status, answer) if status.is_success() => Ok(serde_json::from_slice(&answer)?),
        (status, _) => Err(io::Error::other(format!("{url} answered {status}"))),
    }
}

fn fetch(
    url: &str,
    body: Option<&Value>,
    bytes_max: usize,
    patience: Duration,
) -> io::Result<(StatusCode, Bytes)> {
    let uri = url.parse::<Uri>().map_err(io::Error::other)?;
    let address = Destination::of_uri(&uri).zip(uri.authority()).zip(uri.path_and_query());
    let ((to, authority), path) =
        address.ok_or_else(|| io::Error::other("it is not a web address"))?;
    let connect = async {
        let dialer = Dialer::from_env(Trust::with(&Default::default()));
        let is_plain = uri.scheme_str() == Some("http");
        let stream = dialer.tunnel(&dialer.route(&to, is_plain).await?, &to).await?;
        if is_plain { Ok(stream) } else { dialer.secure(stream, authority.host()).await }
    };
    let method = if body.is_some() { Method::POST } else { Method::GET };
    Exchange { method, host: authority.as_str(), path: path.as_str(), body, bytes_max, patience }
        .over(connect)
}

impl Exchange<'_> {
    pub fn over(
        self,
        connect: impl Future<Output = io::Result<Box<dyn Stream>>>,
    ) -> io::Result<(StatusCode, Bytes)> {
        let mut request = Request::builder()
            .method(self.method)
            .uri(self.path)
            .header(header::HOST, self.host)
            .header(header::USER_AGENT, concat!("world/", env!("CARGO_PKG_VERSION")));
        if self.body.is_some() {
            request = request.header(header::CONTENT_TYPE, "application/json");
        }
        let body = Full::new(Bytes::from(self.body.map_or_default(Value::to_string)));
        let exchange = async {
            let response =
                http_over(connect.await?).await?.send_request(request.body(body)?).await?;
            let status = response.status();
            let answer = Limited::new(response.into_body(), self.bytes_max).collect().await?;
            Ok::<_, Failure>((status, answer.to_bytes()))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime
            .block_on(async { tokio::time::timeout(self.patience, exchange).await })?
            .map_err(io::Error::other)
    }
}
