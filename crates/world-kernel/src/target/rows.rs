//! The rows that follow from what the log says of targets.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use world_core::{Digest, diagnostic::nearest};
use world_store::{Entry, Store, Transaction};

use super::{
    Act, Coverage, Direction, EndedBy, Gap, Handle, Incident, RunState, Spec, TargetEvent, Template,
};
use crate::{
    Error, Event, Project, Result, crash,
    state::{self, key, required},
};

const TARGETS: &str = "targets";
const OPEN_RUNS: &str = "open-target-runs";
/// The target of each command that is running, by its entry.
const OPEN_COMMANDS: &str = "open-target-commands";
/// While a run is open. Its last entry lists all.
const GAPS_LISTED_MAX: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    /// The entry that created it.
    pub created: u64,
    /// The id of the workspace that it stands beside.
    pub workspace: String,
    pub template: Option<String>,
    /// What was asked on top of the template.
    pub settings: Template,
    pub generation: Generation,
    /// The entry of the last request that changed it, or of its last run's end.
    pub revision: u64,
    pub expires: Timestamp,
    /// Why it is quarantined, if it is.
    pub quarantine: Option<String>,
    /// This generation's one run, once it has begun.
    pub run: Option<u64>,
    pub is_running: bool,
    /// Whether files were pushed into this generation.
    pub was_given: bool,
}

/// One clean incarnation of a target, with the policy that is frozen for it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    /// From 1. Each follows the one before.
    pub number: u64,
    /// Names its folder.
    pub id: String,
    pub spec: Spec,
    /// The tree that it starts with, and the workspace's tree from which that was taken.
    pub inputs: Digest,
    pub inputs_from: Digest,
    /// Those of the generation before, on whose frozen copy this one's can be built.
    pub inputs_before: Option<Digest>,
    /// The entry of the incident from which it recovers.
    pub incident: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    /// The entry that started it.
    pub id: u64,
    pub generation: u64,
    pub state: RunState,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub ended_by: Option<EndedBy>,
    /// How many commands and collectors it started, and how many files it exported.
    pub operations: u64,
    pub exported_bytes: u64,
    /// The entry of each command that is running, and its owner.
    pub open: Vec<(u64, String)>,
    pub gaps: Vec<Gap>,
    pub incidents: Vec<LoggedIncident>,
    /// Known once it is sealed.
    pub coverage: Vec<Coverage>,
    pub bundle: Option<Digest>,
    /// The entry that sealed it.
    pub sealed: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoggedIncident {
    pub entry: u64,
    #[serde(flatten)]
    pub incident: Incident,
}

/// Small, since every command that takes the project's lock reads them all.
#[derive(Serialize, Deserialize)]
pub struct OpenRun {
    pub target: String,
    pub generation: String,
    /// Memory, processes and disk.
    pub given: [u64; 3],
}

impl Target {
    pub fn state(&self) -> &'static str {
        match self {
            Self { quarantine: Some(_), .. } => "quarantined",
            Self { is_running: true, .. } => "running",
            _ if self.is_expired() => "expired",
            Self { run: Some(_), .. } => "stopped",
            _ => "ready",
        }
    }

    pub fn is_expired(&self) -> bool {
        self.expires <= Timestamp::now()
    }

    pub(super) fn event(&self, act: Act) -> Event {
        TargetEvent { target: self.name.clone(), run: self.run.filter(|_| self.is_running), act }
            .into()
    }

    /// Within the project's state.
    pub(crate) fn folder(&self) -> PathBuf {
        Path::new(super::TARGETS).join(&self.generation.id)
    }

    pub(super) fn runs(&self, store: &Store) -> Result<Vec<Run>> {
        Ok(store.rows(&runs_of(self), u32::MAX)?.into_iter().rev().collect())
    }

    pub(super) fn last_run(&self, store: &Store) -> Result<Option<Run>> {
        Ok(store.rows(&runs_of(self), 1)?.pop())
    }

    pub(super) fn run_by_id(&self, store: &Store, id: u64) -> Result<Run> {
        required(store, &runs_of(self), &key(id))
    }

    /// As it stands now, unless it has been sealed since this was read.
    pub(super) fn open_run(&self, store: &Store) -> Result<Option<Run>> {
        let run = self.run.map(|id| self.run_by_id(store, id)).transpose()?;
        Ok(run.filter(|run| run.state == RunState::Running))
    }

    /// Those of this generation, oldest first, until its run is sealed.
    pub(super) fn entries(&self, store: &Store) -> Result<Vec<u64>> {
        Ok(store.rows(&entries_of(self), u32::MAX)?.into_iter().rev().collect())
    }

    /// Adds to its run, if that is still open. Objects and their entry share one transaction, so
    /// this needs no lock on the project, and nobody who holds that can hold a run up.
    pub(super) fn amend_run<T>(
        &self,
        store: &Store,
        body: impl FnOnce(&Transaction, Run) -> Result<T>,
    ) -> Result<Option<T>> {
        crash::point("before a run is amended");
        let amended = store.write(|tx| self.open_run(tx)?.map(|run| body(tx, run)).transpose())?;
        crash::point("after a run is amended");
        Ok(amended)
    }

    /// Returns the entry's index.
    pub(super) fn record(&self, tx: &Transaction, act: Act) -> Result<u64> {
        Ok(state::record(tx, self.event(act))?.index)
    }
}

