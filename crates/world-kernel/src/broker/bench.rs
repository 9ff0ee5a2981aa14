//! A workspace with its sandbox held up, so that each further command and file costs little.

use std::{
    collections::BTreeMap,
    os::fd::AsFd,
    sync::{Arc, Condvar, Mutex, PoisonError, mpsc},
    thread,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use world_core::{Raw, locked};
use world_sandbox::{
    Attendant, Canceller, Guards, Limits, Prepared, Sandbox, Standby,
    files::Folder,
    net::{Attempt, HostRule},
};

use super::{
    Cancel, Origin, Revocable, SessionOptions, approval, record,
    session::{CANCEL_INTERVAL, Pool},
};
use crate::{
    Error, Event, Project, Result, RunRequest,
    lock::Lock,
    run::{Command, Site, Tape, on_streams},
};

const JOBS_MAX: usize = 64;

pub struct Bench {
    pub site: Site,
    /// The project as the sandbox sees it.
    pub root: Folder,
    held: Sandbox,
    pool: Arc<Pool>,
    /// Those that still run, by their entries. The log has the others.
    jobs: Mutex<BTreeMap<u64, Arc<Job>>>,
    /// The next command's process, confined while the agent thinks.
    standby: Mutex<Option<JoinHandle<Option<Standby>>>>,
}

pub struct JobOrder {
    pub argv: Vec<Raw>,
    pub cwd: Raw,
    pub timeout: Option<Duration>,
    pub hosts: Vec<HostRule>,
    pub revocable: Revocable,
    pub by: Option<Origin>,
    /// The goal's check that this is.
    pub check: Option<String>,
}

pub struct Job {
    /// The index of its `run.started` entry.
    pub id: u64,
    pub tapes: [Tape; 2],
    pub check: Option<String>,
    canceller: Canceller,
    /// The network attempts that came to nothing, or why the run could not be recorded.
    end: Mutex<Option<Result<Vec<Attempt>, String>>>,
    ended: Condvar,
}

impl Bench {
    pub(crate) fn open(
        project: &Project,
        pool: Arc<Pool>,
        name: Option<String>,
        options: &SessionOptions,
    ) -> Result<Self> {
        let prepared = Prepared::launch()?;
        let request = RunRequest {
            policy: options.policy.clone(),
            env: options.env.clone(),
            ..RunRequest::default()
        };
        let plan = project.plan_run(&request)?;
        let lock = project.lock()?;
        let name = options
            .bound
            .as_deref()
            .map(|id| project.bound_workspace(id))
            .transpose()?
            .map(|workspace| workspace.name)
            .or(name);
        let (site, held, forked) = project.open_site(&lock, prepared, name.as_deref(), plan)?;
        if forked.is_some() {
            project.commit(&lock, forked)?;
        }
        project.settle_site(&lock, &site)?;
        let root = held.folder(&Raw::new(&project.location.root))?;
        Ok(Self { site, root, held, pool, jobs: Mutex::default(), standby: Mutex::default() })
    }

    pub fn is_up(&self) -> bool {
        self.held.is_up()
    }

    /// Logs the run's intent, and carries it out on a thread of its own.
    pub fn start(
        self: &Arc<Self>,
        project: &Project,
        lock: Lock,
        order: JobOrder,
    ) -> Result<Arc<Job>> {
        let JobOrder { argv, cwd, timeout, hosts, revocable, by, check } = order;
        let mut policy = self.site.plan.policy.clone();
        if locked(&self.jobs).len() >= JOBS_MAX {
            return Err(Error::refused(format!("{JOBS_MAX} jobs are running"), "End one first."));
        }
        // Only one command at a time could listen on a port of the host.
        policy.publish.clear();
        policy.allow_net.extend(hosts);
        policy.limits =
            Limits { time: timeout.into_iter().chain(policy.limits.time).min(), ..policy.limits };
        let (sandbox, guards) = self.connect(&policy.limits)?;
        let command = Command {
            argv,
            cwd,
            policy,
            guards,
            revocable,
            by,
            check: check.clone(),
            is_last: false,
        };
        let own = self.pool.lend()?;
        let started = project.start_run(&lock, &self.site, command, None)?;
        let job = Arc::new(Job {
            id: started.entry,
            tapes: started.tapes.clone(),
            check,
            canceller: sandbox.canceller(),
            end: Mutex::default(),
            ended: Condvar::new(),
        });
        locked(&self.jobs).insert(job.id, job.clone());
        drop(lock);
        let (bench, running, (syncing, until_synced)) =
            (self.clone(), job.clone(), mpsc::channel::<()>());
        // The gateway opens while the intent goes to the disk.
        let once_synced = move |sandbox, job, guards, tapes, attendant: &mut dyn Attendant| {
            let _ = until_synced.recv();
            on_streams(false)(sandbox, job, guards, tapes, attendant)
        };
        thread::spawn(move || {
            let ran = own.carry_out(&bench.site, started, sandbox, once_synced);
            locked(&bench.jobs).remove(&running.id);
            bench.stand_by();
            drop((own, bench));
            *locked(&running.end) =
                Some(ran.map(|ran| ran.unreached).map_err(|error| error.to_string()));
            running.ended.notify_all();
        });
        project.store.sync().inspect_err(|_| job.kill())?;
        drop(syncing);
        Ok(job)
    }

    /// For one command. Its limits differ from the session's in time alone.
    fn connect(&self, limits: &Limits) -> Result<(Sandbox, Guards)> {
        let own = &self.site.layers.folder;
        if let Some(called) = self.take_standby().and_then(|it| it.call_up(limits.time, own)) {
            return Ok(called);
        }
        let guards = self.site.plan.view.driver().guards(limits, own.as_fd())?;
        let sandbox =
            Sandbox::join(own).ok_or_else(|| Error::refused("the sandbox ended", "Try again."))?;
        Ok((sandbox, guards))
    }

    /// Not beside a running command, whose limit on processes it would count against.
    /// If it fails, the next command meets the same failure, and reports it.
    fn stand_by(&self) {
        let mut standby = locked(&self.standby);
        if standby.is_some() || !locked(&self.jobs).is_empty() {
            return;
        }
        let Site { plan, layers, .. } = &self.site;
        let (driver, limits, watch) = (plan.view.driver(), plan.policy.limits, self.site.watch());
        let own = layers.folder.folder("").ok();
        let confine = move || {
            let (own, watch) = (own?, watch.as_deref().map(AsFd::as_fd));
            let guards = driver.guards(&limits, own.as_fd()).ok()?;
            Sandbox::join(&own)?.stand_by(guards, watch).ok()
        };
        *standby = thread::Builder::new().spawn(confine).ok();
    }

    fn take_standby(&self) -> Option<Standby> {
        let making = locked(&self.standby).take()?;
        making.join().ok()?
    }

    pub fn jobs(&self) -> Vec<Arc<Job>> {
        locked(&self.jobs).values().cloned().collect()
    }

    pub fn end_jobs(&self) -> &Self {
        let jobs = self.jobs();
        jobs.iter().for_each(|job| job.kill());
        jobs.iter().for_each(|job| drop(job.wait(None, &Cancel::default())));
        self
    }

    /// A workspace that nobody named, and in which nothing was done, would only hold the next agent to an old base.
    pub fn drop_if_unused(&self, project: &Project) -> Result<()> {
        if !self.site.provisional {
            return Ok(());
        }
        let lock = project.lock()?;
        let workspace = project.workspace_by_id(&self.site.id)?;
        if self.site.is_alone()?
            && workspace.is_untouched(&workspace.written)
            && !project.is_governed(&workspace.id)?
        {
            project.commit(
                &lock,
                [Event::Dropped { workspace: workspace.id, name: workspace.name }],
            )?;
            project.drop_layers(&lock, &self.site.id)?;
        }
        Ok(())
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.take_standby();
    }
}

impl Project {
    /// Whether it has a goal, a grant, spending or a request, any of which would go with it.
    pub(crate) fn is_governed(&self, workspace: &str) -> Result<bool> {
        Ok(record::authority(&self.store, workspace)? != Default::default()
            || approval::any_untold(&self.store, workspace)?)
    }
}

impl Job {
    pub fn kill(&self) {
        self.canceller.cancel();
    }

    /// `None` if it still runs when the patience, or the caller, is gone.
    pub fn wait(
        &self,
        patience: Option<Duration>,
        cancel: &Cancel,
    ) -> Option<Result<Vec<Attempt>, String>> {
        let (since, mut end) = (Instant::now(), locked(&self.end));
        while end.is_none() && !cancel.is_cancelled() {
            let left = patience
                .map_or(CANCEL_INTERVAL, |patience| patience.saturating_sub(since.elapsed()));
            if left.is_zero() {
                break;
            }
            end = self
                .ended
                .wait_timeout(end, left.min(CANCEL_INTERVAL))
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
        end.clone()
    }
}
