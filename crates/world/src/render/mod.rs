//! Turns the kernel's answers into text. Whatever a sandbox could have written is escaped here.

pub mod entry;
pub mod governed;
pub mod patch;
pub mod summary;
pub mod table;
pub mod why;

pub use world_kernel::words::{shell_line, target};
