//! A `world serve` on loopback, and real clients for it.

use std::{io::Write, path::PathBuf, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    rig::{Rig, Running, conda_tool, tool},
    support::REPOSITORY,
};

pub struct Served<'a> {
    pub url: String,
    pub process: Running,
    rig: &'a Rig,
}

/// The official Python clients, in one process.
pub struct Official(Running);

impl Rig {
    pub fn mint(&self, flags: &[&str]) -> String {
        self.as_person(&[&["token", "mint"], flags].concat()).succeeded().trim().into()
    }

    /// Its log goes to `$TOP/serve.log`.
    pub fn serve(&self, flags: &[&str]) -> Served<'_> {
        self.serve_after(drop, flags)
    }

    /// `prepare` gets the id of the process that is about to become the server.
    pub fn serve_after(&self, prepare: impl FnOnce(u32), flags: &[&str]) -> Served<'_> {
        let listen =
            if flags.contains(&"--listen") { &[][..] } else { &["--listen", "127.0.0.1:0"] };
        let mut process = Running::spawn(
            self.command("sh")
                .args(["-c", "read -r _; exec world serve \"$@\" 2>> $TOP/serve.log", "sh"])
                .args(listen)
                .args(flags),
        );
        prepare(process.child.id());
        process.say("start");
        Served { url: process.line(), process, rig: self }
    }
}

impl Served<'_> {
    /// The status and the body.
    pub fn curl(&self, token: &str, path: &str, flags: &[&str]) -> (u16, String) {
        let mut curl = self.rig.command("curl");
        curl.args(["-s", "-w", "%{http_code}"]).args(flags).arg(format!("{}{path}", self.url));
        curl.args(
            (!token.is_empty())
                .then(|| ["-H".into(), format!("Authorization: Bearer {token}")])
                .into_iter()
                .flatten(),
        );
        let mut body = String::from_utf8_lossy(&curl.output().unwrap().stdout).into_owned();
        (body.split_off(body.len() - 3).parse().unwrap(), body)
    }

    #[track_caller]
    pub fn get(&self, token: &str, path: &str) -> Value {
        let (status, body) = self.curl(token, path, &[]);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn post(&self, token: &str, path: &str, body: Value, headers: &[&str]) -> (u16, Value) {
        let (text, headers) = (body.to_string(), headers.iter().flat_map(|header| ["-H", header]));
        let (status, body) = self.curl(
            token,
            path,
            &["--json", &text].into_iter().chain(headers).collect::<Vec<_>>(),
        );
        (status, serde_json::from_str(&body).unwrap())
    }

    pub fn call(&self, token: &str, tool: &str, args: Value) -> (u16, Value) {
        self.post(token, "/v1/calls", json!({"tool": tool, "args": args}), &[])
    }

    /// Buf's client, which reads its messages from standard input unless one is given.
    pub fn buf(&self, token: &str, method: &str, message: Option<&str>) -> Command {
        let mut command = self.rig.command(buf().unwrap().to_str().unwrap());
        command.args(["curl", "--protocol=grpc", "--http2-prior-knowledge"]);
        command.args(["-H", &format!("authorization: Bearer {token}")]);
        command.args(["-d", message.unwrap_or("@-")]);
        command.arg(format!("{}/world.v1.World/{method}", self.url));
        command
    }

    /// The same through grpcurl, which finds the method by reflection, where there is one.
    pub fn grpc_client(&self, token: &str, method: &str, message: Option<&str>) -> Command {
        let Some(grpcurl) = conda_tool("grpc/bin/grpcurl") else {
            // By reflection, it would report a refused token as a missing service.
            let mut command = self.buf(token, method, message);
            command.arg(format!(
                "--schema={REPOSITORY}/crates/world-server/proto/world/v1/world.proto"
            ));
            return command;
        };
        let mut command = self.rig.command(grpcurl.to_str().unwrap());
        command.args(["-plaintext", "-H", &format!("authorization: Bearer {token}")]);
        command.args(["-d", message.unwrap_or("@")]);
        command.args([self.url.trim_start_matches("http://"), &format!("world.v1.World/{method}")]);
        command
    }

    /// The messages that came back, or what the client said.
    pub fn grpc(
        &self,
        token: &str,
        method: &str,
        messages: &[Value],
    ) -> Result<Vec<Value>, String> {
        let mut client = Running::spawn(&mut self.grpc_client(token, method, None));
        let text: String = messages.iter().map(Value::to_string).collect();
        let _ = client.child.stdin.take().unwrap().write_all(text.as_bytes());
        let seen = client.finish();
        if seen.status == Some(0) {
            Ok(serde_json::Deserializer::from_str(&seen.stdout)
                .into_iter()
                .map(Result::unwrap)
                .collect())
        } else {
            // Buf spells the codes in snake case.
            let codes = [
                ("not_found", "NotFound"),
                ("unauthenticated", "Unauthenticated"),
                ("failed_precondition", "FailedPrecondition"),
            ];
            Err(codes.iter().fold(seen.stderr, |told, (snake, code)| told.replace(snake, code)))
        }
    }

    pub fn official(&self) -> Official {
        let python = tool("").unwrap().join("bin/python");
        Official(Running::spawn(self.rig.command(python.to_str().unwrap()).args([
            "-P",
            "-c",
            include_str!("doors.py"),
            &self.url,
        ])))
    }

    #[track_caller]
    pub fn stop(mut self) {
        self.process.signal(Signal::TERM);
        self.process.finish().succeeded();
    }
}

impl Official {
    pub fn ask(&mut self, door: &str, token: &str, mut request: Value) -> Value {
        (request["door"], request["token"]) = (door.into(), token.into());
        self.0.say(request);
        serde_json::from_str(&self.0.line()).unwrap()
    }
}

/// The program itself, since npm's wrapper would outlive a kill.
fn buf() -> Option<PathBuf> {
    let arch = if cfg!(target_arch = "x86_64") { "x64" } else { "aarch64" };
    tool(&format!("node/node_modules/@bufbuild/buf-linux-{arch}/bin/buf"))
}

pub fn has_clients() -> bool {
    buf().is_some() && ["bin/schemathesis", "bin/mcp"].into_iter().all(|path| tool(path).is_some())
}
