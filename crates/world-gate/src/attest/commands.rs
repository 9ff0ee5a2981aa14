//! The policy's shell lines, run in the cleanroom, and the files that they leave.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use world_core::{Digest, Hasher, Raw, duration, prose::count};
use world_kernel::{Executed, RunRequest, real_entry};
use world_sandbox::{
    End, Limits, Outcome, Stop,
    files::{FileType, Folder, Status, if_present},
    net::HostRule,
};

use super::{Finding, Hearing, junit::Totals};
use crate::{
    Artifact, Error, Kind, Result,
    checkout::at,
    listing,
    policy::{
        checks::Command,
        pattern::FilePattern,
        requirement::{BUILD, SETUP, TESTS},
    },
};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(60 * 60);
const REPORT_BYTES_MAX: u64 = 256 << 20;
const DEPTH_MAX: usize = 32;
const MATCHES_MAX: usize = 10_000;

impl Hearing<'_> {
    pub(super) fn set_up(&mut self) -> bool {
        let Some(setup) = &self.checks.setup else { return true };
        self.check(SETUP.into(), &procedure(setup), |hearing| hearing.run(setup)).holds()
    }

    pub(super) fn build_and_test(&mut self, is_set_up: bool) {
        let mut unmet = (!is_set_up).then_some(SETUP);
        let unless = |unmet: Option<&str>| {
            unmet.map_or(Ok(()), |step| {
                Err(Error::refused(format!("it was not run, since `{step}` did not pass"), ""))
            })
        };
        if let Some(build) = &self.checks.build {
            let mut built = Vec::new();
            let kind = self.check(BUILD.into(), &procedure(build), |hearing| {
                unless(unmet)?;
                let found = hearing.run_afresh(build, &build.artifacts)?;
                if found.kind.holds() {
                    built = hearing.collect_artifacts(&build.artifacts)?;
                }
                Ok(found)
            });
            built.into_iter().for_each(|artifact| self.bind_built_artifact(artifact));
            unmet = unmet.or((!kind.holds()).then_some(BUILD));
        }
        for (name, test) in &self.checks.tests {
            self.check(format!("{TESTS}{name}"), &procedure(test), |hearing| {
                unless(unmet).and_then(|()| hearing.test(test))
            });
        }
    }

    fn test(&self, test: &Command) -> Result<Finding> {
        let mut found = self.run_afresh(test, &test.junit)?;
        if test.junit.is_empty() {
            return Ok(found);
        }
        let (is_clean, result) = match self.read_reports(&test.junit, &mut found) {
            Ok(totals)
                if totals.failed.is_empty() && totals.passed < test.min_tests.unwrap_or(1) =>
            {
                (false, format!("{totals}, and at least {} must", test.min_tests.unwrap_or(1)))
            }
            Ok(totals) => (totals.failed.is_empty(), totals.to_string()),
            Err(error) => (false, error.to_string()),
        };
        found.kind = if is_clean { found.kind } else { Kind::Failed };
        found.result = format!("{}; {result}", found.result);
        Ok(found)
    }

    fn read_reports(&self, patterns: &[FilePattern], found: &mut Finding) -> Result<Totals> {
        let (files, mut totals, mut all) =
            (self.room.files()?, Totals::default(), Hasher::default());
        if let Some(unmet) =
            patterns.iter().find(|it| find(&files, [*it]).is_ok_and(|paths| paths.is_empty()))
        {
            return Err(Error::refused(format!("it wrote no report at {unmet}"), ""));
        }
        for path in find(&files, patterns)? {
            let mut read = || {
                let ((file, status), mut bytes) = (open(&files, &path, "a report")?, Vec::new());
                if status.size > REPORT_BYTES_MAX {
                    return Err(io::Error::other("it is larger than 256 MiB"));
                }
                file.take(status.size).read_to_end(&mut bytes)?;
                all.update(&bytes);
                totals.add(&String::from_utf8_lossy(&bytes)).map_err(io::Error::other)
            };
            read().map_err(at(&path))?;
        }
        found.inputs.insert("junit".into(), all.finish().to_string());
        Ok(totals)
    }

    /// What it is to make is removed first, so that a file of the commit or of an earlier step cannot pass for it.
    fn run_afresh(&self, command: &Command, outputs: &[FilePattern]) -> Result<Finding> {
        if !outputs.is_empty() {
            let files = self.room.files()?;
            for path in find(&files, outputs)? {
                let parent = files.parent_of(&path).map_err(at(&path))?;
                parent.map_or(Ok(()), |(parent, name)| parent.remove(name)).map_err(at(&path))?;
            }
        }
        self.run(command)
    }

    fn run(&self, command: &Command) -> Result<Finding> {
        let request = RunRequest {
            argv: shell().iter().chain([&&*command.run]).map(Raw::new).collect(),
            env: vec![(Raw::new("WORLD_COMMIT"), Raw::new(&self.checkout.commit.id))],
            policy: permissions(command).map_err(|why| Error::refused(why, ""))?,
            ..RunRequest::default()
        };
        let Executed { outcome, enforced, output, attempts } = self.room.run(&request)?;
        let has_passed = outcome.end == End::Exited(0) && outcome.stopped.is_none();
        let mut result = ending(&outcome, Duration::from_millis(enforced.time_ms.max));
        let hosts = |allowed| {
            let attempts = attempts.iter().filter(|attempt| attempt.allowed == allowed);
            attempts.map(|attempt| &attempt.host).collect::<BTreeSet<_>>()
        };
        if !has_passed && !hosts(false).is_empty() {
            result += &format!(
                "; it was kept from {}, for want of `allow_net`",
                listing(hosts(false), ", ")
            );
        }
        let answers = hosts(true).into_iter().map(|host| format!("{host} gave what it should"));
        let found = Finding::new(if has_passed { Kind::Attested } else { Kind::Failed }, result)
            .with_input("command", Digest::of(&command.run))
            .assuming(["the toolchains and caches of the gate's host are sound".into()])
            .assuming(answers);
        let confinement =
            serde_json::json!({"enforced": enforced, "usage": outcome.usage, "network": attempts});
        let log = [&output[..], format!("\n[world] {confinement}\n").as_bytes()].concat();
        Ok(Finding { details: Some(("log", log)), ..found })
    }

    /// Before any test runs, so that none can change them.
    fn collect_artifacts(&self, patterns: &[FilePattern]) -> Result<Vec<Artifact>> {
        let (files, mut exported) = (self.room.files()?, BTreeSet::new());
        let collect = |path: PathBuf| {
            let (mut source, status) = open(&files, &path, "an artifact").map_err(at(&path))?;
            if let Some((folder, name)) = self.options.export.as_ref().zip(path.file_name()) {
                if !exported.insert(name.to_owned()) {
                    return Err(Error::refused(
                        format!("two artifacts are named {}", Raw::new(name)),
                        "",
                    ));
                }
                let copy = folder.join(name);
                if self.options.spared.iter().any(|spared| is_replaced(spared, &copy)) {
                    let message = format!(
                        "its export would overwrite {}, which the gate was given",
                        Raw::new(&copy)
                    );
                    return Err(Error::refused(message, ""));
                }
                source = export(source, &copy, status.mode).map_err(at(&copy))?;
            }
            let mut hasher = Hasher::default();
            io::copy(&mut source, &mut hasher).map_err(at(&path))?;
            Ok(Artifact { name: path.to_string_lossy().into(), digest: hasher.finish() })
        };
        find(&files, patterns)?.into_iter().map(collect).collect()
    }
}

