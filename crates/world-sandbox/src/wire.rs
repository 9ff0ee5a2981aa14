//! The messages between a caller and its sandbox: length-framed JSON, with descriptors attached.

use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::{
    io::retry_on_intr,
    net::{
        self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use world_core::Raw;

use crate::{Enforced, Error, Job, Layout, Outcome};

pub const FDS_MAX: usize = 8;
const FRAME_BYTES_MAX: usize = 256 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With the lock, the door and perhaps one to close. Under root, a `Lend` follows for each of the layout's roots.
    Build(Layout),
    /// With a detached, idmapped mount.
    Lend,
    /// Asks for proof that a keeper has taken this connection.
    Join,
    /// Asks for unbound sockets in the sandbox's network, one for each of at most [`FDS_MAX`] kinds.
    Sockets(Vec<SocketKind>),
    /// Asks for a folder as the sandbox sees it.
    Open(Raw),
    /// Makes this connection's keeper the holder. All later requests are [`Minding`].
    Hold,
    /// Has a process made and confined. With the cgroup's member file, the host watch and the
    /// observer's socket, as far as the order says.
    Ready(Box<Order>),
    /// Has that process become a command.
    Start {
        job: Box<Job>,
        time_ms: u64,
    },
    Cancel {
        signal: i32,
    },
    /// The answer to [`Reply::HostChanged`].
    Touch(Vec<Raw>),
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub enforced: Enforced,
    /// Whether the disk limit was asked for, and so is on the sandbox's size and not on free space.
    pub sized_disk: bool,
    pub wiring: Wiring,
    pub with_cgroup: bool,
    pub with_watch: bool,
    /// Whether it is observed, and its limits are on the whole sandbox.
    pub with_observer: bool,
}

/// Each is answered with a survey.
#[derive(Serialize, Deserialize)]
pub enum Minding {
    Survey,
    Freeze,
    EndCommands,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum SocketKind {
    Tcp4,
    Tcp6,
    Udp4,
    Unix,
}

/// How the command's standard streams are connected.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Wiring {
    /// Rows and columns, for a terminal on input and output.
    pub terminal: Option<(u16, u16)>,
    /// Errors go where output goes, which keeps their order.
    pub merged: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// With the user namespace.
    Launched,
    Joined,
    Sockets,
    Opened,
    /// With a socket that the holder made.
    Held,
    /// With the output, then the errors unless merged, then both ends of the input pipe unless a terminal.
    Started,
    /// A program is about to start, and the host watch has events.
    HostChanged,
    Finished(Outcome),
    Failed(Error),
}

pub struct Channel(pub UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(a, b)| (Self(a), Self(b)))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> io::Result<()> {
        let body = serde_json::to_vec(message)?;
        let frame = [&(body.len() as u32).to_be_bytes()[..], &body].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FDS_MAX))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(fds.is_empty() || control.push(SendAncillaryMessage::ScmRights(fds)));
        let sent = retry_on_intr(|| {
            net::sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })?;
        (&self.0).write_all(&frame[sent..])
    }

    /// A closed peer is an error.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Fds)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FDS_MAX))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read = retry_on_intr(|| {
            net::recvmsg(
                &self.0,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        if read.bytes == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the other side ended unexpectedly",
            ));
        }
        (&self.0).read_exact(&mut length[read.bytes..])?;
        let length = u32::from_be_bytes(length) as usize;
        if length > FRAME_BYTES_MAX {
            return Err(unexpected());
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((serde_json::from_slice(&body)?, Fds(fds.into_iter())))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct Fds(pub std::vec::IntoIter<OwnedFd>);

impl Fds {
    pub fn take(&mut self) -> io::Result<OwnedFd> {
        self.0.next().ok_or_else(unexpected)
    }

    pub fn take_if(&mut self, present: bool) -> io::Result<Option<OwnedFd>> {
        present.then(|| self.take()).transpose()
    }
}

pub fn unexpected() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "an unexpected message, perhaps from another version of World",
    )
}
