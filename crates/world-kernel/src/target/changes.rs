//! The files that a run changed, with their digests, at a cost that follows what was written.
//! Their content is not stored: a target is disposable, and may have filled its disk.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};
use world_sandbox::files::{DEPTH_MAX, FileType, Folder, Status, layer};
use world_store::{Class, Kind, Node, Store, Tree, TreeReader};

use super::{
    Gap,
    walk::{Found, walk_except},
};
use crate::{Result, nodes};

const ENTRIES_MAX: usize = 200_000;
const HASHED_BYTES_MAX: u64 = 2 << 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileState {
    /// `file`, `link` or `special`.
    pub kind: String,
    pub mode: u16,
    pub size: u64,
    /// Of the content, or of where a link points.
    pub digest: Option<Digest>,
}

#[derive(Serialize)]
pub struct Changed {
    /// Relative within the target's own folder, and absolute elsewhere.
    pub path: Raw,
    /// `added`, `modified` or `deleted`; or `written`, where what was there before is the host's and unknown.
    pub kind: &'static str,
    pub before: Option<FileState>,
    pub after: Option<FileState>,
}

/// Collects the changes in each place that a run could write.
pub struct Scan<'a> {
    /// What lies at one is another place's, or the host's.
    mount_points: Vec<&'a Path>,
    pub changed: Vec<Changed>,
    entries: usize,
    hashed_bytes: u64,
    /// How often each thing went wrong.
    missed: BTreeMap<String, u64>,
}

#[derive(Default)]
struct Written {
    files: BTreeMap<PathBuf, FileState>,
    /// Paths at and beneath which nothing of the lower layers shows.
    covered: Vec<PathBuf>,
}

impl From<&Node> for FileState {
    fn from(node: &Node) -> Self {
        let kind = if node.kind == Kind::Link { "link" } else { "file" };
        Self { kind: kind.into(), mode: node.mode, size: node.size, digest: Some(node.digest) }
    }
}

impl FileState {
    pub(super) fn without_digest(status: &Status) -> Self {
        let kind = match status.kind {
            FileType::RegularFile => "file",
            FileType::Symlink => "link",
            _ => "special",
        };
        Self {
            kind: kind.into(),
            mode: status.mode,
            size: status.size.min(world_core::canonical::INTEGER_MAX),
            digest: None,
        }
    }
}

impl<'a> Scan<'a> {
    pub fn new(mount_points: Vec<&'a Path>) -> Self {
        Self {
            mount_points,
            changed: Vec::new(),
            entries: 0,
            hashed_bytes: 0,
            missed: BTreeMap::new(),
        }
    }

    /// The target's own folder, against the inputs that lie beneath it and the files that were pushed.
    pub fn own(
        &mut self,
        store: &Store,
        upper: (&Folder, &Path),
        inputs: Digest,
        pushed: BTreeMap<Raw, FileState>,
    ) -> Result<()> {
        let (Written { files, covered }, reader) =
            (self.read("".as_ref(), upper, true), TreeReader::new(store, inputs));
        let mut before = BTreeMap::new();
        for path in covered.iter().chain(files.keys()) {
            match reader.node(path)? {
                Some(node) if node.is_folder() => {
                    let inner = store.compare(Tree::empty_digest(), node.digest, |_| true)?;
                    let inner = inner.iter().filter_map(|it| {
                        Some((path.join(&it.path), it.after.filter(|node| !node.is_folder())?))
                    });
                    before.extend(inner.map(|(path, node)| (path, FileState::from(&node))));
                }
                node => before.extend(node.map(|node| (path.clone(), FileState::from(&node)))),
            }
        }
        before.extend(pushed.into_iter().map(|(path, state)| (path.to_path_buf(), state)));
        for (path, after) in files {
            let before = before.remove(&path);
            if before.as_ref() != Some(&after) {
                let kind = if before.is_some() { "modified" } else { "added" };
                self.changed.push(Changed {
                    path: Raw::new(path),
                    kind,
                    before,
                    after: Some(after),
                });
            }
        }
        // What was not looked at must not pass for deleted.
        if self.entries <= ENTRIES_MAX {
            let deleted = |(path, before)| Changed {
                path: Raw::new(path),
                kind: "deleted",
                before: Some(before),
                after: None,
            };
            self.changed.extend(before.into_iter().map(deleted));
        }
        Ok(())
    }

    /// A place that started empty, or an overlay on one of the host's.
    pub fn other(&mut self, at: &Path, written_in: (&Folder, &Path), is_overlay: bool) {
        let Written { files, covered } = self.read(at, written_in, is_overlay);
        let kind = if is_overlay { "written" } else { "added" };
        let deleted = covered.into_iter().map(|path| (path, "deleted", None));
        for (path, kind, after) in
            files.into_iter().map(|(path, state)| (path, kind, Some(state))).chain(deleted)
        {
            self.changed.push(Changed { path: Raw::new(at.join(path)), kind, before: None, after });
        }
    }

    pub fn gaps(&self) -> impl Iterator<Item = Gap> {
        self.missed
            .iter()
            .map(|(cause, count)| Gap { count: Some(*count), ..Gap::new("files", cause, None) })
    }

    fn read(&mut self, at: &Path, (root, top): (&Folder, &Path), is_overlay: bool) -> Written {
        let mut written = Written::default();
        let inner = self.mount_points.iter().filter_map(|point| point.strip_prefix(at).ok());
        let except: Vec<_> = inner.map(|point| top.join(point)).collect();
        let walked = walk_except(root, top, &except, &mut |found| {
            let path = found.path.trim_prefix(top).to_owned();
            self.entries += 1;
            if self.entries > ENTRIES_MAX {
                return Ok(
                    self.miss(format!("more than {ENTRIES_MAX} files and folders were written"))
                );
            } else if is_overlay && layer::is_whiteout(&found.status) {
                written.covered.push(path);
            } else if !found.status.is_folder() {
                written.files.insert(path, self.state_of(found));
            } else if found.path.iter().count() >= DEPTH_MAX {
                return Ok(self.miss(format!("folders nest more than {DEPTH_MAX} deep")));
            } else if is_overlay {
                let is_opaque = || layer::is_opaque(&found.parent.folder(found.name)?);
                written.covered.extend(
                    found
                        .parent
                        .while_readable(found.name, &found.status, is_opaque)?
                        .then_some(path),
                );
            }
            Ok(true)
        });
        match walked {
            Ok(true) => {}
            Ok(false) => drop(self.miss("the layers are gone".into())),
            Err(error) => drop(self.miss(error.to_string())),
        }
        written
    }

    fn state_of(&mut self, Found { parent, name, status, .. }: &Found) -> FileState {
        let is_special = !matches!(status.kind, FileType::RegularFile | FileType::Symlink);
        let outline = nodes::outline(status, Class::Source)
            .ok()
            .filter(|_| status.size <= HASHED_BYTES_MAX - self.hashed_bytes);
        match outline.map(|outline| nodes::read(parent, name, status, outline, None)) {
            Some(Ok(node)) => {
                self.hashed_bytes = HASHED_BYTES_MAX.min(self.hashed_bytes + node.size);
                return FileState::from(&node);
            }
            Some(Err(_)) => drop(self.miss("a file could not be read, and has no digest".into())),
            None if is_special => {}
            None => drop(
                self.miss(format!("past {} GiB, files have no digest", HASHED_BYTES_MAX >> 30)),
            ),
        }
        FileState::without_digest(status)
    }

    /// Always false, for a walk that is to go no deeper.
    fn miss(&mut self, cause: String) -> bool {
        *self.missed.entry(cause).or_default() += 1;
        false
    }
}
