//! HTTP to one port of a loopback: the sandbox's own, or the host's. It obeys no proxy and follows
//! no redirect, so nothing that a program says can send it elsewhere.

use std::{
    error::Error,
    io,
    net::SocketAddr,
    sync::Mutex,
    time::{Duration, Instant},
};

use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    Request,
    body::{Bytes, Incoming},
    client::conn::http1::{self, SendRequest},
    header,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpSocket, TcpStream},
    runtime::Runtime,
    time::timeout,
};
use world_core::locked;
use world_sandbox::Loopback;

use crate::{
    exchange::{BODY_BYTES_MAX, Heard, Sent},
    runtime,
};

/// A request is never sent twice, so a connection is given up before a server would close it.
const IDLE_MAX: Duration = Duration::from_millis(500);

pub type Failure = Box<dyn Error + Send + Sync>;

pub struct Client {
    /// `None` is the host's.
    pub loopback: Option<Loopback>,
    pub addresses: Vec<SocketAddr>,
    pub authority: String,
    pub base: String,
    pub idle: Mutex<Vec<Connection>>,
}

/// It runs on the thread that uses it, which spares a handover for each request.
pub struct Connection {
    sender: Option<SendRequest<Full<Bytes>>>,
    used: Instant,
    runtime: Runtime,
}

impl Client {
    pub fn exchange(&self, sent: &Sent, patience: Duration) -> Result<Heard, Failure> {
        let idle = locked(&self.idle).pop();
        let (sender, runtime) = match idle {
            Some(it) => (it.sender.filter(|_| it.used.elapsed() < IDLE_MAX), it.runtime),
            None => (None, runtime()?),
        };
        let exchanged =
            runtime.block_on(async { timeout(patience, self.send(sender, sent)).await });
        let (sender, heard) = exchanged.map_err(|_| silence(patience))??;
        locked(&self.idle).push(Connection { sender: Some(sender), used: Instant::now(), runtime });
        Ok(heard)
    }

    pub fn knock(&self, patience: Duration) -> Result<(), Failure> {
        let connected = runtime()?.block_on(async { timeout(patience, self.connect()).await });
        Ok(connected.map_err(|_| silence(patience))?.map(drop)?)
    }

    async fn send(
        &self,
        mut sender: Option<SendRequest<Full<Bytes>>>,
        sent: &Sent,
    ) -> Result<(SendRequest<Full<Bytes>>, Heard), Failure> {
        if let Some(open) = &mut sender
            && open.ready().await.is_err()
        {
            sender = None;
        }
        let mut sender = match sender {
            Some(sender) => sender,
            None => {
                let mut builder = http1::Builder::new();
                let stream = TokioIo::new(self.connect().await?);
                let (sender, connection) =
                    builder.title_case_headers(true).handshake(stream).await?;
                tokio::spawn(connection);
                sender
            }
        };
        let mut request =
            Request::builder().method(&*sent.method).uri([&*self.base, &sent.path].concat());
        if sent.headers.iter().all(|(name, _)| name != "host") {
            request = request.header(header::HOST, &self.authority);
        }
        if sent.body.is_empty() && sent.method.starts_with('P') {
            request = request.header(header::CONTENT_LENGTH, 0);
        }
        let request = sent
            .headers
            .iter()
            .fold(request, |it, (name, value)| it.header(name, value.as_bytes()));
        let response = sender.send_request(request.body(Full::from(sent.body.clone()))?).await?;
        let status = Some(response.status().as_u16());
        Ok((sender, Heard { status, path: None, body: text_of(response.into_body()).await? }))
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        let mut failure = None;
        for &address in &self.addresses {
            match async { socket(self.loopback.as_ref(), address)?.connect(address).await }.await {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or(io::ErrorKind::AddrNotAvailable.into()))
    }
}

pub fn socket(loopback: Option<&Loopback>, address: SocketAddr) -> io::Result<TcpSocket> {
    match loopback {
        Some(loopback) => Ok(TcpSocket::from_std_stream(loopback.socket_for(address)?.into())),
        None if address.is_ipv4() => TcpSocket::new_v4(),
        None => TcpSocket::new_v6(),
    }
}

pub async fn text_of(body: Incoming) -> Result<String, Failure> {
    match Limited::new(body, BODY_BYTES_MAX).collect().await {
        Ok(body) => Ok(String::from_utf8_lossy(&body.to_bytes()).into_owned()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_long()),
        Err(error) => Err(error),
    }
}

pub fn silence(patience: Duration) -> Failure {
    format!("no answer came within {}", world_core::duration::format(patience)).into()
}

pub fn too_long() -> Failure {
    format!("it said more than {} MiB at once", BODY_BYTES_MAX >> 20).into()
}
