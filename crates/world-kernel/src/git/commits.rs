//! Brings the commits made in a sandbox to new branches on the host.
//!
//! Git obeys the metadata that it reads, so the sandbox's is read only by a git inside the sandbox.
//! What comes out is a list of ids and a pack, which the host's git checks as it would a stranger's.

use std::{
    collections::HashMap,
    fs::File,
    io::Seek,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde::{Deserialize, Serialize};
use world_core::{Digest, Raw, escape};
use world_store::{Kind, Node, TreeReader};

use super::Repository;
use crate::{Error, Project, Result, Workspace, error::At, lock::Lock};

/// Takes a repository, the time of the fork, and the host's tips. Prints `ID COUNT REF` for each tip with
/// commits that those lack. Each stash since the fork is a tip.
const LIST_TIPS: &str = r#"cd "./$1" 2>/dev/null && test -e .git || exit 0; since=$2; shift 2
refs=$(git for-each-ref --format='%(objectname) %(refname)' refs/heads refs/stash) || exit
stashes=$(git rev-list --walk-reflogs --max-age="$since" --ignore-missing refs/stash --) || exit
for id in $stashes; do refs="$refs
$id refs/stash"; done
for id; do eval "known_$id=yes"; done
{ head=$(git rev-parse -q --verify HEAD) && echo "$head HEAD"; echo "$refs"; } | while read -r id ref; do
  test -n "$id" && eval "test -z \"\$known_$id\"" || continue
  count=$(git rev-list --count --ignore-missing "$id" --not "$@") || exit
  echo "$id $count $ref"
done"#;
const PACK: &str = r#"cd "./$1" && shift && git rev-list --objects --ignore-missing "$@" | git pack-objects --quiet --stdout"#;
const TIPS_MAX: usize = 100;
/// As many of the host's fit among a command's arguments. Each older one is looked into by itself.
const KNOWN_TIPS_MAX: usize = 15_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    /// The project itself, or a submodule or other repository in it.
    pub repository: Raw,
    pub name: String,
    pub tip: String,
    pub commits: u64,
    /// Whether it was checked out inside, so that the applied files go with it.
    #[serde(skip)]
    pub is_head: bool,
}

impl Branch {
    /// Tells whether what an apply brings is what was shown.
    pub fn digest_of(all: &[Self]) -> Digest {
        Digest::of(String::from_iter(all.iter().map(|branch| &*branch.tip)))
    }
}

impl Project {
    /// The branches that an apply would make. With `import`, their commits are put into the host's repository.
    /// One that would bring a secret joins `withheld` instead.
    pub(crate) fn new_branches(
        &self,
        lock: &Lock,
        workspace: &Workspace,
        import: bool,
        withheld: &mut Vec<(Raw, String)>,
    ) -> Result<Vec<Branch>> {
        if !workspace.written.git {
            return Ok(Vec::new());
        }
        let (mut inside, mut all) = (self.enter(lock, workspace)?, Vec::new());
        let since = Raw::new(workspace.base.taken_at.as_second().to_string());
        // The worktrees of one repository share their branches.
        let mut named = HashMap::<PathBuf, Vec<Branch>>::new();
        for (path, repository) in self.repositories(&workspace.base)? {
            let (named, host) =
                (named.entry(repository.common_dir.clone()).or_default(), HostGit(repository));
            let known = host.run(&[
                "for-each-ref",
                &format!("--count={KNOWN_TIPS_MAX}"),
                "--sort=-committerdate",
                "--format=%(objectname)",
                "refs/heads",
                "refs/remotes",
            ])?;
            let known: Vec<Raw> = known
                .lines()
                .chain(
                    host.run(&["rev-parse", "-q", "--verify", "HEAD"]).unwrap_or_default().lines(),
                )
                .map(Raw::new)
                .collect();
            let mut listed = Vec::new();
            inside.script(
                LIST_TIPS,
                [path.clone(), since.clone()].into_iter().chain(known.clone()),
                &mut listed,
            )?;
            let earlier = named.len();
            host.name_branches(&path, &workspace.name, &String::from_utf8_lossy(&listed), named)?;
            let mut branches = Vec::new();
            for branch in &named[earlier..] {
                if self.brings_secret((workspace, &mut inside), &known, branch)? {
                    let why = format!(
                        "the commits for {} hold a known secret; amend them, or first apply by name a withheld file that holds it",
                        branch.name
                    );
                    withheld.push((Raw::new(path.join(".git")), why));
                } else {
                    branches.push(branch.clone());
                }
            }
            if import && !branches.is_empty() {
                let mut pack = self.scratch_file()?;
                let tips = branches.iter().map(|branch| Raw::new(&branch.tip));
                inside.script(
                    PACK,
                    [path.clone()].into_iter().chain(tips).chain([Raw::new("--not")]).chain(known),
                    &mut pack,
                )?;
                pack.rewind()?;
                host.output(&["index-pack", "--strict", "--stdin"], pack.into())?;
            }
            all.extend(branches);
        }
        Ok(all)
    }

