//! The host's side of a layout, and the overlays that are made of it.

use std::{ffi::OsStr, io, os::fd::OwnedFd};

use world_core::Raw;

use super::{
    mounts::{INERT, attach, new_mount, tmpfs},
    root::inner,
};
use crate::{
    Layout, Result, Step,
    error::During,
    files::{Folder, Status, layer, path_of},
};

/// The host folders that a layout draws on, opened in this mount namespace, as overlays require.
pub struct Sources<'a> {
    roots: Vec<(&'a Raw, Folder)>,
    /// Where mounts that serve only as layers are attached: in the old root, so they leave with it.
    stage: Folder,
}

impl<'a> Sources<'a> {
    pub fn open(host: &Folder, layout: &'a Layout, lent: Vec<OwnedFd>) -> Result<Self> {
        let stage = host.enter("sys").during(Step::Mounts)?;
        let mut lent = lent.into_iter();
        let roots = layout.roots().into_iter().map(|path| {
            let folder = match lent.next() {
                Some(mount) => (|| {
                    // A file can be mounted only on a file.
                    let point = host.handle(if Status::of(&mount)?.is_folder() {
                        "sys"
                    } else {
                        "dev/null"
                    })?;
                    attach(&mount, point).map(|()| mount.into())
                })(),
                None => host.handle(inner(path)).map(Folder::from),
            };
            Ok((path, folder.during_for(Step::Layout, path)?))
        });
        Ok(Self { roots: roots.collect::<Result<_>>()?, stage })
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

    pub fn overlay(
        &self,
        lower: &[Raw],
        layers: &Raw,
        masked: &[(Raw, Option<Raw>)],
    ) -> io::Result<OwnedFd> {
        let mut lower =
            lower.iter().map(|path| self.folder(path)).collect::<io::Result<Vec<_>>>()?;
        if lower.is_empty() || !masked.is_empty() {
            lower.insert(0, self.mask(masked, lower.first())?);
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

    fn mask(&self, masked: &[(Raw, Option<Raw>)], below: Option<&Folder>) -> io::Result<Folder> {
        let mask = Folder::from(tmpfs("755")?);
        attach(&mask, &self.stage)?;
        layer::write_mask(&mask, masked, below)?;
        Ok(mask)
    }
}
