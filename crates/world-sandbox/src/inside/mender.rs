//! Carries out the renames and removals that overlays refuse, so that they work as on a plain disk.
//!
//! An overlay cannot rename a folder from a lower layer (`EXDEV`), nothing can be renamed between two
//! mounts (`EXDEV`), and a mount point cannot be removed (`EBUSY`). The caller's arguments can race, so
//! the mender acts only in mounts that the command may write anyway, and follows no magic link.

use std::{
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Access, AtFlags, CWD, Mode, OFlags, RenameFlags, ResolveFlags},
    io::Errno,
    mount::{UnmountFlags, unmount},
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use super::{
    confine::command_capabilities,
    filter::{RENAME, RENAMEAT, RMDIR},
    mounts::mount_id,
    observer::Observer,
    root::Built,
};
use crate::{
    files::{Copying, Folder, path_of},
    sys::{self, Listener},
};

/// Answers held calls until no process is left.
pub fn serve(
    listener: &Listener,
    built: &Built,
    observer: Option<&Observer>,
    before_start: impl Fn(),
) {
    let mender = Mender { built };
    let modest = override_modes(false).is_ok();
    while let Some(call) = listener.next() {
        let (number, [a, b, c, d, e, _]) = (libc::c_long::from(call.data.nr), call.data.args);
        observer.inspect(|observer| observer.note_call(&call));
        let cwd = libc::AT_FDCWD as u64;
        let place = |folder, path| mender.resolve(call.pid, folder as i32, path);
        let rename = |from: Option<Place>, to: Option<Place>, flags| {
            mender.rename(&from?, &to?, RenameFlags::from_bits(flags as u32)?)
        };
        let result = match number {
            libc::SYS_execve | libc::SYS_execveat => {
                before_start();
                None
            }
            _ if !modest => None,
            libc::SYS_renameat2 => rename(place(a, b), place(c, d), e),
            RENAMEAT => rename(place(a, b), place(c, d), 0),
            libc::SYS_unlinkat => place(a, b).and_then(|place| mender.remove(&place)),
            _ if Some(number) == RENAME => rename(place(cwd, a), place(cwd, b), 0),
            _ if Some(number) == RMDIR => place(cwd, a).and_then(|place| mender.remove(&place)),
            _ => None,
        };
        listener.answer(
            call.id,
            result.map(|result| {
                result.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::XDEV))
            }),
        );
    }
}

struct Mender<'a> {
    built: &'a Built,
}

struct Place {
    parent: Folder,
    name: OsString,
    mount: u64,
    /// It was written with a final slash.
    must_be_folder: bool,
}

/// `None` leaves the call to the kernel.
type Mended = Option<io::Result<()>>;

