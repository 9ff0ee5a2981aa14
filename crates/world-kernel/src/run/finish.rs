//! Closes a run: records its files and output, and drops a workspace in which nothing was written.

use world_core::Digest;
use world_sandbox::{Outcome, Sandbox};

use super::{Site, Tape};
use crate::{Error, Event, Origin, Project, Result, Workspace, event::RunEnd};

pub struct Ending {
    pub started: u64,
    pub by: Option<Origin>,
    pub check: Option<(String, Digest)>,
    pub gaps: Vec<String>,
    pub is_last: bool,
}

impl Project {
    pub(super) fn finish(
        &self,
        site: &Site,
        Ending { started, by, check, mut gaps, is_last }: Ending,
        outcome: &world_sandbox::Result<Outcome>,
        tapes: &[Tape; 2],
    ) -> Result<(Option<Workspace>, u64)> {
        let lock = self.lock()?;
        let workspace = self.workspace_by_id(&site.id)?;
        gaps.extend(outcome.as_ref().err().map(ToString::to_string));
        let alone = is_last && site.is_alone()?;
        if outcome.is_err() && alone {
            Sandbox::await_end(&site.layers.folder)?;
        }
        let files = self.record_files(&lock, &workspace, &site.layers);
        gaps.extend(
            files.as_ref().err().map(|error| format!("its files could not be recorded: {error}")),
        );
        let streams = self.store.stage(|tx| {
            tapes.iter().map(|tape| tape.recorder().store(tx)).collect::<Result<Vec<_>>>()
        });
        gaps.extend(
            streams
                .as_ref()
                .err()
                .map(|error| format!("its output could not be recorded: {error}")),
        );
        let mut streams = streams.unwrap_or_default().into_iter();

        let dropped = site.provisional
            && alone
            && workspace.used == started
            && files
                .as_ref()
                .is_ok_and(|files| files.changed == 0 && workspace.is_untouched(&files.written))
            && !self.is_governed(&workspace.id)?;
        let end = RunEnd {
            workspace: workspace.id.clone(),
            name: workspace.name.clone(),
            started,
            exit_status: outcome.as_ref().ok().map(Outcome::exit_status),
            outcome: outcome.clone().ok(),
            stdout: streams.next(),
            stderr: streams.next(),
            files: files.as_ref().ok().cloned(),
            gaps,
            by: by.map(|by| by.because_of(Some(started))),
            check,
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
        let events = [Event::RunFinished(Box::new(end))].into_iter().chain(drop_event);
        let entry = self.commit_unsynced(&lock, |_| Ok(events)).map_err(kept_for_now)?[0].index;
        // A session's command shares the sync of the call that reports it.
        if is_last {
            self.store.sync().map_err(|error| kept_for_now(error.into()))?;
        }
        files.map_err(kept_for_now)?;
        if dropped {
            return self.drop_layers(&lock, &site.id).map(|()| (None, entry));
        }
        Ok((Some(self.workspace_by_id(&workspace.id)?), entry))
    }
}
