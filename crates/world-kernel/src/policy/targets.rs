//! The `targets:` section of `world.yaml`.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use world_core::{Diagnostic, Raw, duration, escape, size, yaml::Node};
use world_sandbox::{
    Limits,
    driver::{Device, Image, parse_device_socket, parse_serial},
    net::HostRule,
};

use super::{
    Policy,
    shape::{Key, Shape, bad_value, key},
    values::{FLAG, HOST_PATHS, HOSTS, PORT, PROCESSES, SIZE, STRING, check_name, one_of, stored},
};
use crate::target::{Class, Input, Recovery, SIGNALS, parse_name, parse_path};

pub const DRIVERS: [&str; 3] = ["native", "docker", "android"];
pub const LEASE_MAX: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// As long as a command may run by default.
const LEASE_MAX_UNTRUSTED: Duration = Duration::from_secs(24 * 60 * 60);
pub const TRANSFER_DEFAULT: u64 = 1 << 30;
pub const CONCURRENCY_DEFAULT: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Targets {
    pub concurrency: Option<u64>,
    /// The most that one target may be given.
    pub each: Bounds,
    /// The most that all running targets may be given together.
    pub total: Bounds,
    pub require: Vec<String>,
    pub recovery: Recoveries,
    pub collectors: BTreeMap<String, Collector>,
    pub captures: BTreeMap<String, Collector>,
    pub templates: BTreeMap<String, Template>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bounds {
    pub memory: Option<u64>,
    pub processes: Option<u64>,
    pub disk: Option<u64>,
    pub transfer: Option<u64>,
    pub timeout: Option<Duration>,
    pub lease: Option<Duration>,
}

/// What is done after an incident that ends a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Recoveries(BTreeMap<String, Recovery>);

/// An operator's program, run on the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collector {
    pub run: String,
    /// What it prints once it is collecting.
    pub ready: Option<String>,
    pub ready_within: Option<Duration>,
    /// For a capture.
    pub duration: Option<Duration>,
}

/// What a target is to be. The owner's flags are one of these too, laid over the named one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    pub driver: Option<String>,
    pub image: Option<String>,
    pub device: Option<Device>,
    #[serde(flatten)]
    pub bounds: Bounds,
    pub monitor: bool,
    pub allow_net: Vec<String>,
    pub allow_ports: Vec<u16>,
    pub show: Vec<Raw>,
    pub inputs: Vec<Input>,
    /// Paths, by role.
    pub outputs: BTreeMap<String, Raw>,
    pub collectors: Vec<String>,
    pub require: Vec<String>,
}

/// A collector's name stands beside those of the signals that are built in.
fn check_collector_name(text: &str) -> Result<(), String> {
    match SIGNALS.iter().any(|signal| signal.name == text) {
        true => Err(format!("`{text}` is built in; choose another name")),
        false => check_name(text),
    }
}

const TEXT: Shape = Shape::One(STRING, |text| Ok(text.into()));
const NAME: Shape = Shape::One(STRING, |text| stored(parse_name(text)));

const DURATION: Shape = Shape::One(STRING, |text| stored(parse_span(text)));

const SUMMED: &[Key] = &[
    key("memory", "Memory, such as 2G", SIZE),
    key("processes", "Processes and threads", PROCESSES),
    key("disk", "Disk, such as 10G", SIZE),
];
const UNSUMMED: &[Key] = &[
    key(
        "transfer",
        "The size of one push or pull, and of all that a run exports; 1G by default",
        SIZE,
    ),
    key("timeout", "How long one command may run", DURATION),
    key("lease", "How long the target lasts unless it is renewed", DURATION),
];
const REQUIRE: &[Key] =
    &[key("require", "Signals and collectors whose loss fails a run", Shape::Each(&NAME))];
