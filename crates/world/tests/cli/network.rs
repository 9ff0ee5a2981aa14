//! The gateway. Every server is the test's own, on loopback.

use std::net::TcpListener;

use crate::{rig::Rig, server::Server, toolchains};

/// Tries each client of a package registry, a git host or the web on one made by the test.
const REGISTRIES: &str = r#"cd $TOP/server; host=https://packages.example.test
mkdir -p www/simple/tiny www/index/ti/ny source/tiny-1.0.0/src source/package source/wheel/tiny-1.0.dist-info
cd source; git init -q repo; git -C repo -c user.name=Test -c user.email=test@example.test commit -q --allow-empty -m first
git clone -q --bare repo ../www/repo.git; git -C ../www/repo.git update-server-info
echo '{"name":"tiny","version":"1.0.0"}' > package/package.json; tar czf ../www/tiny.tgz package
echo '{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny","version":"1.0.0","dist":{"tarball":"'$host'/tiny.tgz"}}}}' > ../www/tiny
printf '[package]\nname = "tiny"\nversion = "1.0.0"\n' > tiny-1.0.0/Cargo.toml; : > tiny-1.0.0/src/lib.rs; tar czf ../www/tiny.crate tiny-1.0.0
echo '{"dl":"'$host'/{crate}.crate"}' > ../www/index/config.json
echo '{"name":"tiny","vers":"1.0.0","deps":[],"features":{},"yanked":false,"cksum":"'$(sha256sum < ../www/tiny.crate | cut -c-64)'"}' > ../www/index/ti/ny/tiny
cd wheel; printf 'Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n' > tiny-1.0.dist-info/METADATA; : > tiny-1.0.dist-info/RECORD
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > tiny-1.0.dist-info/WHEEL
python3 -m zipfile -c ../../www/simple/tiny/tiny-1.0-py3-none-any.whl tiny-1.0.dist-info"#;

pub fn serve_packages(rig: &Rig) {
    rig.sh(REGISTRIES);
}

fn free_port() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

