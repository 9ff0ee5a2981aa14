//! Keeping secrets out of sandboxes and out of the store.

mod files;
mod fingerprints;
mod guess;
mod known;
pub mod scrub;

pub use files::{Hidden, is_secret, is_secret_as};
pub use fingerprints::Fingerprints;
pub use guess::{assignments, is_secret_name};
pub use known::Known;
