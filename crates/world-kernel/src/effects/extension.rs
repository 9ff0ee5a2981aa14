//! Built-in tools that a higher crate adds. They may read the workspace's text files within the
//! caller's grants and do nothing else, and they are planned, brokered and logged like the others.

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use serde_json::Value;
use world_core::Raw;
use world_sandbox::files::if_present;

use super::{
    Act, Step,
    paths::{LastLink, file_target},
};
pub use crate::broker::effect::{CLAIM, READ};
use crate::{
    Error, Result,
    broker::{Context, grant::Target},
    error::At,
};

static EXTENSION: OnceLock<&Extension> = OnceLock::new();

pub struct Extension {
    /// `manifest.json` and the transitions that it names, which may import `tools/plan`.
    pub files: &'static [(&'static str, &'static str)],
    pub operations: &'static [Operation],
}

/// The effect is needed for the payload's `path`, and without one for the whole workspace.
pub struct Operation {
    pub effect: &'static str,
    /// The payload's `op`.
    pub name: &'static str,
    pub answer: fn(&dyn Files, Value) -> Result<Value>,
}

/// Text files, by their paths from a project's top.
pub trait Files {
    fn text(&self, path: &Path) -> Result<String>;

    /// `None` if there is no such folder.
    fn list(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>>;
}

/// Call it before the first session is opened. Only the first call counts.
pub fn register(extension: &'static Extension) {
    let _ = EXTENSION.set(extension);
}

pub(crate) fn files() -> Option<&'static [(&'static str, &'static str)]> {
    EXTENSION.get().map(|extension| extension.files)
}

pub(crate) fn operations() -> &'static [Operation] {
    EXTENSION.get().map_or(&[], |extension| extension.operations)
}

impl Operation {
    pub(crate) fn prepare(&self, cx: &Context, mut payload: Value) -> Result<Step> {
        let path = payload["path"].as_str().map(|path| cx.resolve(path, LastLink::Follow));
        let (path, answer) = (path.transpose()?, self.answer);
        if let Some(path) = &path {
            payload["path"] = path.to_string_lossy().into();
        }
        let target = path.as_deref().map_or_else(Target::whole, file_target);
        Step::new(self.effect, target, Act::read(move |cx| answer(&Granted(cx), payload)))
    }
}

struct Granted<'a>(&'a Context<'a>);

impl Granted<'_> {
    fn check(&self, target: &Target, path: &Path) -> Result<()> {
        let refusal = || format!("the grant for this call does not cover {}", Raw::new(path));
        let covers = self.0.grants.iter().any(|grant| grant.effect == READ && grant.covers(target));
        covers.ok_or_else(|| Error::refused(refusal(), ""))
    }
}

impl Files for Granted<'_> {
    fn text(&self, path: &Path) -> Result<String> {
        let path = self.0.resolve(path, LastLink::Follow)?;
        self.check(&file_target(&path), &path).and_then(|()| self.0.text(&path))
    }

    fn list(&self, folder: &Path) -> Result<Option<Vec<PathBuf>>> {
        let folder = self.0.resolve(folder, LastLink::Follow)?;
        let listed = if_present(self.0.bench.root.folder(&folder).and_then(|it| it.list()));
        let Some(names) = listed.at(&folder)? else { return Ok(None) };
        self.check(&Target::Beneath(folder.clone()), &folder)?;
        Ok(Some(names.into_iter().map(|(name, _)| folder.join(name)).collect()))
    }
}
