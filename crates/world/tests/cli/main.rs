//! The one integration test binary: every module drives the real `world` program.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod completions;
mod lang;
mod support;
