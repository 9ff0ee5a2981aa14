//! MCP on this process's standard streams.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{fs::FileTypeExt, net::UnixStream},
    },
    sync::Arc,
};

use rmcp::{service::serve_directly, transport::async_rw::AsyncRwTransport};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe,
    signal::unix::{SignalKind, signal},
};
use world_kernel::Door;

use crate::mcp::Mcp;

/// Serves until the client closes its end, or a signal asks to stop. The caller then closes the door.
pub fn serve_mcp_on_stdio(door: Arc<dyn Door>, agent: String) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        let input: Box<dyn AsyncRead + Send + Unpin> = match kind_of(io::stdin().as_fd())? {
            Kind::Pipe(file) => Box::new(pipe::Receiver::from_file(file)?),
            Kind::Socket(socket) => Box::new(socket),
            Kind::Other => Box::new(tokio::io::stdin()),
        };
        let output: Box<dyn AsyncWrite + Send + Unpin> = match kind_of(io::stdout().as_fd())? {
            Kind::Pipe(file) => Box::new(pipe::Sender::from_file(file)?),
            Kind::Socket(socket) => Box::new(socket),
            Kind::Other => Box::new(tokio::io::stdout()),
        };
        let transport = AsyncRwTransport::new_server(input, output)
            .with_max_line_length(crate::front::BODY_BYTES_MAX);
        // Serving with no handshake first lets each request choose its era.
        let service = serve_directly(Mcp::new(door, agent), transport, None);
        let (mut terminated, mut interrupted) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            ended = service.waiting() => ended.map(drop).map_err(io::Error::other),
            _ = terminated.recv() => Ok(()),
            _ = interrupted.recv() => Ok(()),
        }
    });
    runtime.shutdown_background();
    served
}

/// Tokio's own standard streams go through another thread, which would take longer than a call does.
enum Kind {
    Pipe(File),
    Socket(tokio::net::UnixStream),
    Other,
}

fn kind_of(stream: BorrowedFd) -> io::Result<Kind> {
    let file = File::from(stream.try_clone_to_owned()?);
    let kind = file.metadata()?.file_type();
    if !kind.is_socket() {
        return Ok(if kind.is_fifo() { Kind::Pipe(file) } else { Kind::Other });
    }
    let socket = UnixStream::from(std::os::fd::OwnedFd::from(file));
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket).map(Kind::Socket)
}
