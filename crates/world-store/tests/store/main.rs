//! The store's formats and algorithms, against plain models of them.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod bundles;
mod log;

use std::{collections::BTreeMap, path::Path};

use proptest::{prelude::*, test_runner::RngSeed};
use world_core::{Digest, Raw};
use world_store::{Change, Class, Draft, Error, Kind, Node, PART_SIZE, Store, Tree};

fn store() -> Store {
    Store::open(Path::new(":memory:")).unwrap()
}

fn node(kind: Kind, content: u8) -> Node {
    let digest = if kind == Kind::Folder { Tree::empty_digest() } else { Digest::of([content]) };
    Node { kind, class: Class::Source, mode: 0o644, mtime_ns: 1_000_000_000, size: 1, digest }
}

fn append(store: &Store) -> Digest {
    store.write(|tx| tx.append(Draft { kind: "note".into(), ..Draft::default() })).unwrap().hash
}

/// The expected digest was computed from `docs/formats.md`, apart from this code.
#[test]
fn the_tree_encoding_is_pinned() {
    let digest =
        store().write(|tx| tx.put_tree([("a".as_ref(), &node(Kind::File, b'x'))])).unwrap();
    assert_eq!(digest.hex(), "66a967296850b348173e073da3c8bcda744b463e4a2f1097eb9722357d80783a");
}

#[test]
fn a_tree_cannot_name_a_way_out() {
    for name in ["..", ".", "a/b", "a\0"] {
        let store = store();
        let digest =
            store.write(|tx| tx.put_tree([(name.as_ref(), &node(Kind::File, 0))])).unwrap();
        assert!(matches!(store.tree(digest), Err(Error::DamagedObject { .. })), "{name}");
    }
}

#[test]
fn objects_of_every_size_around_a_part_come_back_whole() {
    let store = store();
    for size in [0, 1, PART_SIZE - 1, PART_SIZE, PART_SIZE + 1, 2 * PART_SIZE, 2 * PART_SIZE + 7] {
        let bytes: Vec<u8> = (0..size).map(|position| (position % 251) as u8).collect();
        assert_eq!(
            store.write(|tx| tx.put_stream(&bytes[..])).unwrap(),
            (Digest::of(&bytes), size as u64)
        );
        assert_eq!(store.size_of(Digest::of(&bytes)).unwrap(), size as u64);
        assert_eq!(store.get(store.write(|tx| tx.put(&bytes)).unwrap()).unwrap(), bytes);
    }
    store.verify(&Default::default()).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn edited_trees_match_a_flat_map(edits in prop::collection::vec(("[ab](/[ab]){0,2}", 0..4u8), 1..20)) {
        let (store, mut model, mut roots) = (store(), BTreeMap::<Raw, Kind>::new(), vec![Tree::empty_digest()]);
        for (path, choice) in edits {
            let (path, after) = (Raw::new(path), [None, Some(Kind::File), Some(Kind::Folder), Some(Kind::Folder)][choice as usize]);
            let parent = Raw::new(path.parent().unwrap());
            if parent.bytes().is_empty() || model.get(&parent) == Some(&Kind::Folder) {
                model.retain(|other, _| after == Some(Kind::Folder) || !other.starts_with(&path));
                model.extend(after.map(|kind| (path.clone(), kind)));
            }
            let change = Change { path, before: None, after: after.map(|kind| node(kind, choice)) };
            roots.push(store.write(|tx| tx.edit_tree(roots[roots.len() - 1], &[change])).unwrap());
        }
        let (middle, last) = (roots[roots.len() / 2], roots[roots.len() - 1]);
        let listed = store.compare(roots[0], last, |_| true).unwrap().into_iter().map(|change| (change.path, change.after.unwrap().kind));
        prop_assert_eq!(listed.collect::<BTreeMap<_, _>>(), model);
        let difference = store.compare(middle, last, |_| true).unwrap();
        prop_assert_eq!(store.write(|tx| tx.edit_tree(middle, &difference)).unwrap(), last);
    }
}