impl Run {
    pub fn fatal_incident(&self) -> Option<&LoggedIncident> {
        self.incidents.iter().find(|logged| logged.incident.is_fatal())
    }
}

impl Project {
    /// By name.
    pub fn targets(&self) -> Result<Vec<Target>> {
        Ok(self.store.rows(TARGETS, u32::MAX)?.into_iter().rev().collect())
    }

    pub fn target_named(&self, name: &str) -> Result<Option<Target>> {
        Ok(self.store.row(TARGETS, name)?)
    }

    /// Refuses a handle that is stale.
    pub fn target(
        &self,
        Handle { name, generation, revision, created }: &Handle,
    ) -> Result<Target> {
        let Some(target) =
            self.target_named(name)?.filter(|it| created.is_none_or(|entry| entry == it.created))
        else {
            let all = self.targets()?;
            let near = nearest(name, all.iter().map(|target| target.name.as_str()));
            let hint = near.map_or("`world target create` makes one.".into(), |near| {
                format!("Did you mean `{near}`?")
            });
            return Err(Error::refused(format!("there is no target named `{name}`"), hint));
        };
        for (what, believed, now) in [
            ("generation", generation, target.generation.number),
            ("revision", revision, target.revision),
        ] {
            if let Some(believed) = believed.filter(|&believed| believed != now) {
                let message =
                    format!("{what} {believed} of {name} is stale: it is at {what} {now}");
                return Err(Error::refused(
                    message,
                    "Look at the target again before changing it.",
                ));
            }
        }
        Ok(target)
    }

    pub(super) fn current(&self, name: &str) -> Result<Target> {
        self.target(&Handle { name: name.into(), ..Handle::default() })
    }

    pub(super) fn open_runs(&self) -> Result<Vec<OpenRun>> {
        Ok(self.store.rows(OPEN_RUNS, u32::MAX)?)
    }
}

