//! The store's formats and algorithms, against plain models of them.
#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod bundles;
mod log;

use std::{collections::BTreeMap, ops::Range, path::Path};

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

fn add_files(store: &Store, root: Digest, numbers: Range<u32>) -> Digest {
    let add = |number| Change {
        path: Raw::new(format!("file-{number}")),
        before: None,
        after: Some(node(Kind::File, 0)),
    };
    store.stage(|tx| tx.edit_tree(root, &Vec::from_iter(numbers.map(add)))).unwrap()
}

#[test]
fn versions_of_a_long_listing_share_what_has_not_changed() {
    let (store, apart) = (store(), store());
    let first = add_files(&store, Tree::empty_digest(), 0..3000);
    let last = (3000..3050).fold(first, |root, number| add_files(&store, root, number..number + 1));
    assert_eq!(last, add_files(&apart, Tree::empty_digest(), 0..3050));
    let listing = store.get(last).unwrap();
    assert_eq!((Digest::of(&listing), store.size_of(last).unwrap()), (last, listing.len() as u64));

    let kept = Draft { kind: "note".into(), trees: vec![last], ..Draft::default() };
    store.write(|tx| tx.put(&[0]).and(tx.append(kept))).unwrap();
    let of_fifty_versions = store.collect_garbage().unwrap().bytes;
    assert!(of_fifty_versions < 4 * listing.len() as u64, "{of_fifty_versions}");
    assert_eq!(store.tree(last).unwrap().entries().len(), 3050);
    store.verify(&Default::default()).unwrap();
}

#[test]
fn a_file_may_end_in_the_very_bytes_of_a_long_listing() {
    let store = store();
    let tree = add_files(&store, Tree::empty_digest(), 0..3000);
    let file = [vec![1; PART_SIZE], store.get(tree).unwrap()].concat();
    let digest = store.write(|tx| tx.put(&file)).unwrap();
    assert_eq!(add_files(&store, Tree::empty_digest(), 0..3000), tree);
    assert!(store.get(digest).unwrap() == file);
    assert_eq!(store.holders_of(tree).unwrap(), [digest]);
    store.verify(&Default::default()).unwrap();
}

#[test]
fn a_failed_transaction_leaves_nothing_and_the_next_one_works() {
    let store = store();
    let failed = store.stage(|tx| tx.put(b"lost").and(tx.get(Digest::of("absent"))));
    assert!(failed.is_err() && !store.contains(Digest::of("lost")).unwrap());
    assert!(store.contains(store.stage(|tx| tx.put(b"kept")).unwrap()).unwrap());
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