    /// The `wanted` paths that a new branch's commits change, unless its tip has them as `forked` does.
    /// The commits must have been imported.
    pub(crate) fn changed_by(
        &self,
        branch: &Branch,
        forked: &TreeReader,
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<Vec<Raw>> {
        let Some(host) = HostGit::at(&self.location.root.join(&branch.repository)) else {
            return Ok(Vec::new());
        };
        let new = host.run(&[
            "rev-list",
            "--first-parent",
            "--boundary",
            &branch.tip,
            "--not",
            "--all",
            "--reflog",
        ])?;
        let start = match new.lines().rev().find_map(|line| line.strip_prefix('-')) {
            Some(boundary) => boundary.into(),
            None => host.run(&["hash-object", "-t", "tree", "/dev/null"])?,
        };
        let listed =
            host.output(&["diff-tree", "-r", "-z", start.trim_end(), &branch.tip], Stdio::null())?;
        let (mut fields, mut changed) = (listed.split(|&byte| byte == 0), Vec::new());
        while let Some((summary, path)) = fields.next().zip(fields.next()) {
            let (summary, path) =
                (String::from_utf8_lossy(summary), branch.repository.join(Raw::from_bytes(path)));
            let is_as_forked =
                match (wanted(&path), &Vec::from_iter(summary.split(' '))[..], forked.node(&path)?)
                {
                    (false, ..) | (_, [_, "000000", ..], None) => true,
                    (_, [_, mode, _, id, _], Some(node)) if *mode == mode_in_git(&node) => {
                        Digest::of(host.output(&["cat-file", "blob", id], Stdio::null())?)
                            == node.digest
                    }
                    _ => false,
                };
            changed.extend((!is_as_forked).then(|| Raw::new(path)));
        }
        Ok(changed)
    }

    /// Makes the branches exist, or not. Returns those that someone has moved or checked out, which stay.
    pub(crate) fn set_branches(&self, branches: &[Branch], exist: bool) -> Result<Vec<Branch>> {
        let mut left = Vec::new();
        for branch in branches {
            let Some(host) = HostGit::at(&self.location.root.join(&branch.repository)) else {
                continue;
            };
            match (host.tip_of(&branch.name), exist) {
                (None, true) => {
                    drop(host.run(&["branch", "--no-track", &branch.name, &branch.tip])?)
                }
                (Some(tip), false)
                    if tip != branch.tip || host.run(&["branch", "-D", &branch.name]).is_err() =>
                {
                    left.push(branch.clone())
                }
                _ => {}
            }
            crate::crash::point("after a branch");
        }
        Ok(left)
    }

    /// It has no name, so nothing is left of it after a crash.
    pub(super) fn scratch_file(&self) -> Result<File> {
        use rustix::fs::{Mode, OFlags};
        let fd = rustix::fs::openat(
            &self.state,
            ".",
            OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        );
        fd.map(File::from).map_err(std::io::Error::from).at(&self.state_path)
    }
}

/// Git on the host's own metadata.
pub struct HostGit(Repository);

impl HostGit {
    pub fn at(folder: &Path) -> Option<Self> {
        Repository::at(folder).map(Self)
    }

