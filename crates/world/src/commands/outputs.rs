//! Keeps a command from writing over a file that it reads, a private key, or one result over another.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::bail;
use world_core::Raw;
use world_kernel::real_entry;

/// What tells a file from others, however its path is spelled or linked.
#[derive(PartialEq)]
enum Identity {
    Inode(u64, u64),
    Unmade(PathBuf),
}

/// Each output comes with its flag, and is `None` if that was not given.
pub fn check_apart(outputs: &[(&str, Option<&Path>)], inputs: &[PathBuf]) -> anyhow::Result<()> {
    let mut taken = Vec::new();
    for input in inputs {
        let path = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
        taken.extend(identity(path).map(|it| (it, format!("the input {}", Raw::new(input)))));
    }
    for &(flag, path) in outputs {
        let Some((path, own)) = path.zip(path.and_then(identity)) else { continue };
        if let Some((_, what)) = taken.iter().find(|(other, _)| *other == own) {
            bail!("{flag} {} would overwrite {what}", Raw::new(path));
        } else if holds_private_key(path) {
            bail!("{flag} {} would overwrite a private key", Raw::new(path));
        }
        taken.push((own, format!("the output of {flag}")));
    }
    Ok(())
}

fn holds_private_key(path: &Path) -> bool {
    let mut start = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(64).read_to_end(&mut start));
    String::from_utf8_lossy(&start).contains("PRIVATE KEY-----")
}

/// `None` for a terminal, a pipe and the like, where a write destroys nothing.
fn identity(path: &Path) -> Option<Identity> {
    match path.metadata() {
        Ok(found) => found.is_file().then(|| Identity::Inode(found.dev(), found.ino())),
        Err(_) => real_entry(path).map(Identity::Unmade),
    }
}
