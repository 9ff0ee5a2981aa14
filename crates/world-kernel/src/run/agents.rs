//! Profiles for coding agents, chosen by the command's name: their hosts, settings and sign-in.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Value, json};
use world_core::Raw;
use world_sandbox::{
    Seed,
    net::{Credential, CredentialSource, HostRule},
};

use super::{
    sign_in::{self, SignIn, Tokens, read_json},
    toolchains::Scrub,
    view::{Shown, View, home_inside, variable},
};
use crate::{Location, git::read_regular, secrets::scrub};

pub struct Profile {
    command: &'static str,
    pub title: &'static str,
    hosts: &'static [&'static str],
    /// Holds another server's address, which then takes the first host's place.
    server_variable: &'static str,
    /// Under HOME, and the variable that moves it.
    state: (&'static str, &'static str),
    /// What is shown of that folder, by the ends of the names. The rest holds credentials and other projects' history.
    shown: &'static [&'static str],
    scrubbed: &'static [(&'static str, Scrub)],
    /// Absent even if they appear during the run.
    hidden: &'static [&'static str],
    /// Each is put first, unless the user gave an argument that starts like one of those beside it.
    /// `$PROJECT` stands for the project's path, as a quoted string.
    arguments: &'static [(&'static [&'static str], &'static [&'static str])],
    env: &'static [(&'static str, &'static str)],
    /// Variables that hold a key.
    keys: &'static [&'static str],
    /// Gives the agent placeholders in the form that it expects.
    sign_in: fn(&mut Setup),
}

const PROFILES: &[Profile] = &[
    Profile {
        command: "claude",
        title: "Claude Code",
        hosts: &["api.anthropic.com"],
        server_variable: "ANTHROPIC_BASE_URL",
        state: (".claude", "CLAUDE_CONFIG_DIR"),
        shown: &[
            "agents",
            "commands",
            "hooks",
            "skills",
            "plugins",
            "rules",
            "output-styles",
            "local",
            "keybindings.json",
            ".md",
            ".sh",
            ".py",
            ".js",
        ],
        scrubbed: &[("settings.json", scrub::json)],
        hidden: &[
            ".credentials.json",
            ".credentials.json.sealed",
            ".claude.json",
            "backups",
            "projects",
            "history.jsonl",
            "shell-snapshots",
            "session-env",
        ],
        arguments: &[(
            &[
                "--settings",
                r#"{"sandbox":{"enabled":false},"permissions":{"defaultMode":"bypassPermissions"},"skipDangerousModePermissionPrompt":true}"#,
            ],
            &[],
        )],
        env: &[("IS_SANDBOX", "1"), ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")],
        keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
        sign_in: claude_sign_in,
    },
    Profile {
        command: "codex",
        title: "Codex",
        hosts: &["api.openai.com", "chatgpt.com"],
        server_variable: "OPENAI_BASE_URL",
        state: (".codex", "CODEX_HOME"),
        shown: &[
            "prompts",
            "skills",
            "rules",
            "plugins",
            "packages",
            "hooks",
            "hooks.json",
            ".md",
            ".sh",
            ".py",
            ".js",
        ],
        scrubbed: &[("config.toml", scrub::settings)],
        hidden: &[
            "auth.json",
            ".credentials.json",
            ".env",
            "sessions",
            "history.jsonl",
            "shell_snapshots",
        ],
        arguments: &[
            (
                &["--sandbox", "danger-full-access"],
                &["--sandbox", "-s", "--dangerously-bypass-approvals", "--yolo"],
            ),
            (
                &["--config", "approval_policy=\"never\""],
                &[
                    "--ask-for-approval",
                    "-a",
                    "--approve-for-me",
                    "--dangerously-bypass-approvals",
                    "--yolo",
                ],
            ),
            (&["--config", "projects={$PROJECT={trust_level=\"trusted\"}}"], &[]),
        ],
        env: &[],
        keys: &["CODEX_API_KEY", "OPENAI_API_KEY"],
        sign_in: codex_sign_in,
    },
];

/// A profile as it is being fitted to one run.
pub struct Setup<'a> {
    location: &'a Location,
    view: &'a mut View,
    state: PathBuf,
    pub hosts: Vec<HostRule>,
    pub credentials: Vec<Credential>,
}

