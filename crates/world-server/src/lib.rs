//! Wire protocols. Each only translates to and from the kernel's [`world_kernel::Caller`] or
//! [`world_kernel::Door`], and holds no rule of its own.

mod a2a;
mod blocking;
mod client;
mod failure;
mod front;
mod grpc;
mod listener;
mod mcp;
mod metrics;
mod rest;
mod serve;
mod stdio;
mod verifier;
mod web;

pub use client::Client;
pub use front::log_notice;
pub use listener::{Address, Tls};
pub use rest::openapi;
pub use serve::{Options, Role, Server};
pub use stdio::serve_mcp_on_stdio;
pub use verifier::Verifier;
pub use web::{Announce, Exploration, Other};
