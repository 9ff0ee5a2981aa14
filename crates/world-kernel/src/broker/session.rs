//! One agent's connection to one workspace.

use std::{
    ops::Deref,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use world_core::locked;

use super::{
    Bench, Grant, Job, Reply,
    appender::Appender,
    approval, call,
    ledger::{Authority, Ledger},
    record,
};
use crate::{
    Error, Location, Notice, Policy, Project, Result,
    tools::{Listed, Toolbox},
    workspace::check_name,
};

/// Each connection has a cache of its own, so those of a burst go once it is over.
const IDLE_KEPT: usize = 16;
const IDLE_TIME_MAX: Duration = Duration::from_secs(1);
/// How soon a wait notices that its caller is gone.
pub(super) const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

/// Whatever leads to the broker: a session in this process, or one outside the sandbox.
pub trait Door: Send + Sync {
    /// The tools that the grants give access to.
    fn tools(&self) -> Result<Vec<Listed>>;

    /// The schema of a tool's arguments, granted or not. It is null if there is no such tool.
    fn schema(&self, tool: &str) -> Result<Value>;

    /// A denial is a reply. An error means that the call could not even be logged.
    fn call(&self, request: Request, cancel: &Cancel) -> Result<Reply>;

    /// Ends the commands that are still running, and records them.
    fn close(&self) -> Result<()>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub tool: String,
    pub args: Map<String, Value>,
    /// Whose knowledge of files counts, and whom the log names.
    pub agent: String,
    /// A second call with this key gets the first one's answer.
    pub key: Option<String>,
    pub correlation_id: Option<String>,
    pub causation_id: Option<u64>,
    /// Do nothing unless this is the entry that last changed the workspace's files.
    pub revision: Option<u64>,
}

/// Set by a caller who no longer waits, or by its deadline.
#[derive(Clone, Default)]
pub struct Cancel(Arc<AtomicBool>, Option<Instant>);

#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// Made if it does not exist. Left out, the latest is meant, and one is made if there is none.
    pub workspace: Option<String>,
    /// In place of a name, the id of one that must be open.
    pub bound: Option<String>,
    /// In place of those of `world.yaml`, or else the defaults.
    pub grants: Vec<Grant>,
    pub expires: Option<Timestamp>,
    /// For its commands, added to that of `world.yaml`.
    pub policy: Policy,
    pub env: Vec<(world_core::Raw, world_core::Raw)>,
    /// Whether it ends after one call, so that a command is waited for and not left as a job.
    pub one_call: bool,
}

pub struct Session {
    pub(super) options: SessionOptions,
    pub(super) pool: Arc<Pool>,
    pub(super) toolbox: Toolbox,
    /// Opened by the first call, so that a client that only lists the tools forks nothing.
    bench: Mutex<Option<Arc<Bench>>>,
    /// What each call that is under way listens to. `None` once the session is closing.
    calls: Mutex<Option<Vec<Cancel>>>,
    under_way: RwLock<()>,
}

/// A store's connection serves one thread at a time.
pub(crate) struct Pool {
    location: Location,
    notify: fn(Notice),
    /// Each with when it came back, earliest first.
    idle: Mutex<Vec<(Project, Instant)>>,
    pub(super) appender: Appender,
}

pub(crate) struct Lent {
    pool: Arc<Pool>,
    project: Option<Project>,
}

impl Session {
    pub fn open(
        location: Location,
        notify: fn(Notice),
        mut options: SessionOptions,
    ) -> Result<Self> {
        options.workspace.as_deref().map(check_name).transpose()?;
        let pool = Pool::new(location, notify);
        let project = pool.lend()?;
        if options.grants.is_empty() {
            options.grants = project.configured_policy()?.grants.unwrap_or_else(Grant::defaults);
        }
        project.check_grants(&options.grants)?;
        Ok(Self::with(pool, options))
    }

    pub(crate) fn with(pool: Arc<Pool>, mut options: SessionOptions) -> Self {
        options
            .grants
            .iter_mut()
            .for_each(|grant| grant.expires = grant.expires.or(options.expires));
        Self {
            options,
            pool,
            toolbox: Toolbox::default(),
            bench: Mutex::default(),
            calls: Mutex::new(Some(Vec::new())),
            under_way: RwLock::default(),
        }
    }

    pub(crate) fn has_jobs(&self) -> bool {
        locked(&self.bench).as_ref().is_some_and(|bench| !bench.jobs().is_empty())
    }

    pub(crate) fn job(&self, id: u64) -> Option<Arc<Job>> {
        locked(&self.bench).as_ref()?.jobs().into_iter().find(|job| job.id == id)
    }

