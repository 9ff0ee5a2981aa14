//! `world.yaml`: reading it strictly, its schema, and the user's trust in it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    sync::Mutex,
};

use serde::Deserialize;
use serde_json::Value;
use world_core::{Diagnostic, Digest, duration, locked, yaml};
use world_sandbox::{files::if_present, net::Publish};

use super::{
    CredentialRule, Policy, parse_variable,
    shape::{Key, Shape, entries, key, unknown},
    targets::{self, Targets, Template},
    values::{FLAG, HOST_PATHS, HOSTS, PORT, PROCESSES, SIZE, STRING, VARIABLES, stored},
};
use crate::{Error, Event, Grant, Notice, Project, Result, error::At};

pub const POLICY_FILE: &str = "world.yaml";
const BYTES_MAX: u64 = 1 << 20;
const SECTION: &str = "sandbox";
const TARGETS: &str = "targets";
/// The gate reads this one, and never from the project that it judges.
const RELEASE: &str = "release";
const GRANTS: &str = "grants";
const GRANT_LIST: Shape = Shape::Each(&Shape::One(STRING, |text| stored(text.parse::<Grant>())));

const KEYS: &[Key] = &[
    key(
        "allow_net",
        "Hosts that may be reached: names, wildcards, addresses and presets. Ports 80 and 443, unless one is given",
        HOSTS,
    ),
    key("allow_ports", "Ports on the host's loopback that may be reached", Shape::Each(&PORT)),
    key(
        "publish",
        "Ports in the sandbox that the host's loopback may reach: PORT, or HOST_PORT:PORT",
        Shape::Each(&Shape::One(&["integer", "string"], |text| stored(text.parse::<Publish>()))),
    ),
    key(
        "credentials",
        "Variables whose values stay outside, each with the hosts that receive it",
        Shape::Named(
            |name| parse_variable(name).map(drop),
            &Shape::Each(&Shape::One(STRING, |host| {
                CredentialRule::parse_host(host).map(|_| host.into())
            })),
        ),
    ),
    key("env", "Variables that are passed in from the host", VARIABLES),
    key(
        "hide",
        "What the sandbox must not see: patterns as in .gitignore, and paths on the host that begin with / or ~/",
        Shape::Each(&Shape::One(STRING, |text| stored(Policy::parse_hidden(text)))),
    ),
    key("show", "Files and folders on the host that the sandbox sees, copy-on-write", HOST_PATHS),
    key(
        "timeout",
        "How long a command may run, such as 10m",
        Shape::One(STRING, |text| stored(duration::parse(text))),
    ),
    key("memory", "How much memory it may use, such as 2G", SIZE),
    key("monitor", "Whether a watchdog may keep the memory limit where no cgroup can", FLAG),
    key("processes", "How many processes and threads it may have", PROCESSES),
    key("disk", "How much disk the workspace may take, such as 10G", SIZE),
];

/// The `sandbox:` section, as [`KEYS`] read it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Section {
    /// What a target can be given too.
    #[serde(flatten)]
    shared: Template,
    publish: BTreeSet<Publish>,
    credentials: BTreeMap<String, Vec<String>>,
    env: BTreeSet<String>,
    hide: BTreeSet<String>,
}

pub struct PolicyFile {
    pub text: String,
    pub policy: Policy,
    pub targets: Targets,
}

impl PolicyFile {
    /// What counts only once the file is trusted, in words.
    pub fn widenings(&self) -> Vec<String> {
        [self.policy.widenings(), self.targets.widenings()].concat()
    }
}

pub fn schema() -> Value {
    const FILE: Shape = Shape::Keys(&[&[
        key(
            SECTION,
            "What `world run` and agents' commands are given, and what is kept from them",
            Shape::Keys(&[KEYS]),
        ),
        key(
            GRANTS,
            "What agents may do through World's tools, in place of the defaults: EFFECT=SCOPE:BUDGET",
            GRANT_LIST,
        ),
        key(TARGETS, "Disposable sandboxes beside a workspace", targets::SHAPE),
    ]]);
    let mut schema = FILE.schema();
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["title"] = POLICY_FILE.into();
    schema
}

