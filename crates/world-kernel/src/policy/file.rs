//! `world.yaml`: reading it strictly, its schema, and the user's trust in it.

use std::{fs, io};

use serde_json::{Value, json};
use world_core::{
    Diagnostic, Digest, Raw, duration, size,
    yaml::{self, Node},
};
use world_sandbox::{
    Limits,
    files::if_present,
    net::{HostRule, Publish, parse_port},
};

use super::{
    CredentialRule, Policy, parse_variable,
    targets::{self, Targets},
};
use crate::{Error, Event, Notice, Project, Result, error::At};

pub const POLICY_FILE: &str = "world.yaml";
const BYTES_MAX: u64 = 1 << 20;
const SECTION: &str = "sandbox";
const TARGETS: &str = "targets";
/// The gate reads this one, and never from the project that it judges.
const RELEASE: &str = "release";
const GRANTS: Key = Key {
    name: "grants",
    about: "What agents may do through World's tools, in place of the defaults: EFFECT=SCOPE:BUDGET",
    types: TEXT,
    read: Read::Each(|policy, text| {
        text.parse().map(|grant| policy.grants.get_or_insert_default().push(grant))
    }),
};

/// The reader and the schema both work from these.
struct Key {
    name: &'static str,
    about: &'static str,
    /// The JSON types of one value.
    types: &'static [&'static str],
    read: Read,
}

enum Read {
    One(fn(&mut Limits, &str) -> Result<(), String>),
    /// A list, or a single value that stands for a list of one.
    Each(fn(&mut Policy, &str) -> Result<(), String>),
    /// A map of such lists.
    EachOf(fn(&mut Policy, &str, &str) -> Result<(), String>),
}

const TEXT: &[&str] = &["string"];
const KEYS: &[Key] = &[
    Key {
        name: "allow_net",
        about: "Hosts that may be reached: names, wildcards, addresses and presets. Ports 80 and 443, unless one is given",
        types: TEXT,
        read: Read::Each(|policy, text| {
            HostRule::parse_all(text).map(|rules| policy.allow_net.extend(rules))
        }),
    },
    Key {
        name: "allow_ports",
        about: "Ports on the host's loopback that may be reached",
        types: &["integer"],
        read: Read::Each(|policy, text| {
            parse_port(text).map(|port| policy.allow_net.extend([HostRule::loopback(port)]))
        }),
    },
    Key {
        name: "publish",
        about: "Ports in the sandbox that the host's loopback may reach: PORT, or HOST_PORT:PORT",
        types: &["integer", "string"],
        read: Read::Each(|policy, text| {
            text.parse::<Publish>().map(|port| policy.publish.extend([port]))
        }),
    },
    Key {
        name: "credentials",
        about: "Variables whose values stay outside, each with the hosts that receive it",
        types: TEXT,
        read: Read::EachOf(|policy, variable, host| {
            CredentialRule::new(variable, host).map(|rule| policy.credentials.extend([rule]))
        }),
    },
    Key {
        name: "env",
        about: "Variables that are passed in from the host",
        types: TEXT,
        read: Read::Each(|policy, name| parse_variable(name).map(|name| policy.env.extend([name]))),
    },
    Key {
        name: "hide",
        about: "What the sandbox must not see: patterns as in .gitignore, and paths on the host that begin with / or ~/",
        types: TEXT,
        read: Read::Each(|policy, text| {
            Policy::parse_hidden(text).map(|pattern| policy.hide.extend([pattern]))
        }),
    },
    Key {
        name: "show",
        about: "Files and folders on the host that the sandbox sees, copy-on-write",
        types: TEXT,
        read: Read::Each(|policy, path| {
            policy.show.insert(Raw::new(path));
            Ok(())
        }),
    },
    Key {
        name: "timeout",
        about: "How long a command may run, such as 10m",
        types: TEXT,
        read: Read::One(|limits, text| {
            duration::parse(text)
                .map(|time| limits.time = Some(time))
                .map_err(|error| error.to_string())
        }),
    },
    Key {
        name: "memory",
        about: "How much memory it may use, such as 2G",
        types: TEXT,
        read: Read::One(|limits, text| {
            size::parse(text)
                .map(|bytes| limits.memory_bytes = Some(bytes))
                .map_err(|error| error.to_string())
        }),
    },
    Key {
        name: "monitor",
        about: "Whether a watchdog may keep the memory limit where no cgroup can",
        types: &["boolean"],
        read: Read::One(|limits, text| {
            text.to_lowercase()
                .parse()
                .map(|accept| limits.accept_monitored = accept)
                .map_err(|_| "write `true` or `false`".into())
        }),
    },
    Key {
        name: "processes",
        about: "How many processes and threads it may have",
        types: &["integer"],
        read: Read::One(|limits, text| {
            Policy::parse_processes(text).map(|count| limits.processes = Some(count))
        }),
    },
    Key {
        name: "disk",
        about: "How much disk the workspace may take, such as 10G",
        types: TEXT,
        read: Read::One(|limits, text| {
            size::parse(text)
                .map(|bytes| limits.disk_bytes = Some(bytes))
                .map_err(|error| error.to_string())
        }),
    },
];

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
    let describe = |key: &Key| {
        let list = json!({"anyOf": [{"type": "array", "items": {"type": key.types}}, {"type": key.types}, {"type": "null"}]});
        let mut schema = match key.read {
            Read::One(_) => json!({"type": key.types}),
            Read::Each(_) => list,
            Read::EachOf(_) => json!({"type": ["object", "null"], "additionalProperties": list}),
        };
        schema["description"] = key.about.into();
        (key.name, schema)
    };
    let strict = |properties: Value| json!({"type": ["object", "null"], "additionalProperties": false, "properties": properties});
    let mut schema = strict(json!({SECTION: strict(KEYS.iter().map(describe).collect())}));
    schema["properties"][GRANTS.name] = describe(&GRANTS).1;
    schema["properties"][TARGETS] = targets::SHAPE.schema();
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
        (self.notify)(Notice::Untrusted(asked));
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
    let (root, mistakes) = yaml::parse(text).map_err(|error| vec![*error])?;
    let mut reader = Reader { policy: Policy::default(), mistakes };
    let mut targets = Targets::default();
    for [name, section] in reader.entries(&root) {
        match name.text().unwrap_or_default() {
            SECTION => reader
                .entries(section)
                .iter()
                .for_each(|[name, value]| reader.setting(name, value, KEYS)),
            "grants" => {
                // An empty list grants nothing.
                reader.policy.grants = Some(Vec::new());
                reader.setting(name, section, &[GRANTS])
            }
            TARGETS => targets = Targets::read(section, &mut reader.mistakes),
            RELEASE => {}
            other if KEYS.iter().any(|key| key.name == other) => {
                reader.mistakes.push(unknown(name, []).help("indent it under `sandbox:`"))
            }
            _ => reader.mistakes.push(unknown(name, [SECTION, GRANTS.name, TARGETS, RELEASE])),
        }
    }
    reader.mistakes.sort_by_key(|mistake| mistake.labels.first().map(|label| label.span.start));
    if reader.mistakes.is_empty() { Ok((reader.policy, targets)) } else { Err(reader.mistakes) }
}

