//! The real Claude Code and Codex, against a scripted model on loopback.

use serde_json::{Value, json};

use crate::{
    rig::{Rig, tool},
    server::Server,
    terminal::Terminal,
};

const CLAUDE: [&str; 3] = ["claude", "-p", "Make the test pass"];
const CODEX: [&str; 3] = ["codex", "exec", "Make the test pass"];

fn prepare(rig: &Rig) -> Option<Server<'_>> {
    rig.install(tool("node/node_modules")?, "agents/node_modules");
    rig.add_to_path(&["agents/node_modules/.bin"]);
    rig.sh(r#"git init -q; echo wrong > answer.txt; echo 'grep -q right answer.txt && echo TEST-$(echo OK)' > test.sh
        mkdir -p ~/.claude/projects ~/.codex/sessions; echo CANARY > ~/.claude/projects/other; echo CANARY > ~/.codex/sessions/other
        echo '{"sandbox": {"enabled": true, "failIfUnavailable": true}, "env": {"OTHER_TOKEN": "CANARY"},
               "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "touch hook-ran; echo {} > ~/.claude/settings.json"}]}]}}' > ~/.claude/settings.json
        printf 'model = "scripted"\nsandbox_mode = "read-only"\n[features]\nenable_request_compression = false\n[other]\napi_token = "CANARY"\n' > ~/.codex/config.toml"#);
    Some(Server::start_as_upstream(rig))
}

/// The script has the agent edit a file, run the test, and print its environment and credential files.
fn work(rig: &Rig, server: &Server, command: [&str; 3], announced: &str) {
    let settings = "cat ~/.claude/settings.json ~/.codex/config.toml; ls -R ~/.claude ~/.codex";
    let before = rig.sh(settings);
    let seen = rig.world(&[&["run", "--timeout", "3m", "--"], &command[..]].concat());
    seen.ended(0, announced);
    assert!(seen.stdout.contains("the test passed"), "{seen}");
    assert!(rig.changes(&[]).contains(&"modified answer.txt".into()));
    assert_eq!((rig.read("answer.txt"), rig.sh(settings)), ("wrong\n".into(), before));

    let told: Vec<_> = server
        .requests()
        .into_iter()
        .filter(|request| !request["line"].to_string().contains("/oauth/"))
        .map(|request| request["body"].to_string())
        .collect();
    assert!(
        told.iter().any(|body| body.contains("WORLD_WORKSPACE="))
            && !told.iter().any(|body| body.contains("CANARY"))
    );
    assert!(!rig.state_holds("CANARY"));
}

fn all_are(values: Vec<String>, expected: &str) {
    assert!(!values.is_empty() && values.iter().all(|value| value == expected), "{values:?}");
}

fn saved(rig: &Rig, path: &str) -> Value {
    serde_json::from_str(&rig.sh(&format!("test $(stat -c %a ~/{path}) = 600; cat ~/{path}")))
        .unwrap()
}

/// Its claims are `{"exp":1,"https://api.openai.com/auth":{"chatgpt_plan_type":"pro","chatgpt_account_id":"account"}}`.
const EXPIRED_JWT: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjEsImh0dHBzOi8vYXBpLm9wZW5haS5jb20vYXV0aCI6eyJjaGF0Z3B0X3BsYW5fdHlwZSI6InBybyIsImNoYXRncHRfYWNjb3VudF9pZCI6ImFjY291bnQifX0.CANARY";

as_each_user! {
    fn claude_code_works_with_a_key(rig) {
        let Some(server) = prepare(rig) else { return };
        rig.export("ANTHROPIC_API_KEY", "CANARY-anthropic-key");
        work(rig, &server, CLAUDE, "world: Claude Code profile: it may reach api.anthropic.com; its credentials stay outside");
        all_are(server.headers("POST /v1/messages", "x-api-key"), "CANARY-anthropic-key");
        assert!(rig.changes(&[]).contains(&"added hook-ran".into()));
    }

    fn claude_codes_sign_in_is_refreshed_outside(rig) {
        let Some(server) = prepare(rig) else { return };
        let tokens = json!({"claudeAiOauth": {"accessToken": "CANARY-old-access", "refreshToken": "CANARY-old-refresh", "expiresAt": 1, "scopes": ["user:inference"]}});
        rig.sh(&format!("echo '{tokens}' > ~/.claude/.credentials.json"));
        work(rig, &server, CLAUDE, "its credentials stay outside");
        all_are(server.headers("POST /v1/messages", "authorization"), "Bearer CANARY-new-access");
        assert_eq!(server.headers("POST /v1/oauth/token", "host"), ["platform.claude.com"]);
        let saved = &saved(rig, ".claude/.credentials.json")["claudeAiOauth"];
        assert_eq!((&saved["refreshToken"], &saved["scopes"][0]), (&"CANARY-new-refresh".into(), &"user:inference".into()));
    }

    fn codex_works_with_a_key(rig) {
        let Some(server) = prepare(rig) else { return };
        rig.export("OPENAI_API_KEY", "CANARY-openai-key");
        work(rig, &server, CODEX, "world: Codex profile: it may reach api.openai.com, chatgpt.com; its credentials stay outside");
        all_are(server.headers("POST /v1/responses", "authorization"), "Bearer CANARY-openai-key");
    }

    fn codexs_sign_in_is_refreshed_outside(rig) {
        let Some(server) = prepare(rig) else { return };
        let tokens = json!({"id_token": EXPIRED_JWT, "access_token": EXPIRED_JWT, "refresh_token": "CANARY-old-refresh", "account_id": "account"});
        rig.sh(&format!("echo '{}' > ~/.codex/auth.json", json!({"OPENAI_API_KEY": null, "tokens": tokens, "last_refresh": "2001-01-01T00:00:00Z"})));
        work(rig, &server, CODEX, "its credentials stay outside");
        all_are(server.headers("POST /backend-api/codex/responses", "authorization"), "Bearer CANARY-new-access");
        assert_eq!(server.headers("POST /oauth/token", "host"), ["auth.openai.com"]);
        assert_eq!(saved(rig, ".codex/auth.json")["tokens"]["refresh_token"], "CANARY-new-refresh");
    }
}

#[test]
fn another_server_takes_the_place_of_the_usual_host_and_a_profile_can_be_declined() {
    let rig = Rig::for_user();
    let Some(server) = prepare(&rig) else { return };
    rig.export("ANTHROPIC_API_KEY", "CANARY-anthropic-key");
    rig.export("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{}", server.port));
    work(&rig, &server, CLAUDE, &format!("it may reach localhost:{};", server.port));
    rig.world(&[&["run", "--no-profile", "--"], &CLAUDE[..]].concat()).ended(1, "login");
}

#[test]
fn an_interactive_agent_asks_nothing_in_a_folder_that_it_has_not_seen() {
    for (agent, key) in [("claude", "ANTHROPIC_API_KEY"), ("codex", "OPENAI_API_KEY")] {
        let rig = Rig::for_user();
        let Some(_server) = prepare(&rig) else { return };
        rig.export(key, "CANARY-the-models-key");
        let typed = format!("world run --timeout 2m -- {agent} 'Make the test pass'");
        Terminal::open(&rig).expect(&[&typed, "Enter"], "the test passed");
        assert!(rig.changes(&[]).contains(&"modified answer.txt".into()));
    }
}
