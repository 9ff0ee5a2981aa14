//! Compiles what is asked of a target against the policy and the host, or refuses.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::AsFd,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw, canonical, diagnostic::nearest, duration, size};
use world_sandbox::{
    Limits,
    driver::{Chosen, Image},
    probe::Host,
};

use super::{Bounds, Input, SIGNALS, Template};
use crate::{
    Error, POLICY_FILE, Policy, Project, Result,
    policy::targets::{CONCURRENCY_DEFAULT, Collector, Recoveries, TRANSFER_DEFAULT, Targets},
    run::View,
};

const MEMORY_DEFAULT: u64 = 2 << 30;
const PROCESSES_DEFAULT: u64 = 1024;
const DISK_DEFAULT: u64 = 8 << 30;
const LEASE_DEFAULT: Duration = Duration::from_secs(60 * 60);

/// The whole policy of one generation. Later edits to `world.yaml` do not reach it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spec {
    pub driver: Chosen,
    /// Each but that on time is set.
    pub limits: Limits,
    pub transfer_bytes: u64,
    pub lease: Duration,
    /// The most by which it may be renewed.
    pub lease_max: Option<Duration>,
    pub allow_net: Vec<String>,
    pub show: BTreeSet<Raw>,
    pub hide: BTreeSet<String>,
    pub inputs: Vec<Input>,
    pub outputs: BTreeMap<String, Raw>,
    pub collectors: BTreeMap<String, Collector>,
    pub captures: BTreeMap<String, Collector>,
    pub require: BTreeSet<String>,
    pub recovery: Recoveries,
    /// The fingerprint of the host against which it was compiled.
    pub host: Digest,
}

impl Spec {
    pub fn digest(&self) -> Digest {
        Digest::of(canonical::to_string(self).unwrap_or_default())
    }

    /// Memory, processes and disk.
    pub(super) fn given(&self) -> [u64; 3] {
        [self.limits.memory_bytes, self.limits.processes, self.limits.disk_bytes]
            .map(Option::unwrap_or_default)
    }

    pub(super) fn policy(&self) -> Policy {
        let hosts = Template { allow_net: self.allow_net.clone(), ..Template::default() }.policy();
        Policy { show: self.show.clone(), hide: self.hide.clone(), limits: self.limits, ..hosts }
    }
}

/// `world.yaml` as far as it concerns targets.
#[derive(Default)]
struct Configured {
    targets: Targets,
    hide: BTreeSet<String>,
    is_trusted: bool,
}

