//! Running a command in a workspace: fork or continue it, log the intent, run, and record all it did.

mod agents;
mod cleanroom;
mod finish;
mod image;
mod inside;
mod layout;
mod live;
mod plan;
mod recorder;
mod service;
mod sign_in;
mod site;
mod stale;
mod toolchains;
mod traffic;
mod view;

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

pub use cleanroom::{Cleanroom, Executed};
use finish::Ending;
pub(crate) use inside::Inside;
pub(crate) use recorder::{Recorder, Tape};
pub(crate) use site::Site;
pub(crate) use traffic::Traffic;
pub(crate) use view::{PROGRAMS, SEEDS, View};
use world_core::{Digest, Raw, locked};
use world_sandbox::{
    Attendant, Enforced, Guards, Job, Outcome, Prepared, Sandbox, Secrets, Streams,
    net::{Attempt, Gateway, Network},
};
use world_store::Transaction;

use crate::{
    Event, Grant, Origin, Policy, Project, Result, SessionOptions, Workspace,
    broker::{DOOR_VARIABLE, Revocable, SandboxDoor},
    crash,
    lock::Lock,
    project::put_json,
    workspace::check_name,
};

#[derive(Clone, Debug, Default)]
pub struct RunRequest {
    /// Continued or joined if it exists, and made if not. Left out, a new one is made.
    pub workspace: Option<String>,
    pub argv: Vec<Raw>,
    /// Added to the allow-listed environment.
    pub env: Vec<(Raw, Raw)>,
    /// Added to that of `world.yaml`.
    pub policy: Policy,
    /// Whether a known agent gets its hosts, settings and sign-in.
    pub use_profile: bool,
    /// For World's tools inside, in place of those of `world.yaml`, or else the defaults.
    pub grants: Vec<Grant>,
}

pub struct Ran {
    /// `None` if the run wrote nothing, and so left no workspace.
    pub workspace: Option<Workspace>,
    /// The index of the run's closing entry.
    pub entry: u64,
    pub outcome: Outcome,
    pub enforced: Enforced,
    /// How many changes the workspace now holds.
    pub changes: usize,
    /// The distinct network attempts that were denied or failed.
    pub unreached: Vec<Attempt>,
}

/// One command, with all that it may do.
pub(crate) struct Command {
    pub argv: Vec<Raw>,
    pub cwd: Raw,
    pub policy: Policy,
    pub guards: Guards,
    pub revocable: Revocable,
    pub by: Option<Origin>,
    /// The goal's check that it is.
    pub check: Option<String>,
    /// Whether its site will run no other.
    pub is_last: bool,
}

/// A run whose intent is logged.
pub(crate) struct Started {
    pub entry: u64,
    pub tapes: [Tape; 2],
    command: Command,
    /// For a check, the files as they were recorded then.
    tree: Option<Digest>,
}

impl Project {
    /// Runs a command on this process's own streams. Launch `prepared` as early as possible: it sets
    /// up its namespaces meanwhile.
    pub fn run(&self, prepared: Prepared, request: &RunRequest) -> Result<Ran> {
        self.check_grants(&request.grants)?;
        let (mut site, sandbox, started) = self.begin(prepared, request, true)?;
        let options = SessionOptions {
            workspace: Some(site.name.clone()),
            grants: request.grants.clone(),
            policy: request.policy.clone(),
            env: request.env.clone(),
            ..SessionOptions::default()
        };
        let door = SandboxDoor::new(&site.owner, self.location.clone(), self.notify, options);
        site.plan.view.set(DOOR_VARIABLE, &door.name);
        let supervise = |sandbox: Sandbox, job, guards, tapes, attendant: &mut dyn Attendant| {
            door.serve_during(sandbox.listen(&door.name)?, || {
                on_streams(true)(sandbox, job, guards, tapes, attendant)
            })
        };
        let ran = self.carry_out(&site, started, sandbox, supervise);
        self.leave_container(&site).and(ran)
    }

    /// Opens a site for one command alone, and logs the intent. With `inherit`, it will take over this process's streams.
    fn begin(
        &self,
        prepared: Prepared,
        request: &RunRequest,
        inherit: bool,
    ) -> Result<(Site, Sandbox, Started)> {
        request.workspace.as_deref().map(check_name).transpose()?;
        let plan = self.plan_run(request)?;
        let guards = plan.view.driver().guards(&plan.policy.limits, self.state.as_fd())?;

        let lock = self.lock()?;
        let (site, mut sandbox, forked) =
            self.open_site(&lock, prepared, request.workspace.as_deref(), plan)?;
        sandbox.confine_ahead(&guards, inherit, site.watch().as_deref().map(AsFd::as_fd))?;
        let mut policy = site.plan.policy.clone();
        // The end of a grant would end the owner's command, which may be a day's work.
        let mut standing = self.standing_hosts(&site.id)?;
        let is_its_own = |grant: &Grant| {
            Grant::hosts(std::slice::from_ref(grant)).iter().all(|it| policy.allow_net.contains(it))
        };
        standing.retain(|(_, grant)| grant.expires.is_none() && !is_its_own(grant));
        let (entries, grants): (_, Vec<_>) = standing.into_iter().unzip();
        policy.allow_net.extend(Grant::hosts(&grants));
        let command = Command {
            argv: site.plan.argv.clone(),
            cwd: Raw::new(&self.location.cwd),
            policy,
            by: None,
            check: None,
            guards,
            revocable: Revocable::new(&site.id, entries),
            is_last: true,
        };
        let started = self.start_run(&lock, &site, command, forked)?;
        self.store.sync()?;
        self.settle_site(&lock, &site)?;
        Ok((site, sandbox, started))
    }

