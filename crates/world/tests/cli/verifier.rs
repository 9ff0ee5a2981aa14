//! `world serve --verifier`.

use serde_json::Value;

use crate::{rig::Rig, served::Served, server::Server};

#[test]
fn the_verifier_has_no_store_and_names_the_damaged_record() {
    let rig = &Rig::for_user();
    let (host, elsewhere) = (Server::start(rig), rig.sibling());
    rig.sh("world target create box; world target exec box -- echo the-output; world target stop box --bundle $TOP/server/www/v1.0.tar; world key > $TOP/key.pub
            cd $TOP/server/www; sed s/the-output/THE-OUTPUT/ v1.0.tar > v1.1.tar");
    elsewhere.sh("world key > $TOP/key.pub; rm -r ~/.local");
    let ([own, other], pattern) = (
        [rig, &elsewhere].map(|rig| rig.top.join("key.pub").display().to_string()),
        format!("http://127.0.0.1:{}/{{tag}}.tar", host.port),
    );
    let verifier =
        elsewhere.serve(&["--verifier", "--key", &other, "--key", &own, "--bundle-url", &pattern]);
    let post = |verifier: &Served, file: &str| -> Value {
        serde_json::from_str(
            &verifier
                .curl(
                    "",
                    "/v1/verify",
                    &["--data-binary", &format!("@{}/server/www/{file}", rig.top.display())],
                )
                .1,
        )
        .unwrap()
    };
    assert_eq!(
        (
            &post(&verifier, "v1.0.tar")["verified"],
            &verifier.get("", "/v1/releases/v1.0")["verified"]
        ),
        (&true.into(), &true.into())
    );
    for damaged in [post(&verifier, "v1.1.tar"), verifier.get("", "/v1/releases/v1.1")] {
        assert!(damaged["verified"] == false && damaged["record"].is_string(), "{damaged}");
    }
    assert_eq!(post(&verifier, "hello")["verified"], false);
    assert_eq!(
        ["/v1/releases/v9", "/v1/releases/..%2Fecho", "/v1/releases/a%3Fb", "/v1/head", "/mcp"]
            .map(|path| verifier.curl("", path, &[]).0),
        [404, 400, 400, 404, 404]
    );
    assert_eq!(host.lines(), ["GET /v1.0.tar", "GET /v1.1.tar", "GET /v9.tar"]);
    assert_eq!(
        post(&elsewhere.serve(&["--verifier", "--key", &other]), "v1.0.tar")["reason"],
        "it was not signed with this key"
    );
    elsewhere.sh("test ! -e ~/.local");
}

#[test]
fn the_verifier_authorizes_as_the_gate_does() {
    let rig = &Rig::for_user();
    let host = Server::start(rig);
    rig.gated("release: {tests: {unit: 'true'}}", &[]).judged("").authorized();
    let commit =
        rig.sh("cp $TOP/bundle $TOP/server/www/v1.tar; git rev-parse HEAD").trim().to_owned();
    let [key, policy, bundle] =
        ["key.pub", "policy", "bundle"].map(|name| rig.top.join(name).display().to_string());
    let flags = [
        "--verifier",
        "--key",
        &key,
        "--bundle-url",
        &format!("http://127.0.0.1:{}/{{tag}}.tar", host.port),
    ];
    let (verifier, bare) =
        (rig.serve(&[&flags[..], &["--policy", &policy]].concat()), rig.serve(&flags));
    let post = |query: &str| {
        verifier.curl(
            "",
            &format!("/v1/authorize{query}"),
            &["--data-binary", &format!("@{bundle}")],
        )
    };
    let other = "0".repeat(40);
    for (query, saying) in [
        (format!("?commit={commit}"), "\"AUTHORIZED\""),
        (format!("?commit={other}"), "the evidence is for commit"),
        (format!("?commit={commit}&at=2999-01-01T00:00:00Z"), "is stale"),
        (format!("?commit={commit}&artifact={}", world_core::Digest::of("")), "binds no artifact"),
    ] {
        let (posted, fetched) =
            (post(&query).1, verifier.get("", &format!("/v1/releases/v1{query}")).to_string());
        assert!(posted.contains(saying) && fetched.contains(saying), "{posted}\n{fetched}");
    }
    assert_eq!(verifier.get("", "/v1/releases/v1")["verdict"]["commit"], commit);
    assert_eq!(
        [
            post("").0,
            post("?commit=a&artefact=b").0,
            post("?commit=05170b76").0,
            bare.curl("", &format!("/v1/releases/v1?commit={commit}"), &[]).0
        ],
        [400, 400, 400, 404]
    );
}
