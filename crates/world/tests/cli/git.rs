//! Git inside the sandbox, on private metadata, and the way its commits come back.

use crate::rig::Rig;

const REPOSITORY: &str = "git config --global user.name Test; git config --global user.email test@example.test
    git config --global init.defaultBranch main; git config --global protocol.file.allow always
    git init -q; mkdir -p src/deep; echo 1 > src/deep/a; echo 1 > b; git add .; git commit -qm first";
const EVERYDAY: &str = "git status --short; git branch upstream; echo 2 > ../b; git stash -q; git stash pop -q; git commit -qam edit
    git mv deep moved; git commit -qm move; branch=$(git branch --show-current)
    git worktree add -q /tmp/other upstream; (cd /tmp/other; echo 1 > c; git add c; git commit -qm upstream); git worktree remove /tmp/other
    git rebase -q upstream; git branch -qd upstream; git log --format=%s; git status --short";
const HOST_STATE: &str = "git for-each-ref; git ls-files --stage; git stash list";

as_each_user! {
    fn git_works_in_a_clone_and_a_linked_worktree_from_a_subfolder(rig) {
        rig.sh(&format!("{REPOSITORY}; git worktree add -q ../linked; git config --global commit.gpgsign true"));
        for top in [".", "../linked"] {
            let at = |script: &str| rig.sh(&format!("cd {top}/src; {script}"));
            let before = at(HOST_STATE);
            assert_eq!(at(&format!("world run -w fix -- sh -ec '{EVERYDAY}'")), "move\nedit\nupstream\nfirst\n");
            assert!(at("world diff 2>&1").contains("apply brings 3 commits to the branch world/fix"));
            assert_eq!(at(HOST_STATE), before);

            assert_eq!(at("world apply >/dev/null; git log --format=%s world/fix; git diff --stat HEAD main; git fsck --no-dangling"), "move\nedit\nupstream\nfirst\n");
            at("world undo");
            assert_eq!(at(HOST_STATE), before);
            assert_eq!(at("world apply >/dev/null; git reset -q world/fix; git status --short; git reset -q --hard HEAD@{1}; git branch -qD world/fix; git reflog expire --expire=now --all"), "");
        }
    }

    fn submodules_work_at_any_depth_and_their_commits_come_back(rig) {
        rig.sh(&format!("{REPOSITORY}; for name in inner outer; do git init -q ../$name; (cd ../$name; echo 1 > f; git add f; git commit -qm $name); done
                         (cd ../outer; git submodule -q add ../inner inner; git commit -qm nest)
                         git submodule -q add ../outer lib; git submodule -q update --init --recursive; git commit -qm submodule"));
        assert_eq!(rig.run("w", "git submodule status --recursive"), rig.sh("git submodule status --recursive"));
        rig.run("w", "echo 2 | tee lib/f lib/inner/f; for repo in lib/inner lib .; do git -C $repo commit -qam inside; done; git init -q new; echo 1 > new/f");
        assert_eq!(rig.changes(&[]), ["modified lib/f", "modified lib/inner/f", "added new/f"]);
        rig.world(&["apply"]).ended(0, "not carried: new/.git (a repository made inside");
        assert_eq!(rig.sh("for repo in lib/inner lib .; do git -C $repo reset -q world/w; done; git status --short"), "?? new/\n");
        assert_eq!(rig.sh("cd lib; world run -- git log -1 --format=%s"), "inside\n");
    }

    fn every_new_tip_gets_a_branch_and_no_old_one_does(rig) {
        rig.sh(&format!("{REPOSITORY}; git branch world/w; echo dirty > b"));
        rig.run("w", "git commit -qam dirty; git switch -qc 'side/x'; git commit -q --allow-empty -m side; git switch -q main; echo 3 > b; git stash -q");
        rig.run("idle", "git branch same");
        rig.sh("git commit -q --amend --allow-empty -m amended");
        assert_eq!(rig.json(&["diff", "idle"])["branches"], serde_json::json!([]));
        rig.sh("world apply w");
        assert_eq!(rig.sh("git branch --list 'world/*' --format='%(refname:short) %(subject)' | cut -c-21"), "world/w first\nworld/w-2 dirty\nworld/w-side-x side\nworld/w-stash WIP on \n");
        rig.sh("git checkout -q -- b; git switch -q world/w-2");
        rig.world(&["undo"]).ended(0, "world/w-2 stays");
    }

    fn worktrees_in_the_project_share_one_set_of_new_branches(rig) {
        rig.sh(&format!("{REPOSITORY}; git worktree add -q --detach nested"));
        rig.run("w", "echo 2 > b; git commit -qam outer; cd nested; echo 3 > b; git commit -qam inner");
        assert_eq!(rig.sh("world apply >/dev/null; git branch --list 'world/*' --format='%(refname:short) %(subject)'"), "world/w outer\nworld/w-2 inner\n");
    }

    fn commits_whose_parent_the_host_has_pruned_are_not_dropped_in_silence(rig) {
        rig.sh(&format!("{REPOSITORY}; git commit -q --allow-empty -m doomed"));
        rig.run("w", "git switch -qc side; echo 1 > precious; git add precious; git commit -qm precious; git switch -q main; echo 2 > b");
        rig.sh("git commit -q --amend --allow-empty -m amended; git reflog expire --expire=now --all; git gc -q --prune=now");
        rig.world(&["apply"]).ended(2, "cannot carry the workspace's commits");
        assert_eq!(rig.names(), ["w"]);
    }

    fn many_old_branches_are_not_looked_into_one_by_one(rig) {
        rig.sh(&format!(r"{REPOSITORY}; for n in $(seq 3000); do printf 'commit refs/heads/b%s\ncommitter T <t@example.test> %s +0000\ndata 0\n' $n $n; done | git fast-import --quiet"));
        rig.run("w", "git commit -q --allow-empty -m new");
        assert_eq!(rig.json(&["apply"])["branches"].as_array().unwrap().len(), 1);
    }

    fn only_the_branch_that_was_checked_out_is_one_to_adopt(rig) {
        rig.sh(REPOSITORY);
        rig.run("stashed", "echo 2 > b; git stash -q");
        rig.run("committed", "echo 2 > b; git commit -qam edit");
        let told = rig.sh("world apply stashed 2>&1");
        assert!(told.contains("world/stashed-stash") && !told.contains("git reset"), "{told}");
        rig.world(&["apply", "committed"]).ended(0, "`git reset world/committed` adopts");
    }

    fn every_stash_made_inside_is_carried_and_none_of_the_hosts(rig) {
        rig.sh(&format!("{REPOSITORY}; echo host > b; GIT_COMMITTER_DATE='2020-01-01 00:00Z' git stash -q"));
        rig.run("w", "for word in first second third; do echo $word > b; git stash -q; done");
        rig.sh("git stash clear; world apply");
        assert_eq!(rig.sh("git branch --list 'world/*' --format='%(refname:short)' | while read name; do echo $name $(git show $name:b); done"), "world/w-stash third\nworld/w-stash-2 second\nworld/w-stash-3 first\n");
    }

    fn a_hidden_tracked_file_is_no_deletion_to_git(rig) {
        rig.sh(&format!("{REPOSITORY}; git init -q lib; cd lib; echo 1 | tee b c; git add .; git commit -qm lib; cd ..; echo lib > .git/info/exclude; git add -f lib 2>&1; git commit -qm lib"));
        let script = "test ! -e b -a ! -e lib/b; git status --short; git -C lib status --short; echo 2 > src/deep/a; git add -A; git commit -qm edit";
        assert_eq!(rig.try_run(&["-w", "w", "--hide", "b"], script).succeeded(), "");
        assert_eq!(rig.sh("world apply >/dev/null; git diff --name-only main world/w; git ls-files -t b"), "src/deep/a\nH b\n");
    }

    fn a_workspace_stays_while_git_tracks_what_apply_leaves_behind(rig) {
        rig.sh(&format!("echo build > .gitignore; {REPOSITORY}"));
        rig.run("w", "git mv src/deep src/build; echo 2 > src/build/a; echo 1 > src/build/untracked; mkdir build; echo 1 > build/out");
        rig.world(&["apply"]).ended(0, "not carried: src/build (git tracks files there");
        assert_eq!(rig.sh("world apply w src/build/a >/dev/null; cat src/build/a"), "2\n");
        rig.run("w", "echo 2 > b");
        assert_eq!(rig.json(&["apply"])["closed"], true);
    }

    fn a_lock_of_the_hosts_git_does_not_stop_the_one_inside(rig) {
        rig.sh(&format!("{REPOSITORY}; touch .git/index.lock .git/refs/heads/main.lock"));
        assert_eq!(rig.run("w", "echo 2 > b; git commit -qam edit; git log -1 --format=%s"), "edit\n");
    }

    fn a_commit_cannot_carry_a_change_to_what_the_goal_protects(rig) {
        rig.sh(&format!("{REPOSITORY}; echo uncommitted > b; world goal set w Edit --protect b"));
        rig.run("w", "echo 2 > b; git commit -qam bad; echo uncommitted > b; echo 2 > src/deep/a");
        rig.world(&["apply"]).ended(1, "would become world/w changes what its goal protects: b");
        rig.run("w", "git branch side; git commit -qam 'taken back'");
        rig.world(&["apply"]).ended(1, "world/w-side changes");
        rig.run("w", "git branch -qD side; chmod +x b; git commit -qam mode; chmod -x b");
        rig.world(&["apply"]).ended(1, "protects: b");
        rig.run("w", "git commit -qam 'mode taken back'");
        assert_eq!(rig.sh("world apply >/dev/null; git show world/w:b"), "uncommitted\n");
    }

    fn nothing_that_the_sandbox_wrote_is_run_on_the_host(rig) {
        rig.sh(&format!("{REPOSITORY}; git config core.hooksPath tools/hooks"));
        let script = format!(r#"printf '#!/bin/sh\ntouch {}/ran\n' > payload; chmod +x payload; git add payload; git commit -qm payload
            mkdir -p tools/hooks .github/workflows .vscode; for hook in reference-transaction post-index-change; do cp payload tools/hooks/$hook; done
            for key in core.fsmonitor core.pager core.alternateRefsCommand uploadpack.packObjectsHook diff.external alias.branch; do git config $key $PWD/payload; done
            touch .github/workflows/ci.yml .envrc.md .vscode/tasks.json world.yaml"#, rig.top.display());
        rig.run("w", &script);
        let called_out: Vec<_> = rig.json(&["diff"])["auto_run"].as_array().unwrap().iter().map(|file| format!("{} {}", file["path"], file["by"]).replace('"', "")).collect();
        assert_eq!(called_out, [".github/workflows/ci.yml CI", ".vscode/tasks.json editors", "tools/hooks/post-index-change git", "tools/hooks/reference-transaction git", "world.yaml World"]);
        rig.world(&["apply"]).ended(0, "look closely at .vscode/tasks.json");
        rig.sh("git rev-parse world/w; world undo; test ! -e $TOP/ran; ! grep payload .git/config");
    }

    fn ruined_or_hostile_metadata_stops_the_commits_and_not_the_review(rig) {
        rig.sh(REPOSITORY);
        rig.run("ruined", "echo 2 > b; echo junk > .git/HEAD");
        rig.world(&["diff"]).ended(0, "not carried: .git (cannot carry");
        rig.world(&["apply"]).ended(2, "applies the files alone");
        rig.sh("world apply ruined .; grep -q 2 b");

        rig.run("hostile", r"tree=$(printf '100644 blob %s\t.git\n' $(git rev-parse :b) | git mktree); git update-ref refs/heads/evil $(git commit-tree -m evil $tree)");
        rig.world(&["apply"]).ended(2, "hasDotgit");
        assert_eq!(rig.sh("git branch"), "* main\n");
    }

    fn the_users_identity_follows_their_includes_and_a_linked_hooks_folder_is_no_obstacle(rig) {
        rig.sh(&format!("{REPOSITORY}; printf '[user]\\nemail = work@example.test\\n[github]\\ntoken = CANARY\\n' > ~/work.inc
                         git config --global 'includeIf.gitdir:~/code/.path' work.inc; rm -r .git/hooks; mkdir hooks; ln -s ../hooks .git/hooks"));
        assert_eq!(rig.run("w", "git config user.email; ! grep -r CANAR[Y] /run; echo x > hooks/pre-push"), "work@example.test\n");
        assert_eq!(rig.json(&["diff"])["auto_run"][0]["path"], "hooks/pre-push");
    }
}

#[test]
fn root_leaves_a_users_repository_owned_by_the_user() {
    let Some(rig) = Rig::for_root() else { return };
    rig.sh(&format!("{REPOSITORY}; chown -R 1234:1234 .; chmod 755 $TOP"));
    rig.run("w", "echo 2 > b; git commit -qam inside");
    assert_eq!(
        rig.sh("world apply >/dev/null; test -f .git/refs/heads/world/w; find . -user 0"),
        ""
    );
}