    /// Logs the intent, together with the events that lead up to it. The caller syncs before the command starts.
    pub(crate) fn start_run(
        &self,
        lock: &Lock,
        site: &Site,
        command: Command,
        before: Option<Event>,
    ) -> Result<Started> {
        let secrets = &site.known.all;
        let entries = self.commit_unsynced(lock, |tx| {
            let started = Event::RunStarted {
                workspace: site.id.clone(),
                name: site.name.clone(),
                run: site.owner.clone(),
                command: put_arguments(tx, &command.argv, secrets)?,
                cwd: command.cwd.clone(),
                policy: put_json(tx, &command.policy)?,
                enforced: command.guards.enforced.clone(),
                by: command.by.clone(),
            };
            Ok(before.into_iter().chain([started]))
        })?;
        let tapes = Tape::pair(secrets);
        let tree = command
            .check
            .as_ref()
            .map(|_| self.workspace_by_id(&site.id))
            .transpose()?
            .map(|workspace| workspace.head);
        Ok(Started { entry: entries.last().map_or(0, |entry| entry.index), tapes, command, tree })
    }

    /// Runs the command to its end, and records all that it did.
    pub(crate) fn carry_out(
        &self,
        site: &Site,
        started: Started,
        sandbox: Sandbox,
        supervise: impl Supervise,
    ) -> Result<Ran> {
        let Started { entry, tapes, command, tree } = started;
        let Command { argv, cwd, policy, guards, revocable, by, check, is_last } = command;
        let _watch = revocable.watch(self, sandbox.canceller())?;
        let (view, secrets, enforced) = (&site.plan.view, &site.known.all, guards.enforced.clone());
        let own_variables = [("PWD", cwd.clone()), ("WORLD_WORKSPACE", Raw::new(&site.name))]
            .map(|(name, value)| (Raw::new(name), value));
        let env = own_variables.into_iter().chain(view.env.clone()).collect();
        let touch = locked(&site.stale).clone();
        let mut job = Job { argv, env, cwd, seeds: view.seeds.clone(), touch };
        let network = Network {
            allow: Vec::from_iter(policy.allow_net),
            publish: Vec::from_iter(policy.publish),
            credentials: site.plan.credentials.clone(),
            authorities: view.authorities.clone(),
            secrets: secrets.clone(),
            lent: site.known.lent.clone(),
        };
        let traffic = Traffic::new(&self.store, entry, secrets.clone());
        let reporter = traffic.clone();
        let watch = site.watch();
        let own = site.layers.folder.folder("")?;
        let outcome = Gateway::open(&sandbox, own, network, &mut job, move |attempt| {
            reporter.report(attempt)
        })
        .and_then(|_gateway| {
            let mut watcher = Watcher { project: self, site, watch, is_last };
            supervise(sandbox, job, guards, tapes.clone(), &mut watcher)
        });
        crash::point("after the command");
        locked(&site.stale).clear();

        let (unreached, gaps) = traffic.finish();
        let ending = Ending { started: entry, by, check: check.zip(tree), gaps, is_last };
        let (workspace, entry) = self.finish(site, ending, &outcome, &tapes)?;
        let changes =
            workspace.as_ref().filter(|_| is_last).map(|workspace| self.count_changes(workspace));
        let changes = changes.transpose()?.unwrap_or(0);
        Ok(Ran { workspace, entry, outcome: outcome?, enforced, changes, unreached })
    }
}

/// With known secrets masked.
pub(crate) fn put_arguments(tx: &Transaction, argv: &[Raw], secrets: &Secrets) -> Result<Digest> {
    put_json(tx, &Vec::from_iter(argv.iter().map(|word| secrets.redact_raw(word))))
}

/// Takes a command from its start to its end, with its output and errors going to the tapes.
pub(crate) trait Supervise:
    FnOnce(Sandbox, Job, Guards, [Tape; 2], &mut dyn Attendant) -> world_sandbox::Result<Outcome>
{
}

impl<
    F: FnOnce(Sandbox, Job, Guards, [Tape; 2], &mut dyn Attendant) -> world_sandbox::Result<Outcome>,
> Supervise for F
{
}

/// With `inherit`, the command takes over this process's streams.
pub(crate) fn on_streams(inherit: bool) -> impl Supervise {
    move |sandbox: Sandbox,
          job,
          guards,
          [mut output, mut errors]: [Tape; 2],
          attendant: &mut dyn Attendant| {
        sandbox.run(
            job,
            guards,
            Streams { inherit, output: &mut output, errors: &mut errors },
            attendant,
        )
    }
}

/// Keeps a command from building on what the host has built since the fork.
struct Watcher<'a> {
    project: &'a Project,
    site: &'a Site,
    watch: Option<Arc<OwnedFd>>,
    is_last: bool,
}

impl Attendant for Watcher<'_> {
    fn watch(&self) -> Option<BorrowedFd<'_>> {
        self.watch.as_deref().map(AsFd::as_fd)
    }

    fn refresh(&mut self) -> io::Result<Vec<Raw>> {
        locked(&self.site.live).refresh(self.project).map_err(io::Error::other)
    }

    /// While the sandbox still holds the watch, closing it costs nothing.
    fn finished(&mut self) {
        if self.is_last {
            (self.watch, locked(&self.site.live).watch) = (None, None);
        }
    }
}
