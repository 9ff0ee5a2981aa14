//! Judges whatever bytes it is given: as a bundle, as each signed part of one, and as a policy.
#![no_main]

use world_store::{Store, bundle::PrivateKey};

#[path = "../../crates/world-gate/tests/gate/exercise.rs"]
mod exercise;

thread_local! {
    static SIGNER: (PrivateKey, Store) =
        (PrivateKey::generate().unwrap(), Store::open(":memory:".as_ref()).unwrap());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    SIGNER.with(|(key, store)| exercise::exercise(input, key, store));
});
