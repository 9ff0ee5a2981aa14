//! The system calls that have no safe wrapper. All of World's `unsafe` is in this file.
#![expect(unsafe_code, reason = "each block states why it is sound")]

use std::{
    io,
    mem::{size_of, zeroed},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    ptr,
    sync::atomic::{AtomicI32, Ordering},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags},
    io::Errno,
    net::{AddressFamily, SocketType},
    pipe::PipeFlags,
    process::{Pid, Signal},
};

fn checked(status: impl Into<i64>) -> io::Result<i64> {
    match status.into() {
        ..0 => Err(io::Error::last_os_error()),
        status => Ok(status),
    }
}

/// Forks into new namespaces. `None` is the child. The caller must have only one thread.
pub fn fork_into(namespaces: libc::c_int) -> io::Result<Option<Pid>> {
    // SAFETY: With a null stack and no `CLONE_VM` this is `fork`: the child has its own memory. Only the
    // single-threaded launcher calls it, so the child inherits no lock that another thread holds.
    let pid = unsafe { libc::syscall(libc::SYS_clone, namespaces | libc::SIGCHLD, 0, 0, 0, 0) };
    Ok(Pid::from_raw(checked(pid)? as i32))
}

/// `None` is the child. The caller must have only one thread.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: Init has joined its threads before it serves, and a keeper starts its own only after its one fork.
    Ok(Pid::from_raw(checked(unsafe { libc::fork() })? as i32))
}

/// Ends a forked child without running what its parent registered for exit.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Closes every descriptor but the standard three. Nothing may own one yet.
pub fn close_inherited() -> io::Result<()> {
    // SAFETY: The launcher calls this first of all, so no `OwnedFd` is left dangling.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// Undoes what a shell did for a background job, or `nohup`. SIGPIPE stays ignored, as Rust wants it.
pub fn heed_signals() {
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP, libc::SIGTERM, libc::SIGCHLD] {
        // SAFETY: The default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

pub const MOUNT_READ_ONLY: u64 =
    libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;

/// Sets attributes on a mount and all beneath it, and maps its owners through `user_namespace`.
pub fn set_mount_attributes(
    mount: impl AsFd,
    set: u64,
    user_namespace: Option<BorrowedFd>,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: set | user_namespace.map_or(0, |_| libc::MOUNT_ATTR_IDMAP),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: user_namespace.map_or(0, |fd| fd.as_raw_fd() as u64),
    };
    let (fd, flags) = (mount.as_fd().as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    // SAFETY: The path is a C string, and the kernel reads just the given size of `attributes`.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            flags,
            &raw const attributes,
            size_of::<libc::mount_attr>(),
        )
    };
    checked(status).map(drop)
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: `ifreq` is plain data, for which zeros are valid.
    let mut request: libc::ifreq = unsafe { zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: This request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
        .map(drop)
}

pub fn landlock_abi() -> io::Result<u32> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: When asked for the version, the kernel reads no memory.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, ASK_VERSION)
    };
    Ok(checked(abi)? as u32)
}

/// Sends a signal to every other process of this pid namespace.
pub fn signal_all(signal: Signal) {
    // SAFETY: No memory is passed.
    unsafe { libc::kill(-1, signal.as_raw()) };
}

