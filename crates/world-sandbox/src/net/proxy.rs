//! HTTP at the gateway: the proxy itself, and the hosts for which credentials are added.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http_body_util::{BodyExt, Full, combinators::BoxBody};
use hyper::{
    Method, Request, Response, StatusCode, Uri,
    body::{Body, Bytes, Frame, Incoming},
    client::conn::http1::SendRequest,
    ext::ReasonPhrase,
    header::{self, HeaderValue},
    server::conn::http1,
    service::service_fn,
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, split},
    sync::Mutex,
};
use tokio_rustls::TlsAcceptor;
use world_core::locked;

use super::{
    dial::{Route, Stream, http_over, splice},
    egress::{Egress, Refusal},
    rules::{Denial, Destination, Host},
};
use crate::Redactor;

const TLS_HANDSHAKE: u8 = 0x16;

type Reply = Response<BoxBody<Bytes, hyper::Error>>;

/// One client connection, and the server connection that it last used.
struct Session {
    egress: Arc<Egress>,
    /// Unset on the proxy's own port, where each request names its destination.
    bound: Option<Destination>,
    tls: bool,
    server: Mutex<Option<Server>>,
}

struct Server {
    at: Destination,
    sender: SendRequest<Incoming>,
    /// Set if the server is the user's own proxy: with its credentials, if it has any.
    upstream: Option<Option<HeaderValue>>,
}

/// Serves a client that obeys the proxy variables.
pub async fn serve_proxy(egress: Arc<Egress>, client: impl Stream + 'static) {
    serve_http(egress, None, false, Box::new(client)).await
}

/// Serves a client that believes it has reached `to`.
pub async fn serve_direct(egress: Arc<Egress>, to: Destination, client: impl Stream + 'static) {
    if egress.has_credential_for(&to) {
        let _ = intercept(egress, to, client).await;
    } else if let Ok(server) = tunnel(&egress, &to).await {
        splice(client, server).await;
    }
}

async fn tunnel(egress: &Egress, to: &Destination) -> Result<Box<dyn Stream>, Refusal> {
    egress.attempt(to, false, |route| async move { egress.dialer.tunnel(&route, to).await }).await
}

async fn intercept(
    egress: Arc<Egress>,
    to: Destination,
    client: impl Stream + 'static,
) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let tls = client.fill_buf().await?.first() == Some(&TLS_HANDSHAKE);
    let client: Box<dyn Stream> = match egress.authority.as_ref().filter(|_| tls) {
        Some(authority) => Box::new(
            TlsAcceptor::from(authority.server_config(&to.host).map_err(io::Error::other)?)
                .accept(client)
                .await?,
        ),
        None => Box::new(client),
    };
    serve_http(egress, Some(to), tls, client).await;
    Ok(())
}

/// Boxed, since a `CONNECT` leads back here.
fn serve_http(
    egress: Arc<Egress>,
    bound: Option<Destination>,
    tls: bool,
    client: Box<dyn Stream>,
) -> Pin<Box<dyn Future<Output = ()> + Send>> {
    let session = Arc::new(Session { egress, bound, tls, server: Mutex::new(None) });
    let service = service_fn(move |request| {
        let session = session.clone();
        async move { Ok::<_, !>(session.answer(request).await) }
    });
    let connection = http1::Builder::new()
        .preserve_header_case(true)
        .auto_date_header(false)
        .serve_connection(TokioIo::new(client), service);
    Box::pin(async move { drop(connection.with_upgrades().await) })
}

