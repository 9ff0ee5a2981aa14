use std::{path::PathBuf, time::Duration};

use world_core::{Raw, size};
use world_kernel::{
    Policy,
    target::{Bounds, Creation, DRIVERS, Input, Template, parse_name, parse_path, parse_span},
};
use world_sandbox::{
    driver::{Device, Image, parse_serial},
    net::{HostRule, parse_port},
};

use super::show;
use crate::{
    commands::{project, sandbox_flags::shown},
    output::Exit,
};

/// Make a target. Nothing runs until its first command
///
/// It starts with an empty folder at the project's path, the host's system and toolchains, and no network.
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = parse_name)]
    name: String,
    /// The workspace that it stands beside; it is made if there is none [default: the latest]
    #[arg(short, long, value_name = "NAME")]
    workspace: Option<String>,
    /// One of world.yaml's templates, to which the other flags add [default: `default`, if there is one]
    #[arg(short, long, value_name = "NAME")]
    template: Option<String>,
    /// [default: native, unless --image or --serial implies another]
    #[arg(long, value_parser = DRIVERS)]
    driver: Option<String>,
    /// A Docker image, as NAME@sha256:… or by its id
    #[arg(long, value_parser = Image::parse_reference)]
    image: Option<String>,
    /// An Android device, as `adb devices` lists it
    #[arg(long, value_parser = parse_serial)]
    serial: Option<String>,
    /// Start each generation with this source file or folder of the workspace; `.` is all
    #[arg(long, value_name = "PATH[@DIGEST]")]
    input: Vec<Input>,
    /// Put what a run writes at this path into its bundle
    #[arg(long, value_name = "ROLE=PATH", value_parser = output)]
    output: Vec<(String, Raw)>,
    /// Let it reach a host, as for `world run`
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = |text: &str| HostRule::parse_all(text).map(|_| text.to_owned()))]
    allow_net: Vec<String>,
    /// Let it reach this port on the host's loopback
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_port)]
    allow_port: Vec<u16>,
    /// Show a file or folder of the host, copy-on-write
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,
    /// Limit the memory of all its commands together; this needs a cgroup, or --monitor [default: 2G]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    memory: Option<u64>,
    /// Accept a watchdog for the memory limit where no cgroup can enforce it
    #[arg(long)]
    monitor: bool,
    /// Limit its processes and threads [default: 1024]
    #[arg(long, value_name = "N", value_parser = Policy::parse_processes)]
    processes: Option<u64>,
    /// Limit its disk [default: 8G]
    #[arg(long, value_name = "SIZE", value_parser = size::parse)]
    disk: Option<u64>,
    /// End each command after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    timeout: Option<Duration>,
    /// How long it lasts unless it is renewed [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_span)]
    lease: Option<Duration>,
    /// Run one of world.yaml's collectors beside it
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_name)]
    collector: Vec<String>,
    /// Fail a run in which this signal or collector has a gap
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_name)]
    require: Vec<String>,
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let Args { memory, processes, disk, timeout, lease, .. } = args;
    let settings = Template {
        driver: args.driver,
        image: args.image,
        device: args.serial.map(device).transpose()?,
        bounds: Bounds { memory, processes, disk, timeout, lease, transfer: None },
        monitor: args.monitor,
        allow_net: args.allow_net,
        allow_ports: args.allow_port,
        show: args.show.iter().map(|path| shown(&project.location, path)).collect(),
        inputs: args.input,
        outputs: args.output.into_iter().collect(),
        collectors: args.collector,
        require: args.require,
    };
    let target = project.create_target(Creation {
        name: args.name,
        workspace: args.workspace,
        template: args.template,
        settings,
    })?;
    show::tell_state(&project, &target, args.json)
}

/// On the server that the user's own adb would ask.
fn device(serial: String) -> anyhow::Result<Device> {
    let port = std::env::var("ANDROID_ADB_SERVER_PORT").ok().filter(|port| !port.is_empty());
    let port = port.map(|port| {
        parse_port(&port).map_err(|cause| anyhow::anyhow!("ANDROID_ADB_SERVER_PORT: {cause}"))
    });
    let default = Device::default();
    Ok(Device { serial, server_port: port.transpose()?.unwrap_or(default.server_port), ..default })
}

fn output(text: &str) -> Result<(String, Raw), String> {
    let (role, path) =
        text.split_once('=').ok_or("write the role and the path, as in `report=out/report.xml`")?;
    Ok((parse_name(role)?, parse_path(path.as_ref())?))
}
