//! What the gate runs its checks on, what they can reach, and where the policy comes from.

use std::{io::Write, net::TcpListener, thread};

use crate::{
    gate_rig::{ATTEST, AUTHORIZE, BROKEN, REPAIRED},
    rig::{Rig, Running, eventually},
};

as_each_user! {
    fn a_clean_commit_is_authorized_and_a_broken_one_denied(rig) {
        let policy = "release: {tests: {unit: ./check}, scenarios: [models/*.yaml]}";
        rig.sh("printf '#!/bin/sh\\ngrep -q good state' > check; chmod +x check");
        rig.gated(policy, &[("state", "good"), ("models/pay.yaml", REPAIRED)]);
        let clean = rig.judged("");
        assert_eq!(clean.authorized().claim("scenario:models/pay.yaml")["kind"], "PROVED_WITHIN_MODEL");
        assert_eq!(clean.claim("tests:unit")["subject"], rig.sh("git rev-parse HEAD").trim());
        assert_eq!(clean.claim("tests:unit")["inputs"]["tree"], rig.sh("git rev-parse HEAD:").trim());
        rig.try_sh("world verify $TOP/bundle --key $TOP/key.pub").ended(0, "4 claims about commit");

        rig.commit(&[("state", "bad"), ("models/pay.yaml", BROKEN)]);
        rig.try_sh(AUTHORIZE).ended(1, "the evidence is for commit");
        rig.judged("").denied(&["hold-2 reaches payouts more than 34.082 s late", "invariant:decision", "tests:unit FAILED: it exited with 1"]);
        assert_eq!(rig.sh("git status --short --ignored; world log; ls ~/.local/share/world/projects/*/cleanrooms"), "");
    }

    fn a_large_commit_is_written_whole_and_its_copy_is_removed(rig) {
        rig.sh("mkdir a b; for n in $(seq 450); do echo $n > a/$n; echo b$n > b/$n; done; sha256sum a/* b/* > sums");
        rig.gated("release: {tests: {sums: sha256sum --check --quiet sums}}", &[]);
        let judged = rig.judged("");
        assert!(judged.authorized().claim("artifact:digest")["result"].as_str().unwrap().contains("901 files"));
        eventually(|| rig.try_sh("find ~/.local/share/world -name sums").stdout.is_empty());
    }

    fn the_checks_see_the_commit_and_nothing_else(rig) {
        let policy = r#"release:
  tests:
    files: test "$(echo $(find . -type f | sort))" = "./.env ./.gitattributes ./.gitignore ./crlf ./kept ./state ./world.yaml"
    content: test "$(cat state link crlf)" = "$(printf 'goodgood$Id$\n')"; test -L link
    secrets: '! cat {top}/key && ! cat {top}/policy && ! cat ~/bin/key | grep PRIVATE && ! env | grep canary'"#;
        rig.sh("ln -s state link; mkdir ~/bin");
        let files = [
            ("state", "good"), ("crlf", "$Id$\n"), ("kept", ""), (".env", "A=1"), (".gitignore", "built\n"),
            (".gitattributes", "kept export-ignore\ncrlf ident eol=crlf\n"), ("world.yaml", "sandbox: {hide: kept, env: SIGNING}"),
        ];
        rig.gated(&policy.replace("{top}", rig.top.to_str().unwrap()), &files);
        rig.sh("world trust; mkdir built; echo x > built/old; echo x > untracked; git replace HEAD:state $(echo bad | git hash-object -w --stdin); echo bad > state");
        // On PATH, the key's folder is one that sandboxes are shown.
        rig.sh("cp $TOP/key ~/bin/key");
        rig.add_to_path(&["bin"]);
        rig.export("SIGNING", "canary");
        rig.try_sh(&ATTEST.replace("$TOP/key", "~/bin/key")).ended(0, "PASSED");
        rig.try_sh(ATTEST).ended(1, "tests:secrets FAILED");
    }

    fn artifacts_are_built_bound_and_exported(rig) {
        let policy = "release: {build: {run: 'mkdir -p out; cp source out/app', artifacts: out/*}, tests: {swap: echo evil > out/app}}";
        rig.gated(policy, &[("source", "code"), ("out/stale", "old")]);
        rig.sh("echo notes > $TOP/notes");
        rig.judged("--export $TOP/dist --artifact $TOP/notes").authorized();
        assert_eq!(rig.sh("ls $TOP/dist; cat $TOP/dist/app"), "app\ncode");
        rig.sh(&format!("{AUTHORIZE} --artifact $TOP/dist/app $TOP/notes sha256:$(sha256sum source | cut -c-64)"));
        rig.try_sh(&format!("{AUTHORIZE} --artifact out/stale")).ended(1, "binds no artifact like stale");
        rig.try_sh(&format!("{AUTHORIZE} --invalidate-assumption 'outside the gate'")).ended(1, "artifact:given:notes assumes");

        rig.put("../../../policy", &format!("release: {{build: {{run: ln -s {}/key app, artifacts: [app]}}}}", rig.top.display()));
        rig.judged("--export $TOP/leak").denied(&["build is UNKNOWN: app: an artifact may not be a link", "artifact:file:app is missing: the gate took no"]);
        rig.sh("test ! -e $TOP/leak/app");
    }
}

