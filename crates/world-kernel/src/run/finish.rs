//! Closes a run: records its files and output, and drops a workspace in which nothing was written.

use world_sandbox::{Outcome, Sandbox};

use super::{Started, recorder::Recorder};
use crate::{
    Error, Event, Project, Result, Workspace, Written, event::RunEnd, recovery::run_lock_name,
    workspace::CLOSED_KEPT,
};

impl Project {
    pub(super) fn finish(
        &self,
        started: Started,
        outcome: &world_sandbox::Result<Outcome>,
        recorders: [Recorder; 2],
        mut gaps: Vec<String>,
    ) -> Result<(Option<Workspace>, u64)> {
        let lock = self.lock()?;
        let workspace = self.workspace_by_id(&started.workspace)?;
        gaps.extend(outcome.as_ref().err().map(ToString::to_string));
        let alone = self.runs_in(&workspace)? == 1;
        if outcome.is_err() && alone {
            Sandbox::await_end(&started.layers.folder)?;
        }
        let files = self.record_files(&lock, &workspace, &started.layers);
        gaps.extend(
            files.as_ref().err().map(|error| format!("its files could not be recorded: {error}")),
        );
        let streams = self.store.stage(|tx| {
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
