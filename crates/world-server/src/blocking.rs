//! The kernel blocks, so it runs on other threads. Here is how many, and how it learns that a client is gone.

use std::{
    io::{self, Write},
    mem::DropGuard,
    sync::LazyLock,
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    http::header,
    response::{IntoResponse, Response},
};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use world_kernel::Cancel;

use crate::failure::{Class, Failure};

/// Further ones are told to come back.
pub const CALLS_MAX: usize = 512;
pub const STREAMS_MAX: usize = 256;
pub const CHUNK_BYTES: usize = 256 << 10;
/// So many items wait for a slow reader, and then its thread does.
const BUFFERED: usize = 8;
/// How often a stream that has caught up looks again.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

static CALLS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(CALLS_MAX));
static STREAMS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(STREAMS_MAX));

pub type Stream<T> = ReceiverStream<Result<T, Failure>>;

pub struct Sink<T>(mpsc::Sender<Result<T, Failure>>);

/// `work` is cancelled if this future is dropped, or once the time is up.
pub async fn run<T: Send + 'static>(
    within: Option<Duration>,
    work: impl FnOnce(&Cancel) -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    let turn = CALLS
        .try_acquire()
        .map_err(|_| Class::Unavailable.because(format!("{CALLS_MAX} requests are under way")))?;
    let guard = DropGuard::new(Cancel::within(within), |cancel| cancel.cancel());
    let cancel = Cancel::clone(&guard);
    let done = tokio::task::spawn_blocking(move || (work(&cancel), drop(turn)).0).await;
    done.map_err(|error| Class::Internal.because(error))?
}

/// A failure before the first item is the request's own, and one after it ends the stream.
pub async fn stream<T: Send + 'static>(
    work: impl FnOnce(&Sink<T>) -> Result<(), Failure> + Send + 'static,
) -> Result<impl tokio_stream::Stream<Item = Result<T, Failure>> + Send + 'static, Failure> {
    let turn = STREAMS
        .try_acquire()
        .map_err(|_| Class::Unavailable.because(format!("{STREAMS_MAX} streams are open")))?;
    let (sender, mut items) = mpsc::channel(BUFFERED);
    tokio::task::spawn_blocking(move || {
        let sink = Sink(sender);
        if let Err(failure) = work(&sink) {
            let _ = sink.0.blocking_send(Err(failure));
        }
        drop(turn);
    });
    let first = items.recv().await.transpose()?;
    Ok(tokio_stream::iter(first.map(Ok)).chain(Stream::new(items)))
}

/// A failure after the first byte breaks the connection, so that a part cannot pass for the whole.
pub async fn download(
    media_type: &'static str,
    work: impl FnOnce(&Sink<Bytes>) -> Result<(), Failure> + Send + 'static,
) -> Result<Response, Failure> {
    let chunks = stream(work).await?.map(|chunk| chunk.map_err(|it| io::Error::other(it.message)));
    Ok(([(header::CONTENT_TYPE, media_type)], Body::from_stream(chunks)).into_response())
}

impl<T> Sink<T> {
    /// Returns whether the reader is still there.
    pub fn send(&self, item: T) -> bool {
        self.0.blocking_send(Ok(item)).is_ok()
    }

    /// Waits, and returns whether the reader is still there.
    pub fn pause(&self, wait: Option<Duration>) -> bool {
        let closed =
            async { tokio::time::timeout(wait.unwrap_or(POLL_INTERVAL), self.0.closed()).await };
        tokio::runtime::Handle::current().block_on(closed).is_err()
    }

    /// Is set once the reader is gone.
    pub fn cancel(&self, within: Option<Duration>) -> (Cancel, impl Drop + use<T>)
    where
        T: Send + 'static,
    {
        let (cancel, sender) = (Cancel::within(within), self.0.clone());
        let set = cancel.clone();
        let watch = tokio::spawn(async move { (sender.closed().await, set.cancel()).1 });
        (cancel, DropGuard::new(watch, |watch| watch.abort()))
    }
}

impl<T: From<Vec<u8>>> Write for &Sink<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if self.send(taken.to_vec().into()) {
            Ok(taken.len())
        } else {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
