//! What the log's entries mean. These shapes are a file format: see `docs/formats.md`.

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};
use world_sandbox::{Enforced, Outcome, net::Attempt};
use world_store::{Draft, Entry};

use crate::{
    Action, Branch, Call, ChangeKind, Goal, Grant, Origin, Packet, Result, Token, Verdict, Vetted,
    Written, state::Base, target::TargetEvent,
};

/// `workspace` is always the id, which never changes, and `name` what the user called it then.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", content = "data")]
pub enum Event {
    #[serde(rename = "workspace.forked")]
    Forked {
        workspace: String,
        name: String,
        base: Base,
        from: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        at: Option<Past>,
    },
    /// A live workspace was looked at between the start and the end of its runs.
    #[serde(rename = "workspace.captured")]
    Captured { workspace: String, name: String, files: Files },
    /// Its one run wrote nothing.
    #[serde(rename = "workspace.dropped")]
    Dropped { workspace: String, name: String },
    #[serde(rename = "workspace.discarded")]
    Discarded { workspace: String, name: String },
    #[serde(rename = "run.started")]
    RunStarted {
        workspace: String,
        name: String,
        run: String,

        /// A JSON list of the arguments. As an object, it can be forgotten.
        command: Digest,
        cwd: Raw,
        /// The effective policy, as canonical JSON.
        policy: Digest,
        enforced: Enforced,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Origin>,
    },
    #[serde(rename = "run.finished")]
    RunFinished(Box<RunEnd>),
    #[serde(rename = "net.attempt")]
    NetAttempt {
        started: u64,
        #[serde(flatten)]
        attempt: Attempt,
    },
    #[serde(rename = "apply.started")]
    ApplyStarted(Journal),
    #[serde(rename = "apply.finished")]
    ApplyFinished {
        workspace: String,
        name: String,
        started: u64,
        paths: u64,
        agreed: Digest,
        closed: bool,
    },
    #[serde(rename = "undo.started")]
    UndoStarted(Journal),
    /// `undone` is the index of the `apply.finished` or `workspace.discarded` entry.
    #[serde(rename = "undo.finished")]
    UndoFinished { workspace: String, name: String, started: Option<u64>, undone: u64 },
    #[serde(rename = "host.rolled_back")]
    RolledBack { started: u64, cause: String, edited_since: Vec<Raw> },
    /// `None` withdraws the trust.
    #[serde(rename = "policy.trusted")]
    Trusted { file: String, content: Option<Digest> },
    /// A driver is about to make something that does not die with World.
    #[serde(rename = "driver.claimed")]
    Claimed(Box<crate::Claim>),
    /// `left` says why it was not removed, if it was not.
    #[serde(rename = "driver.released")]
    Released { id: String, left: Option<String> },
    /// Every kind that begins with `target.`.
    #[serde(skip)]
    Target(Box<TargetEvent>),
    #[serde(rename = "objects.forgotten")]
    Forgotten { objects: Vec<Digest> },
    /// `owner` names the lock that its process holds while it lives.
    #[serde(rename = "call.started")]
    CallStarted {
        #[serde(flatten)]
        call: Box<Call>,
        owner: String,
    },
    #[serde(rename = "call.finished")]
    CallFinished(Box<Call>),
    #[serde(rename = "grant.added")]
    Granted { workspace: String, name: String, grant: Grant, by: Option<Origin> },
    /// By the entries that added them.
    #[serde(rename = "grant.revoked")]
    Revoked { workspace: String, name: String, grants: Vec<u64> },
    #[serde(rename = "goal.set")]
    GoalSet { workspace: String, name: String, goal: Option<Goal> },
    #[serde(rename = "approval.requested")]
    ApprovalRequested(Box<Packet>),
    /// `by` is the agent that asked.
    #[serde(rename = "approval.decided")]
    ApprovalDecided { approval: u64, name: String, verdict: Verdict, by: Origin },
    #[serde(rename = "tool.published")]
    ToolPublished { tool: Box<Vetted>, by: Option<Origin> },
    #[serde(rename = "tool.retired")]
    ToolRetired { tool: String },
    #[serde(rename = "token.minted")]
    TokenMinted(Box<Token>),
    #[serde(rename = "token.revoked")]
    TokenRevoked { hash: Digest },
}

/// The entry whose files a workspace was forked from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Past {
    pub workspace: String,
    pub entry: u64,
    pub tree: Digest,
}

/// How a run ended, and all that is known of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunEnd {
    pub workspace: String,
    pub name: String,
    pub started: u64,
    pub exit_status: Option<u8>,
    pub outcome: Option<Outcome>,
    pub stdout: Option<Output>,
    pub stderr: Option<Output>,
    pub files: Option<Files>,
    /// Why any of the above is missing.
    pub gaps: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Origin>,
    /// If it was a goal's check: its shell line, and the files that it began on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<(String, Digest)>,
}

