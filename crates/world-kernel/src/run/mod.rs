//! Running a command in a workspace: fork or continue it, log the intent, run, and record all it did.

mod environment;
mod layout;
mod live;
mod recorder;

use jiff::Timestamp;
use world_core::Raw;
use world_sandbox::{Guards, Job, Limits, Outcome, Prepared, Sandbox, Streams};
use world_store::Class;

use crate::{
    Error, Event, Project, Result, Workspace, Written, crash,
    error::At,
    event::RunEnd,
    git::Repository,
    layers::Layers,
    project::{Lock, new_id},
    recovery::run_lock_name,
    review::reviewable,
    state::Base,
    workspace::{CLOSED_KEPT, check_name},
};
use live::LiveFolders;
use recorder::Recorder;

#[derive(Clone, Debug, Default)]
pub struct RunRequest {
    /// Continued or joined if it exists, and made if not. Left out, a new one is made.
    pub workspace: Option<String>,
    pub argv: Vec<Raw>,
    /// Added to the allow-listed environment.
    pub env: Vec<(Raw, Raw)>,
    pub limits: Limits,
}

pub struct Ran {
    /// `None` if the run wrote nothing, and so left no workspace.
    pub workspace: Option<Workspace>,
    /// The index of the run's closing entry.
    pub entry: u64,
    pub outcome: Outcome,
    pub enforced: world_sandbox::Enforced,
    /// How many changes the workspace now holds.
    pub changes: usize,
}

/// A run whose intent is logged.
struct Started {
    workspace: String,
    layers: Layers,
    run: String,
    entry: u64,
    /// Whether the workspace goes if nothing is written in it.
    provisional: bool,
    _alive: std::fs::File,
}

