//! Reports the programs that a command starts and the addresses that it tries, as lines of JSON.
//!
//! It never waits for its reader: what does not fit is counted, and reported as a gap.

use std::{
    collections::BTreeMap,
    io::Write,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    sync::{Mutex, MutexGuard},
};

use rustix::net::{self, SendFlags};
use world_core::{Raw, locked};

use super::processes;
use crate::{Observation, Seen, sys};

const HELD_BYTES_MAX: usize = 4 << 20;
const BATCH_BYTES: usize = 32 << 10;
const ARGUMENTS_MAX: usize = 512;
const ARGUMENT_BYTES_MAX: usize = 16 << 10;
const UNREADABLE: &str = "a program made its memory unreadable, or passed a bad address";
const OVERFLOW: &str = "they came faster than they could be recorded";

pub struct Observer {
    sink: UnixStream,
    unsent: Mutex<Unsent>,
}

#[derive(Default)]
struct Unsent {
    lines: Vec<u8>,
    /// Counts, by signal and cause.
    lost: BTreeMap<(String, &'static str), u64>,
}

impl Observer {
    pub fn new(sink: OwnedFd) -> Self {
        Self { sink: sink.into(), unsent: Mutex::default() }
    }

    /// Looks at a held call, which may be of no interest.
    pub fn note_call(&self, call: &libc::seccomp_notif) {
        let (pid, [a, b, c, _, e, f]) = (call.pid, call.data.args);
        let (signal, seen) = match libc::c_long::from(call.data.nr) {
            libc::SYS_execve => ("processes", program_start(pid, libc::AT_FDCWD, a, b)),
            libc::SYS_execveat => ("processes", program_start(pid, a as i32, b, c)),
            libc::SYS_connect => ("connections", connection(pid, b, c as u32)),
            libc::SYS_sendto if e != 0 => ("connections", connection(pid, e, f as u32)),
            _ => return,
        };
        match seen {
            Some(seen) => self.note(seen),
            None => *self.unsent().lost.entry((signal.into(), UNREADABLE)).or_default() += 1,
        }
    }

    pub fn note(&self, seen: Seen) {
        let mut unsent = self.unsent();
        if unsent.lines.len() > BATCH_BYTES {
            self.send_some(&mut unsent);
        }
        if unsent.lines.len() > HELD_BYTES_MAX {
            *unsent.lost.entry((seen.signal().into(), OVERFLOW)).or_default() += 1;
        } else {
            unsent.push(seen);
        }
    }

    /// Sends as much as the reader has room for.
    pub fn flush(&self) {
        self.send_some(&mut self.unsent());
    }

    /// Sends the rest, and the gaps. Waiting is harmless once no process is left.
    pub fn finish(&self) {
        let mut unsent = self.unsent();
        for ((of, cause), count) in std::mem::take(&mut unsent.lost) {
            unsent.push(Seen::Gap { of, count, cause: cause.into() });
        }
        let _ = (&self.sink).write_all(&unsent.lines);
    }

