//! Compares base, host and workspace, and decides what to do to each path. It changes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    path::Path,
};

use world_core::Raw;
use world_sandbox::files::{Folder, if_present};
use world_store::{Change, Class, Kind, Node, Transaction, Tree};

use super::Conflict;
use crate::{Error, Project, Result, error::At, nodes, patch, review::is_folder};

/// For a folder that the host deleted, and that a change needs back.
const RESTORED_FOLDER: Node = Node {
    kind: Kind::Folder,
    class: Class::Source,
    mode: 0o755,
    mtime_ns: 0,
    size: 0,
    digest: world_core::Digest([0; 32]),
};

pub struct Plan {
    /// From the host's present state, sorted by path. All content on both sides is in the store.
    pub steps: Vec<Change>,
    pub merged: Vec<Raw>,
    pub kept: Vec<Raw>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merging {
    Allowed,
    Refused,
}

/// What the host has at a path.
pub enum Present {
    Node(Option<Node>),
    /// Something that no tree can hold.
    Other,
}

impl Project {
    /// `changes` are sorted by path.
    pub(super) fn plan(&self, changes: &[Change], merging: Merging) -> Result<Plan> {
        let host = self.host()?;
        self.store.stage(|tx| {
            let mut planner = Planner {
                tx,
                host: &host,
                merging,
                steps: BTreeMap::new(),
                merged: Vec::new(),
                kept: Vec::new(),
                conflicts: Vec::new(),
            };
            for change in changes {
                if let Some(reason) = host
                    .while_passable(above(&change.path), || planner.path(change))
                    .at(&change.path)?
                {
                    planner.conflict(&change.path, reason);
                }
            }
            planner.keep_occupied_folders()?;
            planner.open_read_only_folders()?;
            let Planner { steps, merged, kept, conflicts, .. } = planner;
            if conflicts.is_empty() {
                Ok(Plan { steps: steps.into_values().collect(), merged, kept })
            } else {
                Err(Error::Conflicts(conflicts))
            }
        })
    }
}

struct Planner<'a> {
    tx: &'a Transaction<'a>,
    host: &'a Folder,
    merging: Merging,
    steps: BTreeMap<Raw, Change>,
    merged: Vec<Raw>,
    kept: Vec<Raw>,
    conflicts: Vec<Conflict>,
}

