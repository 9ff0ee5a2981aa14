//! Toolchains and their caches under HOME, and real projects built with them.

use std::{path::PathBuf, process::Command};

use crate::{
    network::serve_packages,
    rig::{Rig, skip, tool},
    server::Server,
    support::Seen,
};

const CACHES: &str = "cd ~; find . -path ./code -prune -o -path ./.local/share/world -prune -o -type f -printf '%p %s %T@\\n' | sort";

/// Gives the rig's user the Rust that runs these tests, as rustup would lay it out.
pub fn install_rust(rig: &Rig) -> bool {
    let ask = |script| {
        Some(Seen::from(Command::new("sh").args(["-c", script]).output().unwrap()))
            .filter(|seen| seen.status == Some(0))
    };
    let (Some(rustup), Some(sysroot)) = (ask("command -v rustup"), ask("rustc --print sysroot"))
    else {
        skip("it needs rustup");
        return false;
    };
    for part in ["bin", "lib"] {
        rig.install(
            PathBuf::from(sysroot.stdout.trim()).join(part),
            &format!(".rustup/toolchains/local/{part}"),
        );
    }
    rig.install(PathBuf::from(rustup.stdout.trim()).canonicalize().unwrap(), ".cargo/bin/rustup");
    rig.add_to_path(&[".cargo/bin"]);
    rig.sh("for name in cargo rustc rustdoc; do ln -s rustup ~/.cargo/bin/$name; done; rustup default local");
    true
}

/// A copy that the rig's user owns.
pub fn copy_in(rig: &Rig, name: &str, to: &str) -> bool {
    let Some(source) = tool(&format!("projects/{name}")) else { return false };
    rig.install(source, "staged");
    rig.sh(&format!("mkdir -p {to}; cp -rT ~/staged {to}; rm -rf ~/staged"));
    true
}

