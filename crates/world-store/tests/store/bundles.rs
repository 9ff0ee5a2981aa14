//! Bundles and checkpoints: whatever is changed is noticed, and named.

use std::{assert_matches, io::Cursor};

use proptest::{prelude::*, test_runner::RngSeed};
use world_store::{
    PART_SIZE, Store,
    bundle::{self, Checkpoint, Departure, PrivateKey, Rejection, Sealer, Subject},
};

use crate::{append, store};

fn append_many(store: &Store, count: usize) {
    for _ in 0..count {
        append(store);
    }
}

fn exported(store: &Store, key: &PrivateKey, records: &[(&str, &[u8])], log: &[u64]) -> Vec<u8> {
    let sealed = store.write(|tx| {
        let mut sealer = Sealer::new(tx, key);
        sealer.about(Subject::new("source", "gitCommit", "c0ffee"));
        records.iter().try_for_each(|(name, content)| sealer.record(name, content).map(drop))?;
        sealer.log(log.iter().copied())?;
        sealer.seal("urn:example:test", &7)
    });
    let mut file = Vec::new();
    store.export_bundle(sealed.unwrap().envelope, &mut file).unwrap();
    file
}

fn rejection(file: &[u8], key: &PrivateKey) -> Option<Rejection> {
    bundle::verify(Cursor::new(file), &key.public()).err()
}

#[test]
fn every_changed_byte_and_every_cut_is_noticed() {
    let (store, key) = (store(), PrivateKey::generate().unwrap());
    append_many(&store, 3);
    let file = exported(&store, &key, &[("a", b"first record"), ("b/empty", b"")], &[1]);
    assert!(rejection(&file, &key).is_none());
    let first = file.windows(12).position(|window| window == b"first record").unwrap();
    for position in 0..file.len() {
        let mut changed = file.clone();
        changed[position] ^= 1 << (position % 8);
        let said = rejection(&changed, &key).unwrap_or_else(|| panic!("at {position}")).to_string();
        if (first - 512..first + 512).contains(&position) {
            assert!(said.starts_with("record `a` is damaged"), "at {position}: {said}");
        }
    }
    for length in 0..file.len() {
        assert!(rejection(&file[..length], &key).is_some(), "cut to {length}");
    }
    assert!(rejection(&[&file[..], &[0]].concat(), &key).is_some());
    assert_matches!(rejection(&file, &PrivateKey::generate().unwrap()), Some(Rejection::OtherKey));
}

#[test]
fn a_record_cannot_name_a_way_out_or_be_given_twice() {
    let (store, key) = (store(), PrivateKey::generate().unwrap());
    for name in ["../a", "/a", "a//b", "a b", "", "envelope.json", "taken", &"n".repeat(101)] {
        let added = store.write(|tx| {
            let mut sealer = Sealer::new(tx, &key);
            sealer.record("taken", b"").and_then(|_| sealer.record(name, b""))
        });
        assert!(added.unwrap_err().to_string().contains("cannot name a record"), "{name}");
    }
}

#[test]
fn every_entry_of_every_small_log_is_proven() {
    let (store, key, mut hashes) = (store(), PrivateKey::generate().unwrap(), Vec::new());
    for size in 1..=34 {
        hashes.push(append(&store));
        let file = exported(&store, &key, &[], &Vec::from_iter(0..size));
        let bundle = bundle::verify(Cursor::new(file), &key.public()).unwrap();
        assert_eq!(bundle.checkpoint().unwrap().head(), store.head().unwrap());
        assert_eq!(Vec::from_iter(bundle.entries().iter().map(|entry| entry.hash)), hashes);
    }
}

#[test]
fn a_proof_from_another_log_is_refused_though_it_is_signed() {
    let (stores, key) = ([store(), store()], PrivateKey::generate().unwrap());
    let [mut own, mut other] = stores.each_ref().map(|store| {
        append_many(store, 2);
        bundle::verify(Cursor::new(exported(store, &key, &[], &[0])), &key.public()).unwrap()
    });
    let sealed = stores[0].write(|tx| {
        let mut sealer = Sealer::new(tx, &key);
        sealer.record("log/checkpoint", &own.record("log/checkpoint").unwrap())?;
        sealer.record("log/proofs.jsonl", &own.record("log/proofs.jsonl").unwrap())?;
        sealer.record("log/entries.jsonl", &other.record("log/entries.jsonl").unwrap())?;
        sealer.seal("urn:example:test", &())
    });
    let mut file = Vec::new();
    stores[0].export_bundle(sealed.unwrap().envelope, &mut file).unwrap();
    assert!(rejection(&file, &key).unwrap().to_string().contains("line 1 is not in the log"));
}

#[test]
fn a_checkpoint_tells_a_longer_log_from_a_shorter_or_another() {
    let (own, other, key) = (store(), store(), PrivateKey::generate().unwrap());
    append_many(&own, 5);
    let note = own.checkpoint(&key).unwrap();
    let witnessed = note.replace("\n\n", "\n\n\u{2014} witness.example AAAAAAAA\n");
    let checkpoint = Checkpoint::open(&witnessed, &key.public()).unwrap();
    for found in 0..8 {
        let departure = match found {
            ..5 => Departure::Shortened { found, signed: 5 },
            _ => Departure::Forked { signed: 5 },
        };
        assert_eq!(other.departure_from(&checkpoint).unwrap(), Some(departure));
        assert_eq!(own.departure_from(&checkpoint).unwrap(), None);
        append(&own);
        append(&other);
    }
    let edited = Checkpoint::open(&note.replace("\n5\n", "\n4\n"), &key.public());
    assert_matches!(edited, Err(Rejection::Signature));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn records_of_any_size_come_back(sizes in prop::collection::vec(prop_oneof![0..1100usize, Just(PART_SIZE + 512)], 0..5)) {
        let (store, key) = (store(), PrivateKey::generate().unwrap());
        let made: Vec<_> = sizes.iter().enumerate().map(|(number, &size)| (format!("r/{number}"), vec![number as u8; size])).collect();
        let records: Vec<_> = made.iter().map(|(name, content)| (&**name, &content[..])).collect();
        let mut bundle = bundle::verify(Cursor::new(exported(&store, &key, &records, &[])), &key.public()).unwrap();
        for (name, content) in records {
            prop_assert!(bundle.record(name).unwrap() == content);
        }
    }
}
