//! The one integration test binary: source goes in, and what a user would see comes out.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod diagnostics;
mod epoch;
mod exercise;
mod fuzzed;
mod generate;
mod language;
mod library;
mod limits;
mod model;
mod proofs;
mod properties;
mod support;
