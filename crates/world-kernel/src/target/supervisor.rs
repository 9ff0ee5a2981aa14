//! The detached process that holds a run's sandbox, keeps its lease, and seals it.
//!
//! It opens the store only when it has something to read or write, so that an idle run costs little.

use std::{
    collections::BTreeMap,
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::MetadataExt, net::UnixListener},
    },
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::{Raw, locked};
use world_sandbox::{
    Canceller, Channel, Guards, Held, Layout, Programs, SCRATCH_FOLDERS, Sandbox, Secrets,
    detached,
    driver::{Chosen, Setting},
    files::Folder,
    poll,
};

use super::{
    Certainty, Class, CommandRequest, EndedBy, Gap, Incident, Target,
    collector::Collectors,
    control::{Answer, Done, Request, UP},
    feed::Feed,
    seal::Ending,
};
use crate::{Location, Project, Result, claim::Claimed, crash};

pub const ROLE: &str = "world-supervisor";
/// How late it may notice a jump of the clock, or that its project's state was removed.
const TICK: Duration = Duration::from_secs(5);
/// For callers to record their commands, which get 2 s of it to wind up.
const WIND_UP: Duration = Duration::from_secs(7);
const REQUEST_PATIENCE: Duration = Duration::from_secs(1);
const COMMANDS_MAX: usize = 64;

/// All that a supervisor is told.
#[derive(Serialize, Deserialize)]
pub struct Charter {
    /// The project's top, the user's home and World's.
    folders: [Raw; 3],
    target: Target,
    layout: Layout,
}

/// The commands that the supervisor runs itself, by their entries.
type Detached = Arc<Mutex<BTreeMap<u64, Canceller>>>;

struct Supervisor {
    location: Location,
    target: Target,
    alive: Arc<File>,
    control: UnixListener,
    /// The callers of the commands that are running, each with its name.
    callers: Vec<(Channel, String)>,
    /// Those who wait for the end, which they learn of by this process's.
    waiting: Vec<Channel>,
    detached: Detached,
    programs: Programs,
    collectors: Collectors,
    feed: Feed,
    claimed: Option<Claimed>,
    guards: Option<Guards>,
    beside: Option<Box<dyn std::any::Any>>,
    /// They are in memory, and outlast the sandbox only while they are open.
    scratch: Vec<(Raw, Folder)>,
}

/// Call this first in `main`. If this process was started to supervise a run, it does not return.
pub fn supervise_if_launched() {
    let Some(caller) = detached::take_role(ROLE) else { return };
    // On any failure the run is left as a crash would leave it, for the next command to settle.
    if let Ok((charter, mut fds)) = caller.receive::<Charter>()
        && let (Ok(alive), Ok(control)) = (fds.take(), fds.take())
    {
        let _device = fds.take();
        drop(caller);
        let _ = supervise(charter, alive, control);
    }
    std::process::exit(0)
}

impl Charter {
    pub fn new(
        Location { root, home, world_home, .. }: &Location,
        target: Target,
        layout: Layout,
    ) -> Self {
        Self { folders: [root, home, world_home].map(Raw::new), target, layout }
    }
}

pub(super) fn open_quietly(location: &Location) -> Result<Project> {
    Project::open_as_it_is(location.clone(), drop)
}

fn supervise(
    Charter { folders, target, layout }: Charter,
    alive: OwnedFd,
    control: OwnedFd,
) -> Result<()> {
    let [root, home, world_home] = folders.map(|folder| folder.to_path_buf());
    let location = Location { cwd: root.clone(), root, home, world_home, program: None };
    let alive = Arc::new(File::from(alive));
    let env = [
        ("WORLD_TARGET", target.name.clone()),
        ("WORLD_RUN", target.run.unwrap_or_default().to_string()),
    ];
    let env = env.map(|(name, value)| (name.to_owned(), Raw::new(value))).into();
    let mut supervisor = Supervisor {
        programs: Programs { cwd: Raw::new(&location.root), env, lock: Some(alive.clone()) },
        collectors: Collectors::new(&location, &target)?,
        feed: Feed::new(&location, &target, None, Secrets::default()),
        location,
        target,
        alive,
        control: control.into(),
        callers: Vec::new(),
        waiting: Vec::new(),
        detached: Detached::default(),
        claimed: None,
        guards: None,
        beside: None,
        scratch: Vec::new(),
    };
    let ending = match supervisor.start(&layout) {
        Ok(held) => {
            let ending = supervisor.serve(&held)?;
            supervisor.wind_up(held, ending)
        }
        Err(incident) => Ending::after(incident),
    };
    supervisor.close(&layout, ending)?;
    // The locks and the connections go together, with the process.
    std::process::exit(0)
}

