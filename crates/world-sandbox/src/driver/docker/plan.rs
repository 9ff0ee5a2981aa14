//! A layout as the request that creates a container, and the test that a container is just that.

use std::{
    env, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::{getegid, geteuid};
use serde_json::{Value, json};
use world_core::Raw;

use super::Image;
use crate::{
    Mount, Source,
    driver::Setting,
    inside::{CONTAINER_CALLER, CONTAINER_INIT},
};

pub const CALLER: &str = "caller";
pub const RESOLVER: &str = "resolv.conf";
pub const EMPTY: &str = "empty";
const LIBRARIES: &str = "/.world/lib";

pub fn request(image: &Image, setting: &Setting) -> io::Result<Value> {
    let (entrypoint, mut mounts) = own_program()?;
    // With the image's list of libraries to preload, its author would run code in init.
    for (name, at) in
        [(CALLER, CONTAINER_CALLER), (RESOLVER, "/etc/resolv.conf"), (EMPTY, "/etc/ld.so.preload")]
    {
        mounts.push(bind(&setting.folder.join(name), at.as_ref(), true)?);
    }
    for (number, mount) in setting.layout.mounts.iter().enumerate() {
        mounts.extend(translate(mount, &overlay_folder(setting, number))?);
    }
    let memory = setting.enforced.memory_bytes.max;
    let scratch = "exec,nosuid,nodev,mode=1777";
    let mut request = json!({
        "Image": image.id,
        "Entrypoint": entrypoint,
        "Cmd": [],
        "User": format!("{}:{}", geteuid().as_raw(), getegid().as_raw()),
        "WorkingDir": "/",
        "Env": ["LD_PRELOAD=", "LD_AUDIT="],
        "Labels": {"world.claim": setting.id},
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "ReadonlyRootfs": true,
            "Privileged": false,
            "CapDrop": ["ALL"],
            "CapAdd": [],
            "SecurityOpt": ["no-new-privileges"],
            "NetworkMode": "none",
            "IpcMode": "private",
            "CgroupnsMode": "private",
            "PidMode": "",
            "UTSMode": "",
            "UsernsMode": "",
            "Devices": [],
            "DeviceRequests": [],
            "Binds": [],
            "VolumesFrom": [],
            "Init": false,
            "AutoRemove": false,
            "Memory": memory,
            "ShmSize": memory,
            "PidsLimit": setting.enforced.processes.max,
            // The gateway answers lookups on port 53 inside.
            "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
            "Tmpfs": {"/tmp": scratch, "/var/tmp": scratch, "/run/world": scratch},
            "Mounts": mounts,
        },
    });
    if image.limits_swap {
        request["HostConfig"]["MemorySwap"] = memory.into();
    }
    Ok(request)
}

/// The first setting in which a container, as the engine describes it, is not what was requested.
pub fn difference(request: &Value, container: &Value) -> Option<String> {
    let mut settings = request.as_object()?.iter();
    settings.find_map(|(key, planned)| match key.as_str() {
        "HostConfig" => differing(key, planned, &container[key]),
        // The engine adds the image's own.
        "Env" => None,
        _ => differing(key, planned, &container["Config"][key]),
    })
}

/// The engine fills in what was not asked, and leaves out what is empty.
fn differing(path: &str, planned: &Value, found: &Value) -> Option<String> {
    let is_empty =
        |value: &Value| [json!(null), json!(false), json!(""), json!([])].contains(value);
    match (planned, found) {
        (Value::Object(fields), _) => fields
            .iter()
            .find_map(|(key, planned)| differing(&format!("{path}.{key}"), planned, &found[key])),
        (Value::Array(planned), Value::Array(found)) if planned.len() == found.len() => {
            planned.iter().zip(found).find_map(|(planned, found)| differing(path, planned, found))
        }
        _ => (planned != found && !(is_empty(planned) && is_empty(found))).then(|| path.into()),
    }
}

/// It holds `work` and `mask`. The engine fills the first as root, so it is kept apart from the layers.
pub fn overlay_folder(setting: &Setting, number: usize) -> PathBuf {
    setting.folder.join(number.to_string())
}

