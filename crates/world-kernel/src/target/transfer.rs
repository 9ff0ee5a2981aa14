//! Copying between a workspace and a target.
//!
//! Both sides of a copy are reached through their sandbox's own mounts, so it carries just what a
//! command there could read, and nothing that is hidden from it.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::{self, Permissions},
    io::{self, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use world_core::{Digest, Hasher, Raw, size};
use world_sandbox::{
    Prepared, Sandbox,
    files::{FileType, Folder, Status, as_sandbox_user},
};
use world_store::Class;

use super::{
    Act, Direction, FileState, Handle, Target,
    walk::{Found, status_at, walk},
};
use crate::{
    Error, Event, Project, Result, Workspace, capture::UNFINISHED, error::At, layers::UPPER,
    lock::Lock, nodes, project::put_json, rules::is_git_path,
};

const FILES_MAX: u64 = 100_000;

pub type Files = BTreeMap<Raw, FileState>;

#[derive(Clone, Debug)]
pub struct Transfer {
    pub direction: Direction,
    /// Another than the target's own.
    pub workspace: Option<String>,
    /// Both are relative to the top, as [`super::parse_path`] gives them.
    pub from: Raw,
    pub to: Raw,
    /// Whether `to` was written with a slash at its end.
    pub is_to_folder: bool,
    /// What the one file must be.
    pub digest: Option<Digest>,
}

impl Transfer {
    fn place_of(&self, source: &Path) -> PathBuf {
        self.to.join(source.trim_prefix(&self.from)).components().collect()
    }
}

/// Is asked about each path that a pull would write, and whether that is a folder.
type Admit<'a> = &'a mut dyn FnMut(&Path, bool) -> Result<()>;

impl Project {
    /// Returns each file that was written, by its new path.
    pub fn transfer(&self, handle: &Handle, transfer: &Transfer) -> Result<Files> {
        self.standing(handle)?;
        let (files, whole) = self.copy_under_lock(&self.lock()?, handle, transfer, None)?;
        whole.map(|()| files)
    }

    /// Also tells whether all was written. A tool's call has a say in each path that it pulls, and records the change itself.
    pub(crate) fn copy_under_lock(
        &self,
        lock: &Lock,
        handle: &Handle,
        transfer: &Transfer,
        mut of_call: Option<Admit>,
    ) -> Result<(Files, Result<()>)> {
        let Transfer { direction, from, to, .. } = transfer;
        let is_push = *direction == Direction::Push;
        let mut target = self.target(handle)?;
        let workspace = match &transfer.workspace {
            Some(name) => self.required_workspace(Some(name))?,
            None => self.workspace_of(&target)?.ok_or_else(|| {
                Error::refused(
                    format!("the workspace of {} has been closed", target.name),
                    "Name another with --workspace.",
                )
            })?,
        };
        let (copied, outer, inner);
        {
            let (top, bytes_max) =
                (Raw::new(&self.location.root), target.generation.spec.transfer_bytes);
            outer = self.reach_workspace(lock, &workspace)?;
            if is_push {
                let source = outer.folder(&top)?;
                let _opened = OpenedUp::new(&source)?;
                if of_call.is_none() && transfer.workspace.is_none() {
                    self.check_not_outdated(lock, &workspace, &source, from)?;
                }
                // A push may clear a run's files away for the next generation, so it must be known to be sound.
                target = self.usable_generation(lock, handle, |inputs| {
                    let is_folder = |path: &Path| Some(inputs.node(path).ok()??.is_folder());
                    self.check_space(
                        survey(&source, &workspace.name, transfer, bytes_max, &is_folder)?,
                        None,
                    )
                })?;
            }
            inner = self.reach_target(lock, &target)?;
            let (outer, inner) = (outer.folder(&top)?, inner.folder(&top)?);
            let (source, sink, owner) = if is_push {
                (outer, inner, &workspace.name)
            } else {
                (inner, outer, &target.name)
            };
            let _opened = OpenedUp::new(&source)?;
            let is_folder = |path: &Path| Some(status_at(&sink, path)?.is_folder());
            let bytes = survey(&source, owner, transfer, bytes_max, &is_folder)?;
            self.check_space(bytes, is_push.then_some(&target))?;
            if let Some(admit) = of_call.as_mut().filter(|_| !is_push) {
                walk(&source, from, &mut |Found { path, status, .. }| {
                    admit(&transfer.place_of(path), status.is_folder()).map(|()| true)
                })?;
            }
            let mut copy = Copy { sink: &sink, transfer, room: bytes_max, files: Files::new() };
            let walked = walk(&source, from, &mut |found| copy.entry(found).map(|()| true));
            copied = (copy.files, walked);
        }
        drop((outer, inner));

        // Whatever was written is logged, even if not all could be.
        let (files, walked) = copied;
        let bytes = files.values().map(|file| file.size).sum();
        let (count, listing) = (files.len() as u64, self.store.stage(|tx| put_json(tx, &files))?);
        let act = Act::Copied {
            direction: *direction,
            workspace: workspace.name.clone(),
            from: from.clone(),
            to: to.clone(),
            files: listing,
            count,
            bytes,
        };
        let captured =
            (of_call.is_none() && !is_push).then(|| self.captured(lock, workspace)).transpose()?;
        if walked.is_ok() || count > 0 {
            self.commit(lock, [target.event(act)].into_iter().chain(captured))?;
        }
        Ok((files, walked.map(drop)))
    }

    /// No watchdog sees a copy. What it would replace is not counted off.
    fn check_space(&self, bytes: u64, into: Option<&Target>) -> Result<()> {
        let mut room = world_sandbox::usable_bytes(&self.state);
        if let Some((target, layers)) =
            into.zip(into.map(|it| self.target_files(it)).transpose()?.flatten())
        {
            let mut taken = 0;
            walk(&layers, UPPER.as_ref(), &mut |found| {
                taken += found.status.disk_bytes;
                Ok(true)
            })?;
            room = room.min(target.generation.spec.given()[2].saturating_sub(taken));
        }
        let full = || {
            format!(
                "that takes {}, and the disk or its limit leaves {}",
                size::format(bytes),
                size::format(room)
            )
        };
        (bytes <= room).ok_or_else(|| Error::refused(full(), ""))
    }

    fn reach_workspace(&self, lock: &Lock, workspace: &Workspace) -> Result<Sandbox> {
        let live = Sandbox::join(&self.checked_layers(lock, workspace)?.folder);
        live.map_or_else(|| Ok(self.enter(lock, workspace)?.into_sandbox()), Ok)
    }

    /// Outside a run its layers are mounted natively for the moment, whatever its driver. No command runs.
    fn reach_target(&self, lock: &Lock, target: &Target) -> Result<Sandbox> {
        if !target.is_running {
            return Ok(Prepared::launch()?.build(&self.target_layout(lock, target)?)?);
        }
        let live =
            self.target_files(target)?.filter(|_| self.is_starting(target).is_ok_and(|is| !is));
        live.as_ref().and_then(Sandbox::join).ok_or_else(|| {
            Error::refused(
                format!("the run of {} is starting or ending", target.name),
                "Try again.",
            )
        })
    }

    fn captured(&self, lock: &Lock, workspace: Workspace) -> Result<Event> {
        let files = self.record_files(lock, &workspace, &self.layers(&workspace.id)?)?;
        Ok(Event::Captured { workspace: workspace.id, name: workspace.name, files })
    }
}

/// Refuses what cannot be carried whole, before anything is written. Returns its size.
/// `is_folder` tells what the other side has at a path, if anything.
fn survey(
    source: &Folder,
    owner: &str,
    transfer: &Transfer,
    bytes_max: u64,
    is_folder: &dyn Fn(&Path) -> Option<bool>,
) -> Result<u64> {
    let Transfer { direction, from, to, is_to_folder, digest, .. } = transfer;
    if let Some(file) = to.ancestors().skip(1).find(|above| is_folder(above) == Some(false)) {
        let message = format!("a file or a link is in the way at `{}`", Raw::new(file));
        return Err(Error::refused(message, ""));
    }
    let (mut count, mut bytes) = (0, 0u64);
    let exists = walk(source, from, &mut |Found { parent, name, status, path }| {
        (count, bytes) =
            (count + 1, bytes.saturating_add(if status.is_folder() { 0 } else { status.size }));
        let unfit = match nodes::outline(status, Class::Source) {
            _ if count > FILES_MAX || bytes > bytes_max => {
                return Err(too_large(from, bytes_max, FILES_MAX));
            }
            Err(what) => what,
            _ if status.kind == FileType::Symlink && *path == &**from => {
                "a link, and none is followed"
            }
            _ if status.is_folder() && digest.is_some() => "a folder, and a digest is of one file",
            _ if !status.is_folder() && to.bytes().is_empty() && *path == &**from => {
                "a file, which cannot replace the top folder"
            }
            _ if !status.is_folder() && *is_to_folder && *path == &**from => {
                "a file, so its new path must end in its name, and not in a slash"
            }
            _ if is_folder(&transfer.place_of(path)) == Some(!status.is_folder()) => {
                match status.is_folder() {
                    true => "a folder, and a file or a link is in the way",
                    false => "a file, which cannot replace the folder at its new path",
                }
            }
            _ if *direction == Direction::Pull && is_git_path(&transfer.place_of(path)) => {
                "bound for git's own folder"
            }
            Ok(_) if digest.is_some() => {
                let mut hasher = Hasher::default();
                let (file, _) = parent.while_readable(name, status, || parent.file(name))?;
                io::copy(&mut file.take(bytes_max), &mut hasher)?;
                return check_digest(path, hasher.finish(), *digest).map(|()| true);
            }
            Ok(_) => return Ok(true),
        };
        Err(Error::refused(format!("`{}` is {unfit}", Raw::new(path)), ""))
    })?;
    exists.then_some(bytes).ok_or_else(|| {
        let hint = if *direction == Direction::Push {
            "A fork holds no secret or hidden file."
        } else {
            ""
        };
        Error::refused(format!("{owner} has nothing at `{from}`, short of following a link"), hint)
    })
}

fn check_digest(path: &Path, found: Digest, wanted: Option<Digest>) -> Result<()> {
    wanted.filter(|&wanted| wanted != found).map_or(Ok(()), |wanted| {
        Err(Error::refused(format!("`{}` is {found}, and not {wanted}", Raw::new(path)), ""))
    })
}

pub(super) fn too_large(path: &Raw, bytes_max: u64, files_max: u64) -> Error {
    let message = format!(
        "`{path}` holds more than {}, or more than {files_max} files",
        size::format(bytes_max)
    );
    Error::refused(message, "The policy's `transfer` sets the size.")
}

/// A program may have closed its own top folder, to keep what it did from being pulled.
struct OpenedUp(Option<(PathBuf, Permissions)>);

impl OpenedUp {
    fn new(top: &Folder) -> io::Result<Self> {
        let (path, mode) = (top.path_to(""), u32::from(Status::of(top)?.mode));
        if mode & 0o500 == 0o500 {
            return Ok(Self(None));
        }
        fs::set_permissions(&path, Permissions::from_mode(mode | 0o500))?;
        Ok(Self(Some((path, Permissions::from_mode(mode)))))
    }
}

impl Drop for OpenedUp {
    fn drop(&mut self) {
        let _ = self.0.take().map(|(path, mode)| fs::set_permissions(path, mode));
    }
}

struct Copy<'a> {
    sink: &'a Folder,
    transfer: &'a Transfer,
    room: u64,
    files: Files,
}

