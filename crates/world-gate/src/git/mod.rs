//! Asks the host's git about a repository's names and history.

mod objects;

use std::{
    collections::{BTreeMap, HashSet},
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use objects::empty_tree;
pub use objects::{
    Commit, Entry, Mode, OBJECT_BYTES_MAX, Objects, entries, is_plain_name, object_id,
};
use world_core::{Raw, escape};
use world_kernel::{HostGit, Location};

use crate::{Error, Result};

pub const UNSHALLOW: &str = "`git fetch --unshallow` gets the rest of a shallow clone.";

pub struct Git {
    host: HostGit,
    /// A folder of objects to read in place of the repository's own.
    objects: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub struct Version {
    pub mode: Mode,
    pub id: String,
}

/// A path before and after.
pub type Difference = [Option<Version>; 2];

/// The commit's id, and its tree if the repository around the current folder has it. A whole id needs no repository.
pub fn identify(revision: &str) -> Result<(String, Option<String>)> {
    let found =
        Location::of_process().and_then(|location| Git::at(&location.root)).and_then(|git| {
            let id = git.resolve(revision)?;
            Objects::of(&git)?.commit(&id)
        });
    match found {
        Ok(Commit { id, tree, .. }) => Ok((id, Some(tree))),
        Err(_) if is_id(revision) => Ok((revision.to_ascii_lowercase(), None)),
        Err(error) => Err(Error::refused(
            error.to_string(),
            "Without a repository, give the commit's whole id.",
        )),
    }
}

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_metadata(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

impl Git {
    pub fn at(folder: &Path) -> Result<Self> {
        let absent = || match folder.ancestors().find(|it| is_metadata(it)) {
            Some(bare) => Error::refused(
                format!(
                    "{} is a bare repository, and the gate needs a working folder",
                    Raw::new(bare)
                ),
                "`git worktree add` makes one.",
            ),
            None => Error::refused(format!("{} is not a git repository", Raw::new(folder)), ""),
        };
        HostGit::at(folder).map(|host| Self { host, objects: None }).ok_or_else(absent)
    }

    /// Each submodule that the repository keeps, wherever its working folder is now, if it has one.
    pub fn of_kept_submodules(repository: &Path) -> Result<Vec<Self>> {
        let (git, mut folders, mut all) = (Self::at(repository)?, Vec::new(), Vec::new());
        for flag in ["--git-common-dir", "--git-dir"] {
            let answer = git.answer(&["rev-parse", flag])?;
            folders.push(Path::new(OsStr::from_bytes(answer.trim_ascii_end())).join("modules"));
        }
        folders.dedup();
        while let Some(folder) = folders.pop() {
            if is_metadata(&folder) {
                all.push(Self { objects: Some(folder.join("objects")), ..Self::at(repository)? });
                folders.push(folder.join("modules"));
            } else {
                let inner = folder.read_dir().into_iter().flatten().flatten();
                let inner = inner.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
                folders.extend(inner.map(|it| it.path()));
            }
        }
        Ok(all)
    }

    /// A name that is both a tag and a branch is refused: whoever can push a tag could choose.
    pub fn resolve(&self, revision: &str) -> Result<String> {
        let (peeled, shown) = (format!("{revision}^{{commit}}"), Raw::new(revision));
        let output = self.output(&["rev-parse", "--verify", "--end-of-options", &peeled])?;
        let id = String::from_utf8_lossy(output.stdout.trim_ascii()).into_owned();
        if String::from_utf8_lossy(&output.stderr).contains("is ambiguous") && !is_id(revision) {
            Err(Error::refused(
                format!("`{shown}` is ambiguous"),
                "Write it in full, as in `refs/heads/main`.",
            ))
        } else if output.status.success() && is_id(&id) {
            Ok(id)
        } else {
            Err(Error::refused(
                format!("`{shown}` names no commit here"),
                "A shallow clone may have to fetch it.",
            ))
        }
    }

    /// Whether the working folder is on this commit, or on one that descends from it. `None` if
    /// the history is cut off, so that the link between them may be missing.
    pub fn head_contains(&self, commit: &str) -> Result<Option<bool>> {
        if self.output(&["merge-base", "--is-ancestor", commit, "HEAD"])?.status.code() != Some(1) {
            return Ok(Some(true));
        }
        Ok((!self.is_shallow()?).then_some(false))
    }

    fn is_shallow(&self) -> Result<bool> {
        Ok(self.answer(&["rev-parse", "--is-shallow-repository"])?.trim_ascii() != b"false")
    }

    pub fn has(&self, commit: &str) -> Result<bool> {
        Ok(self.output(&["cat-file", "-e", commit])?.status.success())
    }

    /// Those that `until` has and `since` lacks, latest first, and no more than `count`.
    pub fn commits_between(&self, since: &str, until: &str, count: usize) -> Result<Vec<String>> {
        let listed =
            self.answer(&["rev-list", &format!("--max-count={count}"), until, "--not", since])?;
        Ok(String::from_utf8_lossy(&listed).lines().map(String::from).collect())
    }

    /// The first of them whose parents git leaves out, as it does at the end of a shallow clone.
    pub fn first_cut_off<'a>(&self, commits: &'a [Commit]) -> Result<Option<&'a Commit>> {
        let ids = commits.iter().map(|commit| &*commit.id);
        let listed = self.answer(&Vec::from_iter(
            ["rev-list", "--no-walk", "--parents"].into_iter().chain(ids),
        ))?;
        let listed = String::from_utf8_lossy(&listed);
        let lines = HashSet::<_>::from_iter(
            listed.lines().map(|line| Vec::from_iter(line.split_whitespace())),
        );
        Ok(commits.iter().find(|commit| {
            !lines.contains(&Vec::from_iter(
                [&commit.id].into_iter().chain(&commit.parents).map(String::as_str),
            ))
        }))
    }

    /// There are none for unrelated histories, and several after merges that crossed.
    pub fn merge_bases(&self, commits: &[String]) -> Result<Vec<String>> {
        let ids = commits.iter().map(String::as_str);
        let output = self
            .output(&Vec::from_iter(["merge-base", "--all", "--octopus"].into_iter().chain(ids)))?;
        if !output.status.success() && (output.status.code() != Some(1) || self.is_shallow()?) {
            return Err(Error::refused(
                "git cannot find where the sides of this merge parted",
                UNSHALLOW,
            ));
        }
        Ok(String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect())
    }

    /// `None` stands for no files at all.
    pub fn differences(
        &self,
        from: Option<&str>,
        to: &str,
    ) -> Result<BTreeMap<PathBuf, Difference>> {
        let empty = empty_tree(to.len() == 40);
        let flags =
            ["diff-tree", "--ignore-submodules=none", "-r", "-z", "--no-renames", "--no-abbrev"];
        let listed = self.answer(&[&flags[..], &[from.unwrap_or(&empty), to]].concat())?;
        let (mut fields, mut all) = (listed.split(|&byte| byte == 0), BTreeMap::new());
        while let Some((summary, path)) = fields.next().zip(fields.next()) {
            let summary = String::from_utf8_lossy(summary.trim_prefix(b":"));
            let [old_mode, new_mode, old, new, _] = Vec::from_iter(summary.split(' '))[..] else {
                return Err(damaged(to, "could not be compared"));
            };
            let version =
                |mode, id: &str| Some(Version { mode: Mode::parse(mode)?, id: id.into() });
            all.insert(
                OsStr::from_bytes(path).into(),
                [version(old_mode, old), version(new_mode, new)],
            );
        }
        Ok(all)
    }

    fn answer(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let Output { status, stdout, stderr } = self.output(arguments)?;
        let failed = || {
            Error::refused(
                format!("git {}: {}", arguments[0], escape::text(stderr.trim_ascii())),
                "",
            )
        };
        status.success().then_some(stdout).ok_or_else(failed)
    }

    fn output(&self, arguments: &[&str]) -> Result<Output> {
        self.command(arguments)?.stdin(Stdio::null()).output().map_err(not_started)
    }

    fn command(&self, arguments: &[&str]) -> Result<Command> {
        let settings = ["--no-replace-objects", "-c", "core.warnAmbiguousRefs=true"];
        let mut command = self.host.command(&[&settings, arguments].concat())?;
        command.envs(self.objects.iter().map(|folder| ("GIT_OBJECT_DIRECTORY", folder)));
        Ok(command)
    }
}

fn damaged(id: &str, how: &str) -> Error {
    Error::refused(format!("git's object {} {how}", escape::line(id)), "")
}

fn not_started(error: io::Error) -> Error {
    Error::refused(format!("cannot run git: {error}"), "")
}
