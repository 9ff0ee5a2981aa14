//! What a run's bundle holds, gathered from the entries of its generation. The layout is in `docs/targets.md`.

use std::{collections::BTreeMap, io::Read};

use serde::Serialize;
use serde_json::{Value, json};
use world_core::{Digest, Raw, canonical};
use world_store::{
    Store, Transaction,
    bundle::{Sealed, Sealer},
};

use super::{
    Act, Direction, Gap, Run, RunState, Target, TargetEvent, changes::Changed, transfer::Files,
};
use crate::{Event, Output, Result};

/// A checker of signatures alone must not take a run that did not complete for one that did.
/// The predicate type of the bundle of a run that was completed.
pub const COMPLETED: &str = "urn:world:run:v1";
const NOT_COMPLETED: &str = "urn:world:unfinished-run:v1";
pub const FILES: &str = "files.json";
const POLICY: &str = "policy.json";
const NAME_BYTES_KEPT: usize = 60;

#[derive(Default)]
pub struct History {
    pub mounts: Vec<(Raw, Option<Raw>)>,
    pub gaps: Vec<Gap>,
    /// For each signal and collector.
    pub seen: BTreeMap<String, u64>,
    /// Each by the entry that started it.
    commands: BTreeMap<u64, Value>,
    collectors: BTreeMap<u64, Value>,
    outputs: Vec<Value>,
    copies: Vec<Value>,
    pushes: Vec<Digest>,
    batches: Vec<Digest>,
    changed: Vec<Changed>,
    /// Objects that become records: the name of each, and the signal that lacks it if it is gone.
    stored: Vec<(String, Digest, String)>,
}

impl History {
    pub fn read(store: &Store, target: &Target) -> Result<Self> {
        let mut history = Self::default();
        for index in target.entries(store)? {
            let entry = match store.entry(index) {
                Err(error) if error.is_damage() => {
                    history.gaps.push(Gap::new("log", error, Some(index)));
                    continue;
                }
                entry => entry?,
            };
            match Event::of(&entry)? {
                Event::Target(event) => history.add(store, index, json!(entry.time), event.act),
                _ => *history.seen.entry("connections".into()).or_default() += 1,
            }
        }
        let started =
            |name: &str| history.collectors.values().any(|collector| collector["name"] == name);
        let unstarted = target.generation.spec.collectors.keys().filter(|name| !started(name));
        let mut gaps: Vec<_> =
            unstarted.map(|name| Gap::new(name, "it was never started", None)).collect();
        for (entry, collector) in
            history.collectors.iter().filter(|(_, collector)| collector["ended"].is_null())
        {
            gaps.push(Gap::new(
                collector["name"].as_str().unwrap_or_default(),
                "what it printed was not recorded",
                Some(*entry),
            ));
        }
        history.gaps.extend(gaps);
        Ok(history)
    }

