//! Running one command in a target's open run, and recording all that is seen of it.

use std::{
    io::{BufRead, BufReader},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    thread,
    time::Duration,
};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use world_core::{Raw, duration, size};
use world_sandbox::{
    Attendant, Canceller, Channel, End, Enforced, Guards, Job, Outcome, Sandbox, Stop, Streams,
    files::Folder,
    net::{Attempt, Gateway, Network},
    poll::readable,
};

use super::{
    Act, Certainty, Class, EndedBy, Gap, Handle, Incident, Run, Target,
    control::{Answer, Done, Request},
    feed::Feed,
};
use crate::{
    Error, Output, Project, Result,
    broker::{Revocable, Watch},
    crash,
    project::new_id,
    run::{Tape, Traffic, put_arguments},
};

/// With at most five records for each, a bundle always has room.
pub const OPERATIONS_MAX: u64 = 5000;
const CRASHES: [Signal; 6] =
    [Signal::SEGV, Signal::ABORT, Signal::BUS, Signal::ILL, Signal::FPE, Signal::SYS];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommandRequest {
    pub argv: Vec<Raw>,
    /// Added to the allow-listed environment.
    pub env: Vec<(Raw, Raw)>,
    /// Relative to the target's top.
    pub cwd: Raw,
    pub timeout: Option<Duration>,
    /// The owner's commands run under none.
    pub revocable: Revocable,
}

pub struct CommandRan {
    pub target: Target,
    /// The index of the entry that started it.
    pub entry: u64,
    pub outcome: Outcome,
    pub enforced: Enforced,
    /// `None` if its run was sealed before they could be recorded.
    pub streams: Option<[Output; 2]>,
    /// The distinct network attempts that were denied or failed.
    pub unreached: Vec<Attempt>,
    pub incident: Option<Incident>,
    /// What ended the run, if the command did not outlast it. The run is sealed by now.
    pub run_ended_by: Option<EndedBy>,
}

/// A command whose intent is logged.
pub struct Begun {
    pub entry: u64,
    target: Target,
    supervisor: Channel,
    sandbox: Sandbox,
    own: Folder,
    guards: Guards,
    job: Job,
    network: Network,
    _watch: Option<Watch>,
}

struct Observing(UnixStream);

impl Attendant for Observing {
    fn observer(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }
}

impl Begun {
    pub fn canceller(&self) -> Canceller {
        self.sandbox.canceller()
    }
}

impl Project {
    /// Logs the intent. The first command of a generation starts its run.
    pub fn begin_in_target(&self, handle: &Handle, request: &CommandRequest) -> Result<Begun> {
        self.in_open_run(handle, &request.cwd, |target| self.enter_run(target, request))
    }

    /// Has the supervisor run it, and returns the entry that starts it.
    pub fn detach_in_target(&self, handle: &Handle, request: &CommandRequest) -> Result<u64> {
        self.in_open_run(handle, &request.cwd, |target| {
            let answer = self.ask(&target, &Request::Detach(request.clone()))?;
            Ok(answer.and_then(|(answer, _)| {
                if let Answer::Detached(entry) = answer { Some(entry) } else { None }
            }))
        })
    }

