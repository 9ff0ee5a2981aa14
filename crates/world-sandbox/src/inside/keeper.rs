//! Serves one client: runs its command, holds it to its limits, and ends all that it started.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::{
    errands::{plant, send_folder, send_sockets, touch},
    holder, mender,
    observer::Observer,
    processes::{self, end_descendants, signal_descendants},
    root::Built,
    spawn::{Spawned, spawn},
    watchdog::Watchdog,
};
use crate::{
    End, Job, Load, Outcome, Result, Seen, Step, Stop, Usage,
    error::During,
    poll,
    sys::{self, Listener, Signals},
    wire::{Channel, Fds, Order, Reply, Request, unexpected},
};

/// How long a command has to wind up after a timeout or a cancel.
pub const GRACE: Duration = Duration::from_secs(2);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// Returns whether every process that it started is gone.
pub fn serve(client: &Channel, built: &Built) -> bool {
    let reply = run(client, built).map_or_else(Reply::Failed, Reply::Finished);
    // The client takes either reply to mean that nothing is running.
    let ended = end_descendants();
    if ended {
        let _ = client.send(&reply, &[]);
    }
    ended
}

/// A process that has no command yet, with what it was ordered with.
struct Readied {
    order: Box<Order>,
    spawned: Spawned,
    signals: Signals,
    watch: Option<OwnedFd>,
    observer: Option<Observer>,
    /// `None` until it is known to be confined.
    listener: Option<Listener>,
}

impl Readied {
    fn take_listener(&mut self) -> Result<Listener> {
        self.listener.take().map_or_else(|| self.spawned.await_confined(), Ok)
    }
}

/// Runs the client's errands until it starts its command. There is no job if that was cancelled meanwhile.
fn await_start(client: &Channel, built: &Built) -> Result<(Readied, Option<Box<Job>>)> {
    let (mut readied, mut is_wanted) = (None::<Readied>, true);
    loop {
        if let Some(Readied { spawned, listener: Some(_), .. }) = &readied
            && poll::readable([client.as_fd(), spawned.report.as_fd()], None)[1]
        {
            return Err(io::Error::other("it was killed before it began")).during(Step::Supervise);
        }
        match client.receive().during(Step::Supervise)? {
            (Request::Ready(order), fds) if readied.is_none() => {
                readied = Some(ready(order, fds, built)?);
                Ok(())
            }
            (Request::Start { job, time_ms }, _) => {
                let mut readied = readied.ok_or_else(unexpected).during(Step::Supervise)?;
                readied.order.enforced.time_ms.max = time_ms;
                return Ok((readied, is_wanted.then_some(job)));
            }
            (Request::Cancel { .. }, _) => {
                is_wanted = false;
                Ok(())
            }
            (Request::Hold, _) => sys::exit(holder::serve(client).is_err().into()),
            (Request::Join, _) => {
                if let Some(readied) = &mut readied {
                    readied.listener = Some(readied.take_listener()?);
                }
                client.send(&Reply::Joined, &[])
            }
            (Request::Sockets(kinds), _) => send_sockets(client, &kinds),
            (Request::Open(path), _) => send_folder(client, &path),
            _ => Err(unexpected()),
        }
        .during(Step::Supervise)?;
    }
}

fn ready(order: Box<Order>, mut fds: Fds, built: &Built) -> Result<Readied> {
    let cgroup = fds.take_if(order.with_cgroup).during(Step::Supervise)?;
    let watch = fds.take_if(order.with_watch).during(Step::Supervise)?;
    let observer = fds.take_if(order.with_observer).during(Step::Supervise)?.map(Observer::new);
    process::set_child_subreaper(Some(process::getpid())).during(Step::Supervise)?;
    let signals = Signals::catch(&[Signal::CHILD]).during(Step::Supervise)?;
    Ok(Readied {
        spawned: spawn(&order, built, cgroup)?,
        order,
        signals,
        watch,
        observer,
        listener: None,
    })
}