impl Mender<'_> {
    fn resolve(&self, pid: u32, folder: i32, address: u64) -> Option<Place> {
        let mut buffer = [0; libc::PATH_MAX as usize];
        let read = sys::read_memory(pid, address, &mut buffer).ok()?;
        let text = std::ffi::CStr::from_bytes_until_nul(&buffer[..read]).ok()?.to_bytes();
        let path = Path::new(OsStr::from_bytes(text));
        // `Path` would read `a/.` as `a`, where the kernel refuses it.
        let name = path.file_name().filter(|name| {
            text.rsplit(|&byte| byte == b'/').find(|part| !part.is_empty()) == Some(name.as_bytes())
        })?;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let start = match folder {
            _ if path.is_absolute() => "/".into(),
            libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
            fd => format!("/proc/{pid}/fd/{fd}"),
        };
        let start = rustix::fs::openat(CWD, start, flags, Mode::empty()).ok()?;
        let way = Path::new(".").join(path.parent()?);
        let parent = Folder::from(
            rustix::fs::openat2(start, way, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
                .ok()?,
        );
        let mount = mount_id(&parent).ok().filter(|id| self.built.writable_mounts.contains(id))?;
        Some(Place { parent, name: name.to_owned(), mount, must_be_folder: text.ends_with(b"/") })
    }

    fn remove(&self, place: &Place) -> Mended {
        let attempt = || rustix::fs::unlinkat(&place.parent, &*place.name, AtFlags::REMOVEDIR);
        Some(match attempt() {
            Err(Errno::BUSY) => self.release_if_empty(place).and_then(|()| Ok(attempt()?)),
            removed => removed.map_err(Into::into),
        })
    }

    fn rename(&self, from: &Place, to: &Place, flags: RenameFlags) -> Mended {
        let is_folder = |place: &Place| {
            place.parent.status(&place.name).ok().flatten().is_some_and(|status| status.is_folder())
        };
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        if flags.contains(RenameFlags::WHITEOUT)
            || ((from.must_be_folder || to.must_be_folder) && !is_folder(from))
        {
            return None;
        }
        if from.mount != to.mount {
            return (!exchange).then(|| self.move_across(from, to, flags));
        }
        let moving: Vec<_> = [Some(from), exchange.then_some(to)]
            .into_iter()
            .flatten()
            .filter(|place| is_folder(place))
            .collect();
        if moving.is_empty() {
            return None;
        }
        let attempt =
            || rustix::fs::renameat_with(&from.parent, &*from.name, &to.parent, &*to.name, flags);
        Some(match attempt() {
            Err(Errno::XDEV | Errno::BUSY) => (|| {
                if !exchange {
                    self.release_if_empty(to)?;
                }
                moving.into_iter().try_for_each(|place| self.lift(place))?;
                Ok(attempt()?)
            })(),
            renamed => renamed.map_err(Into::into),
        })
    }

    /// Replaces a folder by a copy that lies wholly in the upper layer, and so can be renamed.
    fn lift(&self, place: &Place) -> io::Result<()> {
        let copy = self.copy_beside(place, place)?;
        self.delete(place)?;
        with_modes_overridden(|| place.parent.rename(&copy, &place.parent, &place.name))
    }

    fn move_across(&self, from: &Place, to: &Place, flags: RenameFlags) -> io::Result<()> {
        from.parent.status(&from.name)?.ok_or(Errno::NOENT)?;
        for place in [from, to] {
            rustix::fs::accessat(&place.parent, ".", Access::WRITE_OK, AtFlags::EACCESS)?;
        }
        if to.path()?.starts_with(from.path()?) {
            return Err(Errno::INVAL.into());
        }
        let copy = self.copy_beside(from, to)?;
        let attempt =
            || rustix::fs::renameat_with(&to.parent, &*copy, &to.parent, &*to.name, flags);
        let placed = match attempt() {
            Err(Errno::BUSY) => self.release_if_empty(to).and_then(|()| Ok(attempt()?)),
            placed => placed.map_err(Into::into),
        };
        match placed {
            Ok(()) => self.delete(from),
            Err(error) => with_modes_overridden(|| to.parent.remove_all(&copy)).and(Err(error)),
        }
    }

    /// The original stays whole until the copy is, so a full disk loses nothing.
    fn copy_beside(&self, from: &Place, to: &Place) -> io::Result<OsString> {
        let path = from.path()?;
        if self.built.writable_paths.iter().any(|fixed| fixed.starts_with(&path)) {
            return Err(Errno::BUSY.into());
        }
        let copy = OsString::from(format!(".world-moving-{}", std::process::id()));
        with_modes_overridden(|| {
            from.parent
                .copy(&from.name, &to.parent, &copy, Copying::Move)
                .inspect_err(|_| drop(to.parent.remove_all(&copy)))
        })?;
        Ok(copy)
    }

    fn delete(&self, place: &Place) -> io::Result<()> {
        self.unmount_beneath(place)?;
        with_modes_overridden(|| place.parent.remove_all(&place.name))
    }

    /// Makes way for a folder to be removed or replaced, if only its being a mount point prevents that.
    fn release_if_empty(&self, place: &Place) -> io::Result<()> {
        match with_modes_overridden(|| place.parent.folder(&place.name)?.list()) {
            Ok(names) if !names.is_empty() => Err(Errno::NOTEMPTY.into()),
            _ => self.unmount_beneath(place),
        }
    }

    fn unmount_beneath(&self, place: &Place) -> io::Result<()> {
        let path = place.path()?;
        for point in self.built.removable.iter().filter(|point| point.starts_with(&path)) {
            // It may be gone already, with a link in its place.
            if let Ok(Some((parent, name))) =
                Folder::open("/")?.parent_of(super::root::inner(point))
            {
                let _ =
                    unmount(parent.path_to(name), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
            }
        }
        Ok(())
    }
}

impl Place {
    fn path(&self) -> io::Result<PathBuf> {
        Ok(fs::read_link(path_of(&self.parent))?.join(&self.name))
    }
}

/// A real rename needs no right to what is inside a folder, so copying it must not either.
fn with_modes_overridden<T>(body: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    override_modes(true)?;
    let result = body();
    override_modes(false)?;
    result
}

/// Otherwise this thread has the command's own rights to files, so a call fails where the command's would.
fn override_modes(on: bool) -> io::Result<()> {
    let mut sets = capabilities(None)?;
    let modest = command_capabilities() | CapabilitySet::SYS_PTRACE | CapabilitySet::SYS_ADMIN;
    sets.effective = if on { sets.permitted } else { modest & sets.permitted };
    Ok(set_capabilities(None, sets)?)
}
