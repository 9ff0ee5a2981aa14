//! A store and two bundles that the first release wrote. Every later one must open them, so they are never made anew.

use crate::{rig::Rig, support::REPOSITORY};

fn with_fixtures() -> Rig {
    let rig = Rig::for_user();
    rig.install(format!("{REPOSITORY}/crates/world/tests/format-1"), "kept");
    rig
}

#[test]
fn the_store_opens_whole_and_takes_more_work() {
    let rig = with_fixtures();
    // In place of a new store, as after an upgrade; and then as a backup.
    for open in [
        "world ls; cd ~/.local/share/world/projects/*; rm store.sqlite*; gunzip < ~/kept/store.sqlite.gz > store.sqlite",
        "gunzip < ~/kept/store.sqlite.gz > $TOP/backup; world restore $TOP/backup",
    ] {
        rig.sh(open);
        rig.sh(
            "world verify --checkpoint ~/kept/checkpoint --key ~/kept/project.pub; world replay",
        );
        assert_eq!(rig.names(), ["open", "fix"]);
        assert_eq!(rig.changes(&["open"]), ["added notes"]);
        assert_eq!(rig.run("open", "cat app.conf notes"), "retries = 5\nnot yet applied\n");

        let why = rig.json(&["why", "-w", "fix", "app.conf:1"]);
        assert_eq!(
            (&why["call"]["tool"], &why["read"][0]["path"]),
            (&"edit".into(), &"SPEC".into())
        );
        rig.sh("world log > /dev/null; rm -f $TOP/run.tar; world target bundle lab $TOP/run.tar; cmp $TOP/run.tar ~/kept/run.tar");
    }
}

#[test]
fn the_bundles_verify_and_the_release_is_authorized() {
    let rig = with_fixtures();
    rig.sh("cd ~/kept; world verify run.tar --key project.pub");
    let authorize = "cd ~/kept; world gate authorize release.tar --policy policy.yaml --key gate.pub --commit $(cat commit) --at $(cat time)";
    rig.try_sh(authorize).ended(0, "AUTHORIZED");
}
