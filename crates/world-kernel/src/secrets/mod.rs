//! Keeping secrets out of sandboxes and out of the store.

mod files;
mod known;
pub mod scrub;

pub use files::{Hidden, is_secret, is_secret_as};
pub use known::{Fingerprints, Known, assignments, is_secret_name};