as_each_user! {
    fn a_denial_names_the_host_and_the_flag_that_then_works(rig) {
        let server = Server::start_as_upstream(rig);
        let fetch = "curl -sSf https://api.example.test:8443/hello";
        rig.try_run(&[], fetch).ended(22, "world: denied api.example.test:8443: no rule allows it; allow it with --allow-net api.example.test:8443\n");
        assert_eq!(rig.last_entry("net.attempt")["allowed"], false);
        rig.try_run(&[], "curl -s http://api.example.test/hello").ended(0, "World denied api.example.test:80: no rule allows it; allow it with --allow-net api.example.test\n");
        rig.try_run(&[], "node -e 'fetch(\"https://api.example.test/hello\")'").ended(1, "denied a lookup of api.example.test: no rule allows it; allow it with --allow-net api.example.test\n");
        rig.try_run(&["--allow-net", "*.example.test"], fetch).ended(22, "denied");
        assert!(server.requests().is_empty());

        assert_eq!(rig.try_run(&["--allow-net", "api.example.test:8443"], fetch).to_string(), "hello\n");
        let attempt = rig.last_entry("net.attempt");
        assert_eq!((&attempt["host"], &attempt["port"], &attempt["allowed"]), (&"api.example.test".into(), &8443.into(), &true.into()));
    }

    fn one_host_port_is_granted_and_its_neighbour_stays_closed(rig) {
        let (granted, other) = (Server::start(rig), TcpListener::bind("127.0.0.1:0").unwrap());
        let (port, other_port) = (&granted.port, other.local_addr().unwrap().port());
        let script = format!("curl -sSf http://127.0.0.1:{port}/hello https://localhost:{port}/hello; curl -sSf --noproxy '' http://localhost:{port}/hello
                              curl -s http://127.0.0.1:{other_port} || echo closed; curl -s --noproxy '' http://127.0.0.1:{other_port} >&2");
        let seen = rig.try_run(&["--allow-port", port], &script);
        seen.ended(0, &format!("allow it with --allow-port {other_port}"));
        assert_eq!(seen.stdout, "hello\nhello\nhello\nclosed\n");
        other.set_nonblocking(true).unwrap();
        assert!(other.accept().is_err());
    }

    fn a_port_is_published_while_the_run_lasts(rig) {
        let host_port = free_port();
        let serve = "echo inside > page; exec python3 -uc 'import http.server as h; s = h.HTTPServer((\"127.0.0.1\", 3000), h.SimpleHTTPRequestHandler); print(\"ready\"); s.handle_request(); input()'";
        let flags = ["--publish", &format!("{host_port}:3000")];
        let mut running = rig.start(&flags, serve);
        assert_eq!(rig.sh(&format!("curl -sSf http://127.0.0.1:{host_port}/page")), "inside\n");
        rig.try_run(&flags, "echo ran").ended(125, &format!("port {host_port} on the host: Address already in use"));
        running.proceed();
        running.finish().succeeded();
        TcpListener::bind(format!("127.0.0.1:{host_port}")).unwrap();
    }

    fn traffic_chains_through_the_users_proxy_whose_password_stays_outside(rig) {
        let server = Server::start_as_upstream(rig);
        let script = "curl -sSf https://a.example.test/hello https://a.example.test:8443/hello http://a.example.test/hello; ! env | grep CANAR[Y]";
        assert_eq!(rig.try_run(&["--allow-net", "*.example.test,a.example.test:8443"], script).succeeded(), "hello\n".repeat(3));
        assert_eq!(server.lines(), ["CONNECT a.example.test:443", "GET /hello", "CONNECT a.example.test:8443", "GET /hello", "GET http://a.example.test:80/hello"]);
        assert_eq!(server.headers("a.example.test", "proxy-authorization"), ["Basic bWU6Q0FOQVJZLXByb3h5"; 3]);
        assert!(!rig.state_holds("CANARY"));
    }

    fn everyday_clients_reach_an_allowed_host_over_https(rig) {
        let _server = Server::start_as_upstream(rig);
        if !toolchains::install_rust(rig) {
            return;
        }
        serve_packages(rig);
        let script = r#"host=https://packages.example.test; cd /tmp; exec 3>&1 >&2
            git clone -q $host/repo.git; git -C repo log --format=%s >&3
            node -e "fetch('$host/hello').then(r => r.text()).then(t => process.stdout.write(t))" >&3
            mkdir js; (cd js; export npm_config_update_notifier=false; npm init -y; npm install --no-audit --registry $host tiny; ls node_modules >&3)
            python3 -m venv venv; venv/bin/pip install --disable-pip-version-check -i $host/simple tiny; venv/bin/pip freeze >&3
            cargo new -q rs; cd rs; export CARGO_REGISTRIES_MOCK_INDEX=sparse+$host/index/; cargo add --registry mock tiny; cargo fetch; ls ~/.cargo/registry/cache/* >&3"#;
        let seen = rig.try_run(&["--allow-net", "packages.example.test"], script).succeeded();
        assert_eq!(seen, "first\nhello\ntiny\ntiny==1.0\ntiny-1.0.0.crate\n");
    }

    fn an_authority_that_a_tools_settings_name_is_honoured(rig) {
        let _server = Server::start_as_upstream(rig);
        serve_packages(rig);
        rig.export("SSL_CERT_FILE", "");
        rig.sh("git config --global http.sslCAInfo $TOP/server/ca.pem");
        rig.try_run(&["--allow-net", "packages.example.test"], "git ls-remote https://packages.example.test/repo.git").ended(0, "HEAD");
    }

    fn an_allowed_host_that_is_down_is_reported(rig) {
        let (_held, port) = crate::rig::closed_port();
        rig.try_run(&["--allow-port", &port.to_string()], &format!("! curl -s localhost:{port}")).ended(0, &format!("could not reach localhost:{port}: Connection refused"));
    }
}
