//! Replays a system in worlds where messages come late, twice or never, and finds the one change
//! that makes a decision wrong, or proves that there is none.
//!
//! ```
//! use world_sim::{Model, Options, Search, Selection};
//!
//! let text = "
//! id: door
//! clock: {horizon: 1m}
//! roles: [{id: lock, delivery: {latency: 1s}}]
//! actors:
//!   - id: controller
//!     role: lock
//!     rules: [{id: entry, at: 30s, when: \"exists(kind='revoked')\", then: deny, otherwise: open}]
//! events: [{id: badge-revoked, at: 20s, source: security, kind: revoked}]
//! ";
//! let model = Model::new(world_sim::load(text, &[], Selection::Listed).scenario.unwrap());
//! let report = Search::new(&model, Options::declared_by(&model)).explore();
//! assert_eq!(
//!     report.findings[0].headline,
//!     "controller chooses open instead of deny if badge-revoked reaches lock more than 9 s late",
//! );
//! ```
//!
//! The crate does no I/O and reads no clock. Text goes in through [`load`], a [`Model`] indexes
//! the world with no fault, a [`World`] plays one schedule of [`Fault`]s on it, and a [`Search`]
//! chooses the schedules. A search can also drive any other [`System`], such as a real program.

mod engine;
mod entities;
pub mod event;
pub mod fault;
mod file;
pub mod genome;
pub mod import;
pub mod invariant;
mod parallel;
pub mod payload;
pub mod predicate;
pub mod program;
mod reduce;
pub mod scenario;
mod search;
pub mod time;
mod tolerance;
mod vacuity;

pub use self::{
    engine::{Cause, Decided, Model, Outcome, Received, Subject, Trace, Verdict, Violation, World},
    fault::{Fault, FaultKind},
    file::{
        FILE_BYTES_MAX, LIBRARY_FOLDERS, Loaded, Selection, is_library_file, load, load_schedule,
        printable, schema,
    },
    invariant::Invariant,
    scenario::Scenario,
    search::{
        Evidence, Finding, Interval, Margin, MergeError, Options, Player, Progress, Report, Search,
        Shard, ShardResult, Silence, Strategy, System, Trials, corruptions, margins,
    },
    tolerance::{COPIES_MAX, FAULTS_AT_ONCE_MAX, Tolerance},
};

/// Recorded in every finding. It changes whenever a schedule would give another world.
pub const ENGINE: &str = "world-sim/1";
