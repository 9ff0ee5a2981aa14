use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to set up or keep a sandbox. It crosses process boundaries, so it holds only text.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("the sandbox could not {}: {cause}", step.action())]
pub struct Error {
    pub step: Step,
    pub cause: String,
}

/// In the order in which a sandbox takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Launch,
    Namespaces,
    UserMapping,
    Loopback,
    Mounts,
    IdMappedMounts,
    Layout,
    Overlay,
    Landlock,
    Seccomp,
    MemoryLimit,
    Container,
    Device,
    Network,
    Supervise,
}

impl Step {
    pub fn action(self) -> &'static str {
        match self {
            Self::Launch => "start its init process",
            Self::Namespaces => "create namespaces",
            Self::UserMapping => "map the user",
            Self::Loopback => "bring up a private loopback",
            Self::Mounts => "mount its file system",
            Self::IdMappedMounts => "lend root's files to an unused user",
            Self::Layout => "mount a folder",
            Self::Overlay => "mount an overlay",
            Self::Landlock => "enforce Landlock rules",
            Self::Seccomp => "install a seccomp filter",
            Self::MemoryLimit => "enforce a memory limit",
            Self::Container => "use the Docker engine",
            Self::Device => "attach the Android device",
            Self::Network => "connect its network",
            Self::Supervise => "supervise the command",
        }
    }
}

/// Names the step that a failed call belongs to.
pub(crate) trait During<T> {
    fn during(self, step: Step) -> Result<T>;
    fn during_for(self, step: Step, subject: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T> {
        // A failure that already names its step may have passed through as an I/O error.
        self.map_err(|error| {
            error.into().downcast().unwrap_or_else(|error| Error { step, cause: error.to_string() })
        })
    }

    fn during_for(self, step: Step, subject: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error { step, cause: format!("{subject}: {}", error.into()) })
    }
}
