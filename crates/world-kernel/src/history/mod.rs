//! Questions to the log: why, replay, and what a workspace was at some entry.

pub(crate) mod activity;
mod blame;
mod index;
mod past;
mod replay;
mod stale;
mod trailer;
mod why;

pub use blame::Line as BlamedLine;
pub(crate) use index::{derive, fork, last_change, lineage, run_end, tree_at, trees, workspace_of};
pub use past::Provenance;
pub use replay::{Divergence, Replayed};
pub use stale::Stale;
pub use trailer::{Committed, Trailer, Work};
pub(crate) use why::author_of;
pub use why::{CallAccount, Question, RunAccount, Why};
