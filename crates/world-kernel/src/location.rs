//! Which folder is the project, and where World keeps its state.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use world_core::{Digest, Raw};
use world_sandbox::{SYSTEM_FOLDERS, files::Folder};

use crate::{
    Error, Result,
    error::At,
    project::{make_private, new_id},
};

const SHARED_FOLDERS: [&str; 7] = ["/home", "/tmp", "/var", "/var/tmp", "/run", "/mnt", "/dev/shm"];
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];

/// Every path here is absolute and holds no symbolic link.
#[derive(Clone, Debug)]
pub struct Location {
    /// The git top level, else the current folder.
    pub root: PathBuf,
    pub cwd: PathBuf,
    pub home: PathBuf,
    /// Holds the state of all the user's projects.
    pub world_home: PathBuf,
    /// The `world` command, if sandboxes are to have it.
    pub program: Option<PathBuf>,
}

impl Location {
    pub fn of_process() -> Result<Self> {
        Self::of_folder(&env::current_dir().at("the current folder")?)
    }

    /// As if World had been started there.
    pub fn of_folder(folder: &Path) -> Result<Self> {
        let cwd = folder.canonicalize().at(folder)?;
        let (home, world_home) = (user_home(), Self::world_home()?);
        let unfit = |folder: &Path| why_unfit(folder, &home);
        // A repository of dotfiles in HOME does not make all of HOME one project.
        let top_level = cwd
            .ancestors()
            .take_while(|folder| unfit(folder).is_none())
            .find(|folder| folder.join(".git").exists());
        let root = top_level.unwrap_or(&cwd).to_owned();
        if let Some(reason) = unfit(&root) {
            return Err(Error::refused(
                format!("{} is {reason}, not a project", Raw::new(&root)),
                "Change to the folder of a project first.",
            ));
        }
        if world_home.starts_with(&root) || root.starts_with(world_home.join("projects")) {
            let message = format!(
                "the project {} and World's state in {} overlap",
                Raw::new(&root),
                Raw::new(&world_home)
            );
            return Err(Error::refused(message, "Set WORLD_HOME to a folder outside the project."));
        }
        Ok(Self { root, cwd, home, world_home, program: None })
    }

    /// `$WORLD_HOME`, else `world` in the XDG data folder.
    pub fn world_home() -> Result<PathBuf> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = || {
            variable("XDG_DATA_HOME")
                .filter(|path| path.is_absolute())
                .unwrap_or_else(|| user_home().join(".local/share"))
        };
        let path = variable("WORLD_HOME").unwrap_or_else(|| data().join("world"));
        Ok(resolve(&std::path::absolute(&path).at(&path)?))
    }

    /// A pattern with a folder in it starts at the project's top, but one that is typed starts where the user stands.
    pub fn pattern_from_cwd(&self, pattern: String) -> String {
        let is_anchored = pattern.trim_end_matches('/').contains('/')
            && !pattern.starts_with(['/', '~'])
            && !pattern.starts_with("**/");
        if is_anchored {
            normalize(&self.cwd.join(pattern)).to_string_lossy().into_owned()
        } else {
            pattern
        }
    }

    /// Like [`Location::pattern_from_cwd`], for a pattern that must be of the project's files.
    pub fn pattern_in_project(&self, typed: String) -> Result<String> {
        let is_path =
            typed.starts_with('/') && self.within_project(typed.as_ref(), typed.as_ref()).is_ok();
        let pattern = self.pattern_from_cwd(typed.clone());
        if pattern == typed && !is_path && ![".", "..", "./", "../"].contains(&&*typed) {
            return Ok(pattern);
        }
        let absolute = normalize(&self.cwd.join(pattern));
        let within = self
            .through_links(&absolute)
            .map_or_else(|| self.within_project(&absolute, typed.as_ref()), Ok)?;
        Ok(if within == Path::new("") { "*".into() } else { format!("/{}", within.display()) })
    }

    /// `absolute` is what the user's `typed` path came to.
    pub(crate) fn within_project(&self, absolute: &Path, typed: &Path) -> Result<PathBuf> {
        let spelled = || absolute.strip_prefix(&self.root).ok().map(Path::to_owned);
        let is_top = || (resolve(absolute) == self.root).then(PathBuf::new);
        let outside = || Error::refused(format!("{} is outside the project", Raw::new(typed)), "");
        spelled().or_else(|| self.through_links(absolute)).or_else(is_top).ok_or_else(outside)
    }

    /// Where in the project an absolute path lies, if links among its folders lead there.
    pub(crate) fn through_links(&self, absolute: &Path) -> Option<PathBuf> {
        let real = real_entry(absolute).filter(|_| absolute.is_absolute())?;
        real.strip_prefix(&self.root).ok().filter(|_| real != absolute).map(Path::to_owned)
    }

    /// A path as it was typed, from the project's top.
    pub fn path_from_top(&self, typed: &Path) -> Result<PathBuf> {
        self.within_project(&normalize(&self.cwd.join(typed)), typed)
    }

    /// An empty folder beside the projects' state, for trying the sandbox on the disk that it will use.
    pub fn with_scratch<T>(body: impl FnOnce(&Path) -> T) -> Result<T> {
        let (world_home, name) = (Self::world_home()?, format!("scratch-{}", new_id()));
        make_private(&world_home.join(&name))?;
        let result = body(&world_home.join(&name));
        Folder::open(&world_home)
            .and_then(|folder| folder.remove_all(name.as_ref()))
            .at(&world_home)?;
        Ok(result)
    }

    /// This project's own folder in World's home.
    pub fn state(&self) -> PathBuf {
        let name = self.root.file_name().unwrap_or_default().to_string_lossy();
        let readable: String = name
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
            .take(40)
            .collect();
        let unique = Digest::of(self.root.as_os_str().as_encoded_bytes()).hex();
        self.world_home.join("projects").join(format!("{readable}-{}", &unique[..16]))
    }
}

fn user_home() -> PathBuf {
    resolve(&env::home_dir().filter(|home| home.is_absolute()).unwrap_or_else(|| "/".into()))
}

/// Resolves `.` and `..` by spelling alone, for a path that need not exist.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}

/// Follows the links in as much of an absolute path as exists.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}

/// The name that a path ends in, in the folder that it really lies in. Neither need exist.
pub fn real_entry(path: &Path) -> Option<PathBuf> {
    Some(resolve(std::path::absolute(path).ok()?.parent()?).join(path.file_name()?))
}

pub(crate) fn why_unfit(folder: &Path, home: &Path) -> Option<&'static str> {
    let among = |list: &[&str]| list.iter().any(|known| folder == Path::new(known));
    if folder.parent().is_none() {
        Some("the root folder")
    } else if folder == home {
        Some("your home folder")
    } else if among(&SYSTEM_FOLDERS)
        || among(&SHARED_FOLDERS)
        || among(&["/dev"])
        || KERNEL_FOLDERS.iter().any(|known| folder.starts_with(known))
    {
        Some("a system folder")
    } else {
        home.starts_with(folder).then_some("a folder that holds your home folder")
    }
}
