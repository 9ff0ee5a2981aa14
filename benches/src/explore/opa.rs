//! Worlds per second against real OPA: `world explore`, in turn with a plain Python loop.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{children_cpu_time, inputs::Inputs};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const ROUNDS: usize = 5;

pub fn measure(_: &Inputs) {
    let services = Path::new(REPOSITORY).join("target/tools/services").canonicalize();
    let services = services.expect("scripts/install-tools fetches OPA");
    println!(
        "\n| Requests a world | Worlds | World | Python loop | Ratio | World's CPU | OPA's CPU | Cores busy |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (changes, worlds) in [(2, 500), (2, 10_000), (20, 2000)] {
        let round = |_| {
            let top = tempfile::tempdir_in("/var/tmp").unwrap();
            let project = top.path().join("project");
            write_project(&project, changes);
            let [played, rate, own, served] = explore(&project, &services, worlds);
            let peer = python_loop(&project, &services, played as usize, changes);
            [played, rate, peer, rate / peer, own, served, (own + served) * rate / 1e6]
        };
        let rounds: [_; ROUNDS] = std::array::from_fn(round);
        let [played, rate, peer, ratio, own, served, busy] = std::array::from_fn(|column| {
            let mut figures = rounds.map(|round| round[column]);
            figures.sort_by(f64::total_cmp);
            figures[ROUNDS / 2]
        });
        println!(
            "| {} | {played:.0} | {rate:.0} | {peer:.0} | {ratio:.2} | {own:.0} µs | {served:.0} µs | {busy:.1} |",
            changes + 2
        );
    }
}

/// The example's policy and requests. The time goes in a header, so that no two worlds are alike.
fn write_project(project: &Path, changes: usize) {
    let example = |name| fs::read_to_string(format!("{REPOSITORY}/examples/opa/{name}")).unwrap();
    let change = |version: usize| {
        let access = ["granted", "revoked"][version % 2];
        let payload = json!({"user": "u17", "access": access, "version": version});
        json!({"at": format!("{}s", version + 1), "source": "s", "kind": "permission", "payload": payload})
    };
    let request =
        json!({"at": "90s", "source": "s", "kind": "request", "payload": {"user": "u17"}});
    let events: Value = (0..changes).map(change).chain([request]).collect();
    let head = example("versioned.yaml").split_once("events:").unwrap().0.to_owned();
    let head = head.replace("system:\n", "system:\n  headers: {X-Now: $now_ns}\n");
    fs::create_dir(project).unwrap();
    fs::write(project.join("versioned.rego"), example("versioned.rego")).unwrap();
    let faults = "faults: {kinds: [delay], max_faults: 3, max_delay: 25s}";
    fs::write(project.join("scenario.yaml"), format!("{head}events: {events}\n{faults}\n"))
        .unwrap();
}

/// Worlds played, those per second, and microseconds of CPU for each in World and in OPA.
fn explore(project: &Path, services: &Path, worlds: usize) -> [f64; 4] {
    let world = |line: &str| {
        let mut command = Command::new(crate::bench::world());
        command.args(line.split(' ')).current_dir(project).env_clear().env("PATH", services);
        let output = command.env("HOME", project.with_file_name("home")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let (began, cpu_before) = (Instant::now(), children_cpu_time());
    let report =
        world(&format!("explore scenario.yaml --json --strategy random --budget {worlds}"));
    let (wall, own) = (began.elapsed(), children_cpu_time() - cpu_before);
    let played = serde_json::from_str::<Value>(&report).unwrap()["worlds"].as_f64().unwrap();
    let log = world("log --json");
    let mut entries = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let usage = entries.find_map(|entry| entry.pointer("/data/outcome/usage").cloned()).unwrap();
    let served = ["user_us", "system_us"].iter().map(|it| usage[it].as_f64().unwrap()).sum::<f64>();
    [played, played / wall.as_secs_f64(), own.as_micros() as f64 / played, served / played]
}

fn python_loop(project: &Path, services: &Path, worlds: usize, changes: usize) -> f64 {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut opa = Command::new(services.join("opa"))
        .args(["run", "--server", "--skip-version-check", "--log-level", "error", "versioned.rego"])
        .args(["--addr", &address.to_string()])
        .current_dir(project)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while TcpStream::connect(address).is_err() && opa.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    let numbers = [address.port().into(), worlds, changes].map(|it| it.to_string());
    let output =
        Command::new("python3").args(["-c", include_str!("opa_loop.py")]).args(numbers).output();
    opa.kill().and_then(|()| opa.wait()).unwrap();
    String::from_utf8(output.unwrap().stdout).unwrap().trim().parse().unwrap()
}