impl Supervisor {
    fn start(&mut self, layout: &Layout) -> Result<Held, Incident> {
        let held = self.start_sandbox(layout).map_err(|error| {
            let is_device = matches!(&error, crate::Error::Sandbox(error) if error.step == world_sandbox::Step::Device);
            let cause = [Some(error.to_string()), error.hint()].into_iter().flatten().collect::<Vec<_>>().join(". ");
            Incident::proven(if is_device { Class::Device } else { Class::Sandbox }, cause, self.target.run)
        })?;
        crash::point("after the sandbox is held");
        self.programs.env.extend([
            ("WORLD_TARGET_PID".into(), Raw::new(held.pid.to_string())),
            ("WORLD_TARGET_FILES".into(), Raw::new(layout.own.join(crate::layers::UPPER))),
        ]);
        if let Chosen::Android(device) = &self.target.generation.spec.driver {
            self.programs = device.programs(&self.programs);
        }
        self.collectors.start_all(&self.programs)?;
        let _ = File::create(self.location.state().join(self.target.folder()).join(UP));
        Ok(held)
    }

    fn start_sandbox(&mut self, layout: &Layout) -> Result<Held> {
        let (generation, feed) = (&self.target.generation, self.feed.clone());
        let driver = &generation.spec.driver;
        let guards =
            self.guards.insert(driver.guards(&generation.spec.limits, self.alive.as_fd())?);
        let setting = Setting {
            layout,
            enforced: &guards.enforced,
            id: &generation.id,
            folder: &crate::claim::folder(&layout.state, &generation.id),
            is_reused: generation.number > 1,
            programs: &self.programs,
            report: Arc::new(move |seen| feed.note(seen.into())),
        };
        if let Some(plan) = driver.claim(&setting)? {
            let project = open_quietly(&self.location)?;
            self.claimed = Some(project.claim(&project.lock()?, driver, &setting, plan)?);
        }
        let live =
            driver.start(&setting, self.claimed.as_ref().map(|claimed| &claimed.claim.plan))?;
        self.beside = Some(live.beside);
        for path in SCRATCH_FOLDERS.map(Raw::new) {
            self.scratch.push((path.clone(), live.sandbox.folder(&path)?));
        }
        Ok(live.sandbox.hold()?)
    }

    /// Returns when the run is to end.
    fn serve(&mut self, held: &Held) -> Result<Ending> {
        loop {
            let left = Duration::try_from(self.target.expires.duration_since(Timestamp::now()))
                .unwrap_or_default();
            let own = [self.control.as_fd(), held.as_fd()];
            let ready = poll::readable_among(
                own.into_iter().chain(self.callers.iter().map(|(caller, _)| caller.as_fd())),
                Some(left.min(TICK)),
            );
            if self.alive.metadata()?.nlink() == 0 {
                return Err(std::io::Error::other("the project's state was removed").into());
            } else if ready[1] {
                let incident = Incident::proven(
                    Class::Sandbox,
                    "the sandbox ended before its run did",
                    self.target.run,
                );
                return Ok(Ending::after(Incident { certainty: Certainty::Unknown, ..incident }));
            }
            let request = ready[0].then(|| self.accept()).flatten();
            // After the request, so that it sees every caller that died before it was made.
            let gone = self.part_from_callers(Duration::ZERO);
            let must_check = !gone.is_empty()
                || self.target.is_expired()
                || matches!(request, Some((Request::Check, _)));
            let ending = must_check.then(|| self.check(held, &gone)).transpose()?.flatten();
            match (ending, request) {
                (Some(ending), request) => {
                    self.waiting.extend(request.map(|(_, client)| client));
                    return Ok(ending);
                }
                (None, Some((request, client))) => {
                    if let Some(by) = self.answer(held, request, client) {
                        return Ok(Ending::by(by));
                    }
                }
                (None, None) => {}
            }
        }
    }

    fn accept(&self) -> Option<(Request, Channel)> {
        let client = Channel(self.control.accept().ok()?.0);
        client.0.set_read_timeout(Some(REQUEST_PATIENCE)).ok()?;
        client.0.set_write_timeout(Some(REQUEST_PATIENCE)).ok()?;
        Some((client.receive().ok()?.0, client))
    }

    /// Drops the callers that have finished or died, and names those that did not say which.
    fn part_from_callers(&mut self, patience: Duration) -> Vec<String> {
        let mut ready = poll::readable_among(
            self.callers.iter().map(|(caller, _)| caller.as_fd()),
            Some(patience),
        )
        .into_iter();
        let parted = self.callers.extract_if(.., |_| ready.next() == Some(true));
        parted
            .filter(|(caller, _)| caller.receive::<Done>().is_err())
            .map(|(_, owner)| owner)
            .collect()
    }

