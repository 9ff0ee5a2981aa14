//! Following what goes on: a command's output, and a target's runs and observations. None of it is an effect.

use std::time::Duration;

use world_sandbox::Outcome;

use super::{Caller, Page, sight::absent};
use crate::{
    Cancel, Error, Output, Project, Result,
    broker::effect::{EXEC, TARGET_EXEC, TARGET_MANAGE},
    history,
    run::Tape,
    target::{Cursor, Handle, Progress, Standing, Watched},
};

const CHUNK_BYTES: usize = 256 << 10;
const INTERVAL: Duration = Duration::from_millis(5);
const SCANNED_MAX: u64 = 1000;

pub struct Chunk {
    pub errors: bool,
    /// Beyond the last chunk's end if the reader fell behind what is kept.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// Hands on what has not been handed on yet. The sink returns whether it wants more.
struct Follower<F> {
    offsets: [u64; 2],
    sink: F,
}

impl Caller {
    /// Gives a job's output as it comes, and returns once the job has ended or `cancel` is set.
    pub fn follow(
        &self,
        target: Option<&str>,
        job: u64,
        cancel: &Cancel,
        sink: impl FnMut(Chunk) -> bool,
    ) -> Result<()> {
        let project = self.holding(if target.is_some() { TARGET_EXEC } else { EXEC })?;
        if !self.sees(&project, job)? {
            return Err(absent(format!("job {job}")));
        }
        let mut follower = Follower { offsets: [0; 2], sink };
        let running = if target.is_none() { self.session()?.job(job) } else { None };
        loop {
            self.check()?;
            let (tapes, has_ended) = match (target, &running) {
                (Some(name), _) => {
                    match project.await_in_target(name, job, Some(INTERVAL * 10), || false)? {
                        Progress::Running(start) => (start.map(|bytes| Tape::of(&bytes)), false),
                        Progress::Ended { streams, .. } => (
                            loaded(&project, streams.map_or([None, None], |both| both.map(Some)))?,
                            true,
                        ),
                    }
                }
                (None, Some(running)) => {
                    (running.tapes.clone(), running.wait(Some(INTERVAL), cancel).is_some())
                }
                (None, None) => {
                    let (_, end) = history::run_end(&project.store, job)?
                        .ok_or_else(|| absent(format!("job {job}")))?;
                    (loaded(&project, [end.stdout, end.stderr])?, true)
                }
            };
            if !follower.pass(&tapes) || has_ended || cancel.is_cancelled() {
                return Ok(());
            }
        }
    }

    /// How a job has ended, if it has. One that was lost has no outcome.
    pub fn job_end(&self, target: Option<&str>, job: u64) -> Result<Option<Option<Outcome>>> {
        let project = self.project()?;
        if !self.sees(&project, job)? {
            return Err(absent(format!("job {job}")));
        }
        let Some(name) = target else {
            return Ok(history::run_end(&project.store, job)?.map(|(_, end)| end.outcome));
        };
        Ok(match project.await_in_target(name, job, Some(Duration::ZERO), || false) {
            Ok(Progress::Running(_)) => None,
            Ok(Progress::Ended { outcome, .. }) => Some(outcome),
            // Its target has been destroyed.
            Err(Error::Refused { .. } | Error::NotFound(_)) => Some(None),
            Err(error) => return Err(error),
        })
    }

    pub fn targets(&self) -> Result<Vec<Standing>> {
        let all = self
            .holding(TARGET_MANAGE)?
            .targets()?
            .into_iter()
            .filter(|target| self.may_see(&target.workspace));
        all.map(|target| self.target(&target.name)).collect()
    }

    pub fn target(&self, name: &str) -> Result<Standing> {
        let project = self.holding(TARGET_MANAGE)?;
        let found = project.target_named(name)?.filter(|target| self.may_see(&target.workspace));
        let target = found
            .ok_or_else(|| absent(format!("target named `{}`", world_core::escape::line(name))))?;
        project.standing(&Handle {
            name: target.name,
            created: Some(target.created),
            ..Handle::default()
        })
    }

    /// What has happened in the caller's targets after a cursor.
    pub fn watch(&self, after: Option<Cursor>) -> Result<Page<Watched, Option<Cursor>>> {
        let (project, mut items, mut next) = (self.holding(TARGET_MANAGE)?, Vec::new(), after);
        let (size, first) = (
            project.store.log_size()?,
            self.first_entry(&project.store)?.max(after.map_or(0, |after| after.entry)),
        );
        for entry in first..size.min(first.saturating_add(SCANNED_MAX)) {
            if self.sees(&project, entry)? {
                items.extend(
                    project.watched(entry)?.into_iter().filter(|line| Some(line.cursor) > after),
                );
            }
            next = Some(Cursor { entry, line: u64::MAX });
            if items.len() >= super::sight::PAGE_MAX {
                break;
            }
        }
        Ok(Page { items, more: next.is_some_and(|next| next.entry.saturating_add(1) < size), next })
    }
}

impl<F: FnMut(Chunk) -> bool> Follower<F> {
    /// The tape is not held while the sink is slow, so a reader never holds the command up.
    fn pass(&mut self, tapes: &[Tape; 2]) -> bool {
        for (stream, tape) in tapes.iter().enumerate() {
            let end = tape.recorder().bytes();
            while self.offsets[stream] < end {
                let (offset, bytes) = tape.recorder().page(self.offsets[stream], CHUNK_BYTES);
                self.offsets[stream] = offset + bytes.len() as u64;
                if !(self.sink)(Chunk { errors: stream == 1, offset, bytes }) {
                    return false;
                }
            }
        }
        true
    }
}

fn loaded(project: &Project, [output, errors]: [Option<Output>; 2]) -> Result<[Tape; 2]> {
    let load = |stream: Option<Output>| Tape::load(&project.store, stream.as_ref());
    Ok([load(output)?, load(errors)?])
}