pub fn derive(
    tx: &Transaction,
    entry: &Entry,
    TargetEvent { target: name, act, .. }: TargetEvent,
) -> Result<()> {
    let index = entry.index;
    let mut target = match act.clone() {
        Act::Created { workspace, template, settings, generation, expires } => Target {
            name: name.clone(),
            created: index,
            workspace,
            template,
            settings: *settings,
            generation: *generation,
            revision: index,
            expires,
            quarantine: None,
            run: None,
            is_running: false,
            was_given: false,
        },
        _ => required(tx, TARGETS, &name)?,
    };
    if let Some(run) = target.open_run(tx)? {
        derive_run(tx, &target, run, entry, act.clone())?;
    }
    let (forgets_entries, mut is_revision) =
        (matches!(act, Act::Reset { .. } | Act::Destroyed {} | Act::Sealed { .. }), true);
    if forgets_entries {
        target
            .entries(tx)?
            .into_iter()
            .try_for_each(|index| tx.remove_row(&entries_of(&target), &key(index)))?;
    }
    match act {
        Act::Reset { generation } => {
            target = Target {
                generation: *generation,
                quarantine: None,
                run: None,
                was_given: false,
                ..target
            }
        }
        Act::Renewed { expires } => target.expires = expires,
        Act::Quarantined { reason } => target.quarantine = Some(reason),
        Act::Destroyed {} => return Ok(tx.remove_row(TARGETS, &name)?),
        Act::Copied { direction: Direction::Push, .. } => target.was_given = true,
        Act::RunStarted { .. } => {
            (target.run, target.is_running) = (Some(index), true);
            let Generation { number, id, spec, .. } = &target.generation;
            let (operations, open, gaps, incidents, coverage, ended, ended_by, bundle, sealed) =
                Default::default();
            let (state, started) = (RunState::Running, entry.time);
            let run = Run {
                id: index,
                generation: *number,
                state,
                started,
                ended,
                ended_by,
                operations,
                exported_bytes: 0,
                open,
                gaps,
                incidents,
                coverage,
                bundle,
                sealed,
            };
            tx.set_row(&runs_of(&target), &key(index), &run)?;
            tx.set_row(
                OPEN_RUNS,
                &name,
                &OpenRun { target: name.clone(), generation: id.clone(), given: spec.given() },
            )?;
        }
        Act::Sealed { .. } => {
            target.is_running = false;
            tx.remove_row(OPEN_RUNS, &name)?;
        }
        Act::Created { .. } | Act::CommandStarted { .. } => {}
        _ => is_revision = false,
    }
    if target.run.is_none() || target.is_running {
        tx.set_row(&entries_of(&target), &key(index), &index)?;
    }
    if is_revision {
        tx.set_row(TARGETS, &name, &Target { revision: index, ..target })?;
    }
    Ok(())
}

fn derive_run(
    tx: &Transaction,
    target: &Target,
    mut run: Run,
    entry: &Entry,
    act: Act,
) -> Result<()> {
    if let Act::CommandFinished { gaps, .. }
    | Act::Observed { gaps, .. }
    | Act::Collected { gaps, .. } = &act
    {
        run.gaps.extend(gaps.iter().take(GAPS_LISTED_MAX - run.gaps.len()).cloned());
    }
    match act {
        Act::CommandStarted { owner, .. } => {
            run.operations += 1;
            run.open.push((entry.index, owner));
            tx.set_row(OPEN_COMMANDS, &key(entry.index), &target.name)?;
        }
        Act::CommandFinished { started, .. } => {
            run.open.retain(|(command, _)| *command != started);
            tx.remove_row(OPEN_COMMANDS, &key(started))?;
        }
        Act::CollectorStarted { .. } => run.operations += 1,
        Act::Exported { files, .. } => {
            run.operations += files.len() as u64;
            run.exported_bytes += files.values().map(|file| file.size).sum::<u64>();
        }
        Act::Incident(incident) => {
            run.incidents.push(LoggedIncident { entry: entry.index, incident })
        }
        Act::Sealed { state, ended_by, coverage, gaps, bundle, .. } => {
            let (ended, ended_by, bundle, sealed) =
                (Some(entry.time), Some(ended_by), Some(bundle), Some(entry.index));
            run = Run { state, ended, ended_by, coverage, gaps, bundle, sealed, ..run };
        }
        _ => {}
    }
    Ok(tx.set_row(&runs_of(target), &key(run.id), &run)?)
}

/// A network attempt of a target's command goes into that run's bundle.
pub fn note_attempt(tx: &Transaction, index: u64, command: u64) -> Result<()> {
    let Some(name) = tx.row::<String>(OPEN_COMMANDS, &key(command))? else { return Ok(()) };
    Ok(tx.set_row(&entries_of(&required(tx, TARGETS, &name)?), &key(index), &index)?)
}

/// These outlive the target, so that its bundles can still be found.
pub(super) fn runs_space(created: u64) -> String {
    format!("target-runs/{created}")
}

fn runs_of(target: &Target) -> String {
    runs_space(target.created)
}

fn entries_of(target: &Target) -> String {
    format!("target-entries/{}", target.created)
}
