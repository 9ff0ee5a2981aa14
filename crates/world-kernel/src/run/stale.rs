//! If the host edits and rebuilds after the fork, its new outputs in the large ignored folders look
//! fresher than the frozen inputs, so a build inside would skip its work and run the host's binary.
//! This finds the files that need a time later than any such output.

use std::path::{Path, PathBuf};

use world_core::Digest;
use world_sandbox::files::Folder;
use world_store::{Class, Kind, Store, Tree, TreeEntry};

use crate::{
    Result,
    secrets::{Hidden, is_secret},
};

pub struct Staleness<'a> {
    pub store: &'a Store,
    pub hidden: &'a Hidden,
    /// The workspace's upper layer, which alone has the times of the ignored files that it wrote.
    pub upper: Option<Folder>,
    /// The latest change among the host's outputs.
    pub newest_ns: i64,
}

struct File {
    mtime_ns: i64,
    path: PathBuf,
    is_ignored: bool,
    is_stale: bool,
}

impl Staleness<'_> {
    /// Oldest first, which is the order that their new times must keep.
    pub fn paths(&self, head: Digest, host: &Folder) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        self.compare(Path::new(""), head, Some(host), &mut files)?;
        // An ignored file may be an input or an output, so all that was later than it must stay later.
        let ignored = files.iter().filter(|file| file.is_ignored && file.is_stale);
        let since_ns = ignored.map(|file| file.mtime_ns).min().unwrap_or(i64::MAX);
        files.retain(|file| file.is_stale || file.mtime_ns > since_ns);
        files.sort_by_key(|file| file.mtime_ns);
        Ok(files.into_iter().map(|file| file.path).collect())
    }

    /// Times are compared and not content: the host may have built from an edit that it then took back.
    fn compare(
        &self,
        folder: &Path,
        tree: Digest,
        host: Option<&Folder>,
        files: &mut Vec<File>,
    ) -> Result<()> {
        let tree = self.store.tree(tree)?;
        let host_has_more = host.is_some_and(|host| self.has_more(host, folder, &tree));
        for TreeEntry { name, node } in tree.entries() {
            let (path, is_ignored) = (folder.join(name), node.class == Class::Ignored);
            match node.kind {
                _ if node.class == Class::Git => {}
                Kind::LiveFolder => {}
                Kind::Folder => {
                    let host = host.and_then(|host| host.folder(name).ok());
                    self.compare(&path, node.digest, host.as_ref(), files)?
                }
                Kind::File | Kind::Link => {
                    let upper = self.upper.as_ref().filter(|_| is_ignored);
                    let written = upper.and_then(|upper| upper.status_at(&path).ok()?);
                    let own =
                        written.map_or((node.mtime_ns, node.size), |it| (it.mtime_ns, it.size));
                    let differs = match host.and_then(|host| host.status(name).ok()?) {
                        Some(status) => (status.mtime_ns, status.size) != own,
                        None => !is_ignored,
                    };
                    let is_stale =
                        own.0 <= self.newest_ns && (differs || (host_has_more && !is_ignored));
                    files.push(File { mtime_ns: own.0, path, is_ignored, is_stale });
                }
            }
        }
        Ok(())
    }

    /// A build that takes every file of a folder is set off only by the ones that it finds.
    fn has_more(&self, host: &Folder, folder: &Path, tree: &Tree) -> bool {
        host.list().unwrap_or_default().iter().any(|(name, _)| {
            tree.get(name).is_none()
                && !is_secret(host, name)
                && !self.hidden.covers(&folder.join(name), true)
        })
    }
}
