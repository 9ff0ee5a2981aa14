//! Git's ignore rules, and the class that they give a path.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use world_core::Raw;
use world_store::Class;

pub const IGNORE_FILE: &str = ".gitignore";
pub const IGNORE_BYTES_MAX: u64 = 4 << 20;

/// For the project and each repository in it, the user's global rules followed by `info/exclude`.
pub type Excludes = BTreeMap<Raw, Raw>;

/// The rules in force in one folder. They are compiled only when first asked, which an unchanged project never does.
#[derive(Clone, Default)]
pub struct Rules(Option<Arc<Level>>);

struct Level {
    outer: Rules,
    folder: PathBuf,
    text: Vec<u8>,
    compiled: OnceLock<Gitignore>,
}

impl Rules {
    /// Adds the rules of an ignore file in `folder`, which take precedence over these.
    pub fn with(&self, folder: &Path, text: Vec<u8>) -> Self {
        if text.is_empty() {
            return self.clone();
        }
        Self(Some(Arc::new(Level {
            outer: self.clone(),
            folder: folder.to_owned(),
            text,
            compiled: OnceLock::new(),
        })))
    }

    /// Of patterns that a person typed. Names such as `app/[id]` are common, so a bracket also stands for itself.
    pub fn typed(patterns: &str) -> Self {
        let mut text = patterns.to_owned();
        if patterns.contains('[') {
            text = format!("{text}\n{}", text.replace("\\[", "[").replace('[', "\\["));
        }
        Self::default().with(Path::new(""), text.into())
    }

    /// `within` is the class of the folder that holds `path`.
    pub fn classify(
        &self,
        within: Class,
        path: &Path,
        is_folder: bool,
        is_tracked: impl FnOnce() -> bool,
    ) -> Class {
        match within {
            _ if path.file_name().is_some_and(is_git_name) => Class::Git,
            Class::Git | Class::Ignored => within,
            Class::Source if !self.ignore(path, is_folder) => Class::Source,
            _ if is_tracked() => Class::TrackedDespiteRule,
            _ => Class::Ignored,
        }
    }

    /// Whether the rules match a path, or a folder above it.
    pub fn cover(&self, path: &Path, is_folder: bool) -> bool {
        self.ignore(path, is_folder)
            || path
                .ancestors()
                .skip(1)
                .any(|above| above != Path::new("") && self.ignore(above, true))
    }

    fn ignore(&self, path: &Path, is_folder: bool) -> bool {
        let levels = std::iter::successors(self.0.as_deref(), |level| level.outer.0.as_deref());
        let mut verdicts = levels.map(|level| {
            let compiled = level.compiled.get_or_init(|| compile(&level.text));
            compiled.matched(path.trim_prefix(&level.folder), is_folder)
        });
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// In any case, since the host's file system may fold it.
pub fn is_git_name(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

pub fn is_git_path(path: &Path) -> bool {
    path.iter().any(is_git_name)
}

fn compile(text: &[u8]) -> Gitignore {
    let mut builder = GitignoreBuilder::new(".");
    for line in String::from_utf8_lossy(text).trim_start_matches('\u{feff}').lines() {
        // To git a brace is only a brace, and a malformed pattern matches nothing.
        let literal =
            line.replace("\\{", "{").replace("\\}", "}").replace('{', "\\{").replace('}', "\\}");
        let _ = builder.add_line(None, &literal);
    }
    builder.build().unwrap_or_else(|_| Gitignore::empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inner_rules_override_outer_ones() {
        let rules = Rules::default()
            .with(Path::new(""), "\u{feff}*.log\r\n/top\r\nout/\r\n{a,b}\r\n[\r\n".into())
            .with(Path::new("sub"), "!keep.log\n/here".into());
        let ignored = |path: &str, is_folder| rules.ignore(Path::new(path), is_folder);
        assert!(
            ignored("sub/a.log", false)
                && ignored("sub/here", false)
                && ignored("sub/out", true)
                && ignored("sub/{a,b}", false)
        );
        assert!(
            !ignored("sub/keep.log", false)
                && !ignored("sub/top", false)
                && !ignored("sub/out", false)
                && !ignored("sub/a", false)
        );
    }
}
