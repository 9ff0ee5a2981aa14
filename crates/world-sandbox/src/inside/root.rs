//! Builds the sandbox's file system on an empty root, then leaves the host's behind.

use std::{
    fs,
    io::{self, Write},
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::CWD,
    mount::{self, MountAttrFlags, MountPropagationFlags, MoveMountFlags, UnmountFlags},
    process,
};

use super::{
    mounts::{INERT, attach, clone_mount, mount_id, new_mount, tmpfs},
    sources::Sources,
};
use crate::{
    Layout, Mount, Result, SCRATCH_FOLDERS, SYSTEM_FOLDERS, Source, Step,
    error::During,
    files::{Folder, Status, if_present},
    sys,
};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
pub const RESOLVER_SETTINGS: &str = "nameserver 127.0.0.1\n";

pub struct Root {
    host: Folder,
    new: Folder,
    /// The ids of the mounts that a command can write.
    writable_mounts: Vec<u64>,
}

/// What keepers need to know of the finished file system.
pub struct Built {
    pub writable_paths: Vec<PathBuf>,
    pub writable_mounts: Vec<u64>,
    /// Mount points that a command may remove or rename.
    pub removable: Vec<PathBuf>,
    /// The sandbox's own folder on the host, for the watchdog to measure.
    pub own: Folder,
}

impl Built {
    fn of(layout: &Layout, own: Folder) -> Self {
        let (mut writable_paths, mut removable) =
            (SCRATCH_FOLDERS.map(PathBuf::from).to_vec(), Vec::new());
        for mount in &layout.mounts {
            match mount.source {
                Source::Overlay { removable: true, .. } => removable.push(mount.at.to_path_buf()),
                Source::Overlay { .. } | Source::Private(_) => {
                    writable_paths.push(mount.at.to_path_buf())
                }
                Source::Cover | Source::Link(_) | Source::ReadOnly(_) => {}
            }
        }
        Self { writable_paths, writable_mounts: Vec::new(), removable, own }
    }

    /// In a container, where nothing can be unmounted.
    pub fn by_engine(layout: &Layout, own: Folder) -> Result<Self> {
        let mut built = Self::of(layout, own);
        built.writable_paths.append(&mut built.removable);
        for path in &built.writable_paths {
            built.writable_mounts.push(
                Folder::open(path).and_then(mount_id).during_for(Step::Layout, path.display())?,
            );
        }
        Ok(built)
    }
}

impl Root {
    pub fn with_system_folders() -> Result<Self> {
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .during(Step::Mounts)?;
        let host = Folder::open("/").during(Step::Mounts)?;
        // Stacked on the old root, the new one hides nothing: lookups start beneath it until the pivot.
        let new = Folder::from(tmpfs("755").during(Step::Mounts)?);
        attach(&new, &host).during(Step::Mounts)?;
        let mut root = Self { host, new, writable_mounts: Vec::new() };
        for path in SYSTEM_FOLDERS {
            root.show_system_folder(Path::new(path)).during_for(Step::Mounts, path)?;
        }
        root.mount_new("proc", "/proc", MountAttrFlags::MOUNT_ATTR_NOEXEC)
            .during_for(Step::Mounts, "/proc")?;
        root.mount_new("sysfs", "/sys", MountAttrFlags::MOUNT_ATTR_RDONLY)
            .during_for(Step::Mounts, "/sys")?;
        root.cover(Path::new("/etc/resolv.conf"), RESOLVER_SETTINGS.as_bytes())
            .during_for(Step::Mounts, "/etc/resolv.conf")?;
        root.make_devices().during_for(Step::Mounts, "/dev")?;
        for path in SCRATCH_FOLDERS {
            tmpfs("1777")
                .and_then(|mount| root.attach_writable(mount, Path::new(path)))
                .during_for(Step::Mounts, path)?;
        }
        Ok(root)
    }

    /// `lent` holds an idmapped mount for each of the layout's roots, or none at all.
    pub fn finish(mut self, layout: &Layout, lent: Vec<OwnedFd>) -> Result<Built> {
        let sources = Sources::open(&self.host, layout, lent)?;
        let mut overlays = sources.overlays(&layout.mounts)?.into_iter();
        layout.mounts.iter().try_for_each(|mount| self.add(mount, &sources, &mut overlays))?;
        let own = sources.folder(&layout.own).during(Step::Mounts)?;
        self.pivot().during(Step::Mounts)?;
        Ok(Built { writable_mounts: self.writable_mounts, ..Built::of(layout, own) })
    }