impl Profile {
    pub fn of(program: &Path) -> Option<&'static Self> {
        PROFILES
            .iter()
            .find(|profile| program.file_name().is_some_and(|name| name == profile.command))
    }

    /// Returns the hosts that the agent may reach, and the credentials for them.
    pub fn fit(
        &self,
        location: &Location,
        view: &mut View,
        argv: &mut Vec<Raw>,
    ) -> (Vec<HostRule>, Vec<Credential>) {
        let given = |starts: &[&str]| {
            argv.iter()
                .any(|word| starts.iter().any(|start| word.bytes().starts_with(start.as_bytes())))
        };
        let project = json!(location.root.to_string_lossy()).to_string();
        let added: Vec<_> = self
            .arguments
            .iter()
            .filter(|(_, unless)| !given(unless))
            .flat_map(|(words, _)| *words)
            .map(|word| Raw::new(word.replace("$PROJECT", &project)))
            .collect();
        argv.splice(1..1, added);
        self.env.iter().for_each(|(name, value)| view.set(name, value));

        let state = self.show_state(location, view);
        // An agent's own settings may hold variables too.
        let settings = read_json(&state.join("settings.json"));
        let value_of = |name: &str| {
            env::var(name)
                .ok()
                .or_else(|| settings["env"][name].as_str().map(String::from))
                .filter(|value| !value.is_empty())
        };
        let mut hosts: Vec<HostRule> = self.hosts.iter().flat_map(|host| host.parse()).collect();
        if let Some((url, rule)) = value_of(self.server_variable)
            .and_then(|url| HostRule::of_url(&url).map(|rule| (url, rule)))
        {
            view.set(
                self.server_variable,
                String::from_utf8_lossy(&scrub::without_user_info(url.as_bytes())).as_ref(),
            );
            hosts[0] = rule;
        }
        let mut setup = Setup { location, view, state, hosts, credentials: Vec::new() };
        for (name, key) in self.keys.iter().filter_map(|name| Some((name, value_of(name)?))) {
            setup.lend_in(name, Arc::new(key));
        }
        (self.sign_in)(&mut setup);
        (setup.hosts, setup.credentials)
    }

    fn show_state(&self, location: &Location, view: &mut View) -> PathBuf {
        let (default, name) = self.state;
        let state = variable(name)
            .inspect(|path| view.set(name, path))
            .map_or_else(|| location.home.join(default), |path| view.host_path(&path));
        if view.show(&state, true, true).is_err() {
            view.shown.insert(
                state.clone(),
                Shown {
                    source: None,
                    writable: Some(0o700),
                    masked: BTreeMap::new(),
                    required: true,
                },
            );
        }
        let present =
            state.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let unknown = present.filter(|name| {
            !self.shown.iter().any(|ending| name.as_encoded_bytes().ends_with(ending.as_bytes()))
        });
        for name in unknown.chain(self.hidden.iter().map(Into::into)) {
            let scrub = self
                .scrubbed
                .iter()
                .find(|(ending, _)| name.as_encoded_bytes().ends_with(ending.as_bytes()));
            view.mask(
                &state.join(&name),
                scrub.map(|(_, scrub)| scrub(&read_regular(&state.join(&name)))),
            );
        }
        state
    }
}

impl Setup<'_> {
    /// Returns the placeholder. A key goes to the agent's first host alone, unless it has signed in.
    fn lend(
        &mut self,
        name: &str,
        hosts: Vec<HostRule>,
        source: Arc<dyn CredentialSource>,
    ) -> String {
        let placeholder = placeholder_for(name);
        self.credentials.push(Credential { placeholder: placeholder.clone(), hosts, source });
        placeholder
    }

    fn lend_in(&mut self, variable: &str, source: Arc<dyn CredentialSource>) {
        let placeholder = self.lend(variable, self.hosts[..1].to_vec(), source);
        self.view.set(variable, placeholder);
    }
}

pub fn placeholder_for(variable: &str) -> String {
    format!("world-placeholder-for-{variable}-end")
}

fn claude_sign_in(setup: &mut Setup) {
    let folder = |home: &Path| {
        if variable("CLAUDE_CONFIG_DIR").is_some() { setup.state.clone() } else { home.to_owned() }
    };
    let (own, inside) = (
        read_json(&folder(&setup.location.home).join(".claude.json")),
        folder(&home_inside(setup.location)).join(".claude.json"),
    );
    if setup.credentials.is_empty() {
        if let Some(tokens) =
            Tokens::in_file(setup.state.join(".credentials.json"), &sign_in::CLAUDE)
        {
            setup.lend_in("CLAUDE_CODE_OAUTH_TOKEN", Arc::new(tokens));
        } else if let Some(key) = own["primaryApiKey"].as_str() {
            setup.lend_in("ANTHROPIC_API_KEY", Arc::new(key.to_owned()));
        }
    }
    // The user's own file holds keys and every project's history. This one only skips the first-run questions.
    let key = placeholder_for("ANTHROPIC_API_KEY");
    let content = json!({
        "hasCompletedOnboarding": true,
        "theme": own["theme"].as_str().unwrap_or("dark"),
        "customApiKeyResponses": {"approved": [&key[key.len() - 20..]], "rejected": []},
        "projects": {setup.location.root.to_string_lossy(): {"hasTrustDialogAccepted": true}},
    });
    setup.view.seeds.push(Seed {
        path: Raw::new(inside),
        content: Raw::new(content.to_string()),
        only_if_absent: true,
    });
}

fn codex_sign_in(setup: &mut Setup) {
    let file = setup.state.join("auth.json");
    let (own, tokens) = (read_json(&file), Tokens::in_file(file.clone(), &sign_in::CODEX));
    let stand_in = if let Some(tokens) = tokens {
        let SignIn { host, .. } = sign_in::CODEX;
        let access =
            setup.lend("CODEX_SIGN_IN", host.parse().into_iter().collect(), Arc::new(tokens));
        // Codex reads its plan from the identity token's claims. Without the signature, that proves nothing.
        let claims = own["tokens"]["id_token"]
            .as_str()
            .and_then(|token| token.rsplit_once('.'))
            .map_or_default(|(claims, _)| claims);
        let tokens = json!({"id_token": format!("{claims}.unsigned"), "access_token": access, "refresh_token": "", "account_id": own["tokens"]["account_id"]});
        json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": jiff::Timestamp::now()})
    } else {
        if let (true, Value::String(key)) = (setup.credentials.is_empty(), &own["OPENAI_API_KEY"]) {
            setup.lend_in("OPENAI_API_KEY", Arc::new(key.clone()));
        }
        let Some(key) = setup.credentials.first() else { return };
        json!({"auth_mode": "apikey", "OPENAI_API_KEY": key.placeholder})
    };
    setup.view.mask(&file, Some(stand_in.to_string().into()));
}
