//! Builds the sandbox's file system on an empty root, then leaves the host's behind.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{AtFlags, CWD, StatxFlags},
    mount::{
        self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
        OpenTreeFlags, UnmountFlags,
    },
    process,
};
use world_core::Raw;

use crate::{
    Layout, Mount, Result, SYSTEM_FOLDERS, Source, Step,
    error::During,
    files::{Folder, if_present, layer, path_of},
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
/// Writable, private and in memory.
pub const SCRATCH_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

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
        let (mut writable_paths, mut removable) =
            (SCRATCH_FOLDERS.map(PathBuf::from).to_vec(), Vec::new());
        for mount in &layout.mounts {
            self.add(mount, &sources)?;
            match mount.source {
                Source::Overlay { removable: true, .. } => removable.push(mount.at.to_path_buf()),
                Source::Overlay { .. } | Source::Private(_) => {
                    writable_paths.push(mount.at.to_path_buf())
                }
                Source::Cover | Source::Seed(_) => {}
            }
        }
        let own = sources.folder(&layout.own).during(Step::Mounts)?;
        self.pivot().during(Step::Mounts)?;
        Ok(Built { writable_paths, writable_mounts: self.writable_mounts, removable, own })
    }

    fn add(&mut self, Mount { at, source }: &Mount, sources: &Sources) -> Result<()> {
        let attached = match source {
            Source::Cover => self.cover(at),
            Source::Seed(content) => self.seed(at, content.bytes()),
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
            Source::Overlay { lower, layers, hidden, .. } => {
                let mount = sources.overlay(lower, layers, hidden).during_for(Step::Overlay, at)?;
                self.attach_writable(mount, at)
            }
        };
        attached.during_for(Step::Mounts, at)
    }

    fn show_system_folder(&self, path: &Path) -> io::Result<()> {
        match if_present(fs::symlink_metadata(path))? {
            Some(found) if found.is_symlink() && path.parent() == Some(Path::new("/")) => {
                self.new.make_link(
                    inner(path).as_os_str(),
                    fs::read_link(path)?.as_os_str().as_encoded_bytes(),
                )
            }
            Some(found) if found.is_dir() => {
                let mount = clone_mount(CWD, path)?;
                sys::set_mount_attributes(&mount, sys::MOUNT_READ_ONLY, None)?;
                attach(mount, self.mount_point(path)?)
            }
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

    fn cover(&self, at: &Path) -> io::Result<()> {
        let Some(status) = self.new.status_at(inner(at))? else { return Ok(()) };
        if status.is_folder() {
            return attach(
                new_mount("tmpfs", &[("mode", "755")], INERT | MountAttrFlags::MOUNT_ATTR_RDONLY)?,
                self.new.enter(inner(at))?,
            );
        }
        let (parent, name) = self.new.parent_of(inner(at))?.ok_or(io::ErrorKind::NotFound)?;
        Ok(mount::move_mount(
            clone_mount(CWD, "/dev/null")?,
            "",
            parent,
            name,
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
        )?)
    }

    fn seed(&self, at: &Path, content: &[u8]) -> io::Result<()> {
        let parent = self.mount_point(at.parent().unwrap_or(at))?;
        match parent.create(at.file_name().unwrap_or_default(), 0o600) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created?.write_all(content),
        }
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
        mount::unmount(".", UnmountFlags::DETACH)?;
        let flags = mount::MountFlags::BIND
            | mount::MountFlags::RDONLY
            | mount::MountFlags::NOSUID
            | mount::MountFlags::NODEV;
        Ok(mount::mount_remount("/", flags, "")?)
    }
}

/// The host folders that a layout draws on, opened in this mount namespace, as overlays require.
struct Sources<'a> {
    roots: Vec<(&'a Raw, Folder)>,
    /// Where mounts that serve only as layers are attached: in the old root, so they leave with it.
    stage: Folder,
}

