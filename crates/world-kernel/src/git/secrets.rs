//! Keeps the secrets that a sandbox was given out of the host's repository.

use std::{
    collections::BTreeSet,
    io::{Seek, Write},
};

use world_core::Raw;

use super::commits::{Branch, HostGit};
use crate::{Project, Result, Workspace, run::Inside, secrets::Fingerprints};

/// Takes a repository, a tip and the host's tips. Prints every object that only the tip has.
const NEW_OBJECTS: &str = r#"cd "./$1" && shift && ids=$(git rev-list --objects --no-object-names --ignore-missing "$@") &&
echo "$ids" | git cat-file --batch"#;

impl Project {
    /// Whether its commits hold a known secret, other than one that the host has committed or the owner has applied by name.
    pub(super) fn brings_secret(
        &self,
        (workspace, inside): (&Workspace, &mut Inside),
        (host, known_tips): (&HostGit, &[Raw]),
        branch: &Branch,
    ) -> Result<bool> {
        let secrets = Fingerprints::of(&self.layers(&workspace.id)?.folder);
        if secrets.is_empty() {
            return Ok(false);
        }
        let own = [branch.repository.clone(), Raw::new(&branch.tip), Raw::new("--not")];
        let mut objects = self.scratch_file()?;
        inside.script(NEW_OBJECTS, own.into_iter().chain(known_tips.to_vec()), &mut objects)?;
        objects.rewind()?;
        let found = secrets.found_in(objects)?;
        if found.is_empty() {
            return Ok(false);
        }
        for secret in found.difference(&self.applied_by_name(workspace, &secrets)?) {
            let mut pattern = self.scratch_file()?;
            pattern.write_all(secret).and_then(|()| pattern.rewind())?;
            // To git, each line would be a pattern of its own.
            if secret.contains(&b'\n')
                || host.output(&["grep", "-qF", "-f", "-", "HEAD", "--"], pattern.into()).is_err()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn applied_by_name(
        &self,
        workspace: &Workspace,
        secrets: &Fingerprints,
    ) -> Result<BTreeSet<Vec<u8>>> {
        let applied =
            self.store.compare(workspace.base.project.tree, workspace.agreed, |_| true)?;
        let mut found = BTreeSet::new();
        for node in applied.into_iter().filter_map(|change| change.after) {
            if !node.class.is_source() && !node.is_folder() && self.store.contains(node.digest)? {
                found.extend(secrets.found_in(&self.store.get(node.digest)?[..])?);
            }
        }
        Ok(found)
    }
}