    fn add(&mut self, store: &Store, index: u64, time: Value, act: Act) {
        match act {
            Act::RunStarted { mounts } => self.mounts = mounts,
            Act::Copied { direction, from, to, files, count, bytes, .. } => {
                let record = self.keep(format!("copies/{index}.json"), files, "files");
                self.pushes.extend((direction == Direction::Push).then_some(files));
                self.copies.push(json!({"entry": index, "direction": direction, "from": from, "to": to, "files": count, "bytes": bytes, "record": record}));
            }
            Act::CommandStarted { command, cwd, enforced, .. } => {
                let argv = store
                    .get(command)
                    .ok()
                    .and_then(|json| serde_json::from_slice::<Value>(&json).ok());
                self.keep(format!("commands/{index}.argv.json"), command, "processes");
                self.commands.insert(index, json!({"entry": index, "argv": argv, "cwd": cwd, "enforced": enforced, "started": time}));
            }
            Act::CommandFinished { started, outcome, streams, gaps } => {
                self.gaps.extend(gaps);
                *self.seen.entry("usage".into()).or_default() += u64::from(outcome.is_some());
                let mut end = self.streams(&format!("commands/{started}"), streams, "output");
                end["state"] = json!(if outcome.is_some() { "finished" } else { "lost" });
                end["exit_status"] = json!(outcome.as_ref().map(|outcome| outcome.exit_status()));
                (end["outcome"], end["ended"]) = (json!(outcome), time);
                merge(self.commands.entry(started).or_default(), end);
            }
            Act::Observed { lines, counts, gaps } => {
                self.gaps.extend(gaps);
                self.batches.push(lines);
                counts
                    .into_iter()
                    .for_each(|(signal, count)| *self.seen.entry(signal).or_default() += count);
            }
            Act::CollectorStarted { name, on_request } => {
                self.seen.entry(name.clone()).or_default();
                self.collectors.insert(index, json!({"entry": index, "name": name, "on_request": on_request, "started": time}));
            }
            Act::Collected { started, name, streams, gaps } => {
                self.gaps.extend(gaps);
                // The built-in capture's bytes are no count of processes.
                let signal = if name == "processes" { "captures" } else { &name };
                let mut end =
                    self.streams(&format!("collectors/{started}-{name}"), Some(streams), signal);
                end["ended"] = time;
                merge(self.collectors.entry(started).or_default(), end);
            }
            Act::Exported { role, files } => {
                for (path, file) in files {
                    let name = format!("outputs/{}-{}", self.outputs.len(), plain(&path));
                    let record = file.digest.map(|digest| self.keep(name, digest, "outputs"));
                    self.outputs.push(json!({"entry": index, "role": role, "path": path, "digest": file.digest, "size": file.size, "record": record}));
                }
            }
            _ => {}
        }
    }

    fn streams(&mut self, stem: &str, streams: Option<[Output; 2]>, signal: &str) -> Value {
        let mut described = json!({});
        for (name, output) in ["stdout", "stderr"].into_iter().zip(streams.into_iter().flatten()) {
            *self.seen.entry(signal.into()).or_default() += output.bytes;
            let head = (output.bytes > 0)
                .then(|| self.keep(format!("{stem}.{name}"), output.head, signal));
            let tail =
                output.tail.map(|tail| self.keep(format!("{stem}.{name}.tail"), tail, signal));
            let records = Vec::from_iter(head.into_iter().chain(tail));
            described[name] = json!({"bytes": output.bytes, "digest": output.digest, "omitted_bytes": output.omitted_bytes, "records": records});
        }
        described
    }

    fn keep(&mut self, name: String, object: Digest, signal: &str) -> String {
        self.stored.push((name.clone(), object, signal.into()));
        name
    }

    /// The latest state of each file that was pushed.
    pub fn pushed(&self, store: &Store) -> Result<Files> {
        self.pushes.iter().try_fold(Files::new(), |mut all, &listing| {
            all.extend(
                serde_json::from_slice::<Files>(&store.get(listing)?)
                    .map_err(std::io::Error::from)?,
            );
            Ok(all)
        })
    }

    pub fn note_changes(&mut self, changed: Vec<Changed>) {
        self.seen.insert("files".into(), changed.len() as u64);
        self.changed = changed;
    }

    pub fn batches(&self) -> Vec<Digest> {
        self.batches.clone()
    }

    /// An object that was forgotten or damaged meanwhile becomes a gap.
    pub fn add_records(&mut self, tx: &Transaction, sealer: &mut Sealer) -> Result<()> {
        let mut gone = Vec::new();
        for (name, object, signal) in &self.stored {
            match sealer.stored_record(name, *object) {
                Err(error) if error.is_damage() => {
                    gone.push(Gap::new(signal, format!("`{name}` is no longer in the store"), None))
                }
                added => added?,
            }
        }
        let mut lines =
            Joined { store: tx, rest: &self.batches, current: Default::default(), lost: 0 };
        sealer.stored_record("observations.jsonl", tx.put_stream(&mut lines)?.0)?;
        if lines.lost > 0 {
            gone.extend(
                ["processes", "connections"].map(|signal| {
                    Gap::new(signal, "observations are no longer in the store", None)
                }),
            );
        }
        self.batches.retain(|&batch| tx.contains(batch).unwrap_or(false));
        self.gaps.extend(gone);
        sealer.record(FILES, &pretty(&self.changed)?).map(drop).map_err(Into::into)
    }