const COLLECTOR: &[Key] = &[
    key("run", "A shell line, run on the host. What it prints is kept", TEXT),
    key("ready", "Text that it prints once it is collecting", TEXT),
    key("ready_within", "How long that may take; 10s by default", DURATION),
];
const DEVICE: &[Key] = &[
    key(
        "serial",
        "As `adb devices` lists it",
        Shape::One(&["string", "integer"], |text| stored(parse_serial(text))),
    ),
    key("server_port", "The port of the host's adb server; 5037 by default", PORT),
    key("start", "A shell line that starts the device, before each run", TEXT),
    key("reset", "A shell line that cleans the device, before each run but the first", TEXT),
    key("stop", "A shell line that stops the device, after each run", TEXT),
    key("ready_within", "How long starting or resetting may take; 5m by default", DURATION),
    key(
        "forward",
        "Sockets on the device that the target may reach: a port, or one such as localabstract:NAME",
        Shape::Each(&Shape::One(&["integer", "string"], |text| stored(parse_device_socket(text)))),
    ),
    key("reverse", "Ports on the host's loopback that the device may reach", Shape::Each(&PORT)),
];
const TEMPLATE: &[Key] = &[
    key(
        "driver",
        "native, docker or android. An image or a device implies it",
        Shape::One(STRING, |text| one_of(text, &DRIVERS)),
    ),
    key(
        "image",
        "A Docker image, pinned by digest",
        Shape::One(STRING, |text| stored(Image::parse_reference(text))),
    ),
    key("device", "An Android device", Shape::Keys(&[DEVICE])),
    key("monitor", "Whether a watchdog may keep the memory limit where no cgroup can", FLAG),
    key("allow_net", "Hosts that may be reached, as under `sandbox:`", HOSTS),
    key("allow_ports", "Ports on the host's loopback that may be reached", Shape::Each(&PORT)),
    key("show", "Files and folders on the host that the target sees, copy-on-write", HOST_PATHS),
    key(
        "inputs",
        "Source paths of the workspace that each generation starts with: PATH, or PATH@DIGEST",
        Shape::Each(&Shape::One(STRING, |text| stored(text.parse::<Input>()))),
    ),
    key(
        "outputs",
        "Paths that go into each bundle, by role",
        Shape::Named(check_name, &Shape::One(STRING, |text| stored(parse_path(text.as_ref())))),
    ),
    key("collectors", "The collectors that run beside it", Shape::Each(&NAME)),
];

pub const SHAPE: Shape = Shape::Keys(&[
    REQUIRE,
    &[
        key(
            "concurrency",
            "How many targets may run at once; 256 by default",
            Shape::One(&["integer"], |text| {
                stored(text.parse::<u16>().map_err(|_| "write a whole number up to 65535"))
            }),
        ),
        key("each", "The most that one target may be given", Shape::Keys(&[SUMMED, UNSUMMED])),
        key(
            "total",
            "The most that all running targets may be given together",
            Shape::Keys(&[SUMMED]),
        ),
        key(
            "recovery",
            "What follows an incident that ends a run, by its class or as `default`: reset or quarantine",
            Shape::Named(
                |class| {
                    one_of(class, &[&["default"], &Class::FATAL.map(Class::name)[..]].concat())
                        .map(drop)
                },
                &Shape::One(STRING, |text| one_of(text, &["reset", "quarantine"])),
            ),
        ),
        key(
            "collectors",
            "Programs that observe a whole run",
            Shape::Named(check_collector_name, &Shape::Keys(&[COLLECTOR])),
        ),
        key(
            "captures",
            "Programs that observe on request",
            Shape::Named(
                check_collector_name,
                &Shape::Keys(&[
                    COLLECTOR,
                    &[key("duration", "When it is ended; 30s by default", DURATION)],
                ]),
            ),
        ),
        key(
            "templates",
            "Kinds of target. One named `default` is used when none is chosen",
            Shape::Named(check_name, &Shape::Keys(&[TEMPLATE, SUMMED, UNSUMMED, REQUIRE])),
        ),
    ],
]);

pub fn parse_span(text: &str) -> Result<Duration, String> {
    let span = duration::parse(text).map_err(|error| error.to_string())?;
    (!span.is_zero() && span <= LEASE_MAX)
        .then_some(span)
        .ok_or_else(|| "write a duration above zero, of at most 30d".into())
}

impl Targets {
    pub(super) fn read(section: &Node, mistakes: &mut Vec<Diagnostic>) -> Self {
        let targets: Self = SHAPE.read_as(section, mistakes);
        let named = |key| section.get(key).and_then(Node::entries).unwrap_or_default();
        for [name, collector] in named("collectors").iter().chain(named("captures")) {
            if collector.get("run").is_none() {
                mistakes.push(bad_value(name, "it runs nothing; give it `run:` with a shell line"));
            }
        }
        let is_collector =
            |name: &Node| named("collectors").iter().any(|[known, _]| known.text() == name.text());
        let is_signal = |name: &Node| SIGNALS.iter().any(|signal| Some(signal.name) == name.text());
        for part in named("templates").iter().map(|[_, template]| template).chain([section]) {
            let listed = |key| part.get(key).map_or(&[][..], super::shape::items).iter();
            let collectors = listed("collectors").filter(|_| !std::ptr::eq(part, section));
            for name in collectors.chain(listed("require").filter(|name| !is_signal(name))) {
                if name.text().is_some() && !is_collector(name) {
                    mistakes.push(bad_value(
                        name,
                        "no collector has this name; define it under `targets.collectors`",
                    ));
                }
            }
        }
        targets
    }

