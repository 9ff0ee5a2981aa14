//! Brings the index up to date with the host's names, times and ignore rules. It reads no source file.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use rayon::prelude::*;
use world_core::{Raw, locked};
use world_sandbox::files::{Folder, Status, if_present};
use world_store::{Class, Kind, Node, Tree};

use super::index::{Entry, Stamp};
use crate::{
    Error, Result,
    error::At,
    git::Repository,
    nodes::{outline, read_start},
    project::{CLOCK_TICK_NS, now_ns},
    rules::{Excludes, IGNORE_BYTES_MAX, IGNORE_FILE, Rules},
    secrets::{Hidden, is_secret},
};

const ENTRIES_MAX: usize = 2_000_000;
const LIVE_FOLDERS_MAX: usize = 500;
/// An ignored folder with more than either of these is not frozen.
const SMALL_ENTRIES_MAX: i64 = 500;
const SMALL_BYTES_MAX: i64 = 8 << 20;

#[derive(Default)]
pub struct Found {
    pub live: Vec<Raw>,
    pub excludes: Excludes,
    pub secret_files: Vec<Raw>,
    pub left_out: Vec<(Raw, &'static str)>,
}

pub fn scan(
    folder: &Folder,
    absolute: &Path,
    status: &Status,
    root: &mut Entry,
    global_excludes: &[u8],
    hidden: &Hidden,
) -> Result<Found> {
    let scan = Scan {
        absolute,
        global_excludes,
        hidden,
        started_ns: now_ns(),
        entries: AtomicUsize::new(0),
        found: Mutex::default(),
    };
    let scope = Scope {
        path: PathBuf::new(),
        depth: 0,
        class: root.node.class,
        rules: Rules::default(),
        repository: None,
        fingerprint: 0,
    };
    root.node.kind = Kind::Folder;
    scan.folder(folder, status, root, scope)?;
    let found = scan.found.into_inner().unwrap_or_else(PoisonError::into_inner);
    if found.live.len() > LIVE_FOLDERS_MAX {
        let message = format!("the project has more than {LIVE_FOLDERS_MAX} large ignored folders");
        return Err(Error::refused(
            message,
            "Ignore the folder that holds them, and not each one.",
        ));
    }
    Ok(found)
}

struct Scan<'a> {
    absolute: &'a Path,
    global_excludes: &'a [u8],
    hidden: &'a Hidden,
    started_ns: i64,
    entries: AtomicUsize,
    found: Mutex<Found>,
}

/// A folder, and what decides the class of its entries.
struct Scope {
    path: PathBuf,
    depth: usize,
    class: Class,
    rules: Rules,
    /// The innermost one, with its top level.
    repository: Option<Arc<(PathBuf, Repository)>>,
    fingerprint: u64,
}

