//! The few calls of Docker's HTTP API that a driver needs, on a local socket.

use std::{io, path::Path, time::Duration};

use hyper::{Method, StatusCode, body::Bytes};
use serde_json::Value;
use world_core::{Raw, escape};

use crate::net::Exchange;

/// Docker 20.10. An engine that no longer serves it is asked in the oldest version that it does.
const API_VERSION: (u32, u32) = (1, 41);
const PATIENCE: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: usize = 4 << 20;

pub struct Engine<'a> {
    socket: &'a Path,
    prefix: String,
}

impl<'a> Engine<'a> {
    pub fn connect(socket: &'a Path) -> io::Result<Self> {
        let mut engine = Self { socket, prefix: String::new() };
        let about = engine.get("/version")?.unwrap_or_default();
        let version = |key: &str| {
            let (major, minor) = about[key].as_str()?.split_once('.')?;
            major.parse().ok().zip(minor.parse().ok())
        };
        if version("ApiVersion") < Some(API_VERSION) {
            return Err(io::Error::other("it is older than Docker 20.10"));
        }
        let (major, minor) = version("MinAPIVersion").unwrap_or_default().max(API_VERSION);
        engine.prefix = format!("/v{major}.{minor}");
        Ok(engine)
    }

    /// `None` if there is no such thing.
    pub fn get(&self, path: &str) -> io::Result<Option<Value>> {
        match self.call(Method::GET, path, None) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            answer => Ok(Some(serde_json::from_slice(&answer?)?)),
        }
    }

    pub fn call(&self, method: Method, path: &str, body: Option<&Value>) -> io::Result<Bytes> {
        let path = &format!("{}{path}", self.prefix);
        let connect =
            async { Ok(Box::new(tokio::net::UnixStream::connect(self.socket).await?) as _) };
        let answered = Exchange {
            method,
            host: "docker",
            path,
            body,
            bytes_max: ANSWER_BYTES_MAX,
            patience: PATIENCE,
        }
        .over(connect);
        let (status, answer) = answered.map_err(|cause| {
            io::Error::other(format!("no answer at {}: {cause}", Raw::new(self.socket)))
        })?;
        if status.is_success() {
            return Ok(answer);
        }
        let said = serde_json::from_slice::<Value>(&answer).unwrap_or_default();
        let kind = if status == StatusCode::NOT_FOUND {
            io::ErrorKind::NotFound
        } else {
            io::ErrorKind::Other
        };
        Err(io::Error::new(kind, escape::text(said["message"].as_str().unwrap_or(status.as_str()))))
    }
}
