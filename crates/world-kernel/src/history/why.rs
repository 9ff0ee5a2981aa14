//! The account of an entry or a line: the call, its plan, its effects, who allowed it, and what its agent knew.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use world_core::{Digest, Raw};
use world_store::{Entry, Store, Tree};

use super::{BlamedLine, blame, index, past::content_in};
use crate::{
    Error, Event, FileChange, Found, Project, Result, Workspace,
    broker::{Approval, Call, EffectRecord, Goal, Knowledge, Origin, knowledge, record},
    error::At,
    location::normalize,
};

const READS_SHOWN_MAX: u32 = 50;
const TEXT_BYTES_SHOWN: usize = 2000;
const FILE_BYTES_MAX: u64 = 64 << 20;

pub enum Question {
    /// `FILE:LINE`, an entry, a digest, or `key:` and an idempotency key.
    Target { text: String, workspace: Option<String> },
    /// A reply, as it was printed.
    Reply(Value),
}

#[derive(Debug, Default, Serialize)]
pub struct Why {
    pub line: Option<BlamedLine>,
    pub entry: Option<u64>,
    pub kind: Option<String>,
    pub time: Option<Timestamp>,
    pub workspace: Option<String>,
    pub call: Option<CallAccount>,
    /// The commands that were running when the files changed, or that the entry is about.
    pub runs: Vec<RunAccount>,
    pub changes: Vec<FileChange>,
    /// Those that allowed the call, and the one by which its work was applied.
    pub approvals: Vec<Approval>,
    pub goal: Option<Goal>,
    /// What the agent had read through World's tools, latest first.
    pub read: Vec<Knowledge>,
    /// How many entries and objects had their hashes recomputed.
    pub checked: usize,
    pub forgotten: Vec<Digest>,
    /// The links that do not hold.
    pub broken: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct CallAccount {
    pub entry: u64,
    #[serde(flatten)]
    pub by: Origin,
    pub tool: String,
    pub version: Option<Digest>,
    /// As [`Call::receipt`] has it.
    pub receipt: &'static str,
    /// These three have their long texts cut short.
    pub input: Value,
    pub plan: Value,
    pub output: Value,
    pub effects: Vec<EffectRecord>,
}

#[derive(Debug, Serialize)]
pub struct RunAccount {
    pub entry: u64,
    pub argv: Vec<Raw>,
    pub exit_status: Option<u8>,
    /// `None` for the owner's own.
    pub agent: Option<String>,
}

impl Question {
    pub fn split_line(target: &str) -> Option<(&Path, usize)> {
        let (path, line) =
            target.rsplit_once(':').filter(|(path, _)| !["", "sha256", "key"].contains(path))?;
        Some((Path::new(path), line.parse().ok()?))
    }
}

impl Project {
    /// `None` if the log holds nothing of it. For a key, that means that the call never started.
    pub fn why(&self, question: &Question) -> Result<Option<Why>> {
        let index = match question {
            Question::Reply(reply) => self.entry_of_reply(reply)?,
            Question::Target { text, workspace } => {
                match (text.strip_prefix("key:"), Question::split_line(text)) {
                    (Some(key), _) => record::keyed(
                        &self.store,
                        &self.recent_workspace(workspace.as_deref())?,
                        key,
                    )?,
                    (None, Some((path, line))) => {
                        let workspace = workspace.as_deref().map(|name| {
                            self.catch_up(&self.lock()?, self.required_workspace(Some(name))?, None)
                        });
                        return self
                            .why_line(
                                workspace.transpose()?.as_ref(),
                                &self.path_in_project(path)?,
                                line,
                            )
                            .map(Some);
                    }
                    (None, None) => match text.parse() {
                        Ok(index) if index < self.store.log_size()? => Some(index),
                        _ => match self.find(text)? {
                            Some(Found::Entry(entry)) => Some(entry.index),
                            Some(Found::Object(digest)) => self.entry_naming(digest)?,
                            None => None,
                        },
                    },
                }
            }
        };
        index.map(|index| self.why_entry(index)).transpose()
    }

    pub(crate) fn why_line(
        &self,
        workspace: Option<&Workspace>,
        path: &Path,
        number: usize,
    ) -> Result<Why> {
        let shown = Raw::new(path);
        let content = match workspace {
            Some(workspace) => content_in(&self.store, workspace.head, path)?
                .map(|content| self.store.get(content))
                .transpose()?,
            None => match world_sandbox::files::if_present(self.host()?.file(path)).at(path)? {
                Some((_, status)) if status.size > FILE_BYTES_MAX => {
                    return Err(Error::refused(format!("{shown} is larger than 64 MiB"), ""));
                }
                Some((mut file, _)) => {
                    let mut bytes = Vec::new();
                    Some(
                        std::io::Read::read_to_end(&mut file, &mut bytes)
                            .map(|_| bytes)
                            .at(path)?,
                    )
                }
                None => None,
            },
        };
        let hint = if workspace.is_some() {
            ""
        } else {
            "For a file that is not applied yet, name its workspace with -w."
        };
        let content = content
            .ok_or_else(|| Error::refused(format!("there is no source file {shown}"), hint))?;
        self.why_in_content(workspace, (path, &content), number, hint)
    }

