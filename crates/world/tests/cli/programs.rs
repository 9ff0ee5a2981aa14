//! Exploring real programs: each way of talking to one, and each way in which one goes wrong.

use std::{fs, io::ErrorKind, net::TcpListener};

use insta::assert_snapshot;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    rig::{Rig, Running, eventually},
    support::REPOSITORY,
    target_rig::each,
};

const CAUSES: [&str; 2] = [
    "guard chooses open instead of closed on knock if opening reaches gate between 1 s and 4 s late, and so behind closing",
    "guard chooses open instead of closed on knock if closing reaches gate more than 3 s late",
];
const SEND: &str = "set: {post: /json/$world, json: $payload}";
const ASK: &str = "{ask: {get: /state/$world}, read: body.state}";

pub fn with_examples(rig: &Rig) {
    rig.install(format!("{REPOSITORY}/examples"), "code/project/examples");
}

/// The report of `world explore`, which must end with this status.
#[track_caller]
pub fn report(rig: &Rig, arguments: &str, status: i32) -> Value {
    let seen = rig.try_sh(&format!("world explore --json {arguments}"));
    assert_eq!(seen.status, Some(status), "{seen}");
    serde_json::from_str(&seen.stdout).unwrap_or_else(|_| panic!("{seen}"))
}

pub fn headlines(report: &Value) -> Vec<&str> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings.map(|finding| finding["headline"].as_str().unwrap()).collect()
}

/// Writes `program.py`, and `gate.yaml` with this `system:` block.
fn gate(rig: &Rig, system: &str) {
    let scenario = format!(
        "id: gate\nclock: {{horizon: 10s}}\nsystem: {{{system}}}\nroles: [{{id: gate}}]
actors: [{{id: guard, role: gate, rules: [{{id: entry, on: knock, options: [open, closed, unset], harmful: [open]}}]}}]
events:
  - {{id: opening, at: 1s, source: hq, kind: set, payload: {{state: open}}}}
  - {{id: closing, at: 2s, source: hq, kind: set, payload: {{state: closed}}}}
  - {{id: knock, at: 5s, source: door, kind: knock}}
faults: {{kinds: [delay], max_faults: 1}}\n"
    );
    fs::write(rig.project.join("gate.yaml"), scenario).unwrap();
    fs::write(rig.project.join("program.py"), include_str!("program.py")).unwrap();
}

/// The part of a `system:` block that starts `program.py` in the sandbox.
fn started(rig: &Rig, port: &str, flaw: &str) -> String {
    let key = if port == "stdio" { String::new() } else { format!(", port: {port}") };
    format!("start: [python3, program.py, '{port}', {flaw}, {}]{key}", rig.marker())
}

/// Starts `program.py` on the host, and gives its port.
fn on_the_host(rig: &Rig) -> (Running, String) {
    let mut command = rig.command("python3");
    let mut server = Running::spawn(command.args(["-c", include_str!("program.py"), "0", "none"]));
    let port = server.line();
    (server, port)
}

#[test]
fn every_way_of_sending_and_of_reading_finds_the_same_causes() {
    let rig = Rig::for_user();
    let shared = "{ask: {get: /state}, read: body.state}";
    let calls = "{callback: /heard, wait: 50ms, option: open, nothing: closed}";
    for (send, reading, more) in [
        (SEND, ASK, ""),
        ("set: {post: /form/$world, form: {state: $payload.state}}", ASK, ""),
        ("set: {post: /text/$world, text: state is $payload.state}", ASK, ""),
        ("set: {post: /json, json: $payload}", shared, "reset: {post: /reset}"),
        ("set: {post: /json, json: $payload}", shared, ""),
        (&format!("{SEND}, knock: {{get: /state/$world}}"), "{read: body.state}", ""),
        (
            &format!("{SEND}, knock: {{get: /status/$world}}"),
            "{read: status, values: {200: open, 403: closed}}",
            "",
        ),
        (
            &format!("{SEND}, knock: {{post: /job/$world}}"),
            "{poll: {get: /result/$world}, wait: 20s}",
            "",
        ),
        (
            &format!(
                "{SEND}, knock: {{post: /notify/$world, json: {{to: 'http://127.0.0.1:81/heard'}}}}"
            ),
            calls,
            "callback_port: 81",
        ),
    ] {
        let start = started(&rig, "8080", "none");
        gate(&rig, &format!("{start}, send: {{{send}}}, decisions: {{entry: {reading}}}, {more}"));
        let found = report(&rig, "gate.yaml", 1);
        assert_eq!(
            each(&found["findings"], "threshold_ns"),
            ["1000000001", "3000000001"],
            "{send} {reading} {found:#}"
        );
        assert_eq!(found["doubts"], json!([]), "{send} {reading}");
    }
    gate(&rig, &format!("{}, decisions: {{entry: {{}}}}", started(&rig, "stdio", "none")));
    assert_eq!(headlines(&report(&rig, "gate.yaml", 1)), CAUSES);
    assert_eq!((rig.marked_processes(), rig.names().len()), (0, 0));
    assert!(!rig.project.join("requests.log").exists());
}

