//! Writing a file outside the state folder, so that it appears whole or not at all.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

/// An empty file beside its place, which it takes once it is filled. Dropping it leaves nothing.
pub struct WholeFile {
    place: PathBuf,
    unfinished: NamedTempFile,
}

impl WholeFile {
    /// For its owner alone.
    pub fn private(path: &Path) -> io::Result<Self> {
        Self::begin(path, 0o600)
    }

    /// For whomever the umask allows.
    pub fn shared(path: &Path) -> io::Result<Self> {
        Self::begin(path, 0o666)
    }

    fn begin(path: &Path, mode: u32) -> io::Result<Self> {
        let place = std::path::absolute(path)?;
        // A link such as `/dev/stdout` would itself be replaced.
        if place.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let made = tempfile::Builder::new()
            .prefix(".world-")
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(place.parent().unwrap_or(&place));
        // The error would name the unfinished file, which the user never heard of.
        Ok(Self { unfinished: made.map_err(|error| error.kind())?, place })
    }

    /// All is on disk when this returns.
    pub fn fill<T, E: From<io::Error>>(
        self,
        fill: impl FnOnce(&NamedTempFile) -> Result<T, E>,
    ) -> Result<T, E> {
        let Self { place, unfinished } = self;
        let value = fill(&unfinished)?;
        unfinished.as_file().sync_all()?;
        unfinished.persist(&place).map_err(io::Error::from)?;
        File::open(place.parent().unwrap_or(&place))?.sync_all()?;
        Ok(value)
    }

    pub fn write(self, content: &[u8]) -> io::Result<()> {
        self.fill(|mut file| file.write_all(content))
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_link_is_neither_replaced_nor_followed() {
        let folder = tempfile::tempdir().unwrap();
        let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
        WholeFile::private(&file).unwrap().write(b"first").unwrap();
        symlink(&file, &link).unwrap();
        assert!(WholeFile::shared(&link).is_err());
        assert!(WholeFile::shared(&file).unwrap().fill(|_| fs::read("")).is_err());
        assert_eq!(fs::read(&link).unwrap(), b"first");
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}
