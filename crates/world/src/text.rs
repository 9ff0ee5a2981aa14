//! Reads the text that a command is given, up to a limit.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, ensure};

/// `-` stands for standard input.
pub fn read(path: &Path, bytes_max: u64) -> anyhow::Result<String> {
    if path == "-" {
        return read_input(bytes_max);
    }
    let text = File::open(path).map_err(Into::into).and_then(|file| read_from(file, bytes_max));
    text.with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_input(bytes_max: u64) -> anyhow::Result<String> {
    read_from(io::stdin(), bytes_max).context("cannot read standard input")
}

pub fn read_from(source: impl Read, bytes_max: u64) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(bytes_max + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= bytes_max, "it is beyond the limit of {bytes_max} bytes");
    String::from_utf8(bytes).context("it must be saved as UTF-8")
}
