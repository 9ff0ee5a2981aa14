//! What of the host a run is given besides the project: toolchains, settings and variables.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
};

use world_core::Raw;
use world_sandbox::{SYSTEM_FOLDERS, Seed};

use super::toolchains::{
    AUTHORITY_SETTINGS, INSTALLATION_MARKS, PLACES, Place, SETTINGS, VARIABLES,
};
use crate::{
    Error, Location, Policy, Result,
    git::{config::UserConfig, read_regular},
    location::{resolve, why_unfit},
    secrets::{assignments, scrub},
};

/// Seeds go here, so that the private HOME starts empty.
pub const SEEDS: &str = "/run/world";
/// Holds `world` itself, last on PATH.
pub const PROGRAMS: &str = "/run/world/bin";
const PATH_DEFAULT: &str = "/usr/local/bin:/usr/bin:/bin";
const XDG_FOLDERS: [(&str, &str); 3] = [
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
];

pub struct View {
    location: Location,
    /// By the path at which the sandbox sees each. None lies within another.
    pub shown: BTreeMap<PathBuf, Shown>,
    /// Paths in the system folders, or in what is shown read-only, that the policy hides.
    pub covered: Vec<PathBuf>,
    pub env: BTreeMap<Raw, Raw>,
    pub seeds: Vec<Seed>,
    /// Files of certificate authorities that the tools' settings name.
    pub authorities: BTreeSet<PathBuf>,
    /// The image that stands in for the host's system, and the limits of its container.
    pub image: Option<(world_sandbox::driver::Image, world_sandbox::Limits)>,
}

pub struct Shown {
    /// Free of links. `None` is an empty folder.
    pub source: Option<PathBuf>,
    /// The folder's mode if it is copy-on-write, and `None` if it is read-only.
    pub writable: Option<u16>,
    /// Relative paths with what stands in for them, if anything.
    pub masked: BTreeMap<Raw, Option<Raw>>,
    /// Whether this run needs it, so that it cannot join a sandbox without it.
    pub required: bool,
}

impl View {
    pub fn new(location: &Location, policy: &Policy, git: &UserConfig) -> Result<Self> {
        let mut view = Self {
            location: location.clone(),
            shown: BTreeMap::new(),
            covered: Vec::new(),
            env: BTreeMap::new(),
            seeds: Vec::new(),
            authorities: BTreeSet::new(),
            image: None,
        };
        view.pass_variables(policy);
        for path in &policy.show {
            let at = view.host_path(path);
            view.show(&at, true, true)
                .map_err(|reason| Error::refused(format!("cannot show {path}: it {reason}"), ""))?;
        }
        view.mask_secrets_in(Vec::from_iter(policy.show.iter().map(|path| view.host_path(path))))?;
        PLACES.iter().for_each(|place| view.show_place(place));
        view.show_programs();
        for settings in SETTINGS {
            let mut paths = variable(settings.variable)
                .into_iter()
                .chain(settings.paths.iter().map(|path| view.in_home(path)));
            if let Some(path) = paths.find(|path| path.is_file()) {
                view.seed(settings.variable, &scrub::settings(&read_regular(&path)));
                view.set(settings.variable, format!("{SEEDS}/{}", settings.variable));
            }
        }
        view.seed_git(git);
        Ok(view)
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(Raw::new(name), Raw::new(value));
    }

    /// Call this last, so that nothing is shown after it.
    pub fn hide(&mut self, policy: &Policy) {
        for path in policy
            .hide
            .iter()
            .filter(|path| path.starts_with(['~', '/']))
            .map(|path| self.host_path(Path::new(path)))
            .collect::<Vec<_>>()
        {
            self.shown.retain(|at, _| !at.starts_with(&path));
            self.mask(&path, None);
        }
    }

