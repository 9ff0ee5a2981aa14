//! Runs commands in a rootless Linux sandbox. It knows nothing of projects or of the store.
//!
//! ```text
//! caller ── launcher ── init (pid 1) ──┬── keeper ── command …
//!    └───────── one socket each ───────┴── keeper ── command …
//! ```
//!
//! The launcher is the calling program, executed again; its `main` must begin with
//! [`serve_if_launched`]. Init builds the file system and lives while it has a client. A keeper
//! serves one client: it confines the command, holds it to its limits, and ends all that it started.

pub mod detached;
pub mod driver;
mod error;
pub mod files;
mod fingerprint;
mod host;
mod inside;
pub mod net;
mod observation;
mod outcome;
mod plan;
pub mod poll;
mod program;
mod redact;
mod sys;
pub mod threads;
mod wire;

pub use error::{Error, Result, Step};
pub use fingerprint::Fingerprint;
pub use host::{
    Attendant, Canceller, Guards, Held, Interrupt, Loopback, Prepared, Sandbox, Service,
    SharedGuards, Standby, Streams, probe, usable_bytes,
};
pub use inside::serve_if_launched;
pub use observation::{Load, Observation, Seen, Survey, Surveyed};
pub use outcome::{End, Enforced, Keeping, Limit, Outcome, Stop, Usage};
pub use plan::{Job, Layout, Limits, Mount, SCRATCH_FOLDERS, SYSTEM_FOLDERS, Seed, Source};
pub use program::{Program, Programs};
pub use redact::{Redactor, Secrets};
pub use wire::Channel;
