//! Looking into, comparing and editing trees, at a cost that follows the change and not the tree.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    path::Path,
    rc::Rc,
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw};

use crate::{Node, Result, Store, Transaction, Tree};

/// One path's state on two sides. `None` is absence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub path: Raw,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

/// Looks paths up in one tree, reading each folder once.
pub struct TreeReader<'a> {
    store: &'a Store,
    root: Digest,
    read: RefCell<HashMap<Digest, Rc<Tree>>>,
}

impl<'a> TreeReader<'a> {
    pub fn new(store: &'a Store, root: Digest) -> Self {
        Self { store, root, read: RefCell::default() }
    }

    pub fn node(&self, path: &Path) -> Result<Option<Node>> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        Ok(self.folder(parent)?.get(name).copied())
    }

    /// Empty if the path is not a folder.
    pub fn folder(&self, path: &Path) -> Result<Rc<Tree>> {
        let mut tree = self.load(self.root)?;
        for name in path {
            match subtree(tree.get(name)) {
                Some(digest) => tree = self.load(digest)?,
                None => return Ok(Rc::default()),
            }
        }
        Ok(tree)
    }

    fn load(&self, digest: Digest) -> Result<Rc<Tree>> {
        if let Some(tree) = self.read.borrow().get(&digest) {
            return Ok(tree.clone());
        }
        let tree = Rc::new(self.store.tree(digest)?);
        self.read.borrow_mut().insert(digest, tree.clone());
        Ok(tree)
    }
}

impl Store {
    /// Every path whose node differs in any way, each folder before what is in it.
    /// Nodes that `keep` refuses count as absent.
    pub fn compare(
        &self,
        before: Digest,
        after: Digest,
        keep: fn(&Node) -> bool,
    ) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        self.compare_into(Path::new(""), [Some(before), Some(after)], keep, &mut changes)?;
        Ok(changes)
    }

    fn compare_into(
        &self,
        folder: &Path,
        sides: [Option<Digest>; 2],
        keep: fn(&Node) -> bool,
        changes: &mut Vec<Change>,
    ) -> Result<()> {
        if sides[0] == sides[1] {
            return Ok(());
        }
        let trees = [self.tree_or_empty(sides[0])?, self.tree_or_empty(sides[1])?];
        let names: BTreeSet<_> =
            trees.iter().flat_map(|tree| &tree.0).map(|entry| &entry.name).collect();
        for name in names {
            let [before, after] = trees.each_ref().map(|tree| tree.get(name).copied().filter(keep));
            if before != after {
                let path = folder.join(name);
                changes.push(Change { path: Raw::new(&path), before, after });
                self.compare_into(
                    &path,
                    [subtree(before.as_ref()), subtree(after.as_ref())],
                    keep,
                    changes,
                )?;
            }
        }
        Ok(())
    }

    fn tree_or_empty(&self, digest: Option<Digest>) -> Result<Tree> {
        digest.map_or(Ok(Tree::default()), |digest| self.tree(digest))
    }
}

impl Transaction<'_> {
    /// The tree with each change's `after` put at its path; of two for one path, the later counts.
    /// A folder keeps what it held, and a path whose parent is no folder is passed over.
    pub fn edit_tree(&self, root: Digest, changes: &[Change]) -> Result<Digest> {
        let mut edits = Edits::default();
        for change in changes {
            let edit = change
                .path
                .iter()
                .fold(&mut edits, |edits, name| edits.below.entry(name).or_default());
            edit.node = Some(change.after);
        }
        if changes.is_empty() { Ok(root) } else { self.edit_folder(Some(root), &edits) }
    }

    fn edit_folder(&self, old: Option<Digest>, edits: &Edits) -> Result<Digest> {
        let entries = self.tree_or_empty(old)?.0.into_iter();
        let mut entries: BTreeMap<OsString, Node> =
            entries.map(|entry| (entry.name, entry.node)).collect();
        for (&name, edit) in &edits.below {
            let old = entries.remove(name);
            if let Some(mut node) = edit.node.unwrap_or(old) {
                if node.is_folder() {
                    node.digest = self.edit_folder(subtree(old.as_ref()), edit)?;
                }
                entries.insert(name.to_owned(), node);
            }
        }
        self.put_tree(entries.iter().map(|(name, node)| (name.as_os_str(), node)))
    }
}

#[derive(Default)]
struct Edits<'a> {
    /// Unset for a folder that is only on the way to an edit.
    node: Option<Option<Node>>,
    below: BTreeMap<&'a OsStr, Edits<'a>>,
}

fn subtree(node: Option<&Node>) -> Option<Digest> {
    node.filter(|node| node.is_folder()).map(|node| node.digest)
}