    /// Hides a path or gives it other content, wherever it is visible.
    pub fn mask(&mut self, path: &Path, content: Option<Vec<u8>>) {
        self.note_authorities(content.as_deref().unwrap_or_default());
        let (real, content) = (resolve(path), content.map(|content| Raw::from_bytes(&content)));
        for (at, shown) in &mut self.shown {
            let by_source = shown.source.as_ref().and_then(|source| real.strip_prefix(source).ok());
            for inner in path
                .strip_prefix(at)
                .ok()
                .into_iter()
                .chain(by_source)
                .filter(|inner| *inner != Path::new(""))
            {
                if shown.writable.is_none() {
                    self.covered.push(at.join(inner));
                } else if !inner
                    .ancestors()
                    .skip(1)
                    .any(|above| shown.masked.contains_key(&Raw::new(above)))
                {
                    shown.masked.retain(|other, _| !other.starts_with(inner));
                    shown.masked.insert(Raw::new(inner), content.clone());
                }
            }
        }
        if is_system(&real) && !self.shown.keys().any(|at| real.starts_with(at)) {
            self.covered.push(real);
        }
    }

    /// `~` is HOME, and a relative path starts at the project.
    pub fn host_path(&self, path: &Path) -> PathBuf {
        let spelled_home = env::home_dir()
            .filter(|home| home.parent().is_some())
            .unwrap_or_else(|| self.location.home.clone());
        let in_home = path.strip_prefix("~").or_else(|_| path.strip_prefix(spelled_home));
        let path = in_home
            .map_or_else(|_| self.location.root.join(path), |rest| self.location.home.join(rest));
        if path.components().any(|part| part == Component::ParentDir) {
            resolve(&path)
        } else {
            path.components().collect()
        }
    }

