//! Making files in a live sandbox from outside it.

use std::io;

use rustix::{
    process::{self, Gid, Uid},
    thread,
};

use super::{Folder, Status};
use crate::inside::host_uid;

/// Runs `body` as the user of the sandbox that shows `root`. Its mounts have no owner to give the files of the host's root.
/// Only this thread changes, and only its effective ids.
pub fn as_sandbox_user<T, E: From<io::Error>>(
    root: &Folder,
    body: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    // A container's user is the caller.
    if !process::geteuid().is_root() || Status::of(root)?.owner.0 == 0 {
        return body();
    }
    let (id, group) = (host_uid(), process::getegid());
    let result = thread::set_thread_res_gid(None, Gid::from_raw(id), None)
        .and_then(|()| thread::set_thread_res_uid(None, Uid::from_raw(id), None))
        .map(|()| body());
    thread::set_thread_res_uid(None, Uid::ROOT, None)
        .and_then(|()| thread::set_thread_res_gid(None, group, None))
        .and(result)
        .map_err(io::Error::from)?
}
