//! Secret files: hidden, never stored, and left alone.

use crate::rig::Rig;

as_each_user! {
    fn a_secret_is_hidden_unstored_and_left_alone(rig) {
        rig.sh("git init -q; echo big > .gitignore; mkdir -p config big/app; (cd big; seq 600 | xargs touch); echo 1 > config/app.yaml
                for f in .env .env.local config/tls.key id_rsa big/app/.env; do echo CANARY-$f > $f; done
                git remote add origin https://me:CANARY@example.test/a.git; git config --global github.token CANARY
                echo shown > .env.example; echo shown > fixture.key; git add fixture.key");
        let before = rig.tree();
        let seen = rig.run("w", "grep -rs CANAR[Y] . ~ /run || true; git config -l | grep CANAR[Y] || true; cat .env 2>&1 || true
                                 ls -A big/app; cat .env.example fixture.key; git remote get-url origin");
        assert_eq!(seen, "cat: .env: No such file or directory\nshown\nshown\nhttps://example.test/a.git\n");
        assert!(rig.changes(&[]).is_empty());

        rig.run("w", "rm -r config; cp .env.example .env; echo mine > .env.local");
        assert_eq!(rig.changes(&[]), ["deleted config/app.yaml"]);
        rig.world(&["apply", "w", ".env"]).ended(2, "no change at .env");
        rig.world(&["apply"]).ended(0, "not carried: .env (a secret file)");
        rig.sh("grep -q CANARY .env; grep -q CANARY .env.local; grep -q CANARY config/tls.key; test ! -e config/app.yaml; world undo");
        assert_eq!(rig.tree(), before);
        assert!(!rig.state_holds("CANARY"));
    }

    fn a_file_becomes_a_secret_when_git_lets_go_of_it(rig) {
        rig.sh("git init -q; echo 1 > .env; git add .env; echo registry=x > .npmrc; sleep 0.05");
        assert_eq!(rig.run("before", "ls -A"), ".env\n.git\n.npmrc\n");
        rig.sh("git rm -q --cached .env; echo _authToken=CANARY >> .npmrc");
        assert_eq!(rig.run("after", "ls -A"), ".git\n");
    }

    fn a_key_made_inside_is_carried_only_by_name_and_a_moved_one_is_not_lost(rig) {
        rig.sh("git init -q; mkdir certs; echo fixture > certs/test.key; git add .");
        rig.run("w", "git mv certs keys; head -c 20 /dev/urandom | base64 > new.key");
        assert_eq!(rig.changes(&[]), ["deleted certs/test.key", "added keys/test.key"]);
        rig.sh("world apply w new.key; test -s new.key");
    }
}

#[test]
fn a_path_is_hidden_and_protected_however_it_is_spelled() {
    let rig = Rig::for_user();
    rig.sh("git init -q; mkdir -p 'app/[id]' v2; ln -s v2 current; ln -s $PWD $TOP/link");
    for (number, (folder, typed, real)) in [
        (".", "'app/[id]/page.tsx'", "app/[id]/page.tsx"),
        ("app/[id]", "'./*.tsx'", "app/[id]/page.tsx"),
        ("$TOP/link", "$PWD/plain", "plain"),
        (".", "current/db.yml", "v2/db.yml"),
    ]
    .into_iter()
    .enumerate()
    {
        let at = |script: String| {
            rig.try_sh(&format!("top=$PWD; echo CANARY > '{real}'; cd \"{folder}\"; {script}"))
        };
        at(format!("world run --hide {typed} -- test ! -e \"$top/{real}\"")).succeeded();
        let name = format!("w{number}");
        at(format!("world goal set {name} Keep --protect {typed}; world run -w {name} -- rm \"$top/{real}\"; world apply {name}"))
            .ended(1, &format!("changes what its goal protects: {real}"));
    }
    assert!(rig.sh("cd $TOP/link; world diff w2 $PWD/plain").contains("-CANARY"));
}

#[test]
fn a_secret_file_is_carried_only_if_the_fork_had_it() {
    let rig = Rig::for_user();
    rig.sh("git init -q; mkdir old; echo tracked > old/test.key; echo example > .env.example; echo test > .env.test; git add -f .");
    rig.run("other", "echo theirs > note");
    rig.run("w", "echo private > draft; echo edited > old/test.key");
    rig.run("w", "mv draft server.key; echo theirs > guess.key; cp .env.example .env; mv old new; mv .env.test .env.ci");
    assert_eq!(
        rig.changes(&["w"]),
        ["added .env.ci", "deleted .env.test", "added new/test.key", "deleted old/test.key"]
    );
}
