//! The vocabulary that every other crate of World shares. It does no I/O and reads no clock.

pub mod canonical;
pub mod diagnostic;
pub mod digest;
pub mod duration;
pub mod escape;
pub mod prose;
pub mod raw;
pub mod size;
pub mod unrepeated;
pub mod yaml;

pub use diagnostic::Diagnostic;
pub use digest::{Digest, Hasher};
pub use raw::Raw;

/// A panic ends the process, so no lock is ever poisoned.
pub fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
