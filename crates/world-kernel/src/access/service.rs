//! Who is calling, and their sessions.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::Value;
use world_core::{Digest, escape, locked};

use super::Token;
use crate::{
    Cancel, Door, Error, Event, ListedTool, Location, Notice, Policy, Project, Reply, Request,
    Result, Session, SessionOptions,
    broker::{Lent, Pool, grant::Target, ledger::Ledger, record},
    target::Handle,
    target::Progress,
};

/// Each holds a sandbox up.
const SESSIONS_MAX: usize = 512;
const IDLE_MAX: Duration = Duration::from_secs(30);

/// One project, for many callers at once.
pub struct Service {
    pool: Arc<Pool>,
    policy: Policy,
    /// By the token's hash and the workspace's id, with when each was last used. `None` once it is closing.
    sessions: Mutex<Option<Sessions>>,
    /// The targets in which a command was started through it.
    targets: Mutex<BTreeSet<(String, u64)>>,
    /// The commands that were left running there: the token's hash, the target and the job.
    target_jobs: Mutex<Vec<(Digest, String, u64)>>,
}

type Sessions = HashMap<(Digest, String), (Arc<Session>, Instant)>;

/// Proof of a live token. Make one for each request.
#[derive(Clone)]
pub struct Caller {
    pub(super) service: Arc<Service>,
    pub(super) token: Arc<Token>,
    /// The id of the workspace that it acts in: its token's, or one that the owner chose.
    pub(super) workspace: Option<String>,
}

impl Service {
    /// `policy` is for the callers' commands, added to that of `world.yaml`.
    pub fn open(location: Location, notify: fn(Notice), policy: Policy) -> Result<Arc<Self>> {
        let pool = Pool::new(location, notify);
        drop(pool.lend()?);
        Ok(Arc::new(Self {
            pool,
            policy,
            sessions: Mutex::new(Some(HashMap::new())),
            targets: Mutex::default(),
            target_jobs: Mutex::default(),
        }))
    }

    pub fn authenticate(self: &Arc<Self>, secret: &str) -> Result<Caller> {
        self.caller(Digest::of(secret))
    }

    /// For one whom the server has itself made sure of. The token's secret is not kept, so it works at no door.
    pub fn admit_owner(self: &Arc<Self>, holder: &str, expires: jiff::Timestamp) -> Result<Caller> {
        let (holder, grants) = (Some(holder.into()), crate::Grant::defaults());
        let minting = super::Minting { holder, workspace: None, grants, expires, is_person: true };
        let (_, token) = self.pool.lend()?.mint(minting)?;
        self.caller(token.hash)
    }

    pub fn session_count(&self) -> usize {
        locked(&self.sessions).as_ref().map_or(0, HashMap::len)
    }

    /// Ends the sessions that are idle, and those whose tokens are no longer live, with their commands. Call it now and then.
    pub fn sweep(&self) -> Result<()> {
        let project = self.pool.lend()?;
        let is_dead = |hash| matches!(project.live_token(hash), Err(Error::Unauthenticated(_)));
        let jobs = std::mem::take(&mut *locked(&self.target_jobs));
        for (hash, name, job) in jobs {
            let progress = match is_dead(hash) {
                true => project.end_in_target(&name, job),
                false => project.await_in_target(&name, job, Some(Duration::ZERO), || false),
            };
            let is_running = matches!(progress, Ok(Progress::Running(_)));
            locked(&self.target_jobs).extend(is_running.then_some((hash, name, job)));
        }
        self.end_sessions(|(hash, _), session, used| {
            let is_idle =
                used.elapsed() > IDLE_MAX && Arc::strong_count(session) == 1 && !session.has_jobs();
            is_idle || is_dead(*hash)
        })
    }

    /// Ends every command, and seals the runs of the targets that were used through it.
    pub fn close(&self) -> Result<()> {
        let sessions = locked(&self.sessions).take().unwrap_or_default();
        let closed = close_all(sessions.into_values().map(|(session, _)| session).collect());
        let project = self.pool.lend()?;
        for (name, run) in std::mem::take(&mut *locked(&self.targets)) {
            if project.target_named(&name)?.is_some_and(|target| {
                target.is_running && target.run == Some(run) && target.quarantine.is_none()
            }) {
                project.stop_target(&Handle { name, ..Handle::default() })?;
            }
        }
        closed
    }

    fn caller(self: &Arc<Self>, hash: Digest) -> Result<Caller> {
        let token = self.pool.lend()?.live_token(hash)?;
        Ok(Caller {
            service: self.clone(),
            workspace: token.bound.clone().map(|(id, _)| id),
            token: token.into(),
        })
    }

    pub(super) fn end_sessions(
        &self,
        is_over: impl Fn(&(Digest, String), &Arc<Session>, Instant) -> bool,
    ) -> Result<()> {
        let over: Vec<_> = locked(&self.sessions)
            .iter_mut()
            .flat_map(|all| all.extract_if(|key, (session, used)| is_over(key, session, *used)))
            .collect();
        close_all(over.into_iter().map(|(_, (session, _))| session).collect())
    }
}

impl Caller {
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// For a stream, which must end once its token does.
    pub fn check(&self) -> Result<()> {
        self.service.caller(self.token.hash).map(drop)
    }

