//! The vocabulary that every other crate of World shares. It does no I/O and reads no clock.

pub mod canonical;
pub mod diagnostic;
pub mod digest;
pub mod duration;
pub mod escape;
pub mod raw;
pub mod size;
pub mod unrepeated;
pub mod yaml;

pub use diagnostic::Diagnostic;
pub use digest::{Digest, Hasher};
pub use raw::Raw;