fn run(client: &Channel, built: &Built) -> Result<Outcome> {
    let (mut readied, job) = await_start(client, built)?;
    let listener = readied.take_listener()?;
    let Readied { order, spawned, signals, watch, observer, .. } = readied;
    let Spawned { pid, client_ends, report } = spawned;
    let (started, cancelled) = (Instant::now(), job.is_none().then_some(Stop::Cancelled));
    match job {
        Some(job) => hand_over(*job, &report)?,
        None => signal_descendants(Signal::KILL),
    }
    client
        .send(&Reply::Started, &client_ends.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        .during(Step::Supervise)?;
    drop(client_ends);

    let (touched, until_touched) = mpsc::channel();
    let (status, stopped) = thread::scope(|scope| {
        let (watch, observer) = (watch.as_ref(), observer.as_ref());
        scope.spawn(move || {
            mender::serve(&listener, built, observer, || {
                await_refresh(client, watch, &until_touched)
            })
        });
        let ended = supervise(client, pid, &signals, &order, built, observer, touched);
        // The mender finishes the move that it is making, and returns once no process is left.
        if !end_descendants() {
            sys::exit(1)
        }
        ended
    })?;
    observer.inspect(Observer::finish);
    // Closing a watch waits on the kernel for some milliseconds, so leave it until the process ends.
    std::mem::forget(watch);

    let end = match (report.receive::<Result<End>>(), status.terminating_signal()) {
        (Ok((unstarted, _)), _) => unstarted?,
        (_, Some(signal)) => End::Signaled(signal as u8),
        (_, None) => End::Exited(status.exit_status().unwrap_or_default() as u8),
    };
    let (user, system, peak_memory_bytes) = sys::children_usage();
    let [wall_us, user_us, system_us] =
        [started.elapsed(), user, system].map(|time| time.as_micros() as u64);
    let usage = Usage { wall_us, user_us, system_us, peak_memory_bytes };
    Ok(Outcome { end, stopped: cancelled.or(stopped), usage, unwritten: None, interrupt: None })
}

fn hand_over(mut job: Job, process: &Channel) -> Result<()> {
    for seed in std::mem::take(&mut job.seeds) {
        plant(&seed).during_for(Step::Supervise, &seed.path)?;
    }
    touch(&std::mem::take(&mut job.touch))?;
    process.send(&job, &[]).during(Step::Supervise)
}

fn supervise(
    client: &Channel,
    command: Pid,
    signals: &Signals,
    order: &Order,
    built: &Built,
    observer: Option<&Observer>,
    touched: mpsc::Sender<()>,
) -> Result<(WaitStatus, Option<Stop>)> {
    let mut deadline = Instant::now() + Duration::from_millis(order.enforced.time_ms.max);
    let mut watchdog = Watchdog::new(order, &built.own);
    let (mut stopped, mut sampled) = (None, (Instant::now(), Load::default()));
    loop {
        while signals.next().is_some() {}
        loop {
            let reaped = process::wait(WaitOptions::NOHANG);
            if stopped.is_none() && watchdog.out_of_processes(false).is_some() {
                (stopped, deadline) = (Some(Stop::Processes), Instant::now());
            }
            let Ok(Some((pid, status))) = reaped else { break };
            if pid == command {
                let has_failed = status.exit_status() != Some(0);
                return Ok((status, stopped.or_else(|| watchdog.check_at_end(has_failed))));
            }
        }
        let rest = deadline.min(watchdog.due).saturating_duration_since(Instant::now());
        let [requested, _] = poll::readable([client.as_fd(), signals.as_fd()], Some(rest));
        let mut stop = None;
        if requested {
            // A client that is gone, even by SIGKILL, ends its command here.
            match client.receive().during(Step::Supervise)?.0 {
                Request::Cancel { signal } => {
                    stop = Some((
                        Stop::Cancelled,
                        Signal::from_named_raw(signal).unwrap_or(Signal::KILL),
                    ))
                }
                Request::Touch(paths) => drop(touch(&paths).map(|()| touched.send(()))?),
                _ => return Err(unexpected()).during(Step::Supervise),
            }
        } else if Instant::now() >= deadline {
            stop =
                Some((Stop::Timeout, if stopped.is_some() { Signal::KILL } else { Signal::TERM }));
            deadline += GRACE;
        } else if Instant::now() >= watchdog.due {
            stop = watchdog.check().map(|limit| (limit, Signal::KILL));
            observer.inspect(|observer| sample(observer, &mut sampled));
        }
        if let Some((reason, signal)) = stop {
            stopped.get_or_insert(reason);
            deadline = deadline.min(Instant::now() + GRACE);
            signal_descendants(signal);
        }
    }
}

/// An idle command is sampled once.
fn sample(observer: &Observer, (taken, last): &mut (Instant, Load)) {
    if taken.elapsed() >= SAMPLE_INTERVAL {
        let (mut load, (user, system, _)) =
            (processes::load(&processes::descendants()), sys::children_usage());
        load.cpu_us += (user + system).as_micros() as u64;
        if load != *last {
            observer.note(Seen::Usage(load));
        }
        (*taken, *last) = (Instant::now(), load);
    }
    observer.flush();
}

/// Holds a program back while the client deals with what has changed on the host.
fn await_refresh(client: &Channel, watch: Option<&OwnedFd>, until_touched: &mpsc::Receiver<()>) {
    let changed =
        watch.is_some_and(|watch| poll::readable([watch.as_fd()], Some(Duration::ZERO))[0]);
    if changed && client.send(&Reply::HostChanged, &[]).is_ok() {
        let _ = until_touched.recv();
    }
}
