//! Sets commits' trailers against the project's log, and collects the claims that agents logged.

use std::ops::Range;

use serde::Deserialize;
use world_core::{Digest, Raw, prose::count};
use world_kernel::{Committed, Location, Project, Trailer};

use super::{AttestOptions, Finding, Hearing, changes::own_changes};
use crate::{
    Commit, Error, Kind, Result, Submitted,
    git::{Difference, Git, Mode, OBJECT_BYTES_MAX, Objects, UNSHALLOW},
    listing,
    policy::{checks::Provenance, requirement::PROVENANCE},
    tools::SUBMIT_CLAIM,
};

const COMMITS_MAX: usize = 1000;
const PROCEDURE: &str =
    "check the log's entries, and compare the commit's files with the workspace's";

impl Hearing<'_> {
    pub(super) fn trace_provenance(&mut self, git: Option<&Git>) {
        let Some(wanted) = &self.checks.provenance else { return };
        self.check(format!("{PROVENANCE}range"), "list the commits", |it| {
            it.trace_range(
                git.ok_or_else(|| Error::refused("the files are in no repository", ""))?,
                wanted,
            )
        });
    }

    fn trace_range(&mut self, git: &Git, wanted: &Provenance) -> Result<Finding> {
        let (since, judged) = (git.resolve(&wanted.since)?, &self.checkout.commit.id);
        let ids = git.commits_between(&since, judged, COMMITS_MAX + 1)?;
        if ids.len() > COMMITS_MAX {
            return Err(Error::refused(
                format!("there are over {COMMITS_MAX} commits since {}", wanted.since),
                "",
            ));
        } else if ids.is_empty() {
            return Err(Error::refused(
                format!("{} holds the commit already, so it leaves nothing to trace", wanted.since),
                "Name the release before it.",
            ));
        }
        let (project, mut objects) =
            (Project::open(self.location.clone(), drop)?, Objects::of(git)?);
        let commits = ids.iter().map(|id| objects.commit(id)).collect::<Result<Vec<_>>>()?;
        if let Some(Commit { id, .. }) = git.first_cut_off(&commits)? {
            return Err(Error::refused(
                format!("the history since {} is cut off at {id:.12}", wanted.since),
                UNSHALLOW,
            ));
        }
        let (mut traced, mut sound) = (0, 0..0);
        for commit @ Commit { id, .. } in &commits {
            if wanted.every_change || Trailer::all_in(&commit.message).next().is_some() {
                let found = match trace(
                    (&project, &mut sound),
                    (git, &mut objects),
                    commit,
                    wanted.every_change,
                ) {
                    Err(error @ Error::Denied(_)) => Finding::failed(error),
                    Err(Error::Store(damage)) if damage.is_damage() => {
                        Finding::failed(damage.into())
                    }
                    Err(error) => Finding::new(Kind::Unknown, error.told()),
                    Ok(found) => found,
                };
                self.claim(
                    format!("{PROVENANCE}{id:.12}"),
                    PROCEDURE,
                    found.with_input("commit", id),
                );
                traced += 1;
            }
        }
        let result =
            format!("{traced} of {} since {} traced", count(commits.len(), "commit"), wanted.since);
        Ok(Finding::new(Kind::Attested, result).with_input("since", since))
    }
}

fn trace(
    (project, sound): (&Project, &mut Range<u64>),
    (git, objects): (&Git, &mut Objects),
    commit: &Commit,
    every_change: bool,
) -> Result<Finding> {
    let trailers = Trailer::all_in(&commit.message).collect::<Result<Vec<_>>>()?;
    let works =
        trailers.iter().map(|it| project.work_behind(it, sound)).collect::<Result<Vec<_>>>()?;
    let (paths, mut outside) = (own_changes(git, objects, commit)?, Vec::new());
    for (path, difference) in &paths {
        let committed = committed(objects, difference)?;
        let left = works
            .iter()
            .map(|work| work.left(path, committed.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        outside.extend((!left.contains(&true)).then(|| Raw::new(path)));
    }
    let names = listing(trailers.iter().map(|trailer| &trailer.workspace), " or ");
    let (inside, others) = (paths.len() - outside.len(), listing(&outside, ", "));
    let mut found = match () {
        () if paths.is_empty() => Finding::new(Kind::Attested, "it changes no file of its own"),
        () if works.is_empty() => Finding::new(Kind::Failed, "it has no provenance trailer"),
        () if outside.is_empty() => {
            Finding::new(Kind::Attested, format!("all of it is as {names} left it"))
        }
        () if inside == 0 || every_change => {
            Finding::new(Kind::Failed, format!("this is not as {names} left it: {others}"))
        }
        () => Finding::new(
            Kind::Attested,
            format!(
                "{inside} of its {} files are as {names} left them, but not {others}",
                paths.len()
            ),
        ),
    };
    found
        .inputs
        .extend(trailers.iter().map(|it| (format!("entry {}", it.last), it.head.to_string())));
    Ok(found)
}

/// A submodule is no file.
fn committed(objects: &mut Objects, [old, new]: &Difference) -> Result<Option<Committed>> {
    let Some(new) = new.as_ref().filter(|new| new.mode != Mode::Submodule) else { return Ok(None) };
    let is_executable = new.mode == Mode::Executable;
    Ok(Some(Committed {
        content: Digest::of(objects.bounded(&new.id, "blob", OBJECT_BYTES_MAX)?),
        is_link: new.mode == Mode::Link,
        is_executable,
        keeps_mode: old.as_ref().is_some_and(|old| old.mode == Mode::Executable) == is_executable,
    }))
}

/// A trailer that is not borne out here names no claims. Judging it is the policy's business.
pub fn logged_claims(
    location: &Location,
    commit: &Commit,
    options: &AttestOptions,
) -> Result<Vec<Submitted>> {
    let mut trailers: Vec<_> = Trailer::all_in(&commit.message).flatten().collect();
    if trailers.is_empty() && options.workspace.is_none() {
        return Ok(Vec::new());
    }
    let (project, mut claims) = (Project::open(location.clone(), drop)?, Vec::new());
    if let Some(name) = &options.workspace {
        trailers.push(project.provenance(Some(name))?.to_string().parse()?);
    }
    let mut sound = 0..0;
    for trailer in &trailers {
        let calls = match project.work_behind(trailer, &mut sound) {
            Err(Error::NotFound(_) | Error::Denied(_)) => continue,
            work => work?.last_calls(SUBMIT_CLAIM)?,
        };
        for (time, agent, mut arguments) in calls {
            arguments
                .as_object_mut()
                .into_iter()
                .for_each(|it| it.retain(|_, value| !value.is_null()));
            // A published tool can share the name only in a World that lacked the built-in one.
            let claim = Submitted::deserialize(arguments).ok();
            claims.extend(claim.map(|claim| Submitted {
                agent: Some(agent),
                time: Some(time),
                ..claim
            }));
        }
    }
    Ok(claims)
}