    pub fn seal(&self, mut sealer: Sealer, target: &Target, run: &Run) -> Result<Sealed> {
        let generation = &target.generation;
        let policy = sealer.record(
            POLICY,
            canonical::to_string(&generation.spec).map_err(world_store::Error::from)?.as_bytes(),
        )?;
        let counts = [
            ("commands", self.commands.len()),
            ("files changed", self.changed.len()),
            ("incidents", run.incidents.len()),
            ("gaps", run.gaps.len()),
        ];
        let counts = counts.map(|(what, count)| format!("{what} {count}")).join(", ");
        let predicate = json!({
            "summary": format!("run {} of {}@{} {}: {counts}", run.id, target.name, generation.number, run.state),
            "target": target.name,
            "generation": generation.number,
            "run": run.id,
            "state": run.state,
            "ended_by": run.ended_by,
            "started": run.started,
            "ended": run.ended,
            "driver": generation.spec.driver.name(),
            "policy": policy,
            "host": generation.spec.host,
            "inputs": generation.inputs,
        });
        let mut whole = json!({
            "workspace": target.workspace,
            "recovers_from": generation.incident,
            "commands": Vec::from_iter(self.commands.values()),
            "collectors": Vec::from_iter(self.collectors.values()),
            "copies": self.copies,
            "outputs": self.outputs,
            "coverage": run.coverage,
            "gaps": run.gaps,
            "incidents": run.incidents,
        });
        merge(&mut whole, predicate.clone());
        sealer.record("run.json", &pretty(&whole)?)?;
        Ok(sealer.seal(
            if run.state == RunState::Completed { COMPLETED } else { NOT_COMPLETED },
            &predicate,
        )?)
    }
}

impl crate::Project {
    /// What a program said or wrote, among an entry's objects. The rest of a bundle may well be another's too.
    pub(crate) fn payloads_of(
        &self,
        event: &TargetEvent,
        objects: &[Digest],
    ) -> Result<Vec<Digest>> {
        let Act::Sealed { bundle, .. } = event.act else { return Ok(objects.to_vec()) };
        let mut kept = self.store.sealed_statement(bundle)?.records();
        kept.retain(|record| {
            [FILES, POLICY, "copies/", "log/"].iter().any(|start| record.name.starts_with(start))
        });
        let is_payload = |object: &Digest| {
            *object != bundle && kept.iter().all(|record| record.digest != *object)
        };
        Ok(objects.iter().copied().filter(is_payload).collect())
    }
}

/// Reads objects one after another, and holds only one.
struct Joined<'a> {
    store: &'a Store,
    rest: &'a [Digest],
    current: std::io::Cursor<Vec<u8>>,
    lost: u64,
}

impl Read for Joined<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let read = self.current.read(buffer)?;
            let Some(next) = (read == 0).then(|| self.rest.split_off_first()).flatten() else {
                return Ok(read);
            };
            self.current = std::io::Cursor::new(
                self.store.get(*next).inspect_err(|_| self.lost += 1).unwrap_or_default(),
            );
        }
    }
}

fn merge(into: &mut Value, more: Value) {
    let Value::Object(fields) = more else { return };
    fields.into_iter().for_each(|(name, value)| into[name] = value);
}

/// Safe to print on a terminal.
fn pretty(value: &impl Serialize) -> Result<Vec<u8>> {
    let text = serde_json::to_string_pretty(value).map_err(std::io::Error::from)?;
    Ok((world_core::yaml::printable(&text) + "\n").into_bytes())
}

/// A path's last part, as far as it can be in a record's name.
fn plain(path: &Raw) -> String {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let kept = name[name.len().saturating_sub(NAME_BYTES_KEPT)..].iter();
    kept.map(
        |&byte| {
            if byte.is_ascii_alphanumeric() || b"-.".contains(&byte) { byte.into() } else { '_' }
        },
    )
    .collect()
}
