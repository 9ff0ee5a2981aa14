//! The operator's collectors, which observe a whole run, and captures, which observe on request.
//! Each has a thread of the supervisor, which logs its start and what it printed.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use world_core::{Raw, diagnostic::nearest, duration};
use world_sandbox::{Channel, Held, Programs, Secrets, files::Folder, poll::readable};

use super::{
    Act, Captured, Class, Gap, Incident, Target,
    command::{check_room, store_tapes},
    control::{Answer, CONTROL, Request, no_open_run},
    supervisor::open_quietly,
};
use crate::{Location, Project, Result, policy::targets::Collector, run::Tape, secrets::Known};

/// The capture that is built in: a table of the target's processes.
const PROCESSES: &str = "processes";
const READY_WITHIN_DEFAULT: Duration = Duration::from_secs(10);
const DURATION_DEFAULT: Duration = Duration::from_secs(30);
const CAPTURES_MAX: usize = 8;
/// How soon a thread that waits for readiness notices it.
const ROUND: Duration = Duration::from_millis(2);

pub struct Collectors {
    location: Location,
    target: Target,
    /// Closing the writer ends them all.
    ending: (Arc<PipeReader>, Option<PipeWriter>),
    threads: Vec<JoinHandle<()>>,
}

struct Task {
    location: Location,
    target: Target,
    programs: Programs,
    ending: Arc<PipeReader>,
    name: String,
    collector: Collector,
    on_request: bool,
}

impl Collectors {
    pub fn new(location: &Location, target: &Target) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self {
            location: location.clone(),
            target: target.clone(),
            ending: (reader.into(), Some(writer)),
            threads: Vec::new(),
        })
    }

    /// Waits until each is ready or has failed. The failure of one that is required is an incident.
    pub fn start_all(&mut self, programs: &Programs) -> Result<(), Incident> {
        let spec = self.target.generation.spec.clone();
        let mut awaited = Vec::new();
        for (name, collector) in &spec.collectors {
            let (task, (sender, readiness)) =
                (self.task(programs, name, collector, false), mpsc::channel());
            self.threads.push(thread::spawn(move || {
                let ended = task.run(|entry| drop(sender.send(Ok(entry))));
                let _ = sender
                    .send(Err(ended.map_or_else(|error| Some(error.to_string()), |it| it.failure)));
            }));
            awaited.push((name, readiness));
        }
        for (name, readiness) in awaited {
            if let Err(cause) = readiness.recv().unwrap_or(Err(None))
                && spec.require.contains(name)
            {
                return Err(lost(name, &cause.unwrap_or_default(), self.target.run));
            }
        }
        Ok(())
    }

    pub fn capture(
        &mut self,
        programs: &Programs,
        held: &Held,
        name: String,
        wait: bool,
        client: Channel,
    ) {
        let reply = move |captured: Result<Captured>| {
            let _ = client.send(
                &captured.map_or_else(|error| Answer::Refused(error.to_string()), Answer::Captured),
                &[],
            );
        };
        let spec = &self.target.generation.spec;
        self.threads.retain(|thread| !thread.is_finished());
        match spec.captures.get(&name) {
            _ if name == PROCESSES => reply(self.capture_processes(held)),
            None => {
                let known: Vec<_> =
                    spec.captures.keys().map(String::as_str).chain([PROCESSES]).collect();
                let near =
                    nearest(&name, known.iter().copied()).map_or(known.join(", "), String::from);
                let message = format!(
                    "this generation's trusted policy has no capture `{}`; it has {near}",
                    Raw::new(&name)
                );
                reply(Err(crate::Error::refused(message, "")))
            }
            Some(_) if self.threads.len() >= spec.collectors.len() + CAPTURES_MAX => reply(Err(
                crate::Error::refused(format!("{CAPTURES_MAX} captures are running"), ""),
            )),
            Some(collector) => {
                let task = self.task(programs, &name, collector, true);
                self.threads.push(thread::spawn(move || {
                    // The client reads one answer, so the second counts only if there was no first.
                    let when_ready = |entry| {
                        if !wait {
                            reply(Ok(Captured { entry, streams: None, failure: None }))
                        }
                    };
                    reply(task.run(when_ready))
                }));
            }
        }
    }

    pub fn finish(&mut self) {
        self.ending.1 = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }

    fn capture_processes(&self, held: &Held) -> Result<Captured> {
        let (task, survey) = (
            self.task(&Programs::default(), PROCESSES, &Collector::default(), true),
            held.survey()?,
        );
        let project = open_quietly(&self.location)?;
        let (entry, mut tapes) = (task.log_start(&project)?, Tape::pair(&secrets(&project)?));
        for process in &survey.processes {
            writeln!(tapes[0], "{}", serde_json::to_string(process).map_err(io::Error::from)?)?;
        }
        task.log_end(&project, entry, &tapes, None)
    }

    fn task(
        &self,
        programs: &Programs,
        name: &str,
        collector: &Collector,
        on_request: bool,
    ) -> Task {
        let (location, target, ending) =
            (self.location.clone(), self.target.clone(), self.ending.0.clone());
        Task {
            location,
            target,
            programs: programs.clone(),
            ending,
            name: name.into(),
            collector: collector.clone(),
            on_request,
        }
    }
}

