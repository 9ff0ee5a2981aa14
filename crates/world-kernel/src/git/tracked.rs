//! Where git's index inside and the fork's rules disagree about a file.

use std::{collections::BTreeSet, io};

use world_core::Raw;

use crate::{
    Project, Result, Workspace, layers::Layers, lock::Lock, run::View, secrets::Hidden, state::Base,
};

/// It takes a repository, and then paths in it.
const LIST: &str = r#"cd "./$1" && shift && git --literal-pathspecs ls-files -z -- "$@""#;
const OVERLOOK: &str = "git update-index -z --skip-worktree --stdin";
/// Among the layers, once git has been told of the hidden files.
const OVERLOOKED_MARK: &str = "overlooked";
const ARGUMENTS_MAX: usize = 400;

impl Project {
    /// Git would take a hidden file for deleted, and commit that.
    pub(crate) fn overlook_hidden(&self, base: &Base, layers: &Layers, view: &View) -> Result<()> {
        if base.hide.is_empty() || layers.folder.status(OVERLOOKED_MARK.as_ref())?.is_some() {
            return Ok(());
        }
        let hidden = Hidden::new(&self.location, &base.hide);
        for (top, repository) in self.repositories(base)? {
            let tracked = repository.tracked()?.iter().map(|path| Raw::from_bytes(path));
            let paths =
                Vec::from_iter(tracked.filter(|path| hidden.covers(&top.join(path), false)));
            for some in paths.chunks(ARGUMENTS_MAX) {
                let arguments = [&top].into_iter().chain(some).cloned();
                // Where git does not work, it commits nothing either.
                let _ = self.errand(
                    layers,
                    view,
                    &format!("{LIST} | {OVERLOOK}"),
                    arguments,
                    &mut io::sink(),
                );
            }
        }
        Ok(layers.folder.create(OVERLOOKED_MARK.as_ref(), 0o600).map(drop)?)
    }

    /// The ignored paths with unapplied files that git tracks inside, as after `git add -f` or `git mv`.
    pub(crate) fn tracked_though_ignored(
        &self,
        lock: &Lock,
        workspace: &Workspace,
    ) -> Result<Vec<Raw>> {
        let mut written = workspace.written.ignored_in.clone();
        if written.is_empty() {
            return Ok(written);
        }
        let (mut inside, mut found) = (None, Vec::new());
        for (top, _) in self.repositories(&workspace.base)?.into_iter().rev() {
            let own = Vec::from_iter(written.extract_if(.., |path| path.starts_with(&top)));
            if own.is_empty() {
                continue;
            }
            let inside = match &mut inside {
                Some(inside) => inside,
                None => inside.insert(self.enter(lock, workspace)?),
            };
            let paths = own.iter().filter_map(|path| path.strip_prefix(&top).ok()).map(Raw::new);
            let mut listed = Vec::new();
            let _ = inside.script(LIST, [top.clone()].into_iter().chain(paths), &mut listed);
            let tracked: BTreeSet<_> = listed
                .split(|&byte| byte == 0)
                .map(|path| top.join(Raw::from_bytes(path)))
                .collect();
            let layers = self.layers(&workspace.id)?;
            for path in own.into_iter().filter(|path| tracked.iter().any(|it| it.starts_with(path)))
            {
                let unapplied = self.ignored_changes(lock, workspace, &layers, &path)?;
                found
                    .extend(unapplied.iter().any(|it| tracked.contains(&*it.path)).then_some(path));
            }
        }
        Ok(found)
    }
}