    /// Says why not, if the path cannot be shown.
    pub fn show(&mut self, at: &Path, writable: bool, required: bool) -> Result<(), &'static str> {
        let found = at.metadata().map_err(|_| "does not exist")?;
        let Location { root, home, world_home, .. } = &self.location;
        let source = resolve(at);
        if why_unfit(&source, home).is_some()
            || world_home.starts_with(&source)
            || source.starts_with(world_home)
        {
            return Err("is too wide: it is a system folder, or holds your home or World's state");
        } else if !found.is_dir() && !found.is_file() {
            return Err("is neither a file nor a folder");
        } else if root.starts_with(&source) || source.starts_with(root) || at.starts_with(root) {
            return Err("overlaps the project");
        }
        // Nothing can be mounted at a link that lies in a system folder.
        let at = if is_system(at) { &source } else { at };
        if !self.shown.keys().any(|other| at.starts_with(other)) {
            let mut shown = Shown {
                source: Some(source.clone()),
                writable: (writable && found.is_dir()).then_some(found.mode() as u16 & 0o777),
                masked: BTreeMap::new(),
                required,
            };
            for (inner, replaced) in self.shown.extract_if(.., |other, _| other.starts_with(at)) {
                let inner = inner.trim_prefix(at).to_owned();
                shown.masked.extend(
                    replaced
                        .masked
                        .into_iter()
                        .map(|(path, content)| (Raw::new(inner.join(path)), content)),
                );
                shown.writable = shown.writable.or(replaced.writable);
            }
            self.shown.insert(at.to_owned(), shown);
        }
        Ok(())
    }

    /// A folder that was asked for is shown as the project is. A secret in it must be named itself.
    fn mask_secrets_in(&mut self, named: Vec<PathBuf>) -> Result<()> {
        for folder in named.iter().filter(|path| path.is_dir()) {
            for (inner, content) in super::live::masks_in(&resolve(folder))? {
                let path = folder.join(inner);
                if !named.iter().any(|named| resolve(named) == resolve(&path)) {
                    self.mask(&path, content.map(|content| content.bytes().into()));
                }
            }
        }
        Ok(())
    }

    fn show_place(&mut self, place: &Place) {
        let moved =
            place.variable.and_then(|(name, rest)| variable(name).map(|path| (name, path, rest)));
        let at = match moved {
            Some((name, path, rest)) => {
                self.set(name, &path);
                self.host_path(&env::split_paths(&path).next().unwrap_or_default().join(rest))
            }
            None => self.in_home(place.path),
        };
        if self.show(&at, true, false).is_ok() {
            place.hidden.iter().for_each(|name| self.mask(&at.join(name), None));
            for (path, scrub) in place
                .scrubbed
                .iter()
                .map(|(name, scrub)| (at.join(name), scrub))
                .filter(|(path, _)| path.is_file())
            {
                self.mask(&path, Some(scrub(&read_regular(&path))));
            }
        }
    }

    fn show_programs(&mut self) {
        let on_path = env::var_os("PATH").unwrap_or_default();
        for folder in
            env::split_paths(&on_path).filter(|folder| folder.is_absolute() && !is_system(folder))
        {
            let folder = self.host_path(&folder);
            if self.shown.keys().any(|at| folder.starts_with(at)) || !folder.is_dir() {
                continue;
            }
            let installation = folder
                .parent()
                .filter(|above| INSTALLATION_MARKS.iter().any(|mark| above.join(mark).exists()));
            if installation.is_none_or(|above| self.show(above, true, false).is_err()) {
                let _ = self.show(&folder, false, false);
            }
        }
    }

    fn pass_variables(&mut self, policy: &Policy) {
        self.set("PATH", PATH_DEFAULT);
        for (name, value) in env::vars_os() {
            match name.to_str() {
                Some(name) if policy.env.contains(name) => self.set(name, value),
                Some(name) if VARIABLES.contains(&name) || name.starts_with("LC_") => {
                    self.set(name, OsStr::from_bytes(&scrub::without_user_info(value.as_bytes())))
                }
                _ => {}
            }
        }
        if let Some(path) = self.env.get_mut(&Raw::new("PATH")) {
            path.0.push(format!(":{PROGRAMS}"));
        }
        self.set("HOME", home_inside(&self.location));
    }

    /// The user's own git settings stand in for the system's.
    fn seed_git(&mut self, git: &UserConfig) {
        self.seed("gitignore", &git.excludes);
        for (number, text) in git.files.iter().enumerate() {
            let excludes = if number == 0 {
                format!("\n[core]\n\texcludesFile = {SEEDS}/gitignore\n")
            } else {
                String::new()
            };
            self.seed(&format!("gitconfig-{number}"), &[text, excludes.as_bytes()].concat());
        }
        self.set("GIT_CONFIG_SYSTEM", format!("{SEEDS}/gitconfig-0"));
    }

    fn note_authorities(&mut self, settings: &[u8]) {
        for (name, value) in assignments(settings) {
            if AUTHORITY_SETTINGS.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes())) {
                self.authorities.insert(self.host_path(Path::new(OsStr::from_bytes(value))));
            }
        }
    }

    fn seed(&mut self, name: &str, content: &[u8]) {
        self.note_authorities(content);
        self.seeds.push(Seed {
            path: Raw::new(format!("{SEEDS}/{name}")),
            content: Raw::from_bytes(content),
            only_if_absent: false,
        });
    }

    fn in_home(&self, path: &str) -> PathBuf {
        let by_xdg = XDG_FOLDERS.iter().find_map(|(default, name)| {
            Some(variable(name)?.join(Path::new(path).strip_prefix(default).ok()?))
        });
        by_xdg.map_or_else(|| self.location.home.join(path), |path| self.host_path(&path))
    }
}

/// The user's own path, since caches and scripts record it, unless nothing can be mounted there.
pub fn home_inside(Location { home, .. }: &Location) -> PathBuf {
    let is_taken = SYSTEM_FOLDERS.iter().any(|folder| home == Path::new(folder))
        || (is_system(home) && !home.is_dir());
    if home.parent().is_none() || home.starts_with("/dev") || is_taken {
        "/home/world".into()
    } else {
        home.clone()
    }
}

pub fn is_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// An absolute path from the environment.
pub fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