impl<'a> Sources<'a> {
    fn open(host: &Folder, layout: &'a Layout, lent: Vec<OwnedFd>) -> Result<Self> {
        let stage = host.enter("sys").during(Step::Mounts)?;
        let mut lent = lent.into_iter();
        let roots = layout.roots().into_iter().map(|path| {
            let folder = match lent.next() {
                Some(mount) => attach(&mount, &stage).map(|()| mount.into()),
                None => host.enter(inner(path)),
            };
            Ok((path, folder.during_for(Step::Mounts, path)?))
        });
        Ok(Self { roots: roots.collect::<Result<_>>()?, stage })
    }

    fn folder(&self, path: &Raw) -> io::Result<Folder> {
        let (state, folder) = &self.roots[0];
        match path.strip_prefix(state) {
            Ok(rest) => folder.folder(rest),
            Err(_) => self
                .roots
                .iter()
                .find(|(root, _)| *root == path)
                .ok_or(io::ErrorKind::NotFound)?
                .1
                .enter(""),
        }
    }

    fn overlay(&self, lower: &[Raw], layers: &Raw, hidden: &[Raw]) -> io::Result<OwnedFd> {
        let mut lower =
            lower.iter().map(|path| self.folder(path)).collect::<io::Result<Vec<_>>>()?;
        if lower.is_empty() || !hidden.is_empty() {
            lower.insert(0, self.mask(hidden, lower.first())?);
        }
        let layers = self.folder(layers)?;
        let (upper, work) = (layers.enter("upper")?, layers.enter("work")?);
        // A volatile mount leaves a mark that refuses the next one, in case of a crash. What was
        // acknowledged is in the store, and the caller checks the layer against it after a reboot.
        work.remove_all(OsStr::new("work"))?;
        let name = |folder: &Folder| path_of(folder).display().to_string();
        let lower = lower.iter().map(name).collect::<Vec<_>>().join(":");
        // Without `volatile`, unmounting would sync the whole disk.
        let options = [
            ("lowerdir", &*lower),
            ("upperdir", &name(&upper)),
            ("workdir", &name(&work)),
            ("userxattr", ""),
            ("volatile", ""),
            ("xino", "off"),
            ("index", "off"),
        ];
        new_mount("overlay", &options, INERT)
    }

    /// A layer of whiteouts. Its folders lend the overlay their modes and times, so they copy those below.
    fn mask(&self, hidden: &[Raw], below: Option<&Folder>) -> io::Result<Folder> {
        let mask = Folder::from(tmpfs("755")?);
        attach(&mask, &self.stage)?;
        for path in hidden {
            let parent = mask.make_folders(path.parent().unwrap_or(path))?;
            layer::make_whiteout(&parent, path.file_name().unwrap_or_default())?;
        }
        for path in hidden.iter().flat_map(|path| path.ancestors().skip(1)) {
            if let (Some((parent, name)), Some(below)) = (mask.parent_of(path)?, below)
                && let Some(status) = below.status_at(path)?
            {
                parent.set_mode(name, status.mode)?;
                parent.set_mtime(name, status.mtime_ns)?;
            }
        }
        Ok(mask)
    }
}

const INERT: MountAttrFlags =
    MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

fn tmpfs(mode: &str) -> io::Result<OwnedFd> {
    new_mount("tmpfs", &[("mode", mode)], INERT)
}

/// An option with an empty value is a flag.
fn new_mount(kind: &str, options: &[(&str, &str)], flags: MountAttrFlags) -> io::Result<OwnedFd> {
    let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        match value {
            "" => mount::fsconfig_set_flag(&context, key)?,
            _ => mount::fsconfig_set_string(&context, key, value)?,
        }
    }
    mount::fsconfig_create(&context)?;
    Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?)
}

fn clone_mount(from: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(mount::open_tree(from, path.as_ref(), flags)?)
}

fn attach(mount: impl AsFd, at: impl AsFd) -> io::Result<()> {
    Ok(mount::move_mount(
        mount,
        "",
        at,
        "",
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH,
    )?)
}

pub fn mount_id(fd: impl AsFd) -> io::Result<u64> {
    Ok(rustix::fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id)
}

pub fn inner(absolute: &Path) -> &Path {
    absolute.strip_prefix("/").unwrap_or(absolute)
}