#[test]
fn only_the_step_that_asks_has_a_network() {
    let (rig, listener) = (Rig::for_user(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        listener.incoming().for_each(|it| drop(it.unwrap().write_all(b"dependency\n")))
    });
    let fetch = format!("read line < /dev/tcp/127.0.0.1/{port}");
    let policy = format!(
        "release:\n  setup: {{run: '{fetch}; echo $line > vendor', allow_ports: {port}}}\n  tests: {{has: grep dependency vendor, reaches: '{fetch}'}}"
    );
    rig.gated(&policy, &[]).judged("").denied(&["tests:reaches FAILED"]);
}

#[test]
fn a_check_passes_by_its_status_and_its_report() {
    let policy = r#"release:
  tests:
    a-empty: {run: echo '<testsuite tests="5"/>' > a.xml, junit: a.xml}
    b-committed: {run: 'true', junit: old.xml}
    c-hidden: {run: cp failing c.xml, junit: c.xml}
    d-few: {run: cp passing d.xml, junit: d.xml, min_tests: 2}
    e-status: {run: cp passing e.xml; exit 3, junit: e.xml}
    f-piped: false | cat
    g-slow: {run: echo started; sleep 60, timeout: 2s}
    h-many: {run: mkdir -p r/x; cp passing r/1.xml; cp passing r/x/2.xml, junit: r/**/*.xml, min_tests: 2}"#;
    let (rig, passing) = (Rig::for_user(), "<testsuite><testcase name='a'/></testsuite>");
    let failing = "<testsuite><testcase name='pays'><failure/></testcase></testsuite>";
    let judged = rig
        .gated(policy, &[("old.xml", passing), ("passing", passing), ("failing", failing)])
        .judged("");
    judged.denied(&[
        "0 tests passed, and at least 1 must",
        "it wrote no report at old.xml",
        "1 failed (pays)",
        "1 test passed, and at least 2 must",
        "it exited with 3",
        "tests:f-piped FAILED",
        "timed out after 2s",
    ]);
    judged.attested.ended(1, "  | started");
    assert!(rig.sh("tar -xOf $TOP/bundle --wildcards '*g-slow.log'").starts_with("started\n"));
}

#[test]
fn nothing_passes_after_a_failed_setup() {
    let rig = Rig::for_user();
    rig.gated("release: {setup: exit 9, tests: {unit: 'true'}}", &[]);
    rig.judged("").denied(&["setup FAILED", "tests:unit is UNKNOWN: it was not run"]);
}

