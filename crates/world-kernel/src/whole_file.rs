//! Writing a file outside the state folder, so that it appears whole or not at all.

use std::{fs::File, io, path::Path};

use tempfile::NamedTempFile;

/// `fill` gets an empty file beside `path`, for its owner alone. All is on disk when this returns.
pub fn write<T, E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&NamedTempFile) -> Result<T, E>,
) -> Result<T, E> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let unfinished = NamedTempFile::with_prefix_in(".world-", folder)?;
    let value = fill(&unfinished)?;
    unfinished.as_file().sync_all()?;
    unfinished.persist(&path).map_err(io::Error::from)?;
    File::open(folder)?.sync_all()?;
    Ok(value)
}