struct Reader {
    policy: Policy,
    mistakes: Vec<Diagnostic>,
}

impl Reader {
    fn setting(&mut self, name: &Node, value: &Node, keys: &[Key]) {
        match keys.iter().find(|key| Some(key.name) == name.text()).map(|key| &key.read) {
            None => self.mistakes.push(unknown(name, KEYS.iter().map(|key| key.name))),
            Some(Read::One(read)) => {
                self.value(value, |policy, text| read(&mut policy.limits, text))
            }
            Some(Read::Each(read)) => items(value).iter().for_each(|item| self.value(item, read)),
            Some(Read::EachOf(read)) => {
                for [name, list] in self.entries(value) {
                    items(list).iter().for_each(|item| {
                        self.value(item, |policy, text| {
                            read(policy, name.text().unwrap_or_default(), text)
                        })
                    });
                }
            }
        }
    }

    fn value(&mut self, node: &Node, read: impl Fn(&mut Policy, &str) -> Result<(), String>) {
        let text = node
            .text()
            .filter(|_| !node.is_null())
            .ok_or_else(|| "expected a single value".to_owned());
        if let Err(complaint) = text.and_then(|text| read(&mut self.policy, text)) {
            self.mistakes.push(bad_value(node, &complaint));
        }
    }

    fn entries<'a, 't>(&mut self, node: &'a Node<'t>) -> &'a [[Node<'t>; 2]] {
        entries(node, &mut self.mistakes)
    }
}

/// What follows `; ` in the complaint is its help.
pub(super) fn bad_value(node: &Node, complaint: &str) -> Diagnostic {
    let (message, help) = complaint
        .split_once("; ")
        .map_or((complaint, None), |(message, help)| (message, Some(help.to_owned())));
    Diagnostic { help, ..Diagnostic::error("bad-value", message).at(node.span(), "") }
}

pub(super) fn entries<'a, 't>(
    node: &'a Node<'t>,
    mistakes: &mut Vec<Diagnostic>,
) -> &'a [[Node<'t>; 2]] {
    if node.entries().is_none() && !node.is_null() {
        mistakes.push(bad_value(node, "expected keys with values"));
    }
    node.entries().unwrap_or_default()
}

pub(super) fn items<'a, 't>(node: &'a Node<'t>) -> &'a [Node<'t>] {
    node.items().unwrap_or(if node.is_null() { &[] } else { std::slice::from_ref(node) })
}

pub(super) fn unknown(
    name: &Node,
    known: impl IntoIterator<Item = &'static str> + Clone,
) -> Diagnostic {
    let typed = name.text().unwrap_or_default();
    let listed =
        format!("the keys here are {}", known.clone().into_iter().collect::<Vec<_>>().join(", "));
    Diagnostic::error("unknown-key", format!("unknown key `{typed}`"))
        .at(name.span(), "")
        .help(listed)
        .suggest(typed, known)
}
