//! Making files in a live sandbox from outside it.

use std::io;

use rustix::{
    process::{self, Gid, Uid},
    thread,
};

use crate::inside::host_uid;

/// Runs `body` as the sandbox's user. Its mounts have no owner to give the files of the host's root.
/// Only this thread changes, and only its effective ids.
pub fn as_sandbox_user<T, E: From<io::Error>>(body: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    if !process::geteuid().is_root() {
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