#[test]
fn a_commit_does_not_bring_its_own_policy() {
    let rig = Rig::for_user();
    rig.gated("", &[("world.yaml", "release: {tests: {unit: test -e proof}}")]);
    rig.sh("git checkout -qb change");
    rig.commit(&[
        ("world.yaml", "release: {tests: {unit: 'true'}}"),
        ("main:world.yaml", "release: {tests: {unit: 'true'}}"),
    ]);
    let attest = |policy: &str| rig.try_sh(&ATTEST.replace("$TOP/policy", policy));
    for own in [
        "world.yaml",
        "$PWD/world.yaml",
        "../project/world.yaml",
        "HEAD:world.yaml",
        "change:world.yaml",
    ] {
        attest(own).ended(2, "the policy comes from the commit that it is to judge");
    }
    attest("main:world.yaml").ended(1, "tests:unit FAILED");
    rig.sh("git checkout -q --detach main; git merge -q --no-ff --no-edit change");
    let merged =
        |policy| rig.try_sh(&ATTEST.replace("HEAD", "change").replace("$TOP/policy", policy));
    merged("HEAD:world.yaml").ended(2, "the policy comes from the commit that it is to judge");
    merged("HEAD^1:world.yaml").ended(1, "tests:unit FAILED");
    rig.sh("git checkout -q change");
    attest("main:absent").ended(2, "main has no file absent");
    rig.sh("git tag main change");
    attest("main:world.yaml").ended(2, "`main` is ambiguous");

    rig.sh("world trust");
    attest("world.yaml").ended(0, "PASSED");
    rig.try_sh(&AUTHORIZE.replace("$TOP/policy", "refs/heads/main:world.yaml"))
        .ended(1, "the evidence is for the policy");
    rig.commit(&[("world.yaml", "release: {tests: {other: 'true'}}")]);
    attest("world.yaml").ended(2, "the policy comes from the commit");
}

