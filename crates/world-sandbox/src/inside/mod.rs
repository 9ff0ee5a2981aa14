//! The processes of the sandbox itself.

mod confine;
mod filter;
mod init;
mod keeper;
mod launcher;
mod mender;
mod processes;
mod root;
mod spawn;
mod watchdog;

pub use launcher::serve_if_launched;
pub(crate) use launcher::{LAUNCHER_NAME, host_uid};
