//! The gateway's listeners, and the thread that serves them. It costs nothing until it is first used.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    io,
    net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket},
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock},
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags},
    net::sockopt,
};
use tokio::{
    io::AsyncReadExt,
    net::{TcpSocket, TcpStream},
    sync::Semaphore,
};
use world_core::{Raw, locked};

use super::{
    Attempt, Credential, HostRule, Publish,
    certificates::{self, Authority, BUNDLE_VARIABLES, Trust},
    dial::{Dialer, LOOPBACK, splice},
    dns::Query,
    egress::Egress,
    proxy,
    rules::{self, Destination, Host},
};
use crate::{
    Job, Result, Sandbox, Secrets, Seed, Step, error::During, files::Folder, wire::SocketKind,
};

/// Above the range of ephemeral ports, and unlikely to be a program's own.
const PROXY_PORT: u16 = 61_080;
const DNS_PORT: u16 = 53;
/// Further ones wait their turn. Each takes two of the caller's descriptors.
const CONNECTIONS_MAX: usize = 400;
const NAMES_MAX: usize = 100;

#[derive(Clone, Default)]
pub struct Network {
    /// It must cover the credentials' hosts too.
    pub allow: Vec<HostRule>,
    pub publish: Vec<Publish>,
    pub credentials: Vec<Credential>,
    /// Files of certificate authorities to trust, besides the system's and the environment's.
    pub authorities: BTreeSet<PathBuf>,
    /// What is masked on the record. It gains each credential as that is used.
    pub secrets: Secrets,
    /// The credentials alone, which are kept out of the answers of their hosts. It gains them likewise.
    pub lent: Secrets,
}

/// Serves until it is dropped.
pub struct Gateway {
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

enum Purpose {
    Proxy,
    Reach(Destination),
    /// On the host, for this port inside.
    Publish(u16),
}

struct Shared {
    egress: Arc<Egress>,
    own: Folder,
    /// A second connection to the sandbox, for sockets that are needed while the command runs.
    tap: OnceLock<Option<Sandbox>>,
    /// Commands that share a sandbox each take their own part of 127.0.0.0/8.
    subnet: [u8; 2],
    turns: Arc<Semaphore>,
}

impl Gateway {
    /// Listens, and tells the job's programs how to find the gateway. `own` is the sandbox's folder.
    pub fn open(
        sandbox: &Sandbox,
        own: Folder,
        network: Network,
        job: &mut Job,
        report: impl Fn(Attempt) + Send + Sync + 'static,
    ) -> Result<Self> {
        let [a, b, ..] = RandomState::new().hash_one(()).to_le_bytes();
        let subnet = [a.max(1), b];
        let proxy = SocketAddr::from((stand_in(subnet, 1), PROXY_PORT));
        let (mut listeners, dns) = listen_inside(sandbox, proxy, &network).during(Step::Network)?;
        for &Publish { host_port, port } in &network.publish {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, host_port))
                .during_for(Step::Network, format_args!("port {host_port} on the host"))?;
            listeners.push((listener, Purpose::Publish(port)));
        }
        let authority = (!network.credentials.is_empty())
            .then(Authority::new)
            .transpose()
            .during(Step::Network)?;
        point_at(job, proxy, &network, authority.as_ref());

