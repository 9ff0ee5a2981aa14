//! Where a policy is read from, and the rule that a commit does not set its own bar.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use world_core::Raw;
use world_kernel::{Location, POLICY_FILE, Project, extension::Files};

use super::{BYTES_MAX, Policy};
use crate::{
    Error, Result,
    checkout::Checkout,
    git::{Git, Objects},
};

pub struct PolicyText {
    pub text: String,
    pub origin: PolicyOrigin,
}

#[derive(Clone, Debug, Default)]
pub enum PolicyOrigin {
    /// The caller answers for it.
    #[default]
    Caller,
    File(PathBuf),
    Commit(String),
}

impl PolicyText {
    /// `source` is a file, or `REF:PATH` in the repository around the current folder. Its spelling
    /// alone decides which, since a commit could bring a file with the very name of a ref.
    pub fn read(source: &Path) -> Result<Self> {
        let failed = |cause| Error::File { path: Raw::new(source), cause };
        let in_git = source.to_str().filter(|text| !text.starts_with(['/', '.']));
        let (bytes, origin) = match in_git.and_then(|text| text.split_once(':')) {
            Some((revision, path)) => from_git(revision, path)?,
            None => from_file(source).map_err(failed)?,
        };
        let text = String::from_utf8(bytes)
            .map_err(|_| failed(io::Error::other("it must be saved as UTF-8")));
        Ok(Self { text: text?, origin })
    }
}

fn from_file(path: &Path) -> io::Result<(Vec<u8>, PolicyOrigin)> {
    let mut bytes = Vec::new();
    File::open(path)?.take(BYTES_MAX as u64 + 4).read_to_end(&mut bytes)?;
    Ok((bytes, PolicyOrigin::File(std::path::absolute(path)?)))
}

fn from_git(revision: &str, path: &str) -> Result<(Vec<u8>, PolicyOrigin)> {
    let git = Git::at(&Location::of_process()?.root)?;
    let commit = git.resolve(revision)?;
    let found = Objects::of(&git)?.file(&commit, path.as_ref(), BYTES_MAX as u64)?;
    let absent =
        || Error::refused(format!("{} has no file {}", Raw::new(revision), Raw::new(path)), "");
    Ok((found.ok_or_else(absent)?, PolicyOrigin::Commit(commit)))
}

impl PolicyOrigin {
    /// Refuses a policy that the commit under judgment brought with it, unless the user has trusted that text.
    pub(crate) fn check_independent(
        &self,
        policy: &Policy,
        (location, git, checkout): (&Location, &Git, &Checkout),
    ) -> Result<()> {
        let is_same = |path: &Path| {
            let own = checkout.text(path).ok().and_then(|text| Policy::parse(&text).ok());
            own.is_some_and(|own| own.digest() == policy.digest())
        };
        let is_own = match self {
            Self::Caller => false,
            Self::Commit(id) => *id == checkout.commit.id,
            Self::File(path) => {
                // As it is spelled too, since the commit may have made it a link to elsewhere.
                let spellings = [path.clone(), path.canonicalize().unwrap_or_default()];
                let is_tracked = |path: &Path| is_same(path) || checkout.is_link(path);
                spellings
                    .iter()
                    .filter_map(|path| path.strip_prefix(&location.root).ok())
                    .any(is_tracked)
                    && git.head_contains(&checkout.commit.id)?
            }
        };
        let is_trusted = || {
            let text =
                checkout.text(POLICY_FILE.as_ref()).ok().filter(|_| is_same(POLICY_FILE.as_ref()));
            text.map_or(Ok(false), |text| Project::open(location.clone(), drop)?.trusts(&text))
        };
        match is_own && !is_trusted()? {
            true => Err(Error::refused(
                "the policy comes from the commit that it is to judge, which could lower its own bar",
                "Give a file outside the repository, or another commit's, as in `--policy origin/main:world.yaml`. Or read world.yaml, and run `world trust`.",
            )),
            false => Ok(()),
        }
    }
}
