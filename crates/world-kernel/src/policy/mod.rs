//! What a run may do beyond the defaults, and what is further kept from it.

mod file;
pub mod shape;
pub(crate) mod targets;
pub mod values;

use std::{collections::BTreeSet, str::FromStr};

pub use file::{POLICY_FILE, PolicyFile, schema};
use serde::Serialize;
use world_core::{Raw, escape, size};
use world_sandbox::{
    Limits,
    net::{HostRule, Publish},
};

use crate::Grant;

const MEMORY_BYTES_MIN: u64 = 256 << 10;

/// It holds no secret, so it is logged whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Policy {
    /// A port on the host is the rule `localhost:PORT`.
    pub allow_net: BTreeSet<HostRule>,
    pub publish: BTreeSet<Publish>,
    pub credentials: BTreeSet<CredentialRule>,
    /// Variables that are passed in from the host, if it has them.
    pub env: BTreeSet<String>,
    /// Patterns as in `.gitignore`, and paths on the host.
    pub hide: BTreeSet<String>,
    /// Paths on the host, shown copy-on-write.
    pub show: BTreeSet<Raw>,
    pub limits: Limits,
    /// A Docker image to run in, in place of the host's system.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// What agents hold, in place of the defaults.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grants: Option<Vec<Grant>>,
}

/// `VARIABLE=HOST`: the program sees a placeholder in the variable, and that host gets its real value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct CredentialRule {
    pub variable: String,
    pub host: HostRule,
}

impl Policy {
    /// Lists add up, and of two limits `other`'s counts.
    pub fn merged(mut self, other: Self) -> Self {
        self.allow_net.extend(other.allow_net);
        self.publish.extend(other.publish);
        self.credentials.extend(other.credentials);
        self.env.extend(other.env);
        self.hide.extend(other.hide);
        self.show.extend(other.show);
        self.image = other.image.or(self.image);
        let (own, other) = (self.limits, other.limits);
        self.limits = Limits {
            time: other.time.or(own.time),
            memory_bytes: other.memory_bytes.or(own.memory_bytes),
            processes: other.processes.or(own.processes),
            disk_bytes: other.disk_bytes.or(own.disk_bytes),
            accept_monitored: other.accept_monitored || own.accept_monitored,
        };
        self
    }

    /// Refuses what could only fail once the sandbox starts.
    pub(crate) fn check(&self) -> crate::Result<()> {
        let refused = |message, hint| Err(crate::Error::refused(message, hint));
        if let Some(bytes) = self.limits.memory_bytes.filter(|&bytes| bytes < MEMORY_BYTES_MIN) {
            let message = format!("no program starts in {} of memory", size::format(bytes));
            return refused(message, "Give the limit in M or G, as in 512M.");
        }
        let mut ports = BTreeSet::new();
        match self.publish.iter().find(|it| !ports.insert(it.host_port)) {
            Some(Publish { host_port, .. }) => {
                refused(format!("the host's port {host_port} is published twice"), "")
            }
            None => Ok(()),
        }
    }

    pub fn parse_hidden(text: &str) -> Result<String, String> {
        // As a pattern, `!` would bring back what another hides, and `#` would hide nothing.
        let plain = !text.trim().is_empty()
            && !text.starts_with(['!', '#'])
            && !text.contains(char::is_control);
        plain.then(|| text.to_owned()).ok_or_else(|| {
            format!(
                "`{}` hides nothing; write a path, or a pattern such as `*.sqlite`",
                escape::line(text)
            )
        })
    }

    /// The sandbox's own supervisors count too.
    pub fn parse_processes(text: &str) -> Result<u64, String> {
        text.parse()
            .ok()
            .filter(|count| (8..=1 << 22).contains(count))
            .ok_or_else(|| "write a whole number from 8 to 4194304".into())
    }

    /// Only what asks for less than the defaults give.
    pub fn narrowing(&self) -> Self {
        let grants = self
            .grants
            .as_ref()
            .map(|all| all.iter().filter(|grant| !grant.widens()).cloned().collect());
        Self {
            grants,
            hide: self.hide.clone(),
            limits: self.limits.within_defaults(),
            ..Self::default()
        }
    }

    /// What asks for more than the defaults give, in words.
    pub fn widenings(&self) -> Vec<String> {
        let mut all: Vec<String> =
            self.allow_net.iter().map(|rule| format!("reach {rule}")).collect();
        all.extend(
            self.publish.iter().map(|port| format!("listen on the host's port {}", port.host_port)),
        );
        all.extend(
            self.credentials.iter().map(|rule| format!("send ${} to {}", rule.variable, rule.host)),
        );
        all.extend(self.env.iter().map(|name| format!("read ${name}")));
        all.extend(
            self.grants
                .iter()
                .flatten()
                .filter(|grant| grant.widens())
                .map(|grant| format!("grant {grant}")),
        );
        all.extend(self.show.iter().map(|path| format!("read {path}")));
        all.extend(
            (self.limits != self.limits.within_defaults())
                .then(|| "loosen the default limits".into()),
        );
        all
    }
}

impl CredentialRule {
    pub fn new(variable: &str, host: &str) -> Result<Self, String> {
        Ok(Self { host: Self::parse_host(host)?, variable: parse_variable(variable)? })
    }

    fn parse_host(text: &str) -> Result<HostRule, String> {
        match text.parse::<HostRule>()? {
            rule if rule.is_exact() => Ok(rule),
            rule => Err(format!("a credential goes to one named host, not to `{rule}`")),
        }
    }
}

impl FromStr for CredentialRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (variable, host) = text
            .split_once('=')
            .ok_or("write the variable and its host, as in `GITHUB_TOKEN=api.github.com`")?;
        Self::new(variable, host)
    }
}

pub fn parse_variable(name: &str) -> Result<String, String> {
    let plain =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    plain
        .then(|| name.to_owned())
        .ok_or_else(|| format!("`{}` is not the name of a variable", escape::line(name)))
}