        let (stop, stopped) = UnixStream::pair().during(Step::Network)?;
        let serve = move || {
            if is_needed(&listeners, &dns, &stopped) {
                let dialer = Dialer::from_env(Trust::with(&network.authorities));
                let egress = Arc::new(Egress {
                    network,
                    dialer,
                    authority,
                    fetching: Mutex::default(),
                    report: Box::new(report),
                });
                let turns = Arc::new(Semaphore::new(CONNECTIONS_MAX));
                // On a failure the listeners close, so the sandbox is left with no network.
                let _ = Arc::new(Shared { egress, own, tap: OnceLock::new(), subnet, turns })
                    .serve(listeners, dns, stopped);
            }
        };
        Ok(Self { stop, thread: Some(thread::Builder::new().spawn(serve).during(Step::Network)?) })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(std::net::Shutdown::Both);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Shared {
    fn serve(
        self: Arc<Self>,
        listeners: Vec<(TcpListener, Purpose)>,
        dns: UdpSocket,
        stopped: UnixStream,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let served = runtime.block_on(async {
            listeners
                .into_iter()
                .try_for_each(|(listener, purpose)| self.accept_on(listener, purpose))?;
            tokio::spawn(self.clone().answer_lookups(tokio::net::UdpSocket::from_std(dns)?));
            stopped.set_nonblocking(true)?;
            tokio::net::UnixStream::from_std(stopped)?.read(&mut [0]).await.map(drop)
        });
        let _fetched = locked(&self.egress.fetching);
        runtime.shutdown_background();
        served
    }

    fn accept_on(self: &Arc<Self>, listener: TcpListener, purpose: Purpose) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, shared, purpose) =
            (tokio::net::TcpListener::from_std(listener)?, self.clone(), Arc::new(purpose));
        tokio::spawn(async move {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                let turn = shared.turns.clone().acquire_owned().await;
                let (shared, purpose) = (shared.clone(), purpose.clone());
                tokio::spawn(async move {
                    shared.serve_client(client, &purpose).await;
                    drop(turn);
                });
            }
        });
        Ok(())
    }

    async fn serve_client(&self, client: TcpStream, purpose: &Purpose) {
        let _ = client.set_nodelay(true);
        match purpose {
            Purpose::Proxy => proxy::serve_proxy(self.egress.clone(), client).await,
            Purpose::Reach(to) => {
                proxy::serve_direct(self.egress.clone(), to.clone(), client).await
            }
            Purpose::Publish(port) => {
                for (socket, address) in
                    self.sockets(&[SocketKind::Tcp4, SocketKind::Tcp6]).into_iter().zip(LOOPBACK)
                {
                    if let Ok(server) = TcpSocket::from_std_stream(socket.into())
                        .connect((address, *port).into())
                        .await
                    {
                        let _ = server.set_nodelay(true);
                        return splice(client, server).await;
                    }
                }
            }
        }
    }

    /// An allowed name gets a loopback address of its own, where the gateway listens on its allowed ports.
    async fn answer_lookups(self: Arc<Self>, socket: tokio::net::UdpSocket) {
        let own_name = Host::parse(&rustix::system::uname().nodename().to_string_lossy());
        let (mut known, mut packet) = (HashMap::new(), [0; 1500]);
        while let Ok((length, asker)) = socket.recv_from(&mut packet).await {
            let Some(query) = Query::parse(&packet[..length]) else { continue };
            let address = match Host::parse(&query.name) {
                host if host == own_name || host == Some(Host::Loopback) => {
                    Some(Ipv4Addr::LOCALHOST)
                }
                Some(host) => known.get(&host).copied().or_else(|| {
                    let address = self.stand_in_for(&host, known.len(), query.wants_ipv4)?;
                    known.insert(host, address);
                    Some(address)
                }),
                None => None,
            };
            let _ = socket.send_to(&query.answer(address), asker).await;
        }
    }

    fn stand_in_for(self: &Arc<Self>, host: &Host, known: usize, report: bool) -> Option<Ipv4Addr> {
        let ports = ports_of(&self.egress.network.allow, host);
        if ports.is_empty() || known >= NAMES_MAX {
            let too_many = || rules::Denial {
                reason: format!("more than {NAMES_MAX} names were looked up past the proxy"),
                flag: None,
            };
            let denial = rules::decide(
                &self.egress.network.allow,
                &Destination { host: host.clone(), port: 443 },
            )
            .err()
            .unwrap_or_else(too_many);
            // A lookup is two questions, one for each kind of address.
            report.then(|| self.egress.report_denial(host, None, &denial));
            return None;
        }
        let address = stand_in(self.subnet, 2 + known as u8);
        for port in ports {
            let listener =
                listen(self.sockets(&[SocketKind::Tcp4]).pop()?, (address, port).into()).ok()?;
            self.accept_on(listener, Purpose::Reach(Destination { host: host.clone(), port }))
                .ok()?;
        }
        Some(address)
    }

    fn sockets(&self, kinds: &[SocketKind]) -> Vec<OwnedFd> {
        self.tap
            .get_or_init(|| Sandbox::join(&self.own))
            .as_ref()
            .and_then(|tap| tap.sockets(kinds).ok())
            .unwrap_or_default()
    }
}