as_each_user! {
    fn credential_files_beside_the_caches_cannot_be_read(rig) {
        rig.sh(r#"cd ~; mkdir -p .cargo/registry .m2/repository .gradle/caches .npm/_logs .nvm .config/pip .config/uv .config/go .config/gh .cache/huggingface .local/bin .local/share/keyrings tools/bin
            for f in .cargo/credentials.toml .m2/settings-security.xml .gradle/gradle.properties .npm/_logs/a .pypirc .netrc .config/gh/hosts.yml \
                     .cache/huggingface/token .local/share/keyrings/a tools/notes; do echo CANARY > $f; done
            printf '[registry]\ntoken = "CANARY"\n[build]\njobs = 1\n' > .cargo/config.toml
            printf 'fund=false\n//example.test/:_authToken=CANARY\n' > .npmrc
            printf '[global]\nindex-url = https://me:CANARY@example.test/simple\n' > .config/pip/pip.conf
            echo 'index-url = "https://me:CANARY@example.test/simple"' > .config/uv/uv.toml
            echo GOPROXY=https://me:CANARY@example.test > .config/go/env
            echo '<settings><offline>true</offline><servers><server><password>CANARY</password></server></servers></settings>' > .m2/settings.xml
            printf '#!/bin/sh\necho mine\n' > tools/bin/mine; chmod +x tools/bin/mine"#);
        rig.add_to_path(&["tools/bin", "", "code"]);
        rig.export("PIP_INDEX_URL", "https://me:CANARY@example.test/simple");
        let mut running = rig.start(&[], "echo ready; read go; ! grep -rqs --exclude=world CANAR[Y] ~ /run /proc/self/environ || exit 1; mine; grep jobs ~/.cargo/config.toml; npm config get fund; go env GOPROXY");
        rig.sh("echo CANARY > ~/.cargo/credentials");
        running.proceed();
        assert_eq!(running.finish().succeeded(), "mine\njobs = 1\nfalse\nhttps://example.test\n");
    }

    fn each_folder_and_file_that_is_shown_holds_its_own_content(rig) {
        rig.sh("cd ~; mkdir .a .b .cargo; echo CANARY > .cargo/credentials.toml; for n in a b; do touch .$n/$n; echo $n > $n; done");
        rig.add_to_path(&[".a", ".b"]);
        assert_eq!(rig.sh("world run -q --show ~/a --show ~/b -- sh -c 'cd; find .a .b .cargo -type f; cat a b'"), ".a/a\n.b/b\na\nb\n");
    }

    fn npm_pip_and_uv_work_offline_from_warm_caches_that_stay_as_they_were(rig) {
        let Some(uv) = tool("bin/uv") else { return };
        rig.install(uv, ".local/bin/uv");
        rig.add_to_path(&[".local/bin", ".pyenv/versions/own/bin", ".nvm/versions/node/own/bin"]);
        let server = Server::start_as_upstream(rig);
        serve_packages(rig);
        // Pip asks an index anew each time, so offline it can install only by address.
        rig.sh(r#"host=https://packages.example.test; printf 'node_modules\n.venv\n' > .gitignore; npm init -y; python3 -m venv ~/.pyenv/versions/own
            mkdir -p ~/.nvm/versions/node/own/bin; ln -s $(command -v node) ~/.nvm/versions/node/own/bin/node; printf 'registry=%s\nupdate-notifier=false\ncafile=%s\n' $host $SSL_CERT_FILE > ~/.npmrc
            npm install --no-audit tiny; uv venv -q; mkdir -p ~/.config/uv; echo "index-url = '$host/simple'" > ~/.config/uv/uv.toml; uv pip install -q tiny
            echo $host/simple/tiny/$(basename $TOP/server/www/simple/tiny/*.whl) > requirements.txt
            pip download --cert $SSL_CERT_FILE -q --disable-pip-version-check -d $TOP/downloaded -r requirements.txt; rm -r node_modules .venv"#);
        drop(server);
        let before = rig.sh(CACHES);
        let script = r#"npm ci --offline --no-audit >&2; ls node_modules; uv venv -q; uv pip install -q --offline tiny; uv pip freeze -q
            pip install -q --disable-pip-version-check -r requirements.txt; pip list --disable-pip-version-check --format freeze | grep tiny; uv cache clean -q; npm cache clean --force"#;
        assert_eq!(rig.run("w", script), "tiny\ntiny==1.0\ntiny==1.0\n");
        assert!(rig.changes(&[]).is_empty());
        assert_eq!(rig.sh(CACHES), before);
    }

    fn go_and_maven_work_offline_from_warm_caches(rig) {
        rig.sh(r#"mkdir -p $TOP/proxy/example.test/tiny/@v $TOP/example.test/tiny@v1.0.0 ~/.m2/repository/test/parent/1
            (cd $TOP; echo 'module example.test/tiny' | tee example.test/tiny@v1.0.0/go.mod > proxy/example.test/tiny/@v/v1.0.0.mod
             echo 'package tiny; const Word = "tiny"' > example.test/tiny@v1.0.0/tiny.go
             python3 -c 'import glob, zipfile; z = zipfile.ZipFile("proxy/example.test/tiny/@v/v1.0.0.zip", "w"); [z.write(f) for f in glob.glob("example.test/*/*")]; z.close()')
            printf 'module app\ngo 1.19\nrequire example.test/tiny v1.0.0\n' > go.mod; echo app > .gitignore
            echo 'package main; import "example.test/tiny"; func main() { println(tiny.Word) }' > main.go
            GOFLAGS=-mod=mod GOPROXY=file://$TOP/proxy GOSUMDB=off go build
            id='<groupId>test</groupId><artifactId>parent</artifactId><version>1</version>'; model='<project><modelVersion>4.0.0</modelVersion>'
            echo "$model$id<packaging>pom</packaging></project>" > ~/.m2/repository/test/parent/1/parent-1.pom
            echo "$model<parent>$id<relativePath/></parent><artifactId>app</artifactId></project>" > pom.xml"#);
        let before = rig.sh(CACHES);
        // Java takes its home from the user database, which does not know the rig's.
        let script = "rm app; go build -x 2>&1 | grep -c '/compile ' || true; ./app 2>&1; go clean -modcache; mvn -q -o -Duser.home=$HOME validate >&2";
        assert_eq!(rig.run("w", script), "0\ntiny\n");
        assert_eq!(rig.sh(CACHES), before);
    }

    fn a_real_rust_project_passes_its_tests_and_its_warm_build_stays_warm(rig) {
        if !(install_rust(rig) && copy_in(rig, "rust", ".") && copy_in(rig, "cargo-home", "~/.cargo")) {
            return;
        }
        rig.sh("echo /target > .gitignore; cargo test --offline --no-run");
        let before = rig.sh(CACHES);
        let seen = rig.run("w", "cargo test --tests 2>&1");
        assert!(seen.contains("test test_parse ... ok") && !seen.contains("Compiling"), "{seen}");
        let seen = rig.run("w", "cargo clean 2>&1; test ! -e target; cargo check --offline --features serde 2>&1");
        assert!(seen.contains("Compiling serde"), "{seen}");
        assert!(rig.changes(&[]).is_empty());
        assert_eq!(rig.sh(CACHES), before);
    }

    fn a_real_python_project_builds_and_passes_its_tests(rig) {
        if !(copy_in(rig, "python", ".") && copy_in(rig, "wheels", "wheels")) {
            return;
        }
        let script = "python3 -m venv .venv; .venv/bin/pip install -q --disable-pip-version-check --no-index -f wheels .; cd tests; ../.venv/bin/python -m unittest 2>&1";
        rig.sh("printf '.venv\\n__pycache__\\n' > .gitignore");
        let seen = rig.run("w", script);
        assert!(seen.contains("\nRan 817 tests") && seen.contains("\nOK"), "{seen}");
        assert!(rig.changes(&[]).is_empty());
    }

    fn a_real_node_project_passes_its_tests(rig) {
        if !copy_in(rig, "node", ".") {
            return;
        }
        rig.sh("echo node_modules > .gitignore");
        let seen = rig.run("w", "npm pack --silent --ignore-scripts --pack-destination /tmp; npx tape 'test/**/*.js' | tail -n 5");
        assert!(seen.starts_with("qs-6.13.0.tgz") && seen.contains("\n# ok"), "{seen}");
        assert_eq!(rig.last_entry("workspace.forked")["base"]["project"]["live"][0], "node_modules");
    }

    fn a_home_behind_a_link_keeps_its_spelling(rig) {
        rig.sh("ln -s home $TOP/link; mkdir -p ~/.cargo/bin; ln -s /bin/echo ~/.cargo/bin/own; echo CANARY > ~/.cargo/credentials");
        let seen = rig.sh("HOME=$TOP/link; PATH=$HOME/.cargo/bin:$PATH; world run -- sh -c \"own found; ls $HOME/.cargo\"");
        assert_eq!(seen, "found\nbin\n");
    }
}

#[test]
fn a_folder_that_is_shown_keeps_its_secrets_unless_they_are_named() {
    let rig = Rig::for_user();
    rig.sh("git init -q ../lib; cd ../lib; git remote add origin https://u:CANARY@example.invalid/x; echo CANARY | tee .env > tls.key; touch test.key; git add test.key; ln -s $PWD ~/link");
    for folder in ["../lib", "~/link"] {
        let found = |flags: &str| {
            rig.sh(&format!("world run -q --show {folder} {flags} -- sh -c 'cd {folder}; ls test.key >/dev/null || exit; grep -rl CANARY; grep url .git/config'"))
        };
        assert_eq!(found(""), "\turl = https://example.invalid/x\n");
        assert!(found("--show ../lib/tls.key").starts_with("tls.key\n\turl"));
    }
}