    /// The same caller, acting in a workspace that it may see.
    pub fn within(&self, name: &str) -> Result<Self> {
        let found = match &self.token.bound {
            Some((own, _)) => self.project()?.open_workspace(own)?.filter(|own| own.name == name),
            None => self.project()?.workspace_named(name)?,
        };
        let workspace = found.ok_or_else(|| {
            Error::NotFound(format!("there is no workspace named `{}`", escape::line(name)))
        })?;
        Ok(Self { workspace: Some(workspace.id), ..self.clone() })
    }

    /// The whole project, for the owner's token alone.
    pub fn as_owner(&self) -> Result<impl std::ops::Deref<Target = Project> + use<>> {
        match self.token.bound {
            None => self.project(),
            Some(_) => Err(Error::Denied("that takes the owner's token".into())),
        }
    }

    pub(super) fn project(&self) -> Result<Lent> {
        self.service.pool.lend()
    }

    /// What is another's does not exist, as far as this caller can tell.
    pub(super) fn may_see(&self, workspace: &str) -> bool {
        self.token.bound.as_ref().is_none_or(|(own, _)| own == workspace)
    }

    pub(super) fn as_person(&self) -> Result<Lent> {
        if self.token.is_person {
            self.project()
        } else {
            Err(Error::Denied("only a person decides, and this is an agent's token".into()))
        }
    }

    pub(super) fn own_workspace(&self) -> Result<&str> {
        self.workspace.as_deref().ok_or_else(|| {
            Error::refused(
                "the owner's token must say which workspace is meant",
                "Send its name in the World-Workspace header.",
            )
        })
    }

    pub(super) fn ledger(&self, project: &Project) -> Result<Ledger<'_>> {
        let authority = self
            .workspace
            .as_deref()
            .map(|id| record::authority(&project.store, id))
            .transpose()?;
        Ok(Ledger {
            grants: &self.token.grants,
            authority: authority.unwrap_or_default(),
            now: jiff::Timestamp::now(),
        })
    }

    /// For looking at what an effect has led to, which costs nothing.
    pub(super) fn holding(&self, effect: &str) -> Result<Lent> {
        let project = self.project()?;
        if !self.token.is_person {
            self.ledger(&project)?
                .decide(effect, &Target::whole(), 0)
                .map_err(|denial| Error::Denied(denial.message))?;
        }
        Ok(project)
    }

    pub(super) fn session(&self) -> Result<Arc<Session>> {
        let key = (self.token.hash, self.own_workspace()?.to_owned());
        let closing = || Error::Unavailable("the server is shutting down".into());
        if let Some((session, used)) =
            locked(&self.service.sessions).as_mut().ok_or_else(closing)?.get_mut(&key)
        {
            *used = Instant::now();
            return Ok(session.clone());
        }
        let session = self.new_session()?;
        let mut sessions = locked(&self.service.sessions);
        let sessions = sessions.as_mut().ok_or_else(closing)?;
        if sessions.len() >= SESSIONS_MAX {
            return Err(Error::Unavailable(format!("{SESSIONS_MAX} sessions are open")));
        }
        Ok(sessions.entry(key).or_insert((session.into(), Instant::now())).0.clone())
    }

    fn new_session(&self) -> Result<Session> {
        let options = SessionOptions {
            bound: self.workspace.clone(),
            grants: self.token.grants.clone(),
            expires: Some(self.token.expires),
            policy: self.service.policy.clone(),
            ..SessionOptions::default()
        };
        Ok(Session::with(self.service.pool.clone(), options))
    }

    fn note_target(&self, reply: &Reply, is_start: bool) -> Result<()> {
        let (Some(job), project) = (reply.0["job"].as_u64(), self.project()?) else {
            return Ok(());
        };
        if job < project.store.log_size()?
            && let Event::Target(event) = Event::of(&project.store.entry(job)?)?
            && self.sees(&project, job)?
        {
            locked(&self.service.target_jobs)
                .extend(is_start.then(|| (self.token.hash, event.target.clone(), job)));
            let mut targets = locked(&self.service.targets);
            targets.retain(|(name, _)| *name != event.target);
            targets.extend(event.run.map(|run| (event.target, run)));
        }
        Ok(())
    }
}

impl Door for Caller {
    fn tools(&self) -> Result<Vec<ListedTool>> {
        self.new_session()?.tools()
    }

    fn schema(&self, tool: &str) -> Result<Value> {
        self.new_session()?.schema(tool)
    }

    /// The agent is the token's holder, whatever the request says.
    fn call(&self, request: Request, cancel: &Cancel) -> Result<Reply> {
        let is_start = !request.args.contains_key("job");
        let reply = self
            .session()?
            .call(Request { agent: self.token.holder.clone(), ..request }, cancel)?;
        if reply.0.get("generation").is_some() {
            self.note_target(&reply, is_start)?;
        }
        Ok(reply)
    }

    /// Gives the workspace's sandbox up. A later call starts it again.
    fn close(&self) -> Result<()> {
        self.service.end_sessions(|(hash, _), _, _| *hash == self.token.hash)
    }
}

/// All at once, since each may wait out a command's grace.
fn close_all(sessions: Vec<Arc<Session>>) -> Result<()> {
    std::thread::scope(|scope| {
        let closing: Vec<_> =
            sessions.iter().map(|session| scope.spawn(|| session.close())).collect();
        closing
            .into_iter()
            .filter_map(|closed| closed.join().ok())
            .collect::<Vec<_>>()
            .into_iter()
            .collect()
    })
}