    /// Adds to `branches`. `listed` comes from the sandbox, and may be anything.
    fn name_branches(
        &self,
        repository: &Raw,
        workspace: &str,
        listed: &str,
        branches: &mut Vec<Branch>,
    ) -> Result<()> {
        let tips = listed.lines().filter_map(|line| {
            let [tip, commits, reference] =
                line.splitn(3, ' ').collect::<Vec<_>>().try_into().ok()?;
            let is_id =
                matches!(tip.len(), 40 | 64) && tip.bytes().all(|byte| byte.is_ascii_hexdigit());
            Some((
                tip,
                commits.parse().ok().filter(|&commits: &u64| is_id && commits > 0)?,
                reference,
            ))
        });
        for (tip, commits, reference) in tips {
            // The reflog counts, so that a commit that the host has since amended is not taken for new.
            let on_host = self
                .run(&["rev-list", "-1", tip, "--not", "--all", "--reflog"])
                .is_ok_and(|unknown| unknown.is_empty());
            if on_host || branches.iter().any(|branch| branch.tip == tip) {
                continue;
            }
            if branches.len() == TIPS_MAX {
                return Err(failure(format!("the workspace made more than {TIPS_MAX} branches")));
            }
            let own = reference.trim_start_matches("refs/").trim_start_matches("heads/");
            let plain =
                if own == "HEAD" { workspace.into() } else { format!("{workspace}-{own:.100}") }
                    .replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
            let wanted =
                format!("world{}{plain}", if self.tip_of("world").is_some() { '-' } else { '/' });
            let mut names = [wanted.clone()]
                .into_iter()
                .chain((2..).map(|number| format!("{wanted}-{number}")));
            let name = names.find(|name| {
                self.tip_of(name).is_none() && branches.iter().all(|branch| branch.name != *name)
            });
            branches.push(Branch {
                repository: repository.clone(),
                name: name.unwrap_or(wanted),
                tip: tip.into(),
                commits,
                is_head: own == "HEAD",
            });
        }
        Ok(())
    }

    fn tip_of(&self, branch: &str) -> Option<String> {
        self.run(&["rev-parse", "-q", "--verify", &format!("refs/heads/{branch}")])
            .ok()
            .map(|tip| tip.trim_end().to_owned())
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy_owned(self.output(arguments, Stdio::null())?))
    }

    /// It runs as the repository's owner, with no hook and none of this process's variables.
    pub fn command(&self, arguments: &[&str]) -> Result<Command> {
        let mut git = Command::new("git");
        // A hook may be a tracked file that an earlier apply brought in.
        git.args([
            "-c",
            "core.hooksPath=/dev/null",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.fsync=committed,reference",
        ])
        .args(arguments);
        git.env_clear().envs(
            ["PATH", "HOME"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        git.env("GIT_DIR", &self.0.git_dir)
            .env("GIT_NO_LAZY_FETCH", "1")
            .current_dir(&self.0.git_dir);
        let owner = self.0.git_dir.metadata().at(&self.0.git_dir)?;
        if rustix::process::geteuid().is_root() && owner.uid() != 0 {
            git.uid(owner.uid()).gid(owner.gid()).env_remove("HOME");
        }
        Ok(git)
    }

    fn output(&self, arguments: &[&str], input: Stdio) -> Result<Vec<u8>> {
        match self.command(arguments)?.stdin(input).output() {
            Ok(output) if output.status.success() => Ok(output.stdout),
            Ok(output) => Err(failure(format!(
                "git {}: {}",
                arguments[0],
                escape::text(output.stderr.trim_ascii())
            ))),
            Err(error) => Err(failure(format!("git: {error}"))),
        }
    }
}

fn mode_in_git(node: &Node) -> &'static str {
    match node.kind {
        Kind::File if node.mode & 0o100 == 0 => "100644",
        Kind::File => "100755",
        Kind::Link => "120000",
        Kind::Folder | Kind::LiveFolder => "040000",
    }
}

pub fn failure(cause: String) -> Error {
    Error::refused(
        format!("cannot carry the workspace's commits: {cause}"),
        "Naming the project's top folder, as in `world apply NAME .`, applies the files alone.",
    )
}