#[test]
fn a_program_that_crashes_hangs_or_answers_nonsense_is_unknown_and_ended() {
    let rig = Rig::for_user();
    for (flaw, said) in [
        ("crash", "the program exited with status 3"),
        ("hang", "no answer came within 3s"),
        ("nonsense", "its answer `banana` is none of: closed, open, unset"),
        ("flood", "it said more than 1 MiB at once"),
    ] {
        let http = format!("send: {{{SEND}}}, decisions: {{entry: {ASK}}}");
        for (port, rest) in [("8080", &*http), ("stdio", "decisions: {entry: {}}")] {
            gate(&rig, &format!("{}, timeout: 3s, {rest}", started(&rig, port, flaw)));
            let found = report(&rig, "gate.yaml --jobs 1", 2);
            let (doubt, output) = (&found["doubts"][0], &found["system"]["trouble"]["output"]);
            assert!(doubt.as_str().unwrap().contains(said), "{found:#}");
            assert!(output.as_str().unwrap().contains("last words"), "{found:#}");
            assert_eq!(
                (&found["verdict"], &found["invariants"][0]["result"]),
                (&json!("UNKNOWN"), &json!("UNKNOWN"))
            );
            assert_eq!(rig.marked_processes(), 0);
        }
    }
}

#[test]
fn no_command_takes_trouble_for_a_pass() {
    let rig = Rig::for_user();
    with_examples(&rig);
    gate(&rig, &format!("{}, decisions: {{entry: {{}}}}", started(&rig, "stdio", "crash")));
    rig.sh("world genome extract examples/payout/scenario.yaml > late.json
            echo '[{op: drop, target: {event_id: closing}}]' > lost.yaml");
    for command in [
        "explore gate.yaml",
        "explore gate.yaml --strategy random",
        "scenario run gate.yaml --schedule lost.yaml",
        "scenario minimize gate.yaml --schedule lost.yaml",
        "genome extract gate.yaml",
        "genome challenge late.json --immune gate.yaml",
    ] {
        let seen = rig.try_sh(&format!("world {command}"));
        assert!(seen.stderr.contains(r"| last words \x1b[2J"), "{seen}");
        seen.ended(2, "the program exited with status 3");
    }
    rig.try_sh("world explore gate.yaml --model").ended(2, "only its program can decide it");
    rig.try_sh("world scenario margins gate.yaml").ended(2, "only its program can decide it");
    rig.try_sh("world explore gate.yaml --shard 1/2").ended(2, "cannot be split");
}

#[test]
fn a_block_that_does_not_fit_its_program_is_unknown() {
    let rig = Rig::for_user();
    let start = started(&rig, "8080", "none");
    let asking = |send: &str| format!("{start}, send: {{{send}}}, decisions: {{entry: {ASK}}}");
    let calling = |path: &str, to: &str| {
        format!(
            "{start}, callback_port: 81, \
             send: {{{SEND}, knock: {{post: '{path}', json: {{to: 'http://127.0.0.1:81/{to}'}}}}}}, \
             decisions: {{entry: {{callback: /heard, wait: 50ms, option: open, nothing: closed}}}}"
        )
    };
    for (system, said) in [
        (asking("set: {post: /404/$world}"), "with no fault, POST /404/w"),
        (asking("set: {post: /500/$world}"), "was answered with 500 `\"as asked\"`"),
        (asking("set: {post: /307/$world}"), "was answered with 307"),
        (asking(SEND).replace("body.state", "body.result"), "its answer has no `body.result`"),
        (asking(SEND).replace("python3", "no-such-program"), "the program was not found"),
        (
            asking(SEND).replace("port: 8080", "port: 9, start_timeout: 200ms"),
            "not ready within 200ms",
        ),
        (calling("/notify/$world", "elsewhere"), "silent on entry in every world"),
        (calling("/notify//$world", "heard"), "does not say which `$world`"),
    ] {
        gate(&rig, &system);
        let found = report(&rig, "gate.yaml", 2);
        assert!(found["doubts"][0].as_str().unwrap().contains(said), "{found:#}");
    }
    assert_eq!(rig.marked_processes(), 0);
}

#[test]
fn state_that_outlives_a_reset_is_noticed() {
    let rig = Rig::for_user();
    let script = r#"n=0; while read -r line; do n=$((n + 1)); [ $n -lt 8 ] && echo '"closed"' || echo '"unset"'; done"#;
    gate(&rig, &format!("start: {}, decisions: {{entry: {{}}}}", json!(script)));
    let found = report(&rig, "gate.yaml", 2);
    assert!(
        found["doubts"][0].as_str().unwrap().contains("keeps state between worlds"),
        "{found:#}"
    );
}

#[test]
fn one_named_request_is_delayed_dropped_duplicated_or_reordered_from_a_file() {
    let rig = Rig::for_user();
    let (_server, port) = on_the_host(&rig);
    gate(
        &rig,
        &format!(
            "url: 'http://127.0.0.1:{port}', headers: {{X-Now: $now_ms}}, reset: {{post: /reset}}, \
             send: {{set: {{post: /text, text: $payload.state}}}}, \
             decisions: {{entry: {{ask: {{get: /state}}, read: body.state}}}}"
        ),
    );
    rig.try_sh("world explore gate.yaml").ended(2, &format!("allow it with --allow-port {port}"));
    rig.try_sh("world scenario run gate.yaml --allow-port 1").ended(2, "outside the sandbox");
    assert!(!rig.project.join("requests.log").exists());
    let (open, closed, ask) =
        ("POST /text 1000 open", "POST /text 2000 closed", "GET /state 5000 ");
    for (fault, status, requests) in [
        (
            "op: delay, target: {event_id: closing}, params: {by: 4s}",
            1,
            &[open, ask, "POST /text 6000 closed"][..],
        ),
        ("op: drop, target: {event_id: closing}", 1, &[open, ask]),
        ("op: duplicate, target: {event_id: closing}", 0, &[open, closed, closed, ask]),
        ("op: reorder, target: {event_id: opening}", 1, &[closed, "POST /text 2000 open", ask]),
    ] {
        let line = format!(
            "rm -f requests.log; echo '[{{{fault}}}]' > fault.yaml
             world scenario run gate.yaml --allow-port {port} --schedule fault.yaml"
        );
        rig.try_sh(&line).ended(status, "decision.consistent_with_truth");
        // The on-time run follows, since it is the oracle.
        let reset = ["POST /reset 0 "];
        let expected = [&reset, requests, &reset, &[open, closed, ask]].concat();
        assert_eq!(Vec::from_iter(rig.read("requests.log").lines()), expected);
    }
}

#[test]
fn a_recording_gives_the_same_report_without_the_program() {
    let rig = Rig::for_user();
    gate(
        &rig,
        &format!(
            "{}, send: {{{SEND}}}, decisions: {{entry: {ASK}}}",
            started(&rig, "8080", "none")
        ),
    );
    let mut live = report(&rig, "gate.yaml", 1);
    let recording = live.as_object_mut().unwrap().remove("recording").unwrap();
    let path = recording["path"].as_str().unwrap();
    let sum = rig.sh(&format!("rm program.py; cp {path} kept.jsonl; sha256sum < {path}"));
    assert_eq!(recording["digest"], format!("sha256:{}", &sum[..64]));
    live["system"]["is_recording"] = true.into();
    assert_eq!(report(&rig, "gate.yaml --replay kept.jsonl", 1), live);
    for (line, said) in [
        ("world explore gate.yaml --replay kept.jsonl --faults drop", "does not hold that world"),
        ("head -c -9 kept.jsonl > cut; world explore gate.yaml --replay cut", "is damaged"),
        (
            "sed s/open/ajar/g kept.jsonl > odd; world explore gate.yaml --replay odd",
            "`ajar` is none of",
        ),
        ("world explore gate.yaml --replay gate.yaml", "it is not a recording"),
        (
            "sed -i s/5s/6s/ gate.yaml; world explore gate.yaml --replay kept.jsonl",
            "another version",
        ),
    ] {
        rig.try_sh(line).ended(2, said);
    }
}

as_each_user! {
    fn a_scenario_reaches_nothing_beyond_the_sandbox(rig) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        rig.sh("echo CANARY > ~/secret; echo TOKEN=CANARY > .env; echo visible > public");
        rig.export("API_TOKEN", "CANARY");
        let script = format!(
            "cat public ~/secret .env; env | grep TOKEN; touch made ~/made; curl -s 127.0.0.1:{port}; sleep 0.2"
        );
        gate(rig, &format!("start: '{script}', port: {port}, send: {{{SEND}}}, decisions: {{entry: {ASK}}}"));
        let found = report(rig, "gate.yaml", 2);
        assert!(found["system"]["trouble"]["output"].as_str().unwrap().contains("visible"), "{found:#}");
        assert!(!found.to_string().contains("CANARY"), "{found:#}");
        assert!(!rig.project.join("made").exists() && !rig.home.join("made").exists());
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn the_program_ends_when_world_is_killed() {
    let rig = Rig::for_user();
    gate(
        &rig,
        &format!("{}, timeout: 5m, decisions: {{entry: {{}}}}", started(&rig, "stdio", "hang")),
    );
    let world = Running::spawn(rig.command("world").args(["explore", "gate.yaml"]));
    eventually(|| rig.marked_processes() == 1);
    world.signal(Signal::KILL);
    eventually(|| rig.marked_processes() == 0);
}

#[test]
fn mistakes_in_the_block_are_shown_in_place() {
    let rig = Rig::for_user();
    let asks = format!("send: {{{SEND}}}, decisions: {{entry: {ASK}}}");
    let blocks = [
        format!("url: 'http://example.test:80', {asks}"),
        format!("url: 'http://127.0.0.1:1@example.test:80', {asks}"),
        format!("url: 'http://localhost:80', {}", asks.replace("/$world", "")),
        format!("start: p, url: 'http://localhost:80', {asks}"),
        format!("start: p, port: 80, {}", asks.replace("set:", "sett:").replace("entry", "entri")),
        format!("start: p, port: 80, {}", asks.replace("$payload", "$payload.stat")),
        format!(
            "start: p, port: 80, {}",
            asks.replace("/json/$world", "'http://example.test/$wrold'")
        ),
        format!(
            "start: p, port: 80, {}",
            asks.replace("/json", "json").replace("body.state", "state")
        ),
        format!("start: p, port: 80, reset: {{post: /$id}}, timeout: 1h, trials: 99, {asks}"),
        format!("start: p, port: 80, headers: {{Content-Length: 1}}, {asks}"),
        "start: p, port: 80, decisions: {entry: {}}".into(),
        "start: p, port: 80, decisions: {entry: {callback: /a, option: open}}".into(),
        "start: p, decisions: {entry: {values: {1: ajar}, wait: 1s}}".into(),
    ];
    let mistakes = blocks.map(|block| {
        gate(&rig, &block);
        let seen = rig.try_sh("world scenario validate gate.yaml --json");
        let found: Value = serde_json::from_str(&seen.stdout).unwrap();
        assert_eq!(seen.status, Some(1), "{block}");
        let line = |it: &Value| {
            format!("{}: {}\n", it["path"].as_str().unwrap(), it["message"].as_str().unwrap())
        };
        found["diagnostics"].as_array().unwrap().iter().map(line).collect::<String>()
    });
    assert_snapshot!(mistakes.join("\n"));
}

#[test]
fn a_copy_that_outlasts_a_cache_is_found_however_long_delays_may_be() {
    let rig = Rig::for_user();
    let program = "import json, sys
for message in map(json.loads, sys.stdin):
    if message['type'] == 'reset':
        seen, charges = {}, 0
    elif message['type'] == 'event':
        now = int(message['now_ns'])
        charges += now - seen.get(message['id'], -1e18) > 30e9
        seen[message['id']] = now
    print(json.dumps('twice' if charges > 1 else 'once'), flush=True)";
    let scenario = "id: billing\nclock: {horizon: 1h}\nroles: [{id: billing}]
system: {start: [python3, program.py], decisions: {charged: {}}}
actors: [{id: auditor, role: billing, rules: [{id: charged, at: 5m, options: [once, twice]}]}]
events: [{id: order, at: 1m, source: shop, kind: order}]\nfaults: {kinds: [duplicate]}";
    fs::write(rig.project.join("program.py"), program).unwrap();
    fs::write(rig.project.join("billing.yaml"), scenario).unwrap();
    for flags in ["--max-delay 1m", "--max-delay 10m", ""] {
        let found = report(&rig, &format!("billing.yaml {flags}"), 1);
        assert!(headlines(&found)[0].contains("twice instead of once"), "{found}");
    }
    report(&rig, "billing.yaml --max-delay 30s", 0);
}

/// It answers each request by a callback and on a poll, after `LAG` seconds. With `BUG`, a repeated request clears the hold.
const PAYER: &str = "import json, os, threading, time, urllib.request
from http.server import *
holds, seen, answers = set(), set(), {}
def decide(world, id, held):
    time.sleep(float(os.environ['LAG']))
    answer = answers[world, id] = 'block' if held else 'pay'
    threading.Timer(0.5, answers.update, [{(world, id): 'block'}]).start()
    urllib.request.urlopen('http://127.0.0.1:8001/done', json.dumps({'world': world, 'answer': answer}).encode())
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        _, world, kind, id = self.path.split('/')
        if kind == 'hold':
            holds.add(world)
        elif kind == 'request':
            threading.Thread(target=decide, args=(world, id, world in holds)).start()
            if (world, id) in seen and os.environ['BUG']:
                holds.discard(world)
            seen.add((world, id))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({'answer': answers.get((world, id), 'soon')}).encode())
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(('127.0.0.1', 8000), Handler).serve_forever()";

#[test]
fn each_decision_gets_its_own_answer() {
    let rig = Rig::for_user();
    fs::write(rig.project.join("program.py"), PAYER).unwrap();
    let explore = |system: &str, reading: &str, hold: &str, faults: &str, status| {
        let listening = if reading.starts_with("callback") { "callback_port: 8001," } else { "" };
        let scenario = format!(
            "id: payer\nclock: {{horizon: 2s}}\nroles: [{{id: desk}}]\nfaults: {{{faults}}}
system: {{start: [python3, program.py], port: 8000, {listening} {system}, send: {{'*': {{post: /$world/$kind/$id}}}},
  decisions: {{pay: {{{reading}, read: body.answer, wait: 2s}}}}}}
actors: [{{id: payer, role: desk, rules: [{{id: pay, on: \"kind='request', once\", when: exists(kind='hold'), then: block, otherwise: pay}}]}}]
events: [{{id: hold, at: {hold}, source: s, kind: hold}}, {{id: r1, at: 200ms, source: s, kind: request}}, {{id: r2, at: 600ms, source: s, kind: request}}]"
        );
        fs::write(rig.project.join("payer.yaml"), scenario).unwrap();
        report(&rig, "payer.yaml", status)
    };
    let (calls, copies) = ("callback: /done", "kinds: [duplicate], max_faults: 1, max_delay: 10ms");
    // The callback for a copy of the first request is not the second's.
    let found = explore("env: {LAG: 0.02, BUG: x}", calls, "0s", copies, 1);
    assert_eq!(
        headlines(&found),
        ["payer chooses pay instead of block on r2 if r1 reaches desk twice"]
    );
    explore("env: {LAG: 0.02, BUG: ''}", calls, "0s", copies, 0);
    // Both decisions are waiting when the first callback comes.
    explore(
        "env: {LAG: 0.7, BUG: ''}, time: real, resolution: 90ms",
        calls,
        "400ms",
        "max_faults: 0",
        0,
    );
    let unsure = explore(
        "env: {LAG: 0.7, BUG: ''}, time: real, resolution: 90ms, trials: 1",
        calls,
        "400ms",
        copies,
        2,
    );
    assert!(unsure["doubts"][0].as_str().unwrap().contains("add `$id` to its `match`"), "{unsure}");
    // An answer stands, though it is the one that silence would give, and though it changes later.
    let polls = "poll: {post: /$world/poll/$id}, pending: [soon], nothing: pay";
    explore("env: {LAG: 0.05, BUG: ''}", polls, "400ms", "max_faults: 0", 0);
}
