//! Following a command or a capture that somebody else runs, by its entries.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use world_core::{Digest, Raw};
use world_sandbox::Outcome;

use super::{Act, Run, RunState, control::Request};
use crate::{Error, Event, Output, Project, Result};

pub enum Progress {
    /// With the start of its output and errors, as far as that has been observed.
    Running([Vec<u8>; 2]),
    /// A capture has no outcome, and what was lost has neither.
    Ended { outcome: Option<Outcome>, streams: Option<Box<[Output; 2]>>, run: Box<Run> },
}

impl Project {
    /// Waits until it has ended, the patience is gone, or `is_cancelled` says so.
    pub fn await_in_target(
        &self,
        name: &str,
        started: u64,
        patience: Option<Duration>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<Progress> {
        let (target, since) = (self.current(name)?, Instant::now());
        let unknown = || Error::refused(format!("entry {started} started nothing in {name}"), "");
        let is_known = (target.created..self.store.log_size()?).contains(&started);
        let run = match is_known.then(|| Event::of(&self.store.entry(started)?)).transpose()? {
            Some(Event::Target(event))
                if event.target == name
                    && matches!(
                        event.act,
                        Act::CommandStarted { .. } | Act::CollectorStarted { .. }
                    ) =>
            {
                event.run
            }
            _ => None,
        };
        let (run, mut next, mut start) =
            (run.ok_or_else(unknown)?, started + 1, <[Vec<u8>; 2]>::default());
        let (outcome, streams) = 'wait: loop {
            for index in std::mem::replace(&mut next, self.store.log_size()?)..next {
                let Event::Target(event) = Event::of(&self.store.entry(index)?)? else { continue };
                match event.act {
                    _ if event.run != Some(run) => {}
                    Act::CommandFinished { started: own, outcome, streams, .. }
                        if own == started =>
                    {
                        break 'wait (outcome, streams);
                    }
                    Act::Collected { started: own, streams, .. } if own == started => {
                        break 'wait (None, Some(streams));
                    }
                    Act::Sealed { .. } => break 'wait (None, None),
                    Act::Observed { lines, .. } => {
                        add_output(&self.store.get(lines).unwrap_or_default(), started, &mut start)
                    }
                    _ => {}
                }
            }
            if is_cancelled() || patience.is_some_and(|patience| since.elapsed() >= patience) {
                return Ok(Progress::Running(start));
            } else if !self.is_supervised(&target.generation.id)? {
                self.await_seal(&target)?;
            }
            thread::sleep(
                (since.elapsed() / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)),
            );
        };
        let now = target.run_by_id(&self.store, run)?;
        if now.state == RunState::Running && now.fatal_incident().is_some() {
            self.await_seal(&target)?;
        }
        Ok(Progress::Ended {
            outcome,
            streams: streams.map(Box::new),
            run: target.run_by_id(&self.store, run)?.into(),
        })
    }

    /// SIGTERM to a detached command, and SIGKILL after the grace. One that has a caller is that caller's to end.
    pub fn end_in_target(&self, name: &str, started: u64) -> Result<Progress> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let target = self.current(name)?;
        if target
            .open_run(&self.store)?
            .is_some_and(|run| run.open.iter().any(|(entry, _)| *entry == started))
        {
            self.ask(&target, &Request::Cancel(started))?;
        }
        self.await_in_target(name, started, Some(PATIENCE), || false)
    }

    /// The `files.json` of a run's bundle.
    pub fn changes_in(&self, bundle: Digest) -> Result<Vec<Value>> {
        let record = self
            .store
            .sealed_statement(bundle)?
            .records()
            .into_iter()
            .find(|record| record.name == super::report::FILES);
        let listed = record.map(|record| self.store.get(record.digest)).transpose()?;
        Ok(listed.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default())
    }
}

fn add_output(lines: &[u8], command: u64, start: &mut [Vec<u8>; 2]) {
    let seen = lines
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    for mut line in seen.filter(|line| line["command"] == command && line["signal"] == "output") {
        let text: Raw = serde_json::from_value(line["text"].take()).unwrap_or_default();
        start[usize::from(line["stream"] == "stderr")].extend(text.bytes());
    }
}
