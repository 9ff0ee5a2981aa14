//! Which hosts, ports and addresses a sandbox may reach. Nothing here touches the network.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Serialize, Serializer};
use world_core::{diagnostic::nearest, escape};

use super::PRESETS;

const WEB_PORTS: [u16; 2] = [80, 443];
const NAME_LENGTH_MAX: usize = 253;
/// Names that end so are not public, so they may well lead to a private address.
const PRIVATE_ENDINGS: [&str; 6] =
    [".internal", ".local", ".localhost", ".lan", ".home.arpa", ".test"];

/// `example.com`, `*.example.com`, `*`, an address or a range, each with an optional `:port`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostRule {
    hosts: Hosts,
    /// 80 and 443 if left out.
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hosts {
    AnyPublic,
    /// With its leading dot.
    Beneath(String),
    One(Host),
    Range(IpNet),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// `localhost`, `127.0.0.1` and `::1` alike: the host's own, not the sandbox's.
    Loopback,
    Address(IpAddr),
    /// In lower case, with no final dot.
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub reason: String,
    /// What would allow it, if anything can.
    pub flag: Option<String>,
}

/// A port on the host's loopback that leads to one in the sandbox: `3000`, or `8080:3000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct Publish {
    pub host_port: u16,
    pub port: u16,
}

/// The first rule that allows a connection.
pub fn decide<'a>(rules: &'a [HostRule], to: &Destination) -> Result<&'a HostRule, Denial> {
    let unmatched =
        || Denial { reason: "no rule allows it".into(), flag: Some(flag_for(&to.host, to.port)) };
    rules.iter().find(|rule| rule.allows(to)).ok_or_else(unmatched)
}

/// Whether an allowed name may be reached at an address that it resolved to.
pub fn decide_address(rules: &[HostRule], to: &Destination, address: IpAddr) -> Result<(), Denial> {
    let Host::Name(name) = &to.host else { return Ok(()) };
    let (reach, literal) =
        (reach_of(address), Destination { host: Host::from(address), port: to.port });
    let is_private_name =
        !name.contains('.') || PRIVATE_ENDINGS.iter().any(|ending| name.ends_with(ending));
    let named_as_private = is_private_name
        && rules.iter().any(|rule| rule.hosts != Hosts::AnyPublic && rule.allows(to));
    let denied = |kind: &str, flag| {
        Err(Denial { reason: format!("it resolves to the {kind} address {address}"), flag })
    };
    match reach {
        Reach::Public => Ok(()),
        // Cloud machines keep their own credentials at such addresses.
        Reach::LinkLocal => denied("link-local", None),
        Reach::Private if named_as_private || decide(rules, &literal).is_ok() => Ok(()),
        Reach::Private => denied("private", Some(flag_for(&literal.host, to.port))),
    }
}

fn flag_for(host: &Host, port: u16) -> String {
    match host {
        Host::Loopback => format!("--allow-port {port}"),
        _ if WEB_PORTS.contains(&port) => format!("--allow-net {host}"),
        _ => format!("--allow-net {host}:{port}"),
    }
}

#[derive(PartialEq)]
enum Reach {
    Public,
    Private,
    LinkLocal,
}