impl Task {
    fn run(&self, when_ready: impl FnOnce(u64)) -> Result<Captured> {
        let project = open_quietly(&self.location)?;
        let (entry, tapes) = (self.log_start(&project)?, Tape::pair(&secrets(&project)?));
        drop(project);
        let mut was_ready = false;
        let failure = self.collect(&tapes, || {
            was_ready = true;
            when_ready(entry)
        });
        let (project, failure) =
            (open_quietly(&self.location)?, failure.err().map(|error| error.to_string()));
        let captured = self.log_end(&project, entry, &tapes, failure)?;
        if let Some(cause) = &captured.failure
            && was_ready
            && !self.on_request
            && self.target.generation.spec.require.contains(&self.name)
        {
            self.target.amend_run(&project.store, |tx, _| {
                self.target.record(tx, Act::Incident(lost(&self.name, cause, Some(entry))))
            })?;
            // No answer is awaited: the supervisor may be waiting for this thread.
            let control = UnixStream::connect(
                Folder::enter(&project.state, self.target.folder())?.path_to(CONTROL),
            )?;
            Channel(control).send(&Request::Check, &[])?;
        }
        Ok(captured)
    }

    /// Returns when it has been ended, or as an error why it ended by itself.
    fn collect(&self, tapes: &[Tape; 2], when_ready: impl FnOnce()) -> io::Result<()> {
        let ((output, to_output), (errors, to_errors)) = (io::pipe()?, io::pipe()?);
        let (said_ready, readiness) = mpsc::channel();
        let text = self.collector.ready.as_deref().unwrap_or_default().as_bytes();
        thread::scope(|scope| {
            let program =
                self.programs.start(&self.collector.run, [to_output.as_fd(), to_errors.as_fd()]);
            drop((to_output, to_errors));
            let pumps = [output, errors].into_iter().zip(tapes).map(|(from, tape)| {
                let said_ready = said_ready.clone();
                scope.spawn(move || pump(from, tape.clone(), text, said_ready))
            });
            let (pumps, program): (Vec<_>, _) = (pumps.collect(), program?);
            let (started, patience) =
                (Instant::now(), self.collector.ready_within.unwrap_or(READY_WITHIN_DEFAULT));
            let wait = |span| readable([program.as_fd(), self.ending.as_fd()], Some(span));
            while !text.is_empty() && readiness.try_recv().is_err() {
                let [exited, ended] = wait(ROUND);
                if started.elapsed() > patience || ended {
                    return Err(io::Error::other(format!(
                        "it was not ready within {}",
                        duration::format(patience)
                    )));
                } else if exited
                    && pumps.iter().all(|pump| pump.is_finished())
                    && readiness.try_recv().is_err()
                {
                    return Err(exit_of(&program)?);
                } else if exited && pumps.iter().all(|pump| pump.is_finished()) {
                    break;
                }
                thread::sleep(if exited { ROUND } else { Duration::ZERO });
            }
            when_ready();
            let span = if self.on_request {
                self.collector.duration.unwrap_or(DURATION_DEFAULT)
            } else {
                Duration::MAX
            };
            match wait(span) {
                [true, _] => match program.wait(Duration::ZERO)? {
                    Some(0) if self.on_request => Ok(()),
                    status => Err(exited(status)),
                },
                _ => Ok(()),
            }
        })
    }

    fn log_start(&self, project: &Project) -> Result<u64> {
        let started = self.target.amend_run(&project.store, |tx, run| {
            check_room(&self.target, &run, 1)?;
            self.target.record(
                tx,
                Act::CollectorStarted { name: self.name.clone(), on_request: self.on_request },
            )
        });
        started?.ok_or_else(|| no_open_run(&self.target))
    }

    fn log_end(
        &self,
        project: &Project,
        entry: u64,
        tapes: &[Tape; 2],
        failure: Option<String>,
    ) -> Result<Captured> {
        let streams = self.target.amend_run(&project.store, |tx, _| {
            let mut gaps = Vec::from_iter(
                failure.iter().map(|cause| Gap::new(&self.name, cause, Some(entry))),
            );
            let streams = store_tapes(tx, tapes, &self.name, entry, &mut gaps)?;
            self.target.record(
                tx,
                Act::Collected {
                    started: entry,
                    name: self.name.clone(),
                    streams: streams.clone(),
                    gaps,
                },
            )?;
            Ok(streams)
        })?;
        Ok(Captured { entry, streams, failure })
    }
}

/// Records a stream, and says when `text` has appeared in it.
fn pump(mut from: PipeReader, mut tape: Tape, text: &[u8], said: mpsc::Sender<()>) {
    let (mut chunk, mut recent) = (vec![0; 64 << 10], (!text.is_empty()).then(Vec::new));
    while let Ok(length @ 1..) = from.read(&mut chunk) {
        let _ = tape.write_all(&chunk[..length]);
        recent = recent.take().and_then(|mut recent: Vec<u8>| {
            recent.extend(&chunk[..length]);
            if memchr::memmem::find(&recent, text).is_some() {
                let _ = said.send(());
                return None;
            }
            Some(recent.split_off(recent.len().saturating_sub(text.len())))
        });
    }
}

/// A collector has the caller's whole environment, and may print it.
fn secrets(project: &Project) -> Result<Secrets> {
    Ok(Known::gather(&project.state, &[], &[]).all)
}

fn exit_of(program: &world_sandbox::Program) -> io::Result<io::Error> {
    program.wait(Duration::ZERO).map(exited)
}

fn exited(status: Option<u8>) -> io::Error {
    io::Error::other(format!("it exited with {}", status.unwrap_or_default()))
}

fn lost(name: &str, cause: &str, evidence: Option<u64>) -> Incident {
    Incident::proven(
        Class::Observer,
        format!("the required collector `{name}` was lost: {cause}"),
        evidence,
    )
}
