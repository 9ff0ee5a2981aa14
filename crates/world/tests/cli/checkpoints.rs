//! A log that was shortened, restored or forked, against a checkpoint kept elsewhere.

use crate::rig::Rig;

#[test]
fn a_shortened_restored_or_forked_log_fails_against_a_checkpoint() {
    let rig = Rig::for_user();
    rig.run("w", "echo 1 > a");
    rig.sh("world backup $TOP/early");
    rig.run("w", "echo 2 > a");
    rig.sh("world checkpoint > $TOP/kept; world key > $TOP/key");
    let against = || rig.try_sh("world verify --checkpoint $TOP/kept --key $TOP/key");
    rig.run("w", "echo 3 > a");
    against().ended(0, "complete: the checkpoint's 5 entries");

    rig.sh("world restore $TOP/early");
    rig.world(&["verify"]).ended(0, "completeness is unknown");
    against().ended(1, "shortened: it has 3 of the 5 entries");
    rig.run("w", "echo 2 > a");
    against().ended(1, "forked: its first 5 entries");
    rig.try_sh("world verify --checkpoint $TOP/kept").ended(1, "forked");

    rig.sh(
        "rm -rf ~/.local/share/world 2>/dev/null || { chmod -R u+rwx ~/.local; rm -rf ~/.local; }",
    );
    against().ended(1, "shortened: it has 0 of the 5 entries");
}

#[test]
fn a_checkpoint_or_key_that_is_not_one_is_named() {
    let rig = Rig::for_user();
    rig.try_sh("world verify --checkpoint /dev/null").ended(2, "give the signer's public key");
    rig.run("w", "echo 1 > a");
    rig.sh("world checkpoint > kept; world key > key; sed s/^3$/2/ kept > edited; sed 's/$/\r/' kept > mailed");
    rig.try_sh("world verify --checkpoint mailed").ended(0, "complete");
    rig.try_sh("world verify --checkpoint edited").ended(1, "signature does not match");
    rig.try_sh("world verify --checkpoint key").ended(1, "it is not a checkpoint");
    rig.try_sh("world verify key").ended(1, "it is not a bundle");
    rig.try_sh("world verify absent").ended(2, "absent: No such file");
    rig.try_sh("world verify --checkpoint kept --key kept").ended(2, "not an Ed25519 public key");
    rig.try_sh("world verify kept --key ~/.local/share/world/keys/*")
        .ended(2, "it is a private key");
    rig.sh("openssl genpkey -algorithm ed25519 | openssl pkey -pubout > other");
    rig.try_sh("world verify --checkpoint kept --key other").ended(1, "not signed with this key");
}

#[test]
fn openssl_reads_the_key_and_accepts_the_checkpoint() {
    let rig = Rig::for_user();
    rig.sh("world checkpoint > note; world key > key
            openssl pkey -in ~/.local/share/world/keys/* -pubout | cmp - key
            test $(stat -c %a ~/.local/share/world/keys/*) = 600
            head -3 note > text; tail -1 note | cut -d' ' -f3 | base64 -d > signed; tail -c 64 signed > signature
            openssl pkeyutl -verify -pubin -inkey key -rawin -in text -sigfile signature
            { head -1 note; printf '\\001'; openssl pkey -pubin -in key -outform der | tail -c 32; } |
              openssl dgst -sha256 -binary | cmp -n 4 - signed");
}
