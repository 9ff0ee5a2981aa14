//! Large ignored folders stay on the host, under overlays. They are searched for secrets, which must
//! be hidden, and watched for the host's builds, which make frozen files stale.

use std::{
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
};

use rayon::prelude::*;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use world_core::{Raw, locked};
use world_sandbox::files::{FileType, Folder, Status, if_present};

use super::stale::Staleness;
use crate::{
    Notice, Project, Result,
    error::At,
    git::{Repository, config},
    layers::Layers,
    lock::Lock,
    project::CLOCK_TICK_NS,
    rules::is_git_path,
    secrets::{Hidden, is_secret},
    snapshot::in_parallel,
    state::Base,
};

type Mask = (PathBuf, Option<Raw>);

pub struct LiveFolders {
    workspace: String,
    forked_ns: i64,
    hidden: Hidden,
    folders: Vec<Raw>,
    pub watch: Option<Arc<OwnedFd>>,
    secrets: Vec<Mask>,
    /// The latest change to anything in them, if times were read.
    newest_ns: i64,
}

impl LiveFolders {
    /// A workspace that was forked just now cannot be behind the host, so its survey reads no times.
    pub fn survey(
        project: &Project,
        id: &str,
        base: &Base,
        layers: &Layers,
        read_times: bool,
    ) -> Result<Self> {
        let mut folders = Vec::new();
        for path in base.project.live.iter().filter(|path| !is_git_path(path)) {
            folders.extend(layers.still_holds(Path::new(""), path)?.then(|| path.clone()));
        }
        let forked_ns = base.taken_at.as_nanosecond() as i64;
        let mut live = Self {
            workspace: id.to_owned(),
            forked_ns,
            hidden: Hidden::new(&project.location, &base.hide),
            folders,
            watch: None,
            secrets: Vec::new(),
            newest_ns: 0,
        };
        if !live.folders.is_empty() {
            let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK);
            live.watch = watch
                .map_err(|errno| (project.notify)(Notice::Unwatched(errno.into())))
                .ok()
                .map(Arc::new);
            live.walk(project, read_times)?
                .into_iter()
                .for_each(|cause| (project.notify)(Notice::Unwatched(cause)));
        }
        Ok(live)
    }

    /// Relative to the live folder, each with the content to show in its place, if any.
    pub fn masked_in(&self, folder: &Path) -> Vec<(Raw, Option<Raw>)> {
        let within = |(path, content): &Mask| {
            Some((Raw::new(path.strip_prefix(folder).ok()?), content.clone()))
        };
        self.secrets.iter().filter_map(within).collect()
    }

    /// The sources that are to get new times, as the sandbox names them.
    pub fn stale_paths(&self, project: &Project, lock: &Lock) -> Result<Vec<Raw>> {
        if self.newest_ns < self.forked_ns - CLOCK_TICK_NS {
            return Ok(Vec::new());
        }
        let workspace = project.workspace_by_id(&self.workspace)?;
        let head = match project.has_runs(&workspace)? {
            true => project.capture(lock, &workspace, &project.layers(&workspace.id)?)?.0,
            false => workspace.head,
        };
        let (store, hidden) = (&project.store, &self.hidden);
        let mut stale = Staleness { store, hidden, newest_ns: self.newest_ns, found: Vec::new() };
        stale.compare(Path::new(""), head, Some(&project.host()?))?;
        Ok(stale.found.iter().map(|path| Raw::new(project.location.root.join(path))).collect())
    }

    /// Returns why some folder could not be watched, if one could not.
    fn walk(&mut self, project: &Project, read_times: bool) -> Result<Option<io::Error>> {
        let host = project.host()?;
        let walk = Walk::new(&self.hidden, self.watch.as_deref(), read_times);
        let folders = &self.folders;
        in_parallel(|| {
            folders.par_iter().try_for_each(|path| {
                if_present(host.folder(path))
                    .at(path)?
                    .map_or(Ok(()), |folder| walk.folder(&folder, path, 0))
            })
        })?;
        let (secrets, unwatched) = walk.found.into_inner().unwrap_or_else(PoisonError::into_inner);
        (self.secrets, self.newest_ns) = (secrets, walk.newest_ns.into_inner());
        Ok(unwatched)
    }

    /// Drains the watch, and looks again.
    pub fn refresh(&mut self, project: &Project) -> Result<Vec<Raw>> {
        while self
            .watch
            .as_ref()
            .is_some_and(|watch| rustix::io::read(watch, &mut [0; 8192]).is_ok())
        {}
        self.walk(project, true)?;
        self.stale_paths(project, &project.lock()?)
    }
}

/// What must not be seen in any other folder of the host's, relative to it. What git tracks is no secret.
pub fn masks_in(top: &Path) -> Result<Vec<Mask>> {
    let hidden = Hidden::default();
    let walk = Walk::new(&hidden, None, false);
    in_parallel(|| walk.folder(&Folder::open(top).at(top)?, Path::new(""), 0))?;
    let mut masks = walk.found.into_inner().unwrap_or_else(PoisonError::into_inner).0;
    if let Some((root, repository)) =
        top.ancestors().find_map(|root| Some((root, Repository::at(root)?)))
    {
        masks.retain(|(path, _)| {
            !repository.tracks(top.join(path).trim_prefix(root)).unwrap_or(false)
        });
    }
    Ok(masks)
}

struct Walk<'a> {
    hidden: &'a Hidden,
    watch: Option<&'a OwnedFd>,
    read_times: bool,
    newest_ns: AtomicI64,
    found: Mutex<(Vec<Mask>, Option<io::Error>)>,
}

impl<'a> Walk<'a> {
    fn new(hidden: &'a Hidden, watch: Option<&'a OwnedFd>, read_times: bool) -> Self {
        Self { hidden, watch, read_times, newest_ns: AtomicI64::new(0), found: Mutex::default() }
    }

    fn folder(&self, folder: &Folder, path: &Path, depth: usize) -> Result<()> {
        let found = || locked(&self.found);
        let events =
            WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CREATE | WatchFlags::MOVED_TO;
        if let Some(Err(errno)) =
            self.watch.map(|watch| inotify::add_watch(watch, folder.path_to(""), events))
        {
            found().1 = Some(errno.into());
        }
        let mut inner = Vec::new();
        for (name, mut kind) in if_present(folder.list()).at(path)?.unwrap_or_default() {
            if (self.read_times || kind == FileType::Unknown)
                && let Ok(Some(Status { kind: known, ctime_ns, .. })) = folder.status(&name)
            {
                self.newest_ns.fetch_max(ctime_ns, Ordering::Relaxed);
                kind = known;
            }
            let is_folder = kind == FileType::Directory;
            let is_hidden = !self.hidden.patterns.is_empty()
                && self.hidden.covers(&path.join(&name), is_folder);
            if is_hidden || (!is_folder && is_secret(folder, &name)) {
                found().0.push((path.join(name), None));
            } else if is_folder {
                inner.push(name);
            } else if let Some(cleaned) = config::cleaned(folder, &name) {
                found().0.push((path.join(name), Some(Raw::from_bytes(&cleaned))));
            }
        }
        inner.par_iter().try_for_each(|name| match if_present(folder.folder_within(name, depth)) {
            Ok(Some(folder)) => self.folder(&folder, &path.join(name), depth + 1),
            // What we cannot look into might hold a secret that the sandbox can name.
            Err(_) => {
                found().0.push((path.join(name), None));
                Ok(())
            }
            Ok(None) => Ok(()),
        })
    }
}
