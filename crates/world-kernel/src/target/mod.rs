//! Disposable sandboxes beside a workspace, in which each run is observed and ends in one bundle.
//!
//! ```text
//! create ── generation 1 ── run ── bundle ── generation 2 ── run ── bundle ── destroy
//! ```
//!
//! Only an open run has processes. Its detached supervisor holds the sandbox, keeps the lease, and
//! seals the run. Each command is run and recorded by the process that asked for it. If the supervisor
//! dies, so does the sandbox, and whoever next takes the project's lock seals the run as failed.
//!
//! ```text
//! targets/GENERATION/files        the layers
//!                   /control      the supervisor's socket
//!                   /supervisor   locked while it, or a program of its, lives
//! ```

mod changes;
mod collector;
mod command;
mod control;
mod coverage;
mod event;
mod export;
mod feed;
mod lifecycle;
mod names;
mod open;
mod outdated;
mod progress;
mod report;
mod rows;
mod seal;
mod spec;
mod supervisor;
mod timeline;
mod transfer;
mod walk;
mod watch;

pub use changes::FileState;
pub use command::{Begun, CommandRan, CommandRequest};
pub use control::Captured;
pub use coverage::{Coverage, SIGNALS};
pub use event::{
    Act, Certainty, Class, Direction, EndedBy, Gap, Incident, Recovery, RunState, TargetEvent,
};
pub use lifecycle::{Creation, Standing};
pub use names::{Handle, Input, parse_name, parse_path};
pub(crate) use open::any_is_live;
pub use progress::Progress;
pub use report::COMPLETED as COMPLETED_RUN;
pub use rows::{Generation, LoggedIncident, Run, Target};
pub(crate) use rows::{derive, note_attempt};
pub use spec::Spec;
pub use supervisor::supervise_if_launched;
pub use timeline::{Command, Timeline};
pub use transfer::{Files, Transfer};
pub use watch::{Cursor, Watched};

pub use crate::policy::targets::{Bounds, DRIVERS, Template, parse_span};

pub(crate) const TARGETS: &str = "targets";
pub(crate) use walk::walk;
