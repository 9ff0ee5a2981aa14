//! Closes a run. Its last entries, its bundle and the entry that names the bundle are one transaction,
//! so a run is sealed exactly once, and a bundle is never seen in part.

use std::{collections::BTreeMap, path::Path};

use world_core::Raw;
use world_sandbox::files::Folder;
use world_store::{Transaction, bundle::Sealer};

use super::{
    Act, Class, EndedBy, Gap, Incident, Recovery, RunState, SIGNALS, Target,
    changes::{Changed, Scan},
    coverage,
    report::History,
};
use crate::{Project, Result, crash, layers::UPPER, lock::Lock, secrets::Fingerprints};

/// Why and how a run ends. No process of it is left.
pub struct Ending {
    pub by: EndedBy,
    /// One that is not logged yet.
    pub incident: Option<Incident>,
    pub gaps: Vec<Gap>,
    /// The folders that were in memory, if they were held on to.
    pub scratch: Option<Vec<(Raw, Folder)>>,
}

impl Ending {
    pub fn by(by: EndedBy) -> Self {
        Self { by, incident: None, gaps: Vec::new(), scratch: None }
    }

    pub fn after(incident: Incident) -> Self {
        Self { incident: Some(incident), ..Self::by(EndedBy::Incident) }
    }
}

impl Project {
    pub(super) fn seal(&self, _: &Lock, target: &Target, mut ending: Ending) -> Result<()> {
        let key = self.signing_key()?;
        let changed = self.scan_changes(target, &mut ending)?;
        let sealed = target.amend_run(&self.store, |tx, run| {
            self.close_operations(tx, target, &run.open, &mut ending)?;
            if let Some(incident) = ending.incident.take() {
                let is_new =
                    run.incidents.iter().all(|logged| logged.incident.class != incident.class);
                is_new.then(|| target.record(tx, Act::Incident(incident))).transpose()?;
            }
            let mut history = History::read(tx, target)?;
            history.note_changes(changed);
            history.gaps.append(&mut ending.gaps);
            let mut sealer = Sealer::new(tx, &key);
            history.add_records(tx, &mut sealer)?;

            let spec = &target.generation.spec;
            let coverage = coverage::assess(spec, &history.seen, &history.gaps);
            let mut run = target.run_by_id(tx, run.id)?;
            let lacking =
                coverage.iter().find(|covered| covered.required && covered.status != "available");
            if let Some(covered) = lacking.filter(|_| run.fatal_incident().is_none()) {
                let evidence = history
                    .gaps
                    .iter()
                    .filter(|gap| gap.signal == covered.signal)
                    .filter_map(|gap| gap.within);
                let cause = format!("the required signal `{}` has a gap", covered.signal);
                target.record(
                    tx,
                    Act::Incident(Incident::proven(Class::Observer, cause, evidence.take(10))),
                )?;
                run = target.run_by_id(tx, run.id)?;
            }
            let fatal = run.fatal_incident().map(|logged| &logged.incident);
            if let Some(incident) =
                fatal.filter(|it| spec.recovery.after(it.class) == Recovery::Quarantine)
            {
                target.record(tx, Act::Quarantined { reason: incident.cause.clone() })?;
            }
            run.state = match ending.by {
                _ if fatal.is_some() => RunState::Failed,
                _ if target.quarantine.is_some() => RunState::Quarantined,
                EndedBy::Expiry => RunState::Expired,
                _ => RunState::Completed,
            };
            (run.ended, run.ended_by, run.coverage) =
                (Some(jiff::Timestamp::now()), Some(ending.by), coverage);
            run.gaps.clone_from(&history.gaps);

            let is_lost = |index: &u64| {
                history.gaps.iter().any(|gap| gap.signal == "log" && gap.within == Some(*index))
            };
            sealer.log(target.entries(tx)?.into_iter().filter(|index| !is_lost(index)))?;
            let (sealed, batches) = (history.seal(sealer, target, &run)?, history.batches());
            crash::point("before a bundle is named");
            // With the batches, so that forgetting this entry forgets all that was seen.
            let (bundle, objects) =
                (sealed.envelope, sealed.objects.into_iter().chain(batches).collect());
            target.record(
                tx,
                Act::Sealed {
                    state: run.state,
                    ended_by: ending.by,
                    coverage: run.coverage,
                    gaps: run.gaps,
                    bundle,
                    objects,
                },
            )
        });
        sealed.map(drop)
    }

