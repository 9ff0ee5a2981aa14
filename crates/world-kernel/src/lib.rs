//! Workspaces, runs, apply and undo. Start at [`Project`].
//!
//! Processes, mounts and the user's files cannot join a transaction. So each change logs its intent,
//! acts, and logs its outcome, and whoever next takes the project's lock settles what was left open.
//! A program that runs sandboxes must call [`serve_if_launched`] first in its `main`.

mod access;
mod apply;
mod auto_run;
mod broker;
mod capture;
mod checkout;
mod claim;
mod crash;
mod dropped;
mod effects;
mod error;
mod event;
mod forget;
mod frozen;
mod git;
mod history;
mod ignored;
mod layers;
mod location;
mod lock;
mod maintenance;
mod nodes;
mod notice;
mod patch;
mod policy;
mod project;
mod recovery;
mod review;
mod rules;
mod run;
mod secrets;
mod signing;
mod snapshot;
mod sources;
mod state;
pub mod target;
mod tools;
pub mod unified;
mod whole_file;
pub mod words;
mod workspace;

pub use access::{
    Caller, Changes, Chunk, Decision, Minting, Page, Receipt, Service, Summary, Token,
    random_secret,
};
pub use apply::{Applied, Conflict, Undone};
pub use broker::{
    Action, Approval, Call, Cancel, Charge, Checked, Decided, Denial, Door, EffectRecord, Evidence,
    Goal, Grade, Grant, Holdings, Knowledge, Narrowing, OnTimeout, Origin, Packet, Remote, Reply,
    Request, Revocable, Session, SessionOptions, Standing, Status, Verdict,
};
pub use capture::Written;
pub use claim::Claim;
pub use effects::extension;
pub use error::{Error, Result};
pub use event::{Event, FileChange, Output, RunEnd};
pub use git::commits::{Branch, HostGit};
pub use history::{
    BlamedLine, CallAccount, Committed, Divergence, Provenance, Question, Replayed, RunAccount,
    Stale, Trailer, Why, Work,
};
pub use location::{Location, real_entry};
pub use maintenance::{Cleaned, Found};
pub use notice::Notice;
pub use patch::{Content, Hunk, Line, merge};
pub use policy::{
    CredentialRule, POLICY_FILE, Policy, PolicyFile, parse_variable, schema, shape, values,
};
pub use project::Project;
pub use review::{ChangeKind, Review, Selection};
pub use run::{Cleanroom, Executed, Ran, RunRequest};
pub use sources::Sources;
pub use state::{Undoable, Workspace};
pub use tools::{Listed as ListedTool, Published, Vetted, Z3, imported_file};
pub use whole_file::WholeFile;
pub use workspace::Listed;

/// World starts its sandboxes and supervisors by executing the present program again. In such a process this never returns.
pub fn serve_if_launched() {
    world_sandbox::serve_if_launched();
    target::supervise_if_launched();
    dropped::sweep_if_launched();
}