/// A link could lead anywhere, so none is followed.
fn open(files: &Folder, path: &Path, what: &str) -> io::Result<(File, Status)> {
    match files.status_at(path)? {
        Some(status) if status.kind == FileType::Symlink => {
            Err(io::Error::other(format!("{what} may not be a link")))
        }
        _ => files.file(path),
    }
}

/// Whether a new file at `place` would take the name of `file`, or of what that leads to.
fn is_replaced(file: &Path, place: &Path) -> bool {
    let names = [real_entry(file), file.canonicalize().ok()];
    real_entry(place).is_some_and(|place| names.contains(&Some(place)))
}

/// The commit may have left a link of that name in the working folder, so the file is made anew.
fn export(mut source: File, path: &Path, mode: u16) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    if_present(fs::remove_file(path))?;
    let mut copy = File::create_new(path)?;
    io::copy(&mut source, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(if mode & 0o100 == 0 { 0o644 } else { 0o755 }))?;
    File::open(path)
}

/// Without `pipefail`, `make check | tee log` would pass whatever `make` found.
fn shell() -> &'static [&'static str] {
    match Path::new("/bin/bash").exists() {
        true => &["/bin/bash", "-o", "pipefail", "-ec"],
        false => &["/bin/sh", "-ec"],
    }
}

fn procedure(command: &Command) -> String {
    format!("run in a sandbox, by {}: {}", shell().join(" "), command.run)
}

fn permissions(command: &Command) -> Result<world_kernel::Policy, String> {
    let hosts = command.allow_net.iter().map(|text| HostRule::parse_all(text));
    let hosts = hosts.collect::<Result<Vec<_>, _>>()?.into_iter().flatten();
    Ok(world_kernel::Policy {
        allow_net: hosts
            .chain(command.allow_ports.iter().copied().map(HostRule::loopback))
            .collect(),
        credentials: command
            .credentials
            .iter()
            .map(|text| text.parse())
            .collect::<Result<_, _>>()?,
        env: command.env.iter().cloned().collect(),
        limits: Limits {
            time: Some(command.timeout.map_or(TIMEOUT_DEFAULT, |it| it.0)),
            ..Limits::default()
        },
        ..Default::default()
    })
}

fn ending(outcome: &Outcome, timeout: Duration) -> String {
    match (outcome.stopped, &outcome.end) {
        (Some(Stop::Timeout), _) => format!("it timed out after {}", duration::format(timeout)),
        (Some(Stop::Memory), _) => "it passed the memory limit".into(),
        (Some(Stop::Disk), _) => "it passed the disk limit".into(),
        (Some(Stop::Processes), _) => "it passed the limit on processes".into(),
        (Some(Stop::Cancelled), _) => "it was cancelled".into(),
        (None, End::Signaled(signal)) => format!("it was killed by signal {signal}"),
        (None, _) => format!("it exited with {}", outcome.exit_status()),
    }
}

/// All that matches but folders, through no link.
fn find<'a>(
    files: &Folder,
    patterns: impl IntoIterator<Item = &'a FilePattern>,
) -> Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    for pattern in patterns {
        let (top, depth) = pattern.reach();
        let mut folders = vec![(top.to_owned(), depth.unwrap_or(DEPTH_MAX))];
        while let Some((folder, depth)) = folders.pop() {
            let listed =
                if_present(files.folder(&folder).and_then(|it| it.list())).map_err(at(&folder))?;
            for (name, kind) in listed.unwrap_or_default() {
                let path = folder.join(name);
                if kind == FileType::Directory {
                    folders.extend((depth > 1).then_some((path, depth - 1)));
                } else if pattern.matches(&path) && found.insert(path) && found.len() > MATCHES_MAX
                {
                    return Err(Error::refused(
                        format!("{pattern} matches over {}", count(MATCHES_MAX, "file")),
                        "",
                    ));
                }
            }
        }
    }
    Ok(found)
}