    fn add(
        &mut self,
        Mount { at, source }: &Mount,
        sources: &Sources,
        overlays: &mut impl Iterator<Item = OwnedFd>,
    ) -> Result<()> {
        let attached = match source {
            Source::Cover => self.cover(at, b""),
            Source::Link(target) => {
                self.mount_point(at.parent().unwrap_or(at)).and_then(|parent| {
                    parent.make_link(at.file_name().unwrap_or_default(), target.bytes())
                })
            }
            Source::ReadOnly(path) => sources
                .root(path)
                .and_then(|source| self.show_read_only(clone_mount(source, "")?, at)),
            Source::Private(path) => {
                sources.folder(path).and_then(|folder| clone_mount(folder, "")).and_then(|mount| {
                    sys::set_mount_attributes(
                        &mount,
                        libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV,
                        None,
                    )?;
                    self.attach_writable(mount, at)
                })
            }
            Source::Overlay { .. } => {
                self.attach_writable(overlays.next().expect("one was made for each"), at)
            }
        };
        attached.during_for(Step::Layout, at)
    }

    fn show_system_folder(&self, path: &Path) -> io::Result<()> {
        match if_present(fs::symlink_metadata(path))? {
            Some(found) if found.is_symlink() && path.parent() == Some(Path::new("/")) => {
                self.new.make_link(
                    inner(path).as_os_str(),
                    fs::read_link(path)?.as_os_str().as_encoded_bytes(),
                )
            }
            Some(found) if found.is_dir() => self.show_read_only(clone_mount(CWD, path)?, path),
            _ => Ok(()),
        }
    }

    fn make_devices(&self) -> io::Result<()> {
        let dev = self.mount_point(Path::new("/dev"))?;
        for name in DEVICES {
            attach(
                clone_mount(CWD, Path::new("/dev").join(name))?,
                dev.create(name.as_ref(), 0o666)?,
            )?;
        }
        for (name, target) in DEVICE_LINKS {
            dev.make_link(name.as_ref(), target.as_bytes())?;
        }
        let terminals = new_mount(
            "devpts",
            &[("ptmxmode", "666"), ("mode", "620")],
            MountAttrFlags::MOUNT_ATTR_NOSUID,
        )?;
        attach(terminals, self.mount_point(Path::new("/dev/pts"))?)
    }

    fn mount_new(&self, kind: &str, at: &str, flags: MountAttrFlags) -> io::Result<()> {
        attach(new_mount(kind, &[], flags | INERT)?, self.mount_point(Path::new(at))?)
    }

    fn show_read_only(&self, mount: OwnedFd, at: &Path) -> io::Result<()> {
        sys::set_mount_attributes(&mount, sys::MOUNT_READ_ONLY, None)?;
        if Status::of(&mount)?.is_folder() {
            return attach(mount, self.mount_point(at)?);
        }
        let (parent, name) =
            (self.mount_point(at.parent().unwrap_or(at))?, at.file_name().unwrap_or_default());
        if parent.status(name)?.is_none() {
            parent.create(name, 0o600)?;
        }
        Ok(mount::move_mount(mount, "", parent, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    /// A file seems to hold `content`, and a folder nothing.
    fn cover(&self, at: &Path, content: &[u8]) -> io::Result<()> {
        let Some(status) = self.new.status_at(inner(at))? else { return Ok(()) };
        let (covers, name) = (self.new.make_folders("run/world/covers")?, status.inode.to_string());
        if status.is_folder() {
            covers.make_folder(name.as_ref())?;
        } else if covers.status(name.as_ref())?.is_none() {
            covers.create(name.as_ref(), 0o644)?.write_all(content)?;
        }
        self.show_read_only(clone_mount(covers, name)?, at)
    }

    fn attach_writable(&mut self, mount: OwnedFd, at: &Path) -> io::Result<()> {
        attach(&mount, self.mount_point(at)?)?;
        self.writable_mounts.push(mount_id(&mount)?);
        Ok(())
    }

    /// An earlier command may have left a link on the way, which must not be followed.
    fn mount_point(&self, at: &Path) -> io::Result<Folder> {
        self.new.make_folders(inner(at))
    }

    fn pivot(&self) -> io::Result<()> {
        process::fchdir(&self.new)?;
        process::pivot_root(".", ".")?;
        Ok(mount::unmount(".", UnmountFlags::DETACH)?)
    }
}

pub fn inner(absolute: &Path) -> &Path {
    absolute.trim_prefix("/")
}