    /// For a line as a diff showed it, whatever has become of the file since. Without a workspace, only
    /// applied work counts.
    pub fn why_in_version(
        &self,
        workspace: Option<&Workspace>,
        path: &Path,
        version: Digest,
        number: usize,
    ) -> Result<Why> {
        if self.store.size_of(version)? > FILE_BYTES_MAX {
            return Err(Error::refused(format!("{} is larger than 64 MiB", Raw::new(path)), ""));
        }
        self.why_in_content(workspace, (path, &self.store.get(version)?), number, "")
    }

    fn why_in_content(
        &self,
        workspace: Option<&Workspace>,
        (path, content): (&Path, &[u8]),
        number: usize,
        hint: &str,
    ) -> Result<Why> {
        let (shown, count) = (Raw::new(path), blame::lines(content).len());
        if !(1..=count).contains(&number) {
            return Err(Error::refused(
                format!("{shown} has {count} lines, so there is no line {number}"),
                hint,
            ));
        }
        let line = self.store.read(|| self.blame(workspace, path, content, number))?;
        let mut why = line.entry.map_or(Ok(Why::default()), |entry| self.why_entry(entry))?;
        if let Some(Event::ApplyFinished { started, .. }) =
            line.applied.and_then(|entry| self.checked(&mut why, entry))
        {
            self.follow(&mut why, started)?;
        }
        why.forgotten.extend(line.erased.filter(|erased| !why.forgotten.contains(erased)));
        Ok(Why { line: Some(line), ..why })
    }

    pub(crate) fn why_entry(&self, index: u64) -> Result<Why> {
        let mut why = Why { entry: Some(index), ..Why::default() };
        let entry = match self.store.entry(index) {
            Err(error) if error.is_damage() => {
                return Ok(Why { broken: vec![error.to_string()], ..why });
            }
            entry => entry?,
        };
        (why.kind, why.time) = (Some(entry.content.kind.clone()), Some(entry.time));
        why.workspace = entry.content.data["name"].as_str().map(String::from);
        self.follow(&mut why, index)?;
        Ok(why)
    }

    pub(crate) fn is_entry_of(&self, workspace: &str, index: u64) -> Result<bool> {
        Ok(index < self.store.log_size()?
            && index::workspace_of(&self.store, &self.store.entry(index)?)?.as_deref()
                == Some(workspace))
    }

    /// Adds an entry to the account, and then whatever led to it. Links only ever lead back, or to an outcome.
    fn follow(&self, why: &mut Why, index: u64) -> Result<()> {
        let Some(event) = self.checked(why, index) else { return Ok(()) };
        if let Some((_, files)) =
            event.files().filter(|_| why.changes.is_empty() && why.runs.is_empty())
        {
            why.changes.clone_from(&files.changes);
            files
                .changes
                .iter()
                .filter_map(|change| change.after)
                .for_each(|content| self.check_object(why, content));
        }
        let causes = match event {
            Event::CallStarted { call, .. } => match index::outcome(&self.store, index)? {
                Some(outcome) => return self.follow(why, outcome),
                None => self.add_call(why, index, *call)?,
            },
            Event::CallFinished(call) => self.add_call(why, index, *call)?,
            Event::RunStarted { workspace, command, by, .. } => {
                let exit_status =
                    index::run_end(&self.store, index)?.and_then(|(_, end)| end.exit_status);
                let agent = by.as_ref().map(|by| by.agent.clone());
                why.runs.push(RunAccount {
                    entry: index,
                    argv: self.arguments(command),
                    exit_status,
                    agent,
                });
                // A caller can name any entry as its cause, and must not learn of another workspace by that.
                by.and_then(|by| by.causation_id)
                    .filter(|&cause| self.is_entry_of(&workspace, cause).unwrap_or(true))
                    .into_iter()
                    .collect()
            }
            Event::RunFinished(end) => {
                let beside = end
                    .files
                    .filter(|files| files.changed > 0)
                    .into_iter()
                    .flat_map(|files| files.during);
                [end.started].into_iter().chain(beside.filter(|&run| run != end.started)).collect()
            }
            Event::Captured { files, .. } => files.during,
            Event::NetAttempt { started, .. }
            | Event::ApplyFinished { started, .. }
            | Event::RolledBack { started, .. } => vec![started],
            Event::ApprovalRequested(_) => {
                why.approvals.extend(self.approval(index)?);
                Vec::new()
            }
            Event::ApprovalDecided { approval, .. } => vec![approval],
            Event::ApplyStarted(crate::event::Journal { by, .. })
            | Event::Granted { by, .. }
            | Event::ToolPublished { by, .. } => {
                by.and_then(|by| by.causation_id).into_iter().collect()
            }
            Event::GoalSet { goal, .. } => {
                why.goal = goal;
                Vec::new()
            }
            _ => Vec::new(),
        };
        causes
            .into_iter()
            .filter(|&cause| cause < index)
            .try_for_each(|cause| self.follow(why, cause))?;
        if why.goal.is_none() && why.entry == Some(index) {
            why.goal = index::workspace_of(&self.store, &self.store.entry(index)?)?
                .map(|id| index::goal_at(&self.store, &id, index))
                .transpose()?
                .flatten();
        }
        Ok(())
    }

