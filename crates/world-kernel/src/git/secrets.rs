//! Keeps the secrets that a sandbox was given out of the host's repository.

use std::io::Seek;

use world_core::Raw;
use world_store::{Class, Tree};

use super::commits::Branch;
use crate::{Project, Result, Workspace, run::Inside, secrets::Fingerprints};

/// Takes a repository, a tip and the host's tips. Prints every object that only the tip has.
const NEW_OBJECTS: &str = r#"cd "./$1" && shift && ids=$(git rev-list --objects --no-object-names --ignore-missing "$@") &&
echo "$ids" | git cat-file --batch"#;

impl Project {
    /// Whether its commits hold a known secret, other than one in the fork's own sources, or in a withheld file
    /// that the owner has applied by name.
    pub(super) fn brings_secret(
        &self,
        (workspace, inside): (&Workspace, &mut Inside),
        known_tips: &[Raw],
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
        let mut found = secrets.found_in(objects)?;
        if found.is_empty() {
            return Ok(false);
        }
        for file in self
            .store
            .compare(Tree::empty_digest(), workspace.agreed, |node| node.class != Class::Git)?
        {
            let is_named = || workspace.written.withheld.iter().any(|(path, _)| *path == file.path);
            if let Some(node) =
                file.after.filter(|it| !it.is_folder() && (it.class.is_source() || is_named()))
                && self.store.contains(node.digest)?
            {
                found = &found - &secrets.found_in(&self.store.get(node.digest)?[..])?;
            }
        }
        Ok(!found.is_empty())
    }
}
