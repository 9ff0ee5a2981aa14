//! A sandbox in a container of a local Docker engine. World is its init, and so ends it with its caller.

mod engine;
mod plan;

use std::{
    env, fs, io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::{UnixListener, UnixStream},
    },
    time::{Duration, Instant},
};

use engine::Engine;
use hyper::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use world_core::{Digest, Raw, escape};

use super::{Driver, Live, Setting};
use crate::{
    Guards, Limits, Programs, Result, Sandbox, Source, Step,
    error::During,
    files::{Folder, layer},
    inside::RESOLVER_SETTINGS,
    poll,
};

const SOCKET_DEFAULT: &str = "/var/run/docker.sock";
const START_PATIENCE: Duration = Duration::from_secs(30);

/// An image that an engine holds, and what was learned of both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub socket: Raw,
    pub engine_version: String,
    /// As it was asked for.
    pub reference: String,
    pub id: Digest,
    /// The variables that it sets, each as `NAME=VALUE`.
    pub env: Vec<String>,
    limits_swap: bool,
}

impl Image {
    /// Asks the engine at `DOCKER_HOST`. Nothing is pulled.
    pub fn find(reference: &str) -> Result<Self> {
        Self::ask_for(reference).during(Step::Container)
    }

    /// A reference goes into a path of the engine's API, so it may hold nothing else.
    pub fn parse_reference(text: &str) -> Result<String, String> {
        let is_plain = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:@".contains(c))
        };
        text.split('/').all(is_plain).then(|| text.into()).ok_or_else(|| {
            format!(
                "`{}` does not name an image; write `NAME@sha256:…`, or its id",
                escape::line(text)
            )
        })
    }

    fn ask_for(reference: &str) -> io::Result<Self> {
        let refused = |cause: String| Err(io::Error::other(cause));
        Self::parse_reference(reference).map_err(io::Error::other)?;
        let host = env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
        let Some(socket) =
            host.as_deref().map_or(Some(SOCKET_DEFAULT), |host| host.strip_prefix("unix://"))
        else {
            return refused("DOCKER_HOST is not a `unix://` socket, and only a local engine can mount the files".into());
        };
        let socket = std::path::absolute(socket)?;
        let engine = Engine::connect(&socket)?;
        let about = engine.get("/info")?.unwrap_or_default();
        let security = about["SecurityOptions"].to_string();
        if security.contains("name=rootless") || security.contains("name=userns") {
            return refused(
                "it is rootless or remaps users, so a container could not write the layers".into(),
            );
        } else if about["MemoryLimit"] != true || about["PidsLimit"] != true {
            return refused("it cannot limit memory and processes on this host".into());
        }
        let Some(image) = engine.get(&format!("/images/{reference}/json"))? else {
            return refused(format!(
                "it has no image `{reference}`, and World pulls none; `docker pull` it first"
            ));
        };
        let id: Digest =
            image["Id"].as_str().unwrap_or_default().parse().map_err(io::Error::other)?;
        if reference.rsplit('@').next().is_none_or(|pin| pin.parse::<Digest>().is_err()) {
            let pinned = image["RepoDigests"][0].as_str().map_or(id.to_string(), escape::line);
            return refused(format!(
                "`{reference}` is not pinned by a digest, so it can change; it is now `{pinned}`"
            ));
        }
        Ok(Self {
            socket: Raw::new(socket),
            engine_version: about["ServerVersion"].as_str().unwrap_or_default().into(),
            reference: reference.into(),
            id,
            env: serde_json::from_value(image["Config"]["Env"].clone()).unwrap_or_default(),
            limits_swap: about["SwapLimit"] == true,
        })
    }

    /// Creates and starts the container, and returns the connection that its init makes.
    fn launch(&self, setting: &Setting, claim: &Value) -> io::Result<UnixStream> {
        let (engine, name) = (Engine::connect(&self.socket)?, name_in(claim));
        let door = prepare_folder(setting)?;
        engine.call(
            Method::POST,
            &format!("/containers/create?name={name}"),
            Some(&claim["request"]),
        )?;
        let created = inspect(&engine, name)?.unwrap_or_default();
        if let Some(setting) = plan::difference(&claim["request"], &created) {
            return Err(io::Error::other(format!(
                "it did not make the container as asked: {setting} differs"
            )));
        }
        engine.call(Method::POST, &format!("{}/start", path_of(&created)), None)?;
        let started = Instant::now();
        while !poll::readable([door.as_fd()], Some(Duration::from_millis(200)))[0] {
            let state = inspect(&engine, name)?.unwrap_or_default()["State"].take();
            if state["Running"] != true || started.elapsed() > START_PATIENCE {
                let said = engine.call(
                    Method::GET,
                    &format!("{}/logs?stderr=1&tail=1", path_of(&created)),
                    None,
                );
                // Each line of a log comes behind a header of eight bytes.
                let said = escape::text(
                    said.unwrap_or_default().get(8..).unwrap_or_default().trim_ascii(),
                );
                return Err(io::Error::other(format!(
                    "the container's init did not start. {said}"
                )));
            }
        }
        // The socket stays in the container, but once this listener is closed it leads nowhere.
        Ok(door.accept()?.0)
    }

    fn remove(&self, claim: &Value) -> io::Result<Option<String>> {
        let (engine, name) = (Engine::connect(&self.socket)?, name_in(claim));
        let Some(container) = inspect(&engine, name)? else { return Ok(None) };
        if let Some(setting) = plan::difference(&claim["request"], &container) {
            return Ok(Some(format!(
                "the container {name} was left alone: its {setting} is not as planned"
            )));
        }
        let path = path_of(&container);
        if !rustix::process::geteuid().is_root() {
            // An overlay leaves root's files in its work folder, and clears them only when it is next
            // mounted. Asking about a path in a stopped container does that.
            let _ = engine.call(Method::POST, &format!("{path}/kill"), None);
            let _ = engine.call(Method::POST, &format!("{path}/wait"), None);
            let _ = engine.call(Method::HEAD, &format!("{path}/archive?path=/"), None);
        }
        engine.call(Method::DELETE, &format!("{path}?force=true&v=true"), None).map(|_| None)
    }
}

