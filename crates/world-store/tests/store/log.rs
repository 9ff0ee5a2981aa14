//! The log: its hashes, its root, and writers that race.

use std::{assert_matches, thread};

use world_core::Digest;
use world_store::{Error, Store};

use crate::{append, store};

#[test]
fn the_root_is_that_of_rfc_6962() {
    fn root(leaves: &[Digest]) -> Digest {
        match leaves {
            [] => Digest::of([]),
            [leaf] => *leaf,
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                Digest::of([&[1], &root(left).0[..], &root(right).0[..]].concat())
            }
        }
    }
    let (store, mut leaves) = (store(), Vec::new());
    for _ in 0..40 {
        assert_eq!(store.head().unwrap().root, root(&leaves));
        leaves.push(append(&store));
    }
}

#[test]
fn an_entry_is_hashed_as_documented_and_a_rehashed_forgery_breaks_the_chain() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    let hashes = [append(&store), append(&store)];
    let body = |kind| {
        format!(
            r#"{{"data":null,"index":0,"kind":"{kind}","previous":null,"time":"{}"}}"#,
            store.entry(0).unwrap().time
        )
    };
    let leaf = |body: &str| Digest::of([b"\0", body.as_bytes()].concat());
    assert_eq!(hashes[0], leaf(&body("note")));

    let (forged, raw) = (body("fake"), rusqlite::Connection::open(store.path()).unwrap());
    raw.execute(
        "UPDATE log SET body = ?1, hash = ?2, subtree = ?2 WHERE position = 0",
        (forged.as_bytes(), leaf(&forged).0),
    )
    .unwrap();
    assert_matches!(store.verify(&Default::default()), Err(Error::DamagedEntry { index: 1, .. }));
}

#[test]
fn writers_that_open_a_new_store_at_once_lose_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Store::open(&folder.path().join("store")).unwrap();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| [(); 10].map(|()| append(&open())));
        }
    });
    assert_eq!(open().verify(&Default::default()).unwrap().head.size, 80);
}
