//! The re-executed caller. Having one thread, it can fork init into new namespaces.

use std::{
    env, fs,
    io::{self, Read, Write},
    os::unix::net::UnixStream,
};

use rustix::process::{self, Pid};

use super::init::Init;
use crate::{
    Result, Step, detached,
    error::During,
    sys,
    wire::{Channel, Reply},
};

/// The launcher's `argv[0]`.
pub const LAUNCHER_NAME: &str = "world-sandbox";
/// Where a container has this program, and the socket on which its caller waits.
pub const CONTAINER_INIT: &str = "/.world/init";
pub const CONTAINER_CALLER: &str = "/.world/caller";
/// Under root, the sandbox's users are these host users: above every range that distributions hand out.
const UNUSED_IDS_START: u32 = 0x7000_0000;
const UNUSED_IDS_COUNT: u32 = 1 << 24;
const NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;

/// Call this first in `main`. If this process was started to become a sandbox, it does not return.
pub fn serve_if_launched() {
    crate::program::mind_if_launched();
    let (client, built) = if env::args_os().next().is_some_and(|name| name == CONTAINER_INIT) {
        let Ok(client) = UnixStream::connect(CONTAINER_CALLER).map(Channel) else { sys::exit(1) };
        let built = Init::in_container(&client).map(Some);
        (client, built)
    } else if let Some(client) = detached::take_channel_as(LAUNCHER_NAME) {
        let built = launch(&client);
        (client, built)
    } else {
        return;
    };
    match built {
        Ok(Some(init)) => init.serve(client),
        Ok(None) => {}
        Err(error) => drop(client.send(&Reply::Failed(error), &[])),
    }
    sys::exit(0)
}

pub fn host_uid() -> u32 {
    Some(process::geteuid().as_raw()).filter(|&uid| uid != 0).unwrap_or(UNUSED_IDS_START)
}

/// Returns twice: with `None` in the launcher, and with a built sandbox in init.
fn launch(client: &Channel) -> Result<Option<Init>> {
    // Leaves the terminal's session, so that no keystroke signals the sandbox past its client.
    process::setsid().during(Step::Launch)?;
    let under_root = process::geteuid().is_root();
    let (mut to_init, mut to_launcher) = UnixStream::pair().during(Step::Launch)?;
    if let Some(init) = sys::fork_into(NAMESPACES).during(Step::Namespaces)? {
        map_users(init, under_root).during(Step::UserMapping)?;
        return to_init.write_all(b"m").map(|()| None).during(Step::Launch);
    }
    drop(to_init);
    if to_launcher.read_exact(&mut [0]).is_err() {
        return Ok(None);
    }
    drop(to_launcher);
    Init::build(client, under_root).map(Some)
}

fn map_users(init: Pid, under_root: bool) -> io::Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{init}/{file}"), text);
    let map = |id: u32| match under_root {
        true => format!("0 {UNUSED_IDS_START} {UNUSED_IDS_COUNT}"),
        false => format!("{id} {id} 1"),
    };
    if !under_root {
        write("setgroups", "deny")?;
    }
    write("uid_map", &map(process::geteuid().as_raw()))?;
    write("gid_map", &map(process::getegid().as_raw()))
}
