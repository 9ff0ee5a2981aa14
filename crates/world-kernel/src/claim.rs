//! What a driver makes that does not die with World, such as a container. It is logged before it is
//! made, and whoever finds it without an owner has the driver remove it.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::Raw;
use world_sandbox::{
    Programs, Sandbox,
    driver::{Chosen, Setting},
    files::{Folder, if_present},
};
use world_store::Transaction;

use crate::{Event, Notice, Project, Result, error::At, lock::Lock, recovery::is_held};

/// The rows, and the folder that holds one for each.
const CLAIMS: &str = "claims";
const OWNER: &str = "owner";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub id: String,
    pub driver: Chosen,
    /// In the driver's own terms.
    pub plan: Value,
    /// The sandbox's folder, within the project's state.
    pub sandbox: Raw,
}

/// While this lives, nobody else releases the claim.
pub struct Claimed {
    pub claim: Claim,
    _owner: File,
}

impl Project {
    pub(crate) fn programs(&self) -> Programs {
        Programs { cwd: Raw::new(&self.location.root), ..Programs::default() }
    }

    pub(crate) fn claim(
        &self,
        lock: &Lock,
        driver: &Chosen,
        setting: &Setting,
        plan: Value,
    ) -> Result<Claimed> {
        let folder =
            self.state.make_folders(Path::new(CLAIMS).join(setting.id)).at(setting.folder)?;
        let owner =
            folder.create(OWNER.as_ref(), 0o600).and_then(|file| file.lock().map(|()| file))?;
        let own = &setting.layout.own;
        let sandbox = Raw::new(own.trim_prefix(&self.state_path));
        let claim = Claim { id: setting.id.into(), driver: driver.clone(), plan, sandbox };
        self.commit(lock, [Event::Claimed(Box::new(claim.clone()))])?;
        Ok(Claimed { claim, _owner: owner })
    }

    /// Logs what [`world_sandbox::driver::Driver::release`] said.
    pub(crate) fn note_release(
        &self,
        lock: &Lock,
        claim: &Claim,
        left: Option<String>,
    ) -> Result<()> {
        self.commit(lock, [Event::Released { id: claim.id.clone(), left }])?;
        let _ = self.state.folder(CLAIMS).and_then(|all| all.remove_all(claim.id.as_ref()));
        Ok(())
    }

    /// Those whose owner is gone, and whose sandbox has ended.
    pub(crate) fn abandoned_claims(&self) -> Result<Vec<Claim>> {
        let mut abandoned = Vec::new();
        for claim in self.store.rows::<Claim>(CLAIMS, u32::MAX)? {
            let open = |path: &Path| if_present(self.state.folder(path));
            let is_owned =
                open(&Path::new(CLAIMS).join(&claim.id))?.map(|own| is_held(&own, OWNER.as_ref()));
            if is_owned.transpose()? != Some(true)
                && open(&claim.sandbox)?.as_ref().is_none_or(Sandbox::has_ended)
            {
                abandoned.push(claim);
            }
        }
        Ok(abandoned)
    }

    /// One that cannot be released now stays for the next command, unless `give_up` is set.
    pub(crate) fn release_abandoned_claims(&self, lock: &Lock, give_up: bool) -> Result<()> {
        for claim in self.abandoned_claims()? {
            match claim.driver.release(&claim.plan, &self.programs()) {
                Err(error) if !give_up => (self.notify)(Notice::Target(format!(
                    "{error}; the next command tries again to clear what claim {} left, and `world gc` gives up",
                    claim.id
                ))),
                released => {
                    let left = released.unwrap_or_else(|error| Some(error.to_string()));
                    left.iter().for_each(|left| (self.notify)(Notice::Target(left.clone())));
                    self.note_release(lock, &claim, left)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn prune_claims(&self, lock: &Lock) -> Result<()> {
        self.release_abandoned_claims(lock, true)?;
        let all: Folder = self.state.make_folders(CLAIMS)?;
        for (id, _) in all.list()? {
            if self.store.row::<Claim>(CLAIMS, &id.to_string_lossy())?.is_none() {
                let _ = all.remove_all(&id);
            }
        }
        Ok(())
    }
}

/// The driver's own, for as long as the claim stands.
pub fn folder(state: &Path, id: &str) -> PathBuf {
    state.join(CLAIMS).join(id)
}

/// `None` removes it.
pub fn derive(tx: &Transaction, id: &str, claim: Option<&Claim>) -> world_store::Result<()> {
    claim.map_or_else(|| tx.remove_row(CLAIMS, id), |claim| tx.set_row(CLAIMS, id, claim))
}
