//! Where a policy is read from, and the rule that a commit does not set its own bar.

use std::{
    fs::File,
    io::{self, Read},
    iter::successors,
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

/// As many as Linux follows.
const LINKS_MAX: usize = 40;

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
    /// The commit that the working folder is on, which may be a merge of the one to judge.
    Head,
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
    let is_head = ["HEAD", "@"].contains(&revision);
    let origin = if is_head { PolicyOrigin::Head } else { PolicyOrigin::Commit(commit) };
    Ok((found.ok_or_else(absent)?, origin))
}

impl PolicyOrigin {
    pub fn file(&self) -> Option<&PathBuf> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Refuses a policy that the commit under judgment brought with it, unless the user has trusted that text.
    pub(crate) fn check_independent(
        &self,
        policy: &Policy,
        location: &Location,
        checkout: &Checkout,
    ) -> Result<()> {
        let is_own = match self {
            Self::Caller => return Ok(()),
            Self::Commit(id) => Some(*id == checkout.commit.id),
            Self::Head => Git::at(&location.root)?.head_contains(&checkout.commit.id)?,
            Self::File(path) => is_brought_by(checkout, path)?,
        };
        let message = match is_own {
            Some(false) => return Ok(()),
            Some(true) => {
                "the policy comes from the commit that it is to judge, which could lower its own bar"
            }
            None => {
                "the policy may come from the commit that it is to judge; this clone is too shallow to tell"
            }
        };
        let given = self.file().and_then(|path| String::from_utf8(from_file(path).ok()?.0).ok());
        for text in given.into_iter().chain(checkout.text(POLICY_FILE.as_ref())) {
            if Policy::parse(&text).is_ok_and(|it| it.digest() == policy.digest())
                && Project::open(location.clone(), drop)?.trusts(&text)?
            {
                return Ok(());
            }
        }
        Err(Error::refused(
            message,
            "Give a file outside the repository, or another commit's, as in `--policy origin/main:world.yaml`. Or read world.yaml, and run `world trust`.",
        ))
    }
}

/// Whether the commit has this path in some working folder that holds the commit. `None` if that
/// cannot be told. The content is no guide, since an attribute or a merge can change it on the way.
fn is_brought_by(checkout: &Checkout, file: &Path) -> Result<Option<bool>> {
    // Each link on the way counts, since the commit may have made it.
    let followed = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let spellings = successors(Some(file.to_owned()), followed).take(LINKS_MAX);
    let (commit, mut answer) = (&checkout.commit.id, Some(false));
    for path in spellings.chain(file.canonicalize()) {
        for (top, inner) in path.ancestors().flat_map(|it| Some((it, path.strip_prefix(it).ok()?)))
        {
            if (checkout.locate(inner).is_ok() || checkout.is_link(inner))
                && let Ok(git) = Git::at(top)
                && git.has(commit)?
            {
                match git.head_contains(commit)? {
                    Some(true) => return Ok(Some(true)),
                    Some(false) => {}
                    None => answer = None,
                }
            }
        }
    }
    Ok(answer)
}
