//! `world demo`, with nothing on PATH and no HOME.

use crate::rig::Rig;

as_each_user! {
    fn the_demo_tells_the_whole_story_and_leaves_nothing(rig) {
        let told = rig.sh("mkdir $TOP/tmp; env -i TMPDIR=$TOP/tmp $TOP/bin/world demo; rmdir $TOP/tmp; test ! -e ~/.local");
        let mut rest = &told[..];
        for turn in [
            "Workspace.Delete", "+largest_payout=10000", "hold-2 reaches payouts more than 34.082 s late", "DENIED",
            "+        after: 2m 15s", "PROVED_WITHIN_MODEL", "AUTHORIZED", "DENIED", "claims/", "had read   payout.yaml", "world run -- claude",
        ] {
            rest = rest.split_once(turn).unwrap_or_else(|| panic!("no {turn:?} in its place:\n{told}")).1;
        }
    }
}

#[test]
fn the_demos_commit_is_the_one_that_git_would_make() {
    let rig = Rig::for_user();
    let told = rig.sh("TMPDIR=$TOP world demo --keep");
    let commit = rig.sh(r#"cd $TOP/world-demo-*/payouts; WORLD_HOME=../state world verify >&2; git init -q; git add -A
        export GIT_AUTHOR_NAME=World GIT_COMMITTER_NAME=World GIT_AUTHOR_EMAIL= GIT_COMMITTER_EMAIL= GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000'
        git commit-tree -m 'Files given to the gate' $(git write-tree)"#);
    assert!(told.contains(&format!("AUTHORIZED: commit {}", commit.trim())), "{commit}{told}");
}
