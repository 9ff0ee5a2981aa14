//! Starts a workspace's sandbox with the right mounts, or joins it.

use std::{
    collections::BTreeSet,
    io::Write,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use world_core::Raw;
use world_sandbox::{Layout, Mount, Prepared, Sandbox, Source, files::Folder};

use super::{
    live::LiveFolders,
    view::{PROGRAMS, View, home_inside, is_system},
};
use crate::{
    Error, Project, Result,
    error::At,
    frozen::Frozen,
    layers::{HOME, Layers},
    lock::Lock,
    nodes::read_start,
    state::Base,
};

/// Lists what the live sandbox was given on request, for those who would join it.
const REQUIRED_FILE: &str = "shown";

impl Project {
    /// The sandbox whose layers these are, if it is live.
    pub(super) fn join(&self, layers: &Layers, view: &View) -> Result<Option<Sandbox>> {
        let Some(sandbox) = Sandbox::join(&layers.folder) else { return Ok(None) };
        let given: BTreeSet<Raw> =
            serde_json::from_slice(&read_start(&layers.folder, REQUIRED_FILE, u64::MAX))
                .unwrap_or_default();
        if view.image.is_none() && given.iter().any(|given| given.is_relative()) {
            return Err(Error::refused(
                "the workspace's live sandbox is a container",
                "Only `world run` with the same --image can join it. Otherwise wait for its end.",
            ));
        }
        match required(view).difference(&given).last() {
            Some(path) => Err(Error::refused(
                format!("the workspace's live sandbox was started without {path}"),
                match path.is_relative() {
                    true => "Give both commands the same --image, --memory and --processes.",
                    false => "Start this command first, and let the other join it.",
                },
            )),
            None => Ok(Some(sandbox)),
        }
    }

    pub(super) fn build(
        &self,
        lock: &Lock,
        prepared: Prepared,
        (base, layers): (&Base, &Layers),
        view: &View,
        live: &LiveFolders,
    ) -> Result<Sandbox> {
        let mut mounts = Mounts { layers, all: Vec::new() };
        self.mount_host(&mut mounts, view).at(&layers.path)?;
        self.mount_project(lock, &mut mounts, base, live)?;
        let (layout, watch) =
            (self.layout_of(mounts), live.watch.as_deref().map(OwnedFd::try_clone).transpose()?);
        let sandbox = match &view.image {
            Some(image) => self.start_container(lock, image, &layout)?,
            None => prepared.closing(watch).build(&layout)?,
        };

        let required = required(view);
        layers.folder.remove(REQUIRED_FILE.as_ref())?;
        if !required.is_empty() {
            layers
                .folder
                .create(REQUIRED_FILE.as_ref(), 0o600)?
                .write_all(&serde_json::to_vec(&required).map_err(std::io::Error::from)?)?;
        }
        Ok(sandbox)
    }

    /// For a target: the host as `view` shows it, and in the project's place only a tree of inputs.
    pub(crate) fn lay_out_apart(
        &self,
        layers: &Layers,
        view: &View,
        inputs: Frozen,
    ) -> Result<Layout> {
        let mut mounts = Mounts { layers, all: Vec::new() };
        self.mount_host(&mut mounts, view).at(&layers.path)?;
        mounts.all.retain(|mount| !mount.at.starts_with(PROGRAMS));
        mounts.overlay(
            &self.location.root,
            Path::new(""),
            0o755,
            inputs.layers,
            Vec::new(),
            false,
        )?;
        Ok(self.layout_of(mounts))
    }

    fn layout_of(&self, Mounts { layers, mut all }: Mounts) -> Layout {
        all.sort_by(|a, b| a.at.cmp(&b.at));
        Layout { state: Raw::new(&self.state_path), own: Raw::new(&layers.path), mounts: all }
    }

    fn mount_host(&self, mounts: &mut Mounts, view: &View) -> Result<()> {
        let (world_home, home) = (&self.location.world_home, home_inside(&self.location));
        mounts.layers.folder.make_folder(HOME.as_ref())?;
        mounts.add(&home, Source::Private(Raw::new(mounts.layers.path.join(HOME))));
        // Where `/home` is a link, PATH and scripts spell HOME through it.
        let spelled = std::env::home_dir()
            .filter(|spelled| *spelled != home && spelled.is_dir() && !is_system(spelled));
        if let Some(spelled) = spelled.filter(|spelled| {
            !spelled.starts_with(&home) && !self.location.root.starts_with(spelled)
        }) {
            mounts.add(&spelled, Source::Link(Raw::new(&home)));
        }
        for (at, shown) in &view.shown {
            let lower: Vec<_> = shown.source.iter().map(Raw::new).collect();
            match shown.writable {
                Some(mode) => mounts.overlay(
                    at,
                    &Layers::overlay_name(at),
                    mode,
                    lower,
                    shown.masked.clone().into_iter().collect(),
                    true,
                )?,
                None => {
                    lower.into_iter().for_each(|source| mounts.add(at, Source::ReadOnly(source)))
                }
            }
        }
        if let Some(program) = self.location.program.as_ref().filter(|program| program.is_file()) {
            mounts.add(&Path::new(PROGRAMS).join("world"), Source::ReadOnly(Raw::new(program)));
        }
        let state = Some(world_home).filter(|path| is_system(path) && !path.starts_with(&home));
        view.covered
            .iter()
            .chain(state)
            .filter(|path| !self.location.root.starts_with(path))
            .for_each(|path| mounts.add(path, Source::Cover));
        Ok(())
    }

    fn mount_project(
        &self,
        lock: &Lock,
        mounts: &mut Mounts,
        base: &Base,
        live: &LiveFolders,
    ) -> Result<()> {
        for area in base.areas() {
            let is_project = area.path == base.project.path;
            // A restored store may serve the project at a new path.
            let (at, name) = if is_project {
                (&*self.location.root, PathBuf::new())
            } else {
                (&*area.path, Layers::overlay_name(&area.path))
            };
            mounts.overlay(
                at,
                &name,
                area.mode,
                self.freeze(lock, area.tree, None)?.layers,
                Vec::new(),
                false,
            )?;
            for path in &area.live {
                if mounts.layers.still_holds(&name, path)? {
                    let on_host = Folder::open(at)
                        .and_then(|host| host.status_at(path))
                        .ok()
                        .flatten()
                        .filter(|status| status.is_folder());
                    let lower = on_host.iter().map(|_| Raw::new(at.join(path))).collect();
                    let masked = if is_project { live.masked_in(path) } else { Vec::new() };
                    let (name, mode) = (
                        Layers::overlay_name(&area.path.join(path)),
                        on_host.map_or(0o755, |status| status.mode),
                    );
                    mounts.overlay(&at.join(path), &name, mode, lower, masked, true)?;
                }
            }
        }
        Ok(())
    }
}

struct Mounts<'a> {
    layers: &'a Layers,
    all: Vec<Mount>,
}

