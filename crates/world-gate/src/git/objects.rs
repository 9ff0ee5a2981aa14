//! Reads a repository's objects, and checks each against its id. Nothing passes through the working
//! folder, so no attribute, filter, replacement or setting can change a byte.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    path::Path,
    process::{Child, ChildStdin, ChildStdout, Stdio},
};

use sha1::{Digest as _, Sha1};
use world_core::{Hasher, Raw};

use super::{Git, damaged, is_id, not_started};
use crate::Result;

/// Twice so many requests fit into the smallest pipe, so they can be sent before an answer is read.
const BATCH: usize = 30;
pub const OBJECT_BYTES_MAX: u64 = 256 << 20;

#[derive(Clone, Debug)]
pub struct Commit {
    pub id: String,
    pub tree: String,
    pub parents: Vec<String>,
    pub message: String,
}

/// A running `git cat-file --batch`.
pub struct Objects {
    child: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    /// For each depth, the last tree in which a file was looked up, with its entries by name.
    looked_into: HashMap<usize, (String, HashMap<Raw, Entry>)>,
}

impl Objects {
    pub fn of(git: &Git) -> Result<Self> {
        let mut command = git.command(&["cat-file", "--batch"])?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(not_started)?;
        let (requests, answers) =
            child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Self {
            child,
            requests,
            answers: BufReader::with_capacity(64 << 10, answers),
            looked_into: HashMap::new(),
        })
    }

    pub fn commit(&mut self, id: &str) -> Result<Commit> {
        let text = String::from_utf8_lossy_owned(self.whole(id, "commit")?);
        let tree = text.lines().next().and_then(|line| line.strip_prefix("tree "));
        let tree = tree.filter(|tree| is_id(tree)).ok_or_else(|| damaged(id, "names no tree"))?;
        let parents = text.lines().skip(1).map_while(|line| line.strip_prefix("parent "));
        let parents = parents.map(String::from).collect();
        let message = text.split_once("\n\n").map_or_default(|(_, message)| message);
        Ok(Commit { id: id.into(), tree: tree.into(), parents, message: message.into() })
    }

    /// A file of a commit, or the target of a link. `None` if there is neither.
    pub fn file(&mut self, commit: &str, path: &Path, bytes_max: u64) -> Result<Option<Vec<u8>>> {
        let mut entry =
            Entry { mode: Mode::Folder, name: Raw::default(), id: self.commit(commit)?.tree };
        for (depth, name) in path.iter().filter(|name| *name != ".").enumerate() {
            if entry.mode != Mode::Folder {
                return Ok(None);
            }
            if self.looked_into.get(&depth).is_none_or(|(id, _)| *id != entry.id) {
                let inner = entries(&entry.id, &self.whole(&entry.id, "tree")?)?.into_iter();
                // Of two with one name, the first counts.
                let by_name = inner.rev().map(|it| (it.name.clone(), it)).collect();
                self.looked_into.insert(depth, (entry.id, by_name));
            }
            let Some(found) = self.looked_into[&depth].1.get(&Raw::new(name)) else {
                return Ok(None);
            };
            entry = found.clone();
        }
        if matches!(entry.mode, Mode::Folder | Mode::Submodule) {
            return Ok(None);
        }
        self.bounded(&entry.id, "blob", bytes_max).map(Some)
    }

    pub fn whole(&mut self, id: &str, kind: &str) -> Result<Vec<u8>> {
        self.bounded(id, kind, OBJECT_BYTES_MAX)
    }

    pub fn bounded(&mut self, id: &str, kind: &str, bytes_max: u64) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        self.each(&[id], kind, |_, bytes, from| match bytes > bytes_max {
            true => {
                Err(damaged(id, &format!("is larger than {}", world_core::size::format(bytes_max))))
            }
            false => Ok(from.read_to_end(&mut content).map(drop)?),
        })?;
        Ok(content)
    }

    /// Gives `visit` the position, size and content of each object. After an error, what it got must be thrown away.
    pub fn each(
        &mut self,
        ids: &[&str],
        kind: &str,
        mut visit: impl FnMut(usize, u64, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let mut batches = ids.chunks(BATCH).map(|batch| batch.join("\n") + "\n");
        let mut header = String::new();
        for (position, id) in ids.iter().enumerate() {
            if position % BATCH == 0 {
                // One batch ahead, so that git never waits to be asked.
                for batch in batches.by_ref().take(if position == 0 { 2 } else { 1 }) {
                    self.requests.write_all(batch.as_bytes())?;
                }
            }
            header.clear();
            self.answers.read_line(&mut header)?;
            let bytes = header
                .strip_prefix(&format!("{id} {kind} "))
                .and_then(|it| it.trim_end().parse().ok());
            let bytes =
                bytes.ok_or_else(|| damaged(id, &format!("is missing, or is no {kind}")))?;
            let mut content =
                Hashed::new(id.len() == 40, (kind, bytes), (&mut self.answers).take(bytes));
            visit(position, bytes, &mut content)?;
            if hex::encode(content.id()) != *id {
                return Err(damaged(id, "does not match its id"));
            }
            self.answers.read_exact(&mut [0])?;
        }
        Ok(())
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    File,
    Executable,
    Link,
    Folder,
    Submodule,
}

impl Mode {
    pub(super) fn parse(octal: &str) -> Option<Self> {
        Some(match u32::from_str_radix(octal, 8).ok()? {
            0o040000 => Self::Folder,
            0o120000 => Self::Link,
            0o160000 => Self::Submodule,
            mode if mode & 0o170100 == 0o100100 => Self::Executable,
            mode if mode & 0o170000 == 0o100000 => Self::File,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub struct Entry {
    pub mode: Mode,
    pub name: Raw,
    pub id: String,
}

/// Those of a tree. A name that could lead out of its folder, or pass for git's own, is refused.
pub fn entries(id: &str, mut tree: &[u8]) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    while !tree.is_empty() {
        let entry = next_entry(&mut tree, id.len() / 2);
        all.push(entry.ok_or_else(|| damaged(id, "holds an entry that git would refuse"))?);
    }
    Ok(all)
}

fn next_entry(tree: &mut &[u8], hash_bytes: usize) -> Option<Entry> {
    let mut until = |end| {
        let part = tree.split_off(..=tree.iter().position(|&byte| byte == end)?)?;
        part.split_last().map(|(_, part)| part)
    };
    let mode = Mode::parse(str::from_utf8(until(b' ')?).ok()?)?;
    let (name, id) = (until(0)?, hex::encode(tree.split_off(..hash_bytes)?));
    is_plain_name(name).then(|| Entry { mode, name: Raw::from_bytes(name), id })
}

pub fn is_plain_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..")
        && !name.contains(&b'/')
        && !name.eq_ignore_ascii_case(b".git")
}

/// A repository names its objects by SHA-1 or by SHA-256.
struct Hashed<R> {
    from: R,
    sha1: Option<Sha1>,
    sha256: Hasher,
}

impl<R> Hashed<R> {
    fn new(is_sha1: bool, (kind, bytes): (&str, u64), from: R) -> Self {
        let mut hashed = Self { from, sha1: is_sha1.then(Sha1::new), sha256: Hasher::default() };
        hashed.update(format!("{kind} {bytes}\0").as_bytes());
        hashed
    }

    fn update(&mut self, bytes: &[u8]) {
        match &mut self.sha1 {
            Some(sha1) => sha1.update(bytes),
            None => drop(self.sha256.update(bytes)),
        }
    }

    fn id(self) -> Vec<u8> {
        self.sha1.map_or_else(|| self.sha256.finish().0.into(), |sha1| sha1.finalize().to_vec())
    }
}

pub fn empty_tree(is_sha1: bool) -> String {
    hex::encode(Hashed::new(is_sha1, ("tree", 0), ()).id())
}

/// In a repository of SHA-1.
pub fn object_id(kind: &str, content: &[u8]) -> Vec<u8> {
    let mut hashed = Hashed::new(true, (kind, content.len() as u64), ());
    hashed.update(content);
    hashed.id()
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.from.read(buffer).inspect(|&length| self.update(&buffer[..length]))
    }
}
