//! What a workspace would change in the project: the question behind both `diff` and `apply`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Bound,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};
use world_store::{Change, Class, Node, TreeReader};

use crate::{
    Action, Branch, Error, FileChange, Project, Result, Workspace, auto_run,
    git::config::is_config_name, lock::Lock, rules::is_git_path,
};

/// With `HEAD` and `objects`, since they would make a repository of settings that were applied earlier.
const STEERING: [&str; 4] = ["hooks", "commondir", "HEAD", "objects"];

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The latest if left out.
    pub workspace: Option<String>,
    /// Relative to the current folder. None at all means every source file.
    pub paths: Vec<PathBuf>,
}

pub struct Review {
    pub workspace: Workspace,
    /// The entry that last changed its files.
    pub revision: u64,
    /// Sorted by path, so each folder comes before what is in it.
    pub(crate) changes: Vec<Change>,
    /// Changes that World does not carry, each with the reason.
    pub withheld: Vec<(Raw, String)>,
    /// Changed files that a tool on the host runs or obeys by itself, each with the tool.
    pub auto_run: Vec<(Raw, &'static str)>,
    /// What an apply would make of the commits made inside.
    pub branches: Vec<Branch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

impl Project {
    /// `None` if no workspace was named and there is none.
    pub fn review(&self, selection: &Selection) -> Result<Option<Review>> {
        let lock = self.lock()?;
        let Some(mut review) = self.review_locked(&lock, selection)? else { return Ok(None) };
        if selection.paths.is_empty() {
            // A sandbox that ruined its git metadata must not keep its files from being reviewed.
            match self.new_branches(&lock, &review.workspace, false, &mut review.withheld) {
                Ok(branches) => review.branches = branches,
                Err(error) => review.withheld.push((Raw::new(".git"), error.to_string())),
            }
        }
        Ok(Some(review))
    }

    pub(crate) fn review_locked(
        &self,
        lock: &Lock,
        selection: &Selection,
    ) -> Result<Option<Review>> {
        let name = selection.workspace.as_deref();
        let workspace = match self.find_workspace(name)? {
            Some(workspace) => workspace,
            None if selection.paths.is_empty() => return Ok(None),
            None => self.required_workspace(name)?,
        };
        let workspace = self.catch_up(lock, workspace, None)?;
        let mut changes = self.source_changes(workspace.agreed, workspace.head)?;
        let mut withheld = workspace.written.withheld.clone();
        let agreed = TreeReader::new(&self.store, workspace.agreed);
        // The head lacks what such a file now holds, and an older state must not take its place.
        changes
            .retain(|it| is_folder(it.before) || withheld.iter().all(|(path, _)| *path != it.path));
        for change in changes.iter_mut().filter(|it| it.before.is_none() && !is_folder(it.after)) {
            // What was once applied by name is no source in that tree.
            change.before = agreed.node(&change.path)?.filter(|node| !node.is_folder());
        }
        withheld.extend(self.moved_out_of_sight(&workspace, &agreed)?);
        if !selection.paths.is_empty() {
            changes = self.choose(lock, &workspace, &changes, &selection.paths)?;
            let chosen = selection.paths.iter().map(|typed| self.carried_path(typed));
            let chosen = chosen.collect::<Result<Vec<_>>>()?;
            withheld.retain(|(path, _)| {
                chosen.iter().any(|it| path.starts_with(it))
                    && changes.iter().all(|it| it.path != *path)
            });
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.dedup_by(|a, b| a.path == b.path);

        let steering = self.git_steering(&workspace, &changes)?;
        changes.retain(|change| !steering.contains(&change.path));
        withheld
            .extend(steering.into_iter().map(|path| (path, "git hooks or configuration".into())));
        withheld.sort();
        let (auto_run, revision) = (self.auto_run(&changes), self.revision(&workspace.id)?);
        Ok(Some(Review { workspace, revision, changes, withheld, auto_run, branches: Vec::new() }))
    }

    /// What git tracks despite a rule is ignored in any other place, so a move of it would arrive as a deletion.
    fn moved_out_of_sight(
        &self,
        workspace: &Workspace,
        agreed: &TreeReader,
    ) -> Result<Vec<(Raw, String)>> {
        if workspace.written.ignored_in.is_empty() {
            return Ok(Vec::new());
        }
        let changes = self.source_changes(workspace.base.project.tree, workspace.head)?;
        let is_tracked = |node: Node| node.class == Class::TrackedDespiteRule;
        let gone =
            changes.iter().filter(|it| it.after.is_none() && it.before.is_some_and(is_tracked));
        let gone: HashMap<_, _> = gone.map(|it| (it.path.file_name(), &it.path)).collect();
        let mut found = Vec::new();
        for path in &workspace.written.ignored_in {
            if let Some(old) = gone.get(&path.file_name())
                && agreed.node(path)?.is_none()
            {
                found.push((
                    path.clone(),
                    format!("it is ignored there, unlike {old}; apply it by name"),
                ));
            }
        }
        Ok(found)
    }

    /// The changed files that a tool on the host runs or obeys by itself, each with the tool.
    pub fn auto_run(&self, changes: &[Change]) -> Vec<(Raw, &'static str)> {
        let written =
            changes.iter().filter(|change| change.after.is_some_and(|node| !node.is_folder()));
        auto_run::called_out(&self.location, written.map(|change| &change.path))
    }

    /// How one workspace's source files differ from another's.
    pub fn between(&self, one: &str, other: &str) -> Result<Vec<Change>> {
        let lock = self.lock()?;
        let head = |name| {
            Result::<_>::Ok(self.catch_up(&lock, self.required_workspace(Some(name))?, None)?.head)
        };
        Ok(reviewable(self.source_changes(head(one)?, head(other)?)?))
    }

    /// The files that a request to apply was made for.
    pub fn asked_changes(&self, action: &Action) -> Result<Vec<Change>> {
        let Action::Apply { agreed, head, .. } = action else { return Ok(Vec::new()) };
        Ok(reviewable(self.source_changes(*agreed, *head)?))
    }

    /// How two of a workspace's trees differ in their source files, apart from times.
    pub(crate) fn source_changes(&self, before: Digest, after: Digest) -> Result<Vec<Change>> {
        let mut changes = self.store.compare(before, after, |node| node.class.is_source())?;
        changes.retain(|change| !Node::same(change.before.as_ref(), change.after.as_ref()));
        Ok(changes)
    }

    fn choose(
        &self,
        lock: &Lock,
        workspace: &Workspace,
        source: &[Change],
        paths: &[PathBuf],
    ) -> Result<Vec<Change>> {
        let by_path: BTreeMap<&Path, &Change> = source.iter().map(|it| (&*it.path, it)).collect();
        let mut chosen = Vec::new();
        for typed in paths {
            let path = self.carried_path(typed)?;
            let later = by_path.range::<Path, _>((Bound::Included(&*path), Bound::Unbounded));
            let beneath = later.take_while(|(it, _)| it.starts_with(&path)).map(|(_, &it)| it);
            let above = path.ancestors().skip(1).filter_map(|it| by_path.get(it).copied());
            let making_way = above.filter(|it| is_folder(it.after) && !is_folder(it.before));
            let taken = match beneath.clone().next().is_some() || path == Path::new("") {
                true => making_way.chain(beneath).cloned().collect(),
                false => self.ignored_changes(
                    lock,
                    workspace,
                    &self.checked_layers(lock, workspace)?,
                    &path,
                )?,
            };
            if !taken.iter().any(|change| change.path.starts_with(&path)) {
                let hint = match workspace.base.secret_files.contains(&Raw::new(&path)) {
                    true => {
                        "The host's own file there is secret or hidden, and World never replaces that."
                    }
                    false => "`world diff --stat` lists its changes.",
                };
                return Err(Error::refused(
                    format!(
                        "{} has no change at {} that World can carry",
                        workspace.name,
                        Raw::new(typed)
                    ),
                    hint,
                ));
            }
            chosen.extend(taken);
        }
        Ok(chosen)
    }

    fn carried_path(&self, typed: &Path) -> Result<PathBuf> {
        match self.location.path_from_top(typed)? {
            path if is_git_path(&path) => Err(Error::refused(
                format!("{} is git's own metadata, which World never carries", Raw::new(typed)),
                "",
            )),
            path => Ok(path),
        }
    }

    /// Git takes any folder that looks like a repository for one, whatever its name, and obeys it.
    fn git_steering(&self, workspace: &Workspace, changes: &[Change]) -> Result<HashSet<Raw>> {
        // The host may hold other parts, from another workspace.
        let (head, host) = (TreeReader::new(&self.store, workspace.head), self.host()?);
        let exists = |path: PathBuf| -> Result<bool> {
            Ok(head.node(&path)?.is_some()
                || host.status_at(&path).is_ok_and(|status| status.is_some())
                || changes
                    .binary_search_by(|change| change.path.0.as_os_str().cmp(path.as_os_str()))
                    .is_ok())
        };
        let mut steering = HashSet::new();
        for change in changes.iter().filter(|change| change.after.is_some()) {
            let steers = |path: &&Path| {
                path.file_name().is_some_and(|name| {
                    STEERING.iter().any(|known| name == *known) || is_config_name(name)
                })
            };
            for folder in change.path.ancestors().filter(steers).filter_map(Path::parent) {
                if exists(folder.join("HEAD"))?
                    && (exists(folder.join("objects"))? || exists(folder.join("commondir"))?)
                {
                    steering.insert(change.path.clone());
                }
            }
        }
        Ok(steering)
    }
}

impl Review {
    /// The changes as a person would list them.
    pub fn changes(&self) -> Vec<Change> {
        reviewable(self.changes.clone())
    }
}

/// Leaves out the folders that come or go with their content, and gives a swap of kinds as two changes.
pub(crate) fn reviewable(changes: Vec<Change>) -> Vec<Change> {
    let with_content: HashSet<PathBuf> =
        changes.iter().filter_map(|change| change.path.parent()).map(Path::to_owned).collect();
    let split = changes.into_iter().flat_map(|change| match (change.before, change.after) {
        (Some(before), Some(after))
            if before.kind != after.kind && !(before.is_folder() && after.is_folder()) =>
        {
            vec![Change { after: None, ..change.clone() }, Change { before: None, ..change }]
        }
        _ => vec![change],
    });
    let implied = |change: &Change| {
        is_folder(change.before) != is_folder(change.after) && with_content.contains(&*change.path)
    };
    split.filter(|change| !implied(change)).collect()
}

pub(crate) fn is_folder(node: Option<Node>) -> bool {
    node.is_some_and(|node| node.is_folder())
}

impl From<&Change> for FileChange {
    fn from(change: &Change) -> Self {
        let kind = match (change.before, change.after) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let [before, after] = [change.before, change.after]
            .map(|node| node.filter(|node| !node.is_folder()).map(|node| node.digest));
        Self { path: change.path.clone(), kind, before, after }
    }
}
