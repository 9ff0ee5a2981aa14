//! Records a host folder as a tree, reading only the files that changed since the last time.

mod index;
mod ingest;
mod scan;

use std::path::Path;

use index::Entry;
use world_core::{Digest, Raw};
use world_sandbox::{
    files::{Folder, Status},
    threads::thread_count,
};
use world_store::{Class, Tree};

use crate::{
    Notice, Project, Result, error::At, lock::Lock, rules::Excludes, secrets::Hidden, state::Area,
};

/// Below this many entries, starting threads costs more than it saves.
const PARALLEL_ENTRIES_MIN: u64 = 2000;
/// All are hidden; so many are named in the log, and read for values to mask.
const SECRET_FILES_MAX: usize = 100;
/// For the project, and for git metadata outside it.
pub const INDEX_FILES: [&str; 2] = ["index", "git-index"];

pub struct Snapshot {
    pub area: Area,
    pub excludes: Excludes,
    pub secret_files: Vec<Raw>,
    /// The tree of the last snapshot, which this one probably resembles.
    pub previous: Option<Digest>,
}

impl Project {
    /// `class` is `Source` for the project, and `Git` for metadata outside it.
    pub(crate) fn snapshot(
        &self,
        _: &Lock,
        path: &Path,
        class: Class,
        hidden: &Hidden,
    ) -> Result<Snapshot> {
        let folder = Folder::open(path).at(path)?;
        let index_file = self.state_path.join(INDEX_FILES[usize::from(class == Class::Git)]);
        // The index is only a cache, and counts for nothing if the store lacks what it names.
        let known = index::load(&index_file).filter(|(root, _)| {
            root.node.digest == Tree::empty_digest()
                || self.store.contains(root.node.digest).unwrap_or(false)
        });
        let previous = known.as_ref().map(|(root, _)| root.node.digest);
        let (mut root, entries) =
            known.unwrap_or_else(|| (Entry::unknown("root".into()), u64::MAX));
        root.node.class = class;

        let (status, excludes) = (Status::of(&folder)?, &self.git_config().excludes);
        let mut scan = || scan::scan(&folder, path, &status, &mut root, excludes, hidden);
        let mut found = if entries < PARALLEL_ENTRIES_MIN { scan() } else { in_parallel(scan) }?;
        if root.changed {
            found.left_out.extend(ingest::ingest(&self.store, &folder, &mut root)?);
            index::save(&index_file, &root).at(&index_file)?;
        }
        if !found.left_out.is_empty() {
            found.left_out.sort();
            (self.notify)(Notice::LeftOut(found.left_out));
        }
        found.live.sort();
        found.secret_files.sort();
        found.secret_files.truncate(SECRET_FILES_MAX);
        let area = Area {
            path: Raw::new(path),
            mode: status.mode,
            tree: root.node.digest,
            live: found.live,
        };
        Ok(Snapshot { area, excludes: found.excludes, secret_files: found.secret_files, previous })
    }
}

/// Runs `body` in a pool of its own, which ends with it.
pub(crate) fn in_parallel<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    match rayon::ThreadPoolBuilder::new().num_threads(thread_count()).build() {
        Ok(pool) => pool.install(body),
        Err(_) => body(),
    }
}
