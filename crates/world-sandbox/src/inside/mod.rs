//! The processes of the sandbox itself.

mod confine;
mod errands;
mod filter;
mod holder;
mod init;
mod keeper;
mod launcher;
mod mender;
mod mounts;
mod observer;
pub(crate) mod processes;
mod root;
mod sources;
mod spawn;
mod watchdog;

pub use launcher::serve_if_launched;
pub(crate) use launcher::{CONTAINER_CALLER, CONTAINER_INIT, LAUNCHER_NAME, host_uid};
pub(crate) use root::RESOLVER_SETTINGS;
