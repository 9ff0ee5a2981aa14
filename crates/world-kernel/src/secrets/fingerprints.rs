//! What a workspace or a target keeps of the secrets that went into it, so that any later command can recognize them.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
};

use world_core::Raw;
use world_sandbox::{Fingerprint, Secrets, files::Folder};

use crate::nodes::read_start;

pub struct Fingerprints(pub(super) BTreeSet<Fingerprint>);

impl Fingerprints {
    pub const FILE: &str = "fingerprints";

    pub fn of(workspace: &Folder) -> Self {
        Self(
            serde_json::from_slice(&read_start(workspace, Self::FILE, u64::MAX))
                .unwrap_or_default(),
        )
    }

    pub(super) fn save(&self, workspace: &Folder) -> io::Result<()> {
        workspace.remove(Self::FILE.as_ref())?;
        workspace.create(Self::FILE.as_ref(), 0o600)?.write_all(&serde_json::to_vec(&self.0)?)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn found_in(&self, mut source: impl Read) -> io::Result<BTreeSet<Vec<u8>>> {
        let overlap = self.0.iter().map(|known| known.length).max().unwrap_or(0);
        let (mut window, mut found) = (Vec::new(), BTreeSet::new());
        while source.by_ref().take(1 << 20).read_to_end(&mut window)? > 0 {
            found.extend(self.0.iter().filter_map(|it| it.find_in(&window)).map(Vec::from));
            window.drain(..window.len().saturating_sub(overlap));
        }
        Ok(found)
    }

    pub fn masked(&self, name: &Raw) -> Raw {
        let secrets = Secrets::default();
        self.0.iter().for_each(|&secret| secrets.seek(secret));
        secrets.redact_raw(name)
    }
}
