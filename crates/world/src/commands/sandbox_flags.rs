//! What a sandbox's commands may do, as `run` and `mcp` both take it.

use std::{
    env,
    ffi::OsString,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::builder::{OsStringValueParser, TypedValueParser};
use world_core::{Raw, duration, size};
use world_kernel::{CredentialRule, Location, Policy};
use world_sandbox::{
    Limits,
    net::{HostRule, PRESETS, parse_port},
};

/// Named, so that clap takes it for one value.
type HostRules = Vec<HostRule>;

#[derive(Default, PartialEq, clap::Args)]
pub struct SandboxFlags {
    /// Let it reach a host, such as `example.com`, `*.example.com` or `db.example.com:5432`, or those of a preset
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = HostRule::parse_all, long_help = allow_net_help())]
    allow_net: Vec<HostRules>,
    /// Let it reach this port on the host's loopback
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_port)]
    allow_port: Vec<u16>,
    /// Give it a placeholder in this variable, and send the real value to this host alone
    #[arg(long, value_name = "NAME=HOST")]
    credential: Vec<CredentialRule>,
    /// Hide a path, or those that match a pattern as in .gitignore
    #[arg(long, value_name = "PATH", value_parser = one_pattern)]
    hide: Vec<String>,
    /// Show a file or folder of the host, copy-on-write
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,
    /// End the command after this long [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    timeout: Option<Duration>,
    /// Limit its memory; this needs a cgroup, or --monitor [default: 3/4 of the host's]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// Accept a watchdog for --memory where no cgroup can enforce it
    #[arg(long, requires = "memory")]
    monitor: bool,
    /// Limit its processes and threads [default: 8192]
    #[arg(long, value_name = "N", value_parser = Policy::parse_processes)]
    processes: Option<u64>,
    /// End it once the workspace takes this much disk [default: when the disk is nearly full]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    disk: Option<u64>,
    /// Pass a variable in, or set one
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<(Raw, Raw)>,
}

/// Other flags take a list with commas. Here that would match nothing, and nobody would know.
pub fn one_pattern(text: &str) -> Result<String, String> {
    if text.contains(',') && !text.contains("\\,") && !std::path::Path::new(text).exists() {
        return Err("give the flag once for each path, or write `\\,` for a comma in a name".into());
    }
    Policy::parse_hidden(text)
}

impl SandboxFlags {
    /// The policy, and the variables.
    pub fn resolve(self, location: &Location) -> (Policy, Vec<(Raw, Raw)>) {
        let limits = Limits {
            time: self.timeout,
            memory_bytes: self.memory,
            processes: self.processes,
            disk_bytes: self.disk,
            accept_monitored: self.monitor,
        };
        let policy = Policy {
            allow_net: self
                .allow_net
                .into_iter()
                .flatten()
                .chain(self.allow_port.into_iter().map(HostRule::loopback))
                .collect(),
            credentials: self.credential.into_iter().collect(),
            hide: self.hide.into_iter().map(|pattern| location.pattern_from_cwd(pattern)).collect(),
            show: self.show.iter().map(|path| shown(location, path)).collect(),
            limits,
            ..Policy::default()
        };
        (policy, self.env)
    }
}

/// A path given to `--show`. The kernel expands `~`.
pub fn shown(location: &Location, path: &Path) -> Raw {
    Raw::new(if path.starts_with("~") { path.to_owned() } else { location.cwd.join(path) })
}

fn allow_net_help() -> String {
    let presets: Vec<_> = PRESETS.iter().map(|(name, _)| *name).collect();
    format!(
        "Let it reach a host, such as `example.com`, `*.example.com` or `db.example.com:5432`\n\nWithout a port, 80 and 443 are meant. Presets: {}.",
        presets.join(", ")
    )
}

pub fn variable(text: OsString) -> Result<(Raw, Raw), &'static str> {
    let mut parts =
        text.as_bytes().splitn(2, |&byte| byte == b'=').map(std::ffi::OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("a variable needs a name")?;
    let value = parts
        .next()
        .map(OsString::from)
        .or_else(|| env::var_os(name))
        .ok_or("no such variable is set")?;
    Ok((Raw::new(name), Raw(value)))
}
