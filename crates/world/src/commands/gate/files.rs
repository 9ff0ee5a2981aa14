//! The files that the gate's commands read and write.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use tempfile::NamedTempFile;
use world_core::{Diagnostic, Hasher, Raw};
use world_gate::{Artifact, Policy, PolicyOrigin, PolicyText};

use crate::output;

/// A file that appears whole or not at all. It is begun early, so that a bad path is found before the work is done.
pub struct Pending {
    path: PathBuf,
    file: NamedTempFile,
}

impl Pending {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let (path, cannot) =
            (std::path::absolute(path)?, || format!("cannot write {}", Raw::new(path)));
        let is_replaceable = path.symlink_metadata().map_or(true, |found| found.is_file());
        ensure!(is_replaceable, "{}: it is not a regular file", cannot());
        let folder = path.parent().unwrap_or(&path);
        let file =
            tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
        Ok(Self {
            file: file.map_err(|error| io::Error::from(error.kind())).with_context(cannot)?,
            path,
        })
    }

    pub fn finish(mut self, content: &[u8]) -> anyhow::Result<()> {
        let written = self.file.write_all(content).and_then(|()| self.file.as_file().sync_all());
        written
            .and_then(|()| Ok(self.file.persist(&self.path)?))
            .and_then(|_| File::open(self.path.parent().unwrap_or(&self.path))?.sync_all())
            .with_context(|| format!("cannot write {}", Raw::new(&self.path)))
    }
}

pub fn policy(source: &Path) -> anyhow::Result<(Policy, PolicyOrigin)> {
    let PolicyText { text, origin } = PolicyText::read(source)?;
    Ok((Policy::parse(&text).map_err(|found| show_mistakes(source, &text, &found))?, origin))
}

pub fn show_mistakes(path: &Path, text: &str, diagnostics: &[Diagnostic]) -> anyhow::Error {
    output::show_mistakes(&path.display().to_string(), text, diagnostics);
    anyhow!("there are errors in {}", Raw::new(path))
}

/// A file, or its digest as `sha256:…`.
pub fn artifact(given: &Path) -> anyhow::Result<Artifact> {
    let name = given.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if let Some(digest) = given.to_str().filter(|text| text.starts_with("sha256:")) {
        return Ok(Artifact { name, digest: digest.parse()? });
    }
    let mut hasher = Hasher::default();
    File::open(given)
        .and_then(|mut file| io::copy(&mut file, &mut hasher))
        .context(Raw::new(given))?;
    Ok(Artifact { name, digest: hasher.finish() })
}
