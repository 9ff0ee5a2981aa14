//! What `diff` prints.

use crate::rig::Rig;

fn edited() -> Rig {
    let rig = Rig::for_user();
    rig.sh(r"seq 20 > lines; echo old > 'a b'; echo x > tool; printf 'a\r\nb' > dos; printf '\0' > image; echo x > swap; echo '*.o' > .gitignore");
    rig.run("w", r"sed -i 's/^2$/two/; /^19$/d' lines; rm 'a b' swap; chmod 755 tool; printf 'a\r\nc' > dos; printf '\0\1' > image
                   ln -s tool swap; touch empty a.o; mkdir hollow");
    rig
}

#[test]
fn shows_every_kind_of_change() {
    let rig = edited();
    insta::assert_snapshot!(rig.world(&["diff"]).to_string().replace('\r', "<CR>"));
    insta::assert_snapshot!(rig.world(&["diff", "--stat"]));
    assert!(
        rig.world(&["diff", "--color=always", "lines"])
            .succeeded()
            .contains("\x1b[32m+two\x1b[0m\n")
    );
}

#[test]
fn git_apply_and_patch_accept_it() {
    for tool in ["git apply", "patch -p1 --binary"] {
        let rig = edited();
        rig.run(
            "w",
            r"printf '\0' > image; rmdir hollow; printf 'caf\351 \033\n' > 'é'$(printf '\377')",
        );
        rig.sh("world apply");
        let applied = rig.tree();
        rig.sh(&format!("world undo; world diff --raw > $TOP/patch; {tool} < $TOP/patch"));
        assert_eq!(rig.tree(), applied, "{tool}");
    }
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let rig = Rig::for_user();
    rig.sh("echo '*.o' > .gitignore");
    let hostile = r#"e=$(printf '\033]0;x\007\302\233\342\200\256\r.'); echo "$e" > "$e"; touch "$e.o"; mkfifo "$e.fifo"; echo "$e" >&2"#;
    let mut seen = rig.try_run(&["-w", "w"], hostile).stderr.split_once('\n').unwrap().1.to_owned();
    let commands: [&[&str]; 9] = [
        &["diff"],
        &["diff", "--stat"],
        &["diff", "--json"],
        &["log", "--json"],
        &["show", "head"],
        &["ls"],
        &["apply"],
        &["undo"],
        &["show", "2", "--json"],
    ];
    seen.extend(commands.map(|command| rig.world(command).to_string()));
    assert!(seen.contains(r"+\x1b]0;x\x07\u{9b}\u{202e}\r."), "{seen}");
    assert!(!seen.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}', '\r']), "{seen:?}");
}

#[test]
fn git_apply_takes_binary_files_both_ways() {
    for setup in ["true", "git init -q", "git init -q --object-format=sha256"] {
        let rig = Rig::for_user();
        rig.sh(&format!("{setup}; head -c 5000 /dev/zero | tee gone changed > 'mode and more'"));
        let before = rig.tree();
        rig.run("w", "for size in 1 2 3 4 50 70000; do { printf '\\0'; head -c $size /dev/urandom; } > new-$size; done
                      rm gone; echo text > changed; echo more >> 'mode and more'; chmod +x 'mode and more'");
        rig.sh("world diff --raw > $TOP/patch; world apply");
        let after = rig.tree();
        rig.sh("git apply -R $TOP/patch");
        assert_eq!(rig.tree(), before);
        rig.sh("git apply $TOP/patch");
        assert_eq!(rig.tree(), after);
    }
}

#[test]
fn a_mode_that_git_cannot_tell_does_not_spoil_a_patch() {
    let rig = Rig::for_self();
    rig.sh("git init -q; echo 1 | tee f > g");
    rig.run("w", "chmod 600 f; echo 2 > g");
    assert!(rig.sh("world diff --raw").starts_with("# f: mode "));
    assert_eq!(rig.sh("world diff --raw | git apply; cat g"), "2\n");
}