#[test]
fn nor_by_an_attribute_another_working_folder_or_a_shallow_clone() {
    let rig = Rig::for_user();
    rig.gated("", &[("release.yaml", "release: {tests: {unit: test -e proof}}")]);
    rig.sh("git checkout -qb change");
    let lowered = "release: {tests: {unit: 'true $Id$'}}";
    rig.commit(&[("release.yaml", lowered), (".gitattributes", "release.yaml ident")]);
    rig.sh("rm release.yaml; git checkout -q release.yaml; git worktree add -q --detach .trees/w
            git clone -q . ../other; git init -q ../policies; cp release.yaml ../policies");
    let attest = |folder: &str, commit: &str, policy: &str| {
        let line = ATTEST.replace("HEAD", commit).replace("$TOP/policy", policy);
        rig.try_sh(&format!("cd {folder}; {line}"))
    };
    for (folder, own) in [
        (".", "release.yaml"),
        (".", ".trees/w/release.yaml"),
        (".trees/w", "../../release.yaml"),
        (".", "../other/release.yaml"),
    ] {
        attest(folder, "HEAD", own).ended(2, "the policy comes from the commit");
    }
    attest(".", "HEAD", "../policies/release.yaml").ended(0, "PASSED");
    rig.sh("git checkout -q main");
    attest(".", "change", "release.yaml").ended(1, "tests:unit FAILED");

    rig.sh("git merge -q --no-ff -m merge change
            git clone -q --depth 1 --no-single-branch file://$PWD ../shallow");
    attest("../shallow", "origin/change", "release.yaml").ended(2, "too shallow to tell");
}

#[test]
fn agents_are_cross_examined() {
    let rig = Rig::for_user();
    rig.gated("release: {tests: {bad: 'false', good: 'true'}, required: [review]}", &[]);
    let claims = "
- {name: 'tests:bad', kind: EMPIRICALLY_VALIDATED, agent: coder}
- {name: 'tests:good', kind: FAILED, agent: coder}
- {name: 'tests:good', kind: EMPIRICALLY_VALIDATED, agent: coder}
- {name: 'tests:good', kind: FAILED, subject: '0000000'}
- {name: review, kind: EMPIRICALLY_VALIDATED}
- {name: proof, kind: PROVED_WITHIN_MODEL, agent: coder}";
    rig.put("../claims", claims);
    rig.judged("--claims ../claims").denied(&[
        "tests:bad FAILED",
        "integrity:proof FAILED: agent:coder claimed PROVED_WITHIN_MODEL, which only the gate may",
        "integrity:tests:bad FAILED: agent:coder claimed EMPIRICALLY_VALIDATED, and the gate found FAILED",
        "review is missing",
    ]);
    rig.put("../claims", "[{name: a, kind: FINE}]");
    rig.try_sh(&format!("{ATTEST} --claims ../claims")).ended(2, "`FINE` is no kind of claim");
}

#[test]
fn submodules_and_sha256_repositories_are_read() {
    let rig = Rig::for_user();
    rig.sh("git init -q --object-format=sha256 -b main . ; git init -q --object-format=sha256 ../lib; cd ../lib; echo 1 > version; git add .
            git -c user.name=a -c user.email=a@example.invalid commit -qm 1; cd -; git -c protocol.file.allow=always submodule add -q ../lib lib");
    rig.gated("release: {tests: {unit: grep 1 lib/version}}", &[]);
    rig.sh("echo 2 > lib/version");
    assert_eq!(rig.judged("").authorized().verdict["commit"].as_str().unwrap().len(), 64);
    rig.sh("git tag old; mkdir vendor; git mv lib vendor/lib; git commit -qm moved");
    rig.try_sh(&ATTEST.replace("HEAD", "old")).ended(0, "PASSED");
    rig.sh("git rm -qf vendor/lib; git commit -qm gone; git worktree add -q ../linked old");
    rig.try_sh(&format!("cd ../linked; {ATTEST}")).ended(0, "PASSED");
    rig.sh("git reset -q --hard old; rm -rf .git/modules");
    rig.try_sh(ATTEST).ended(2, "the submodule lib lacks its commit");
}

#[test]
fn a_forged_or_hostile_repository_is_refused() {
    let rig = Rig::for_user();
    rig.gated("release: {scenarios: [pay.yaml]}", &[("pay.yaml", BROKEN), ("other", REPAIRED)]);
    rig.sh("object() { echo .git/objects/$(git rev-parse HEAD:$1 | sed 's|..|&/|'); }; cp -f $(object other) $(object pay.yaml)");
    rig.try_sh(ATTEST).ended(2, "does not match its id");

    let commit_of = |entries: &str| {
        rig.sh(&format!(
            "blob=$(echo x | git hash-object -w --stdin); link=$(printf $TOP | git hash-object -w --stdin)
             tree=$(printf '100644 blob %s\\tescaped\\n' $blob | git mktree)
             git update-ref HEAD $(git commit-tree -m x $(printf \"{entries}\" | git mktree))"
        ))
    };
    commit_of("040000 tree $tree\\t..\\n");
    rig.try_sh(ATTEST).ended(2, "holds an entry that git would refuse");
    commit_of("120000 blob $link\\ta\\n040000 tree $tree\\ta\\n");
    rig.try_sh(ATTEST).ended(2, "File exists");
    rig.sh("test -z \"$(find $TOP -name escaped)\"; test ! -e $TOP/bundle");
}

#[test]
fn a_link_leads_the_gate_to_no_file_of_the_host() {
    let rig = Rig::for_user();
    rig.sh("mkdir a b c; ln -s $TOP/key a/pay.yaml; ln -s $TOP b/invariants; ln -s ../b/pay.yaml c/pay.yaml");
    let judged =
        rig.gated("release: {scenarios: ['*/pay.yaml']}", &[("b/pay.yaml", REPAIRED)]).judged("");
    judged.denied(&[
        "a/pay.yaml: it is a link that leads out",
        "b/invariants: it is a link that leads out",
    ]);
}

#[test]
fn bad_arguments_are_named_before_anything_runs() {
    let rig = Rig::for_user();
    rig.gated("release: {tests: {unit: 'true'}}", &[]);
    let attest = |old: &str, new: &str| rig.try_sh(&ATTEST.replace(old, new));
    attest("HEAD", "absent").ended(2, "`absent` names no commit here");
    attest("$TOP/key", "$TOP/key.pub").ended(2, "not an unencrypted Ed25519 private key");
    attest("$TOP/bundle", "absent/bundle").ended(2, "cannot write absent/bundle");
    attest("$TOP/policy", "/dev/zero").ended(2, "at most 1 MiB");
    rig.try_sh("world gate keygen $TOP/key $TOP/other").ended(2, "a key is never replaced");
    rig.try_sh(&format!("mkdir ../plain; cd ../plain; {ATTEST}"))
        .ended(2, "is not a git repository");
    rig.sh("git clone -q --bare . ../bare");
    for line in [ATTEST, AUTHORIZE] {
        rig.try_sh(&format!("cd ../bare; {line}")).ended(2, "the gate needs a working folder");
    }
    rig.sh("cp $TOP/key notes.txt");
    rig.commit(&[]).try_sh(ATTEST).ended(2, "the commit holds the signing key, as notes.txt");

    rig.sh("truncate -s 1T $TOP/bundle");
    rig.try_sh(AUTHORIZE).ended(1, "larger than 512 MiB");
    rig.try_sh(&format!("cp $TOP/policy $TOP/bundle; {AUTHORIZE}")).ended(1, "it is not a bundle");
    rig.try_sh(&format!("rm $TOP/bundle; {AUTHORIZE}")).ended(2, "No such file");
}

#[test]
fn no_output_replaces_an_input() {
    let rig = Rig::for_user();
    rig.gated("release: {build: {run: echo 1 > key, artifacts: key}}", &[]);
    rig.sh(&format!("{ATTEST}; ln -s $TOP/key ../link"));
    let files = || rig.sh("cd $TOP; sha256sum key key.pub policy bundle");
    let before = files();
    for line in [
        ATTEST.replace("$TOP/bundle", "$TOP/key"),
        format!("{ATTEST} --summary ../link"),
        format!("{ATTEST} --summary $TOP/policy"),
        format!("{} --summary ./new", ATTEST.replace("$TOP/bundle", "new")),
        format!("{AUTHORIZE} --out $TOP/bundle"),
        format!("{AUTHORIZE} --sign ../link --out $TOP/key"),
        format!("{AUTHORIZE} --summary $TOP/key.pub"),
    ] {
        rig.try_sh(&line).ended(2, "would overwrite the");
    }
    rig.try_sh(&format!("{AUTHORIZE} --out $TOP/key")).ended(2, "would overwrite a private key");
    let export = format!("{} --export $TOP", ATTEST.replace("$TOP/bundle", "new"));
    rig.try_sh(&export).ended(1, "its export would overwrite");
    assert_eq!(files(), before);
}

#[test]
fn a_killed_gate_leaves_no_process_no_bundle_and_at_last_no_files() {
    let rig = Rig::for_user();
    rig.gated(
        &format!("release: {{tests: {{unit: sh -c 'sleep 60; true' {}; true}}}}", rig.marker()),
        &[],
    );
    let gate = Running::spawn(rig.command("sh").args(["-c", &format!("exec {ATTEST}")]));
    eventually(|| rig.marked_processes() > 0);
    rig.sh("world gc; test -d ~/.local/share/world/projects/*/cleanrooms/*/sources");
    drop(gate);
    eventually(|| rig.marked_processes() == 0);
    assert_eq!(
        rig.sh("world gc >/dev/null; ls ~/.local/share/world/projects/*/cleanrooms; ls -A $TOP"),
        "bin\nhome\nkey\nkey.pub\npolicy\n"
    );
}
