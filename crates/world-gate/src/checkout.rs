//! The exact files of a commit, in a private folder that nothing else writes.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{
        self,
        ErrorKind::{NotADirectory, NotFound},
        Read,
    },
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use world_core::{Raw, locked, size};
use world_kernel::extension::Files;
use world_sandbox::threads::side_by_side;

use crate::{
    Error, Result,
    git::{Commit, Entry, Git, Mode, Objects, entries, is_plain_name},
    loose::{self, LooseFiles},
    policy::pattern::FilePattern,
};

/// A few small trees can name each other into a vast one.
const ENTRIES_MAX: usize = 2_000_000;
const BYTES_MAX: u64 = 64 << 30;
const LINK_BYTES_MAX: u64 = 4096;
/// Each thread has a git of its own to start.
const BLOBS_PER_THREAD_MIN: usize = 200;

pub struct Checkout {
    pub commit: Commit,
    top: PathBuf,
    /// All but the folders, sorted, with their sizes.
    files: Vec<(PathBuf, u64)>,
    entries: usize,
    bytes: AtomicU64,
}

impl Checkout {
    /// `repository` is the top of the working folder, beneath which submodules are found. `top` is empty.
    pub fn write(repository: &Path, commit: &str, top: PathBuf) -> Result<Self> {
        let git = Git::at(repository)?;
        let mut objects = Objects::of(&git)?;
        let commit = objects.commit(commit)?;
        let tree = commit.tree.clone();
        let mut checkout = Self { commit, top, files: Vec::new(), entries: 0, bytes: 0.into() };
        checkout.add(repository, (&git, objects), (PathBuf::new(), tree))?;
        checkout.files.sort();
        Ok(checkout)
    }

    pub fn of_files(files: &LooseFiles, top: PathBuf) -> Result<Self> {
        let mut listed = Vec::new();
        for (name, content) in files {
            let path = Path::new(name);
            if !is_plain_name(name.as_bytes()) {
                return Err(Error::refused(format!("{} is not a file's name", Raw::new(path)), ""));
            }
            write_blob(&top.join(path), Mode::File, &mut &content[..]).map_err(at(path))?;
            listed.push((path.into(), content.len() as u64));
        }
        Ok(Self { commit: loose::commit(files), top, files: listed, entries: 0, bytes: 0.into() })
    }

    pub fn files(&self) -> &[(PathBuf, u64)] {
        &self.files
    }

    pub fn matching<'a>(&'a self, pattern: &'a FilePattern) -> impl Iterator<Item = &'a Path> {
        self.files.iter().map(|(path, _)| &**path).filter(|path| pattern.matches(path))
    }

    pub fn is_link(&self, path: &Path) -> bool {
        path.ancestors().any(|part| self.top.join(part).is_symlink())
    }

    /// Where a path of the commit is on the host. A link is followed as far as it stays inside.
    pub fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        match self.top.join(path).canonicalize() {
            Ok(real) if real.starts_with(&self.top) => Ok(real),
            Err(_) if !self.is_link(path) => {
                Err(io::Error::new(NotFound, "the commit has no such file"))
            }
            _ => Err(io::Error::other("it is a link that leads out of the commit")),
        }
    }

    /// Every entry is made anew, so two of one name fail, and none can be written through a link.
    fn add(
        &mut self,
        repository: &Path,
        (git, mut objects): (&Git, Objects),
        root: (PathBuf, String),
    ) -> Result<()> {
        let (mut folders, mut blobs) = (vec![root], Vec::new());
        while let Some((folder, tree)) = folders.pop() {
            for entry in entries(&tree, &objects.whole(&tree, "tree")?)? {
                let path = folder.join(&entry.name);
                self.entries += 1;
                if self.entries > ENTRIES_MAX {
                    return Err(Error::refused(
                        format!("the commit has more than {ENTRIES_MAX} files"),
                        "",
                    ));
                } else if !matches!(entry.mode, Mode::Folder | Mode::Submodule) {
                    blobs.push((path, entry));
                    continue;
                }
                let made = self.top.join(&path);
                fs::create_dir(&made)
                    .and_then(|()| fs::set_permissions(&made, Permissions::from_mode(0o755)))
                    .map_err(at(&path))?;
                match entry.mode {
                    Mode::Submodule => self.add_submodule(repository, path, &entry.id)?,
                    _ => folders.push((path, entry.id)),
                }
            }
        }
        let idle = Mutex::new(Some(objects));
        let write = |some: &[(PathBuf, Entry)]| {
            let objects = locked(&idle).take();
            self.write_blobs(objects.map_or_else(|| Objects::of(git), Ok)?, some)
        };
        let written = side_by_side(&blobs, BLOBS_PER_THREAD_MIN, write)?;
        self.files.extend(written);
        Ok(())
    }

    fn write_blobs(
        &self,
        mut objects: Objects,
        blobs: &[(PathBuf, Entry)],
    ) -> Result<Vec<(PathBuf, u64)>> {
        let (ids, mut written) =
            (Vec::from_iter(blobs.iter().map(|(_, entry)| &*entry.id)), Vec::new());
        objects.each(&ids, "blob", |position, bytes, content| {
            let (path, entry) = &blobs[position];
            let bytes = bytes.min(BYTES_MAX + 1);
            if self.bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > BYTES_MAX {
                return Err(Error::refused(
                    format!("the commit holds more than {}", size::format(BYTES_MAX)),
                    "",
                ));
            }
            written.push((path.clone(), bytes));
            write_blob(&self.top.join(path), entry.mode, content).map_err(at(path))
        })?;
        Ok(written)
    }

    fn add_submodule(&mut self, repository: &Path, path: PathBuf, commit: &str) -> Result<()> {
        let open = |git: Git| {
            let mut objects = Objects::of(&git).ok()?;
            objects.commit(commit).ok().map(|commit| (git, objects, commit.tree))
        };
        // It may have moved or gone since. Objects are checked against their ids, so any source will do.
        let found = match Git::at(&repository.join(&path)).ok().and_then(open) {
            None => Git::of_kept_submodules(repository)?.into_iter().find_map(open),
            found => found,
        };
        let (git, objects, tree) = found.ok_or_else(|| {
            Error::refused(
                format!("the submodule {} lacks its commit {commit}", Raw::new(&path)),
                "Check out the commit to attest, and `git submodule update --init --recursive` fetches it.",
            )
        })?;
        self.add(repository, (&git, objects), (path, tree))
    }
}

fn write_blob(path: &Path, mode: Mode, content: &mut dyn Read) -> io::Result<()> {
    if mode == Mode::Link {
        let mut target = Vec::new();
        content.take(LINK_BYTES_MAX).read_to_end(&mut target)?;
        return symlink(OsStr::from_bytes(&target), path);
    }
    let mut file = File::create_new(path)?;
    io::copy(content, &mut file)?;
    file.set_permissions(Permissions::from_mode(if mode == Mode::Executable {
        0o755
    } else {
        0o644
    }))
}

impl Files for Checkout {
    fn text(&self, path: &Path) -> Result<String> {
        let read = |real: PathBuf| match real.metadata()?.len() > world_sim::FILE_BYTES_MAX as u64 {
            true => Err(io::Error::other("it is too large")),
            false => fs::read_to_string(real),
        };
        self.locate(path).and_then(read).map_err(at(path))
    }

    fn list(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>> {
        let list = |real| fs::read_dir(real)?.map(|it| Ok(folder.join(it?.file_name()))).collect();
        match self.locate(folder).and_then(list) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
            listed => listed.map(Some).map_err(at(folder)),
        }
    }
}

pub fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { path: Raw::new(path), cause }
}