    /// Marks open commands as lost, and exports the outputs that were declared.
    fn close_operations(
        &self,
        tx: &Transaction,
        target: &Target,
        open: &[(u64, String)],
        ending: &mut Ending,
    ) -> Result<()> {
        for &(started, _) in open {
            let signals = SIGNALS
                .iter()
                .map(|signal| signal.name)
                .filter(|name| !["files", "device"].contains(name));
            let gaps = signals
                .map(|signal| {
                    Gap::new(signal, "the end of this command was not recorded", Some(started))
                })
                .collect();
            target
                .record(tx, Act::CommandFinished { started, outcome: None, streams: None, gaps })?;
        }
        let mut room = super::command::OPERATIONS_MAX as usize;
        for (role, path) in &target.generation.spec.outputs {
            let gap = |cause: &dyn ToString| {
                Gap::new(
                    "outputs",
                    format!("`{role}` was not exported: {}", cause.to_string()),
                    None,
                )
            };
            let mut left_out = 0;
            let stored = self.store_output(tx, target, path, Some(&mut left_out));
            if left_out > 0 {
                let cause = format!("what is no regular file was left out of `{role}`");
                ending.gaps.push(Gap { count: Some(left_out), ..Gap::new("outputs", cause, None) });
            }
            match stored {
                Ok(files) if files.len() > room => ending.gaps.push(gap(&"the bundle is full")),
                Ok(files) => {
                    room -= files.len();
                    target.record(tx, Act::Exported { role: role.clone(), files })?;
                }
                Err(error @ crate::Error::Store(_)) => return Err(error),
                Err(error) => ending.gaps.push(gap(&error)),
            }
        }
        Ok(())
    }

    fn scan_changes(&self, target: &Target, ending: &mut Ending) -> Result<Vec<Changed>> {
        let history = History::read(&self.store, target)?;
        let mut scan = Scan::new(history.mounts.iter().map(|(at, _)| &**at).collect());
        let missing = |cause| Gap::new("files", cause, None);
        if let Some(layers) = self.target_files(target)? {
            let pushed = history.pushed(&self.store).unwrap_or_else(|_| {
                ending
                    .gaps
                    .push(missing("the list of pushed files is lost, so they pass for changes"));
                BTreeMap::new()
            });
            let own =
                scan.own(&self.store, (&layers, UPPER.as_ref()), target.generation.inputs, pushed);
            ending.gaps.extend(own.err().map(|error| Gap::new("files", error, None)));
            for (at, written_in) in &history.mounts {
                if let Some(path) = written_in.as_ref().filter(|path| &***path != Path::new(UPPER))
                {
                    scan.other(at, (&layers, path), path.ends_with(UPPER));
                }
            }
        } else {
            ending.gaps.push(missing("the layers are gone"));
        }
        match ending.scratch.take() {
            Some(scratch) => {
                scratch.iter().for_each(|(at, folder)| scan.other(at, (folder, "".as_ref()), false))
            }
            None => ending
                .gaps
                .push(missing("what was in /tmp, /var/tmp and /dev/shm went with the sandbox")),
        }
        ending.gaps.extend(scan.gaps());
        if let Some(secrets) = self
            .target_files(target)?
            .map(|layers| Fingerprints::of(&layers))
            .filter(|it| !it.is_empty())
        {
            scan.changed
                .iter_mut()
                .for_each(|changed| changed.path = secrets.masked(&changed.path));
        }
        Ok(scan.changed)
    }
}
