//! Starting or joining a sandbox, and running a command in it.

pub mod service;
pub mod standby;

use std::{
    fs::{File, TryLockError},
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use rustix::{
    mount::{OpenTreeFlags, open_tree},
    net,
    process::Signal,
};
use world_core::Raw;

use self::standby::Waiting;
use super::{Guards, Held, Interrupt, Streams, cgroup::Cgroup, relay::Relay};
use crate::{
    End, Job, Layout, Outcome, Result, Step, Stop,
    detached::{self, Departing},
    error::During,
    files::Folder,
    inside::LAUNCHER_NAME,
    poll,
    sys::{self, Signals},
    wire::{Channel, Fds, Order, Reply, Request, SocketKind, Wiring, unexpected},
};

const DOOR: &str = "door";
const LOCK: &str = "live";

/// A sandbox that is setting up its namespaces while the caller works out its layout.
pub struct Prepared {
    channel: Channel,
    launcher: Departing,
    slow_to_close: Option<OwnedFd>,
}

/// A connection to a live sandbox, good for one command. The sandbox ends with its last connection.
pub struct Sandbox {
    channel: Arc<Channel>,
    waiting: Option<Waiting>,
}

/// Ends a command from another thread. It does not keep the sandbox alive.
#[derive(Clone)]
pub struct Canceller(Weak<Channel>);

/// What the caller does while a command runs.
pub trait Attendant {
    /// The command has ended, and the sandbox is about to.
    fn finished(&mut self) {}

    /// While this descriptor is readable, programs in the sandbox wait at their start for [`Attendant::refresh`].
    fn watch(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// A stream socket that gets each [`crate::Observation`] as a line of JSON. The limits of an observed
    /// command are on the whole sandbox, and it is ended at any of them.
    fn observer(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Drains the watch, and returns the paths whose modification time should be set to now.
    fn refresh(&mut self) -> io::Result<Vec<Raw>> {
        Ok(Vec::new())
    }
}

impl Attendant for () {}

impl Prepared {
    pub fn launch() -> Result<Self> {
        let (channel, launcher) = detached::start(LAUNCHER_NAME, |command| {
            command.env_clear();
        })
        .during(Step::Launch)?;
        Ok(Self { channel, launcher, slow_to_close: None })
    }

    /// Has the sandbox hold a descriptor to its very end. The last to close a watch waits on the
    /// kernel for longer than a whole run takes, and nobody waits for the sandbox's end.
    pub fn closing(self, slow_to_close: Option<OwnedFd>) -> Self {
        Self { slow_to_close, ..self }
    }

    /// Returns before the mounts are made; a failure among them is reported by [`Sandbox::run`].
    pub fn build(self, layout: &Layout) -> Result<Sandbox> {
        let sandbox = Sandbox::on(self.channel);
        let own = Folder::open(&layout.own).during(Step::Launch)?;
        let (lock, door) = Sandbox::take_over(&own)?;
        let (Reply::Launched, mut fds) = sandbox.receive()? else {
            return Err(unexpected()).during(Step::Launch);
        };
        let user_namespace = fds.take().during(Step::Launch)?;
        let mut given = vec![lock.as_fd(), door.as_fd()];
        given.extend(self.slow_to_close.as_ref().map(AsFd::as_fd));
        sandbox.send(&Request::Build(layout.clone()), &given)?;
        if rustix::process::geteuid().is_root() {
            for path in layout.roots() {
                let mount = lend(path, user_namespace.as_fd(), *path == layout.state)
                    .during_for(Step::IdMappedMounts, path)?;
                sandbox.send(&Request::Lend, &[mount.as_fd()])?;
            }
        }
        drop(self.launcher);
        Ok(sandbox)
    }
}

impl Sandbox {
    fn on(channel: Channel) -> Self {
        Self { channel: channel.into(), waiting: None }
    }

    /// Connects to the sandbox whose own folder this is, if it is live and stays so.
    pub fn join(own: &Folder) -> Option<Self> {
        let sandbox = Self::on(Channel(UnixStream::connect(own.path_to(DOOR)).ok()?));
        sandbox.await_built().is_ok().then_some(sandbox)
    }

    /// Waits until the mounts are made and a keeper has taken this connection.
    pub fn await_built(&self) -> Result<()> {
        self.send(&Request::Join, &[])?;
        self.receive().map(drop)
    }

    /// A folder through the sandbox's own mounts, which is the only way to write a live overlay.
    pub fn folder(&self, path: &Raw) -> Result<Folder> {
        self.send(&Request::Open(path.clone()), &[])?;
        self.receive()?.1.take().map(Folder::from).during(Step::Supervise)
    }

    /// Listens on an abstract socket that only programs in the sandbox can reach.
    pub fn listen(&self, name: &str) -> Result<UnixListener> {
        self.send(&Request::Sockets(vec![SocketKind::Unix]), &[])?;
        let mut fds = self.receive()?.1;
        let mut listen = || -> io::Result<_> {
            let listener = UnixListener::from(fds.take()?);
            net::bind(&listener, &net::SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
            net::listen(&listener, 64)?;
            listener.set_nonblocking(false).map(|()| listener)
        };
        listen().during(Step::Network)
    }

    /// For a connection on which nothing was asked: it has input only once the sandbox has ended.
    pub fn is_up(&self) -> bool {
        !poll::readable([self.channel.as_fd()], Some(Duration::ZERO))[0]
    }

    /// Ties the sandbox's life to this connection, whoever else joins it.
    pub fn hold(self) -> Result<Held> {
        self.send(&Request::Hold, &[])?;
        let socket = self.receive()?.1.take().during(Step::Supervise)?;
        let pid = net::sockopt::socket_peercred(socket).during(Step::Supervise)?.pid.as_raw_pid();
        Ok(Held { channel: self.channel, pid })
    }

    /// `launch` mounts the layout in a container, and returns the connection that its init makes.
    pub(crate) fn in_container(
        layout: &Layout,
        launch: impl FnOnce() -> Result<UnixStream>,
    ) -> Result<Self> {
        let own = Folder::open(&layout.own).during(Step::Launch)?;
        let (lock, door) = Self::take_over(&own)?;
        let sandbox = Self::on(Channel(launch()?));
        sandbox
            .send(&Request::Build(layout.clone()), &[lock.as_fd(), door.as_fd(), own.as_fd()])?;
        sandbox.await_built().map(|()| sandbox)
    }

    /// The lock and the door of a new sandbox. An upper layer must never be mounted twice.
    fn take_over(own: &Folder) -> Result<(File, UnixListener)> {
        let lock = Self::await_end(own).during(Step::Launch)?;
        let door = own.remove(DOOR.as_ref()).and_then(|()| UnixListener::bind(own.path_to(DOOR)));
        Ok((lock, door.during(Step::Launch)?))
    }

    /// Whether no process of the sandbox is left.
    pub fn has_ended(own: &Folder) -> bool {
        File::open(own.path_to(LOCK)).map_or(true, |lock| lock.try_lock_shared().is_ok())
    }

    pub fn canceller(&self) -> Canceller {
        Canceller(Arc::downgrade(&self.channel))
    }

    /// Fewer come back if the kernel lacks a kind.
    pub(crate) fn sockets(&self, kinds: &[SocketKind]) -> io::Result<Vec<OwnedFd>> {
        self.send(&Request::Sockets(kinds.to_vec()), &[])
            .and_then(|()| self.receive())
            .map(|(_, fds)| fds.0.collect())
            .map_err(io::Error::other)
    }

    /// Waits a little for a sandbox whose clients are gone to end, and returns the lock that it held.
    pub fn await_end(own: &Folder) -> io::Result<File> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let lock = File::create(own.path_to(LOCK))?;
        let started = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) if started.elapsed() < PATIENCE => {
                    thread::sleep(Duration::from_micros(250))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other("the workspace's earlier sandbox has not ended"));
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    /// Runs a command to its end. When this returns, no process of it is left.
    pub fn run(
        mut self,
        job: Job,
        guards: Guards,
        streams: Streams,
        attendant: &mut dyn Attendant,
    ) -> Result<Outcome> {
        let wiring =
            self.waiting.as_ref().map_or_else(|| Wiring::of(streams.inherit), |it| it.wiring);
        let forwarded = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::WINCH];
        let signals = Signals::catch(if streams.inherit { &forwarded } else { &[] })
            .during(Step::Supervise)?;
        let is_observed = attendant.observer().is_some();
        let fds = self.start(job, &guards, wiring, attendant)?;
        // The kernel kills only the largest process, and an observed command is to end at its limit.
        let watched = guards.cgroup.as_deref().filter(|_| is_observed);
        let mut outcome = Relay::run(streams, wiring, fds, move |relay| {
            // Dropping the connection on a failure ends the command, and so the streams.
            let sandbox = self;
            sandbox.attend(relay, signals, attendant, watched)
        })
        .during(Step::Supervise)??;
        if (is_observed || outcome.end != End::Exited(0))
            && guards.cgroup.is_some_and(|cgroup| cgroup.killed_for_memory())
        {
            outcome.stopped.take_if(|stop| is_observed && *stop == Stop::Cancelled);
            outcome.stopped.get_or_insert(Stop::Memory);
        }
        Ok(outcome)
    }

    fn ready(
        &mut self,
        guards: &Guards,
        wiring: Wiring,
        [watch, observer]: [Option<BorrowedFd>; 2],
    ) -> Result<()> {
        let cgroup = guards.cgroup.as_ref().map(|cgroup| cgroup.members.as_fd());
        let order = Order {
            enforced: guards.enforced.clone(),
            sized_disk: guards.sized_disk,
            wiring,
            with_cgroup: cgroup.is_some(),
            with_watch: watch.is_some(),
            with_observer: observer.is_some(),
        };
        self.waiting = Some(Waiting::new(&self.channel, wiring, guards));
        self.send(
            &Request::Ready(Box::new(order)),
            &Vec::from_iter([cgroup, watch, observer].into_iter().flatten()),
        )
    }

    /// Returns the caller's ends of the command's streams.
    fn start(
        &mut self,
        job: Job,
        guards: &Guards,
        wiring: Wiring,
        attendant: &dyn Attendant,
    ) -> Result<Fds> {
        match &self.waiting {
            Some(waiting) => assert!(wiring == waiting.wiring && attendant.observer().is_none()),
            None => self.ready(guards, wiring, [attendant.watch(), attendant.observer()])?,
        }
        self.send(
            &Request::Start { job: Box::new(job), time_ms: guards.enforced.time_ms.max },
            &[],
        )?;
        match self.receive()? {
            (Reply::Started, fds) => {
                self.waiting.take().into_iter().for_each(Waiting::started);
                Ok(fds)
            }
            _ => Err(unexpected()).during(Step::Supervise),
        }
    }

    fn attend(
        &self,
        relay: &Relay,
        signals: Signals,
        attendant: &mut dyn Attendant,
        watched: Option<&Cgroup>,
    ) -> Result<Outcome> {
        let mut interrupt = None;
        loop {
            let round = watched.map(|_| Duration::from_millis(100));
            let [replied, _] = poll::readable([self.channel.as_fd(), signals.as_fd()], round);
            if !replied && watched.is_some_and(Cgroup::killed_for_memory) {
                let _ = self.channel.send(&Request::Cancel { signal: Signal::KILL.as_raw() }, &[]);
            }
            while let Some(signal) = signals.next() {
                if signal == Signal::INT {
                    interrupt = Interrupt::of_signal();
                }
                match signal {
                    Signal::WINCH => relay.resize(),
                    // If the command has just ended, its outcome is still there to read.
                    _ => drop(self.channel.send(&Request::Cancel { signal: signal.as_raw() }, &[])),
                }
            }
            match replied.then(|| self.receive()).transpose()? {
                None => {}
                Some((Reply::Finished(outcome), _)) => {
                    attendant.finished();
                    return Ok(Outcome { interrupt, ..outcome });
                }
                Some((Reply::HostChanged, _)) => drop(
                    self.channel
                        .send(&Request::Touch(attendant.refresh().during(Step::Supervise)?), &[]),
                ),
                Some(_) => return Err(unexpected()).during(Step::Supervise),
            }
        }
    }

    /// A sandbox that stopped listening has left its reason behind.
    fn send(&self, request: &Request, fds: &[BorrowedFd]) -> Result<()> {
        self.channel
            .send(request, fds)
            .during(Step::Supervise)
            .or_else(|error| self.receive().and(Err(error)))
    }

    fn receive(&self) -> Result<(Reply, Fds)> {
        match self.channel.receive().during(Step::Supervise)? {
            (Reply::Failed(error), _) => Err(error),
            received => Ok(received),
        }
    }
}

impl Canceller {
    /// SIGTERM, and SIGKILL after the grace. A command that has not started never does.
    pub fn cancel(&self) {
        let request = Request::Cancel { signal: Signal::TERM.as_raw() };
        let _ = self.0.upgrade().map(|channel| channel.send(&request, &[]));
    }
}

/// A view of a folder in which root's files belong to the sandbox's root.
fn lend(path: &Raw, user_namespace: BorrowedFd, must_map: bool) -> io::Result<OwnedFd> {
    let folder = Folder::open("/")?.handle(path.trim_prefix("/"))?;
    let mount = open_tree(
        folder,
        "",
        OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH,
    )?;
    match sys::set_mount_attributes(&mount, 0, Some(user_namespace)) {
        Err(error) if must_map => Err(error),
        // Unmapped, it shows only what anyone may read.
        _ => Ok(mount),
    }
}
