use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{
        self, AtFlags, FileType, Mode, OFlags, RawDir, ResolveFlags, SeekFrom, Timespec, Timestamps,
    },
    io::Errno,
};

/// An open folder. A `name` is one component in it. A `path` is relative, stays beneath it and
/// passes through no symbolic link; the empty path is the folder itself.
#[derive(Debug)]
pub struct Folder(OwnedFd);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub kind: FileType,
    /// Permission bits.
    pub mode: u16,
    pub size: u64,
    pub disk_bytes: u64,
    pub mtime_ns: i64,
    pub ctime_ns: i64,
    pub inode: u64,
    pub device_number: u64,
    pub owner: (u32, u32),
}

impl Folder {
    /// Follows links, so the path must be one that no sandbox can write.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        Ok(Self(fs::open(path.as_ref(), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?))
    }

    pub fn folder(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.open_beneath(path.as_ref(), OFlags::DIRECTORY).map(Self)
    }

    /// Like [`Folder::folder`], but needs no right to read it, and cannot list it.
    pub fn enter(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.open_beneath(path.as_ref(), OFlags::DIRECTORY | OFlags::PATH).map(Self)
    }

    /// Holds on to an entry of any kind, without opening it.
    pub fn handle(&self, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
        self.open_beneath(path.as_ref(), OFlags::PATH)
    }

    /// The folder that holds `path`, and its name there. `None` if the way is missing or not all folders.
    pub fn parent_of<'a>(&self, path: &'a Path) -> io::Result<Option<(Self, &'a OsStr)>> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        Ok(if_present(self.enter(parent))?.map(|parent| (parent, name)))
    }

    /// Opens a regular file for reading. Anything else is an error, and never blocks.
    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<(File, Status)> {
        let fd = self.open_beneath(path.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY)?;
        match Status::of(&fd)? {
            status if status.kind == FileType::RegularFile => Ok((fd.into(), status)),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
        }
    }

    /// Creates a file that does not exist yet. The umask applies.
    pub fn create(&self, name: &OsStr, mode: u16) -> io::Result<File> {
        let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::CLOEXEC;
        Ok(fs::openat(self, name, flags, Mode::from_raw_mode(mode.into()))?.into())
    }

    /// Sorted by name. The type is `Unknown` on file systems that do not tell it.
    pub fn list(&self) -> io::Result<Vec<(OsString, FileType)>> {
        fs::seek(self, SeekFrom::Start(0))?;
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut names) = (RawDir::new(self, &mut buffer), Vec::new());
        while let Some(entry) = reader.next().transpose()? {
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push((OsStr::from_bytes(name).to_owned(), entry.file_type()));
            }
        }
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(names)
    }

    pub fn status(&self, name: &OsStr) -> io::Result<Option<Status>> {
        Ok(if_present(fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).map_err(Into::into))?
            .map(Status::from))
    }

    pub fn status_at(&self, path: &Path) -> io::Result<Option<Status>> {
        self.parent_of(path)?.map_or(Ok(None), |(parent, name)| parent.status(name))
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(self, name, Vec::new())?.into_bytes()))
    }

    pub fn make_link(&self, name: &OsStr, target: &[u8]) -> io::Result<()> {
        Ok(fs::symlinkat(target, self, name)?)
    }

    /// Makes a folder for the owner alone, unless the name is taken. Tells whether it did.
    pub fn make_folder(&self, name: &OsStr) -> io::Result<bool> {
        match fs::mkdirat(self, name, Mode::RWXU) {
            Err(Errno::EXIST) => Ok(false),
            made => Ok(made.map(|()| true)?),
        }
    }

    /// Opens a folder, making what is missing of its path.
    pub fn make_folders(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        match (self.folder(path), path.parent().zip(path.file_name())) {
            (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
                let parent = self.make_folders(parent)?;
                parent.make_folder(name)?;
                parent.folder(name)
            }
            (opened, _) => opened,
        }
    }

    /// Like [`Folder::make_folders`], with this mode for those that it makes. The result cannot be listed.
    pub fn make_way(&self, path: &Path, mode: u16) -> io::Result<Self> {
        self.enter(path).or_else(|_| {
            path.iter().try_fold(self.enter("")?, |parent, name| {
                if parent.make_folder(name)? {
                    parent.set_mode(name, mode)?;
                }
                parent
                    .enter(name)
                    .map_err(|error| io::Error::new(error.kind(), "a file or a link is in the way"))
            })
        })
    }

    pub fn set_mode(&self, name: &OsStr, mode: u16) -> io::Result<()> {
        let fd = self.handle(name)?;
        Ok(fs::chmod(path_of(&fd), Mode::from_raw_mode(mode.into()))?)
    }

    pub fn set_mtime(&self, name: &OsStr, mtime_ns: i64) -> io::Result<()> {
        let time = Timespec {
            tv_sec: mtime_ns.div_euclid(1_000_000_000),
            tv_nsec: mtime_ns.rem_euclid(1_000_000_000),
        };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(fs::utimensat(self, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn set_owner(&self, name: &OsStr, (uid, gid): (u32, u32)) -> io::Result<()> {
        let (uid, gid) = (fs::Uid::from_raw(uid), fs::Gid::from_raw(gid));
        Ok(fs::chownat(self, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// Removes a file, a link or an empty folder. It is no error if there is none.
    pub fn remove(&self, name: &OsStr) -> io::Result<()> {
        let removed = match fs::unlinkat(self, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => fs::unlinkat(self, name, AtFlags::REMOVEDIR),
            removed => removed,
        };
        match removed {
            Err(Errno::NOENT) => Ok(()),
            removed => Ok(removed?),
        }
    }

    pub fn rename(&self, name: &OsStr, to: &Self, new_name: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(self, name, to, new_name)?)
    }

    /// Runs `body` with the owner's right to read an entry, which `chmod` may have taken away.
    pub fn while_readable<T, E: From<io::Error>>(
        &self,
        name: &OsStr,
        status: &Status,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let needed = if status.is_folder() { 0o500 } else { 0o400 };
        if status.mode & needed == needed || rustix::process::geteuid().is_root() {
            return body();
        }
        self.set_mode(name, status.mode | needed)?;
        let result = body();
        self.set_mode(name, status.mode)?;
        result
    }

    /// Like [`Folder::while_readable`], for every folder along `path`.
    pub fn while_passable<T, E: From<io::Error>>(
        &self,
        path: &Path,
        body: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        fn along<T, E: From<io::Error>>(
            folder: &Folder,
            mut rest: std::path::Iter,
            body: impl FnOnce() -> Result<T, E>,
        ) -> Result<T, E> {
            let Some(name) = rest.next() else { return body() };
            match folder.status(name)?.filter(Status::is_folder) {
                Some(status) => {
                    folder.while_readable(name, &status, || along(&folder.enter(name)?, rest, body))
                }
                None => body(),
            }
        }
        match self.folder(path.join(".")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                along(self, path.iter(), body)
            }
            _ => body(),
        }
    }

    /// A short path to `name`, for calls that take no descriptor.
    pub fn path_to(&self, name: impl AsRef<Path>) -> PathBuf {
        path_of(self).join(name)
    }

    fn open_beneath(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let path = if path.is_empty() { Path::new(".") } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(fs::openat2(self, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
    }
}

impl Status {
    pub fn of(fd: impl AsFd) -> io::Result<Self> {
        Ok(fs::fstat(fd)?.into())
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }
}

impl From<fs::Stat> for Status {
    fn from(stat: fs::Stat) -> Self {
        let nanoseconds =
            |seconds: i64, rest| seconds.saturating_mul(1_000_000_000).saturating_add(rest as i64);
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: (stat.st_mode & 0o7777) as u16,
            size: stat.st_size as u64,
            disk_bytes: stat.st_blocks as u64 * 512,
            mtime_ns: nanoseconds(stat.st_mtime, stat.st_mtime_nsec),
            ctime_ns: nanoseconds(stat.st_ctime, stat.st_ctime_nsec),
            inode: stat.st_ino,
            device_number: stat.st_rdev,
            owner: (stat.st_uid, stat.st_gid),
        }
    }
}

impl From<OwnedFd> for Folder {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Counts a path that is missing, or whose way is blocked by a file or a link, as absent.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
            ) =>
        {
            Ok(None)
        }
        result => result.map(Some),
    }
}

pub(crate) fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}