    fn send_some(&self, unsent: &mut Unsent) {
        if !unsent.lines.is_empty() {
            let sent =
                net::send(&self.sink, &unsent.lines, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            unsent.lines.drain(..sent.unwrap_or(0));
        }
    }

    fn unsent(&self) -> MutexGuard<'_, Unsent> {
        locked(&self.unsent)
    }
}

impl Unsent {
    fn push(&mut self, seen: Seen) {
        let _ = serde_json::to_writer(&mut self.lines, &Observation::from(seen));
        self.lines.push(b'\n');
    }
}

fn program_start(pid: u32, folder: i32, path: u64, arguments: u64) -> Option<Seen> {
    let (path, _) = read_text(pid, path, libc::PATH_MAX as usize)?;
    let start = match folder {
        libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
        fd => format!("/proc/{pid}/fd/{fd}"),
    };
    // An empty path means the descriptor itself, which may be a file that exists only in memory.
    let (program, found) = match path.bytes() {
        b"" => (Raw::new(std::fs::read_link(&start).unwrap_or_default()), true),
        _ => {
            let is_own = ["/proc/self", "/proc/thread-self", "/dev/fd"]
                .iter()
                .any(|own| path.starts_with(own));
            let found = is_own || Path::new(&start).join(&path).exists();
            (path, found)
        }
    };
    let (argv, argv_cut) =
        if arguments == 0 || !found { Default::default() } else { read_arguments(pid, arguments)? };
    let parent = sys::parent_of(pid).or_else(|| Some(processes::read(&pid.to_string())?.parent));
    Some(Seen::Processes { pid, parent, program, argv, argv_cut, found })
}

fn read_arguments(pid: u32, list: u64) -> Option<(Vec<Raw>, bool)> {
    let mut pointers = [0; 8 * (ARGUMENTS_MAX + 1)];
    let read = sys::read_memory(pid, list, &mut pointers).ok()?;
    let (mut argv, mut room) = (Vec::new(), ARGUMENT_BYTES_MAX);
    for &pointer in pointers[..read].as_chunks().0 {
        match u64::from_ne_bytes(pointer) {
            0 => return Some((argv, false)),
            _ if argv.len() == ARGUMENTS_MAX => break,
            address => {
                let (word, is_whole) = read_text(pid, address, room)?;
                // Half of a secret would not be recognized, and so not masked.
                if !is_whole {
                    break;
                }
                room -= word.bytes().len();
                argv.push(word);
            }
        }
    }
    Some((argv, true))
}

/// A C string of at most `bytes_max`, and whether that was all of it.
fn read_text(pid: u32, address: u64, bytes_max: usize) -> Option<(Raw, bool)> {
    let (mut text, mut piece) = (Vec::new(), [0; 256]);
    while text.len() < bytes_max {
        let wanted = piece.len().min(bytes_max - text.len());
        let at = address.checked_add(text.len() as u64)?;
        let read = sys::read_memory(pid, at, &mut piece[..wanted]).ok().filter(|&read| read > 0)?;
        let end = memchr::memchr(0, &piece[..read]);
        text.extend(&piece[..end.unwrap_or(read)]);
        if end.is_some() {
            return Some((Raw::from_bytes(&text), true));
        }
    }
    Some((Raw::from_bytes(&text), false))
}

fn connection(pid: u32, address: u64, length: u32) -> Option<Seen> {
    let mut bytes = [0; size_of::<libc::sockaddr_storage>()];
    let wanted = bytes.len().min(length as usize);
    let read = sys::read_memory(pid, address, &mut bytes[..wanted]).ok()?;
    Some(Seen::Connections { pid, to: describe_address(&bytes[..read])? })
}

fn describe_address(bytes: &[u8]) -> Option<Raw> {
    let (family, rest) = bytes.split_first_chunk()?;
    let with_port =
        |ip| Some(SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?)).to_string());
    let text = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => with_port(Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?).into())?,
        libc::AF_INET6 => with_port(Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into())?,
        libc::AF_UNIX => {
            let name = match rest {
                [0, abstract_name @ ..] => [b"@", abstract_name].concat(),
                path => path.split(|&byte| byte == 0).next()?.to_vec(),
            };
            return Some(Raw::from_bytes(&[b"unix:", &name[..]].concat()));
        }
        libc::AF_NETLINK => "netlink".into(),
        family => format!("family {family}"),
    };
    Some(Raw::new(text))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn what_a_stalled_reader_misses_is_counted() {
        let (sink, mut reader) = UnixStream::pair().unwrap();
        let (observer, to) = (Observer::new(sink.into()), Raw::new("x".repeat(1000)));
        (0..10_000).for_each(|pid| observer.note(Seen::Connections { pid, to: to.clone() }));
        std::thread::spawn(move || observer.finish());
        let mut text = String::new();
        reader.read_to_string(&mut text).unwrap();
        let last: Observation = serde_json::from_str(text.lines().last().unwrap()).unwrap();
        let count = 10_000 - (text.lines().count() as u64 - 1);
        assert_eq!(
            last.seen,
            Seen::Gap { of: "connections".into(), count, cause: OVERFLOW.into() }
        );
    }

    #[test]
    fn no_address_is_too_short_or_odd_to_read() {
        let v6 = [&10u16.to_ne_bytes()[..], &[1, 187, 0, 0, 0, 0], &Ipv6Addr::LOCALHOST.octets()]
            .concat();
        assert_eq!(describe_address(&v6), Some(Raw::new("[::1]:443")));
        (0..v6.len()).for_each(|length| assert_eq!(describe_address(&v6[..length]), None));
        let unix = |name: &[u8]| describe_address(&[&1u16.to_ne_bytes(), name].concat()).unwrap();
        assert_eq!([unix(b"\0bus"), unix(b"/s\0junk")], ["unix:@bus", "unix:/s"].map(Raw::new));
    }
}