    /// What asks for more than the defaults give, in words.
    pub fn widenings(&self) -> Vec<String> {
        let programs =
            self.collectors.values().chain(self.captures.values()).map(Collector::widening);
        let many = self.concurrency.filter(|&count| count > CONCURRENCY_DEFAULT);
        let templates = self.templates.iter().flat_map(|(name, template)| {
            template
                .widenings()
                .into_iter()
                .map(move |widening| format!("{widening}, in `{name}` targets"))
        });
        templates
            .chain(programs)
            .chain(many.map(|count| format!("use {count} targets at once")))
            .collect()
    }
}

impl Collector {
    pub fn widening(&self) -> String {
        format!("execute `{}` on the host", escape::line(&self.run))
    }
}

impl Recoveries {
    pub fn after(&self, class: Class) -> Recovery {
        self.0.get(class.name()).or(self.0.get("default")).copied().unwrap_or(Recovery::Reset)
    }
}

impl Template {
    /// Lists add up, and of two single values `other`'s counts.
    pub fn merged(mut self, other: Self) -> Self {
        let (own, new) = (self.bounds, other.bounds);
        self.allow_net.extend(other.allow_net);
        self.allow_ports.extend(other.allow_ports);
        self.show.extend(other.show);
        self.inputs.extend(other.inputs);
        self.outputs.extend(other.outputs);
        self.collectors.extend(other.collectors);
        self.require.extend(other.require);
        let device = match (self.device, other.device) {
            (Some(own), Some(new)) => Some(Device { serial: new.serial, ..own }),
            (own, new) => new.or(own),
        };
        Self {
            driver: other.driver.or(self.driver),
            image: other.image.or(self.image),
            device,
            bounds: Bounds {
                memory: new.memory.or(own.memory),
                processes: new.processes.or(own.processes),
                disk: new.disk.or(own.disk),
                transfer: new.transfer.or(own.transfer),
                timeout: new.timeout.or(own.timeout),
                lease: new.lease.or(own.lease),
            },
            monitor: other.monitor || self.monitor,
            ..self
        }
    }

    /// What it gives that any sandbox can be given.
    pub fn policy(&self) -> Policy {
        let hosts =
            self.allow_net.iter().flat_map(|text| HostRule::parse_all(text).unwrap_or_default());
        let Bounds { memory, processes, disk, timeout, .. } = self.bounds;
        Policy {
            allow_net: hosts
                .chain(self.allow_ports.iter().copied().map(HostRule::loopback))
                .collect(),
            show: self.show.iter().cloned().collect(),
            limits: Limits {
                time: timeout,
                memory_bytes: memory,
                processes,
                disk_bytes: disk,
                accept_monitored: self.monitor,
            },
            ..Policy::default()
        }
    }

    pub fn widenings(&self) -> Vec<String> {
        let mut all = self.policy().widenings();
        all.extend(self.image.iter().map(|image| format!("use Docker with {image}")));
        all.extend(
            self.bounds
                .lease
                .filter(|&lease| lease > LEASE_MAX_UNTRUSTED)
                .map(|_| "last over a day".into()),
        );
        let transfer = self.bounds.transfer.filter(|&bytes| bytes > TRANSFER_DEFAULT);
        all.extend(transfer.map(|bytes| format!("copy {} at once", size::format(bytes))));
        if let Some(device) = &self.device {
            all.push(format!("control the device {}", device.serial));
            all.extend(
                device
                    .reverse
                    .iter()
                    .map(|port| format!("let the device reach the host's port {port}")),
            );
            let lines = [&device.start, &device.reset, &device.stop].into_iter().flatten();
            all.extend(
                lines
                    .map(|line| Collector { run: line.clone(), ..Collector::default() }.widening()),
            );
        }
        all
    }
}