impl Project {
    /// Runs a command on this process's own streams. Launch `prepared` as early as possible: it sets
    /// up its namespaces meanwhile.
    pub fn run(&self, prepared: Prepared, request: RunRequest) -> Result<Ran> {
        request.workspace.as_deref().map(check_name).transpose()?;
        let guards = Guards::new(&request.limits, &self.state)?;
        let enforced = guards.enforced.clone();
        let (started, sandbox, job, mut live) = self.start(prepared, request, &guards)?;

        let (mut output, mut errors) = (Recorder::default(), Recorder::default());
        let outcome = sandbox.run(
            job,
            guards,
            Streams { inherit: true, output: &mut output, errors: &mut errors },
            &mut live,
        );
        crash::point("after the command");
        let (workspace, entry) = self.finish(started, &outcome, [output, errors])?;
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
        })
    }

    fn start(
        &self,
        prepared: Prepared,
        request: RunRequest,
        guards: &Guards,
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
            Some(workspace) => (
                workspace.id.clone(),
                workspace.name.clone(),
                workspace.base.clone(),
                self.checked_layers(&lock, workspace)?,
            ),
            None => {
                let name = request
                    .workspace
                    .clone()
                    .map_or_else(|| self.free_name(&format!("w{}", self.store.log_size()?)), Ok)?;
                let (id, base) = (new_id(), self.take_base(&lock, &mut grew)?);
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

        let live = LiveFolders::survey(self, &id, &base, &layers, existing.is_some())?;
        let joined = existing.is_some().then(|| Sandbox::join(&layers.folder)).flatten();
        let sandbox = match joined {
            Some(sandbox) => sandbox,
            None => prepared.build(&self.layout(&lock, &base, &layers, &live)?)?,
        };

        let (run, cwd) = (new_id(), Raw::new(&self.location.cwd));
        let alive = layers.hold_run_lock(&run).at(&layers.path)?;
        let env = environment::environment(&self.location, &name, request.env);
        let job = Job {
            argv: request.argv.clone(),
            env,
            cwd: cwd.clone(),
            touch: live.stale_paths(&lock)?,
        };
        events.push(Event::RunStarted {
            workspace: id.clone(),
            name,
            run: run.clone(),
            argv: request.argv,
            cwd,
            enforced: guards.enforced.clone(),
        });
        let entry = self.commit(&lock, events)?.last().map_or(0, |entry| entry.index);
        if grew {
            self.prune_frozen(&lock)?;
        }
        Ok((
            Started {
                workspace: id,
                layers,
                run,
                entry,
                provisional: request.workspace.is_none(),
                _alive: alive,
            },
            sandbox,
            job,
            live,
        ))
    }

    /// Snapshots and freezes the project as it is now. Sets `grew` if that took a new layer.
    fn take_base(&self, lock: &Lock, grew: &mut bool) -> Result<Base> {
        let (root, taken_at) = (&self.location.root, Timestamp::now());
        let mut take = |path, class| {
            let snapshot = self.snapshot(lock, path, class)?;
            *grew |= self.freeze(lock, snapshot.area.tree, snapshot.previous)?.is_new;
            Result::<_>::Ok(snapshot)
        };
        let project = take(root, Class::Source)?;
        let outside = Repository::at(root)
            .map(|repository| repository.common_dir)
            .filter(|path| !path.starts_with(root));
        let git = outside
            .as_ref()
            .map(|path| take(path, Class::Git))
            .transpose()?
            .map(|snapshot| snapshot.area);
        let excludes = serde_json::to_vec(&project.excludes).map_err(std::io::Error::from)?;
        Ok(Base {
            project: project.area,
            git,
            excludes: self.store.write(|tx| tx.put(&excludes))?,
            taken_at,
        })
    }

    fn finish(
        &self,
        started: Started,
        outcome: &world_sandbox::Result<Outcome>,
        recorders: [Recorder; 2],
    ) -> Result<(Option<Workspace>, u64)> {
        let lock = self.lock()?;
        let workspace = self.workspace_by_id(&started.workspace)?;
        let mut gaps: Vec<String> =
            outcome.as_ref().err().map(ToString::to_string).into_iter().collect();
        let alone = self.runs_in(&workspace)? == 1;
        if outcome.is_err() && alone {
            Sandbox::await_end(&started.layers.folder)?;
        }
        let files = self.record_files(&lock, &workspace, &started.layers);
        gaps.extend(
            files.as_ref().err().map(|error| format!("its files could not be recorded: {error}")),
        );
        let streams = self.store.write(|tx| {
            recorders.map(|recorder| recorder.store(tx)).into_iter().collect::<Result<Vec<_>>>()
        });
        gaps.extend(
            streams
                .as_ref()
                .err()
                .map(|error| format!("its output could not be recorded: {error}")),
        );
        let mut streams = streams.unwrap_or_default().into_iter();

        let untouched = files
            .as_ref()
            .is_ok_and(|files| files.changed == 0 && files.written == Written::default());
        let dropped = started.provisional
            && alone
            && untouched
            && workspace.used == started.entry
            && workspace.head == workspace.base.project.tree;
        let end = RunEnd {
            workspace: workspace.id.clone(),
            name: workspace.name.clone(),
            started: started.entry,
            exit_status: outcome.as_ref().ok().map(Outcome::exit_status),
            outcome: outcome.clone().ok(),
            stdout: streams.next(),
            stderr: streams.next(),
            files: files.as_ref().ok().cloned(),
            gaps,
        };
        let drop_event = dropped.then(|| Event::Dropped {
            workspace: workspace.id.clone(),
            name: workspace.name.clone(),
        });
        let kept_for_now = |error: Error| {
            let hint = format!(
                "The files are still in {}. Mend the cause, there or on the host, or discard it.",
                workspace.name
            );
            Error::refused(
                format!("the command ended, but what it wrote could not be recorded: {error}"),
                hint,
            )
        };
        let entry = self
            .commit(&lock, [Event::RunFinished(Box::new(end))].into_iter().chain(drop_event))
            .map_err(kept_for_now)?[0]
            .index;
        started.layers.folder.remove(run_lock_name(&started.run).as_ref())?;
        files.map_err(kept_for_now)?;
        if dropped {
            return self.prune_layers(&lock, CLOSED_KEPT).map(|()| (None, entry));
        }
        Ok((Some(self.workspace_by_id(&workspace.id)?), entry))
    }
}