    /// `body` gives `None` if the run ended before it got in, and then has a turn in the next.
    fn in_open_run<T>(
        &self,
        handle: &Handle,
        cwd: &Raw,
        body: impl Fn(Target) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            let (target, is_own) = self.ensure_run(handle, cwd)?;
            if let Some(value) = body(target.clone())? {
                return Ok(value);
            } else if is_own {
                let run = target.run_by_id(&self.store, target.run.unwrap_or_default())?;
                let cause =
                    run.fatal_incident().map_or("it was ended", |logged| &logged.incident.cause);
                return Err(Error::refused(
                    format!("the run of {} did not start: {cause}", target.name),
                    "",
                ));
            }
        }
    }

    pub(super) fn enter_run(
        &self,
        target: Target,
        request: &CommandRequest,
    ) -> Result<Option<Begun>> {
        let (owner, spec) = (new_id(), &target.generation.spec);
        let mut view = self.view_for(spec)?;
        let base = self.workspace_of(&target)?.map(|workspace| workspace.base);
        let known = self.known_secrets(base.as_ref(), &request.env)?;
        let Some((Answer::Entered(guards), supervisor)) =
            self.ask(&target, &Request::Enter { owner: owner.clone() })?
        else {
            return Ok(None);
        };
        let own = self.target_files(&target)?;
        let Some((sandbox, own)) = own.and_then(|own| Some((Sandbox::join(&own)?, own))) else {
            drop(supervisor);
            return self.await_seal(&target).map(|()| None);
        };
        let guards = guards.for_command(request.timeout)?;
        let cwd = Raw::new(self.location.root.join(&request.cwd).components().as_path());
        if sandbox.folder(&cwd).is_err() {
            return Err(Error::refused(
                format!("{} has no folder `{}`", target.name, request.cwd),
                "",
            ));
        }
        let _watch = request.revocable.clone().watch(self, sandbox.canceller())?;
        view.set("PWD", &cwd);
        view.set("WORLD_TARGET", &target.name);
        view.env.extend(request.env.clone());

        let entry = target.amend_run(&self.store, |tx, run| {
            check_room(&target, &run, 1)?;
            super::open::check_usable(&self.current(&target.name)?)?;
            // Whoever seals the run knows none of the secrets that could be in a file's name.
            known.exchange_fingerprints(&own, request.argv.iter().map(Raw::bytes))?;
            let (command, enforced) =
                (put_arguments(tx, &request.argv, &known.all)?, guards.enforced.clone());
            target.record(tx, Act::CommandStarted { owner, command, cwd: cwd.clone(), enforced })
        })?;
        let job = Job {
            argv: request.argv.clone(),
            env: Vec::from_iter(view.env),
            cwd,
            seeds: view.seeds,
            touch: Vec::new(),
        };
        let allow = Vec::from_iter(spec.policy().allow_net);
        let network = Network {
            allow,
            authorities: view.authorities,
            secrets: known.all,
            ..Network::default()
        };
        Ok(entry.map(|entry| Begun {
            entry,
            target,
            supervisor,
            sandbox,
            own,
            guards,
            job,
            network,
            _watch,
        }))
    }

    /// Runs the command to its end. `inherit` gives it this process's streams, terminal and signals.
    pub fn carry_out_in_target(&self, begun: Begun, inherit: bool) -> Result<CommandRan> {
        let Begun { entry, target, supervisor, sandbox, own, guards, mut job, network, _watch } =
            begun;
        let (secrets, enforced) = (network.secrets.clone(), guards.enforced.clone());
        let feed = Feed::new(&self.location, &target, Some(entry), secrets.clone());
        let (traffic, tapes) =
            (Traffic::new(&self.store, entry, secrets.clone()), Tape::pair(&secrets));
        let (reporter, (observations, sink)) = (traffic.clone(), UnixStream::pair()?);
        let outcome = thread::scope(|scope| {
            scope.spawn(|| {
                let lines = BufReader::new(&observations).split(b'\n').map_while(Result::ok);
                lines
                    .filter_map(|line| serde_json::from_slice(&line).ok())
                    .for_each(|seen| feed.note(seen));
            });
            let (mut output, mut errors) =
                (feed.echo("stdout", tapes[0].clone()), feed.echo("stderr", tapes[1].clone()));
            let outcome = Gateway::open(&sandbox, own, network, &mut job, move |attempt| {
                reporter.report(attempt)
            })
            .and_then(|_gateway| {
                sandbox.run(
                    job,
                    guards,
                    Streams { inherit, output: &mut output, errors: &mut errors },
                    &mut Observing(sink),
                )
            });
            // What has been sent is still read.
            let _ = observations.shutdown(std::net::Shutdown::Read);
            outcome
        });
        crash::point("after a target's command");

        let (unreached, unlogged) = traffic.finish();
        let mut gaps: Vec<_> =
            unlogged.iter().map(|cause| Gap::new("connections", cause, Some(entry))).collect();
        let said = readable([supervisor.as_fd()], Some(Duration::ZERO))[0]
            .then(|| supervisor.receive().ok());
        let ended_by =
            said.map(
                |said| {
                    if let Some((Answer::Ending(by), _)) = said { by } else { EndedBy::Incident }
                },
            );
        let mut incident = match &outcome {
            Ok(outcome) => incident_in(outcome, &enforced).or_else(|| {
                target
                    .generation
                    .spec
                    .driver
                    .trouble()
                    .map(|trouble| Incident::proven(Class::Device, trouble, None))
            }),
            Err(error) => {
                gaps.extend(
                    ["processes", "connections", "usage"]
                        .map(|signal| Gap::new(signal, error, Some(entry))),
                );
                None
            }
        };
        feed.stop();
        let streams = target.amend_run(&self.store, |tx, run| {
            feed.finish(tx)?;
            let streams = store_tapes(tx, &tapes, "output", entry, &mut gaps)?;
            let finished = Act::CommandFinished {
                started: entry,
                outcome: outcome.clone().ok(),
                streams: Some(streams.clone()),
                gaps,
            };
            let finished = target.record(tx, finished)?;
            if let Some(incident) = &mut incident {
                incident.evidence = vec![entry, finished];
                // Every command that is running meets the same limit.
                if run.fatal_incident().is_none_or(|logged| logged.incident.class != incident.class)
                {
                    target.record(tx, Act::Incident(incident.clone()))?;
                }
            }
            Ok(streams)
        })?;

        // Leaving without a word makes the supervisor read the log, where it finds the incident.
        let is_fatal = incident.as_ref().is_some_and(Incident::is_fatal);
        let _ = (!is_fatal).then(|| supervisor.send(&Done, &[]));
        drop(supervisor);
        let run_ended_by = ended_by.or(is_fatal.then_some(EndedBy::Incident));
        if run_ended_by.is_some() {
            self.await_seal(&target)?;
        } else if outcome.is_err() {
            self.settled(&target.name)?;
        }
        let outcome = outcome.map_err(|error| {
            let run = target.run.and_then(|run| target.run_by_id(&self.store, run).ok());
            match run.as_ref().and_then(Run::fatal_incident) {
                Some(logged) => Error::refused(
                    format!("the run of {} failed: {}", target.name, logged.incident.cause),
                    "",
                ),
                None => error.into(),
            }
        })?;
        Ok(CommandRan {
            target,
            entry,
            outcome,
            enforced,
            streams,
            unreached,
            incident,
            run_ended_by,
        })
    }
}

