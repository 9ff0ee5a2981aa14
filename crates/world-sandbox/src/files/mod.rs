//! Handling files that untrusted programs can write: by descriptor, and never through a link.

mod bulk;
mod folder;
pub mod layer;

pub use bulk::{Copying, DEPTH_MAX};
pub(crate) use folder::path_of;
pub use folder::{Folder, Status, if_present};
pub use rustix::fs::FileType;
