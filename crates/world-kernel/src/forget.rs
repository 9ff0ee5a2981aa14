//! Erasing a payload while the chain of entries stays whole.

mod copies;

use std::collections::HashSet;

use serde_json::Value;
use world_core::Digest;
use world_store::{Entry, Tree};

use self::copies::Sought;
use crate::{
    Error, Event, Found, Notice, Project, Result, history,
    state::{self, Undoable},
};

impl Project {
    /// Erases an object, or the payloads of an entry. The log keeps their digests, and still verifies.
    pub fn forget(&self, found: &Found) -> Result<Vec<Digest>> {
        let lock = self.lock()?;
        let mut objects = match found {
            Found::Object(digest) => vec![*digest],
            Found::Entry(entry) => self.payloads(entry)?,
        };
        let mut distinct = HashSet::from([Digest::of([])]);
        objects.retain(|&digest| distinct.insert(digest));
        objects.iter().try_for_each(|&digest| self.check_forgettable(digest))?;
        self.check_none_is_a_part(&objects)?;
        let (sought, needed) =
            (Sought::new(&self.store, &objects)?, self.needed_by_undo(&objects)?);
        match (found, needed.first()) {
            (Found::Object(_), _) => self.check_no_live_copy(&sought)?,
            // Output can be a file's very content, as that of `cat` is, and the store may have the only copy.
            (Found::Entry(_), Some((apply, digest))) => {
                return Err(Error::refused(
                    format!(
                        "that is also the content of a file, without which apply {apply} cannot be undone"
                    ),
                    format!("To erase it all the same, run `world forget {digest}` first."),
                ));
            }
            (Found::Entry(_), None) => {}
        }

        self.commit(&lock, [Event::Forgotten { objects: objects.clone() }])?;
        self.drop_closed_copies(&lock, &sought)?;
        self.prune_frozen(&lock)?;
        // The index vouches that a file is stored.
        crate::snapshot::INDEX_FILES
            .iter()
            .try_for_each(|name| self.state.remove(name.as_ref()))?;
        self.store.erase(&objects)?;
        needed.first().inspect(|(apply, _)| (self.notify)(Notice::PastUndoing { apply: *apply }));
        Ok(objects)
    }

    /// A call's include those of the commands that it ran.
    fn payloads(&self, entry: &Entry) -> Result<Vec<Digest>> {
        Ok(match Event::of(entry)? {
            Event::RunStarted { command, .. } => vec![command],
            Event::RunFinished(_) => entry.content.objects.clone(),
            Event::Target(event) => self.payloads_of(&event, &entry.content.objects)?,
            Event::CallStarted { call, .. } => call.payloads(),
            Event::CallFinished(call) => {
                let mut own = call.payloads();
                own.retain(|&digest| {
                    [Some(call.input), call.plan].contains(&Some(digest))
                        || !self.is_stock_answer(digest, entry.index)
                });
                for index in call.started.unwrap_or(entry.index)..entry.index {
                    if let Event::RunStarted { command, by: Some(by), .. } =
                        Event::of(&self.store.entry(index)?)?
                        && by.causation_id == call.started
                    {
                        own.push(command);
                        if let Some((end, _)) = history::run_end(&self.store, index)? {
                            own.extend(self.payloads(&self.store.entry(end)?)?);
                        }
                    }
                }
                own
            }
            _ => {
                return Err(Error::refused(
                    format!("entry {} is neither a run's nor a call's", entry.index),
                    "To erase a file's content, give its digest, which `world diff --json` and `world show` list.",
                ));
            }
        })
    }

    /// One such as `{"ok":true}`, which holds no text, and which other calls need for their own record.
    fn is_stock_answer(&self, digest: Digest, entry: u64) -> bool {
        let is_bare = |field: &Value| field.is_boolean() || field.is_number();
        let is_named_in =
            |entries| matches!(self.store.last_entry_naming(digest, entries), Ok(Some(_)));
        self.json(digest).is_ok_and(|it| it.as_object().is_some_and(|it| it.values().all(is_bare)))
            && [0..entry, entry + 1..i64::MAX as u64].into_iter().any(is_named_in)
    }

    /// The applies that could not be undone without one of these, latest first, each with that one.
    fn needed_by_undo(&self, objects: &[Digest]) -> Result<Vec<(u64, Digest)>> {
        let mut needed = Vec::new();
        for Undoable { index, journal, .. } in self.undoable(u32::MAX)? {
            let Some(journal) = journal else { continue };
            let contents = self.store.tree(journal.contents)?;
            if let Some(&digest) =
                objects.iter().find(|it| contents.get(it.hex().as_ref()).is_some())
                && self.store.contains(digest)?
            {
                needed.push((index, digest));
            }
        }
        Ok(needed)
    }

    /// Output can also be the very bytes of one part of a large object, which would be damaged.
    fn check_none_is_a_part(&self, objects: &[Digest]) -> Result<()> {
        for &part in objects {
            let holders = self.store.holders_of(part)?;
            if let Some(holder) = holders.iter().find(|holder| !objects.contains(holder)) {
                return Err(Error::refused(
                    format!("{part} is also a part of the object {holder}"),
                    "Forget that one first. If no entry names it, `world gc` removes it.",
                ));
            }
        }
        Ok(())
    }

    fn check_forgettable(&self, digest: Digest) -> Result<()> {
        let is_named = |wanted: fn(&Event, Digest) -> bool| -> Result<bool> {
            (0..self.store.log_size()?).try_fold(false, |named, index| {
                Ok(named || wanted(&Event::of(&self.store.entry(index)?)?, digest))
            })
        };
        let is_structure = |event: &Event, digest| match event {
            Event::Forked { base, .. } => base.excludes == digest,
            Event::ApplyStarted(journal) | Event::UndoStarted(journal) => journal.steps == digest,
            Event::ToolPublished { tool, .. } => tool.version == digest,
            _ => false,
        };
        if self.store.tree(digest).is_ok() || is_named(is_structure)? {
            return Err(Error::refused(
                format!("{digest} lists files, and World needs it to read the log"),
                "Forget the files' own digests.",
            ));
        }
        for workspace in self.open_workspaces()? {
            for tree in workspace.base.areas().map(|area| area.tree).chain([workspace.head]) {
                let files = self.store.compare(Tree::empty_digest(), tree, |_| true)?;
                if let Some(file) =
                    files.iter().find(|file| file.after.is_some_and(|node| node.digest == digest))
                {
                    return Err(Error::refused(
                        format!(
                            "the workspace {} still holds that as {}",
                            workspace.name, file.path
                        ),
                        "Discard it first.",
                    ));
                }
            }
        }
        for target in self.targets()? {
            let files =
                self.store.compare(Tree::empty_digest(), target.generation.inputs, |_| true)?;
            if files.iter().any(|file| file.after.is_some_and(|node| node.digest == digest)) {
                let message = format!("the target {} still has that as an input", target.name);
                return Err(Error::refused(message, "Destroy it first."));
            }
        }
        Ok(())
    }

    pub fn is_forgotten(&self, digest: Digest) -> Result<bool> {
        Ok(!self.store.contains(digest)? && state::forgotten(&self.store)?.contains(&digest))
    }
}
