//! Decides what a request to the gateway means. What is not listed here is refused.

use super::Device;

/// They act on the device alone. `tcpip` and `usb` are not among them: they change who can reach it.
const SERVICES: &[&str] = &[
    "shell",
    "exec",
    "sync",
    "abb",
    "abb_exec",
    "root",
    "unroot",
    "reboot",
    "remount",
    "framebuffer",
    "track-jdwp",
    "track-app",
    "backup",
    "restore",
    "disable-verity",
    "enable-verity",
];
const QUESTIONS: &[&str] = &["features", "get-state", "get-serialno", "get-devpath"];
const STATES: &[&str] =
    &["device", "recovery", "rescue", "sideload", "bootloader", "disconnect", "any"];

#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// The real server's answer to this request, as it comes.
    Ask(String),
    /// Its lists of devices, with only the one in them.
    List(String),
    /// The next request is for the device. The flag asks for the transport's id.
    Select(bool),
    /// A service of the device, with all that follows it.
    Service,
    /// From a port in the sandbox, where zero is any, to a socket on the device.
    Forward {
        port: u16,
        to: String,
        may_replace: bool,
    },
    /// `None` is all of them.
    Unforward(Option<u16>),
    ListForwards,
}

pub fn decide(device: &Device, request: &[u8], is_selected: bool) -> Result<Meaning, String> {
    let text = String::from_utf8_lossy(request);
    if text.starts_with("host") {
        let own = format!("host-serial:{}:", device.serial);
        let rest = ["host:", &own, "host-transport-id:1:"]
            .iter()
            .find_map(|start| text.strip_prefix(start));
        for_server(device, rest.ok_or("this target has no such device")?)
    } else if is_selected {
        for_device(device, &text).map(|()| Meaning::Service)
    } else {
        Err("no device is selected".into())
    }
}

fn for_server(device: &Device, request: &str) -> Result<Meaning, String> {
    let (name, rest) = request.split_once(':').unwrap_or((request, ""));
    let is_wait = || {
        let words = request.strip_prefix("wait-for-").and_then(|rest| rest.split_once('-'));
        words.is_some_and(|(way, state)| {
            ["any", "usb", "local"].contains(&way) && STATES.contains(&state)
        })
    };
    Ok(match (name, rest) {
        ("version" | "host-features", "") => Meaning::Ask(format!("host:{name}")),
        ("devices" | "devices-l" | "track-devices" | "track-devices-l", "") => {
            Meaning::List(format!("host:{name}"))
        }
        _ if QUESTIONS.contains(&request) || is_wait() => {
            Meaning::Ask(format!("host-serial:{}:{request}", device.serial))
        }
        ("transport-any", "") | ("transport-id", "1") => Meaning::Select(false),
        ("transport", serial) if serial == device.serial => Meaning::Select(false),
        ("tport", which)
            if which == "any" || which.strip_prefix("serial:") == Some(&device.serial) =>
        {
            Meaning::Select(true)
        }
        ("transport" | "transport-id" | "tport", _) => {
            return Err("this target has no such device".into());
        }
        ("forward", _) => {
            let (from, to, may_replace) = ends(rest)?;
            check_forward(device, to)?;
            Meaning::Forward { port: port_of(from)?, to: to.into(), may_replace }
        }
        ("killforward", from) => Meaning::Unforward(Some(port_of(from)?)),
        ("killforward-all", "") => Meaning::Unforward(None),
        ("list-forward", "") => Meaning::ListForwards,
        _ => return Err("a target may not manage the adb server".into()),
    })
}

fn for_device(device: &Device, request: &str) -> Result<(), String> {
    let Some(reverse) = request.strip_prefix("reverse:") else {
        let name = request.split([':', ',']).next().unwrap_or_default();
        // To open a socket of the device is a forward by another name.
        let is_service = SERVICES.contains(&name) || request == "jdwp";
        return if is_service { Ok(()) } else { check_forward(device, request) };
    };
    match reverse.split_once(':').unwrap_or((reverse, "")) {
        ("list-forward" | "killforward-all", "") if !reverse.ends_with(':') => Ok(()),
        ("killforward", from) => super::parse_device_socket(from).map(drop),
        ("forward", rest) => {
            let (from, to, _) = ends(rest)?;
            super::parse_device_socket(from)?;
            let allowed = device.reverse.contains(&port_of(to)?);
            allowed
                .ok_or_else(|| format!("the template's `reverse` does not allow the host's {to}"))
        }
        _ => Err("that is no way to reverse".into()),
    }
}

fn check_forward(device: &Device, to: &str) -> Result<(), String> {
    let allowed = device.forward.iter().any(|socket| socket == to);
    allowed.ok_or_else(|| "the template's `forward` does not allow that socket or service".into())
}

fn ends(text: &str) -> Result<(&str, &str, bool), String> {
    let kept = text.strip_prefix("norebind:");
    let (from, to) = kept.unwrap_or(text).split_once(';').ok_or("a forward has two ends")?;
    Ok((from, to, kept.is_none()))
}

/// In its one spelling, so that the server cannot read it otherwise.
fn port_of(socket: &str) -> Result<u16, String> {
    let port = socket.strip_prefix("tcp:").and_then(|port| port.parse().ok());
    port.filter(|port| format!("tcp:{port}") == socket)
        .ok_or_else(|| "this end must be `tcp:PORT`".into())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn device() -> Device {
        Device {
            serial: "own:1".into(),
            forward: vec!["tcp:70".into()],
            reverse: vec![80],
            ..Device::default()
        }
    }

    #[test]
    fn forwarding_either_way_is_as_the_policy_says() {
        let allows = |request: &str| decide(&device(), request.as_bytes(), true).is_ok();
        for request in [
            "tcp:70",
            "host:forward:norebind:tcp:0;tcp:70",
            "reverse:forward:localabstract:a;tcp:80",
            "shell,v2,raw:id",
        ] {
            assert!(allows(request), "{request}");
        }
        for request in [
            "tcp:71",
            "tcp:70\0",
            "jdwp:1",
            "tcpip:5555",
            "host:forward:tcp:1;tcp:71",
            "host:forward:localfilesystem:/s;tcp:70",
            "reverse:forward:tcp:1;tcp:81",
            "reverse:forward:tcp:1;tcp:080",
            "reverse:forward:tcp:1;tcp:elsewhere:80",
            "reverse:forward:tcp:1;tcp:80;tcp:81",
            "reverse:list-forward:",
            "host-serial:own:1:kill",
            "host-serial:own:10:features",
            "host-serial:own:1:host:kill",
            "host:wait-for-any-device:x",
            "host-usb:features",
            "host:transport-id:2",
        ] {
            assert!(!allows(request), "{request}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn nothing_of_another_device_reaches_the_server(
            request in "(host|host-serial|shell|reverse)(:(own:1|other|host|tport|serial|transport|features|wait-for-any-device|devices|\0|)){0,4}",
        ) {
            match decide(&device(), request.as_bytes(), true) {
                Ok(Meaning::Ask(sent) | Meaning::List(sent)) => prop_assert!(!sent.contains("other") && !sent.contains('\0')),
                Ok(Meaning::Service) => prop_assert!(request.starts_with("shell")),
                Ok(Meaning::Select(_)) => prop_assert!(request.ends_with(":own:1")),
                _ => {}
            }
        }
    }
}
