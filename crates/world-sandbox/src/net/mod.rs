//! The only ways in and out of a sandbox's network.
//!
//! The [`Gateway`] runs in the caller, outside the sandbox, on sockets that were made inside it. A
//! program reaches it through the proxy variables, by looking up a name, or at a granted loopback port.

mod certificates;
mod credentials;
mod dial;
mod dns;
mod egress;
mod fetch;
mod gateway;
mod presets;
mod proxy;
mod rules;

pub use credentials::{Credential, CredentialSource};
pub use egress::Attempt;
pub(crate) use fetch::Exchange;
pub use fetch::{get, post_json};
pub use gateway::{Gateway, Network};
pub use presets::PRESETS;
pub use rules::{HostRule, Publish, parse_port};
