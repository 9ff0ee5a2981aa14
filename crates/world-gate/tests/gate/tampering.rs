//! No change to a bundle is authorized, and no input is a panic.

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use world_gate::Code;
use world_store::{
    Store,
    bundle::{Envelope, Statement},
};

use crate::{
    exercise::exercise,
    support::{Case, codes},
};

/// Flips, overwrites, inserts, removes, cuts or swaps.
fn edited(file: &[u8], (how, at, other, byte): (u8, Index, Index, u8)) -> Vec<u8> {
    let (mut file, at, other) = (file.to_vec(), at.index(file.len()), other.index(file.len()));
    match how % 6 {
        0 => file[at] ^= 1 << (byte % 8),
        1 => file[at] = byte,
        2 => file.insert(at, byte),
        3 => drop(file.remove(at)),
        4 => file.truncate(at),
        _ => (0..512)
            .for_each(|offset| file.swap(at / 512 * 512 + offset, other / 512 * 512 + offset)),
    }
    file
}

fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(9),
        failure_persistence: None,
        ..Default::default()
    };
    proptest::test_runner::TestRunner::new(config)
}

#[test]
fn any_change_to_a_bundle_is_denied() {
    let case = Case::new();
    let bundle = case.bundle();
    assert!(case.judge(&bundle).is_authorized());
    let check = |edit| {
        let changed = edited(&bundle, edit);
        let verdict = case.judge(&changed);
        prop_assert!(
            changed == bundle || matches!(codes(&verdict)[..], [Code::Tampered | Code::Malformed])
        );
        Ok(())
    };
    seeded(3000).run(&any::<(u8, Index, Index, u8)>(), check).unwrap();
}

#[test]
fn a_change_within_a_claim_names_its_record() {
    let case = Case::new();
    let bundle = case.bundle();
    let claim = serde_json::to_vec(&case.claims[1]).unwrap();
    let start = bundle.windows(claim.len()).position(|it| it == claim).unwrap();
    for position in start..start + claim.len() {
        let mut changed = bundle.clone();
        changed[position] ^= 1;
        let record = case.judge(&changed).reasons.remove(0).record;
        assert_eq!(record.as_deref(), Some("claims/002-scenario-models-pay.yaml.json"));
    }
}

#[test]
fn a_repeated_key_is_refused_even_when_it_is_signed() {
    let key = Case::new().key;
    let opens = |digest: &str, predicate: &str| {
        let text = format!(
            r#"{{"_type":"https://in-toto.io/Statement/v1","subject":[{{"name":"a","digest":{{{digest}}}}}],"predicateType":"t","predicate":{{{predicate}}}}}"#
        );
        let envelope = Envelope::sign("application/vnd.in-toto+json", text.as_bytes(), &key);
        Statement::open(&envelope, &key.public()).unwrap().is_ok()
    };
    let (once, twice) = (r#""a":"1""#, r#""a":"1","a":"2""#);
    assert_eq!([opens(once, once), opens(twice, once), opens(once, twice)], [true, false, false]);
}

#[test]
fn damaged_parts_are_no_panic_even_when_they_are_signed() {
    let (case, store) = (Case::new(), Store::open(":memory:".as_ref()).unwrap());
    let statement = include_bytes!("../../../../fuzz/bundle-seeds/statement.json").to_vec();
    assert!(exercise(&statement, &case.key, &store));
    let (claim, policy) =
        (serde_json::to_vec(&case.claims[0]).unwrap(), case.policy.canonical().into());
    let samples = [statement, claim, policy, "[".repeat(100_000).into()];
    let check = |(sample, (how, at, other, byte)): (Index, (u8, Index, Index, u8))| {
        exercise(
            &edited(sample.get::<Vec<u8>>(&samples), (how % 5, at, other, byte)),
            &case.key,
            &store,
        );
        Ok(())
    };
    seeded(400).run(&any::<(Index, (u8, Index, Index, u8))>(), check).unwrap();
}