impl Mounts<'_> {
    fn add(&mut self, at: &Path, source: Source) {
        self.all.push(Mount { at: Raw::new(at), source });
    }

    fn overlay(
        &mut self,
        at: &Path,
        name: &Path,
        mode: u16,
        lower: Vec<Raw>,
        masked: Vec<(Raw, Option<Raw>)>,
        removable: bool,
    ) -> Result<()> {
        let layers = Raw::new(self.layers.make_overlay(name, mode).at(&self.layers.path)?);
        self.add(at, Source::Overlay { lower, layers, masked, removable });
        Ok(())
    }
}

fn required(view: &View) -> BTreeSet<Raw> {
    let paths = view.shown.iter().filter(|(_, shown)| shown.required).map(|(at, _)| Raw::new(at));
    // The engine holds a container to one set of limits, so a command that joins it cannot have its own.
    let container = view.image.iter().flat_map(|(image, limits)| {
        let memory =
            limits.memory_bytes.map_or("the default".into(), |bytes| format!("{bytes} bytes of"));
        let processes =
            limits.processes.map_or("the default number of".into(), |count| count.to_string());
        [
            format!("the image {}", image.id),
            format!("a limit of {memory} memory and {processes} processes"),
        ]
    });
    paths.chain(container.map(Raw::new)).collect()
}
