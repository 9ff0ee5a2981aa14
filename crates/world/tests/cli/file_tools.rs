//! The tools that read and change a workspace's files.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use serde_json::json;

use crate::{client::Agent, rig::Rig};

as_each_user! {
    fn no_tool_follows_a_link_out_or_shows_a_secret(rig) {
        rig.sh("mkdir -p $TOP/outside src; echo CANARY > $TOP/outside/file; echo KEY=CANARY > .env; echo inner > src/real; git init -q
                ln -s $TOP/outside out; ln -s ../../../outside/file up; ln -s src/real inside; ln -s $PWD/src absolute; ln -s loop loop; ln -s .git meta; ln -s $TOP/outside/new dangling");
        let mut agent = Agent::connect(rig, &[]);
        for path in ["out/file", "up", "dangling", "/etc/passwd", &format!("{}/outside/file", rig.top.display())] {
            agent.refused("read", json!({"path": path}), "leads outside the workspace");
            agent.refused("write", json!({"path": path, "content": "x"}), "leads outside the workspace");
        }
        agent.refused("read", json!({"path": "src/../../x"}), "no `..`");
        agent.refused("read", json!({"path": "loop"}), "symbolic links");
        agent.refused("read", json!({"path": ".env"}), "there is no .env");
        agent.refused("list", json!({"path": "out"}), "outside");
        agent.refused("move", json!({"from": "src/real", "to": "out/moved"}), "outside");
        agent.refused("write", json!({"path": "meta/config", "content": "x"}), "git's metadata");
        agent.refused("write", json!({"path": ".GIT/config", "content": "x"}), "git's metadata");
        assert_eq!(agent.ok("search", json!({"pattern": "CANARY"}))["matches"], json!([]));
        agent.sh("mkfifo pipe");
        agent.refused("read", json!({"path": "pipe"}), "not a regular file");

        agent.write_file("inside", "through\n");
        assert_eq!((agent.read("absolute/real"), agent.read(&format!("{}/src/real", rig.project.display()))), ("through\n".into(), "through\n".into()));
        agent.ok("delete", json!({"path": "out", "recursive": true}));
        assert_eq!(rig.changes(&[]), ["deleted out", "modified src/real"]);
        assert_eq!(rig.sh("cat $TOP/outside/*"), "CANARY\n");
    }

    fn files_and_folders_are_made_moved_and_deleted_as_a_shell_would(rig) {
        rig.sh("mkdir -p old/deep gone target; echo 1 > old/deep/f; echo 2 > gone/g; echo 3 > keep; echo target > .gitignore; for n in $(seq 2000); do : > target/$n; done");
        let mut agent = Agent::connect(rig, &[]);
        agent.write_file("new/er/file", "x");
        agent.ok("move", json!({"from": "old", "to": "lib/moved"}));
        agent.ok("move", json!({"from": "keep", "to": "target/kept"}));
        agent.refused("move", json!({"from": "gone/g", "to": "new/er/file"}), "exists already");
        agent.refused("delete", json!({"path": "gone"}), "Set `recursive`");
        agent.ok("delete", json!({"path": "gone", "recursive": true}));
        assert_eq!(agent.sh("cat target/kept; echo more >> new/er/file; touch new/er/other; stat -c %u new/er/file new/er/other | uniq | wc -l"), "3\n1\n");
        agent.ok("delete", json!({"path": "target", "recursive": true}));
        agent.refused("delete", json!({"path": "target"}), "there is no target");
        assert_eq!(agent.ok("list", json!({"depth": 9}))["entries"], json!([".gitignore", "lib/", "lib/moved/", "lib/moved/deep/", "lib/moved/deep/f", "new/", "new/er/", "new/er/file", "new/er/other"]));
        rig.sh("world apply; test $(cat lib/moved/deep/f) = 1; test ! -e old; test ! -e gone; test -e target/1; test $(stat -c %a new/er/file) = $(stat -c %a new/er/other)");
    }
}

#[test]
fn the_file_tools_record_all_that_a_whole_look_at_the_workspace_finds() {
    let (rig, mut random) = (Rig::for_user(), ChaCha8Rng::seed_from_u64(6));
    rig.sh("mkdir -p a/a a/out; echo 1 | tee a/a/a a/b a/out/a b; echo out > .gitignore");
    let (mut agent, mut done) = (Agent::connect(&rig, &[]), 0);
    for step in 0..250 {
        let mut below = |count: u32| (random.next_u32() % count) as usize;
        let [path, to] = [(); 2].map(|()| {
            let parts =
                (0..=below(3)).map(|_| ["a", "a", "a", "b", "b", "c", "out", ".env"][below(8)]);
            parts.collect::<Vec<_>>().join("/")
        });
        let answer = match below(6) {
            0 => agent.call("move", json!({"from": path, "to": to})),
            1 | 2 => agent.call("delete", json!({"path": path, "recursive": true})),
            _ => agent.call("write", json!({"path": path, "content": step.to_string()})),
        };
        if answer["ok"] == true {
            done += 1;
            let looked =
                agent.ok("exec", json!({"command": "find . -name .env -prune -exec rm -r {} +"}));
            assert!(
                looked.get("files_changed").is_none()
                    || [&path, &to].iter().any(|it| it.contains(".env")),
                "step {step}, {path}: {looked}"
            );
        }
    }
    assert!(done > 50, "{done}");
}

#[test]
fn several_edits_are_made_together_or_not_at_all() {
    let rig = Rig::for_user();
    rig.sh("printf 'a b\\nb c\\n' > f");
    let mut agent = Agent::connect(&rig, &[]);
    let edit = |old: &str, new: &str| json!({"old_text": old, "new_text": new});
    agent.refused(
        "edit",
        json!({"path": "f", "edits": [edit("a", "x"), edit("b", "y")]}),
        "in edit 2, `old_text` occurs more than once, first on lines 1 and 2",
    );
    agent.refused("edit", json!({"path": "f", "old_text": "a"}), "give either");
    assert_eq!(agent.read("f"), "a b\nb c\n");
    agent.ok("edit", json!({"path": "f", "edits": [edit("a", "x"), edit("x b", "z"), {"old_text": "\n", "new_text": ";\n", "replace_all": true}]}));
    assert_eq!(agent.read("f"), "z;\nb c;\n");
}

#[test]
fn read_list_and_search_say_what_they_leave_out() {
    let rig = Rig::for_user();
    rig.sh(r"seq 2500 > long; head -c 100000 /dev/zero | tr '\0' x > wide; printf 'a\0needle' > binary; mkdir src build; echo needle > build/out; echo needle > tracked.log
             printf 'build\n*.log\n' > .gitignore; git init -q; git add -f tracked.log; printf 'x\r\nNeedle(\r\n' > src/a.c; echo 'needle( needle' > src/b.h");
    let mut agent = Agent::connect(&rig, &[]);
    let first = agent.ok("read", json!({"path": "long"}));
    assert_eq!((&first["lines"], &first["next_offset"]), (&2500.into(), &2001.into()));
    assert_eq!(
        agent.ok("read", json!({"path": "long", "offset": 2499}))["content"],
        "2499\n2500\n"
    );
    agent.refused("read", json!({"path": "long", "offset": 2501}), "has 2500 lines");
    assert_eq!(agent.ok("read", json!({"path": "wide"}))["omitted_bytes"], 100_000 - 65_536);
    agent.refused("read", json!({"path": "binary"}), "is binary");
    agent.refused("read", json!({"path": "src"}), "is a folder");
    agent.refused("read", json!({"file_path": "long"}), "unknown argument `file_path`");
    agent.refused("read", json!({"path": "long", "limit": "5"}), "`limit` must be a whole number");
    agent.refused("raed", json!({}), "did you mean `read`?");

    let mut found = |args| {
        agent.ok("search", args)["matches"]
            .as_array()
            .unwrap()
            .iter()
            .map(|hit| format!("{}:{}", hit["path"].as_str().unwrap(), hit["line"]))
            .collect::<Vec<_>>()
    };
    assert_eq!(found(json!({"pattern": "needle"})), ["src/b.h:1", "tracked.log:1"]);
    assert_eq!(
        found(json!({"pattern": "needle(", "ignore_case": true, "include": "*.{c,h}"})),
        ["src/a.c:2", "src/b.h:1"]
    );
    assert_eq!(
        found(json!({"pattern": "^x$|x\\s+N", "regex": true, "path": "src"})),
        ["src/a.c:1"]
    );
    assert_eq!(found(json!({"pattern": "needle", "path": "build"})), ["build/out:1"]);
    assert_eq!(agent.ok("search", json!({"pattern": "1", "max_results": 3}))["truncated"], true);
    agent.refused("search", json!({"pattern": "(", "regex": true}), "unclosed group");
    assert_eq!(agent.ok("list", json!({"include": "*.c"}))["entries"], json!(["src/a.c"]));
    assert_eq!(agent.ok("list", json!({"max_entries": 2}))["truncated"], true);
    rig.assert_sound();
}

#[test]
fn a_known_secret_reaches_the_file_and_never_the_store() {
    let rig = Rig::for_user();
    rig.export("API_TOKEN", "CANARY-\"quoted\"-token");
    let mut agent = Agent::connect(&rig, &[]);
    agent.write_file("config", "token = CANARY-\"quoted\"-token");
    assert!(agent.read("config").contains("CANARY"));
    assert!(agent.sh("cat config; echo 'CANARY-\"quoted\"-token' > copy").contains("*****"));
    let is_masked =
        |agent: &mut Agent, line| agent.ok("exec", json!({"command": line}))["masked"].is_string();
    assert!(is_masked(&mut agent, "cat config") && !is_masked(&mut agent, "echo '*****'"));
    agent.end();
    rig.sh("test -f ~/.local/share/world/projects/*/store.sqlite; ! grep -qa CANARY ~/.local/share/world/projects/*/store.sqlite*");
    rig.world(&["diff"]).ended(0, "not carried: config (it holds a known secret");
    rig.assert_sound();
}

#[test]
fn a_search_misses_nothing_in_silence() {
    let rig = Rig::for_user();
    rig.sh(r"mkdir src docs other; echo word | tee src/a.rs docs/b.md other/c.txt; printf 'caf\351 au lait\n' > latin");
    let paths = |agent: &mut Agent, arguments| {
        let matches = agent.ok("search", arguments)["matches"].take();
        Vec::from_iter(matches.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap()))
            .join(" ")
    };
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    for (include, found) in [
        ("{src,docs}/*.{rs,md}", "docs/b.md src/a.rs"),
        ("./src/*.rs", "src/a.rs"),
        ("*.rs, *.md", "docs/b.md src/a.rs"),
        ("{./src,./docs}/*,!./docs/**", "src/a.rs"),
        ("!*.md", "other/c.txt src/a.rs"),
        ("*.{t{xt,ex},md}", "docs/b.md other/c.txt"),
    ] {
        assert_eq!(paths(&mut agent, json!({"pattern": "word", "include": include})), found);
    }
    agent.refused(
        "search",
        json!({"pattern": "word", "include": "{a,b}".repeat(40)}),
        "alternatives",
    );
    assert_eq!(paths(&mut agent, json!({"pattern": "^caf. .*lait$", "regex": true})), "latin");

    let grants = ["--grant", "Workspace.Read=*.rs:2", "--grant", "Workspace.Read=docs/**:9"];
    let mut narrow = Agent::connect(&rig, &[&["-w", "w"], &grants[..]].concat());
    for found in ["docs/b.md src/a.rs", "docs/b.md src/a.rs", "docs/b.md"] {
        assert_eq!(paths(&mut narrow, json!({"pattern": "word"})), found);
    }
    agent.sh("chmod 0 other");
    assert_eq!(
        agent.ok("search", json!({"pattern": "word", "include": "*.txt"}))["too_large_or_unreadable"],
        json!(["other"])
    );
}

#[test]
fn a_large_ignored_folder_goes_only_if_that_is_meant() {
    let rig = Rig::for_user();
    rig.sh("mkdir -p data src/deep; head -c 9M /dev/zero > data/big; echo data/ > .gitignore; touch src/deep/a");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    agent.write_file("data/results", "work");
    agent.refused("delete", json!({"path": "data"}), "holds files");
    assert_eq!(agent.read("data/results"), "work");
    agent.ok("delete", json!({"path": "data", "recursive": true}));
    assert_eq!(agent.sh("ls"), "src\n");
    assert_eq!(
        agent.ok("list", json!({"path": "src", "include": "deep/*"}))["entries"],
        json!(["src/deep/a"])
    );
}

#[test]
fn a_tracked_file_that_a_move_makes_ignored_is_named() {
    let rig = Rig::for_user();
    rig.sh("git init -q; mkdir tests; echo golden > tests/a.log; touch tests/t; echo '*.log' > .gitignore; git add -f .");
    let mut agent = Agent::connect(&rig, &["-w", "w"]);
    agent.ok("move", json!({"from": "tests", "to": "test"}));
    assert_eq!(agent.ok("diff", json!({}))["not_carried"][0][0], "test/a.log");
    agent.end();
    rig.world(&["apply"])
        .ended(0, "not carried: test/a.log (it is ignored there, unlike tests/a.log");
    assert_eq!(rig.sh("world apply w test/a.log >&2; cat test/a.log"), "golden\n");
}

#[test]
fn a_page_that_misses_the_change_does_not_make_a_write_fresh() {
    let rig = Rig::for_user();
    rig.sh("seq 5000 > f");
    let (mut agent, write) =
        (Agent::connect(&rig, &["-w", "w"]), json!({"path": "f", "content": ""}));
    agent.read("f");
    rig.run("w", "sed -i s/^2999$/changed/ f");
    for offset in [1, 4001] {
        agent.ok("read", json!({"path": "f", "offset": offset}));
        agent.refused("write", write.clone(), "since you last read it");
    }
    agent.ok("read", json!({"path": "f", "offset": 2001}));
    agent.ok("write", write);
}
