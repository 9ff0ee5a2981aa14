//! How a rootless overlay writes down deletions in a layer.

use std::{ffi::OsStr, io};

use rustix::{
    fs::{self, FileType, Mode, XattrFlags},
    io::Errno,
};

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