    pub(super) fn ledger(&self, project: &Project, workspace: Option<&str>) -> Result<Ledger<'_>> {
        let authority = workspace.map(|id| record::authority(&project.store, id)).transpose()?;
        Ok(self.ledger_of(authority.unwrap_or_default()))
    }

    pub(super) fn ledger_of(&self, authority: Authority) -> Ledger<'_> {
        Ledger { grants: &self.options.grants, authority, now: Timestamp::now() }
    }

    /// A command can bring its whole sandbox down. The next call then starts another.
    pub(super) fn bench(&self, project: &Project) -> Result<Arc<Bench>> {
        let mut current = locked(&self.bench);
        if let Some(bench) = current.as_ref().filter(|bench| bench.is_up()) {
            return Ok(bench.clone());
        }
        let name = match current.take() {
            Some(fallen) => Some(fallen.end_jobs().site.name.clone()),
            None => self.intended(project)?,
        };
        let bench = Bench::open(project, self.pool.clone(), name, &self.options)?;
        Ok(current.insert(Arc::new(bench)).clone())
    }

    fn intended(&self, project: &Project) -> Result<Option<String>> {
        if let Some(id) = &self.options.bound {
            return Ok(Some(project.bound_workspace(id)?.name));
        }
        match &self.options.workspace {
            None => {
                let Some(latest) = project.find_workspace(None)? else { return Ok(None) };
                // One whose work has all been applied would only hold the agent to an old base.
                let is_done = latest.agreed != latest.base.project.tree
                    && project.count_changes(&latest)? == 0
                    && latest.written.withheld.is_empty()
                    && !project.is_live(&latest)?
                    && !approval::any_untold(&project.store, &latest.id)?;
                Ok((!is_done).then_some(latest.name))
            }
            named => Ok(named.clone()),
        }
    }
}

impl Door for Session {
    fn tools(&self) -> Result<Vec<Listed>> {
        let (project, open) =
            (self.pool.lend()?, locked(&self.bench).as_ref().map(|bench| bench.site.id.clone()));
        let workspace = match (open, self.intended(&project)?) {
            (None, Some(name)) => project.workspace_named(&name)?.map(|workspace| workspace.id),
            (open, _) => open,
        };
        let ledger = self.ledger(&project, workspace.as_deref())?;
        let all = self.toolbox.all(&project.store)?;
        Ok(all
            .iter()
            .filter(|tool| tool.is_accessible(&ledger))
            .map(|tool| tool.listed())
            .collect())
    }

    fn schema(&self, tool: &str) -> Result<Value> {
        let found = self.toolbox.find(&self.pool.lend()?.store, tool)?;
        Ok(found.map_or_default(|tool| tool.descriptor.input_schema.clone()))
    }

    fn call(&self, request: Request, cancel: &Cancel) -> Result<Reply> {
        let _under_way = self.under_way.read();
        locked(&self.calls)
            .as_mut()
            .ok_or_else(|| Error::refused("the session has ended", ""))?
            .push(cancel.clone());
        let reply =
            self.pool.lend().and_then(|project| call::answer(self, &project, request, cancel));
        if let Some(calls) = &mut *locked(&self.calls) {
            calls
                .iter()
                .position(|other| Arc::ptr_eq(&other.0, &cancel.0))
                .map(|at| calls.swap_remove(at));
        }
        reply
    }

    fn close(&self) -> Result<()> {
        locked(&self.calls).take().iter().flatten().for_each(Cancel::cancel);
        let _all_logged = self.under_way.write();
        let Some(bench) = locked(&self.bench).take() else { return Ok(()) };
        let project = self.pool.lend()?;
        bench.end_jobs().drop_if_unused(&project)?;
        Ok(project.store.sync()?)
    }
}

impl Cancel {
    pub fn within(time: Option<Duration>) -> Self {
        Self(Arc::default(), time.and_then(|time| Instant::now().checked_add(time)))
    }

    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed) || self.1.is_some_and(|deadline| Instant::now() >= deadline)
    }
}

impl Pool {
    pub fn new(location: Location, notify: fn(Notice)) -> Arc<Self> {
        Arc::new(Self { location, notify, idle: Mutex::default(), appender: Appender::default() })
    }

    pub fn lend(self: &Arc<Self>) -> Result<Lent> {
        let idle = locked(&self.idle).pop().map(|(project, _)| project);
        let project = idle.map_or_else(|| Project::open(self.location.clone(), self.notify), Ok)?;
        Ok(Lent { pool: self.clone(), project: Some(project) })
    }
}

impl Deref for Lent {
    type Target = Project;

    fn deref(&self) -> &Project {
        self.project.as_ref().expect("it is given back only when dropped")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut idle = locked(&self.pool.idle);
        idle.extend(self.project.take().map(|project| (project, Instant::now())));
        let spare = &idle[..idle.len().saturating_sub(IDLE_KEPT)];
        let unused = spare.partition_point(|(_, since)| since.elapsed() > IDLE_TIME_MAX);
        // Closing takes a while, and the pool need not wait for it.
        let _closing = Vec::from_iter(idle.drain(..unused));
        drop(idle);
    }
}
