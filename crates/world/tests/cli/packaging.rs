//! What is shipped: the archive, the image, the systemd units and the embedding example.

use crate::{
    rig::{Rig, eventually, skip},
    support::{REPOSITORY, WORLD},
    target_rig::Engine,
};

/// Into `$TOP/prefix`.
fn unpack(rig: &Rig) {
    rig.sh(&format!(
        "mkdir $TOP/prefix; tar -xf $({REPOSITORY}/scripts/package $TOP {WORLD}) -C $TOP/prefix --strip-components=1"
    ));
}

#[test]
fn the_archive_installs_and_runs() {
    let rig = Rig::for_self();
    unpack(&rig);
    rig.sh("rm $TOP/bin/world; PATH=$TOP/prefix/bin:$PATH; world demo; world run -- touch made; world apply; test -e made
            cd $TOP/prefix/share; bash -ec '. bash-completion/completions/world; complete -p world'
            test -s zsh/site-functions/_world -a -s fish/vendor_completions.d/world.fish -a -s doc/world/packaging/apparmor/world
            grep -q 'SH NAME' man/man1/world.1; grep -q 'invalidate' man/man1/world-gate-authorize.1");
}

#[test]
fn the_image_attests_authorizes_and_verifies() {
    let Some(engine) = Engine::start() else { return };
    let rig = Rig::for_self();
    let top = rig.top.display();
    unpack(&rig);
    // No registry is needed: the base is made of this machine's own shell and git.
    rig.sh(r#"mkdir -p $TOP/base/usr/bin $TOP/base/usr/lib $TOP/base/usr/lib64 $TOP/base/etc; cd $TOP/base; ln -s usr/bin usr/lib usr/lib64 .
        cp /usr/bin/bash /usr/bin/git /usr/bin/mkdir /usr/bin/sh usr/bin
        for library in $(ldd usr/bin/* $TOP/bin/world | grep '^\s' | grep -o '/[^ ]*' | sort -u); do install -D $library .$library; done"#);
    engine.docker(&format!("version; tar -C {top}/base -c . | docker import - base"));
    engine.docker(&format!("build --network none -t world --build-arg BASE=base -f {top}/prefix/share/doc/world/packaging/Dockerfile {top}/prefix"));

    rig.gated(
        "release: {tests: {unit: test -e committed && ! test -e /gate/key}}",
        &[("committed", "")],
    );
    rig.sh("mkdir $TOP/gate; mv $TOP/key* $TOP/policy $TOP/gate; chown -R 65532:65532 . $TOP/gate");
    let run = format!(
        "run --rm --network none -v {}:/project:ro -v {top}/gate:/gate",
        rig.project.display()
    );
    let nested = "--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined";
    engine.docker(&format!("{run} {nested} world gate attest --commit HEAD --policy /gate/policy --key /gate/key --out /gate/bundle"));
    let verdict = engine.docker(&format!("{run} world gate authorize /gate/bundle --commit HEAD --policy /gate/policy --key /gate/key.pub"));
    assert!(verdict.contains("AUTHORIZED"), "{verdict}");

    engine.docker(&format!("{run} -d --read-only --cap-drop ALL world serve --verifier --key /gate/key.pub --listen unix:/gate/socket"));
    eventually(|| rig.top.join("gate/socket").exists());
    let answer = rig.sh("curl -sf --unix-socket $TOP/gate/socket --data-binary @$TOP/gate/bundle http://localhost/v1/verify");
    assert!(answer.contains("\"verified\":true"), "{answer}");
}

#[test]
fn the_embedding_example_works_as_the_manual_says() {
    let example = std::path::Path::new(WORLD).with_file_name("examples/embed");
    if !example.exists() {
        return skip("the examples are built when every test is run");
    }
    let rig = &Rig::for_self();
    let printed = rig.sh(&example.display().to_string());
    assert_eq!(printed, "write: true\nexec: true\ndelete: denied:effect-name\n");
    rig.sh("test ! -e notes.txt; world diff | grep -qx +hello");
}

#[test]
fn systemd_takes_the_units() {
    let rig = &Rig::for_self();
    if rig.try_sh("command -v systemd-analyze").status != Some(0) {
        return skip("it needs systemd-analyze");
    }
    let units = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/systemd");
    rig.sh(&format!(
        "for unit in {units}/*; do sed \"s,/usr/local/bin/world,$(command -v world),\" $unit > $(basename $unit); done
         test -z \"$(systemd-analyze verify --man=no ./*.service 2>&1 | tee /dev/stderr)\""
    ));
}
