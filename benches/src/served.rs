//! A hundred clients of `world serve`, each with a token and a connection of its own.

use std::{
    cell::RefCell,
    collections::HashSet,
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::bench::{Bench, in_turn};

const CLIENTS: usize = 100;
const WORKSPACES: usize = 20;
/// Between one client's requests.
const PACE: Duration = Duration::from_millis(200);

struct Served {
    bench: Bench,
    server: Child,
    clients: Vec<Client>,
}

struct Client {
    number: usize,
    token: String,
    connection: BufReader<TcpStream>,
    calls: usize,
    /// The entries of the writes that were acknowledged.
    written: Vec<u64>,
}

type Work = fn(&mut Client) -> io::Result<()>;

pub fn clients() {
    let mut served = Served::start();
    let works: [(&str, Work, f64); 4] = [
        ("the log's head", Client::head, 5.0),
        ("a workspace's state", Client::workspace, 5.0),
        ("the `read` tool", Client::read, 5.0),
        ("the `write` tool, synced", Client::write, 25.0),
    ];
    for (name, work, target) in works {
        // An idle token's sandbox has been given up by now.
        served.clients.iter_mut().for_each(|client| client.read().unwrap());
        for pace in [Duration::from_secs(1), 2 * PACE, PACE, Duration::ZERO] {
            let span = Duration::from_secs(10);
            let times = load(&mut served.clients, pace, span, work);
            println!(
                "{name}, {:.0} a second{}: p50 {:.2} ms, p95 {:.2} ms (target {target})",
                times.len() as f64 / span.as_secs_f64(),
                if pace.is_zero() { " with no pause" } else { "" },
                percentile(&times, 50),
                percentile(&times, 95)
            );
        }
    }
}

/// One client reads and writes through each door, on a connection that stays open.
pub fn doors() {
    let mut served = Served::start();
    let (bench, client) = (&served.bench, RefCell::new(served.clients.remove(0)));
    let address = client.borrow().connection.get_ref().peer_addr().unwrap();
    for (bytes, rounds) in [(1 << 10, 300), (1 << 20, 20), (10 << 20, 5)] {
        for tool in ["write", "read"] {
            let args = || {
                let content = format!("{:63}\n", client.borrow().calls).repeat(bytes / 64);
                match tool {
                    "write" => json!({"path": "file", "content": content}),
                    _ => json!({"path": "file"}),
                }
            };
            let post = |path: &str, body: Value| {
                let (body, since) = (body.to_string(), Instant::now());
                let answer = client.borrow_mut().request(&format!("POST {path}"), &body).unwrap();
                let time = since.elapsed();
                assert!(String::from_utf8(answer).unwrap().contains(r#""ok":true"#));
                time
            };
            let rpc = |path, method, params: Value| {
                post(path, json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            };
            let a2a = || {
                let (id, parts) =
                    (client.borrow().calls.to_string(), json!([{"kind": "data", "data": args()}]));
                let message = json!({"kind": "message", "role": "user", "messageId": id, "parts": parts, "metadata": {"skill_id": tool}});
                rpc("/a2a", "message/send", json!({"message": message}))
            };
            let grpc = || {
                client.borrow_mut().calls += 1;
                by_curl(address, &client.borrow().token, tool, &args().to_string())
            };
            let command = || {
                client.borrow_mut().calls += 1;
                let line = format!("world --server http://{address} call {tool} --args -");
                let (mut command, input) = (bench.command(line.split(' ')), args().to_string());
                command.env("WORLD_TOKEN", &client.borrow().token);
                let since = Instant::now();
                fed(&mut command, input.as_bytes());
                since.elapsed()
            };
            let [rest, mcp, a2a, grpc, command] = in_turn(
                rounds,
                [
                    &|| post("/v1/calls", json!({"tool": tool, "args": args()})),
                    &|| rpc("/mcp", "tools/call", json!({"name": tool, "arguments": args()})),
                    &a2a,
                    &grpc,
                    &command,
                ],
            );
            println!(
                "{tool} {bytes} bytes: REST {rest:.2} ms, MCP {mcp:.2}, A2A {a2a:.2}, gRPC {grpc:.2}, --server {command:.2}"
            );
        }
    }
}

/// gRPC's `Call`, by curl's own clock, which includes making the connection.
fn by_curl(address: SocketAddr, token: &str, tool: &str, args: &str) -> Duration {
    let mut message = Vec::new();
    for (field, text) in [(2, tool), (3, args)] {
        prost::encoding::string::encode(field, &text.into(), &mut message);
    }
    let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
    let mut curl = Command::new("curl");
    curl.args(["-s", "--noproxy", "*", "--http2-prior-knowledge", "--data-binary", "@-"])
        .args(["-H", "Content-Type: application/grpc", "--oauth2-bearer", token])
        .args(["-w", "\n%{time_total}", &format!("http://{address}/world.v1.World/Call")]);
    let printed = fed(&mut curl, &framed);
    assert!(printed.contains(r#""ok":true"#));
    Duration::from_secs_f64(printed.lines().next_back().unwrap().parse().unwrap())
}

fn fed(command: &mut Command, input: &[u8]) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8_lossy(&output.stdout).into()
}

/// Five minutes of all four in turn, and then a kill in the middle of writes.
pub fn soak() {
    let mut served = Served::start();
    let mixed: Work = |client| {
        [Client::head, Client::read, Client::workspace, Client::write][client.calls % 4](client)
    };
    for minute in 1..=5 {
        let times = load(&mut served.clients, PACE, Duration::from_secs(60), mixed);
        let status = fs::read_to_string(format!("/proc/{}/status", served.server.id())).unwrap();
        let memory = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
        println!(
            "minute {minute}: {} calls, p95 {:.2} ms, {memory}",
            times.len(),
            percentile(&times, 95)
        );
    }
    let Served { bench, server, clients } = &mut served;
    thread::scope(|scope| {
        for client in clients.iter_mut() {
            scope.spawn(|| while client.write().is_ok() {});
        }
        thread::sleep(Duration::from_secs(2));
        server.kill().and_then(|()| server.wait()).unwrap();
    });
    bench.shell("world verify");
    let log = bench
        .command(["world", "log", "--json"].into_iter())
        .stdout(Stdio::piped())
        .output()
        .unwrap();
    let entries =
        serde_json::Deserializer::from_slice(&log.stdout).into_iter::<Value>().map(Result::unwrap);
    let kept: HashSet<_> = entries
        .filter(|entry| {
            entry["kind"] == "call.finished" && entry["data"]["effects"][0]["status"] == "ok"
        })
        .filter_map(|entry| {
            Some((entry["index"].as_u64()?, entry["data"]["agent"].as_str()?.to_owned()))
        })
        .collect();
    let acknowledged: Vec<_> = clients
        .iter()
        .flat_map(|client| {
            client.written.iter().map(|&entry| (entry, format!("client-{}", client.number)))
        })
        .collect();
    let lost = acknowledged.iter().filter(|write| !kept.contains(write)).count();
    println!("killed under load: {lost} of {} acknowledged writes are lost", acknowledged.len());
}

impl Served {
    fn start() -> Self {
        let bench = Bench::with_files(1000);
        let tokens: Vec<_> = (0..CLIENTS).map(|number| mint(&bench, number)).collect();
        let line = "world serve --listen 127.0.0.1:0 --rate 100000";
        let mut server = bench.command(line.split(' ')).stdout(Stdio::piped()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        let connect = |(number, token)| {
            let connection = TcpStream::connect(url.trim().trim_start_matches("http://")).unwrap();
            connection.set_nodelay(true).unwrap();
            let mut client = Client {
                number,
                token,
                connection: BufReader::new(connection),
                calls: 0,
                written: Vec::new(),
            };
            client.read().unwrap();
            client
        };
        Self { clients: tokens.into_iter().enumerate().map(connect).collect(), bench, server }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.server.kill().and_then(|()| self.server.wait()).unwrap();
    }
}

impl Client {
    fn head(&mut self) -> io::Result<()> {
        self.request("GET /v1/head", "").map(drop)
    }

    fn workspace(&mut self) -> io::Result<()> {
        self.request(&format!("GET /v1/workspaces/w{}", self.number % WORKSPACES), "").map(drop)
    }

    fn read(&mut self) -> io::Result<()> {
        let file = (self.number * 10 + self.calls) % 1000;
        let path = format!("d{}/d{}/f{file}.c", file / 500, file / 25 % 20);
        self.request("POST /v1/calls", &json!({"tool": "read", "args": {"path": path}}).to_string())
            .map(drop)
    }

    fn write(&mut self) -> io::Result<()> {
        let args = json!({"path": format!("notes-{}", self.number), "content": format!("{:15}\n", self.calls).repeat(64)});
        let answer =
            self.request("POST /v1/calls", &json!({"tool": "write", "args": args}).to_string())?;
        self.written
            .push(serde_json::from_slice::<Value>(&answer)?["world"]["entry"].as_u64().unwrap());
        Ok(())
    }

    /// Bare HTTP/1.1, since the clients share the machine with the server.
    fn request(&mut self, line: &str, body: &str) -> io::Result<Vec<u8>> {
        self.calls += 1;
        let (token, length) = (&self.token, body.len());
        let request = format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n\
             Accept: application/json, text/event-stream\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        self.connection.get_ref().write_all(request.as_bytes())?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.connection.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length =
            head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut answer = vec![0; length.unwrap()];
        self.connection.read_exact(&mut answer)?;
        assert!(head.starts_with("HTTP/1.1 200"), "{head}{}", String::from_utf8_lossy(&answer));
        Ok(answer)
    }
}

/// With a pace, each request falls due at a random time in its turn, and counts from then even if the last one is late.
fn load(clients: &mut [Client], pace: Duration, span: Duration, work: Work) -> Vec<Duration> {
    let began = Instant::now();
    let mut times: Vec<_> = thread::scope(|scope| {
        let run = |client: &mut Client| {
            let mut times = Vec::new();
            while began.elapsed() < span {
                let random =
                    world_core::Digest::of(format!("{} {}", client.number, client.calls)).0[0];
                let due = began + pace * times.len() as u32 + pace * random.into() / 256;
                let since = match due.checked_duration_since(Instant::now()) {
                    None if !pace.is_zero() => due,
                    early => (thread::sleep(early.unwrap_or_default()), Instant::now()).1,
                };
                work(client).unwrap();
                times.push(since.elapsed());
            }
            times
        };
        let all: Vec<_> =
            clients.iter_mut().map(|client| scope.spawn(move || run(client))).collect();
        all.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    times.sort();
    times
}

fn percentile(sorted: &[Duration], percent: usize) -> f64 {
    sorted[sorted.len() * percent / 100].as_secs_f64() * 1000.0
}

fn mint(bench: &Bench, number: usize) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = pty::openpt(flags).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let line = format!("world token mint -w w{} --holder client-{number}", number % WORKSPACES);
    let mut command = bench.command(line.split(' '));
    command.stdin(pty::ioctl_tiocgptpeer(&terminal, flags).unwrap()).stdout(Stdio::piped());
    String::from_utf8(command.output().unwrap().stdout).unwrap().trim().into()
}
