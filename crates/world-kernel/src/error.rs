use std::{ffi::OsStr, io};

use world_core::{Diagnostic, Raw};

use crate::Conflict;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be carried out as it stands.
    #[error("{message}")]
    Refused { message: String, hint: Option<String> },
    /// The request is sound, and the answer is no.
    #[error("{0}")]
    Denied(String),
    /// It does not exist, or is another's.
    #[error("{0}")]
    NotFound(String),
    /// What the request was made for has changed.
    #[error("{0}")]
    Stale(String),
    #[error("the token is {0}")]
    Unauthenticated(&'static str),
    /// The same request may work later.
    #[error("{0}")]
    Unavailable(String),
    #[error("{} in conflict, so nothing was changed", match .0.len() { 1 => "1 path is".into(), n => format!("{n} paths are") })]
    Conflicts(Vec<Conflict>),
    #[error("{} has {}", crate::POLICY_FILE, if diagnostics.len() == 1 { "a mistake" } else { "mistakes" })]
    Policy { text: String, diagnostics: Vec<Diagnostic> },
    #[error("{path}: {cause}")]
    File { path: Raw, cause: io::Error },
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] world_store::Error),
    #[error(transparent)]
    Sandbox(#[from] world_sandbox::Error),
}

impl Error {
    /// An empty hint is none.
    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::Refused {
            message: message.into(),
            hint: Some(hint.into()).filter(|hint| !hint.is_empty()),
        }
    }

    /// In one piece, for a caller that is not at a terminal.
    pub fn told(&self) -> String {
        match self {
            Self::Conflicts(conflicts) => {
                let named: Vec<_> = conflicts.iter().take(20).map(ToString::to_string).collect();
                format!("{self}: {}", named.join("; "))
            }
            _ => self.hint().map_or_else(|| self.to_string(), |hint| format!("{self}. {hint}")),
        }
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<String> {
        match self {
            Self::Refused { hint, .. } => hint.clone(),
            Self::Sandbox(error) => world_sandbox::probe::remedy(error.step),
            Self::Store(world_store::Error::MissingObject(_)) => {
                Some("If `world verify` finds no damage, it was erased by `world forget`.".into())
            }
            Self::Store(error) if error.is_damage() => Some(
                "`world verify` checks the whole store, and `world restore` brings back a backup."
                    .into(),
            ),
            _ => None,
        }
    }
}

/// Names the path that an I/O error is about, unless it already names one.
pub(crate) trait At<T> {
    fn at(self, path: impl AsRef<OsStr>) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<OsStr>) -> Result<T> {
        self.map_err(|error| match error.into() {
            Error::Io(cause) | Error::Store(world_store::Error::Io(cause)) => {
                Error::File { path: Raw::new(path), cause }
            }
            error => error,
        })
    }
}