fn reach_of(address: IpAddr) -> Reach {
    let embedded = |high: u16, low: u16| {
        reach_of(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
    };
    match address.to_canonical() {
        IpAddr::V4(address) => match address.octets() {
            [169, 254, ..] => Reach::LinkLocal,
            [0 | 10 | 127 | 224.., ..]
            | [100, 64..128, ..]
            | [172, 16..32, ..]
            | [192, 168, ..]
            | [192, 0, 0, _]
            | [198, 18 | 19, ..] => Reach::Private,
            _ => Reach::Public,
        },
        IpAddr::V6(address) => match address.segments() {
            [0xfe80..0xfec0, ..] => Reach::LinkLocal,
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [0x2000..0x4000, ..] => Reach::Public,
            _ => Reach::Private,
        },
    }
}

impl HostRule {
    /// One rule, or all those of a preset.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, String> {
        match PRESETS.iter().find(|(name, _)| *name == text) {
            Some((_, hosts)) => hosts.concat().iter().map(|host| host.parse()).collect(),
            // A bare word is more likely a mistyped preset than a host.
            None if !text.contains(['.', ':', '*']) && text != "localhost" => {
                let names = PRESETS.iter().map(|(name, _)| *name);
                let hint = nearest(text, names.clone()).map_or_else(
                    || format!("the presets are {}", names.collect::<Vec<_>>().join(", ")),
                    |near| format!("did you mean `{near}`?"),
                );
                Err(format!(
                    "`{}` is no preset, and a host of one word needs its port; {hint}",
                    escape::line(text)
                ))
            }
            None => Ok(vec![text.parse()?]),
        }
    }

    pub fn loopback(port: u16) -> Self {
        Self { hosts: Hosts::One(Host::Loopback), port: Some(port) }
    }

    /// The host and port of a web address.
    pub fn of_url(url: &str) -> Option<Self> {
        let Destination { host, port } = Destination::of_uri(&url.parse().ok()?)?;
        Some(Self { hosts: Hosts::One(host), port: Some(port).filter(|&port| port != 443) })
    }

    /// Whether it names one host, as a credential's rule must.
    pub fn is_exact(&self) -> bool {
        matches!(self.hosts, Hosts::One(_))
    }

    /// As a limit, whether it holds for any place that another rule opens. With no port it holds for all, and `*` for every host.
    pub fn bears_on(&self, opened: &Self) -> bool {
        let shares_host = match (&self.hosts, &opened.hosts) {
            (Hosts::AnyPublic, _) => true,
            (Hosts::One(host), _) => opened.covers(host),
            (_, Hosts::One(host)) => self.covers(host),
            (Hosts::Beneath(a), Hosts::Beneath(b)) => a.ends_with(b) || b.ends_with(a),
            (Hosts::Range(a), Hosts::Range(b)) => a.contains(b) || b.contains(a),
            (_, other) => *other == Hosts::AnyPublic,
        };
        shares_host && self.port.is_none_or(|port| opened.ports().contains(&port))
    }

    pub(super) fn ports(&self) -> &[u16] {
        self.port.as_ref().map_or(&WEB_PORTS, std::slice::from_ref)
    }

    pub(super) fn allows(&self, to: &Destination) -> bool {
        self.covers(&to.host) && self.ports().contains(&to.port)
    }

    pub(super) fn covers(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::One(one), _) => one == host,
            (Hosts::AnyPublic, Host::Name(_)) => true,
            (Hosts::AnyPublic, Host::Address(address)) => reach_of(*address) == Reach::Public,
            (Hosts::Beneath(ending), Host::Name(name)) => name.ends_with(ending),
            (Hosts::Range(range), Host::Address(address)) => {
                range.contains(address) && reach_of(*address) != Reach::LinkLocal
            }
            _ => false,
        }
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (hosts, port) = match text.rsplit_once(':') {
            Some((hosts, port)) if !hosts.contains(':') || hosts.ends_with(']') => {
                (hosts, Some(parse_port(port).ok()))
            }
            _ => (text, None),
        };
        let hosts = match (hosts, hosts.strip_prefix("*.").map(Host::parse)) {
            ("*", _) => Some(Hosts::AnyPublic),
            (_, Some(Some(Host::Name(name)))) => Some(Hosts::Beneath(format!(".{name}"))),
            _ => hosts
                .trim_matches(['[', ']'])
                .parse()
                .map(Hosts::Range)
                .ok()
                .or_else(|| Host::parse(hosts).map(Hosts::One)),
        };
        match (hosts, port) {
            (Some(hosts), None | Some(Some(_))) => Ok(Self { hosts, port: port.flatten() }),
            _ => Err(match Self::of_url(text) {
                Some(rule) => format!("give the host and not its address on the web: `{rule}`"),
                None => format!(
                    "`{}` is not a host; write one such as `example.com`, `*.example.com` or `db.example.com:5432`",
                    escape::line(text)
                ),
            }),
        }
    }
}

impl Host {
    /// Refuses all but plain names, so that a name is safe in a header, a log and a suggested command.
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text
            .strip_prefix('[')
            .and_then(|inner| inner.strip_suffix(']'))
            .unwrap_or(text)
            .parse::<IpAddr>()
        {
            return Some(address.into());
        }
        let name = text.trim_suffix('.').to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // A resolver would read `2130706433` or `0x7f.1` as an address.
        let ends_in_word = name
            .rsplit('.')
            .next()
            .is_some_and(|last| !last.starts_with(|c: char| c.is_ascii_digit()));
        (name.len() <= NAME_LENGTH_MAX && name.split('.').all(is_label) && ends_in_word)
            .then(|| if name == "localhost" { Self::Loopback } else { Self::Name(name) })
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => Self::Loopback,
            address => Self::Address(address),
        }
    }
}

impl Destination {
    pub fn of_uri(uri: &hyper::Uri) -> Option<Self> {
        let default_port = match uri.scheme_str() {
            Some("https") => Some(443),
            Some("http") => Some(80),
            _ => None,
        };
        Some(Self { host: Host::parse(uri.host()?)?, port: uri.port_u16().or(default_port)? })
    }
}

impl FromStr for Publish {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        Ok(Self { host_port: parse_port(host_port)?, port: parse_port(port)? })
    }
}

