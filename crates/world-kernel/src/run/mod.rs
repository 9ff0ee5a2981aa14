//! Running a command in a workspace: fork or continue it, log the intent, run, and record all it did.

mod agents;
mod finish;
mod inside;
mod layout;
mod live;
mod plan;
mod recorder;
mod service;
mod sign_in;
mod toolchains;
mod traffic;
mod view;

use std::{collections::BTreeSet, ffi::OsStr, os::unix::ffi::OsStrExt};

use jiff::Timestamp;
use world_core::{Digest, Raw, canonical};
use world_sandbox::{
    Enforced, Guards, Job, Outcome, Prepared, Sandbox, Secrets, Streams,
    net::{Attempt, Gateway, Network},
};
use world_store::Class;

use crate::{
    Error, Event, Policy, Project, Result, Workspace, crash,
    error::At,
    git::Repository,
    layers::Layers,
    project::{Lock, new_id},
    review::reviewable,
    secrets::{Hidden, Known},
    state::Base,
    workspace::check_name,
};
use live::LiveFolders;
use plan::Plan;
use recorder::Recorder;
use traffic::Traffic;
pub(crate) use view::SEEDS;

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

/// A run whose intent is logged.
struct Started {
    workspace: String,
    layers: Layers,
    run: String,
    entry: u64,
    /// Whether the workspace goes if nothing is written in it.
    provisional: bool,
    secrets: Secrets,
    _alive: std::fs::File,
}

impl Project {
    /// Runs a command on this process's own streams. Launch `prepared` as early as possible: it sets
    /// up its namespaces meanwhile.
    pub fn run(&self, prepared: Prepared, request: &RunRequest) -> Result<Ran> {
        request.workspace.as_deref().map(check_name).transpose()?;
        let mut plan = self.plan_run(request)?;
        let guards = Guards::new(&plan.policy.limits, &self.state)?;
        let enforced = guards.enforced.clone();
        let (started, sandbox, mut job, mut live) =
            self.start(prepared, request, &mut plan, &enforced)?;

        let (secrets, own) = (&started.secrets, started.layers.folder.folder("")?);
        let Policy { allow_net, publish, .. } = plan.policy;
        let network = Network {
            allow: Vec::from_iter(allow_net),
            publish: Vec::from_iter(publish),
            credentials: plan.credentials,
            authorities: plan.view.authorities,
            secrets: secrets.clone(),
        };
        let traffic = Traffic::new(&self.store, started.entry, secrets.clone());
        let (reporter, [mut output, mut errors]) =
            (traffic.clone(), [(); 2].map(|()| Recorder::new(secrets)));
        let outcome = Gateway::open(&sandbox, own, network, &mut job, move |attempt| {
            reporter.report(attempt)
        })
        .and_then(|_gateway| {
            sandbox.run(
                job,
                guards,
                Streams { inherit: true, output: &mut output, errors: &mut errors },
                &mut live,
            )
        });
        crash::point("after the command");

        let (unreached, gaps) = traffic.finish();
        let (workspace, entry) = self.finish(started, &outcome, [output, errors], gaps)?;
        let changes = workspace
            .as_ref()
            .map(|workspace| self.source_changes(workspace.agreed, workspace.head))
            .transpose()?;
        Ok(Ran {
            workspace,
            entry,
            outcome: outcome?,
            enforced,
            changes: reviewable(changes.unwrap_or_default()).len(),
            unreached,
        })
    }

