//! Copying, measuring and removing whole folders, whatever a sandbox left in them.

use std::{ffi::OsStr, io};

use rustix::{
    fs::{self, AtFlags, FileType, Mode},
    io::Errno,
};

use super::{Folder, if_present, layer};

/// How deep folders may nest. It bounds recursion and open descriptors.
pub const DEPTH_MAX: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Copying {
    /// The original is about to go, so the copy may share its files.
    Move,
    /// An overlay's upper layer, with its whiteouts and opaque marks.
    Layer,
}

impl Folder {
    /// Copies an entry and all in it, keeping modes and times.
    pub fn copy(&self, name: &OsStr, to: &Self, new_name: &OsStr, how: Copying) -> io::Result<()> {
        self.copy_at_depth(name, to, new_name, how, 0)
    }

    fn copy_at_depth(
        &self,
        name: &OsStr,
        to: &Self,
        new_name: &OsStr,
        how: Copying,
        depth: usize,
    ) -> io::Result<()> {
        let Some(status) = self.status(name)? else { return Ok(()) };
        match status.kind {
            FileType::Directory => self.while_readable(name, &status, || {
                let (source, target) =
                    (self.folder_within(name, depth)?, to.make_folders(new_name)?);
                if how == Copying::Layer && layer::is_opaque(&source)? {
                    layer::make_opaque(&target)?;
                }
                source.list()?.iter().try_for_each(|(name, _)| {
                    source.copy_at_depth(name, &target, name, how, depth + 1)
                })
            })?,
            _ if how == Copying::Move
                && fs::linkat(self, name, to, new_name, AtFlags::empty()).is_ok() =>
            {
                return Ok(());
            }
            FileType::RegularFile => {
                let (mut source, _) = self.while_readable(name, &status, || self.file(name))?;
                io::copy(&mut source, &mut to.create(new_name, 0o600)?)?;
            }
            FileType::Symlink => {
                to.make_link(new_name, self.read_link(name)?.as_encoded_bytes())?
            }
            kind => fs::mknodat(to, new_name, kind, Mode::empty(), status.device_number)?,
        }
        if status.kind != FileType::Symlink {
            to.set_mode(new_name, status.mode)?;
        }
        to.set_mtime(new_name, status.mtime_ns)
    }

    /// The space that this folder's content takes on disk.
    pub fn disk_bytes(&self) -> io::Result<u64> {
        self.disk_bytes_at_depth(0)
    }

    fn disk_bytes_at_depth(&self, depth: usize) -> io::Result<u64> {
        let mut bytes = 0;
        for (name, _) in self.list()? {
            let Some(status) = self.status(&name)? else { continue };
            bytes += status.disk_bytes;
            if status.is_folder()
                && let Some(folder) = if_present(self.folder_within(&name, depth))?
            {
                bytes += if_present(folder.disk_bytes_at_depth(depth + 1))?.unwrap_or(0);
            }
        }
        Ok(bytes)
    }

    /// Removes an entry and all in it, at any depth and whatever its modes. Others may be removing it too.
    pub fn remove_all(&self, name: &OsStr) -> io::Result<()> {
        if !holds_more(self.remove(name))? {
            return Ok(());
        }
        if let Some(top) = if_present(self.open_up(name))? {
            let mut hoisted = 0;
            while if_present(top.empty_into(&top, &mut hoisted, 0))? == Some(true) {}
        }
        self.remove(name)
    }

    /// Removes all but the folders from one of at most `count` entries. Tells whether it could.
    pub fn remove_few_files(&self, count: &mut usize) -> io::Result<bool> {
        for (name, kind) in self.list()? {
            let Some(left) = count.checked_sub(1) else { return Ok(false) };
            *count = left;
            if kind != FileType::Directory {
                self.remove(&name)?;
            } else if !self.open_up(&name)?.remove_few_files(count)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Moves what lies too deep up into `top` for a later pass, and tells whether it did.
    fn empty_into(&self, top: &Self, hoisted: &mut u64, depth: usize) -> io::Result<bool> {
        const PASS_DEPTH: usize = 32;
        let before = *hoisted;
        for (name, kind) in self.list()? {
            if kind != FileType::Directory && !holds_more(self.remove(&name))? {
                continue;
            }
            if depth < PASS_DEPTH {
                let removed = fs::unlinkat(self, &*name, AtFlags::REMOVEDIR).map_err(Into::into);
                if if_present(holds_more(removed))? == Some(true) {
                    if_present(
                        self.open_up(&name).and_then(|it| it.empty_into(top, hoisted, depth + 1)),
                    )?;
                    self.remove(&name)?;
                }
            } else {
                self.set_mode(&name, 0o700)?;
                *hoisted += 1;
                let inode = self.status(&name)?.map_or(0, |status| status.inode);
                self.rename(&name, top, format!("hoisted-{inode}-{hoisted}").as_ref())?;
            }
        }
        Ok(*hoisted > before)
    }

    fn open_up(&self, name: &OsStr) -> io::Result<Self> {
        if self.status(name)?.is_some_and(|status| status.mode & 0o700 != 0o700) {
            self.set_mode(name, 0o700)?;
        }
        self.folder(name)
    }

    /// Opens a subfolder, unless this one already lies at the greatest depth.
    pub fn folder_within(&self, name: &OsStr, depth: usize) -> io::Result<Self> {
        if depth >= DEPTH_MAX {
            return Err(io::Error::other(format!("folders nest more than {DEPTH_MAX} deep")));
        }
        self.folder(name)
    }
}

fn holds_more(removed: io::Result<()>) -> io::Result<bool> {
    match removed {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NOTEMPTY) => Ok(true),
        removed => removed.map(|()| false),
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn with_tree(files: usize) -> (tempfile::TempDir, Folder) {
        let scratch = tempfile::tempdir().unwrap();
        let top = Folder::open(scratch.path()).unwrap();
        for number in 0..files {
            let folder = top.make_folders(format!("tree/{}/{number}", number % 10)).unwrap();
            folder.create("file".as_ref(), 0o600).unwrap();
        }
        (scratch, top)
    }

    #[test]
    fn two_can_remove_one_tree_at_once() {
        let (_scratch, top) = with_tree(300);
        let remove = || top.remove_all("tree".as_ref()).unwrap();
        thread::scope(|scope| (scope.spawn(remove), remove()).1);
        assert_eq!(top.list().unwrap(), []);
    }

    #[test]
    fn few_files_are_removed_and_many_are_noticed() {
        let (scratch, top) = with_tree(2);
        assert!(!with_tree(2).1.remove_few_files(&mut 6).unwrap());
        assert!(top.remove_few_files(&mut 7).unwrap());
        assert_eq!(scratch.path().join("tree/1/1").read_dir().unwrap().count(), 0);
    }
}
