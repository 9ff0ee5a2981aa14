//! An agent's side of `world mcp`: bare JSON-RPC, or the same requests through an official client.

use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

use crate::{
    rig::{Rig, Running, tool},
    support::Seen,
};

pub const MODERN: &str = "2026-07-28";
pub const REVISIONS: [&str; 5] = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", MODERN];

pub struct Agent {
    pub process: Running,
    sent: u64,
}

#[derive(Clone, Copy)]
pub enum Client {
    Python,
    TypeScript,
}

/// Makes a test of each function for each official client. They run as whoever runs the tests.
macro_rules! with_each_client {
    ($(fn $name:ident($rig:ident, $connect:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn check(client: crate::client::Client, revision: &str) {
                let $rig = &Rig::for_self();
                if client.is_installed() {
                    let $connect = |flags: &[&str]| client.connect($rig, revision, flags);
                    $body
                }
            }

            #[test]
            fn python() {
                check(crate::client::Client::Python, crate::client::MODERN);
            }

            #[test]
            fn typescript() {
                check(crate::client::Client::TypeScript, "2025-11-25");
            }
        }
    )*};
}

impl Client {
    pub fn is_installed(self) -> bool {
        tool("bin/mcp").is_some()
            && tool("node/node_modules/@modelcontextprotocol/client").is_some()
    }

    pub fn connect(self, rig: &Rig, revision: &str, flags: &[&str]) -> Agent {
        let (tools, here) = (
            tool("").unwrap().display().to_string(),
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli"),
        );
        let (program, first) = match self {
            Self::Python => (
                format!("{tools}/bin/python"),
                vec!["-B".into(), "-P".into(), format!("{here}/client.py")],
            ),
            Self::TypeScript => (
                format!("{tools}/bin/node"),
                vec![format!("{here}/client.mjs"), format!("{tools}/node")],
            ),
        };
        let mut process = Running::spawn(
            rig.command(&program).args(first).args([revision, "world", "mcp"]).args(flags),
        );
        assert_eq!(process.line(), revision);
        Agent { process, sent: 0 }
    }
}

impl Agent {
    /// With no handshake yet.
    pub fn spawn(rig: &Rig, args: &[&str]) -> Self {
        Self { process: Running::spawn(rig.command("world").args(args)), sent: 0 }
    }

    pub fn connect(rig: &Rig, flags: &[&str]) -> Self {
        Self::spawn(rig, &[&["mcp"], flags].concat()).initialized()
    }

    pub fn initialized(mut self) -> Self {
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        assert_eq!(self.request("initialize", hello)["protocolVersion"], "2025-06-18");
        self.notify("notifications/initialized", json!({}));
        self
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.process.say(json!({"jsonrpc": "2.0", "method": method, "params": params}));
    }

    /// Returns the request's id, without waiting for its answer.
    pub fn send(&mut self, method: &str, params: Value) -> u64 {
        self.sent += 1;
        self.process
            .say(json!({"jsonrpc": "2.0", "id": self.sent, "method": method, "params": params}));
        self.sent
    }

    #[track_caller]
    pub fn receive(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            let message: Value = serde_json::from_str(&self.process.line()).unwrap();
            if is_wanted(&message) {
                return message;
            }
        }
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        let answer = self.receive(|message| message["id"] == id);
        answer.get("result").unwrap_or_else(|| panic!("{answer}")).clone()
    }

    pub fn tools(&mut self) -> Vec<String> {
        let listed = self.request("tools/list", json!({}));
        listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().into())
            .collect()
    }

    /// Every call also checks that the text and the structured answer are each complete.
    #[track_caller]
    pub fn call_with(&mut self, params: Value) -> Value {
        let result = self.request("tools/call", params);
        let (text, answer) =
            (result["content"][0]["text"].as_str().unwrap(), result["structuredContent"].clone());
        assert_eq!(serde_json::from_str::<Value>(text).unwrap(), answer);
        assert!(answer.get("refused").is_none() || result["isError"] == true, "{result}");
        answer
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.call_with(json!({"name": tool, "arguments": arguments}))
    }

    #[track_caller]
    pub fn ok(&mut self, tool: &str, arguments: Value) -> Value {
        let answer = self.call(tool, arguments);
        assert_eq!(answer["ok"], true, "{answer}");
        answer
    }

    #[track_caller]
    pub fn refused(&mut self, tool: &str, arguments: Value, saying: &str) -> Value {
        let answer = self.call(tool, arguments);
        assert!(
            answer["refused"].as_str().is_some_and(|why| why.contains(saying)),
            "expected {saying:?}: {answer}"
        );
        answer
    }

    /// Returns the id of the request.
    #[track_caller]
    pub fn held(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.call(tool, arguments);
        assert!(
            answer["status"] == "held"
                && answer["remedy"]
                    .to_string()
                    .contains(&format!("world approve {}", answer["approval"])),
            "{answer}"
        );
        answer["approval"].to_string()
    }

    /// The output of a shell line, which must succeed.
    #[track_caller]
    pub fn sh(&mut self, command: &str) -> String {
        self.ok("exec", json!({"command": command}))["stdout"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn write_file(&mut self, path: &str, content: &str) -> u64 {
        self.ok("write", json!({"path": path, "content": content}))["world"]["entry"]
            .as_u64()
            .unwrap()
    }

    #[track_caller]
    pub fn read(&mut self, path: &str) -> String {
        self.ok("read", json!({"path": path}))["content"].as_str().unwrap().into()
    }

    /// Closes its input, as a client that is done does.
    #[track_caller]
    pub fn end(mut self) {
        drop(self.process.child.stdin.take());
        self.process.finish().succeeded();
    }
}

impl Rig {
    /// Runs `world` with a terminal for its input, as a person would.
    pub fn as_person(&self, args: &[&str]) -> Seen {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        self.command("world")
            .args(args)
            .stdin(pty::ioctl_tiocgptpeer(&master, flags).unwrap())
            .output()
            .unwrap()
            .into()
    }

    pub fn entries(&self, kind: &str) -> Vec<Value> {
        let log = self.world(&["log", "--json"]).succeeded();
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|entry| entry["kind"] == kind)
            .collect()
    }

    /// The log verifies, and every call in it replays.
    #[track_caller]
    pub fn assert_sound(&self) {
        self.sh("world verify; world replay");
    }
}
