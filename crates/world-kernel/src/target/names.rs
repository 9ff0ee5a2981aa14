//! How targets, roles and paths are written.

use std::{
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw, escape};

use crate::workspace::check_name;

/// A target, and what its caller believes of it. A request on a mistaken belief is refused.
#[derive(Clone, Debug, Default)]
pub struct Handle {
    pub name: String,
    pub generation: Option<u64>,
    pub revision: Option<u64>,
    /// The entry that created it, which tells it from a later target of the same name.
    pub created: Option<u64>,
}

/// A source path of the workspace, and perhaps the digest that it must have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub path: Raw,
    pub digest: Option<Digest>,
}

/// `NAME`, or `NAME@GENERATION`.
impl FromStr for Handle {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, generation) =
            text.split_once('@').map_or((text, None), |(name, number)| (name, Some(number)));
        let generation = generation
            .map(str::parse)
            .transpose()
            .map_err(|_| "a generation is a number, as in `lab@2`")?;
        Ok(Self { name: parse_name(name)?, generation, ..Self::default() })
    }
}

/// `PATH`, or `PATH@DIGEST`.
impl FromStr for Input {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (path, digest) =
            text.rfind("@sha256:").map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
        let digest = digest.map(Digest::from_str).transpose().map_err(|error| error.to_string())?;
        Ok(Self { path: parse_path(path.as_ref())?, digest })
    }
}

pub fn parse_name(text: &str) -> Result<String, String> {
    check_name(text).map(|()| text.into()).map_err(|error| {
        format!(
            "`{}` is not a name; {}",
            escape::line(text),
            error.hint().unwrap_or_default().replace("Use", "use").trim_end_matches('.')
        )
    })
}

/// Relative to the top of the workspace or target, which is the empty path.
pub fn parse_path(path: &Path) -> Result<Raw, String> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let is_plain = parts.clone().all(|part| matches!(part, Component::Normal(_)));
    if is_plain && !path.is_empty() && !path.as_os_str().as_encoded_bytes().contains(&0) {
        return Ok(Raw::new(parts.collect::<PathBuf>()));
    }
    Err(format!(
        "`{}` is not a path within the project; write it from the top, without `..`",
        Raw::new(path)
    ))
}
