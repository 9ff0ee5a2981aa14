//! How a rootless overlay writes down deletions in a layer.

use std::{
    ffi::OsStr,
    io::{self, Write},
};

use rustix::{
    fs::{self, FileType, Mode, XattrFlags},
    io::Errno,
};
use world_core::Raw;

use super::{Folder, Status};

const OPAQUE: &str = "user.overlay.opaque";

/// A whiteout hides the same name in the layers below.
pub fn is_whiteout(status: &Status) -> bool {
    status.kind == FileType::CharacterDevice && status.device_number == 0
}

pub fn make_whiteout(folder: &Folder, name: &OsStr) -> io::Result<()> {
    Ok(fs::mknodat(folder, name, FileType::CharacterDevice, Mode::empty(), 0)?)
}

/// An opaque folder was deleted and made again: nothing from below shows through it.
pub fn is_opaque(folder: &Folder) -> io::Result<bool> {
    let mut value = [0; 4];
    match fs::fgetxattr(folder, OPAQUE, &mut value) {
        Ok(length) => Ok(&value[..length] == b"y"),
        Err(Errno::NODATA) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

pub fn make_opaque(folder: &Folder) -> io::Result<()> {
    Ok(fs::fsetxattr(folder, OPAQUE, b"y", XattrFlags::empty())?)
}

/// Fills an empty layer with whiteouts and stand-ins. Its folders lend the overlay their modes and
/// times, so they copy those below.
pub fn write_mask(
    mask: &Folder,
    masked: &[(Raw, Option<Raw>)],
    below: Option<&Folder>,
) -> io::Result<()> {
    for (path, content) in masked {
        let (parent, name) = (
            mask.make_folders(path.parent().unwrap_or(path))?,
            path.file_name().unwrap_or_default(),
        );
        match content {
            Some(content) => parent.create(name, 0o600)?.write_all(content.bytes())?,
            None => make_whiteout(&parent, name)?,
        }
    }
    for path in masked
        .iter()
        .flat_map(|(path, content)| path.ancestors().skip(usize::from(content.is_none())))
    {
        if let (Some((parent, name)), Some(below)) = (mask.parent_of(path)?, below)
            && let Some(status) = below.status_at(path)?
        {
            parent.set_mode(name, status.mode)?;
            parent.set_mtime(name, status.mtime_ns)?;
        }
    }
    Ok(())
}
