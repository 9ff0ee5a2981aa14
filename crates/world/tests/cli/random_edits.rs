//! Random edits give the same tree after `apply` as when made directly, and `undo` takes them back.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::rig::Rig;

/// `mv` would fall back to copying, and hide a rename that the overlay refused.
const PRELUDE: &str = r#"set +e; exec 2>/dev/null
ren() { perl -e 'rename $ARGV[0], $ARGV[1] or exit 1' "$@"; }
"#;

fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(&["a", "b", "c"][..]), 1..=3)
        .prop_map(|names| names.join("/"))
}

/// Many fail, as creating a file in a file does. They must fail alike inside and outside.
fn edit() -> impl Strategy<Value = String> {
    let mode = prop::sample::select(&["755", "644", "700", "600", "555", "444", "000", "1777"][..]);
    (0..13, path(), path(), mode, 0..100).prop_map(|(kind, p, q, mode, n)| {
        let edit = match kind {
            0 => format!("mkdir -p {p}"),
            1 => format!("echo {n} > {p}"),
            2 => format!("echo {n} >> {p}"),
            3 => format!("rm -rf {p}"),
            4 => format!("rm -rf {p}; mkdir -p {p}"),
            5 => format!("rm -rf {p}; mkdir -p {p}/b; echo {n} > {p}/a"),
            6 => format!("rm -rf {p}; echo {n} > {p}"),
            7 | 8 => format!("ren {p} {q}"),
            9 => format!("chmod {mode} {p}"),
            10 => format!("ln -sT {q} {p}"),
            11 => format!("rmdir {p}"),
            _ => format!("ren {p} t; ren {q} {p}; ren t {q}"),
        };
        format!("{edit}; echo $?\n")
    })
}

as_each_user! {
    fn apply_matches_a_direct_run(first) {
        let edits = |count| prop::collection::vec(edit(), count).prop_map(|edits| format!("{PRELUDE}{}", edits.concat()));
        let cases = std::env::var("PROPTEST_CASES").map_or(25, |cases| cases.parse().unwrap());
        let config = Config { cases, rng_seed: RngSeed::Fixed(19), failure_persistence: None, max_shrink_iters: 200, ..Config::default() };
        let result = TestRunner::new(config).run(&(edits(0..8), edits(1..12), edits(0..12)), |(setup, early, late)| {
            let (direct, forked) = (first.sibling(), first.sibling());
            for rig in [&direct, &forked] {
                rig.sh("mkdir -p a/a a/b/c b/b; for f in a/a/a a/a/b a/c b/a b/b/c c; do echo $f > $f; done");
                // What the owner cannot read is left out of a fork.
                rig.sh(&format!("{setup}chmod -R u+rX ."));
            }
            let before = forked.tree();
            prop_assert_eq!(forked.run("w", &early), direct.sh(&early));
            // The rest runs on a copy of the layers.
            forked.sh("world fork w x");
            prop_assert_eq!(forked.run("x", &late), direct.sh(&late));
            prop_assert_eq!(forked.tree(), before.clone());

            forked.sh("world apply x");
            prop_assert_eq!(forked.tree(), direct.tree());
            forked.world(&["undo"]).ended(if direct.tree() == before { 1 } else { 0 }, "");
            prop_assert_eq!(forked.tree(), before);
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{failure}"));
    }
}
