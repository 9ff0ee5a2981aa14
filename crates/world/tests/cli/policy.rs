//! `world.yaml`, the trust in it, and paths to hide or show.

use crate::{rig::Rig, server::Server};

as_each_user! {
    fn what_widens_counts_only_while_that_exact_content_is_trusted(rig) {
        let server = Server::start(rig);
        rig.export("WANTED", "passed");
        rig.sh(&format!("echo shown > ~/notes; touch private.db; printf 'sandbox:\n  allow_ports: [{}]\n  env: WANTED\n  show: [~/notes]\n  hide: [\"*.db\"]\n  timeout: 1h\n' > world.yaml", server.port));
        let probe = format!("test ! -e private.db; curl -s localhost:{}/hello || true; cat ~/notes 2>/dev/null || true; echo $WANTED", server.port);
        let is_narrow = || {
            let seen = rig.try_run(&[], &probe);
            seen.ended(0, "world.yaml is not trusted, so this run may not reach localhost:");
            assert_eq!((seen.stdout.as_str(), &rig.last_entry("run.started")["enforced"]["time_ms"]["max"]), ("\n", &3_600_000.into()));
            rig.last_entry("run.started")["policy"].clone()
        };
        let narrow = is_narrow();
        rig.world(&["trust"]).ended(0, "runs may read ~/notes");
        assert_eq!(rig.try_run(&[], &probe).to_string(), "hello\nshown\npassed\n");
        let wide = rig.last_entry("run.started")["policy"].clone();
        assert!(wide != narrow && rig.world(&["show", wide.as_str().unwrap()]).succeeded().contains("\"env\":[\"WANTED\"]"));

        // An agent's edit comes in by apply, and is not trusted; nor can it trust itself.
        rig.run("w", "echo '  publish: []' >> world.yaml; ! world trust");
        rig.sh("world apply");
        assert_eq!(is_narrow(), narrow);
        rig.sh("world trust; world trust --revoke");
        is_narrow();
    }

    fn a_hidden_path_is_absent_unstored_and_left_alone(rig) {
        rig.sh("git init -q; echo big > .gitignore; mkdir -p data src big/cache ~/.cargo/private; (cd big; seq 600 | xargs touch)
                for f in data/a src/local.db big/cache/x.db ~/.cargo/private/x; do echo CANARY > $f; done; world run -w early --hide '*' true; world discard; world gc");
        let (before, flags) = (rig.tree(), ["-w", "w", "--hide", "./data", "--hide", "*.db", "--hide", "~/.cargo/private", "--hide", "/etc/passwd"]);
        let seen = rig.try_run(&flags, "! grep -rq CANAR[Y] . ~ || exit 1; cat /etc/passwd; ls; mkdir data; echo mine | tee data/a src/local.db");
        seen.ended(0, "not carried: data (a hidden path)");
        assert_eq!(seen.stdout, "big\nsrc\nmine\n");
        // It stays hidden in this workspace, flag or no flag.
        assert_eq!(rig.run("w", "cat /etc/passwd; ls ~/.cargo big/cache | wc -w"), "2\n");
        rig.world(&["apply", "w", "data"]).ended(2, "no change at data");
        rig.sh("world apply");
        assert!(rig.tree() == before && !rig.state_holds("CANARY"));
        rig.try_run(&["-w", "w", "--hide", "src"], "true").ended(125, "w was forked before `src` was hidden");
    }

    fn a_shown_folder_is_copy_on_write_and_too_wide_a_one_is_refused(rig) {
        rig.sh("mkdir ../sibling; echo 1 > ../sibling/a");
        assert_eq!(rig.try_run(&["--show", "../sibling"], "cat ../sibling/a; echo 2 > ../sibling/a").succeeded(), "1\n");
        assert_eq!(rig.read("../sibling/a"), "1\n");
        for (path, reason) in [("~", "too wide"), ("~/.local", "too wide"), ("/", "too wide"), ("..", "overlaps the project"), ("~/none", "does not exist")] {
            rig.try_run(&["--show", path], "true").ended(125, reason);
        }
        let _live = rig.start(&["-w", "w"], "echo ready; read go");
        rig.try_run(&["-w", "w", "--show", "../sibling"], "true").ended(125, "was started without");
    }
}

#[test]
fn every_mistake_is_shown_with_its_line_and_nothing_runs() {
    let rig = Rig::for_user();
    let text = "sandbox:\n  alow_net: [a.example]\n  allow_net: [crate, 'https://a.example/x']\n  timeout: 10\n  credentials: [A]\nhide: [x]\n";
    std::fs::write(rig.project.join("world.yaml"), text).unwrap();
    insta::assert_snapshot!(rig.try_run(&[], "echo ran"));
    rig.sh("mv world.yaml world.yml");
    rig.try_run(&[], "true").ended(125, "this project has world.yml");
}

#[test]
fn a_file_as_people_save_it_means_the_same() {
    let rig = Rig::for_user();
    let policy = |text: &str| {
        std::fs::write(rig.project.join("world.yaml"), text).unwrap();
        rig.json(&["trust", "--dry-run"])["policy"].clone()
    };
    let clean = policy(
        "sandbox:\n  allow_net: [npm]\n  publish: ['8080:80']\n  credentials: {A: [a.example]}\n",
    );
    assert_eq!(
        policy(
            "\u{feff}---\r\n# note\r\nsandbox:\r\n    allow_net: npm\r\n    hide:\r\n    publish:\r\n    - 8080:80\r\n    credentials:\r\n      A: A.example\r\n"
        ),
        clean
    );
    assert_eq!(policy("# nothing yet\n"), policy("sandbox:\n"));
}

#[test]
fn the_published_schema_is_the_generated_one() {
    let published = include_str!("../../../../docs/world.schema.json");
    assert_eq!(
        Rig::for_user().world(&["trust", "--schema"]).succeeded(),
        published,
        "run `world trust --schema > docs/world.schema.json`"
    );
}
