//! The broker, as a program inside `world run` reaches it: a socket that only that sandbox has.
//!
//! Each connection carries one line of JSON each way. Closing it early cancels the call.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    os::{
        fd::AsFd,
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use world_core::locked;
use world_sandbox::poll::readable;

use super::{Cancel, Door, Reply, Request, Session, SessionOptions, session::CANCEL_INTERVAL};
use crate::{Error, Location, Notice, Result, run::PROGRAMS, tools::Listed};

/// Tells a command which of its sandbox's doors is its own run's.
pub const VARIABLE: &str = "WORLD_DOOR";
const PREFIX: &str = "world-door-";
const LINE_BYTES_MAX: u64 = 40 << 20;
const CALLS_MAX: usize = 32;
const SILENCE_MAX: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
enum Knock {
    Tools,
    Schema(String),
    Call(Request),
}

/// The outer side. It can do nothing that an agent cannot, so deciding is out of the sandbox's reach.
pub struct SandboxDoor {
    pub name: String,
    opening: (Location, fn(Notice), SessionOptions),
    session: Mutex<Option<std::sync::Arc<Session>>>,
    closed: Cancel,
}

/// The inner side.
pub struct Remote(SocketAddr);

impl SandboxDoor {
    pub fn new(id: &str, location: Location, notify: fn(Notice), options: SessionOptions) -> Self {
        Self {
            name: format!("{PREFIX}{id}"),
            opening: (location, notify, options),
            session: Mutex::default(),
            closed: Cancel::default(),
        }
    }

    /// Serves while `body` runs, then ends whatever was started through it.
    pub fn serve_during<T>(&self, listener: UnixListener, body: impl FnOnce() -> T) -> T {
        let listener = &listener;
        let calls = &AtomicUsize::new(0);
        let result = thread::scope(|scope| {
            scope.spawn(move || {
                while let Ok((client, _)) = listener.accept() {
                    if calls.fetch_add(1, Ordering::Relaxed) >= CALLS_MAX {
                        let _ = send(
                            &client,
                            &json!({"Err": format!("{CALLS_MAX} calls are running")}),
                        );
                        calls.fetch_sub(1, Ordering::Relaxed);
                        continue;
                    }
                    scope.spawn(move || {
                        let _ = send(&client, &self.answer(&client).map_err(|error| error.told()));
                        calls.fetch_sub(1, Ordering::Relaxed);
                    });
                }
            });
            let result = body();
            self.closed.cancel();
            let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
            result
        });
        // A job that cannot be recorded here is closed as lost by the next command.
        let _ = locked(&self.session).take().map(|session| session.close());
        result
    }

    fn answer(&self, client: &UnixStream) -> Result<Value> {
        client.set_read_timeout(Some(SILENCE_MAX))?;
        client.set_write_timeout(Some(SILENCE_MAX))?;
        let (knock, cancel) = (receive(client)?, &Cancel::default());
        let session = self.session()?;
        let request = match knock {
            Knock::Tools => return Ok(json!(session.tools()?)),
            Knock::Schema(tool) => return session.schema(&tool),
            Knock::Call(request) => request,
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                await_input(client, &self.closed);
                cancel.cancel();
            });
            let reply = session.call(request, cancel);
            let _ = client.shutdown(Shutdown::Read);
            Ok(reply?.0)
        })
    }

    fn session(&self) -> Result<std::sync::Arc<Session>> {
        let (mut session, (location, notify, options)) =
            (locked(&self.session), self.opening.clone());
        let open = session
            .take()
            .map_or_else(|| Session::open(location, notify, options).map(Into::into), Ok)?;
        Ok(session.insert(open).clone())
    }
}

impl Remote {
    /// Whether this process is in a sandbox, where World's store is not.
    pub fn is_needed() -> bool {
        Path::new(PROGRAMS).join("world").exists()
    }

    /// Clients start their servers with few variables, so the kernel's list of sockets is the authority.
    pub fn find() -> Result<Self> {
        let (sockets, own) = (fs::read_to_string("/proc/net/unix")?, std::env::var(VARIABLE).ok());
        let doors = sockets.lines().filter_map(|line| line.rsplit_once(" @")).map(|(_, name)| name);
        let door = doors
            .filter(|name| name.starts_with(PREFIX))
            .max_by_key(|name| Some(*name) == own.as_deref());
        let missing = || {
            Error::refused(
                "World's tools are offered only to a command that `world run` started",
                "",
            )
        };
        Ok(Self(SocketAddr::from_abstract_name(door.ok_or_else(missing)?)?))
    }

    fn knock<T: DeserializeOwned>(&self, knock: &Knock, cancel: &Cancel) -> Result<T> {
        let door = UnixStream::connect_addr(&self.0)?;
        let sent = send(&door, knock);
        if !await_input(&door, cancel) {
            return Err(Error::refused("the call was cancelled", ""));
        }
        let answer = receive::<Result<T, String>>(&door).or_else(|error| sent.and(Err(error)))?;
        answer.map_err(|why| Error::refused(why, ""))
    }
}

impl Door for Remote {
    fn tools(&self) -> Result<Vec<Listed>> {
        self.knock(&Knock::Tools, &Cancel::default())
    }

    fn schema(&self, tool: &str) -> Result<Value> {
        self.knock(&Knock::Schema(tool.into()), &Cancel::default())
    }

    fn call(&self, request: Request, cancel: &Cancel) -> Result<Reply> {
        self.knock(&Knock::Call(request), cancel)
    }

    /// Jobs belong to the run, and end with it.
    fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// Whether there is something to read, or the end, before the wait is cancelled.
fn await_input(stream: &UnixStream, cancel: &Cancel) -> bool {
    while !cancel.is_cancelled() {
        if readable([stream.as_fd()], Some(CANCEL_INTERVAL))[0] {
            return true;
        }
    }
    false
}

fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(LINE_BYTES_MAX)).read_until(b'\n', &mut line)?;
    if line.pop() != Some(b'\n') {
        return Err(io::Error::other("the message was cut short, or is larger than 40 MiB"));
    }
    Ok(serde_json::from_slice(&line)?)
}
