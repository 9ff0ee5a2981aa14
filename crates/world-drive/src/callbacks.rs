//! Listens for a program's callbacks, and hands each to the world that it names.

use std::{
    collections::BTreeMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use http_body_util::Full;
use hyper::{
    Request, Response,
    body::{Bytes, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
};
use world_core::locked;
use world_sandbox::Loopback;
use world_sim::program::{Place, Reading, Via};

use crate::{
    answer,
    exchange::Heard,
    http::{socket, text_of},
    render::Bindings,
    runtime,
};

const CONNECTIONS_MAX: usize = 256;
/// Of the callbacks to one world, each counted as at least [`CALLBACK_BYTES_MIN`].
const WORLD_BYTES_MAX: usize = 16 << 20;
const CALLBACK_BYTES_MIN: usize = 1 << 10;

/// Listens until it is dropped.
pub struct Callbacks {
    post: Arc<Post>,
    listening: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

pub struct Callback {
    pub at: Instant,
    pub heard: Heard,
}

/// What a callback must have, to be one decision's.
#[derive(PartialEq)]
pub struct Address<'a> {
    path: String,
    values: Vec<(&'a Place, String)>,
}

impl<'a> Address<'a> {
    /// `None` if the decision is not read from a callback.
    pub fn of(reading: &'a Reading, bindings: &Bindings) -> Result<Option<Self>, String> {
        let Via::Callback { path, matches } = &reading.via else { return Ok(None) };
        let values = matches.iter().map(|(place, wanted)| (place, bindings.text(wanted))).collect();
        Ok(Some(Self { path: bindings.path(path)?, values }))
    }

    pub fn fits(&self, heard: &Heard) -> bool {
        heard.path.iter().any(|it| *it == self.path || it.split('?').next() == Some(&self.path))
            && self.values.iter().all(|(place, wanted)| {
                answer::text_at(heard, place).is_ok_and(|it| it.as_ref() == Some(wanted))
            })
    }
}

#[derive(Default)]
struct Post {
    /// How the name of each world begins, if several are played at once.
    prefix: Option<String>,
    state: Mutex<State>,
    arrived: Condvar,
}

#[derive(Default)]
struct State {
    /// For each world that is being played, what is unclaimed, and how much has come in all.
    boxes: BTreeMap<String, (Vec<Callback>, usize)>,
    /// Once a callback is lost, no silence can be believed.
    failure: Option<String>,
}

impl Callbacks {
    pub fn listen(
        loopback: Option<&Loopback>,
        port: u16,
        prefix: Option<String>,
    ) -> io::Result<Self> {
        let (runtime, address) = (runtime()?, SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let listener = runtime.block_on(async {
            let socket = socket(loopback, address)?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address))?;
            socket.listen(1024)
        })?;
        let (post, (stop, stopped)) =
            (Arc::new(Post { prefix, ..Post::default() }), oneshot::channel());
        runtime.spawn(post.clone().serve(listener));
        let thread = thread::Builder::new().spawn(move || _ = runtime.block_on(stopped))?;
        Ok(Self { post, listening: Some((stop, thread)) })
    }

    pub fn open(&self, world: &str) {
        locked(&self.post.state).boxes.insert(world.into(), Default::default());
    }

    /// Returns what no decision claimed.
    pub fn close(&self, world: &str) -> Vec<Callback> {
        locked(&self.post.state).boxes.remove(world).unwrap_or_default().0
    }

    /// The first wanted callback that comes within the span.
    pub fn claim(
        &self,
        world: &str,
        [since, deadline]: [Instant; 2],
        is_wanted: impl Fn(&Heard) -> bool,
    ) -> Result<Option<Callback>, String> {
        let mut state = locked(&self.post.state);
        loop {
            if let Some(failure) = &state.failure {
                return Err(failure.clone());
            }
            if let Some((unclaimed, _)) = state.boxes.get_mut(world)
                && let Some(position) = unclaimed
                    .iter()
                    .position(|it| (since..=deadline).contains(&it.at) && is_wanted(&it.heard))
            {
                return Ok(Some(unclaimed.remove(position)));
            }
            let Some(rest) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(None);
            };
            state = self
                .post
                .arrived
                .wait_timeout(state, rest)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.listening.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Post {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let turns = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        loop {
            let turn = turns.clone().acquire_owned().await;
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let post = self.clone();
            tokio::spawn(async move {
                let service = service_fn(|request| post.receive(request));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
                drop(turn);
            });
        }
    }

    async fn receive(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, !> {
        let path = request.uri().path_and_query().map(ToString::to_string);
        let delivered = match text_of(request.into_body()).await {
            Ok(body) => self.deliver(&Heard { status: None, path, body }),
            Err(error) => Err(format!("a callback could not be read: {error}")),
        };
        if let Err(failure) = delivered {
            locked(&self.state).failure.get_or_insert(failure);
        }
        self.arrived.notify_all();
        Ok(Response::new(Full::from("{}")))
    }

    fn deliver(&self, heard: &Heard) -> Result<(), String> {
        let holds = |name: &str| heard.path.iter().chain([&heard.body]).any(|it| it.contains(name));
        if self.prefix.as_ref().is_some_and(|prefix| !holds(prefix)) {
            return Err(format!("a callback does not say which `$world` it is about: {heard}"));
        }
        for (world, (unclaimed, bytes)) in &mut locked(&self.state).boxes {
            if self.prefix.is_none() || holds(world) {
                *bytes += heard.body.len().max(CALLBACK_BYTES_MIN);
                if *bytes > WORLD_BYTES_MAX {
                    return Err(format!(
                        "the callbacks of one world pass {} MiB",
                        WORLD_BYTES_MAX >> 20
                    ));
                }
                unclaimed.push(Callback { at: Instant::now(), heard: heard.clone() });
            }
        }
        Ok(())
    }
}
