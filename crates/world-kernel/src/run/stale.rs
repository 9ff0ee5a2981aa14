//! If the host edits and rebuilds after the fork, its new outputs in the large ignored folders look
//! fresher than the frozen sources, so a build inside would skip its work and run the host's binary.
//! This finds the sources that need a time later than any such output.
//!
//! An ignored file never gets one: it may be an output itself, which would then look fresh.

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
    /// The latest change among the host's outputs.
    pub newest_ns: i64,
    pub found: Vec<PathBuf>,
}

impl Staleness<'_> {
    /// Times are compared and not content: the host may have built from an edit that it then took back.
    /// Tells whether the host has changed what can get no new time, and no source beside it has stood in.
    pub fn compare(&mut self, folder: &Path, tree: Digest, host: Option<&Folder>) -> Result<bool> {
        let (tree, mut alike) = (self.store.tree(tree)?, Vec::new());
        let mut has_other_change = host.is_some_and(|host| self.has_more(host, folder, &tree));
        let mut has_sources = false;
        for TreeEntry { name, node } in tree.entries() {
            let path = folder.join(name);
            match node.kind {
                _ if node.class == Class::Git => {}
                Kind::LiveFolder => {}
                Kind::Folder => {
                    let host = host.and_then(|host| host.folder(name).ok());
                    has_other_change |= self.compare(&path, node.digest, host.as_ref())?;
                }
                Kind::File | Kind::Link => {
                    let on_host = host.and_then(|host| host.status(name).ok()?);
                    let differs = on_host
                        .is_none_or(|it| (it.mtime_ns, it.size) != (node.mtime_ns, node.size));
                    has_sources |= node.class.is_source();
                    if !node.class.is_source() {
                        has_other_change |= differs;
                    } else if node.mtime_ns <= self.newest_ns {
                        if differs { &mut self.found } else { &mut alike }.push(path);
                    }
                }
            }
        }
        if has_other_change {
            self.found.extend(alike);
        }
        Ok(has_other_change && !has_sources)
    }

    fn has_more(&self, host: &Folder, folder: &Path, tree: &Tree) -> bool {
        host.list().unwrap_or_default().iter().any(|(name, _)| {
            tree.get(name).is_none()
                && !is_secret(host, name)
                && !self.hidden.covers(&folder.join(name), true)
        })
    }
}