impl Planner<'_> {
    /// Adds the step for one path, or returns why it is in conflict.
    fn path(
        &mut self,
        Change { path, before: base, after: wanted }: &Change,
    ) -> Result<Option<&'static str>> {
        let Present::Node(present) = look(self.host, path, None)? else {
            return Ok(Some("the host has a special file there"));
        };
        let same = |a: &Option<Node>, b: &Option<Node>| Node::same(a.as_ref(), b.as_ref());
        let after = match (base, present, wanted) {
            _ if same(&present, wanted) => return Ok(None),
            _ if same(&present, base) => *wanted,
            // Both made the folder, or the host changed the mode of one whose content is in question.
            _ if is_folder(present)
                && is_folder(*wanted)
                && (!is_folder(*base) || same(base, wanted)) =>
            {
                return Ok(None);
            }
            (_, None, _) if is_folder(*base) && is_folder(*wanted) => return Ok(None),
            (_, Some(_), None) if is_folder(*base) && is_folder(present) => None,
            _ if self.merging == Merging::Refused => {
                return Ok(Some("edited since the apply"));
            }
            (Some(base), Some(present), Some(wanted)) => {
                match self.merge(path, base, &present, wanted)? {
                    Ok(merged) => Some(merged),
                    Err(reason) => return Ok(Some(reason)),
                }
            }
            (None, ..) => return Ok(Some("added on the host and in the workspace")),
            (_, None, _) => {
                return Ok(Some("deleted on the host, changed in the workspace"));
            }
            (.., None) => {
                return Ok(Some("changed on the host, deleted in the workspace"));
            }
        };
        if after.is_some() && !self.make_way(path)? {
            return Ok(Some("a folder above it is a file or a link on the host"));
        }
        if !same(&present, &after) {
            self.steps.insert(path.clone(), Change { path: path.clone(), before: present, after });
        }
        Ok(None)
    }

    fn merge(
        &mut self,
        path: &Raw,
        base: &Node,
        present: &Node,
        wanted: &Node,
    ) -> Result<Result<Node, &'static str>> {
        fn one_sided<T: PartialEq>(base: T, present: T, wanted: T) -> Option<T> {
            if present == base {
                Some(wanted)
            } else {
                (wanted == base || wanted == present).then_some(present)
            }
        }
        if [base, present, wanted].iter().any(|node| node.kind != Kind::File) {
            return Ok(Err("changed on the host and in the workspace"));
        }
        let Some(mode) = one_sided(base.mode, present.mode, wanted.mode) else {
            return Ok(Err("given different modes on the host and in the workspace"));
        };
        // Undo will need the host's version.
        look(self.host, path, Some(self.tx))?;
        let content = |node: &Node| (node.digest, node.size);
        let (digest, size) = match one_sided(content(base), content(present), content(wanted)) {
            Some(content) => content,
            None => {
                let text = |node: &Node| patch::text_of(self.tx, Some(*node));
                let (Some(base), Some(present), Some(wanted)) =
                    (text(base)?, text(present)?, text(wanted)?)
                else {
                    return Ok(Err("a binary file, changed on the host and in the workspace"));
                };
                let Some(merged) = patch::merge(&base, &present, &wanted) else {
                    return Ok(Err("the host and the workspace changed the same lines"));
                };
                (self.tx.put(&merged)?, merged.len() as u64)
            }
        };
        self.merged.push(path.clone());
        Ok(Ok(Node { mode, digest, size, ..*wanted }))
    }

    /// Whether the path's parent is a folder, or will be. One that is missing is added to the steps.
    fn make_way(&mut self, path: &Path) -> Result<bool> {
        let Some(parent) = parent_of(path) else { return Ok(true) };
        if let Some(step) = self.steps.get(&parent) {
            return Ok(is_folder(step.after));
        }
        match self.host.status_at(&parent)? {
            Some(status) => Ok(status.is_folder()),
            None if self.make_way(&parent)? => {
                let after = Some(Node { digest: Tree::empty_digest(), ..RESTORED_FOLDER });
                self.steps.insert(parent.clone(), Change { path: parent, before: None, after });
                Ok(true)
            }
            None => Ok(false),
        }
    }

    /// A folder goes only if all in it does. The host may have secrets, ignored or new files there.
    fn keep_occupied_folders(&mut self) -> Result<()> {
        let leaving = self
            .steps
            .values()
            .rev()
            .filter(|step| is_folder(step.before) && !is_folder(step.after));
        for Change { path, after, .. } in leaving.cloned().collect::<Vec<_>>() {
            let names =
                if_present(self.host.while_passable(&path, || self.host.folder(&path)?.list()))
                    .at(&path)?
                    .unwrap_or_default();
            if names.iter().all(|(name, _)| {
                self.steps.get(&Raw::new(path.join(name))).is_some_and(|step| step.after.is_none())
            }) {
                continue;
            }
            self.steps.remove(&path);
            if after.is_some() {
                self.conflict(
                    &path,
                    "a folder that holds other files on the host would become a file",
                );
            } else {
                self.kept.retain(|inner| !inner.starts_with(&path));
                self.kept.push(path);
            }
        }
        Ok(())
    }

    /// Gives a step to each folder whose mode stands in the way of the others, so that it is put back.
    fn open_read_only_folders(&mut self) -> Result<()> {
        let mut needed = BTreeMap::<Raw, u16>::new();
        for path in self.steps.keys().filter_map(|path| parent_of(path)).collect::<BTreeSet<_>>() {
            for (folder, rights) in
                path.ancestors().zip([0o700].into_iter().chain(iter::repeat(0o500)))
            {
                *needed.entry(Raw::new(folder)).or_default() |= rights;
            }
        }
        needed.retain(|path, _| !self.steps.contains_key(path));
        for (path, rights) in needed {
            let present = self
                .host
                .while_passable(above(&path), || look(self.host, &path, None))
                .at(&path)?;
            if let Present::Node(node @ Some(folder)) = present
                && folder.mode & rights != rights
            {
                self.steps.insert(path.clone(), Change { path, before: node, after: node });
            }
        }
        Ok(())
    }

    fn conflict(&mut self, path: &Raw, reason: &'static str) {
        self.conflicts.push(Conflict { path: path.clone(), reason, entry: None });
    }
}

/// Follows no link: what lies beyond one is absent.
pub fn look(host: &Folder, path: &Path, tx: Option<&Transaction>) -> Result<Present> {
    let Some((parent, name)) = host.parent_of(path)? else { return Ok(Present::Node(None)) };
    let Some(status) = parent.status(name)? else { return Ok(Present::Node(None)) };
    match nodes::outline(&status, Class::Source) {
        Ok(outline) => Ok(Present::Node(Some(nodes::read(&parent, name, &status, outline, tx)?))),
        Err(_) => Ok(Present::Other),
    }
}

fn above(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// `None` in the project's own folder.
fn parent_of(path: &Path) -> Option<Raw> {
    Some(Raw::new(above(path))).filter(|parent| !parent.bytes().is_empty())
}
