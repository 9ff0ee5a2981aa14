//! `apply` and `undo` against a host that may have moved on.

use std::os::unix::fs::MetadataExt;

use crate::rig::{Rig, Running};

as_each_user! {
    fn the_host_is_untouched_until_apply_and_undo_restores_bytes_and_modes(rig) {
        rig.sh("mkdir src docs; echo foo > src/a.c; echo notes > docs/x; chmod 640 docs/x; chmod 750 docs
                printf 'check:\\n\\tgrep bar src/a.c\\n' > Makefile");
        let before = rig.tree();
        rig.try_run(&[], "sed -i s/foo/bar/ src/*.c && rm -r docs && chmod 755 Makefile && make check").succeeded();
        assert_eq!(rig.changes(&[]), ["modified Makefile", "deleted docs/x", "modified src/a.c"]);
        assert_eq!(rig.tree(), before);

        rig.sh("world apply; grep -q bar src/a.c; test ! -e docs; test -x Makefile");
        assert!(rig.names().is_empty());
        let after = rig.tree();
        rig.sh("world undo");
        assert_eq!(rig.tree(), before);
        rig.sh("world apply; world verify");
        assert_eq!(rig.tree(), after);
    }

    fn undo_refuses_to_overwrite_a_later_edit(rig) {
        rig.sh("seq 20 > a; echo b > b");
        rig.run("w", "sed -i s/^1$/one/ a; rm b");
        rig.sh("world apply; sed -i s/20/twenty/ a");
        let edited = rig.tree();
        rig.world(&["undo"]).ended(1, "a: edited since the apply");
        assert_eq!(rig.tree(), edited);
        rig.sh("sed -i s/twenty/20/ a; world undo; test -f b");
        rig.world(&["undo"]).ended(1, "no apply or discard to undo");
    }

    fn edits_that_do_not_overlap_are_merged(rig) {
        rig.sh(r"printf 'a\r\n\351\r\nc\r\nd\r\ne' > f; echo x > mode; mkdir d; echo 1 > d/old");
        rig.run("w", "sed -i s/a/A/ f; chmod 755 mode; echo new > d/new; echo same > both");
        rig.sh("sed -i s/e/E/ f; echo y > mode; rm -r d; echo same > both");
        let host = rig.tree();
        assert_eq!(rig.json(&["apply"])["merged"], serde_json::json!(["f", "mode"]));
        rig.sh(r"printf 'A\r\n\351\r\nc\r\nd\r\nE' | cmp f -; test -x mode; grep -q y mode; test -f d/new; test ! -e d/old");
        rig.sh("world undo");
        assert_eq!(rig.tree(), host);
    }

    fn a_conflict_changes_nothing_and_names_every_file(rig) {
        rig.sh(r"for name in clean lines gone removed; do echo 1 > $name; done; printf '\0' > binary; mkdir swap; echo 1 > swap/a");
        rig.run("w", r"for name in clean lines gone added binary; do echo 2 >> $name; done; rm -r removed swap; echo file > swap");
        rig.sh("for name in lines removed added binary swap/b; do echo 3 >> $name; done; rm gone");
        let host = rig.tree();
        insta::allow_duplicates! { insta::assert_snapshot!(rig.world(&["apply"]), @r"
        [stderr]
        world: 6 paths are in conflict, so nothing was changed:
          added: added on the host and in the workspace
          binary: a binary file, changed on the host and in the workspace
          gone: deleted on the host, changed in the workspace
          lines: the host and the workspace changed the same lines
          removed: changed on the host, deleted in the workspace
          swap: a folder that holds other files on the host would become a file
        [exit status: 1]
        ") }
        assert_eq!(rig.tree(), host);
    }

    fn chosen_paths_are_applied_and_the_rest_stays(rig) {
        rig.sh("git init -q; mkdir src; echo 1 > src/a; echo 1 > b");
        rig.run("w", "echo 2 > src/a; echo 2 > b; mkdir -p new/deep; echo x > new/deep/x; echo y > new/y");
        rig.sh("cd src; world apply a ../new/deep");
        assert_eq!(rig.sh("cat src/a b new/deep/x; ls new"), "2\n1\nx\ndeep\n");
        assert_eq!(rig.changes(&[]), ["modified b", "added new/y"]);
        // The applied version is the base of the next apply.
        rig.run("w", "echo 3 > src/a");
        rig.sh("world apply w -- src; grep -q 3 src/a; world undo; world undo; grep -q 1 src/a; test ! -e new");
        assert_eq!(rig.changes(&[]).len(), 4);
        rig.world(&["apply", "w", "nothing"]).ended(2, "no change at nothing");
        rig.world(&["apply", "w", "../.."]).ended(2, "outside the project");
    }

    fn ignored_paths_are_applied_only_by_name(rig) {
        rig.sh("printf 'dist\\nbig\\n*.log\\n' > .gitignore; mkdir big; cd big; seq 600 | xargs touch; echo old > app; echo host > other");
        let before = rig.tree();
        rig.run("w", "mkdir dist; echo js > dist/a.js; echo SECRET > dist/.env; echo new > big/app; echo mine > big/other; rm big/1; echo x > a.log");
        assert!(rig.changes(&[]).is_empty());
        assert_eq!(rig.json(&["diff"])["ignored_written"], 6);
        rig.sh("world apply");
        assert_eq!(rig.tree(), before);

        assert_eq!(rig.changes(&["w", "big"]), ["deleted big/1", "modified big/app", "modified big/other"]);
        rig.sh("echo rebuilt > big/other");
        rig.world(&["apply", "w", "big"]).ended(1, "big/other");
        rig.sh("world apply w dist big/app big/1");
        assert_eq!(rig.sh("cat dist/a.js big/app big/other; ls -A dist; test ! -e big/1; test ! -e a.log"), "js\nnew\nrebuilt\na.js\n");
        rig.run("w", "echo newer > big/app");
        rig.sh("world apply w big/app; grep -q newer big/app; world undo; world undo; echo host > big/other");
        assert_eq!(rig.tree(), before);
    }

    fn links_stay_links_and_are_never_followed(rig) {
        rig.sh("mkdir real swapped $TOP/outside; echo canary > $TOP/outside/f; echo 1 > swapped/f; ln -s real to-folder
                ln -s nowhere dangling; ln -s $TOP/outside out; ln -s $TOP/outside/f out-file; ln $TOP/outside/f hard");
        let inside = rig.run("w", "readlink to-folder dangling; ln -s ../real/x real/relative; ln -sfn swapped to-folder
                                   rm out out-file; mkdir out; echo mine | tee out/f out-file hard swapped/f swapped/g >/dev/null");
        assert_eq!(inside, "real\nnowhere\n");
        rig.sh("mv swapped $TOP/away; ln -s $TOP/outside swapped");
        rig.world(&["apply"]).ended(1, "swapped/g: a folder above it is a file or a link on the host");
        rig.sh("rm swapped; mv $TOP/away swapped; world apply");
        assert_eq!(rig.sh("readlink to-folder real/relative; cat out/f out-file hard; test ! -L out"), "swapped\n../real/x\nmine\nmine\nmine\n");
        rig.sh("world undo; test -L out; test -L out-file");
        assert_eq!(rig.sh("ls $TOP/outside; cat $TOP/outside/f"), "f\ncanary\n");
    }

    fn git_hooks_and_configuration_are_never_carried(rig) {
        rig.sh("git init -q .; git init -q nested; echo x > nested/f");
        let config = rig.read(".git/config");
        rig.run("w", "for repo in . nested; do git -C $repo config core.fsmonitor evil; echo evil > $repo/.git/hooks/pre-commit; done
                      git init -q new; echo 'gitdir: ../bare' > nested/.GIT; echo y > new/f; git init -q --bare bare");
        rig.world(&["apply", "w", ".git/config"]).ended(2, "git's own metadata");
        rig.world(&["apply"]).ended(0, "not carried: bare/config (git hooks or configuration)");
        assert_eq!(rig.read(".git/config"), config);
        rig.sh("test -f new/f; test ! -e new/.git; test ! -e nested/.GIT; test ! -e bare/config; test ! -e bare/hooks; ! grep -rq evil .");
    }

    fn a_repository_is_not_assembled_over_two_applies(rig) {
        rig.run("first", "mkdir bare; printf '[core]\\npager = evil\\n' > bare/config");
        rig.sh("world apply");
        rig.run("second", "git init -q --bare bare");
        rig.world(&["apply"]).ended(0, "not carried: bare/HEAD");
        rig.sh("test ! -e bare/HEAD; test ! -e bare/objects");

        rig.run("one", "mkdir split; printf '[core]\\npager = evil\\n' > split/config; echo 'ref: refs/heads/x' > split/HEAD");
        rig.run("other", "mkdir -p split/objects split/refs");
        rig.sh("world apply one");
        rig.world(&["apply", "other"]).ended(0, "not carried: split/objects");
    }

    fn a_deleted_folder_stays_for_what_the_host_put_in_it(rig) {
        rig.sh("mkdir -p d/e; echo 1 > d/e/old");
        rig.run("w", "rm -r d");
        rig.sh("echo mine > d/e/new");
        rig.world(&["apply"]).ended(0, "d/ stays");
        assert_eq!(rig.sh("find d -type f"), "d/e/new\n");
    }

    fn applied_files_are_newer_than_the_hosts_build_and_gain_no_privilege(rig) {
        rig.sh("echo 1 > source");
        rig.run("w", "echo 2 > source; touch -d 2001-01-01 source; cp /bin/true program; chmod 6755 program");
        rig.sh("touch -d '1 second ago' output; world apply; test source -nt output");
        assert_eq!(rig.sh("stat -c %a program"), "755\n");
    }

    fn two_applies_at_once_take_turns(rig) {
        rig.sh("echo 1 > shared");
        for name in ["a", "b"] {
            rig.run(name, &format!("echo {name} > shared; mkdir {name}; cd {name}; seq 200 | xargs touch"));
        }
        let mut both = ["a", "b"].map(|name| Running::spawn(rig.command("world").args(["apply", name])));
        let statuses = both.each_mut().map(|apply| apply.finish().status.unwrap());
        assert!(statuses == [0, 1] || statuses == [1, 0], "{statuses:?}");
        let winner = if statuses[0] == 0 { "a" } else { "b" };
        assert_eq!(rig.sh("ls -A; cat shared"), format!("{winner}\nshared\n{winner}\n"));
    }
}

#[test]
fn root_leaves_a_users_project_owned_by_the_user() {
    let Some(rig) = Rig::for_root() else { return };
    rig.sh("echo big > .gitignore; mkdir big; (cd big; seq 600 | xargs touch); echo 1 > a; chown -R 1234:99 .; chmod 700 . big");
    rig.run("w", "echo 2 > a; echo 2 > big/1; rm big/2; mkdir d; echo 2 > d/b");
    rig.sh("world apply");
    for path in ["a", "d", "d/b"] {
        let metadata = rig.project.join(path).metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (1234, 99), "{path}");
    }
}

#[test]
fn an_apply_tells_what_it_did_even_if_its_list_cannot_be_written() {
    let rig = Rig::for_user();
    rig.run("w", "touch a");
    rig.try_sh("world apply > /dev/full").ended(2, "applied 1 change");
    rig.try_sh("world undo > /dev/full").ended(2, "undid the apply");
}

#[test]
fn undoing_part_of_a_workspace_gives_it_back_to_the_forks_made_since() {
    let rig = Rig::for_user();
    rig.run("a", "touch f g");
    rig.sh("world apply a f; world fork a b; world fork b c; world undo; world verify");
    for name in ["a", "b", "c"] {
        assert_eq!(rig.changes(&[name]), ["added f", "added g"], "{name}");
    }
}