    /// Acts on the log as it is now.
    fn check(&mut self, held: &Held, gone: &[String]) -> Result<Option<Ending>> {
        let project = open_quietly(&self.location)?;
        self.target = project.current(&self.target.name)?;
        let run = self
            .target
            .open_run(&project.store)?
            .ok_or_else(|| super::control::no_open_run(&self.target))?;
        let lost: Vec<_> = run
            .open
            .iter()
            .filter(|(_, owner)| gone.contains(owner))
            .map(|(entry, _)| *entry)
            .collect();
        Ok(if !lost.is_empty() {
            Some(Ending::after(Incident::proven(
                Class::ControlPlane,
                "World died while it recorded a command",
                lost,
            )))
        } else if run.fatal_incident().is_some() {
            Some(Ending::by(EndedBy::Incident))
        } else if self.target.is_expired() {
            Some(Ending::by(EndedBy::Expiry))
        } else {
            // If the sandbox has ended, the next round finds that.
            self.target.quarantine.is_some().then(|| held.freeze());
            None
        })
    }

    /// Returns who ends the run, if this does.
    fn answer(&mut self, held: &Held, request: Request, client: Channel) -> Option<EndedBy> {
        let reply = |answer: Answer| drop(client.send(&answer, &[]));
        match request {
            Request::Enter { .. } if self.callers.len() >= COMMANDS_MAX => reply(Answer::Refused(
                format!("{COMMANDS_MAX} commands are running in {}", self.target.name),
            )),
            Request::Enter { owner } => {
                reply(Answer::Entered(self.guards.as_ref()?.shared()));
                self.callers.push((client, owner));
            }
            Request::Cancel(entry) => {
                locked(&self.detached).get(&entry).inspect(|command| command.cancel());
                return self.answer(held, Request::Check, client);
            }
            Request::Check => match held.survey() {
                Ok(survey) => reply(Answer::Surveyed(survey)),
                Err(_) => self.waiting.push(client),
            },
            Request::End(by) => {
                self.waiting.push(client);
                return Some(by);
            }
            Request::Capture { name, wait } => {
                self.collectors.capture(&self.programs, held, name, wait, client)
            }
            Request::Detach(request) => {
                let (location, target, all) =
                    (self.location.clone(), self.target.clone(), self.detached.clone());
                thread::spawn(move || run_detached(&location, target, &request, client, &all));
            }
        }
        None
    }

    /// Ends the commands, gives their callers time to record them, and ends the sandbox.
    fn wind_up(&mut self, held: Held, ending: Ending) -> Ending {
        crash::point("before commands are ended");
        self.callers
            .iter()
            .for_each(|(caller, _)| drop(caller.send(&Answer::Ending(ending.by), &[])));
        if !self.callers.is_empty() {
            let (_, started) = (held.end_commands(), Instant::now());
            while !self.callers.is_empty() && started.elapsed() < WIND_UP {
                self.part_from_callers(WIND_UP.saturating_sub(started.elapsed()));
            }
        }
        ending
    }

    fn close(&mut self, layout: &Layout, mut ending: Ending) -> Result<()> {
        Sandbox::await_end(&Folder::open(&layout.own)?)?;
        crash::point("after the sandbox has ended");
        let driver = &self.target.generation.spec.driver;
        if let Some(trouble) = self.beside.as_ref().and_then(|_| driver.trouble()) {
            ending.incident.get_or_insert(Incident::proven(
                Class::Device,
                trouble,
                self.target.run,
            ));
        }
        self.collectors.finish();
        let released = self
            .claimed
            .as_ref()
            .map(|claimed| driver.release(&claimed.claim.plan, &self.programs));
        (self.beside, self.guards) = (None, None);
        crash::point("after the driver has let go");

        let project = open_quietly(&self.location)?;
        self.feed.stop();
        self.target.amend_run(&project.store, |tx, _| self.feed.finish(tx)).map(drop)?;
        let lock = project.lock()?;
        if let Some((claimed, released)) = self.claimed.as_ref().zip(released) {
            let left = released.clone().unwrap_or_else(|error| Some(error.to_string()));
            ending.gaps.extend(left.iter().map(|left| Gap::new("cleanup", left, None)));
            released
                .is_ok()
                .then(|| project.note_release(&lock, &claimed.claim, left))
                .transpose()?;
        }
        ending.scratch = Some(std::mem::take(&mut self.scratch));
        project.seal(&lock, &project.current(&self.target.name)?, ending)
    }
}

/// The supervisor is this command's caller, and so a client of its own.
fn run_detached(
    location: &Location,
    target: Target,
    request: &CommandRequest,
    client: Channel,
    all: &Detached,
) {
    let begun = open_quietly(location)
        .and_then(|project| Ok((project.enter_run(target, request)?, project)));
    match begun {
        Ok((Some(begun), project)) => {
            let entry = begun.entry;
            locked(all).insert(entry, begun.canceller());
            let _ = client.send(&Answer::Detached(entry), &[]);
            drop(client);
            let _ = project.carry_out_in_target(begun, false);
            locked(all).remove(&entry);
        }
        Ok((None, _)) => {}
        Err(error) => drop(client.send(&Answer::Refused(error.to_string()), &[])),
    }
}
