//! Small things that a client needs done from within the sandbox's namespaces.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    time::SystemTime,
};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use world_core::Raw;

use super::root::inner;
use crate::{
    Result, Seed, Step,
    error::During,
    files::{Folder, if_present},
    wire::{Channel, Reply, SocketKind},
};

/// Stops at the first kind that the kernel lacks, as some lack IPv6.
pub fn send_sockets(client: &Channel, kinds: &[SocketKind]) -> io::Result<()> {
    let sockets = kinds.iter().map_while(|kind| {
        let (family, kind) = match kind {
            SocketKind::Tcp4 => (AddressFamily::INET, SocketType::STREAM),
            SocketKind::Tcp6 => (AddressFamily::INET6, SocketType::STREAM),
            SocketKind::Udp4 => (AddressFamily::INET, SocketType::DGRAM),
            SocketKind::Unix => (AddressFamily::UNIX, SocketType::STREAM),
        };
        rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
            .ok()
    });
    let sockets: Vec<_> = sockets.collect();
    client.send(&Reply::Sockets, &sockets.iter().map(AsFd::as_fd).collect::<Vec<_>>())
}

pub fn send_folder(client: &Channel, path: &Raw) -> io::Result<()> {
    client.send(&Reply::Opened, &[Folder::open("/")?.enter(inner(path))?.as_fd()])
}

/// By renaming, since a joined command may be reading the file.
pub fn plant(seed: &Seed) -> io::Result<()> {
    let (path, unfinished) = (inner(&seed.path), format!(".world-seed-{}", std::process::id()));
    let (parent, name) = (
        Folder::open("/")?.make_folders(path.parent().unwrap_or(path))?,
        path.file_name().unwrap_or_default(),
    );
    if seed.only_if_absent && parent.status(name)?.is_some() {
        return Ok(());
    }
    parent.remove(unfinished.as_ref())?;
    parent.create(unfinished.as_ref(), 0o600)?.write_all(seed.content.bytes())?;
    parent.rename(unfinished.as_ref(), &parent, name)
}

/// Goes through the overlay, since a layer must not be written from outside.
pub fn touch(paths: &[Raw]) -> Result<()> {
    let root = Folder::open("/").during(Step::Supervise)?;
    let now_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
    for path in paths {
        if let Ok(Some((parent, name))) = root.parent_of(inner(path)) {
            if_present(parent.set_mtime(name, now_ns)).during_for(Step::Supervise, path)?;
        }
    }
    Ok(())
}