impl Project {
    pub(crate) fn compile(&self, template: Option<&str>, settings: &Template) -> Result<Spec> {
        let Configured { targets, hide, is_trusted } = self.configured_targets()?;
        let named = find_template(&targets, template)?;
        let asked = named.clone().merged(settings.clone());
        let require: BTreeSet<_> = targets.require.iter().chain(&asked.require).cloned().collect();
        let collectors = choose_collectors(&targets, &asked.collectors, &require)?;
        let mut widenings = named.widenings();
        widenings.extend(collectors.values().map(Collector::widening));
        if !is_trusted && !widenings.is_empty() {
            let message = format!(
                "{POLICY_FILE} is not trusted, so a target may not {}",
                widenings.join(", ")
            );
            return Err(Error::refused(message, "Read it, and run `world trust`."));
        }

        let (bounds, each, policy) = (asked.bounds, targets.each, asked.policy());
        check_ceilings(&bounds, &each)?;
        let capped = |default: u64, most: Option<u64>| default.min(most.unwrap_or(default));
        let limits = Limits {
            // A ceiling can only lower a default.
            time: bounds
                .timeout
                .or(Limits { time: each.timeout, ..Limits::default() }.within_defaults().time),
            memory_bytes: Some(bounds.memory.unwrap_or(capped(MEMORY_DEFAULT, each.memory))),
            processes: Some(bounds.processes.unwrap_or(capped(PROCESSES_DEFAULT, each.processes))),
            disk_bytes: Some(bounds.disk.unwrap_or(capped(DISK_DEFAULT, each.disk))),
            accept_monitored: asked.monitor
                || bounds.memory.or(each.memory).or(targets.total.memory).is_none(),
        };
        let spec = Spec {
            driver: choose_driver(&asked)?,
            limits,
            transfer_bytes: bounds.transfer.unwrap_or(capped(TRANSFER_DEFAULT, each.transfer)),
            lease: bounds.lease.unwrap_or(LEASE_DEFAULT.min(each.lease.unwrap_or(LEASE_DEFAULT))),
            lease_max: each.lease,
            allow_net: policy.allow_net.iter().map(ToString::to_string).collect(),
            show: policy.show,
            hide,
            inputs: asked.inputs,
            outputs: asked.outputs,
            collectors,
            captures: if is_trusted { targets.captures } else { BTreeMap::new() },
            require,
            recovery: targets.recovery,
            host: Host::probe().fingerprint(),
        };
        check_observable(&spec)?;
        check_total(spec.given(), &targets.total, "this target")?;
        // Where a watchdog will do, there is nothing that a trial could refuse.
        if !spec.limits.accept_monitored {
            spec.driver.guards(&spec.limits, self.state.as_fd())?;
        }
        if !spec.show.is_empty() {
            self.view_for(&spec)?;
        }
        Ok(spec)
    }

    /// Whether there is room for one more run. Unlike the rest of the policy, this is read anew each time.
    pub(super) fn admit(&self, spec: &Spec) -> Result<()> {
        let (Configured { targets, is_trusted, .. }, open) =
            (self.configured_targets()?, self.open_runs()?);
        let allowed =
            targets.concurrency.filter(|&count| is_trusted || count <= CONCURRENCY_DEFAULT);
        let most = allowed.unwrap_or(CONCURRENCY_DEFAULT);
        if open.len() as u64 >= most {
            let message = format!(
                "the policy lets {most} of the project's targets run at once, and that many do"
            );
            return Err(Error::refused(message, "Stop one, or raise `targets.concurrency`."));
        }
        let sum = |position: usize| {
            spec.given()[position] + open.iter().map(|run| run.given[position]).sum::<u64>()
        };
        check_total([0, 1, 2].map(sum), &targets.total, "with this one, the running targets")
    }

    pub(super) fn view_for(&self, spec: &Spec) -> Result<View> {
        let policy = spec.policy();
        let mut view = View::new(&self.location, &policy, self.git_config())?;
        if let Chosen::Docker(image) = &spec.driver {
            view.use_image(image.clone(), &policy);
        }
        view.hide(&policy);
        Ok(view)
    }

    /// Their names, for a caller that may choose only among them.
    pub fn target_templates(&self) -> Result<Vec<String>> {
        Ok(self.configured_targets()?.targets.templates.into_keys().collect())
    }

    fn configured_targets(&self) -> Result<Configured> {
        let Some(file) = self.policy_file()? else { return Ok(Configured::default()) };
        let is_trusted = self.trusts(&file.text)?;
        Ok(Configured { targets: file.targets, hide: file.policy.hide, is_trusted })
    }
}

fn find_template(targets: &Targets, name: Option<&str>) -> Result<Template> {
    match (targets.templates.get(name.unwrap_or("default")), name) {
        (None, Some(name)) => {
            let near = nearest(name, targets.templates.keys().map(String::as_str));
            let hint = near.map_or("Define it under `targets.templates`.".into(), |near| {
                format!("Did you mean `{near}`?")
            });
            Err(Error::refused(
                format!("{POLICY_FILE} has no template named `{}`", Raw::new(name)),
                hint,
            ))
        }
        (found, _) => Ok(found.cloned().unwrap_or_default()),
    }
}

