//! Stands in for adb's server on the sandbox's loopback, and shows one device of the real server.
//! Forwards are its own: they listen in the sandbox, so they open no port on the host and end with it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use world_core::{Raw, locked};

use super::{
    Device,
    protocol::{self, OKAY, framed, read_framed},
    request::{Meaning, decide},
};
use crate::{Sandbox, Seen, wire::SocketKind};

/// Where adb looks for its server unless it is told otherwise.
pub const PORT: u16 = 5037;
const CONNECTIONS_MAX: usize = 64;
const FORWARDS_MAX: usize = 32;

/// Serves until it is dropped.
pub struct Gateway {
    shared: Arc<Shared>,
    _door: Door,
}

struct Shared {
    device: Device,
    /// For sockets in the sandbox's network.
    tap: Mutex<Sandbox>,
    forwards: Mutex<BTreeMap<u16, (String, Door)>>,
    connections: AtomicUsize,
    report: Arc<dyn Fn(Seen) + Send + Sync>,
}

/// A port that is served until this is dropped.
struct Door(TcpListener);

impl Gateway {
    pub fn open(
        device: Device,
        tap: Sandbox,
        report: Arc<dyn Fn(Seen) + Send + Sync>,
    ) -> io::Result<Self> {
        let (forwards, connections) = Default::default();
        let shared = Arc::new(Shared { device, tap: tap.into(), forwards, connections, report });
        let _door = shared.listen(PORT, |shared, mut client| {
            if let Err(error) = shared.serve(client) {
                let _ = client.write_all(&[b"FAIL", &framed(error.to_string())[..]].concat());
            }
        })?;
        Ok(Self { shared, _door })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        locked(&self.shared.forwards).clear();
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

impl Shared {
    fn listen(
        self: &Arc<Self>,
        port: u16,
        serve: impl Fn(&Arc<Self>, &TcpStream) + Clone + Send + 'static,
    ) -> io::Result<Door> {
        let socket = locked(&self.tap)
            .sockets(&[SocketKind::Tcp4])?
            .pop()
            .ok_or(io::ErrorKind::Unsupported)?;
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &std::net::SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))?;
        rustix::net::listen(&socket, 128)?;
        let listener = TcpListener::from(socket);
        listener.set_nonblocking(false)?;
        let (door, shared) = (Door(listener.try_clone()?), self.clone());
        thread::Builder::new().spawn(move || {
            while let Ok((client, _)) = listener.accept() {
                if shared.connections.load(Ordering::Relaxed) >= CONNECTIONS_MAX {
                    shared
                        .note(b"", Some(format!("{CONNECTIONS_MAX} connections are open already")));
                    continue;
                }
                let (own, serve) = (shared.clone(), serve.clone());
                shared.connections.fetch_add(1, Ordering::Relaxed);
                let spawned = thread::Builder::new().spawn(move || {
                    let _ = client.set_nodelay(true);
                    serve(&own, &client);
                    own.connections.fetch_sub(1, Ordering::Relaxed);
                });
                shared.connections.fetch_sub(spawned.is_err().into(), Ordering::Relaxed);
            }
        })?;
        Ok(door)
    }

