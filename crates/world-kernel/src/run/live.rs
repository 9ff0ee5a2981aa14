//! Large ignored folders stay on the host, under overlays. Two things in them need care.
//!
//! Secret files in them must be hidden. And if the host edits and rebuilds after the fork, its new
//! outputs look fresher than the frozen sources, so a build inside would skip its work and run the
//! host's binary. Sources that differ from the host's therefore get a time later than any output.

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
use world_core::{Digest, Raw, locked};
use world_sandbox::files::{FileType, Folder, Status, if_present};
use world_store::{Store, TreeEntry};

use crate::{
    Notice, Project, Result,
    error::At,
    layers::Layers,
    lock::Lock,
    project::CLOCK_TICK_NS,
    rules::is_git_path,
    secrets::{Hidden, is_secret},
    snapshot::in_parallel,
    state::Base,
};

pub struct LiveFolders {
    workspace: String,
    forked_ns: i64,
    hidden: Hidden,
    folders: Vec<Raw>,
    pub watch: Option<Arc<OwnedFd>>,
    secrets: Vec<PathBuf>,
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

    /// Relative to the live folder.
    pub fn secrets_in(&self, folder: &Path) -> Vec<Raw> {
        self.secrets
            .iter()
            .filter_map(|path| path.strip_prefix(folder).ok())
            .map(Raw::new)
            .collect()
    }

    /// The sources, as the sandbox names them, that differ from the host's and are older than its outputs.
    pub fn stale_paths(&self, project: &Project, lock: &Lock) -> Result<Vec<Raw>> {
        let mut stale = Vec::new();
        if self.newest_ns >= self.forked_ns - CLOCK_TICK_NS {
            let workspace = project.workspace_by_id(&self.workspace)?;
            let head = match project.has_runs(&workspace)? {
                true => project.capture(lock, &workspace, &project.layers(&workspace.id)?)?.0,
                false => workspace.head,
            };
            self.find_stale(
                &project.store,
                &project.location.root,
                head,
                Some(&project.host()?),
                &mut stale,
            )?;
        }
        Ok(stale)
    }

    /// Times are compared and not content: the host may have built from an edit that it then took back.
    fn find_stale(
        &self,
        store: &Store,
        path: &Path,
        tree: Digest,
        host: Option<&Folder>,
        stale: &mut Vec<Raw>,
    ) -> Result<()> {
        for TreeEntry { name, node } in
            store.tree(tree)?.entries().iter().filter(|entry| entry.node.class.is_source())
        {
            if node.is_folder() {
                self.find_stale(
                    store,
                    &path.join(name),
                    node.digest,
                    host.and_then(|host| host.folder(name).ok()).as_ref(),
                    stale,
                )?;
            } else if node.mtime_ns <= self.newest_ns {
                let on_host = host.and_then(|host| host.status(name).ok().flatten());
                let differs = on_host.is_none_or(|status| {
                    (status.mtime_ns, status.size) != (node.mtime_ns, node.size)
                });
                stale.extend(differs.then(|| Raw::new(path.join(name))));
            }
        }
        Ok(())
    }

    /// Returns why some folder could not be watched, if one could not.
    fn walk(&mut self, project: &Project, read_times: bool) -> Result<Option<io::Error>> {
        let host = project.host()?;
        let walk = Walk {
            hidden: &self.hidden,
            watch: self.watch.as_deref(),
            read_times,
            newest_ns: AtomicI64::new(0),
            found: Mutex::default(),
        };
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

struct Walk<'a> {
    hidden: &'a Hidden,
    watch: Option<&'a OwnedFd>,
    read_times: bool,
    newest_ns: AtomicI64,
    found: Mutex<(Vec<PathBuf>, Option<io::Error>)>,
}

impl Walk<'_> {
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
                found().0.push(path.join(name));
            } else if is_folder {
                inner.push(name);
            }
        }
        inner.par_iter().try_for_each(|name| match if_present(folder.folder_within(name, depth)) {
            Ok(Some(folder)) => self.folder(&folder, &path.join(name), depth + 1),
            // What we cannot look into might hold a secret that the sandbox can name.
            Err(_) => {
                found().0.push(path.join(name));
                Ok(())
            }
            Ok(None) => Ok(()),
        })
    }
}
