//! Runs `world` in a cleared environment and captures all that a user would see.

use std::{fmt, path::Path, process::Command};

pub const WORLD: &str = env!("CARGO_BIN_EXE_world");

pub fn world_in(folder: &Path, args: &[&str]) -> Seen {
    let mut command = Command::new(WORLD);
    command.args(args).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin");
    Seen::from(command.output().unwrap())
}

pub struct Seen {
    pub stdout: String,
    pub stderr: String,
    pub status: Option<i32>,
}

impl From<std::process::Output> for Seen {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            status: output.status.code(),
        }
    }
}

impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.stdout)?;
        if !self.stderr.is_empty() {
            write!(f, "[stderr]\n{}", self.stderr)?;
        }
        match self.status {
            Some(0) => Ok(()),
            Some(status) => write!(f, "[exit status: {status}]"),
            None => write!(f, "[killed by a signal]"),
        }
    }
}