impl Project {
    /// Records that the file, exactly as it is now, may widen the defaults.
    pub fn trust(&self) -> Result<PolicyFile> {
        let lock = self.lock()?;
        let file = self.required_policy_file()?;
        let content = self.store.stage(|tx| tx.put(file.text.as_bytes()))?;
        self.commit(&lock, [Event::Trusted { file: POLICY_FILE.into(), content: Some(content) }])?;
        Ok(file)
    }

    /// Whether this is the very text of `world.yaml` that the user trusts.
    pub fn trusts(&self, text: &str) -> Result<bool> {
        Ok(self.trusted(POLICY_FILE)? == Some(Digest::of(text)))
    }

    pub fn distrust(&self) -> Result<()> {
        self.commit(&self.lock()?, [Event::Trusted { file: POLICY_FILE.into(), content: None }])
            .map(drop)
    }

    /// The file may come from a stranger or from an agent, so what widens the defaults counts only if trusted.
    pub(crate) fn configured_policy(&self) -> Result<Policy> {
        let Some(PolicyFile { text, policy, .. }) = self.policy_file()? else {
            return Ok(Policy::default());
        };
        let asked = policy.widenings();
        if asked.is_empty() || self.trusts(&text)? {
            return Ok(policy);
        }
        static TOLD: Mutex<Vec<String>> = Mutex::new(Vec::new());
        if std::mem::replace(&mut *locked(&TOLD), asked.clone()) != asked {
            (self.notify)(Notice::Untrusted(asked));
        }
        Ok(policy.narrowing())
    }

    pub fn required_policy_file(&self) -> Result<PolicyFile> {
        self.policy_file()?
            .ok_or_else(|| Error::refused(format!("this project has no {POLICY_FILE}"), ""))
    }

    pub(crate) fn policy_file(&self) -> Result<Option<PolicyFile>> {
        let path = self.location.root.join(POLICY_FILE);
        match if_present(fs::metadata(&path)).at(POLICY_FILE)? {
            // Passing over it would leave in sight what it hides.
            None if path.with_extension("yml").exists() => Err(Error::refused(
                format!("World reads {POLICY_FILE}, and this project has world.yml"),
                "Rename it.",
            )),
            None => Ok(None),
            Some(found) if !found.is_file() || found.len() > BYTES_MAX => {
                Err(io::Error::other("it must be a file of at most 1 MiB")).at(POLICY_FILE)
            }
            Some(_) => {
                let text = fs::read_to_string(&path).at(POLICY_FILE)?;
                let body = text.trim_start_matches('\u{feff}');
                let (policy, targets) = parse(body)
                    .map_err(|diagnostics| Error::Policy { text: body.into(), diagnostics })?;
                Ok(Some(PolicyFile { text, policy, targets }))
            }
        }
    }
}

fn parse(text: &str) -> Result<(Policy, Targets), Vec<Diagnostic>> {
    if text
        .lines()
        .map(str::trim)
        .all(|line| line.is_empty() || line == "---" || line.starts_with('#'))
    {
        return Ok(Default::default());
    }
    let (root, mut mistakes) = yaml::parse(text).map_err(|error| vec![*error])?;
    let (mut section, mut grants, mut targets) = <(Section, _, _)>::default();
    for [name, value] in entries(&root, &mut mistakes) {
        match name.text().unwrap_or_default() {
            SECTION => section = Shape::Keys(&[KEYS]).read_as(value, &mut mistakes),
            GRANTS => grants = Some(GRANT_LIST.read_as(value, &mut mistakes)),
            TARGETS => targets = Targets::read(value, &mut mistakes),
            RELEASE => {}
            other if KEYS.iter().any(|key| key.name == other) => {
                mistakes.push(unknown(name, []).help("indent it under `sandbox:`"))
            }
            _ => mistakes.push(unknown(name, [SECTION, GRANTS, TARGETS, RELEASE])),
        }
    }
    if !mistakes.is_empty() {
        mistakes.sort_by_key(|mistake| mistake.labels.first().map(|label| label.span.start));
        return Err(mistakes);
    }
    let Section { shared, publish, credentials, env, hide } = section;
    let rules = credentials.iter().flat_map(|(variable, hosts)| {
        hosts.iter().flat_map(|host| CredentialRule::new(variable, host))
    });
    Ok((
        Policy { publish, credentials: rules.collect(), env, hide, grants, ..shared.policy() },
        targets,
    ))
}
