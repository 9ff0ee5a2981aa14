//! Plays a scenario's worlds against the real program of its `system:` block. Start at [`search`].
//!
//! It has no search of its own: it is a [`world_sim::program::Program`], which gets scripts and
//! gives back options. The calling program must begin with [`world_sandbox::serve_if_launched`].

mod answer;
mod callbacks;
mod exchange;
mod http;
mod instance;
mod lines;
mod live;
mod process;
mod recording;
mod render;
mod trial;

use std::{io, num::NonZeroUsize, path::PathBuf, sync::Arc, thread, time::Duration};

use serde::Serialize;
use world_core::{Digest, Raw};
use world_kernel::Cleanroom;
use world_sim::{
    Model, Options, Search,
    program::{Channel, Judge, Program, Setup, Trouble},
    time::Time,
};

use self::{
    live::Live,
    recording::{Recorder, Replay},
};

/// What the user, and not the scenario, says about a program.
#[derive(Clone, Default)]
pub struct Access {
    /// The scenario's folder. The program starts there, in a fork of the project that holds it.
    pub folder: PathBuf,
    /// Start it on a copy of these files instead, where `folder` is relative to their top.
    pub cleanroom: Option<Arc<Cleanroom>>,
    /// The ports of the host's loopback that the scenario may use.
    pub ports: Vec<u16>,
    /// Where the exchanges are recorded. By default they replace this scenario's last ones, in
    /// World's state.
    pub record: Option<PathBuf>,
    /// Take the answers from this recording, and start nothing.
    pub replay: Option<PathBuf>,
    /// How many worlds are played at once, if they are isolated.
    pub jobs: Option<NonZeroUsize>,
}

pub struct Driven<T> {
    pub value: T,
    /// If there is any, the work was cut short, and what it did not find means nothing.
    pub trouble: Option<Trouble>,
    pub recording: Option<Recording>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Recording {
    pub path: Raw,
    pub digest: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the scenario has no `system:` block")]
    NoSystem,
    #[error(
        "the scenario uses port {0} of this machine, outside the sandbox; allow it with --allow-port {0}"
    )]
    PortDenied(u16),
    #[error("cannot record to {0}: {1}")]
    Record(Raw, io::Error),
    #[error("cannot replay {0}: {1}")]
    Replay(Raw, String),
    #[error(transparent)]
    Kernel(#[from] world_kernel::Error),
    #[error(transparent)]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

impl<T> Driven<T> {
    /// What was got with no program.
    pub fn plain(value: T) -> Self {
        Self { value, trouble: None, recording: None }
    }
}

/// Does some work on a search of the scenario's program, or of its model if it has none.
pub fn search<T: Send>(
    model: &Model,
    options: Options,
    access: &Access,
    work: impl FnOnce(&Search) -> T + Send,
) -> Result<Driven<T>, Error> {
    let search = Search::new(model, options);
    match model.scenario.system {
        Some(_) => drive(model, access, |judge| work(&Search { system: judge, ..search })),
        None => Ok(Driven::plain(work(&search))),
    }
}

/// The program starts when it is first needed. When this returns, none of it is left running.
pub fn drive<T: Send>(
    model: &Model,
    access: &Access,
    work: impl FnOnce(&Judge) -> T + Send,
) -> Result<Driven<T>, Error> {
    let (scenario, setup) =
        (&model.scenario, model.scenario.system.as_ref().ok_or(Error::NoSystem)?);
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs(setup, access)).build()?;
    let judged = |program: &dyn Program| {
        let judge = Judge::new(model, setup, program);
        (pool.install(|| work(&judge)), judge.trouble().cloned())
    };
    if let Some(path) = &access.replay {
        let (value, trouble) = judged(&Replay::load(path, scenario, setup)?);
        return Ok(Driven { value, trouble, recording: None });
    }
    if let Channel::Url { addresses, .. } = &setup.channel {
        let mut used = addresses.iter().map(|it| it.port()).chain(setup.callback_port);
        used.find(|port| !access.ports.contains(port))
            .map_or(Ok(()), |it| Err(Error::PortDenied(it)))?;
    }
    let recorder = Recorder::create(access, scenario)?;
    let (value, trouble) = judged(&Live::new(scenario, setup, access, &recorder));
    Ok(Driven { value, trouble, recording: Some(recorder.finish()?) })
}

fn jobs(setup: &Setup, access: &Access) -> usize {
    /// Each is played in several trials at once, and more would crowd the program's timers.
    const IN_REAL_TIME: usize = 4;
    const JOBS_MAX: usize = 64;
    let usual = match setup.resolution {
        Some(_) => IN_REAL_TIME,
        // A thread waits for the program much of the time.
        None => 4 * thread::available_parallelism().map_or(1, NonZeroUsize::get),
    };
    if setup.is_isolated { access.jobs.map_or(usual, NonZeroUsize::get).min(JOBS_MAX) } else { 1 }
}

fn duration(time: Time) -> Duration {
    Duration::from_nanos(time.unsigned_abs())
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}