impl Driver for Image {
    fn guards(&self, limits: &Limits, disk: BorrowedFd) -> Result<Guards> {
        Guards::in_container(limits, disk, self.id)
    }

    fn claim(&self, setting: &Setting) -> Result<Option<Value>> {
        let request = plan::request(self, setting).during(Step::Container)?;
        Ok(Some(json!({"name": format!("world-{}", setting.id), "request": request})))
    }

    fn start(&self, setting: &Setting, claim: Option<&Value>) -> Result<Live> {
        let launch = || self.launch(setting, claim.unwrap_or(&Value::Null)).during(Step::Container);
        Ok(Live { sandbox: Sandbox::in_container(setting.layout, launch)?, beside: Box::new(()) })
    }

    fn release(&self, claim: &Value, _: &Programs) -> Result<Option<String>> {
        self.remove(claim).during(Step::Container)
    }
}

fn name_in(claim: &Value) -> &str {
    claim["name"].as_str().unwrap_or_default()
}

fn inspect(engine: &Engine, name: &str) -> io::Result<Option<Value>> {
    engine.get(&format!("/containers/{name}/json"))
}

/// By its id, since its name may pass to another container.
fn path_of(container: &Value) -> String {
    format!("/containers/{}", container["Id"].as_str().unwrap_or_default())
}

/// Makes what the request mounts, and listens for the container's init.
fn prepare_folder(setting: &Setting) -> io::Result<UnixListener> {
    let (own, mounts) = (Folder::open(setting.folder)?, &setting.layout.mounts);
    fs::write(own.path_to(plan::RESOLVER), RESOLVER_SETTINGS)?;
    fs::write(own.path_to(plan::EMPTY), "")?;
    for (number, mount) in mounts.iter().enumerate() {
        if let Source::Overlay { lower, masked, .. } = &mount.source {
            let folder = own.make_folders(number.to_string())?;
            folder.make_folder("work".as_ref())?;
            let below = lower.first().map(Folder::open).transpose()?;
            layer::write_mask(&folder.make_folders("mask")?, masked, below.as_ref())?;
        }
        // A mount point that the engine had to make would belong to root.
        let above = mounts[..number].iter().rfind(|above| mount.at.starts_with(&above.at));
        if let Some((Source::Private(path), Ok(inner))) =
            above.map(|above| (&above.source, mount.at.strip_prefix(&above.at)))
        {
            let is_file = matches!(&mount.source, Source::ReadOnly(path) if !path.is_dir());
            let folder = Folder::open(path)?
                .make_folders(inner.parent().filter(|_| is_file).unwrap_or(inner))?;
            if let Some(name) = inner.file_name().filter(|_| is_file)
                && folder.status(name)?.is_none()
            {
                folder.create(name, 0o600)?;
            }
        }
    }
    UnixListener::bind(own.path_to(plan::CALLER))
}
