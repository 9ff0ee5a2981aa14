//! `world serve`: its tokens, its listener, and the rules that hold at every door.

use serde_json::{Value, json};

use crate::{
    client::Agent,
    rig::{Rig, Running, eventually, tool},
    served::{Served, has_clients},
};

/// What a door made of a call, in words that are the same for all doors.
fn verdict(answer: &Value) -> String {
    match (answer["ok"].as_bool(), answer["denied"].as_str()) {
        (Some(true), _) => "allowed".into(),
        (_, Some(code)) => code.into(),
        _ if answer["status"] == json!([401]) => "unauthenticated".into(),
        _ if answer["refused"].is_string() => "refused".into(),
        _ => answer.to_string(),
    }
}

#[test]
fn the_same_requests_get_the_same_verdicts_at_every_door() {
    if !has_clients() {
        return;
    }
    let rig = &Rig::for_self();
    rig.sh("echo shared > a; world call write -w theirs --arg path=private --arg content=CANARY; world target create box -w theirs");
    let their_entry = rig.entries("call.finished")[0]["index"].to_string();
    let their_job = rig.sh("world call exec -w theirs --arg 'command=cat private' | grep -o '\"job\":[0-9]*' | cut -d: -f2").trim().parse::<u64>().unwrap();
    let [full, reader, expired, revoked] = [
        &["--holder", "full"][..],
        &["--grant", "Workspace.Read=worktree:99"],
        &["--for", "1ms"],
        &["--holder", "gone"],
    ]
    .map(|flags| rig.mint(&[&["-w", "mine"], flags].concat()));
    let served = rig.serve(&[]);
    served.get(&revoked, "/v1/tools");
    rig.sh("world token revoke gone");
    let (read, write) = (json!({"path": "a", "limit": 1}), json!({"path": "b", "content": "x"}));
    let table = [
        (&full, "write", write.clone(), "allowed"),
        (&reader, "read", read.clone(), "allowed"),
        (&reader, "write", write, "denied:effect-name"),
        (&expired, "read", read.clone(), "unauthenticated"),
        (&revoked, "read", read.clone(), "unauthenticated"),
        (&"world_unknown".into(), "read", read, "unauthenticated"),
        (&full, "read", json!({"path": "private"}), "refused"),
        (&full, "why", json!({"target": their_entry}), "refused"),
        (&full, "job", json!({"id": their_job}), "refused"),
        (&full, "target_exec", json!({"name": "box", "command": "true"}), "denied:request"),
    ];
    let mut official = served.official();
    let from_text = |text: &str| {
        let code = text
            .split_once("denied:")
            .map(|(_, rest)| format!("denied:{}", rest.split(';').next().unwrap()));
        json!({"denied": code, "status": (text.contains("Unauthenticated") || text.contains("the token is")).then_some([401]), "refused": text.contains("FailedPrecondition").then_some(text)})
    };
    for door in ["rest", "grpc", "cli", "mcp auto", "mcp legacy", "a2a 1.0", "a2a 0.3"] {
        for (token, tool, args, wanted) in &table {
            let answer = match door {
                "rest" => match served.call(token, tool, args.clone()) {
                    (401, _) => json!({"status": [401]}),
                    (status, answer) => {
                        assert_eq!(status == 200, *wanted == "allowed");
                        answer
                    }
                },
                "grpc" => match served.grpc(
                    token,
                    "Call",
                    &[json!({"tool": tool, "arguments_json": args.to_string()})],
                ) {
                    Ok(replies) => {
                        serde_json::from_str(replies[0]["answerJson"].as_str().unwrap()).unwrap()
                    }
                    Err(text) => from_text(&text),
                },
                "cli" => {
                    rig.export("WORLD_TOKEN", token);
                    let seen = rig.world(&[
                        "--server",
                        &served.url,
                        "call",
                        tool,
                        "--args",
                        &args.to_string(),
                    ]);
                    serde_json::from_str(&seen.stdout).unwrap_or_else(|_| from_text(&seen.stderr))
                }
                _ => match official.ask(door, token, json!({"tool": tool, "args": args})) {
                    task if task.get("artifacts").is_some() => {
                        task["artifacts"][0]["parts"][0]["data"].clone()
                    }
                    answer => answer,
                },
            };
            assert_eq!(verdict(&answer), *wanted, "{door}: {tool} {args}");
            assert!(!answer.to_string().contains("CANARY"));
        }
    }
    assert_eq!(
        rig.entries("call.finished")
            .iter()
            .filter(|entry| entry["data"]["tool"] == "write" && entry["data"]["agent"] == "full")
            .count(),
        7
    );
    served.stop();
    assert!(!rig.state_holds(&full) && !rig.sh("cat $TOP/serve.log").contains(&full));
    rig.assert_sound();
}

