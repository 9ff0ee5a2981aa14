//! A native sandbox in which an ordinary `adb` finds one Android device, and nothing else of the host's.

mod gateway;
mod protocol;
mod request;

use std::{
    io,
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use gateway::Gateway;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Raw, duration, escape};

use super::{Driver, Live, Native, Setting};
use crate::{Programs, Result, Sandbox, Step, error::During, files::Folder, program::Quiet};

const STOP_PATIENCE: Duration = Duration::from_secs(60);
const ROUND: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub serial: String,
    /// Of the host's adb server, on its loopback.
    pub server_port: u16,
    /// The operator's shell lines: before each run, before each but the first, and after each.
    pub start: Option<String>,
    pub reset: Option<String>,
    pub stop: Option<String>,
    pub ready_within: Duration,
    /// Sockets on the device that the target may reach.
    pub forward: Vec<String>,
    /// Ports on the host's loopback that the device may reach.
    pub reverse: Vec<u16>,
}

impl Default for Device {
    fn default() -> Self {
        let (serial, start, reset, stop, forward, reverse) = Default::default();
        let ready_within = Duration::from_secs(300);
        Self {
            serial,
            server_port: gateway::PORT,
            start,
            reset,
            stop,
            ready_within,
            forward,
            reverse,
        }
    }
}

impl Driver for Device {
    fn claim(&self, _: &Setting) -> Result<Option<Value>> {
        Ok((self.stop.is_some() || !self.reverse.is_empty()).then(|| self.serial.clone().into()))
    }

    fn start(&self, setting: &Setting, _: Option<&Value>) -> Result<Live> {
        let started = self.bring_up(setting).during(Step::Device)?;
        let Live { sandbox, .. } = Native.start(setting, None)?;
        let gateway = Folder::open(&setting.layout.own).and_then(|own| {
            let tap = Sandbox::join(&own).ok_or(io::ErrorKind::NotConnected)?;
            Gateway::open(self.clone(), tap, setting.report.clone())
        });
        Ok(Live { sandbox, beside: Box::new((gateway.during(Step::Device)?, started)) })
    }

    fn release(&self, _: &Value, programs: &Programs) -> Result<Option<String>> {
        if !self.reverse.is_empty() {
            // A device that cannot be asked has lost its reverses with its connection.
            let _ = self.select().and_then(|mut server| {
                protocol::ask(&server, b"reverse:killforward-all")?;
                io::copy(&mut server, &mut io::sink())
            });
        }
        let stopped =
            self.stop.as_ref().map(|line| self.run("stop", line, programs, STOP_PATIENCE));
        Ok(stopped.and_then(Result::err).map(|error| error.to_string()))
    }

    fn trouble(&self) -> Option<String> {
        let listed =
            protocol::open(self.server_port, "host:devices").and_then(protocol::read_framed);
        let line = match listed {
            Ok(listed) => self.line_in(&listed),
            Err(error) => return Some(error.to_string()),
        };
        match line.as_deref().and_then(|line| line.split_whitespace().nth(1)) {
            Some("device") => None,
            Some(state) => Some(format!("the device {} is {}", self.serial, escape::line(state))),
            None => Some(format!(
                "the adb server on port {} has no device {}",
                self.server_port, self.serial
            )),
        }
    }
}

impl Device {
    /// Returns the operator's programs, since one of them, or what it left running, is the device.
    fn bring_up(&self, setting: &Setting) -> io::Result<Vec<Quiet>> {
        let start = |line: &String| self.programs(setting.programs).start_quietly(line);
        let mut programs =
            Vec::from_iter(self.await_online(self.start.as_ref().map(start).transpose()?)?);
        if let Some(line) = self.reset.as_ref().filter(|_| setting.is_reused) {
            programs.push(self.run("reset", line, setting.programs, self.ready_within)?);
            self.await_online(None)?;
        }
        Ok(programs)
    }

    fn await_online(&self, starter: Option<Quiet>) -> io::Result<Option<Quiet>> {
        // A device that nobody is starting gets a moment to come back from a restart of its daemon.
        let is_expected = self.start.is_some() || self.reset.is_some();
        let patience =
            if is_expected { self.ready_within } else { self.ready_within.min(20 * ROUND) };
        let started = Instant::now();
        while let Some(trouble) = self.trouble() {
            let status =
                starter.as_ref().map(|starter| starter.program.wait(Duration::ZERO)).transpose()?;
            let failure = match status.flatten() {
                Some(status @ 1..) => format!("its `start` command exited with {status}"),
                _ if started.elapsed() > patience => {
                    format!("after {}, {trouble}", duration::format(patience))
                }
                _ => {
                    thread::sleep(ROUND);
                    continue;
                }
            };
            return Err(match starter {
                Some(starter) => starter.blame(failure),
                None => io::Error::other(failure),
            });
        }
        Ok(starter)
    }

    fn run(
        &self,
        what: &str,
        line: &str,
        programs: &Programs,
        patience: Duration,
    ) -> io::Result<Quiet> {
        let quiet = self.programs(programs).start_quietly(line)?;
        match quiet.program.wait(patience)? {
            Some(0) => Ok(quiet),
            Some(status) => Err(quiet.blame(format!("its `{what}` command exited with {status}"))),
            None => Err(quiet
                .blame(format!("its `{what}` command took over {}", duration::format(patience)))),
        }
    }

    /// With the variables that point the host's adb at this device.
    pub fn programs(&self, programs: &Programs) -> Programs {
        let own = [
            ("ANDROID_SERIAL", self.serial.clone()),
            ("ANDROID_ADB_SERVER_PORT", self.server_port.to_string()),
        ];
        let mut programs = programs.clone();
        programs.env.extend(own.map(|(name, value)| (name.into(), Raw::new(value))));
        programs
    }

    /// A connection to the real server, on which the next request is for this device.
    fn select(&self) -> io::Result<TcpStream> {
        protocol::open(self.server_port, &format!("host:transport:{}", self.serial))
    }

    fn line_in(&self, list: &[u8]) -> Option<String> {
        let is_own = |line: &&str| line.split_whitespace().next() == Some(&self.serial);
        String::from_utf8_lossy(list).lines().find(is_own).map(String::from)
    }
}

pub fn parse_serial(text: &str) -> Result<String, String> {
    let is_plain = (1..=128).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c));
    is_plain.then(|| text.into()).ok_or_else(|| {
        format!("`{}` is not a serial; `adb devices` lists them", escape::line(text))
    })
}

/// A port alone is a TCP port.
pub fn parse_device_socket(text: &str) -> Result<String, String> {
    let text = text.parse::<u16>().map_or_else(|_| text.to_owned(), |port| format!("tcp:{port}"));
    let is_socket = text.split_once(':').is_some_and(|(kind, name)| {
        ["tcp", "localabstract", "localreserved", "localfilesystem", "jdwp"].contains(&kind)
            && !name.is_empty()
            && name.chars().all(|c| c.is_ascii_graphic() && c != ';')
    });
    if is_socket {
        return Ok(text);
    }
    Err(format!(
        "`{}` is not a socket of a device; write a port, or one such as `localabstract:NAME`",
        escape::line(text)
    ))
}
