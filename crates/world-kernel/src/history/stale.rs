//! Files that an agent relied on, and that the host no longer has as the agent's workspace had them.

use std::{collections::BTreeMap, fmt, path::Path};

use serde::Serialize;
use world_core::{Digest, Raw};
use world_store::{Class, TreeReader};

use super::index;
use crate::{
    Project, Result, Workspace,
    apply::{Present, look},
    broker::knowledge,
};

#[derive(Clone, Debug, Serialize)]
pub struct Stale {
    pub path: Raw,
    pub agent: String,
    /// The entry at which it last knew the file.
    pub read: u64,
    /// The entry that wrote what the host has, if World did.
    pub changed_by: Option<u64>,
}

impl Project {
    pub(crate) fn stale_reads(&self, workspace: &Workspace) -> Result<Vec<Stale>> {
        let mut relied = BTreeMap::new();
        for (id, last) in index::lineage(&self.store, &workspace.id)?.into_iter().rev() {
            let known = knowledge::all_known(&self.store, &id)?
                .into_iter()
                .filter(|known| known.read && known.entry <= last);
            relied.extend(known.map(|known| (known.path.clone(), known)));
        }
        let (host, agreed, mut stale) =
            (self.host()?, TreeReader::new(&self.store, workspace.agreed), Vec::new());
        for (path, known) in relied {
            let Some(base) =
                agreed.node(&path)?.filter(|node| !node.is_folder() && node.class != Class::Git)
            else {
                continue;
            };
            let present = self.host_content(&host, &path);
            if present != Some(base.digest) && (present.is_none() || present != known.content) {
                let changed_by = self.writer_of(&path, present)?;
                stale.push(Stale { path, agent: known.agent, read: known.entry, changed_by });
            }
        }
        Ok(stale)
    }

    /// The entry that wrote what the host has at a path, if World did.
    pub(crate) fn host_writer(&self, path: &Path) -> Result<Option<u64>> {
        self.writer_of(path, self.host_content(&self.host()?, path))
    }

    fn writer_of(&self, path: &Path, content: Option<Digest>) -> Result<Option<u64>> {
        for touch in index::touches_before(&self.store, path, u64::MAX)? {
            let [before, after] = touch.contents(&self.store, path)?;
            if before != after && after == content && self.standing_apply(&touch, path)?.is_some() {
                return Ok(Some(touch.entry));
            }
        }
        Ok(None)
    }

    fn host_content(&self, host: &world_sandbox::files::Folder, path: &Path) -> Option<Digest> {
        match look(host, path, None) {
            Ok(Present::Node(node)) => node.map(|node| node.digest),
            _ => None,
        }
    }
}

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} read {} at entry {}, and it has changed on the host since",
            self.agent, self.path, self.read
        )?;
        self.changed_by.map_or(Ok(()), |entry| write!(f, ", by entry {entry}"))
    }
}