#[test]
fn a_token_sees_nothing_of_another_workspace_and_an_agents_never_decides() {
    let rig = &Rig::for_user();
    rig.sh("echo shared > a");
    let [mine, theirs, narrow, person] = [
        &["-w", "mine"][..],
        &["-w", "theirs"],
        &["-w", "mine", "--grant", "Workspace.Read=a:unlimited"],
        &["-w", "mine", "--person"],
    ]
    .map(|flags| rig.mint(flags));
    let (owner, served) = (rig.mint(&["--owner"]), rig.serve(&[]));
    let secret = served
        .post(
            &theirs,
            "/v1/calls",
            json!({"tool": "write", "args": {"path": "private", "content": "CANARY"}}),
            &["Idempotency-Key: k"],
        )
        .1["world"]
        .clone();
    let (their_request, their_tree) = (
        served.call(&theirs, "request_apply", json!({})).1["approval"].clone(),
        served.get(&theirs, "/v1/workspaces/theirs")["tree"].clone(),
    );
    let (content, plan, tree) = (
        world_core::Digest::of("CANARY").to_string(),
        secret["plan"].as_str().unwrap(),
        their_tree.as_str().unwrap(),
    );
    // Naming another's digests in one's own entries gives no right to them.
    served.post(
        &mine,
        "/v1/calls",
        json!({"tool": "write", "args": {"path": "b", "content": plan}, "correlation_id": content}),
        &[&format!("Idempotency-Key: {plan}")],
    );
    for path in [
        format!("log/{}", secret["entry"]),
        format!("objects/{content}"),
        format!("objects/{plan}"),
        format!("trees/{tree}"),
        format!("approvals/{their_request}"),
        "workspaces/theirs".into(),
        "workspaces/theirs/diff".into(),
    ] {
        let statuses = [&theirs, &owner, &mine, &person]
            .map(|token| served.curl(token, &format!("/v1/{path}"), &[]).0);
        assert_eq!(statuses, [200, 200, 404, 404], "{path}");
    }
    assert_eq!(served.curl(&mine, "/v1/tools", &["-H", "World-Workspace: theirs"]).0, 404);
    assert_eq!(
        (
            &served.get(&mine, "/v1/receipts/k")["state"],
            &served.get(&theirs, "/v1/receipts/k")["state"]
        ),
        (&"not-started".into(), &"resolved".into())
    );
    for path in ["log", "workspaces", "approvals"] {
        assert!(!served.get(&person, &format!("/v1/{path}")).to_string().contains("theirs"));
    }
    let own = served.get(&mine, "/v1/workspaces/mine");
    let file = served.get(&mine, &format!("/v1/trees/{}", own["tree"].as_str().unwrap()))["items"]
        [0]["node"]["digest"]
        .clone();
    let object = format!("/v1/objects/{}", file.as_str().unwrap());
    assert_eq!(served.curl(&mine, &object, &[]), (200, "shared\n".into()));
    assert_eq!(
        [&*object, "/v1/log", "/v1/workspaces/mine/diff", "/v1/why"]
            .map(|path| served.curl(&narrow, path, &[]).0),
        [403; 4]
    );

    let (keyed, key) = (json!({"tool": "read", "args": {"path": "b"}}), ["Idempotency-Key: seen"]);
    let [first, repeat, narrow_repeat] =
        [&mine, &person, &narrow].map(|token| served.post(token, "/v1/calls", keyed.clone(), &key));
    assert_eq!((first.0, &repeat, narrow_repeat.0), (200, &first, 422));
    assert_eq!(served.curl(&narrow, "/v1/receipts/seen", &[]).0, 403);

    let (status, held) = served.call(&mine, "request_apply", json!({}));
    let approve = format!("/v1/approvals/{}/approve", held["approval"]);
    assert_eq!(status, 202);
    for path in [
        &*approve,
        &approve.replace("approve", "deny"),
        "/v1/workspaces/mine/apply",
        "/v1/workspaces/mine/discard",
        "/v1/undo",
    ] {
        assert_eq!(served.post(&mine, path, json!({}), &[]).0, 403, "{path}");
    }
    assert_eq!(
        served.post(&person, &format!("/v1/approvals/{their_request}/approve"), json!({}), &[]).0,
        404
    );
    rig.sh("test ! -e b");
    assert_eq!(served.post(&person, &approve, json!({}), &[]).1["result"]["status"], "applied");
    assert_eq!(served.post(&person, &approve, json!({}), &[]).0, 409);

    assert_eq!(served.post(&person, "/v1/workspaces/mine/discard", json!({}), &[]).0, 200);
    rig.sh("world call write -w mine --arg path=c --arg content=CANARY");
    assert_eq!(served.call(&mine, "read", json!({"path": "c"})).0, 403);
}