    fn serve(self: &Arc<Self>, mut client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(protocol::PATIENCE))?;
        let (port, mut selected) = (self.device.server_port, None);
        loop {
            let request = read_framed(client)?;
            let meaning = decide(&self.device, &request, selected.is_some());
            if !matches!(meaning, Ok(Meaning::Ask(_) | Meaning::Select(_))) {
                self.note(&request, meaning.as_ref().err().cloned());
            }
            let answer = match meaning.map_err(io::Error::other)? {
                Meaning::Select(with_id) => {
                    selected = Some(self.device.select()?);
                    client.write_all(
                        &[OKAY, &1u64.to_le_bytes()[..if with_id { 8 } else { 0 }]].concat(),
                    )?;
                    continue;
                }
                Meaning::Service => {
                    let server = selected.ok_or(io::ErrorKind::NotConnected)?;
                    protocol::ask(&server, &request)?;
                    client.write_all(OKAY)?;
                    return relay(client, &server, &server, pass_all);
                }
                // What else the client sends is dropped: the server would take it for a request.
                Meaning::Ask(question) => {
                    let server = protocol::open(port, &question)?;
                    client.write_all(OKAY)?;
                    return relay(client, &server, io::sink(), pass_all);
                }
                Meaning::List(question) => {
                    let server = protocol::open(port, &question)?;
                    client.write_all(OKAY)?;
                    return relay(client, &server, io::sink(), |server, client| {
                        self.pass_lists(server, client)
                    });
                }
                Meaning::Forward { port, to, may_replace } => {
                    let chosen = self.forward(port, to, may_replace)?.to_string();
                    [OKAY, &if port == 0 { framed(chosen) } else { Vec::new() }].concat()
                }
                Meaning::Unforward(which) => {
                    let mut forwards = locked(&self.forwards);
                    if let Some(port) = which.filter(|port| !forwards.contains_key(port)) {
                        return Err(io::Error::other(format!("listener 'tcp:{port}' not found")));
                    }
                    forwards.retain(|port, _| which.is_some_and(|which| which != *port));
                    OKAY.to_vec()
                }
                Meaning::ListForwards => {
                    let line = |(port, (to, _)): (&u16, &(String, Door))| {
                        format!("{} tcp:{port} {to}\n", self.device.serial)
                    };
                    framed(locked(&self.forwards).iter().map(line).collect::<String>())
                }
            };
            return client.write_all(&[OKAY, &answer].concat());
        }
    }

    /// A list is sent again only if it changed, so that another device's comings and goings do not show.
    fn pass_lists(&self, server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
        let mut last = None;
        loop {
            let own = self.device.line_in(&read_framed(server)?).map(|line| {
                match line.split_once("transport_id:") {
                    Some((start, _)) => format!("{start}transport_id:1\n"),
                    None => format!("{line}\n"),
                }
            });
            if last.replace(own.clone()).is_none_or(|last| last != own) {
                client.write_all(&framed(own.unwrap_or_default()))?;
            }
        }
    }

    fn forward(self: &Arc<Self>, port: u16, to: String, may_replace: bool) -> io::Result<u16> {
        let mut forwards = locked(&self.forwards);
        if !may_replace && forwards.contains_key(&port) {
            return Err(io::Error::other("cannot rebind existing socket"));
        }
        forwards.remove(&port);
        if forwards.len() >= FORWARDS_MAX {
            return Err(io::Error::other(format!("a target has at most {FORWARDS_MAX} forwards")));
        }
        let socket = to.clone();
        let door = self.listen(port, move |shared, client| {
            shared.note(socket.as_bytes(), None);
            let _ = shared.device.select().and_then(|server| {
                protocol::ask(&server, socket.as_bytes())?;
                relay(client, &server, &server, pass_all)
            });
        })?;
        let port = door.0.local_addr()?.port();
        forwards.insert(port, (to, door));
        Ok(port)
    }

    fn note(&self, request: &[u8], refusal: Option<String>) {
        (self.report)(Seen::Device { request: Raw::from_bytes(request), refusal });
    }
}

/// Until either side closes, which for adb ends both directions.
fn relay(
    client: &TcpStream,
    server: &TcpStream,
    mut onward: impl Write + Send,
    back: impl FnOnce(&TcpStream, &TcpStream) -> io::Result<()>,
) -> io::Result<()> {
    [client, server].iter().try_for_each(|side| side.set_read_timeout(None))?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, move || {
            let _ = io::copy(&mut &*client, &mut onward);
            // All that was sent is delivered first.
            let _ = server.shutdown(Shutdown::Write);
        })?;
        let _ = back(server, client);
        let _ = [client, server].map(|side| side.shutdown(Shutdown::Both));
        Ok(())
    })
}

fn pass_all(mut server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
    io::copy(&mut server, &mut client).map(drop)
}