pub(super) fn check_room(target: &Target, run: &Run, more: u64) -> Result<()> {
    if run.operations + more <= OPERATIONS_MAX {
        return Ok(());
    }
    let message =
        format!("a run has at most {OPERATIONS_MAX} commands, captures and exported files");
    Err(Error::refused(message, format!("Stop {}.", target.name)))
}

/// What was too long to keep is a gap.
pub(super) fn store_tapes(
    tx: &world_store::Transaction,
    [output, errors]: &[Tape; 2],
    signal: &str,
    within: u64,
    gaps: &mut Vec<Gap>,
) -> Result<[Output; 2]> {
    let streams = [output.recorder().store(tx)?, errors.recorder().store(tx)?];
    let omitted = streams.iter().map(|stream| stream.omitted_bytes).filter(|&bytes| bytes > 0);
    let cause = "the bytes between the first and last 32 MiB are hashed, but not kept";
    gaps.extend(
        omitted.map(|bytes| Gap { count: Some(bytes), ..Gap::new(signal, cause, Some(within)) }),
    );
    Ok(streams)
}

fn incident_in(outcome: &Outcome, enforced: &Enforced) -> Option<Incident> {
    let (class, cause) = match (outcome.stopped, &outcome.end) {
        (Some(Stop::Memory), _) => (
            Class::Memory,
            format!("it passed its memory limit of {}", size::format(enforced.memory_bytes.max)),
        ),
        (Some(Stop::Disk), _) => (
            Class::Disk,
            format!(
                "it passed its disk limit of {}, or nearly filled the disk",
                size::format(enforced.disk_bytes.max)
            ),
        ),
        (Some(Stop::Processes), _) => (
            Class::Processes,
            format!("it was at or near its limit of {} processes", enforced.processes.max),
        ),
        (Some(Stop::Timeout), _) => (
            Class::Timeout,
            format!(
                "a command ran for {}",
                duration::format(Duration::from_millis(enforced.time_ms.max))
            ),
        ),
        (None, &End::Signaled(signal))
            if CRASHES.iter().any(|crash| crash.as_raw() == i32::from(signal)) =>
        {
            (Class::Workload, format!("a command died of signal {signal}"))
        }
        _ => return None,
    };
    // A count of processes and a signal are symptoms.
    let is_inferred = matches!(class, Class::Processes | Class::Workload);
    let certainty = if is_inferred { Certainty::Correlated } else { Certainty::Proven };
    Some(Incident { class, cause, certainty, evidence: Vec::new() })
}
