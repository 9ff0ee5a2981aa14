//! What a workspace's sandbox sees of the host.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use world_core::Raw;
use world_sandbox::{Layout, Mount, SYSTEM_FOLDERS, Source, files::Folder};

use super::live::LiveFolders;
use crate::{
    Location, Project, Result,
    error::At,
    git::{self, config::without_credentials},
    layers::{HOME, Layers},
    project::Lock,
    state::Base,
};

/// The user's own git settings stand in for the system's, so that the private HOME starts empty.
pub const GIT_CONFIG: &str = "/run/world/gitconfig";
const GIT_EXCLUDES: &str = "/run/world/gitignore";

impl Project {
    pub(super) fn layout(
        &self,
        lock: &Lock,
        base: &Base,
        layers: &Layers,
        live: &LiveFolders,
    ) -> Result<Layout> {
        let mut mounts = git_settings(&self.location.home);
        let mut mount = |at: &Path, source| mounts.push(Mount { at: Raw::new(at), source });
        if SYSTEM_FOLDERS.iter().any(|shown| self.location.world_home.starts_with(shown)) {
            mount(&self.location.world_home, Source::Cover);
        }
        layers.folder.make_folder(HOME.as_ref()).at(&layers.path)?;
        mount(&home_inside(&self.location), Source::Private(Raw::new(layers.path.join(HOME))));

        for area in base.areas() {
            let is_project = area.path == base.project.path;
            // A restored store may serve the project at a new path.
            let (at, name) = if is_project {
                (&*self.location.root, PathBuf::new())
            } else {
                (&*area.path, Layers::overlay_name(&area.path))
            };
            let overlay = |name: &Path, mode, lower, hidden, removable| {
                Result::<_>::Ok(Source::Overlay {
                    layers: Raw::new(layers.make_overlay(name, mode).at(&layers.path)?),
                    lower,
                    hidden,
                    removable,
                })
            };
            mount(
                at,
                overlay(
                    &name,
                    area.mode,
                    self.freeze(lock, area.tree, None)?.layers,
                    Vec::new(),
                    false,
                )?,
            );
            for path in &area.live {
                if layers.still_holds(&name, path)? {
                    let on_host = Folder::open(at)
                        .and_then(|host| host.status_at(path))
                        .ok()
                        .flatten()
                        .filter(|status| status.is_folder());
                    let lower = on_host.iter().map(|_| Raw::new(at.join(path))).collect();
                    let hidden = if is_project { live.secrets_in(path) } else { Vec::new() };
                    let name = Layers::overlay_name(&area.path.join(path));
                    mount(
                        &at.join(path),
                        overlay(
                            &name,
                            on_host.map_or(0o755, |status| status.mode),
                            lower,
                            hidden,
                            true,
                        )?,
                    );
                }
            }
        }
        mounts.sort_by(|a, b| a.at.cmp(&b.at));
        Ok(Layout { state: Raw::new(&self.state_path), own: Raw::new(&layers.path), mounts })
    }
}

/// The user's own path, since caches and scripts record it, unless nothing can be mounted there.
pub fn home_inside(location: &Location) -> PathBuf {
    let home = &location.home;
    let is_system =
        |folder: &&str| home == Path::new(folder) || (home.starts_with(folder) && !home.is_dir());
    if home.parent().is_none() || home.starts_with("/dev") || SYSTEM_FOLDERS.iter().any(is_system) {
        "/home/world".into()
    } else {
        home.clone()
    }
}

fn git_settings(home: &Path) -> Vec<Mount> {
    let xdg =
        std::env::var_os("XDG_CONFIG_HOME").map_or_else(|| home.join(".config"), PathBuf::from);
    let files = [PathBuf::from("/etc/gitconfig"), xdg.join("git/config"), home.join(".gitconfig")];
    let mut config = files.map(|file| without_credentials(&git::read_regular(&file))).join(&b'\n');
    config.extend(format!("\n[core]\n\texcludesFile = {GIT_EXCLUDES}\n").bytes());
    let seed = |(at, content): (&str, Vec<u8>)| Mount {
        at: Raw::new(at),
        source: Source::Seed(Raw::new(OsStr::from_bytes(&content))),
    };
    [(GIT_CONFIG, config), (GIT_EXCLUDES, git::global_excludes())].map(seed).into()
}
