//! One socket for every protocol: HTTP/1.1 and HTTP/2, with TLS 1.3 if it is configured.

use std::{
    fmt, fs, io,
    net::SocketAddr,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use axum::Router;
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
    service::TowerToHyperService,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader},
    net::{TcpListener, UnixListener},
    sync::{Semaphore, watch},
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

/// Further ones wait to be accepted.
pub const CONNECTIONS_MAX: u32 = 1024;
/// For a handshake, a request's head, or the next request on an idle connection.
const SILENCE_MAX: Duration = Duration::from_secs(30);
const STREAMS_PER_CONNECTION_MAX: u32 = 128;

#[derive(Clone, Debug)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Files in PEM form.
#[derive(Clone, Debug)]
pub struct Tls {
    pub certificates: PathBuf,
    pub key: PathBuf,
    /// If given, every client must show a certificate that this authority signed, as well as its token.
    pub client_authority: Option<PathBuf>,
}

pub struct Listener {
    socket: Socket,
    tls: Option<TlsAcceptor>,
    pub address: Address,
    pub connections: Arc<Semaphore>,
}

enum Socket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

impl Address {
    /// Whether tokens could cross a network on their way to it.
    pub fn needs_tls(&self) -> bool {
        matches!(self, Self::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }
}

impl Listener {
    pub async fn bind(address: &Address, tls: Option<&Tls>) -> io::Result<Self> {
        if address.needs_tls() && tls.is_none() {
            return Err(io::Error::other(format!(
                "{address} is not on loopback, so it needs TLS: give --tls-cert and --tls-key"
            )));
        }
        let tls = tls.map(Tls::acceptor).transpose()?;
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        };
        let (socket, address) = match address {
            Address::Tcp(wanted) => {
                let socket = TcpListener::bind(wanted).await.map_err(named)?;
                let address = Address::Tcp(socket.local_addr()?);
                (Socket::Tcp(socket), address)
            }
            Address::Unix(path) => {
                (Socket::Unix(bind_private(path).map_err(named)?), address.clone())
            }
        };
        Ok(Self {
            socket,
            tls,
            address,
            connections: Arc::new(Semaphore::new(CONNECTIONS_MAX as usize)),
        })
    }

    pub fn is_secure(&self) -> bool {
        self.tls.is_some()
    }

    /// Never returns. Once `closing` is set, each connection ends after the requests that it has begun.
    pub async fn serve(&self, router: Router, closing: watch::Receiver<bool>) {
        while let Ok(turn) = self.connections.clone().acquire_owned().await {
            let accepted: io::Result<Box<dyn Connection>> = match &self.socket {
                Socket::Tcp(socket) => socket.accept().await.and_then(|(client, _)| {
                    client.set_nodelay(true).map(|()| Box::new(client) as _)
                }),
                Socket::Unix(socket) => {
                    socket.accept().await.map(|(client, _)| Box::new(client) as _)
                }
            };
            let Ok(client) = accepted else {
                // Out of descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let (tls, router, closing) = (self.tls.clone(), router.clone(), closing.clone());
            tokio::spawn(async move {
                let _ = converse(client, tls, router, closing).await;
                drop(turn);
            });
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.address {
            let _ = fs::remove_file(path);
        }
    }
}

async fn converse(
    mut client: Box<dyn Connection>,
    tls: Option<TlsAcceptor>,
    router: Router,
    mut closing: watch::Receiver<bool>,
) -> io::Result<()> {
    if let Some(tls) = tls {
        client = Box::new(timeout(SILENCE_MAX, tls.accept(client)).await??);
    }
    // Telling the versions apart has no timeout of its own.
    let mut client = BufReader::new(client);
    tokio::select! {
        first = timeout(SILENCE_MAX, client.fill_buf()) => drop(first??),
        _ = closing.wait_for(|closing| *closing) => return Ok(()),
    }
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(SILENCE_MAX);
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(STREAMS_PER_CONNECTION_MAX)
        .keep_alive_interval(SILENCE_MAX);
    let mut connection = std::pin::pin!(
        builder.serve_connection(TokioIo::new(client), TowerToHyperService::new(router))
    );
    tokio::select! {
        ended = connection.as_mut() => return ended.map_err(io::Error::other),
        _ = async { closing.wait_for(|closing| *closing).await.map(drop) } => connection.as_mut().graceful_shutdown(),
    }
    connection.await.map_err(io::Error::other)
}

/// Takes the place of a socket that a killed server left, and of nothing else.
fn bind_private(path: &Path) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket());
    if is_socket
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    let socket = UnixListener::bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o600)).map(|()| socket)
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no large C build")]
pub(crate) fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Tls {
    fn acceptor(&self) -> io::Result<TlsAcceptor> {
        let unfit = |path: &Path, error: &dyn fmt::Display| {
            io::Error::other(format!("{}: {error}", path.display()))
        };
        let chain = |path: &Path| match CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        {
            Ok(chain) if chain.is_empty() => {
                Err(unfit(path, &"it holds no certificate in PEM form"))
            }
            chain => chain.map_err(|error| unfit(path, &error)),
        };
        let provider = Arc::new(cryptography());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(io::Error::other)?;
        let builder = match &self.client_authority {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let mut roots = RootCertStore::empty();
                chain(path)?
                    .into_iter()
                    .try_for_each(|root| roots.add(root))
                    .map_err(|error| unfit(path, &error))?;
                builder.with_client_cert_verifier(
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider)
                        .build()
                        .map_err(|error| unfit(path, &error))?,
                )
            }
        };
        let key =
            PrivateKeyDer::from_pem_file(&self.key).map_err(|error| unfit(&self.key, &error))?;
        let mut config = builder
            .with_single_cert(chain(&self.certificates)?, key)
            .map_err(|error| unfit(&self.key, &error))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Arc::new(config).into())
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some(path) = text
            .strip_prefix("unix:")
            .or(text.contains('/').then_some(text).filter(|text| !text.contains("://")))
        {
            return Ok(Self::Unix(path.into()));
        }
        let port = text
            .strip_prefix("localhost:")
            .unwrap_or(text)
            .parse::<u16>()
            .map(|port| ([127, 0, 0, 1], port).into());
        port.or_else(|_| text.parse())
            .map(Self::Tcp)
            .map_err(|_| "write a port, an address such as 127.0.0.1:7644, or unix:PATH")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_a_socket_go_without_tls() {
        for (text, needs) in [
            ("7644", false),
            ("localhost:1", false),
            ("127.9.9.9:1", false),
            ("[::1]:1", false),
            ("[::ffff:127.0.0.1]:1", false),
            ("unix:a", false),
            ("/run/a", false),
            ("0.0.0.0:1", true),
            ("[::]:1", true),
            ("192.0.2.1:1", true),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().needs_tls(), needs, "{text}");
        }
        assert!(
            "example.test:1".parse::<Address>().is_err()
                && "http://127.0.0.1:1".parse::<Address>().is_err()
        );
    }
}
