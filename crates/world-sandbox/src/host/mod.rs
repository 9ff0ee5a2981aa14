//! The caller's side of a sandbox.

mod cgroup;
mod client;
mod guards;
mod held;
pub mod probe;
mod relay;
mod terminal;

pub(crate) use cgroup::killed_for_memory_in;
pub use client::{
    Attendant, Canceller, Prepared, Sandbox,
    service::{Loopback, Service},
    standby::Standby,
};
pub use guards::{Guards, SharedGuards, usable_bytes};
pub(crate) use guards::{free_bytes, usable_of};
pub use held::Held;
pub use relay::Streams;
pub use terminal::Interrupt;
