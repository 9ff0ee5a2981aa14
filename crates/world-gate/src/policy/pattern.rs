//! Shell patterns, for the files of a commit and for the names of claims.

use std::{fmt, path::Path};

use globset::{GlobBuilder, GlobMatcher};
use serde::Deserialize;
use world_core::escape;
use world_kernel::target::parse_path;

const BYTES_MAX: usize = 1000;

/// From the top of the commit. `*` stays within a folder, and `**` does not.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct FilePattern(GlobMatcher);

/// `*` matches anything.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct NamePattern(GlobMatcher);

impl FilePattern {
    pub fn matches(&self, path: impl AsRef<Path>) -> bool {
        self.0.is_match(path)
    }

    /// The folder beneath which all matches lie, and how deep, if there is a limit.
    pub fn reach(&self) -> (&Path, Option<usize>) {
        let text = self.0.glob().glob();
        let plain = &text[..text.find(['*', '?', '[', '{', '\\']).unwrap_or(text.len())];
        let (folder, rest) = text.split_at(plain.rfind('/').map_or(0, |slash| slash + 1));
        (Path::new(folder), (!rest.contains("**")).then(|| rest.split('/').count()))
    }
}

impl NamePattern {
    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

impl TryFrom<String> for FilePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        compile(&parse_path(text.as_ref())?.to_string_lossy(), true).map(Self)
    }
}

impl TryFrom<String> for NamePattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        compile(&text, false).map(Self)
    }
}

fn compile(text: &str, is_path: bool) -> Result<GlobMatcher, String> {
    // The library panics on a pattern that nests too deep or is too large to compile.
    if text.len() > BYTES_MAX || text.matches('{').count() > 16 {
        return Err(format!("a pattern takes at most {BYTES_MAX} bytes, with 16 pairs of braces"));
    }
    let glob = GlobBuilder::new(text).literal_separator(is_path).build();
    glob.map(|glob| glob.compile_matcher())
        .map_err(|error| format!("`{}` is not a pattern: {}", escape::line(text), error.kind()))
}

impl fmt::Display for FilePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}

impl fmt::Display for NamePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.glob().fmt(f)
    }
}