impl Scan<'_> {
    fn folder(
        &self,
        folder: &Folder,
        status: &Status,
        entry: &mut Entry,
        scope: Scope,
    ) -> Result<()> {
        if entry.stamp == Stamp::default() || entry.stamp != self.stamp(status) {
            self.list(folder, entry).at(self.absolute.join(&scope.path))?;
        }
        if self.entries.fetch_add(entry.children.len(), Ordering::Relaxed) > ENTRIES_MAX {
            return Err(Error::refused(
                format!("the project has more than {ENTRIES_MAX} files"),
                "Name its generated folders in a .gitignore file.",
            ));
        }
        let scope = self.take_rules(folder, entry, scope);
        let reclassify = scope.fingerprint != entry.rules;
        let visit = |child: &mut Entry| {
            let known = !child.changed;
            self.child(folder, child, &scope, reclassify)?;
            // What is left out each time is no change.
            child.changed = if child.left_out { known } else { child.changed };
            Ok::<_, Error>(())
        };
        match rayon::current_thread_index() {
            Some(_) => entry.children.par_iter_mut().try_for_each(visit)?,
            None => entry.children.iter_mut().try_for_each(visit)?,
        }
        // The index does not name what was left out, so such a folder must be listed every time.
        let stamp = if entry.children.iter().any(|child| child.left_out) {
            Stamp::default()
        } else {
            self.stamp(status)
        };
        entry.changed |=
            reclassify || stamp != entry.stamp || entry.children.iter().any(|child| child.changed);
        entry.children.retain(|child| !child.left_out);
        (entry.stamp, entry.rules) = (stamp, scope.fingerprint);
        Ok(())
    }

    fn list(&self, folder: &Folder, entry: &mut Entry) -> io::Result<()> {
        let mut known = std::mem::take(&mut entry.children).into_iter().peekable();
        let names = folder.list()?;
        entry.children.reserve_exact(names.len());
        for (name, _) in names {
            while known.next_if(|child| child.name < name).is_some() {
                entry.changed = true;
            }
            entry.children.push(
                known.next_if(|child| child.name == name).unwrap_or_else(|| Entry::unknown(name)),
            );
        }
        entry.changed |= known.next().is_some();
        Ok(())
    }

    fn take_rules(&self, folder: &Folder, entry: &Entry, mut scope: Scope) -> Scope {
        let has = |name: &str| {
            entry
                .children
                .binary_search_by(|child| child.name.as_os_str().cmp(name.as_ref()))
                .is_ok()
        };
        let mut fingerprint = DefaultHasher::new();
        (scope.fingerprint, scope.class as u8).hash(&mut fingerprint);
        if scope.class.is_source() {
            let repository =
                has(".git").then(|| Repository::at(&self.absolute.join(&scope.path))).flatten();
            if repository.is_some() || scope.depth == 0 {
                let excludes = [
                    self.global_excludes.to_vec(),
                    repository.as_ref().map_or_default(Repository::excludes),
                ]
                .join(&b'\n');
                (
                    &excludes,
                    &self.hidden.patterns,
                    repository.as_ref().map(Repository::index_stamp),
                )
                    .hash(&mut fingerprint);
                self.found().excludes.insert(Raw::new(&scope.path), Raw::from_bytes(&excludes));
                scope.rules = Rules::default().with(&scope.path, excludes);
                scope.repository =
                    repository.map(|repository| Arc::new((scope.path.clone(), repository)));
                scope.class = Class::Source;
            }
            if has(IGNORE_FILE) {
                let text = read_start(folder, IGNORE_FILE, IGNORE_BYTES_MAX);
                text.hash(&mut fingerprint);
                scope.rules = scope.rules.with(&scope.path, text);
            }
        }
        Scope { fingerprint: fingerprint.finish(), ..scope }
    }

    fn child(
        &self,
        parent: &Folder,
        entry: &mut Entry,
        scope: &Scope,
        reclassify: bool,
    ) -> Result<()> {
        let status = match parent.status(&entry.name) {
            Ok(Some(status)) => status,
            failed => return self.leave_out(entry, scope, failed.err()),
        };
        let mut node = match outline(&status, entry.node.class) {
            Ok(node) => Node { digest: entry.node.digest, size: entry.node.size, ..node },
            Err(reason) => {
                // Git's file monitor keeps a socket among its metadata.
                self.found().left_out.extend(
                    (scope.class != Class::Git)
                        .then(|| (Raw::new(scope.path.join(&entry.name)), reason)),
                );
                return self.leave_out(entry, scope, None);
            }
        };
        let stamp = self.stamp(&status);
        let untouched = !node.is_folder()
            && stamp != Stamp::default()
            && stamp == entry.stamp
            && node == entry.node;
        if untouched && !reclassify {
            return Ok(());
        }
        let path = scope.path.join(&entry.name);
        if reclassify || entry.changed || node.is_folder() != entry.node.is_folder() {
            let mut tracked = Ok(false);
            node.class = scope.rules.classify(scope.class, &path, node.is_folder(), || {
                tracked = scope.tracks(&path);
                tracked.as_ref().is_ok_and(|&tracked| tracked)
            });
            tracked?;
            // A `.git` file may name metadata that lies in the project under another name.
            if node.is_folder()
                && scope.repository.as_deref().is_some_and(|(_, repository)| {
                    repository.common_dir == self.absolute.join(&path)
                })
            {
                node.class = Class::Git;
            }
        }
        // The git that holds it runs on the host, and would never release the copy.
        if node.class == Class::Git
            && !node.is_folder()
            && path.extension() == Some("lock".as_ref())
        {
            return self.leave_out(entry, scope, None);
        }
        if self.hidden.covers(&path, node.is_folder()) {
            return self.leave_out_secret(entry, scope, path);
        }
        if node.is_folder() {
            return self.subfolder(parent, &status, entry, node, scope, path);
        }
        if node.class != Class::Git && is_secret(parent, &entry.name) && !scope.tracks(&path)? {
            return self.leave_out_secret(entry, scope, path);
        }
        if !untouched {
            node.size = status.size;
        }
        (entry.node, entry.stamp, entry.changed, entry.children) =
            (node, stamp, !untouched, Vec::new());
        Ok(())
    }

    fn subfolder(
        &self,
        parent: &Folder,
        status: &Status,
        entry: &mut Entry,
        mut node: Node,
        scope: &Scope,
        path: PathBuf,
    ) -> Result<()> {
        let folder = match parent.folder_within(&entry.name, scope.depth) {
            Ok(folder) => folder,
            Err(error) => return self.leave_out(entry, scope, Some(error)),
        };
        let live = match node.class {
            // Git's objects never change, so they need no freezing, however many there are.
            Class::Git => {
                (entry.name == "objects" || entry.name == "lfs")
                    && parent.status("HEAD".as_ref())?.is_some_and(|head| !head.is_folder())
            }
            Class::Ignored => {
                let mut budget = (SMALL_ENTRIES_MAX, SMALL_BYTES_MAX);
                scope.class != Class::Ignored
                    && (entry.node.kind == Kind::LiveFolder
                        || !fits(&folder, &mut budget, scope.depth))
            }
            _ => false,
        };
        if live {
            // Its time would make a new snapshot after every build.
            node =
                Node { kind: Kind::LiveFolder, mtime_ns: 0, digest: Tree::empty_digest(), ..node };
            self.found().live.push(Raw::new(&path));
        }
        if node.kind != entry.node.kind {
            (entry.stamp, entry.children, node.size) = (Stamp::default(), Vec::new(), 0);
        }
        entry.changed |= node != entry.node;
        entry.node = node;
        if live {
            return Ok(());
        }
        let (rules, repository) = (scope.rules.clone(), scope.repository.clone());
        self.folder(
            &folder,
            status,
            entry,
            Scope { path, depth: scope.depth + 1, class: node.class, rules, repository, ..*scope },
        )
    }

    fn leave_out_secret(&self, entry: &mut Entry, scope: &Scope, path: PathBuf) -> Result<()> {
        self.found().secret_files.push(Raw::new(path));
        self.leave_out(entry, scope, None)
    }

    /// What vanished or cannot be read is left out. Any other failure stops the scan.
    fn leave_out(&self, entry: &mut Entry, scope: &Scope, cause: Option<io::Error>) -> Result<()> {
        let path = scope.path.join(&entry.name);
        entry.left_out = true;
        match cause {
            Some(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.found().left_out.push((Raw::new(path), "unreadable"))
            }
            Some(error) => drop(if_present(Err::<(), _>(error)).at(self.absolute.join(path))?),
            None => {}
        }
        Ok(())
    }

    /// A file changed within the clock's present tick could change again and keep its stamp.
    fn stamp(&self, status: &Status) -> Stamp {
        let tick_ns =
            if status.ctime_ns % 1_000_000_000 == 0 { 2_000_000_000 } else { CLOCK_TICK_NS };
        if status.ctime_ns < self.started_ns - tick_ns {
            Stamp(status.inode, status.ctime_ns)
        } else {
            Stamp::default()
        }
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        locked(&self.found)
    }
}

impl Scope {
    fn tracks(&self, path: &Path) -> Result<bool> {
        self.repository
            .as_deref()
            .map_or(Ok(false), |(top, repository)| repository.tracks(path.trim_prefix(top)))
    }
}

/// Stops counting as soon as the budget of entries and bytes is spent.
fn fits(folder: &Folder, budget: &mut (i64, i64), depth: usize) -> bool {
    let names = folder.list().unwrap_or_default();
    budget.0 -= names.len() as i64;
    budget.0 >= 0
        && names.iter().all(|(name, _)| match folder.status(name) {
            Ok(Some(status)) if status.is_folder() => folder
                .folder_within(name, depth + 1)
                .map_or(true, |inner| fits(&inner, budget, depth + 1)),
            Ok(Some(status)) => {
                budget.1 = budget.1.saturating_sub_unsigned(status.size);
                budget.1 >= 0
            }
            _ => true,
        })
}
