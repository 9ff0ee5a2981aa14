//! Process 1: builds the file system, gives each client a keeper, and ends with the last of them.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixListener,
    },
};

use rustix::{
    process::{self, DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions},
    thread,
};

use super::{
    keeper,
    root::{Built, Root},
};
use crate::{
    Result, Step,
    error::During,
    poll,
    sys::{self, Signals},
    wire::{Channel, Reply, Request, unexpected},
};

pub struct Init {
    built: Built,
    door: UnixListener,
    lock: OwnedFd,
}

impl Init {
    pub fn build(first: &Channel, under_root: bool) -> Result<Self> {
        let user_namespace = File::open("/proc/self/ns/user").during(Step::Launch)?;
        if under_root {
            become_namespace_root().during(Step::UserMapping)?;
        }
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Step::Launch)?;
        first.send(&Reply::Launched, &[user_namespace.as_fd()]).during(Step::Launch)?;
        drop(user_namespace);

        // This much needs no layout, so it runs while the client is still preparing one.
        sys::raise_loopback().during(Step::Loopback)?;
        let root = Root::with_system_folders()?;

        let (Request::Build(layout), mut fds) = first.receive().during(Step::Launch)? else {
            return Err(unexpected()).during(Step::Launch);
        };
        let (lock, door) = (fds.take().during(Step::Launch)?, fds.take().during(Step::Launch)?);
        std::mem::forget(fds.take());
        let lent = (0..if under_root { layout.roots().len() } else { 0 })
            .map(|_| first.receive::<Request>()?.1.take())
            .collect::<io::Result<Vec<OwnedFd>>>()
            .during(Step::IdMappedMounts)?;
        Ok(Self { built: root.finish(&layout, lent)?, door: door.into(), lock })
    }

    /// The engine has made the namespaces and mounts. The door stays outside, where no command can knock.
    pub fn in_container(first: &Channel) -> Result<Self> {
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable).during(Step::Launch)?;
        let (Request::Build(layout), mut fds) = first.receive().during(Step::Launch)? else {
            return Err(unexpected()).during(Step::Launch);
        };
        let mut take = || fds.take().during(Step::Launch);
        let (lock, door, own) = (take()?, take()?, take()?);
        Ok(Self { built: Built::by_engine(&layout, own.into())?, door: door.into(), lock })
    }

    pub fn serve(self, first: Channel) {
        let _ = serve_clients(first, self.door, &self.built);
        // The lock says that a process may still write the layers, so it goes only after they all have.
        sys::signal_all(Signal::KILL);
        while !matches!(process::wait(WaitOptions::empty()), Err(rustix::io::Errno::CHILD)) {}
        drop(self.lock);
    }
}

fn become_namespace_root() -> io::Result<()> {
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    Ok(thread::set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?)
}

fn serve_clients(first: Channel, door: UnixListener, built: &Built) -> io::Result<()> {
    let signals = Signals::catch(&[Signal::CHILD])?;
    let mut keepers = vec![start_keeper(first, built)?];
    while !keepers.is_empty() {
        let [knocked, _] = poll::readable([door.as_fd(), signals.as_fd()], None);
        while signals.next().is_some() {}
        while let Ok(Some((pid, status))) =
            process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            // A keeper that was killed or stopped no longer holds its command to its limits.
            if keepers.contains(&pid) && status.exit_status() != Some(0) {
                return Ok(());
            }
            keepers.retain(|&keeper| keeper != pid);
        }
        if knocked && let Ok((client, _)) = door.accept() {
            keepers.extend(start_keeper(Channel(client), built));
        }
    }
    Ok(())
}

fn start_keeper(client: Channel, built: &Built) -> io::Result<Pid> {
    match sys::fork()? {
        Some(keeper) => Ok(keeper),
        None => sys::exit(if keeper::serve(&client, built) { 0 } else { 1 }),
    }
}
