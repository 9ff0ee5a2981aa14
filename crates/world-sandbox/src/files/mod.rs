//! Handling files that untrusted programs can write: by descriptor, and never through a link.

mod bulk;
mod folder;
pub mod layer;
mod owner;

pub use bulk::{Copying, DEPTH_MAX};
pub(crate) use folder::path_of;
pub use folder::{Folder, Status, if_present};
pub use owner::as_sandbox_user;
pub use rustix::fs::FileType;