/// To require a collector is to ask for it.
fn choose_collectors(
    targets: &Targets,
    asked: &[String],
    require: &BTreeSet<String>,
) -> Result<BTreeMap<String, Collector>> {
    let required = require.iter().filter(|name| SIGNALS.iter().all(|signal| signal.name != *name));
    let find = |name: &String| {
        let unknown = || {
            Error::refused(
                format!("{POLICY_FILE} has no collector named `{name}`"),
                "Define it under `targets.collectors`.",
            )
        };
        Ok((name.clone(), targets.collectors.get(name).cloned().ok_or_else(unknown)?))
    };
    asked.iter().chain(required).map(find).collect()
}

fn choose_driver(asked: &Template) -> Result<Chosen> {
    let device = asked.device.as_ref().filter(|device| !device.serial.is_empty());
    match (asked.driver.as_deref(), &asked.image, device) {
        (None | Some("native"), None, None) if asked.device.is_none() => Ok(Chosen::Native),
        (None | Some("docker"), Some(image), None) => Ok(Chosen::Docker(Image::find(image)?)),
        (None | Some("android"), None, Some(device)) => Ok(Chosen::Android(device.clone())),
        (Some("docker"), None, _) => Err(Error::refused(
            "the docker driver needs an image",
            "Give one, pinned by digest, with --image.",
        )),
        (None | Some("android"), None, None) => Err(Error::refused(
            "the android driver needs a device's serial",
            "`adb devices` lists them. Give one with --serial.",
        )),
        _ => Err(Error::refused(
            "an image goes with the docker driver alone, and a device with android",
            "",
        )),
    }
}

/// A limit's name, its amount if it is set, and a way to write one.
type Amount = (&'static str, Option<u64>, fn(u64) -> String);

fn amounts(bounds: &Bounds) -> [Amount; 6] {
    let millis = |span: Option<Duration>| span.map(|span| span.as_millis() as u64);
    let span = |millis| duration::format(Duration::from_millis(millis));
    [
        ("memory", bounds.memory, size::format),
        ("processes", bounds.processes, |count| count.to_string()),
        ("disk", bounds.disk, size::format),
        ("transfer", bounds.transfer, size::format),
        ("timeout", millis(bounds.timeout), span),
        ("lease", millis(bounds.lease), span),
    ]
}

pub(super) fn check_ceilings(asked: &Bounds, each: &Bounds) -> Result<()> {
    check_within(asked, each, "this target", "each")
}

fn check_total([memory, processes, disk]: [u64; 3], total: &Bounds, who: &str) -> Result<()> {
    let given = Bounds {
        memory: Some(memory),
        processes: Some(processes),
        disk: Some(disk),
        ..Bounds::default()
    };
    check_within(&given, total, who, "total")
}

fn check_within(asked: &Bounds, most: &Bounds, who: &str, section: &str) -> Result<()> {
    for ((name, asked, write), (_, most, _)) in amounts(asked).into_iter().zip(amounts(most)) {
        if let Some((asked, most)) = asked.zip(most).filter(|(asked, most)| asked > most) {
            let message = format!(
                "{who} would have `{name}` of {}, and `targets.{section}` allows {}",
                write(asked),
                write(most)
            );
            return Err(Error::refused(message, ""));
        }
    }
    Ok(())
}

fn check_observable(spec: &Spec) -> Result<()> {
    let has_device = matches!(spec.driver, Chosen::Android(_));
    let mut required = SIGNALS.iter().filter(|signal| spec.require.contains(signal.name));
    match required.find(|signal| !signal.is_whole_with(has_device)) {
        Some(signal) => Err(Error::refused(
            format!(
                "the policy requires `{}`, which the {} driver cannot observe throughout",
                signal.name,
                spec.driver.name()
            ),
            if has_device {
                "On the device only a collector can. Require one in its place."
            } else {
                ""
            },
        )),
        None => Ok(()),
    }
}
