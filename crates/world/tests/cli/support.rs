//! Runs `world` in a cleared environment and captures all that a user would see.

use std::{env, ffi::OsString, fmt, fs, path::Path, process::Command};

use tempfile::TempDir;

pub const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
pub const WORLD: &str = env!("CARGO_BIN_EXE_world");

pub fn world_in(folder: &Path, args: &[&str]) -> Seen {
    let mut command = Command::new(WORLD);
    command.args(args).current_dir(folder).env_clear().env("PATH", "/usr/bin:/bin");
    Seen::from(command.output().unwrap())
}

pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// Runs a shell line in which `world` and the tools of the tests are found.
pub fn shell(folder: impl AsRef<Path>, line: &str) -> Seen {
    let mut path = OsString::from(Path::new(WORLD).parent().unwrap());
    path.extend([":".into(), env::var_os("PATH").unwrap()]);
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", line])
        .current_dir(folder.as_ref())
        .env_clear()
        .env("PATH", path)
        .output()
        .unwrap()
        .into()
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
