//! Starts `server.py` with an authority of its own, which the rig's user trusts.

use std::fs;

use serde_json::Value;

use crate::rig::{Rig, Running};

const NAMES: &str = "DNS:localhost,IP:127.0.0.1,DNS:*.example.test,DNS:api.anthropic.com,DNS:platform.claude.com,DNS:api.openai.com,DNS:auth.openai.com,DNS:chatgpt.com";

pub struct Server<'a> {
    pub port: String,
    rig: &'a Rig,
    _process: Running,
}

impl<'a> Server<'a> {
    pub fn start(rig: &'a Rig) -> Self {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        rig.sh(&format!(
            "mkdir -p $TOP/server/www; printf %s $PWD > $TOP/server/project; cd $TOP/server; echo hello > www/hello; : >> requests.jsonl
             test -f ca.pem || openssl req -x509 {key} -keyout ca.key -out ca.pem -subj /CN=test-authority -addext keyUsage=keyCertSign
             openssl req -x509 {key} -keyout server.key -out server.pem -subj /CN=test-server -CA ca.pem -CAkey ca.key \
                 -addext basicConstraints=CA:FALSE -addext 'subjectAltName={NAMES}'"
        ));
        let mut process = Running::spawn(
            rig.command("python3")
                .args(["-c", include_str!("server.py")])
                .current_dir(rig.top.join("server")),
        );
        rig.export("SSL_CERT_FILE", rig.top.join("server/ca.pem").display());
        Self { port: process.line(), rig, _process: process }
    }

    /// As the user's own proxy, it receives every name, so none is ever resolved.
    pub fn start_as_upstream(rig: &'a Rig) -> Self {
        let server = Self::start(rig);
        for name in ["HTTPS_PROXY", "HTTP_PROXY"] {
            rig.export(name, format!("http://me:CANARY-proxy@127.0.0.1:{}", server.port));
        }
        server
    }

    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.rig.top.join("server/requests.jsonl")).unwrap();
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().iter().map(|request| request["line"].as_str().unwrap().into()).collect()
    }

    /// One header of each request whose first line holds this text.
    pub fn headers(&self, line: &str, name: &str) -> Vec<String> {
        let matching = self
            .requests()
            .into_iter()
            .filter(|request| request["line"].as_str().unwrap().contains(line));
        matching
            .map(|request| request["headers"][name].as_str().unwrap_or_default().into())
            .collect()
    }
}
