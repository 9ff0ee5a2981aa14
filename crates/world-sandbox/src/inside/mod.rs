//! The processes of the sandbox itself.

mod confine;
mod errands;
mod filter;
mod init;
mod keeper;
mod launcher;
mod mender;
mod mounts;
mod processes;
mod root;
mod sources;
mod spawn;
mod watchdog;

pub use launcher::serve_if_launched;
pub(crate) use launcher::{LAUNCHER_NAME, host_uid};
