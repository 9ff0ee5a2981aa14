//! The files that the gate's commands read and write.

use std::{fs::File, io, path::Path};

use anyhow::{Context, anyhow};
use world_core::{Diagnostic, Hasher, Raw};
use world_gate::{Artifact, Policy, PolicyOrigin, PolicyText};
use world_kernel::WholeFile;

use crate::output;

/// Finds a bad path before the work is done.
pub fn check_writable(path: &Path) -> anyhow::Result<()> {
    WholeFile::shared(path).map(drop).with_context(|| cannot_write(path))
}

pub fn write(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    WholeFile::shared(path).and_then(|file| file.write(content)).with_context(|| cannot_write(path))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", Raw::new(path))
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
