//! Objects, trees, the log and bundles, in one SQLite file that many processes use at once.
//!
//! The store checks every hash as it reads, and does not know what an entry means.

pub mod bundle;
mod database;
mod derived;
mod error;
mod folding;
mod log;
mod maintenance;
mod merkle;
mod objects;
mod tree;
mod tree_ops;

pub use database::{FORMAT_VERSION, Store, Transaction};
pub use error::{Error, Result};
pub use log::{Draft, Entry, Head};
pub use maintenance::{Collected, Verified};
pub use objects::{Blob, PART_SIZE};
pub use tree::{Class, Kind, Node, Tree, TreeEntry};
pub use tree_ops::{Change, TreeReader};