#[test]
fn only_health_and_the_bare_card_go_without_a_token_and_hosts_origins_sizes_and_rates_are_checked()
{
    let rig = &Rig::for_user();
    rig.world(&["token", "mint", "-w", "w"]).ended(2, "at a terminal");
    let (token, served) = (rig.mint(&["-w", "w"]), rig.serve(&["--host", "world.example.test"]));
    let spec: Value = serde_json::from_str(&rig.sh("world serve --openapi")).unwrap();
    assert_eq!(
        spec,
        serde_json::from_str::<Value>(include_str!("../../../../docs/openapi.json")).unwrap(),
        "run `world serve --openapi > docs/openapi.json`"
    );
    for (path, methods) in spec["paths"].as_object().unwrap() {
        let method = methods.as_object().unwrap().keys().next().unwrap().to_uppercase();
        assert_eq!(
            served.curl("", &path.replace(['{', '}'], ""), &["-X", &method]).0,
            if path == "/v1/health" { 200 } else { 401 },
            "{path}"
        );
    }
    for (method, path) in [
        ("GET", "/metrics"),
        ("GET", "/v1/openapi.json"),
        ("POST", "/mcp"),
        ("POST", "/a2a"),
        ("POST", "/world.v1.World/GetLease"),
        ("POST", "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"),
    ] {
        assert_eq!(served.curl("", path, &["-X", method]).0, 401, "{path}");
    }
    assert_eq!(served.get("", "/.well-known/agent-card.json")["skills"], json!([]));
    let own_origin = format!("Origin: {}", served.url);
    for (header, status) in [
        ("Host: rebound.example.test", 403),
        ("Host: World.Example.test:443", 200),
        ("Origin: http://other.example.test", 403),
        ("Origin: null", 403),
        ("Origin: http://127.0.0.1:1", 403),
        (&own_origin, 200),
    ] {
        assert_eq!(
            ["/v1/health", "/v1/head"].map(|path| served.curl(&token, path, &["-H", header]).0),
            [status; 2],
            "{header}"
        );
    }
    rig.sh("head -c 41M /dev/zero > $TOP/large");
    for path in ["/v1/calls", "/a2a", "/mcp"] {
        assert_eq!(
            served
                .curl(
                    &token,
                    path,
                    &[
                        "--json",
                        &format!("@{}/large", rig.top.display()),
                        "-H",
                        "Accept: text/event-stream, application/json"
                    ]
                )
                .0,
            413,
            "{path}"
        );
    }
    let metrics = served.curl(&token, "/metrics", &[]).1;
    assert!(
        metrics.contains("world_requests_total{route=\"/v1/head\",status=\"403\"} 4\n")
            && metrics.contains("world_log_entries 2\n"),
        "{metrics}"
    );
    let log = rig.sh("cat $TOP/serve.log");
    let is_event = |line: &str| line.parse::<Value>().unwrap()["event"].is_string();
    assert!(!log.is_empty() && log.lines().all(is_event), "{log}");

    let (slow, other) = (rig.serve(&["--rate", "1"]), rig.mint(&["-w", "w"]));
    eventually(|| slow.curl(&token, "/v1/head", &[]).0 == 429);
    assert_eq!(slow.curl(&other, "/v1/head", &[]).0, 200);
}

