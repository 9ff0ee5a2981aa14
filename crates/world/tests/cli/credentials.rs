//! Credentials stay outside the sandbox, and known secrets outside the store.

use crate::{rig::Rig, server::Server};

const TOKEN: &str = "CANARY-0123456789";
const LEND: [&str; 4] =
    ["--credential", "API_TOKEN=api.example.test", "--allow-net", "other.example.test"];
const PLACEHOLDER: &str = "world-placeholder-for-API_TOKEN-end";

as_each_user! {
    fn the_named_host_alone_gets_the_credential(rig) {
        let server = Server::start_as_upstream(rig);
        rig.export("API_TOKEN", TOKEN);
        let script = r#"echo $API_TOKEN; send() { curl -sSf -H "Authorization: Bearer $API_TOKEN" -H "X-Other: $API_TOKEN" "$@"; }
            send https://api.example.test/echo?1; send -i https://api.example.test/echo?2 | grep -i x-echo | tr -d '\r'
            send https://other.example.test/echo?3; send http://api.example.test/echo?4
            curl -sSf -u "me:$API_TOKEN" https://api.example.test/echo?5
            node -e 'fetch("https://api.example.test/echo?6", {headers: {authorization: process.env.API_TOKEN}}).then(r => r.text()).then(console.log)'
            ! grep -rls --exclude=world -e CANAR[Y] -e 'PRIVATE KEY' /run /proc/*/environ ~"#;
        let seen = rig.try_run(&LEND, script).succeeded();
        let masked = "*".repeat(TOKEN.len());
        assert_eq!(seen, format!("{PLACEHOLDER}\nBearer {masked}\nX-Echo: Bearer {masked}\nBearer {PLACEHOLDER}\nBearer {PLACEHOLDER}\nBasic {}\n{masked}\n\n", "*".repeat(28)));
        let (real, unfilled) = (format!("Bearer {TOKEN}"), format!("Bearer {PLACEHOLDER}"));
        assert_eq!(server.headers("/echo", "authorization"), [&real, &real, &unfilled, &unfilled, "Basic bWU6Q0FOQVJZLTAxMjM0NTY3ODk=", TOKEN]);
        assert_eq!(server.headers("/echo?1", "x-other"), [PLACEHOLDER]);
        assert!(!rig.state_holds("CANARY"));
    }

    fn tls_is_ended_only_for_that_host_and_its_server_is_checked(rig) {
        let server = Server::start_as_upstream(rig);
        rig.export("API_TOKEN", TOKEN);
        let issuers = "for host in api other; do curl -sv https://$host.example.test/hello 2>&1 | sed -n 's/.*issuer: CN=//p'; done";
        assert_eq!(rig.try_run(&LEND, issuers).succeeded(), "World, for one run\ntest-authority\n");

        let send = r#"curl -s -H "Authorization: $API_TOKEN" https://api.example.test/echo"#;
        rig.try_run(&LEND, &format!("{send} -H 'Host: other.example.test'")).ended(0, "Host header names another host");
        rig.export("SSL_CERT_FILE", "");
        rig.try_run(&LEND, send).ended(0, "could not reach api.example.test:443: invalid peer certificate");
        assert!(server.headers("/echo", "authorization").is_empty());
    }

    fn a_loopback_server_and_an_upgraded_connection_get_it_too(rig) {
        let server = Server::start(rig);
        rig.export("API_TOKEN", TOKEN);
        let port = &server.port;
        let script = format!(r#"for url in http://127.0.0.1 https://localhost; do curl -sSf -H "x-api-key: $API_TOKEN" $url:{port}/hello; done
            python3 -c 'import socket, sys; s = socket.create_connection(("localhost", {port})); f = s.makefile()
s.sendall(f"GET /upgrade HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: echo\r\nx-api-key: {{sys.argv[1]}}\r\n\r\n".encode())
while f.readline().strip(): pass
s.sendall(b"both ways CAN" + b"ARY-0123456789\n"); print(f.readline() + f.read(1), end="")
s.sendall(b"go on\n"); print(f.read(16), end="")' $API_TOKEN"#);
        assert_eq!(rig.try_run(&["--credential", &format!("API_TOKEN=localhost:{port}")], &script).succeeded(), format!("hello\nhello\nboth ways {}\nC{}", "*".repeat(TOKEN.len()), "*".repeat(TOKEN.len() - 1)));
        let packed = format!(r#"curl -s --compressed -H "Authorization: $API_TOKEN" localhost:{port}/packed"#);
        rig.try_run(&["--credential", &format!("API_TOKEN=localhost:{port}")], &packed).ended(0, "encoded its answer unasked");
        assert_eq!(server.headers("GET", "x-api-key")[..3], [TOKEN; 3]);
    }

    fn known_secrets_never_reach_the_store(rig) {
        rig.export("GIVEN_TOKEN", "CANARY-given");
        rig.export("SHELL_SECRET", "CANARY-in-the-shell");
        rig.sh("printf 'export DATABASE_URL=\"postgres://app:CANARY-database@db/app\"\\r\\nMODE=development\\n' > .env; echo 1 > notes");
        let script = r#"printf CAN; sleep 0.1; echo "${GIVEN_TOKEN#CAN} development token=code"; cat >&2
                        echo $GIVEN_TOKEN >> notes; echo fine > other; curl -s $GIVEN_TOKEN.example.test >/dev/null"#;
        let seen = rig.try_sh(&format!("world run -w w -e GIVEN_TOKEN -- sh -c '{script}' $SHELL_SECRET < .env"));
        seen.ended(0, "not carried: notes (it holds a known secret)");
        assert_eq!(seen.stdout, "CANARY-given development token=code\n");
        let recorded = rig.world(&["show", "head"]).succeeded();
        assert!(recorded.contains("************ development token=code") && recorded.contains("app:***************@db"), "{recorded}");

        // A later run, which knows nothing of it, records the same files.
        rig.sh("env -u GIVEN_TOKEN world run -w w true");
        assert_eq!(rig.changes(&[]), ["added other"]);
        rig.sh("test -f ~/.local/share/world/projects/*/store.sqlite; ! grep -qai -e canary-given -e CANARY-in -e CANARY-data ~/.local/share/world/projects/*/store.sqlite*");
    }
}

#[test]
fn a_credential_must_be_set_and_name_one_host() {
    let rig = Rig::for_user();
    rig.try_run(&LEND, "true").ended(125, "$API_TOKEN is not set");
    rig.try_run(&["--credential", "A=*.example.test"], "true").ended(2, "one named host");
}

#[test]
fn a_credentials_host_is_heard_whole_but_for_the_credential() {
    let rig = Rig::for_user();
    let server = Server::start(&rig);
    rig.export("API_TOKEN", TOKEN);
    rig.sh(&format!("echo SECRET_KEY=change-me-in-production > .env; (cat .env; echo {TOKEN}) > $TOP/server/www/guide"));
    let (lend, url) = (
        ["--credential", &format!("API_TOKEN=localhost:{}", server.port)],
        format!("localhost:{}", server.port),
    );
    let seen = rig.try_run(&lend, &format!("curl -sSf {url}/guide")).succeeded();
    assert_eq!(seen, format!("SECRET_KEY=change-me-in-production\n{}\n", "*".repeat(TOKEN.len())));
    assert!(!rig.state_holds("change-me"));

    // Whether the client itself hears an early answer is a race that it may lose, but it is never told another.
    let upload = format!(
        "head -c 20M /dev/zero > /tmp/large; for n in 1 2 3 4 5 6; do curl -so /dev/null -w '%{{http_code}} ' -H Expect: -T /tmp/large {url}/; done; true"
    );
    let statuses = rig.try_run(&lend, &upload).succeeded();
    assert!(statuses.contains("413") && !statuses.contains("502"), "{statuses}");
}

#[test]
fn what_only_tells_of_a_secret_is_ordinary_text() {
    let rig = Rig::for_user();
    rig.sh("echo SECRET_KEY=change-me-in-production > .env.example; cp .env.example .env; mkdir certificates; touch certificates/public
            printf '%s\\n' AUTH_URL=http://localhost:3000 KEY_PATH=certificates/public COOKIE_NAME=session_identifier >> .env
            echo HOOK_SECRET=https://hooks.example.test/CANARY0123456789abcdef >> .env");
    rig.sh(r#"world call write -w w -a path=guide -a "content=$(head -4 .env)"; world call write -w w -a path=hook -a "content=$(tail -1 .env)""#);
    assert_eq!(rig.changes(&[]), ["added guide"]);
    rig.sh("world backup ../backup; ! grep -a CANARY ../backup");
}

#[test]
fn a_secret_stays_off_the_record_of_commands_that_were_not_told_it() {
    let rig = Rig::for_user();
    rig.sh("mkdir app; echo A=1 > app/.env");
    rig.try_run(
        &["-w", "w", "-e", "API_TOKEN=CANARY-given"],
        "echo $API_TOKEN | tee settings ~/settings",
    )
    .succeeded();
    assert_eq!(
        rig.run("w", "head -c 3 ~/settings; sleep 0.1; tail -c +4 ~/settings"),
        "CANARY-given\n"
    );
    rig.run("w", "curl -so /dev/null http://$(cat settings).example.test/");
    rig.sh("world call read -w w -a path=settings | grep CANARY-given; world target create lab -w w
            echo API_TOKEN=CANARY-came-later > .env; echo API_TOKEN=CANARY-came-beside > app/.env.local
            for way in 'run -w w' 'target exec lab'; do world $way -- echo CANARY-came-later CANARY-came-beside; done
            world target destroy lab; world backup ../backup; ! grep -ai CANARY ../backup");
}

#[test]
fn commits_that_hold_a_secret_wait_until_it_is_applied_by_name() {
    let rig = Rig::for_user();
    rig.sh("git init -q; git config user.name T; git config user.email t@example.test; echo postgres | tee settings guide; git add .; git commit -qm first");
    let run = |script| {
        rig.try_run(
            &["-w", "w", "-e", "API_TOKEN=CANARY-given", "-e", "DB_PASSWORD=postgres"],
            script,
        )
        .succeeded()
    };
    run("echo more >> guide; echo plain >> settings; git commit -qam clean; git branch clean
         echo $API_TOKEN > .env.local; git add .; git stash -q; echo 2 > guide; git stash -q");
    rig.sh("world apply w settings");
    run("echo $API_TOKEN >> settings; git commit -qam second");
    rig.world(&["apply"]).ended(0, "the commits for world/w hold a known secret");
    assert_eq!(
        rig.sh("git branch --list 'world/*'; cat settings"),
        "  world/w-clean\n  world/w-stash\npostgres\nplain\n"
    );
    rig.sh("! git cat-file --batch-all-objects --batch | grep -a CANARY");
    let told = rig.sh("world apply w settings; world apply w; grep -q CANARY settings; git log -1 --format=%s world/w");
    assert_eq!(told.lines().last(), Some("second"));
}

#[test]
fn a_file_that_gains_a_secret_leaves_the_hosts_version_alone() {
    let rig = Rig::for_user();
    let run = |script| rig.try_run(&["-w", "w", "-e", "DB_PASSWORD=Password"], script).succeeded();
    run(
        "mkdir src many; echo password > src/a; echo registry=x > .npmrc; for n in $(seq 205); do echo 1 > many/$n; done",
    );
    rig.sh("world apply w .");
    let applied = rig.tree();
    run("echo _authToken=x >> .npmrc; for file in many/*; do echo $DB_PASSWORD >> $file; done");
    rig.world(&["apply"]).ended(0, "not carried: .npmrc");
    assert_eq!(rig.tree(), applied);

    run("for file in many/*; do echo 1 > $file; done; echo $DB_PASSWORD >> src/a");
    rig.world(&["apply", "w", "src"]).ended(2, "no change at src");
    rig.sh("world apply w src/a; grep -q Password src/a");
    run("echo clean > src/a");
    assert_eq!(rig.sh("world apply >&2; cat src/a"), "clean\n");
}
