//! What the fuzzer does with each input, here so that it always compiles and its findings stay tested.

use world_gate::{Expected, Policy, Submitted, authorize};
use world_store::{
    Store,
    bundle::{Envelope, PrivateKey, Sealer},
};

/// As a whole file, which no key signed; then as each part of a bundle that a trusted key did sign,
/// since a fuzzer would never get past the signature. Tells whether it was judged as a statement.
pub fn exercise(input: &[u8], key: &PrivateKey, store: &Store) -> bool {
    let policy = Policy::parse("release: {tests: {unit: make}}").unwrap();
    let judge = |file: &[u8]| {
        let expected = Expected::new("c0ffee", jiff::Timestamp::UNIX_EPOCH);
        let verdict = authorize(file, &policy, &[key.public()], &expected);
        verdict.statement().sign(key).unwrap();
        verdict.markdown();
        verdict
    };
    assert!(!judge(input).is_authorized());

    let envelope = Envelope::sign("application/vnd.in-toto+json", input, key);
    let envelope = serde_json::to_vec(&envelope).unwrap();
    let mut file = tar::Builder::new(Vec::new());
    for (name, content) in [("envelope.json", &envelope[..]), ("policy.json", &[])] {
        // As the store writes it, since any other header is refused.
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(1);
        file.append_data(&mut header, name, content).unwrap();
    }
    let is_statement = judge(&file.into_inner().unwrap()).signer.is_some();

    // Rolled back, so that the store does not grow.
    let _ = store.write(|tx| {
        let (mut sealer, mut file) = (Sealer::new(tx, key), Vec::new());
        sealer.record("policy.json", input).unwrap();
        sealer.record("claims/1.json", input).unwrap();
        let release = serde_json::json!({
            "commit": "c0ffee", "tree": "", "policy": policy.digest(), "artifacts": [],
            "sealed_at": "1970-01-01T00:00:00Z",
        });
        let sealed = sealer.seal("urn:world:release-evidence:v1", &release).unwrap();
        tx.export_bundle(sealed.envelope, &mut file).unwrap();
        let verdict = judge(&file);
        let blamed = verdict.reasons.first().and_then(|it| it.record.as_deref());
        assert!(verdict.signer.is_some() || blamed == Some("claims/1.json"), "{blamed:?}");
        Err::<(), _>(world_store::Error::from(std::io::Error::other("done")))
    });

    let text = String::from_utf8_lossy(input);
    drop(Submitted::parse(&text));
    if let Ok(policy) = Policy::parse(&text) {
        assert_eq!(Policy::parse(policy.canonical()).unwrap().digest(), policy.digest());
    }
    is_statement
}