/// User time, system time and peak memory in bytes, of the children that have been waited for.
pub fn children_usage() -> (Duration, Duration, u64) {
    // SAFETY: `rusage` is plain data, and the kernel writes exactly one.
    let usage = unsafe {
        let mut usage: libc::rusage = zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (duration(usage.ru_utime), duration(usage.ru_stime), usage.ru_maxrss as u64 * 1024)
}

/// Reads another process's memory up to the end of `buffer` or of what is mapped.
pub fn read_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` is exactly `buffer`; `remote` is checked by the kernel, in the other process.
    let read =
        unsafe { libc::process_vm_readv(pid as i32, &raw const local, 1, &raw const remote, 1, 0) };
    match checked(read as i64) {
        // Docker's own filter refuses the call, and not the file.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            std::fs::File::open(format!("/proc/{pid}/mem"))?.read_at(buffer, address)
        }
        read => Ok(read? as usize),
    }
}

/// A process's parent, without the cost of `/proc`. It needs Linux 6.13, and the id of a main thread.
pub fn parent_of(pid: u32) -> Option<u32> {
    let pid = rustix::process::Pid::from_raw(pid as i32)?;
    let process = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()?;
    // SAFETY: `pidfd_info` is plain data, and the request fills no more than its size.
    unsafe {
        let mut info: libc::pidfd_info = zeroed();
        (libc::ioctl(process.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) == 0)
            .then_some(info.ppid)
    }
}

/// Filters this process's system calls, and returns the listener for those that it holds up.
pub fn install_filter(program: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Once a held call is being carried out for its caller, a signal must not restart it.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: The kernel only reads `program`, which describes a live slice.
    let fd = checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: The call returned a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// The supervising end of a seccomp filter.
pub struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: The argument is a plain number. Kernels before 6.6 refuse it, and are merely slower.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// The next held call, or `None` once no filtered process is left.
    pub fn next(&self) -> Option<libc::seccomp_notif> {
        loop {
            let mut ready = [PollFd::new(&self.0, PollFlags::IN)];
            let _ = rustix::event::poll(&mut ready, None);
            if ready[0].revents().contains(PollFlags::HUP) {
                return None;
            } else if !ready[0].revents().contains(PollFlags::IN) {
                // A signal came. On older kernels, to receive now would be to wait even once no process is left.
                continue;
            }
            // SAFETY: `seccomp_notif` is plain data, which the kernel wants zeroed and then fills.
            unsafe {
                let mut call: libc::seccomp_notif = zeroed();
                if libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call)
                    == 0
                {
                    return Some(call);
                }
            }
        }
    }

    /// Gives the call its result, or with `None` lets the kernel carry it out.
    pub fn answer(&self, id: u64, result: Option<Result<(), Errno>>) {
        let response = libc::seccomp_notif_resp {
            id,
            val: 0,
            error: result.and_then(Result::err).map_or(0, |errno| -errno.raw_os_error()),
            flags: result.map_or(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32, |_| 0),
        };
        // SAFETY: This request reads one response. It fails only if the caller has died.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response)
        };
    }
}

static SIGNAL_WRITER: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note_signal(signal: libc::c_int) {
    let byte = signal as u8;
    // SAFETY: `write` is async-signal-safe and reads one live byte; `errno` is this thread's own.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(SIGNAL_WRITER.load(Ordering::Relaxed), (&raw const byte).cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// Turns signals into bytes on a pipe, until dropped. A process has one at a time.
pub struct Signals {
    reader: OwnedFd,
    writer: OwnedFd,
    previous: Vec<(Signal, libc::sigaction)>,
}

impl Signals {
    /// A signal that is ignored, as under `nohup`, stays ignored.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        SIGNAL_WRITER.store(writer.as_raw_fd(), Ordering::Relaxed);
        let mut previous = Vec::new();
        for &signal in signals {
            // SAFETY: `sigaction` is plain data, and `note_signal` is async-signal-safe.
            unsafe {
                let (mut action, mut old): (libc::sigaction, libc::sigaction) = zeroed();
                action.sa_sigaction = note_signal as *const () as usize;
                action.sa_flags = libc::SA_RESTART;
                libc::sigaction(signal.as_raw(), ptr::null(), &raw mut old);
                if old.sa_sigaction != libc::SIG_IGN || signal == Signal::CHILD {
                    libc::sigaction(signal.as_raw(), &raw const action, ptr::null_mut());
                    previous.push((signal, old));
                }
            }
        }
        Ok(Self { reader, writer, previous })
    }

    pub fn next(&self) -> Option<Signal> {
        let mut byte = [0];
        rustix::io::read(&self.reader, &mut byte)
            .ok()
            .and_then(|_| Signal::from_named_raw(byte[0].into()))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.previous {
            // SAFETY: This puts back what the kernel gave us.
            unsafe { libc::sigaction(signal.as_raw(), action, ptr::null_mut()) };
        }
        let _ = SIGNAL_WRITER.compare_exchange(
            self.writer.as_raw_fd(),
            -1,
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }
}
