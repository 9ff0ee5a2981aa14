use std::{io, path::PathBuf};

use rusqlite::ErrorCode;
use world_core::{Digest, canonical::CanonicalError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the store {} has format {found}, and this version of World reads up to format {}; \
         upgrade World (the store was not changed)",
        path.display(),
        crate::FORMAT_VERSION
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is not a World store", .0.display())]
    Foreign(PathBuf),
    #[error("log entry {index} is damaged: {cause}")]
    DamagedEntry { index: u64, cause: String },
    #[error("object {digest} is damaged: {cause}")]
    DamagedObject { digest: Digest, cause: String },
    #[error("object {0} is missing from the store")]
    MissingObject(Digest),
    #[error("the store's `{space}` table is damaged at `{key}`")]
    DamagedRow { space: String, key: String },
    #[error("the store's file is damaged: {0}")]
    DamagedFile(String),
    #[error("no space is left on the disk that holds World's store; free some and try again")]
    DiskFull,
    #[error("the store failed: {0}")]
    Sqlite(rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Canonical(#[from] CanonicalError),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        // A full disk also shows as a failure to grow the shared-memory index.
        let cannot_grow =
            error.sqlite_extended_error_code() == Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE);
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::DiskFull,
            Some(ErrorCode::SystemIoFailure) if cannot_grow => Self::DiskFull,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::DamagedFile(error.to_string())
            }
            _ => Self::Sqlite(error),
        }
    }
}

impl Error {
    /// Whether stored bytes are at fault, and not the machine or the request.
    pub fn is_damage(&self) -> bool {
        matches!(
            self,
            Self::DamagedEntry { .. }
                | Self::DamagedObject { .. }
                | Self::MissingObject(_)
                | Self::DamagedRow { .. }
                | Self::DamagedFile(_)
        )
    }
}
