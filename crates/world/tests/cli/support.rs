//! Runs `world` in a cleared environment and captures all that a user would see.

use std::{env, ffi::OsString, fmt, fs, path::Path, process::Command};

use serde_json::Value;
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

/// A folder that holds a copy of the examples.
pub fn examples() -> TempDir {
    let folder = folder_with(&[]);
    assert_eq!(shell(&folder, &format!("cp -r '{REPOSITORY}/examples' .")).status, Some(0));
    folder
}

pub fn json_of(folder: &TempDir, line: &str) -> Value {
    let seen = shell(folder, line);
    serde_json::from_str(&seen.stdout).unwrap_or_else(|_| panic!("{seen}"))
}

/// Each `console` block must be what is seen, where a line `...` stands for any number of lines, and `…` for any text.
pub fn assert_shown(page: &str, shell: impl Fn(&str) -> Seen) {
    let tutorial = fs::read_to_string(format!("{REPOSITORY}/docs/{page}")).unwrap();
    let blocks = tutorial.split("```").filter_map(|block| block.strip_prefix("console"));
    let exchanges: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert_eq!(exchanges.len(), tutorial.matches("\n$ ").count());
    for exchange in exchanges {
        let (line, expected) = exchange.split_once('\n').unwrap_or((exchange, ""));
        let seen = shell(&format!("{{ {line}; }} 2>&1")).stdout;
        let expected = format!("{}\n", expected.trim_end()).replace('…', "...\n");
        let (mut pieces, mut rest) = (expected.split("...\n"), format!("{}\n", seen.trim_end()));
        assert!(rest.starts_with(pieces.next().unwrap()), "{line}\n{seen}");
        assert!(expected.contains("...\n") || rest == expected, "{line}\n{seen}");
        for piece in pieces {
            rest = rest.split_once(piece).unwrap_or_else(|| panic!("{line}\n{seen}")).1.into();
        }
    }
}