#[test]
fn tls_is_1_3_with_client_certificates_if_asked_and_a_socket_is_private() {
    let rig = &Rig::for_user();
    let token = rig.mint(&["-w", "w"]);
    rig.export("WORLD_TOKEN", &token);
    // In a network of its own, so that nothing would be exposed if it did start.
    rig.try_sh("WORLD_HOME=$TOP/other timeout 20 unshare -rn world serve --listen 0.0.0.0:0")
        .ended(2, "it needs TLS");
    rig.sh(r#"cd $TOP; key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"; openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=test-authority
        for name in server client; do openssl req -x509 $key -keyout $name.key -out $name.pem -subj /CN=$name -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1; done
        cat client.pem client.key > identity.pem"#);
    let [authority, certificate, key, identity, socket] =
        ["ca.pem", "server.pem", "server.key", "identity.pem", "socket"]
            .map(|name| rig.top.join(name).display().to_string());
    let served =
        rig.serve(&["--tls-cert", &certificate, "--tls-key", &key, "--client-ca", &authority]);
    let trusting = ["--cacert", &authority, "--cert", &identity];
    for (token, flags, status) in [
        (&*token, &trusting[..], 200),
        ("", &trusting, 401),
        (&token, &trusting[..2], 0),
        (&token, &[&trusting[..], &["--tls-max", "1.2"]].concat(), 0),
    ] {
        assert_eq!(served.curl(token, "/v1/head", flags).0, status, "{flags:?}");
    }
    rig.sh(&format!("WORLD_CA_FILE={authority} WORLD_CLIENT_CERT={identity} world ls --server {} | grep -q '^w '", served.url));
    rig.world(&["serve", "--listen", "0", "--tls-cert", &key, "--tls-key", &key])
        .ended(2, "holds no certificate");

    let mut killed = rig.serve(&["--listen", &format!("unix:{socket}")]);
    killed.process.child.kill().and_then(|()| killed.process.child.wait()).unwrap();
    let served = rig.serve(&["--listen", &socket]);
    rig.world(&["serve", "--listen", &socket]).ended(2, "in use");
    rig.sh(&format!(
        "test $(stat -c %a {socket}) = 600; world --server {} call status",
        served.url
    ));
    served.stop();
    rig.sh(&format!("test ! -e {socket}"));
}

#[test]
fn a_mutation_takes_a_key_a_deadline_and_a_revision() {
    let rig = &Rig::for_user();
    let (token, served) = (rig.mint(&["-w", "w", "--person"]), rig.serve(&[]));
    let exec = |command: &str, header: &str| {
        served.post(
            &token,
            "/v1/calls",
            json!({"tool": "exec", "args": {"command": command}}),
            &[header],
        )
    };
    let at = || format!("If-Match: \"{}\"", served.get(&token, "/v1/workspaces/w")["revision"]);
    let (before, first) = (at(), exec("echo x >> f", "Idempotency-Key: once"));
    assert_eq!(exec("echo x >> f", "Idempotency-Key: once"), first);
    assert_eq!(
        (exec("echo y >> f", &before).0, exec("echo y >> f", "World-Deadline-Ms: 0").0),
        (409, 408)
    );
    assert_eq!(served.post(&token, "/v1/workspaces/w/apply", json!({}), &[&before]).0, 409);
    assert_eq!(exec("sleep 600", "World-Deadline-Ms: 2000").1["stopped"], "cancelled");
    let now = at();
    assert_eq!(exec("cat f", &now).1["stdout"], "x\n");
    assert_eq!(served.post(&token, "/v1/workspaces/w/apply", json!({}), &[&now]).1["closed"], true);
    assert_eq!(rig.read("f"), "x\n");
}

#[test]
fn the_log_streams_from_where_it_was_left_until_its_token_is_revoked() {
    let rig = &Rig::for_user();
    let (token, served) = (rig.mint(&["-w", "w", "--holder", "reader"]), rig.serve(&[]));
    let write = |workspace: &str| {
        serde_json::from_str::<Value>(&rig.sh(&format!("world call list -w {workspace}"))).unwrap()
            ["world"]["entry"]
            .clone()
    };
    let (first, second) = (write("w"), write("w"));
    let headers = [format!("Authorization: Bearer {token}"), format!("Last-Event-ID: {first}")];
    let mut stream = Running::spawn(rig.command("curl").args([
        "-sN",
        "-H",
        &headers[0],
        "-H",
        &headers[1],
        &format!("{}/v1/log/stream", served.url),
    ]));
    let mut next_id = || {
        std::iter::repeat_with(|| stream.line())
            .find_map(|line| line.strip_prefix("id: ").map(String::from))
            .unwrap()
    };
    assert_eq!(next_id(), second.to_string());
    write("other");
    let third = write("w");
    assert_eq!(next_id(), third.to_string());

    served.call(
        &token,
        "exec",
        json!({"command": format!("exec -a {} sleep 600", rig.marker()), "wait": 0}),
    );
    served.call(&token, "target", json!({"action": "create", "name": "box"}));
    let forever = format!("exec sh -c 'sleep 600; :' {}", rig.marker());
    served.call(&token, "target_exec", json!({"name": "box", "command": forever, "wait": 0}));
    eventually(|| rig.marked_processes() == 2);
    rig.sh("world token revoke reader; world token list | grep -q revoked");
    assert_ne!(stream.finish().status, Some(0));
    eventually(|| rig.marked_processes() == 0);
    served.stop();
}

as_each_user! {
    fn a_shutdown_ends_commands_and_seals_runs_and_a_kill_loses_nothing_acknowledged(rig) {
        let token = rig.mint(&["-w", "w"]);
        let (served, forever) = (rig.serve(&[]), format!("exec sh -c 'sleep 600; :' {}", rig.marker()));
        served.call(&token, "target", json!({"action": "create", "name": "box"}));
        served.call(&token, "target_exec", json!({"name": "box", "command": forever, "wait": 0}));
        served.call(&token, "exec", json!({"command": forever, "wait": 0}));
        eventually(|| rig.marked_processes() == 2);
        served.stop();
        assert_eq!((rig.marked_processes(), rig.entries("target.sealed").len()), (0, 1));
        assert_eq!(rig.last_entry("run.finished")["outcome"]["stopped"], "cancelled");

        let served = rig.serve(&[]);
        let count = |path: &str| std::fs::read_to_string(rig.top.join(path)).unwrap_or_default().lines().count();
        let script = format!(r#"for client in 1 2 3 4; do (n=0; while n=$((n + 1)); curl -sf -o /dev/null -H 'Authorization: Bearer {token}' {}/v1/calls \
            --json "{{\"tool\": \"write\", \"args\": {{\"path\": \"$client-$n\", \"content\": \"x\"}}}}"; do echo $client-$n >> $TOP/acknowledged; done) & done; wait"#, served.url);
        let mut load = Running::spawn(rig.command("sh").args(["-c", &script]));
        eventually(|| count("acknowledged") > 40);
        served.process.signal(rustix::process::Signal::KILL);
        load.finish();
        rig.sh("world verify; rm -rf ~/.local/share/world/projects/*/workspaces/*/upper; world apply; xargs cat < $TOP/acknowledged");
    }
}

#[test]
fn the_command_line_works_against_a_server() {
    let rig = &Rig::for_user();
    rig.sh("echo old > a");
    let (agent, owner, served) = (rig.mint(&["-w", "w"]), rig.mint(&["--owner"]), rig.serve(&[]));
    let elsewhere = rig.sibling();
    let remote = |token: &str, args: &[&str]| {
        elsewhere.export("WORLD_TOKEN", token);
        elsewhere.as_person(&[args, &["--server", &served.url]].concat())
    };
    remote(&agent, &["tool", "list"]).ended(0, "request_apply");
    let mut bridged = Agent::spawn(&elsewhere, &["mcp", "--server", &served.url]).initialized();
    bridged.write_file("a", "new\n");
    let id = bridged.held("request_apply", json!({}));
    bridged.end();
    remote(&agent, &["call", "read", "--arg", "path=a", "--arg", "limit=1"]).ended(0, "new");
    remote(&agent, &["diff"]).ended(0, "-old\n+new\n");
    remote(&agent, &["approve", &id]).ended(1, "only a person decides");
    remote(&owner, &["inbox"]).ended(0, "change the project's real files");
    remote(&owner, &["approve", &id]).ended(0, "is approved");
    remote(&owner, &["why", "a:1"]).ended(0, "\"tool\": \"write\"");
    remote(&owner, &["log", "-n", "1"]).ended(0, "approval.decided");
    remote(&owner, &["undo"]).ended(0, "modified  a");
    remote(&owner, &["apply", "w"]).ended(0, "modified  a");
    remote(&owner, &["gc"]).ended(2, "with --server there are");
    assert_eq!(rig.read("a"), "new\n");
    elsewhere.sh("test ! -e ~/.local");
}

#[test]
fn schemathesis_finds_no_departure_from_the_description() {
    let Some(schemathesis) = tool("bin/schemathesis") else { return };
    let rig = &Rig::for_self();
    rig.sh("echo old > a; world call write -w w --arg path=a --arg content=new; world call request_apply || true");
    for flags in [&["-w", "w"][..], &["--owner"]] {
        let (token, served): (_, Served) = (rig.mint(flags), rig.serve(&[]));
        // What it would call valid data is often refused, for naming no tool or no path.
        rig.sh(&format!(
            "cd $TOP; {} run {}/v1/openapi.json -H 'Authorization: Bearer {token}' --exclude-path /v1/log/stream --exclude-checks positive_data_acceptance --max-examples 10 --seed 1 --phases coverage,fuzzing --no-color",
            schemathesis.display(),
            served.url
        ));
    }
    rig.assert_sound();
}

#[test]
fn against_a_server_paths_start_where_the_user_stands_and_lookups_answer_no() {
    let rig = &Rig::for_user();
    rig.sh("git init -q; mkdir src");
    rig.run("w", "echo top > a; echo inner | tee src/a src/b");
    let (token, served) = (rig.mint(&["--owner"]), rig.serve(&[]));
    rig.export("WORLD_TOKEN", &token);
    let world = |words: &str| rig.try_sh(&format!("cd src; world --server {} {words}", served.url));
    assert_eq!(world("apply w a").succeeded(), "added     src/a\n");
    assert_eq!(world("apply w .").succeeded(), "added     src/b\n");
    assert!(world("why b:1 --json").succeeded().contains("src/b"));
    for lookup in ["show 999", "why 999", "inbox 999"] {
        world(lookup).ended(1, "");
    }
    assert_eq!(served.curl(&token, "/v1/head", &["-H", "World-Deadline-Ms: soon"]).0, 400);
}

#[test]
fn the_why_tool_tells_a_token_nothing_of_another_workspace() {
    let rig = &Rig::for_user();
    rig.sh("world call exec -w other --arg 'command=echo theirs > f; echo CANARY'; world apply");
    rig.run("w", "echo ours >> f");
    let (token, served) = (rig.mint(&["-w", "w"]), rig.serve(&[]));
    let [theirs, ours] =
        ["f:1", "f:2"].map(|line| served.call(&token, "why", json!({"target": line})).1);
    assert_eq!((&theirs["line"]["text"], &theirs["entry"]), (&"theirs".into(), &Value::Null));
    assert!(!theirs.to_string().contains("CANARY") && !theirs.to_string().contains("other"));
    assert_eq!(ours["workspace"], "w");
}