    fn start(
        &self,
        prepared: Prepared,
        request: &RunRequest,
        plan: &mut Plan,
        enforced: &Enforced,
    ) -> Result<(Started, Sandbox, Job, LiveFolders<'_>)> {
        let lock = self.lock()?;
        let existing = request
            .workspace
            .as_deref()
            .map(|name| self.workspace_named(name))
            .transpose()?
            .flatten();
        let (mut events, mut grew) = (Vec::new(), false);
        let (id, name, base, layers) = match &existing {
            Some(workspace) => {
                check_hidden(workspace, &plan.policy.hide)?;
                (
                    workspace.id.clone(),
                    workspace.name.clone(),
                    workspace.base.clone(),
                    self.checked_layers(&lock, workspace)?,
                )
            }
            None => {
                let name = request
                    .workspace
                    .clone()
                    .map_or_else(|| self.free_name(&format!("w{}", self.store.log_size()?)), Ok)?;
                let (id, base) = (new_id(), self.take_base(&lock, &plan.policy.hide, &mut grew)?);
                let layers = self.new_layers(&id, base.project.mode)?;
                events.push(Event::Forked {
                    workspace: id.clone(),
                    name: name.clone(),
                    base: base.clone(),
                    from: None,
                });
                (id, name, base, layers)
            }
        };

        // What a workspace was forked without stays hidden in it.
        plan.policy.hide.clone_from(&base.hide);
        plan.view.hide(&plan.policy);
        let live = LiveFolders::survey(self, &id, &base, &layers, existing.is_some())?;
        let joined =
            existing.as_ref().map(|_| self.join(&layers, &plan.view)).transpose()?.flatten();
        let sandbox = joined
            .map_or_else(|| self.build(&lock, prepared, (&base, &layers), &plan.view, &live), Ok)?;

        let known = Known::gather(&self.host()?, &base.secret_files, &plan.given, &plan.argv);
        plan.lent.iter().for_each(|secret| known.add_given(secret.as_bytes()));
        known.leave_fingerprints(&layers.folder).at(&layers.path)?;
        let (run, cwd) = (new_id(), Raw::new(&self.location.cwd));
        let alive = layers.hold_run_lock(&run).at(&layers.path)?;
        let own_variables = [("PWD", cwd.clone()), ("WORLD_WORKSPACE", Raw::new(&name))]
            .map(|(name, value)| (Raw::new(name), value));
        let env = own_variables.into_iter().chain(plan.view.env.clone()).collect();
        let job = Job {
            argv: plan.argv.clone(),
            env,
            cwd: cwd.clone(),
            seeds: plan.view.seeds.clone(),
            touch: live.stale_paths(&lock)?,
        };

        let masked: Vec<_> = plan
            .argv
            .iter()
            .map(|word| Raw::new(OsStr::from_bytes(&known.all.redact(word.bytes()))))
            .collect();
        let (command, policy) = (self.put_json(&masked)?, self.put_json(&plan.policy)?);
        events.push(Event::RunStarted {
            workspace: id.clone(),
            name,
            run: run.clone(),
            command,
            cwd,
            policy,
            enforced: enforced.clone(),
        });
        let entry = self.commit(&lock, events)?.last().map_or(0, |entry| entry.index);
        if grew {
            self.prune_frozen(&lock)?;
        }
        let provisional = request.workspace.is_none();
        Ok((
            Started {
                workspace: id,
                layers,
                run,
                entry,
                provisional,
                secrets: known.all,
                _alive: alive,
            },
            sandbox,
            job,
            live,
        ))
    }

    /// Snapshots and freezes the project as it is now. Sets `grew` if that took a new layer.
    fn take_base(&self, lock: &Lock, hide: &BTreeSet<String>, grew: &mut bool) -> Result<Base> {
        let (root, taken_at) = (&self.location.root, Timestamp::now());
        let mut take = |path, class, hidden| {
            let snapshot = self.snapshot(lock, path, class, &hidden)?;
            *grew |= self.freeze(lock, snapshot.area.tree, snapshot.previous)?.is_new;
            Result::<_>::Ok(snapshot)
        };
        let project = take(root, Class::Source, Hidden::new(&self.location, hide))?;
        let outside = Repository::at(root)
            .map(|repository| repository.common_dir)
            .filter(|path| !path.starts_with(root));
        let git = outside
            .as_ref()
            .map(|path| take(path, Class::Git, Hidden::default()))
            .transpose()?
            .map(|snapshot| snapshot.area);
        let excludes = self.put_json(&project.excludes)?;
        Ok(Base {
            project: project.area,
            git,
            excludes,
            hide: hide.clone(),
            secret_files: project.secret_files,
            taken_at,
        })
    }

    pub(crate) fn put_json(&self, value: &impl serde::Serialize) -> Result<Digest> {
        let text = canonical::to_string(value).map_err(world_store::Error::from)?;
        Ok(self.store.stage(|tx| tx.put(text.as_bytes()))?)
    }
}

/// What was frozen and stored cannot be hidden afterwards.
fn check_hidden(workspace: &Workspace, hide: &BTreeSet<String>) -> Result<()> {
    hide.difference(&workspace.base.hide).next().map_or(Ok(()), |path| {
        let message =
            format!("{} was forked before `{}` was hidden", workspace.name, Raw::new(path));
        Err(Error::refused(message, "Apply or discard it, and start a new workspace."))
    })
}