fn listen_inside(
    sandbox: &Sandbox,
    proxy: SocketAddr,
    network: &Network,
) -> io::Result<(Vec<(TcpListener, Purpose)>, UdpSocket)> {
    let [tcp, udp] = sandbox
        .sockets(&[SocketKind::Tcp4, SocketKind::Udp4])?
        .try_into()
        .map_err(|_| io::ErrorKind::Unsupported)?;
    sockopt::set_socket_reuseaddr(&udp, true)?;
    rustix::net::bind(&udp, &SocketAddr::from((Ipv4Addr::LOCALHOST, DNS_PORT)))?;
    let mut listeners = vec![(listen(tcp, proxy)?, Purpose::Proxy)];
    for port in ports_of(&network.allow, &Host::Loopback) {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("port {port} in the sandbox: {error}"))
        };
        for (socket, address) in
            sandbox.sockets(&[SocketKind::Tcp4, SocketKind::Tcp6])?.into_iter().zip(LOOPBACK)
        {
            match listen(socket, (address, port).into()) {
                Ok(listener) => listeners
                    .push((listener, Purpose::Reach(Destination { host: Host::Loopback, port }))),
                Err(error)
                    if address.is_ipv6() && error.kind() == io::ErrorKind::AddrNotAvailable => {}
                Err(error) => return Err(named(error)),
            }
        }
    }
    Ok((listeners, udp.into()))
}

fn listen(socket: OwnedFd, address: SocketAddr) -> io::Result<TcpListener> {
    // Two commands in one sandbox may be granted the same port.
    sockopt::set_socket_reuseport(&socket, true)?;
    rustix::net::bind(&socket, &address)?;
    rustix::net::listen(&socket, 1024)?;
    Ok(socket.into())
}

fn ports_of(rules: &[HostRule], host: &Host) -> BTreeSet<u16> {
    rules.iter().filter(|rule| rule.covers(host)).flat_map(HostRule::ports).copied().collect()
}

fn stand_in([a, b]: [u8; 2], number: u8) -> Ipv4Addr {
    Ipv4Addr::new(127, a, b, number)
}

/// Waits for the first packet or connection, or for the end.
fn is_needed(listeners: &[(TcpListener, Purpose)], dns: &UdpSocket, stopped: &UnixStream) -> bool {
    let fds = [stopped.as_fd(), dns.as_fd()]
        .into_iter()
        .chain(listeners.iter().map(|(listener, _)| listener.as_fd()));
    let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, None));
    fds[0].revents().is_empty()
}

/// Sets the proxy variables, and gives TLS clients the host's authorities and the run's own.
fn point_at(job: &mut Job, proxy: SocketAddr, network: &Network, authority: Option<&Authority>) {
    let url = format!("http://{proxy}");
    let mut variables: Vec<_> = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"]
        .map(|name| (name, url.clone()))
        .into();
    variables.extend(
        ["no_proxy", "NO_PROXY"].map(|name| (name, "localhost,127.0.0.1,::1,0.0.0.0".into())),
    );
    let trust = (!network.allow.is_empty()).then(|| Trust::with(&network.authorities));
    if let Some(trust) = trust.filter(|trust| authority.is_some() || !trust.is_systems_alone()) {
        let path = format!("/run/world/authorities-{}.pem", proxy.ip());
        let all = trust.certificates();
        let content: String = authority
            .map(|own| &own.certificate)
            .into_iter()
            .chain(&all)
            .map(certificates::to_pem)
            .collect();
        job.seeds.push(Seed {
            path: Raw::new(&path),
            content: Raw::new(content),
            only_if_absent: false,
        });
        variables.extend(BUNDLE_VARIABLES.map(|name| (name, path.clone())));
    }
    // In front, so that a variable that the user set prevails.
    job.env
        .splice(..0, variables.into_iter().map(|(name, value)| (Raw::new(name), Raw::new(value))));
}
