//! Files that tools on the host run or obey by themselves. A change to one deserves a closer look.

use std::path::{Path, PathBuf};

use world_core::Raw;

use crate::{
    Location,
    git::{self, Repository, config},
    location::resolve,
    rules::Rules,
};

/// Who runs them, and patterns as in `.gitignore`.
const AUTO_RUN: &[(&str, &str)] = &[
    (
        "CI",
        "**/.github/workflows **/.github/actions .gitlab-ci.yml .gitlab-ci .circleci .buildkite .travis.yml .woodpecker* .drone.yml .ci Jenkinsfile azure-pipelines.yml bitbucket-pipelines.yml",
    ),
    ("your shell", ".envrc mise.toml .mise.toml"),
    (
        "editors",
        "**/.vscode/tasks.json **/.vscode/settings.json **/.vscode/launch.json *.code-workspace .devcontainer .devcontainer.json .idea .zed .exrc .nvim.lua .dir-locals.el",
    ),
    (
        "git",
        ".husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml .gitattributes .gitmodules .gitconfig",
    ),
    ("agents", ".claude .codex .cursor .gemini .mcp.json CLAUDE.md AGENTS.md"),
    (
        "build tools",
        "build.rs **/.cargo/config **/.cargo/config.toml rust-toolchain rust-toolchain.toml .npmrc .yarnrc.yml .pnpmfile.cjs .mvn setup.py conftest.py sitecustomize.py *.pth",
    ),
    ("World", "/world.yaml"),
];

/// Each path that something runs, with what runs it.
pub fn called_out<'a>(
    location: &Location,
    paths: impl Iterator<Item = &'a Raw>,
) -> Vec<(Raw, &'static str)> {
    let groups: Vec<_> = AUTO_RUN
        .iter()
        .map(|(runner, patterns)| {
            (*runner, Rules::default().with(Path::new(""), patterns.replace(' ', "\n").into()))
        })
        .collect();
    let obeyed = obeyed_by_git(location);
    let runner = |path: &Raw| {
        let by_pattern =
            groups.iter().find(|(_, rules)| rules.cover(path, false)).map(|(runner, _)| *runner);
        by_pattern.or_else(|| {
            obeyed
                .iter()
                .any(|obeyed| location.root.join(path).starts_with(obeyed))
                .then_some("git")
        })
    };
    paths.filter_map(|path| Some((path.clone(), runner(path)?))).collect()
}

/// Where the repository's hooks and included settings really lie.
fn obeyed_by_git(Location { root, home, .. }: &Location) -> Vec<PathBuf> {
    let Some(Repository { common_dir, .. }) = Repository::at(root) else { return Vec::new() };
    let (settings, hooks) =
        (git::read_regular(&common_dir.join("config")), common_dir.join("hooks"));
    let mut paths: Vec<_> = hooks
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|hook| hook.path())
        .chain([hooks])
        .collect();
    paths.extend(config::paths(&settings, ("core", "hookspath"), home, root));
    paths.extend(config::paths(&settings, ("include", "path"), home, &common_dir));
    paths.iter().map(|path| resolve(path)).collect()
}
