//! The one integration test binary of the simulator.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]
#![allow(clippy::disallowed_methods, clippy::disallowed_macros, reason = "tests may do I/O")]

mod agreement;
mod brute_force;
mod files;
mod generate;
mod import;
mod programs;
mod reference;
mod search;
mod stories;
mod support;
mod worldline;
