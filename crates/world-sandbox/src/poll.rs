//! Waiting for descriptors. One that is closed counts as ready, and a signal or a timeout gives none.

use std::{os::fd::BorrowedFd, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec};

/// Which are ready for what is asked of them.
pub fn ready<const N: usize>(
    fds: [(BorrowedFd, PollFlags); N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut polled = fds.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags));
    wait(&mut polled, timeout);
    polled.map(|fd| !fd.revents().is_empty())
}

pub fn readable<const N: usize>(fds: [BorrowedFd; N], timeout: Option<Duration>) -> [bool; N] {
    ready(fds.map(|fd| (fd, PollFlags::IN)), timeout)
}

/// Like [`readable`], for any number.
pub fn readable_among<'a>(
    fds: impl IntoIterator<Item = BorrowedFd<'a>>,
    timeout: Option<Duration>,
) -> Vec<bool> {
    let mut polled =
        Vec::from_iter(fds.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    wait(&mut polled, timeout);
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}

fn wait(polled: &mut [PollFd], timeout: Option<Duration>) {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = rustix::event::poll(polled, timeout.as_ref());
}
