//! The host's side of a layout, and the overlays that are made of it.

use std::{ffi::OsStr, io, os::fd::OwnedFd};

use world_core::Raw;

use super::{
    mounts::{INERT, attach, mount_id, new_mount, tmpfs},
    root::inner,
};
use crate::{
    Layout, Mount, Result, Source, Step,
    error::During,
    files::{Folder, Status, layer, path_of},
    threads::side_by_side,
};

/// The host folders that a layout draws on, opened in this mount namespace, as overlays require.
pub struct Sources<'a> {
    roots: Vec<(&'a Raw, Folder)>,
    /// Where mounts that serve only as layers are attached: in the old root, so they leave with it.
    stage: Folder,
}

impl<'a> Sources<'a> {
    pub fn open(host: &Folder, layout: &'a Layout, lent: Vec<OwnedFd>) -> Result<Self> {
        let make_stage = || -> io::Result<Folder> {
            let stage = Folder::from(tmpfs("700")?);
            attach(&stage, host.enter("sys")?).map(|()| stage)
        };
        let mut sources = Self { roots: Vec::new(), stage: make_stage().during(Step::Mounts)? };
        let mut lent = lent.into_iter();
        for path in layout.roots() {
            let folder = match lent.next() {
                Some(mount) => sources.staged(mount),
                None => host.handle(inner(path)).map(Folder::from),
            };
            sources.roots.push((path, folder.during_for(Step::Layout, path)?));
        }
        Ok(sources)
    }

    /// Each gets a place of its own. A copy of a mount takes along all that lie on top of it, and would show those.
    fn staged(&self, mount: OwnedFd) -> io::Result<Folder> {
        let name = mount_id(&mount)?.to_string();
        // A file can be mounted only on a file.
        match Status::of(&mount)?.is_folder() {
            true => attach(&mount, self.stage.make_folders(name)?),
            false => attach(&mount, self.stage.create(name.as_ref(), 0o600)?),
        }?;
        Ok(mount.into())
    }

    pub fn folder(&self, path: &Raw) -> io::Result<Folder> {
        let (state, folder) = &self.roots[0];
        match path.strip_prefix(state) {
            Ok(rest) => folder.folder(rest),
            Err(_) => self.root(path)?.enter(""),
        }
    }

    /// It may also be a file.
    pub fn root(&self, path: &Raw) -> io::Result<&Folder> {
        Ok(&self.roots.iter().find(|(root, _)| *root == path).ok_or(io::ErrorKind::NotFound)?.1)
    }

    /// Those among the mounts, in their order and not yet attached. The kernel tries each one's disk
    /// out with several files, which is most of a start, so they are made side by side.
    pub fn overlays(&self, mounts: &[Mount]) -> Result<Vec<OwnedFd>> {
        let mut wanted = Vec::new();
        for Mount { at, source } in mounts {
            if let Source::Overlay { lower, layers, masked, .. } = source {
                wanted.push((at, self.lower(lower, masked).during_for(Step::Overlay, at)?, layers));
            }
        }
        let make = |(at, lower, layers): &(&Raw, Vec<Folder>, &Raw)| {
            self.overlay(lower, layers).during_for(Step::Overlay, at)
        };
        side_by_side(&wanted, 1, |some| some.iter().map(make).collect())
    }

    fn lower(&self, paths: &[Raw], masked: &[(Raw, Option<Raw>)]) -> io::Result<Vec<Folder>> {
        let mut lower =
            paths.iter().map(|path| self.folder(path)).collect::<io::Result<Vec<_>>>()?;
        if lower.is_empty() || !masked.is_empty() {
            lower.insert(0, self.mask(masked, lower.first())?);
        }
        Ok(lower)
    }

    fn overlay(&self, lower: &[Folder], layers: &Raw) -> io::Result<OwnedFd> {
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

    fn mask(&self, masked: &[(Raw, Option<Raw>)], below: Option<&Folder>) -> io::Result<Folder> {
        let mask = self.staged(tmpfs("755")?)?;
        layer::write_mask(&mask, masked, below)?;
        Ok(mask)
    }
}
