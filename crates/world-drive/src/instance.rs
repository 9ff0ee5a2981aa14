//! One life of a program, and the means to talk to it.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use world_core::locked;
use world_sandbox::Secrets;
use world_sim::program::{Channel, Setup, Trouble};

use crate::{
    Access,
    callbacks::Callbacks,
    duration,
    exchange::{Heard, Sent},
    http::{Client, Failure},
    lines::Lines,
    process::Process,
    render::Bindings,
};

pub struct Instance<'a> {
    pub setup: &'a Setup,
    pub secrets: Secrets,
    pub callbacks: Option<Callbacks>,
    transport: Transport,
    /// `None` if it is not World's to end, or has been ended.
    process: Mutex<Option<Process>>,
}

enum Transport {
    Http(Client),
    Lines(Box<Mutex<Lines>>),
}

impl<'a> Instance<'a> {
    /// Returns once it is ready. `prefix` begins the name of each world.
    pub fn start(setup: &'a Setup, access: &Access, prefix: &str) -> Result<Self, Trouble> {
        let trouble = |what| Trouble { what, output: String::new() };
        let process = (!setup.start.is_empty()).then(|| Process::start(setup, access));
        let process = process.transpose().map_err(trouble)?;
        let (transport, callbacks) = match connect(setup, process.as_ref(), prefix) {
            Ok(connected) => connected,
            Err(error) => return Err(examine(process, error.to_string())),
        };
        let secrets = process.as_ref().map_or_default(|it| it.secrets.clone());
        let instance = Self { setup, secrets, callbacks, transport, process: Mutex::new(process) };
        let (began, patience) = (Instant::now(), duration(setup.start_timeout));
        while let Err(failure) = instance.probe() {
            if locked(&instance.process).as_ref().is_none_or(Process::has_ended) {
                return Err(instance.abandon(format!("it is not ready: {failure}")));
            } else if began.elapsed() > patience {
                let patience = world_core::duration::format(patience);
                return Err(
                    instance.abandon(format!("it was not ready within {patience}: {failure}"))
                );
            }
            thread::sleep(
                (began.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)),
            );
        }
        Ok(instance)
    }

    pub fn exchange(&self, sent: &Sent) -> Result<Heard, String> {
        let patience = duration(self.setup.timeout);
        let heard = match &self.transport {
            Transport::Http(client) => client.exchange(sent, patience),
            Transport::Lines(lines) => locked(lines).exchange(sent, patience),
        };
        heard.map_err(|failure| format!("{sent} failed: {}", with_causes(&failure)))
    }

    /// Whether it is there to speak, so that its silence means something.
    pub fn probe(&self) -> Result<(), String> {
        match (&self.setup.ready, &self.transport) {
            (Some(request), _) => {
                let sent = Bindings { world: "ready", ..Bindings::default() }.request(request)?;
                let heard = self.exchange(&sent)?;
                match heard.status {
                    Some(status @ 300..) if !request.accept.contains(&status) => {
                        Err(format!("{sent} was answered with {heard}"))
                    }
                    _ => Ok(()),
                }
            }
            (None, Transport::Http(client)) => client
                .knock(duration(self.setup.timeout))
                .map_err(|failure| format!("cannot connect to {}: {failure}", client.authority)),
            (None, Transport::Lines(_)) => match locked(&self.process).as_ref() {
                Some(process) if !process.has_ended() => Ok(()),
                _ => Err("it has ended".into()),
            },
        }
    }

    /// Ends the program, and adds what it has to say for itself.
    pub fn abandon(&self, what: String) -> Trouble {
        let what = String::from_utf8_lossy(&self.secrets.redact(what.as_bytes())).into_owned();
        let process = locked(&self.process).take();
        examine(process, what)
    }
}

fn connect(
    setup: &Setup,
    process: Option<&Process>,
    prefix: &str,
) -> io::Result<(Transport, Option<Callbacks>)> {
    let service = process.and_then(Process::service);
    let loopback = service.map(|service| service.loopback.clone());
    let listen = |port| {
        Callbacks::listen(loopback.as_ref(), port, setup.is_isolated.then(|| prefix.into()))
            .map_err(|error| io::Error::other(format!("cannot listen on port {port}: {error}")))
    };
    let callbacks = setup.callback_port.map(listen).transpose()?;
    let (addresses, authority, base) = match &setup.channel {
        Channel::Url { addresses, authority, base } => {
            (addresses.clone(), authority.clone(), base.clone())
        }
        &Channel::Port(port) => {
            let addresses =
                vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
            (addresses, format!("localhost:{port}"), String::new())
        }
        Channel::Stdio => {
            let (process, service) = process.zip(service).ok_or(io::ErrorKind::NotConnected)?;
            let (input, output) = (service.input.try_clone()?, process.output.try_clone()?);
            let lines = Lines::new(input, output, duration(setup.start_timeout))?;
            return Ok((Transport::Lines(Box::new(lines.into())), callbacks));
        }
    };
    let client = Client { loopback, addresses, authority, base, idle: Mutex::default() };
    Ok((Transport::Http(client), callbacks))
}

fn examine(process: Option<Process>, what: String) -> Trouble {
    match process.map_or_default(Process::examine) {
        (Some(end), output) => Trouble { what: format!("{end}; {what}"), output },
        (None, output) => Trouble { what, output },
    }
}

fn with_causes(failure: &Failure) -> String {
    let causes = std::iter::successors(failure.source(), |cause| cause.source());
    causes.fold(failure.to_string(), |text, cause| format!("{text}: {cause}"))
}
