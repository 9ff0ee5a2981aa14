//! The pure half of the gate. `world`'s own tests attest real commits.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod denials;
mod exercise;
mod policies;
mod repairs;
mod summaries;
mod support;
mod tampering;
