//! A real adb, through the gateway, against two real adbd. No emulator is involved.

use std::net::TcpListener;

use serde_json::json;

use crate::{
    rig::{Rig, Running, eventually, tool},
    target_rig::{Lab, each},
};

const OWN: &str = "127.0.0.1:6001";
const OTHER: &str = "127.0.0.1:6002";

/// adbd has no authentication and listens everywhere, so the daemons and their server run in a sandbox.
struct Devices {
    _process: Running,
    _rig: Rig,
}

fn install_adb(rig: &Rig) -> Option<()> {
    rig.install(tool("engines/android")?, "android/files");
    rig.sh(r#"mkdir -p ~/android/bin; cd ~/android/bin; tee adb > adbd <<'END'
#!/bin/sh
lib=~/android/files/usr/lib
export LD_LIBRARY_PATH=$(printf %s: $lib/*-linux-gnu)$(echo $lib/*-linux-gnu/android) ADB_MDNS=0 ADB_USB=0 ADB_EMU=0
exec $lib/android-sdk/platform-tools/${0##*/} "$@"
END
chmod +x adb adbd"#);
    rig.add_to_path(&["android/bin"]);
    Some(())
}

impl Devices {
    /// Both are connected. The rig's own adb, and its `world`, find their server.
    fn start(rig: &Rig) -> Option<(Self, u16)> {
        let own = rig.sibling();
        install_adb(&own).and(install_adb(rig))?;
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        // Under `nohup`, adbd could not end a shell by hanging up.
        let script = format!(
            "exec 2>/dev/null; adb server nodaemon >&2 &
             env --default-signal DEVICE=own ADBD_PORT=6001 adbd >&2 & env --default-signal DEVICE=other ADBD_PORT=6002 adbd >&2 &
             echo served > page; python3 -m http.server -b 127.0.0.1 7100 >&2 &
             for port in 5037 6001 6002 7100; do until python3 -c \"import socket; socket.create_connection(('127.0.0.1', $port))\"; do sleep 0.05; done; done
             for device in {OWN} {OTHER}; do adb connect $device >&2; adb -s $device wait-for-device; done; echo ready; read end"
        );
        let process =
            own.start(&["--show", "~/android", "--publish", &format!("{port}:5037")], &script);
        rig.export("ANDROID_ADB_SERVER_PORT", port);
        Some((Self { _process: process, _rig: own }, port))
    }
}

#[test]
fn the_driver_keeps_the_contract() {
    let first = Rig::for_user();
    let Some((_devices, port)) = Devices::start(&first) else { return };
    for (name, case) in crate::target_contract::CASES {
        println!("case: {name}");
        let rig = first.sibling();
        let lab = Lab::new(&rig, None);
        lab.export("DRIVER", format!("--serial {OWN}"));
        lab.export("ANDROID_ADB_SERVER_PORT", port);
        case(&lab);
    }
}

#[test]
fn adb_sees_one_device_and_only_during_the_run() {
    let rig = Rig::for_user();
    let Some((_devices, port)) = Devices::start(&rig) else { return };
    let lab = Lab::new(&rig, None);
    assert_eq!(lab.sh(&format!("adb -s {OTHER} shell 'echo $DEVICE'")), "other\n");
    lab.sh("head -c 3000000 /dev/urandom > app");
    lab.create(&format!("--serial {OWN} --show ~/android --input app"));
    assert_eq!(
        lab.target("adb t devices").succeeded(),
        format!("List of devices attached\n{OWN}\tdevice\n\n")
    );
    lab.target("adb t shell 'echo $DEVICE; exit 5'").ended(5, "own\n");
    let seen = lab.exec(&format!(
        "adb wait-for-device; adb get-serialno; adb -s {OWN} get-state; adb -t 1 shell 'echo $DEVICE'; echo piped | adb shell cat; adb devices -l | grep -c transport_id
         adb push app /tmp/app >&2; adb pull /tmp/app back >&2; cmp app back"
    ));
    assert_eq!(seen, format!("{OWN}\ndevice\nown\npiped\n1\n"));
    for (words, said) in [
        (format!("-s {OTHER} shell true"), "no such device"),
        ("-t 2 shell true".into(), "no such device"),
        (format!("disconnect {OTHER}"), "may not manage the adb server"),
        (format!("connect {OTHER}"), "may not manage the adb server"),
        ("forward tcp:1 tcp:6002".into(), "`forward` does not allow"),
        ("reverse tcp:1 tcp:6002".into(), "`reverse` does not allow"),
        ("tcpip 5555".into(), "does not allow"),
    ] {
        let seen = lab.target(&format!("adb t -- {words}"));
        assert!(seen.status != Some(0) && seen.stderr.contains(said), "{words}: {seen}");
    }
    lab.try_exec(&format!("adb kill-server || true; curl -s http://127.0.0.1:{port}")).ended(7, "");
    assert_eq!(lab.sh("adb devices | grep -c 'device$'"), "2\n");
    lab.target(&format!("create second --serial {OWN}; world target exec second -- true"))
        .ended(125, "another target's run has the device");
    lab.target(&format!("create third --serial {OWN} --require processes"))
        .ended(2, "cannot observe throughout");

    let mut shell = lab.start_exec("adb shell 'echo ready; exec sleep 987'");
    let run = lab.seal();
    shell.finish();
    eventually(|| {
        lab.sh(&format!("adb -s {OWN} shell 'grep -las ^sleep.987 /proc/[0-9]*/cmdline | wc -l'"))
            == "0\n"
    });
    let requests = lab.observed("device");
    assert!(
        requests
            .iter()
            .any(|seen| seen["request"].as_str().unwrap().ends_with(":echo $DEVICE; exit 5"))
    );
    assert!(
        requests.iter().any(|seen| seen["request"] == "host:kill" && seen["refusal"].is_string())
    );
    assert_eq!(
        (&run["state"], each(&run["coverage"], "signal").contains(&json!("device"))),
        (&json!("completed"), true)
    );

    lab.exec("true");
    lab.sh(&format!("adb disconnect {OWN}"));
    lab.target("adb t shell true").ended(1, "device incident");
    lab.try_exec("true").ended(125, &format!("has no device {OWN}"));
    assert_eq!(each(&lab.show()["runs"], "state"), ["completed", "failed", "failed"]);
}

#[test]
fn the_operators_commands_manage_a_device_and_forwarding_is_under_policy() {
    let rig = Rig::for_user();
    let Some((_devices, port)) = Devices::start(&rig) else { return };
    let lab = Lab::new(&rig, None);
    let policy = format!(
        "targets:
  templates:
    default:
      show: ~/android
      device:
        serial: {OWN}
        server_port: {port}
        start: echo start >> $TOP/calls; test ! -e $TOP/broken || {{ echo no image; exit 3; }}; adb connect $ANDROID_SERIAL; sh -c 'sleep 600; true' $MARK
        reset: echo reset >> $TOP/calls; adb shell rm /tmp/state
        stop: echo stop >> $TOP/calls; adb disconnect $ANDROID_SERIAL
        forward: 7100
        reverse: 7100
"
    );
    std::fs::write(lab.project.join("world.yaml"), policy).unwrap();
    lab.sh(&format!("adb disconnect {OWN}"));
    lab.target("create t").ended(2, "is not trusted, so a target may not");
    lab.sh("world trust; world target create t");
    let seen = lab.exec(
        "adb shell touch /tmp/state; port=$(adb forward tcp:0 tcp:7100); curl -s localhost:$port/page; adb forward tcp:8000 tcp:7100
         adb forward --remove tcp:$port; ! curl -s localhost:$port/page || exit 1; adb forward --list
         adb reverse tcp:7200 tcp:7100 >&2; adb shell curl -s localhost:7200/page; adb reverse --list | grep -c tcp:7200",
    );
    assert_eq!(seen, format!("served\n{OWN} tcp:8000 tcp:7100\n\nserved\n1\n"));
    assert_eq!((lab.sh("adb forward --list").trim(), lab.marked_processes()), ("", 1));
    lab.sh("world target reset t");
    assert_eq!(
        (lab.sh("adb devices | grep -c 'device$'"), lab.marked_processes()),
        ("1\n".into(), 0)
    );
    assert_eq!(lab.exec("adb shell 'test ! -e /tmp/state'; adb reverse --list").trim(), "");

    assert!(lab.kill_supervisor());
    assert_eq!(lab.last_run()["state"], "failed");
    assert_eq!(
        (lab.sh("cat $TOP/calls | xargs"), lab.marked_processes()),
        ("start stop start reset stop\n".into(), 0)
    );
    lab.sh("touch $TOP/broken");
    lab.try_exec("echo ran").ended(125, "its `start` command exited with 3: no image");
}