impl Session {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let Some(to) = self.bound.clone().or_else(|| Destination::of_uri(request.uri())) else {
            return plain(
                StatusCode::BAD_REQUEST,
                "World's proxy needs a plain host name or address",
            );
        };
        let answered = match (request.method() == Method::CONNECT, &self.bound) {
            (true, None) => self.connect(request, to.clone()).await,
            _ => self.forward(request, &to).await,
        };
        answered.unwrap_or_else(|refusal| match refusal {
            Refusal::Denied(_) => {
                plain(StatusCode::FORBIDDEN, &format!("World denied {to}: {}", refusal.cause()))
            }
            Refusal::Failed(_) => plain(
                StatusCode::BAD_GATEWAY,
                &format!("World could not reach {to}: {}", refusal.cause()),
            ),
        })
    }

    async fn connect(&self, request: Request<Incoming>, to: Destination) -> Result<Reply, Refusal> {
        let egress = self.egress.clone();
        let server =
            if egress.has_credential_for(&to) { None } else { Some(tunnel(&egress, &to).await?) };
        tokio::spawn(async move {
            match (hyper::upgrade::on(request).await.map(TokioIo::new), server) {
                (Ok(client), Some(server)) => splice(client, server).await,
                (Ok(client), None) => drop(intercept(egress, to, client).await),
                (Err(_), _) => {}
            }
        });
        Ok(Response::default())
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        to: &Destination,
    ) -> Result<Reply, Refusal> {
        let tls = self.tls || request.uri().scheme_str() == Some("https");
        let name = self.named_host(&request, to, tls)?;
        // A credential never travels in the clear, unless it stays on this machine.
        let with_credentials =
            self.egress.has_credential_for(to) && (tls || to.host == Host::Loopback);
        let client_upgrade = hyper::upgrade::on(&mut request);
        for name in ["proxy-authorization", "proxy-connection"] {
            request.headers_mut().remove(name);
        }

        let mut server = self.server.lock().await;
        let reusable = match &mut *server {
            Some(server) => {
                server.at == *to && (tls == self.tls) && server.sender.ready().await.is_ok()
            }
            None => false,
        };
        let mut open = match server.take().filter(|_| reusable) {
            Some(open) => open,
            None => self.open(to, tls.then_some(&name)).await?,
        };
        if with_credentials {
            request = self.add_credentials(request, to).await?;
        }
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let target =
            if open.upstream.is_some() { format!("http://{to}{path}") } else { path.to_owned() };
        *request.uri_mut() = target.parse().map_err(io::Error::other)?;
        request.headers_mut().extend(
            open.upstream
                .clone()
                .flatten()
                .map(|credentials| (header::PROXY_AUTHORIZATION, credentials)),
        );
        let mut response = open.sender.send_request(request).await.map_err(io::Error::other)?;
        *server = (tls == self.tls).then_some(open);

        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let redactor = with_credentials.then(|| self.egress.network.lent.redactor());
            tokio::spawn(join_upgraded(
                client_upgrade,
                hyper::upgrade::on(&mut response),
                redactor,
            ));
        }
        if with_credentials {
            self.without_secrets(response)
        } else {
            Ok(response.map(BodyExt::boxed))
        }
    }

    /// A server that hosts many names goes by the request's, so that must be the one that was allowed.
    fn named_host(
        &self,
        request: &Request<Incoming>,
        to: &Destination,
        tls: bool,
    ) -> Result<String, Refusal> {
        let mut names = request
            .headers()
            .get_all(header::HOST)
            .iter()
            .map(|value| Uri::try_from(value.as_bytes()).ok());
        let name = names
            .next()
            .flatten()
            .filter(|_| names.next().is_none())
            .and_then(|uri| uri.host().map(String::from));
        name.filter(|name| {
            Host::parse(name).as_ref() == Some(&to.host) || (!tls && to.host == Host::Loopback)
        })
        .ok_or_else(|| {
            let denial = Denial {
                reason: "the request's Host header names another host, or none".into(),
                flag: None,
            };
            self.egress.report_denial(&to.host, Some(to.port), &denial);
            Refusal::Denied(denial)
        })
    }

    async fn open(&self, to: &Destination, tls_name: Option<&String>) -> Result<Server, Refusal> {
        let dialer = &self.egress.dialer;
        let connect = |route| async move {
            let (stream, upstream) = match (tls_name, &route) {
                (Some(name), _) => {
                    (dialer.secure(dialer.tunnel(&route, to).await?, name).await?, None)
                }
                (None, Route::Upstream(upstream)) => {
                    (dialer.first_hop(&route).await?, Some(upstream.basic_auth().cloned()))
                }
                (None, Route::Direct(_)) => (dialer.first_hop(&route).await?, None),
            };
            Ok(Server { at: to.clone(), sender: http_over(stream).await?, upstream })
        };
        self.egress.attempt(to, tls_name.is_none(), connect).await
    }

    async fn add_credentials(
        &self,
        mut request: Request<Incoming>,
        to: &Destination,
    ) -> io::Result<Request<Incoming>> {
        // A compressed answer could not be searched for the credential.
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        request.headers_mut().remove(header::SEC_WEBSOCKET_EXTENSIONS);
        let (egress, to) = (self.egress.clone(), to.clone());
        let filled = tokio::task::spawn_blocking(move || {
            let _fetching = locked(&egress.fetching);
            let mut credentials =
                egress.network.credentials.iter().filter(|credential| credential.is_for(&to));
            credentials
                .try_for_each(|credential| {
                    credential.fill_in(
                        request.headers_mut(),
                        [&egress.network.secrets, &egress.network.lent],
                    )
                })
                .map(|()| request)
        });
        filled.await?
    }

    /// Servers quote a key back, in errors above all.
    fn without_secrets(&self, mut response: Response<Incoming>) -> Result<Reply, Refusal> {
        let encodings = [header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
        let is_plain = |it: &HeaderValue| {
            ["", "identity", "chunked"]
                .iter()
                .any(|plain| it.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
        };
        if !response.body().is_end_stream()
            && !encodings.iter().flat_map(|name| response.headers().get_all(name)).all(is_plain)
        {
            return Err(io::Error::other(
                "it encoded its answer unasked, so the credential cannot be masked in it",
            )
            .into());
        }
        let secrets = &self.egress.network.lent;
        for value in response.headers_mut().values_mut() {
            *value = HeaderValue::from_bytes(&secrets.redact(value.as_bytes()))
                .unwrap_or(HeaderValue::from_static(""));
        }
        response.extensions_mut().remove::<ReasonPhrase>();
        Ok(response
            .map(|body| Redacted { body, redactor: secrets.redactor(), ended: false }.boxed()))
    }
}

/// After such a pause, the sender on an upgraded connection is taken to wait for an answer.
const HOLDING_MAX: Duration = Duration::from_millis(250);

async fn join_upgraded(
    client: OnUpgrade,
    server: OnUpgrade,
    redactor: Option<Redactor>,
) -> io::Result<()> {
    let (Ok(client), Ok(server)) = (client.await.map(TokioIo::new), server.await.map(TokioIo::new))
    else {
        return Ok(());
    };
    let Some(mut redactor) = redactor else {
        splice(client, server).await;
        return Ok(());
    };
    let ((mut asked, mut to_client), (mut answered, mut to_server)) =
        (split(client), split(server));
    tokio::spawn(async move {
        let _ = tokio::io::copy(&mut asked, &mut to_server).await;
        to_server.shutdown().await
    });
    let mut chunk = vec![0; 16 << 10];
    loop {
        let passed = match tokio::time::timeout(HOLDING_MAX, answered.read(&mut chunk)).await {
            Ok(Ok(length @ 1..)) => redactor.push(&chunk[..length]),
            Ok(_) => break,
            Err(_) => redactor.pass_early(),
        };
        to_client.write_all(&passed).await?;
        to_client.flush().await?;
    }
    to_client.write_all(&redactor.finish()).await?;
    to_client.shutdown().await
}

/// The message is the status line's phrase too, since that is all that many tools show of a failed `CONNECT`.
fn plain(status: StatusCode, message: &str) -> Reply {
    let mut response = Response::new(
        Full::new(Bytes::from(format!("{message}\n"))).map_err(|never| match never {}).boxed(),
    );
    *response.status_mut() = status;
    if let Ok(phrase) = ReasonPhrase::try_from(message.as_bytes()) {
        response.extensions_mut().insert(phrase);
    }
    response
}

struct Redacted {
    body: Incoming,
    redactor: Redactor,
    ended: bool,
}

impl Body for Redacted {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let passed = match ready!(Pin::new(&mut self.body).poll_frame(context))
            .transpose()?
            .map(Frame::into_data)
        {
            Some(Ok(data)) => self.redactor.push(&data),
            // Trailers come last, and are dropped.
            Some(Err(_)) | None => {
                self.ended = true;
                self.redactor.finish()
            }
        };
        Poll::Ready(Some(Ok(Frame::data(passed.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.ended
    }
}