impl Copy<'_> {
    fn entry(&mut self, found: &Found) -> Result<()> {
        let path = self.transfer.place_of(found.path);
        let parent = self
            .as_owner(|| self.sink.make_way(path.parent().unwrap_or(&path), 0o755))
            .at(&path)?;
        if found.status.is_folder() {
            let mode = found.status.mode & 0o777 | 0o700;
            return self.as_owner(|| self.sink.make_way(&path, mode)).map(drop).at(&path);
        }
        let unfinished = OsString::from(UNFINISHED);
        self.as_owner(|| parent.remove(&unfinished)).at(&path)?;
        let placed = self.write(found, &parent, &unfinished).and_then(|state| {
            self.as_owner(|| {
                parent.rename(&unfinished, &parent, path.file_name().unwrap_or_default())
            })
            .at(&path)?;
            Ok(state)
        });
        let state = placed.inspect_err(|_| drop(self.as_owner(|| parent.remove(&unfinished))))?;
        self.room -= state.size.min(self.room);
        self.files.insert(Raw::new(path), state);
        Ok(())
    }

    /// The copy is read back, and must have the digest of what was read.
    fn write(
        &self,
        Found { parent: from, name, status, path }: &Found,
        to: &Folder,
        copy: &OsStr,
    ) -> Result<FileState> {
        let mut state = FileState::without_digest(status);
        if status.kind == FileType::Symlink {
            let target = from.read_link(name)?.into_encoded_bytes();
            self.as_owner(|| to.make_link(copy, &target))?;
            return Ok(FileState { digest: Some(Digest::of(target)), ..state });
        }
        let (source, opened) = from.while_readable(name, status, || from.file(name))?;
        let (mut file, mut chunk) = (
            self.as_owner(|| to.create(copy, 0o600))?,
            vec![0; opened.size.clamp(1, 256 << 10) as usize],
        );
        let (mut read, mut written, mut rest) =
            (Hasher::default(), Hasher::default(), (&source).take(opened.size.min(self.room)));
        while let length @ 1.. = rest.read(&mut chunk)? {
            read.update(&chunk[..length]);
            file.write_all(&chunk[..length])?;
        }
        state.size = io::copy(&mut to.file(copy)?.0.take(self.room), &mut written)?;
        let (digest, now) = (read.finish(), Status::of(&source)?);
        if (written.finish(), state.size, now.size, now.mtime_ns)
            != (digest, opened.size, opened.size, opened.mtime_ns)
        {
            return Err(Error::refused(
                format!("`{}` changed while it was copied", Raw::new(path)),
                "Try again.",
            ));
        }
        check_digest(path, digest, self.transfer.digest)?;
        // No program may come to run with its owner's rights.
        state.mode &= 0o777;
        self.as_owner(|| to.set_mode(copy, state.mode))?;
        Ok(FileState { digest: Some(digest), ..state })
    }

    fn as_owner<T>(&self, body: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        as_sandbox_user(self.sink, body)
    }
}