/// A stream, of which the start and the end are kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub bytes: u64,
    /// Of the whole stream, omitted bytes too.
    pub digest: Digest,
    pub head: Digest,
    pub omitted_bytes: u64,
    pub tail: Option<Digest>,
}

/// A workspace's files, and how they differ from the last time they were recorded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Files {
    pub before: Digest,
    pub after: Digest,
    pub changed: u64,
    /// The first of them; the two trees give all.
    pub changes: Vec<FileChange>,
    pub written: Written,
    /// The runs that were open meanwhile, any of which may have made the changes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub during: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileChange {
    pub path: Raw,
    pub kind: ChangeKind,
    /// The digests of a file's or link's content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Digest>,
}

/// The intent to change the user's folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Journal {
    pub workspace: String,
    pub name: String,
    /// A JSON list of each path with its state before and after.
    pub steps: Digest,
    /// A flat tree of every content that the steps name, which keeps those in the store.
    pub contents: Digest,
    /// Made by an apply, and removed by an undo.
    pub branches: Vec<Branch>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Origin>,
}

impl Event {
    pub fn of(entry: &Entry) -> Result<Self> {
        let tagged = || serde_json::json!({"kind": entry.content.kind, "data": entry.content.data});
        let event = TargetEvent::of(entry).map(|event| event.map(Self::from));
        Ok(event.unwrap_or_else(|| serde_json::from_value(tagged())).map_err(|error| {
            world_store::Error::DamagedEntry { index: entry.index, cause: error.to_string() }
        })?)
    }

    /// The workspace whose files it records, and those files.
    pub(crate) fn files(&self) -> Option<(&str, &Files)> {
        match self {
            Self::Captured { workspace, files, .. } => Some((workspace, files)),
            Self::RunFinished(end) => Some((&end.workspace, end.files.as_ref()?)),
            Self::CallFinished(call) => Some((&call.workspace, call.files.as_ref()?)),
            _ => None,
        }
    }

    pub(crate) fn draft(&self) -> Result<Draft> {
        let (mut objects, mut trees) = (Vec::new(), Vec::new());
        match self {
            Self::Target(event) => return Ok(event.draft().map_err(std::io::Error::from)?),
            Self::Claimed(_) | Self::Released { .. } => {}
            Self::Forked { base, .. } => {
                objects.push(base.excludes);
                trees.extend(base.areas().map(|area| area.tree));
            }
            Self::RunStarted { command, policy, .. } => objects.extend([*command, *policy]),
            Self::Trusted { content, .. } => objects.extend(content),
            Self::Captured { files, .. } => trees.push(files.after),
            Self::RunFinished(end) => {
                objects.extend(
                    end.stdout
                        .iter()
                        .chain(&end.stderr)
                        .flat_map(|output| output.tail.into_iter().chain([output.head])),
                );
                trees.extend(end.files.as_ref().map(|files| files.after));
            }
            Self::ApplyStarted(journal) | Self::UndoStarted(journal) => {
                objects.push(journal.steps);
                trees.push(journal.contents);
            }
            Self::ApplyFinished { agreed, .. } => trees.push(*agreed),
            Self::CallStarted { call, .. } | Self::CallFinished(call) => {
                objects.extend(call.version.into_iter().chain(call.payloads()));
                trees.extend(call.files.as_ref().map(|files| files.after));
            }
            Self::ApprovalRequested(packet) => {
                objects.push(packet.plan);
                if let Action::Publish(tools) = &packet.action {
                    objects.extend(tools.iter().map(|tool| tool.version));
                }
            }
            Self::ApprovalDecided { verdict: Verdict::CarriedOut { result }, .. } => {
                objects.push(*result)
            }
            Self::ToolPublished { tool, .. } => objects.push(tool.version),
            Self::ApprovalDecided { .. }
            | Self::TokenMinted(_)
            | Self::TokenRevoked { .. }
            | Self::Granted { .. }
            | Self::Revoked { .. }
            | Self::GoalSet { .. }
            | Self::ToolRetired { .. }
            | Self::Dropped { .. }
            | Self::Discarded { .. }
            | Self::NetAttempt { .. }
            | Self::Forgotten { .. }
            | Self::UndoFinished { .. }
            | Self::RolledBack { .. } => {}
        }
        objects.dedup();
        let mut tagged = serde_json::to_value(self).map_err(std::io::Error::from)?;
        let kind = tagged["kind"].as_str().unwrap_or_default().to_owned();
        Ok(Draft { kind, data: tagged["data"].take(), objects, trees })
    }
}
