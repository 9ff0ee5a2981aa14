//! Downloads that the user asks for, made from the host and through the user's own proxy.

use std::{error::Error, io, time::Duration};

use http_body_util::{BodyExt, Empty, Limited};
use hyper::{Request, Uri, body::Bytes, header};

use super::{
    certificates::Trust,
    dial::{Dialer, http_over},
    rules::Destination,
};

const PATIENCE: Duration = Duration::from_secs(120);

/// Blocks for the status and the body. No redirect is followed.
pub fn get(url: &str, bytes_max: usize) -> io::Result<(u16, Vec<u8>)> {
    let exchange = async {
        let uri = url.parse::<Uri>()?;
        let address = Destination::of_uri(&uri).zip(uri.authority()).zip(uri.path_and_query());
        let ((to, authority), path) = address.ok_or("it is not a web address")?;
        let (dialer, is_plain) =
            (Dialer::from_env(Trust::with(&Default::default())), uri.scheme_str() == Some("http"));
        let mut stream = dialer.tunnel(&dialer.route(&to, is_plain).await?, &to).await?;
        if !is_plain {
            stream = dialer.secure(stream, authority.host()).await?;
        }
        let request = Request::get(path.as_str())
            .header(header::HOST, authority.as_str())
            .header(header::USER_AGENT, concat!("world/", env!("CARGO_PKG_VERSION")))
            .body(Empty::<Bytes>::new())?;
        let (head, body) = http_over(stream).await?.send_request(request).await?.into_parts();
        let body = Limited::new(body, bytes_max).collect().await?.to_bytes();
        Ok::<_, Box<dyn Error + Send + Sync>>((head.status.as_u16(), body.into()))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime
        .block_on(async { tokio::time::timeout(PATIENCE, exchange).await })?
        .map_err(io::Error::other)
}