    /// Returns the entries of its goal and its approvals. Of several calls, the first one found is the account's.
    fn add_call(&self, why: &mut Why, entry: u64, call: Call) -> Result<Vec<u64>> {
        if why.call.is_some() {
            return Ok(Vec::new());
        }
        let began = call.started.unwrap_or(entry);
        if began != entry {
            self.checked(why, began);
        }
        for known in knowledge::read_before(&self.store, &call, began, READS_SHOWN_MAX)? {
            if why.read.iter().all(|later| later.path != known.path) {
                self.checked(why, known.entry);
                why.read.push(known);
            }
        }
        let beside = call.files.iter().flat_map(|files| files.during.clone());
        let causes = call
            .goal
            .into_iter()
            .chain(call.effects.iter().filter_map(|effect| effect.approval))
            .chain(beside)
            .collect();
        let shown = |object: Option<Digest>| {
            object.and_then(|object| self.json(object).ok()).map_or_default(shortened)
        };
        why.call = Some(CallAccount {
            entry,
            receipt: call.receipt(),
            input: shown(Some(call.input)),
            plan: shown(call.plan),
            output: shown(call.output),
            by: call.by,
            tool: call.tool,
            version: call.version,
            effects: call.effects,
        });
        Ok(causes)
    }

    /// Reads an entry, and recomputes its hash and those of its objects.
    fn checked(&self, why: &mut Why, index: u64) -> Option<Event> {
        let entry = self
            .store
            .entry(index)
            .map_err(Error::from)
            .and_then(|entry| Ok((Event::of(&entry)?, entry)));
        let (event, entry) = entry.map_err(|error| why.broken.push(error.to_string())).ok()?;
        why.checked += 1;
        let named = entry.content.objects.iter().chain(&entry.content.trees);
        named
            .filter(|&&object| object != Tree::empty_digest())
            .for_each(|&object| self.check_object(why, object));
        Some(event)
    }

    fn check_object(&self, why: &mut Why, object: Digest) {
        match self.store.copy(object, std::io::sink()) {
            Ok(()) => why.checked += 1,
            Err(_) if self.is_forgotten(object).unwrap_or(false) => why.forgotten.push(object),
            Err(error) => why.broken.push(error.to_string()),
        }
    }

    /// A reply counts only if its content is what the log holds.
    fn entry_of_reply(&self, reply: &Value) -> Result<Option<u64>> {
        let mut body = reply.get("structuredContent").unwrap_or(reply).clone();
        let told = body
            .as_object_mut()
            .and_then(|fields| fields.remove("world"))
            .and_then(|world| world["entry"].as_u64());
        let output = Digest::of(body.to_string());
        if let Some(index) =
            told.filter(|&index| self.store.log_size().is_ok_and(|size| index < size))
            && let Event::CallFinished(call) = Event::of(&self.store.entry(index)?)?
            && call.output == Some(output)
        {
            return Ok(Some(index));
        }
        Ok(index::made(&self.store, output)?.map(|(index, _)| index))
    }

    fn entry_naming(&self, object: Digest) -> Result<Option<u64>> {
        match index::made(&self.store, object)? {
            Some((index, _)) => Ok(Some(index)),
            None => Ok(self.store.last_entry_naming(object, 0..self.store.log_size()?)?),
        }
    }

    fn path_in_project(&self, typed: &Path) -> Result<PathBuf> {
        let path = crate::location::resolve(&normalize(&self.location.cwd.join(typed)));
        self.location.within_project(&path, typed)
    }
}

/// Who made an entry that changed files, in a few words.
pub fn author_of(store: &Store, entry: &Entry) -> Result<String> {
    let run = match Event::of(entry)? {
        Event::CallFinished(call) => return Ok(format!("`{}` by {}", call.tool, call.by.agent)),
        Event::RunFinished(end) => Some(end.started),
        Event::Captured { files, .. } => files.during.first().copied(),
        _ => None,
    };
    Ok(match run.map(|run| Event::of(&store.entry(run)?)).transpose()? {
        Some(Event::RunStarted { by: Some(by), .. }) => format!("a command of {}", by.agent),
        _ => "a command".into(),
    })
}

fn shortened(value: Value) -> Value {
    match value {
        Value::String(text) if text.len() > TEXT_BYTES_SHOWN => {
            let shown = &text[..text.floor_char_boundary(TEXT_BYTES_SHOWN)];
            format!("{shown}… [{} more bytes]", text.len() - shown.len()).into()
        }
        Value::Array(items) => items.into_iter().take(100).map(shortened).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (key, shortened(value))).collect()
        }
        other => other,
    }
}