pub fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|&port| port > 0).ok_or_else(|| {
        format!("`{}` is not a port, which is a number from 1 to 65535", escape::line(text))
    })
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loopback => write!(f, "localhost"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            Self::Address(address) => write!(f, "{address}"),
            Self::Name(name) => write!(f, "{name}"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::AnyPublic => write!(f, "*"),
            Hosts::Beneath(ending) => write!(f, "*{ending}"),
            Hosts::One(host) => write!(f, "{host}"),
            Hosts::Range(IpNet::V6(range)) => write!(f, "[{range}]"),
            Hosts::Range(range) => write!(f, "{range}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Serialize for HostRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_bears_on_each_rule_that_shares_a_place_with_it() {
        let bears = |limit: &str, opened: &str| {
            limit.parse::<HostRule>().unwrap().bears_on(&opened.parse().unwrap())
        };
        for (limit, opened) in [
            ("*", "localhost:1"),
            ("a.test", "*"),
            ("a.test", "a.test:5432"),
            ("*.test", "*.a.test"),
            ("*.a.test", "*.test"),
            ("10.0.0.0/8", "10.1.1.1:22"),
        ] {
            assert!(bears(limit, opened), "{limit} {opened}");
        }
        for (limit, opened) in [
            ("a.test", "b.test"),
            ("a.test:22", "a.test"),
            ("localhost:80", "*"),
            ("*.a.test", "a.test"),
        ] {
            assert!(!bears(limit, opened), "{limit} {opened}");
        }
    }

    fn rules(texts: &[&str]) -> Vec<HostRule> {
        texts.iter().flat_map(|text| HostRule::parse_all(text).unwrap()).collect()
    }

    fn to(host: &str, port: u16) -> Destination {
        Destination { host: Host::parse(host).unwrap(), port }
    }

    #[test]
    fn a_rule_allows_its_hosts_and_ports_and_no_neighbour() {
        let rules =
            rules(&["Example.com", "*.cdn.example", "db.example:5432", "pypi", "[::1]:8080"]);
        for (host, port) in [
            ("EXAMPLE.com.", 443),
            ("example.com", 80),
            ("a.b.cdn.example", 443),
            ("db.example", 5432),
            ("pypi.org", 443),
            ("127.0.0.1", 8080),
        ] {
            assert!(decide(&rules, &to(host, port)).is_ok(), "{host}");
        }
        for (host, port) in [
            ("www.example.com", 443),
            ("example.com", 22),
            ("cdn.example", 443),
            ("evilcdn.example", 443),
            ("db.example", 443),
            ("localhost", 8081),
        ] {
            let flag = decide(&rules, &to(host, port)).unwrap_err().flag.unwrap();
            let granted = match flag.split_once(' ').unwrap() {
                ("--allow-port", port) => vec![HostRule::loopback(port.parse().unwrap())],
                (_, rule) => HostRule::parse_all(rule).unwrap(),
            };
            assert!(decide(&granted, &to(host, port)).is_ok(), "{flag}");
        }
    }

    #[test]
    fn a_public_name_may_not_lead_to_a_private_or_link_local_address() {
        let inward = [
            "10.1.2.3",
            "172.31.0.1",
            "192.168.0.1",
            "127.0.0.1",
            "127.9.9.9",
            "0.0.0.0",
            "100.64.0.1",
            "169.254.1.1",
            "224.0.0.1",
            "::1",
            "::",
            "fd00::1",
            "fe80::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
            "2002:a9fe:101::",
        ];
        for rules in [rules(&["example.com"]), rules(&["*"])] {
            let decide_name = |address: &str| {
                decide_address(&rules, &to("example.com", 443), address.parse().unwrap())
            };
            for address in inward {
                assert!(
                    decide_name(address).is_err() && decide(&rules, &to(address, 443)).is_err(),
                    "{address}"
                );
            }
            for address in ["203.0.113.7", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
                assert_eq!(decide_name(address), Ok(()));
            }
        }
    }

    #[test]
    fn a_private_address_is_reached_only_on_purpose_and_a_link_local_one_never_by_name() {
        let check = |texts: &[&str], name, address: &str| {
            decide_address(&rules(texts), &to(name, 443), address.parse().unwrap())
        };
        assert_eq!(
            check(&["corp.example"], "corp.example", "10.0.0.5").unwrap_err().flag.unwrap(),
            "--allow-net 10.0.0.5"
        );
        assert_eq!(check(&["corp.example", "10.0.0.0/8"], "corp.example", "10.0.0.5"), Ok(()));
        assert_eq!(check(&["git.internal"], "git.internal", "10.0.0.5"), Ok(()));
        assert!(check(&["*"], "git.internal", "10.0.0.5").is_err());
        assert_eq!(
            check(&["*.internal", "0.0.0.0/0"], "a.internal", "169.254.1.1").unwrap_err().flag,
            None
        );
    }

    #[test]
    fn what_is_no_host_is_refused_with_a_hint() {
        for text in [
            "",
            "a b.com",
            "a.com:0",
            "a.com:x",
            "a.*.com",
            "2130706433:80",
            "0x7f.1",
            "a.com/path",
            "$(x).com",
            "-a.com",
        ] {
            assert!(HostRule::parse_all(text).is_err(), "{text}");
        }
        assert!(HostRule::parse_all("https://a.com/x").unwrap_err().contains("`a.com`"));
        assert!(HostRule::parse_all("crate").unwrap_err().contains("`crates`"));
        for rule in rules(&["registries", "models", "github", "*:22", "fd00::/8", "[fd00::/8]:22"])
        {
            assert_eq!(rule.to_string().parse(), Ok(rule));
        }
    }
}
