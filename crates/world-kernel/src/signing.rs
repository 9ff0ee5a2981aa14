//! The store's own key, and the checkpoints that it signs.

use std::path::PathBuf;

use world_sandbox::files::if_present;
use world_store::bundle::{PrivateKey, PublicKey};

use crate::{Location, Project, Result, error::At, project::make_private};

const KEYS: &str = "keys";

impl Project {
    /// Made when it is first needed.
    pub(crate) fn signing_key(&self) -> Result<PrivateKey> {
        make_private(&self.location.world_home.join(KEYS))?;
        let path = self.location.key_path();
        PrivateKey::read_or_generate(&path).at(&path)
    }

    /// What verifies this project's bundles and checkpoints.
    pub fn public_key(&self) -> Result<PublicKey> {
        self.signing_key().map(|key| key.public())
    }

    /// A signed note of the log's size and root, to be kept elsewhere.
    pub fn checkpoint(&self) -> Result<String> {
        Ok(self.store.checkpoint(&self.signing_key()?)?)
    }
}

impl Location {
    /// `None` if this project has signed nothing. It makes no state.
    pub fn known_key(&self) -> Result<Option<PublicKey>> {
        let path = self.key_path();
        Ok(if_present(PrivateKey::read(&path)).at(&path)?.map(|key| key.public()))
    }

    /// Apart from the store, so that a backup holds no key, and a restored log still answers to it.
    pub fn key_path(&self) -> PathBuf {
        let state = self.state();
        self.world_home.join(KEYS).join(state.file_name().unwrap_or_default()).with_extension("pem")
    }
}
