//! World for callers who are not its owner's own process. Every door of a server comes here, so a rule
//! holds at all of them or at none. Start at [`Service`].

mod follow;
mod requests;
mod service;
mod sight;
mod token;
mod workspaces;

pub use follow::Chunk;
pub use requests::Decision;
pub use service::{Caller, Service};
pub use sight::{Page, Receipt};
pub(crate) use token::derive;
pub use token::{Minting, Token, random_secret};
pub use workspaces::{Changes, Summary};
