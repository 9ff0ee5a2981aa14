//! The caller's side of a sandbox.

mod cgroup;
mod client;
mod guards;
pub mod probe;
mod relay;

pub use client::service::{Loopback, Service};
pub use client::{Attendant, Canceller, Prepared, Sandbox};
pub use guards::Guards;
pub(crate) use guards::{free_bytes, usable_of};
pub use relay::Streams;
