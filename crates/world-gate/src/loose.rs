//! Makes a commit of a few files, without git.

use std::collections::BTreeMap;

use crate::{Commit, git::object_id};

/// By their names, which hold no `/`.
pub type LooseFiles<'a> = BTreeMap<&'a str, Vec<u8>>;

const MESSAGE: &str = "Files given to the gate\n";

/// Its ids are those that git would give. It has no parent, and is dated 1970.
pub fn commit(files: &LooseFiles) -> Commit {
    let entry = |(name, content): (&&str, &Vec<u8>)| {
        [format!("100644 {name}\0").as_bytes(), &object_id("blob", content)].concat()
    };
    let tree = hex::encode(object_id("tree", &files.iter().flat_map(entry).collect::<Vec<_>>()));
    let text =
        format!("tree {tree}\nauthor World <> 0 +0000\ncommitter World <> 0 +0000\n\n{MESSAGE}");
    Commit {
        id: hex::encode(object_id("commit", text.as_bytes())),
        tree,
        parents: Vec::new(),
        message: MESSAGE.into(),
    }
}