fn translate(Mount { at, source }: &Mount, own: &Path) -> io::Result<Option<Value>> {
    Ok(Some(match source {
        Source::Private(path) => bind(path, at, false)?,
        Source::ReadOnly(path) => bind(path, at, true)?,
        Source::Overlay { lower, layers, masked, .. } => {
            let mask = (lower.is_empty() || !masked.is_empty()).then(|| Raw::new(own.join("mask")));
            let lower = mask
                .iter()
                .chain(lower)
                .map(|path| option(path))
                .collect::<io::Result<Vec<_>>>()?;
            let (upper, work) = (option(&layers.join("upper"))?, option(&own.join("work"))?);
            let options = format!(
                "nosuid,nodev,userxattr,index=off,xino=off,lowerdir={},upperdir={upper},workdir={work}",
                lower.join(":")
            );
            let driver = json!({"Name": "local", "Options": {"type": "overlay", "device": "overlay", "o": options}});
            json!({"Type": "volume", "Target": text(at)?, "VolumeOptions": {"NoCopy": true, "DriverConfig": driver}})
        }
        // These concern the host's own system folders, which a container does not have.
        Source::Cover | Source::Link(_) => return Ok(None),
    }))
}

/// World is the container's init. It brings its own loader and libraries, so that any image will do.
fn own_program() -> io::Result<(Vec<String>, Vec<Value>)> {
    let program = env::current_exe()?;
    let mut trace = Command::new("/proc/self/exe");
    let listed = trace.env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null()).output()?.stdout;
    let (mut entrypoint, mut mounts) =
        (Vec::new(), vec![bind(&program, CONTAINER_INIT.as_ref(), true)?]);
    for line in String::from_utf8_lossy(&listed)
        .lines()
        .filter_map(|line| Some(line.trim().rsplit_once(" (0x")?.0))
    {
        let (name, path) = line.split_once(" => ").unwrap_or((line, line));
        let Some(file) = Path::new(name).file_name().filter(|_| path.starts_with('/')) else {
            continue;
        };
        let at = Path::new(LIBRARIES).join(file);
        mounts.push(bind(path.as_ref(), &at, true)?);
        if text(file.as_ref())?.starts_with("ld-") {
            entrypoint = [text(&at)?, "--inhibit-cache", "--library-path", LIBRARIES]
                .map(String::from)
                .into();
        }
    }
    entrypoint.push(CONTAINER_INIT.into());
    Ok((entrypoint, mounts))
}

fn bind(source: &Path, at: &Path, read_only: bool) -> io::Result<Value> {
    Ok(json!({"Type": "bind", "Source": text(source)?, "Target": text(at)?, "ReadOnly": read_only}))
}

/// The engine splits options at every comma, escaped or not.
fn option(path: &Path) -> io::Result<String> {
    match text(path)? {
        text if text.contains(',') => Err(unfit(path, "holds a comma")),
        text => Ok(text.replace('\\', "\\\\").replace(':', "\\:")),
    }
}

fn text(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| unfit(path, "is not UTF-8"))
}

fn unfit(path: &Path, why: &str) -> io::Error {
    io::Error::other(format!("Docker cannot mount {}, which {why}", Raw::new(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_added_or_loosened_is_a_difference_and_what_is_filled_in_is_not() {
        let request = json!({"Image": "i", "HostConfig": {"Privileged": false, "Binds": [], "Mounts": [{"ReadOnly": true}]}});
        let same = json!({"Config": {"Image": "i", "Tty": false}, "HostConfig": {"Binds": null, "Mounts": [{"ReadOnly": true}]}});
        assert_eq!(difference(&request, &same), None);
        for (key, value) in [
            ("Privileged", json!(true)),
            ("Binds", json!(["/:/host"])),
            ("Mounts", json!([{}])),
            ("Mounts", json!([{"ReadOnly": true}, {}])),
        ] {
            let mut other = same.clone();
            other["HostConfig"][key] = value;
            assert!(
                difference(&request, &other).unwrap().starts_with(&format!("HostConfig.{key}"))
            );
        }
    }
}
