//! What goes into a target is what was meant, and a refusal costs none of what it holds.

use serde_json::json;

use crate::{rig::Rig, target_rig::Lab};

#[test]
fn a_refused_command_or_push_leaves_the_files_of_a_stopped_target() {
    let rig = Rig::for_self();
    let lab = Lab::new(&rig, None);
    lab.sh("mkdir src; echo 1 > src/a");
    lab.create("--input src");
    lab.exec("echo result > r");
    lab.target("stop t").succeeded();
    for (words, status, saying) in [
        ("exec t --cwd typo -- true", 125, "no folder `typo`"),
        ("exec t --cwd src/a --detach -- true", 125, "no folder `src/a`"),
        ("push t src/a src", 2, "cannot replace the folder"),
        ("push t src/a new/", 2, "not in a slash"),
        ("push t src src/a", 2, "a file or a link is in the way"),
        ("push t src/a src/a/b", 2, "in the way at `src/a`"),
        ("pull t r src", 2, "cannot replace the folder"),
    ] {
        lab.target(words).ended(status, saying);
    }
    assert_eq!(lab.sh("world target pull t r >&2; world apply >&2; cat r"), "result\n");
}

#[test]
fn a_push_never_passes_an_old_file_off_as_the_projects() {
    let rig = Rig::for_self();
    let lab = Lab::new(&rig, None);
    lab.sh(
        "echo built > .gitignore; mkdir built src; echo old > built/app; touch src/gone src/kept",
    );
    lab.sh("world run -w w --hide built/private -- touch src/own");
    lab.create("");
    lab.sh("echo CANARY | tee built/private > built/.env");
    lab.target("push t built").succeeded();
    lab.sh("echo newer > built/app; echo 1 > added; rm src/gone");
    for path in ["built/app", "built", "added", "src"] {
        lab.target(&format!("push t {path}")).ended(2, "--project, or --workspace w");
    }
    lab.sh("world target push t src/kept; world target push t src/own; world target push t built/app old -w w");
    lab.target("push t built --project").succeeded();
    assert_eq!(lab.exec("cat old built/app; ls -A built"), "old\nnewer\napp\n");
    assert_eq!(lab.names(), ["w"]);
    lab.assert_sound();
}

#[test]
fn an_old_file_is_told_by_its_content_and_mode_and_not_by_its_time() {
    let rig = Rig::for_self();
    let lab = Lab::new(&rig, None);
    lab.sh("echo 'dist*' > .gitignore; mkdir dist dist.new; echo 1 | tee dist/app applied own script > touched; echo 2 > dist.new/app; touch -d 2020-01-01 dist.new/app");
    lab.run("w", "echo 2 | tee applied own > dist/made");
    lab.create("");
    lab.sh("world apply w applied; echo 3 | tee applied > own; chmod +x script; touch touched; mv dist dist.old; mv dist.new dist");
    for path in ["applied", "script", "dist"] {
        lab.target(&format!("push t {path}")).ended(2, "--project, or --workspace w");
    }
    lab.sh("for path in own touched dist/made; do world target push t $path; done");
}

#[test]
fn a_workspace_that_was_never_used_does_not_hold_a_new_target_to_old_inputs() {
    let rig = Rig::for_self();
    let lab = Lab::new(&rig, None);
    lab.sh("echo old > a; world target create one; world target create two");
    assert_eq!(lab.names().len(), 1);
    lab.sh("echo newer > a");
    lab.create("--input a");
    assert_eq!(lab.exec("cat a"), "newer\n");
}

#[test]
fn a_bundle_keeps_the_files_beside_a_link_masks_names_and_outlasts_its_target() {
    let rig = Rig::for_self();
    let lab = Lab::new(&rig, None);
    lab.create("--output report=out");
    lab.sh("world target exec t -e MY_TOKEN=CANARY987654321 -- sh -c 'mkdir -m 700 out; echo r > out/report; ln -s report out/latest; touch a-$MY_TOKEN'");
    let run = lab.seal();
    assert_eq!(lab.sh("cat $(find $TOP/b/outputs -type f)"), "r\n");
    assert_eq!(
        [&run["gaps"][0]["signal"], &run["gaps"][0]["count"]],
        [&json!("outputs"), &json!(1)]
    );
    let files = lab.record("files.json");
    assert!(files.contains("\"a-") && !files.contains("CANARY"), "{files}");
    lab.sh("world target pull t out; world apply; test $(stat -c %a out) = 700");
    lab.sh(
        "world target destroy t; world target bundle t $TOP/late.tar; cmp $TOP/late.tar $TOP/b.tar",
    );
    lab.target("bundle t@1 $TOP/late.tar").ended(2, "t is destroyed");
}
