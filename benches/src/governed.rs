//! World's tools over MCP, beside the official filesystem server and a plain shell.

use std::{
    cell::RefCell,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    bench::{Bench, in_turn, median_ms, report},
    contain::BUBBLEWRAP,
};

const OFFICIAL: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../target/tools/node/node_modules/.bin/mcp-server-filesystem"
);
const ENTRIES: usize = 1_000_000;

/// Bare JSON-RPC, so that no client's own time is counted for either server.
struct Client(RefCell<(Child, BufReader<ChildStdout>, u64)>);

impl Client {
    fn start(bench: &Bench, line: &str) -> Self {
        let mut server = bench
            .command(line.split(' '))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(server.stdout.take().unwrap());
        let client = Self(RefCell::new((server, answers, 0)));
        client.request("initialize", json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}));
        client
    }

    fn request(&self, method: &str, params: Value) -> (Duration, Value) {
        let (server, answers, id) = &mut *self.0.borrow_mut();
        *id += 1;
        let (line, mut answer) = (
            format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
            ),
            String::new(),
        );
        let started = Instant::now();
        server.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
        answers.read_line(&mut answer).unwrap();
        (started.elapsed(), serde_json::from_str(&answer).unwrap())
    }

    fn call(&self, tool: &str, arguments: Value) -> Duration {
        let (time, answer) =
            self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        assert!(answer["result"].is_object() && answer["result"]["isError"] != true, "{answer}");
        time
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let server = &mut self.0.get_mut().0;
        drop(server.stdin.take());
        server.wait().unwrap();
    }
}

pub fn mcp() {
    for files in [50, 20_000] {
        let bench = Bench::with_files(files);
        bench.shell("echo v000000001 > found; mkdir small; for n in $(seq 0 2999); do yes \"line of file $n\" | head -c 1024 > small/$n; done");
        let (world, official) = (
            Client::start(&bench, "world mcp -w w"),
            Client::start(&bench, &format!("{OFFICIAL} .")),
        );
        let turn = RefCell::new(0..);
        let path =
            || json!({"path": format!("small/{}", turn.borrow_mut().next().unwrap() / 2 % 3000)});
        let reads: [&dyn Fn() -> Duration; 2] =
            [&|| world.call("read", path()), &|| official.call("read_text_file", path())];
        for work in ["a new", "a known"] {
            let [own, peer] = in_turn(3000, reads);
            report(
                &format!("{files} files: read {work} 1 KiB"),
                own,
                "the official server",
                peer,
                "0.5",
            );
        }
        // Bubblewrap is given a pause before each start, so World is too.
        let exec = || {
            std::thread::sleep(Duration::from_millis(15));
            world.call("exec", json!({"command": "true"}))
        };
        let [own, peer, bare] =
            in_turn(200, [&exec, &|| bench.time(BUBBLEWRAP), &|| bench.time("bash -c true")]);
        println!("{files} files: its shell alone takes {bare:.1} ms");
        report(&format!("{files} files: one more command"), own, "bubblewrap", peer, "0.5");
        let content = || {
            let number = turn.borrow_mut().next().unwrap();
            json!({"path": format!("written-{}", number % 20), "content": format!("{number:15}\n").repeat(64)})
        };
        let [own, peer] = in_turn(
            300,
            [&|| world.call("write", content()), &|| official.call("write_file", content())],
        );
        report(
            &format!("{files} files: write 1 KiB, synced"),
            own,
            "the official server, unsynced",
            peer,
            "",
        );
        let [own, peer] = in_turn(
            9,
            [&|| world.call("search", json!({"pattern": "v000000001"})), &|| {
                bench.time("grep -rnF v000000001 .")
            }],
        );
        report(&format!("{files} files: search"), own, "grep -r", peer, "");
        let calls = median_ms(30, &|| bench.time("world call read -w w --arg path=small/1"));
        println!("{files} files: `world call read` takes {calls:.1} ms");
        world.call("exec", json!({"command": "sed -i 1s/l/L/ small/*"}));
        let write = median_ms(300, &|| world.call("write", content()));
        println!(
            "{files} files, 3,000 changed: write {write:.2} ms, one more command {:.1} ms",
            median_ms(50, &exec)
        );
    }
}

/// Test, search, read, edit and test again, from the server's start to its exit.
pub fn task() {
    let bench = Bench::with_real_project("python");
    let (file, right, wrong) =
        ("more_itertools/recipes.py", "islice(iterable, n))", "islice(iterable, n + 1))");
    let spoil = format!("sed -i 's/return list({right}/return list({wrong}/' {file}");
    bench.shell(&format!("{spoil}; git init -q; git add -A"));
    for (work, test, rounds) in [
        ("one test file", "python3 -B -m unittest tests.test_recipes", 15),
        ("the whole suite", "python3 -B -m unittest", 5),
    ] {
        let through_tools = || {
            let started = Instant::now();
            let agent = Client::start(&bench, "world mcp");
            agent.call("exec", json!({"command": test}));
            agent.call("search", json!({"pattern": "def take("}));
            agent.call("read", json!({"path": file}));
            agent.call("edit", json!({"path": file, "old_text": format!("return list({wrong}"), "new_text": format!("return list({right}")}));
            assert_eq!(
                agent
                    .request("tools/call", json!({"name": "exec", "arguments": {"command": test}}))
                    .1["result"]["structuredContent"]["ok"],
                true
            );
            agent.call("diff", json!({}));
            drop(agent);
            let time = started.elapsed();
            bench.shell("world discard");
            time
        };
        let in_a_shell = || {
            let started = Instant::now();
            bench.shell(&format!("! {test}; grep -rn 'def take(' .; cat {file}; sed -i 's/return list({wrong}/return list({right}/' {file}; {test}; git diff"));
            let time = started.elapsed();
            bench.shell(&spoil);
            time
        };
        let [own, peer] = in_turn(rounds, [&through_tools, &in_a_shell]);
        report(
            &format!("fixing a failing test, running {work}"),
            own,
            "a plain shell",
            peer,
            "1.1",
        );
    }
}

/// A log of real calls in the workspace `w`: reads, and after each thousand an edit of `notes`.
fn with_log(entries: usize) -> Bench {
    let bench = Bench::with_files(1000);
    bench.shell("echo end > notes");
    let agent = Client::start(&bench, "world mcp -w w");
    for call in 0..entries {
        match call % 1000 {
                0 => agent.call("edit", json!({"path": "notes", "old_text": "end", "new_text": format!("line {call}\nend")})),
                file => agent.call("read", json!({"path": format!("d{}/d{}/f{file}.c", file / 500, file / 25 % 20), "limit": 5})),
            };
    }
    drop(agent);
    bench
}

pub fn history() {
    let [short, long] = [100, ENTRIES].map(|entries| {
        let bench = with_log(entries);
        bench.shell("world apply");
        bench
    });
    for (line, which) in [(1000, "latest"), (1, "earliest")] {
        let ms = median_ms(21, &|| long.time(&format!("world why notes:{line}")));
        println!(
            "`why` for the {which} of 1,000 edits in {ENTRIES} entries: {ms:.1} ms (target 20)"
        );
    }
    for line in ["world run -- true", "world call read --arg path=notes"] {
        let [own, peer] = in_turn(100, [&|| long.time(line), &|| short.time(line)]);
        report(&format!("`{line}` on {ENTRIES} entries"), own, "on 100", peer, "1");
    }
    println!(
        "replay: {:.0} calls a second",
        ENTRIES as f64 / long.time("world replay w").as_secs_f64()
    );
    long.shell("world undo");
    crate::web::pages(long);
}
