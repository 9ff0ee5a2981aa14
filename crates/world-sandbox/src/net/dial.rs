//! Connections from the host's side: direct, or through the user's own proxy.

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
    time::Duration,
};

use http_body_util::Empty;
use hyper::{
    Request, Uri,
    body::{Body, Bytes},
    client::conn::http1::{self, SendRequest},
    header,
};
use hyper_util::{
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::{
    certificates::Trust,
    rules::{Destination, Host},
};

const ADDRESS_PATIENCE: Duration = Duration::from_secs(10);
pub const PATIENCE: Duration = Duration::from_secs(30);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Dialer {
    upstream: Matcher,
    trust: Trust,
    tls: OnceLock<Result<Arc<ClientConfig>, rustls::Error>>,
}

pub enum Route {
    Direct(Vec<SocketAddr>),
    /// It resolves the name itself.
    Upstream(Box<Intercept>),
}

impl Dialer {
    /// Obeys `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.
    pub fn from_env(trust: Trust) -> Self {
        Self { upstream: Matcher::from_env(), trust, tls: OnceLock::new() }
    }

    /// Resolves a name once. What is checked is then what is connected to.
    pub async fn route(&self, to: &Destination, plain_http: bool) -> io::Result<Route> {
        let uri = format!("{}://{to}/", if plain_http { "http" } else { "https" })
            .parse::<Uri>()
            .map_err(io::Error::other)?;
        match self.upstream.intercept(&uri).filter(|_| to.host != Host::Loopback) {
            Some(upstream) => Ok(Route::Upstream(Box::new(upstream))),
            None => resolve(to).await.map(Route::Direct),
        }
    }

    /// A stream to the destination itself.
    pub async fn tunnel(&self, route: &Route, to: &Destination) -> io::Result<Box<dyn Stream>> {
        let stream = self.first_hop(route).await?;
        let Route::Upstream(upstream) = route else { return Ok(stream) };
        let mut request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
        if let Some(credentials) = upstream.basic_auth() {
            request = request.header(header::PROXY_AUTHORIZATION, credentials);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let response =
            http_over(stream).await?.send_request(request).await.map_err(io::Error::other)?;
        if !response.status().is_success() {
            return Err(io::Error::other(format!(
                "the upstream proxy answered {}",
                response.status()
            )));
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
    }

    /// A stream to the destination, or to the upstream proxy if there is one.
    pub async fn first_hop(&self, route: &Route) -> io::Result<Box<dyn Stream>> {
        match route {
            Route::Direct(addresses) => connect(addresses).await,
            Route::Upstream(upstream) => {
                let uri = upstream.uri();
                let proxy = Destination::of_uri(uri)
                    .filter(|_| matches!(uri.scheme_str(), Some("http" | "https")));
                let proxy = proxy.ok_or_else(|| {
                    io::Error::other("the upstream proxy must be an http:// or https:// one")
                })?;
                let stream = connect(&resolve(&proxy).await?).await?;
                if uri.scheme_str() == Some("https") {
                    self.secure(stream, uri.host().unwrap_or_default()).await
                } else {
                    Ok(stream)
                }
            }
        }
    }

    /// Starts TLS, and checks the server against the host's authorities.
    pub async fn secure(&self, stream: Box<dyn Stream>, name: &str) -> io::Result<Box<dyn Stream>> {
        let name = ServerName::try_from(name.trim_matches(['[', ']']).to_owned())
            .map_err(io::Error::other)?;
        let connector = TlsConnector::from(
            self.tls
                .get_or_init(|| self.trust.client_config())
                .clone()
                .map_err(io::Error::other)?,
        );
        Ok(Box::new(connector.connect(name, stream).await?))
    }
}

pub async fn http_over<B>(stream: Box<dyn Stream>) -> io::Result<SendRequest<B>>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    let handshake = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .handshake(TokioIo::new(Heedful(stream)));
    let (sender, connection) = handshake.await.map_err(io::Error::other)?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

/// A server may refuse a request and hang up before its body is sent. Its answer must still be read.
struct Heedful(Box<dyn Stream>);

fn unless_hung_up<T>(written: Poll<io::Result<T>>, instead: T) -> Poll<io::Result<T>> {
    written.map(|written| match written.as_ref().map_err(io::Error::kind) {
        Err(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Ok(instead),
        _ => written,
    })
}

impl AsyncRead for Heedful {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, into)
    }
}

impl AsyncWrite for Heedful {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        unless_hung_up(Pin::new(&mut self.0).poll_write(context, bytes), bytes.len())
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        unless_hung_up(Pin::new(&mut self.0).poll_flush(context), ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

pub async fn splice(mut a: impl Stream, mut b: impl Stream) {
    const BUFFER_BYTES: usize = 64 << 10;
    let _ =
        tokio::io::copy_bidirectional_with_sizes(&mut a, &mut b, BUFFER_BYTES, BUFFER_BYTES).await;
}

pub const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

async fn resolve(to: &Destination) -> io::Result<Vec<SocketAddr>> {
    Ok(match &to.host {
        Host::Loopback => LOOPBACK.map(|address| (address, to.port).into()).to_vec(),
        Host::Address(address) => vec![(*address, to.port).into()],
        Host::Name(name) => tokio::net::lookup_host((name.as_str(), to.port)).await?.collect(),
    })
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<Box<dyn Stream>> {
    let mut first_failure = None;
    for address in addresses {
        match timeout(ADDRESS_PATIENCE, TcpStream::connect(address))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(stream) => return stream.set_nodelay(true).map(|()| Box::new(stream) as _),
            Err(error) => first_failure = first_failure.or(Some(error)),
        }
    }
    Err(first_failure.unwrap_or_else(|| io::Error::other("the name has no address")))
}
