//! The claims that evidence must hold. They follow from the policy alone, so a check that the gate
//! never made, or a pattern that matched no file, is found missing.

use std::fmt;

use super::{
    checks::Checks,
    pattern::{FilePattern, NamePattern},
};
use crate::Kind;

pub const SOURCE: &str = "artifact:digest";
pub const SETUP: &str = "setup";
pub const BUILD: &str = "build";
pub const ARTIFACT: &str = "artifact:file:";
pub const TESTS: &str = "tests:";
pub const SCENARIO: &str = "scenario:";
pub const INVARIANT: &str = "invariant:";
pub const CAUSE: &str = "cause:";
pub const GENOME: &str = "genome:";
pub const REPAIR: &str = "repair:";
/// Followed by a path, `#` and a function.
pub const CONTRACT: &str = "contract:";
pub const RUN: &str = "run:";
pub const PROVENANCE: &str = "provenance:";
pub const INTEGRITY: &str = "integrity:";

pub struct Requirement<'a> {
    wanted: Wanted<'a>,
    pub min_kind: Kind,
    pub optional: bool,
}

enum Wanted<'a> {
    Named(&'static str, &'a str),
    Any(&'static str),
    File(&'static str, &'a FilePattern),
    Contract(&'a FilePattern, Option<&'a str>),
    Pattern(&'a NamePattern),
}

impl Checks {
    pub(super) fn requirements(&self) -> Vec<Requirement<'_>> {
        let mut all = Vec::new();
        all.extend(self.setup.as_ref().map(|_| Wanted::Named(SETUP, "")));
        if let Some(build) = &self.build {
            all.push(Wanted::Named(BUILD, ""));
            all.extend(build.artifacts.iter().map(|files| Wanted::File(ARTIFACT, files)));
        }
        all.extend(self.tests.keys().map(|name| Wanted::Named(TESTS, name)));
        all.extend(self.scenarios.iter().map(|it| Wanted::File(SCENARIO, &it.files)));
        all.extend(self.causes.keys().map(|name| Wanted::Named(CAUSE, name)));
        all.extend(self.genomes.keys().map(|name| Wanted::Named(GENOME, name)));
        all.extend(self.repairs.keys().map(|name| Wanted::Named(REPAIR, name)));
        for contracts in &self.contracts {
            let functions = contracts.functions.iter().map(|name| Some(&**name));
            all.extend(
                functions.chain([None]).map(|name| Wanted::Contract(&contracts.files, name)),
            );
        }
        if let Some(runs) = &self.runs {
            all.extend(runs.files.iter().map(|files| Wanted::File(RUN, files)));
            all.extend(runs.files.is_empty().then_some(Wanted::Any(RUN)));
        }
        all.extend(self.provenance.as_ref().map(|_| Wanted::Any(PROVENANCE)));

        let least = Kind::EmpiricallyValidated;
        let implied =
            all.into_iter().map(|wanted| Requirement { wanted, min_kind: least, optional: false });
        let listed = self.required.iter().map(|required| Requirement {
            wanted: Wanted::Pattern(&required.claim_pattern),
            min_kind: required.min_kind.unwrap_or(least),
            optional: required.optional,
        });
        implied.chain(listed).collect()
    }
}

impl Requirement<'_> {
    /// What it means that no claim matches.
    pub fn absence(&self) -> &'static str {
        match self.wanted {
            Wanted::File(ARTIFACT, _) => "the gate took no such file from the build",
            Wanted::File(..) => "the gate found no such file",
            Wanted::Contract(..) => "the gate found no such contract",
            _ => "the gate made no such claim",
        }
    }

    pub fn matches(&self, claim: &str) -> bool {
        match self.wanted {
            Wanted::Named(prefix, name) => claim.strip_prefix(prefix) == Some(name),
            Wanted::Any(prefix) => claim.starts_with(prefix),
            Wanted::File(prefix, files) => claim
                .strip_prefix(prefix)
                .is_some_and(|it| !it.starts_with('/') && files.matches(it)),
            Wanted::Contract(files, function) => {
                let parts = claim.strip_prefix(CONTRACT).and_then(|rest| rest.rsplit_once('#'));
                parts.is_some_and(|(path, name)| {
                    files.matches(path) && function.is_none_or(|it| it == name)
                })
            }
            Wanted::Pattern(pattern) => pattern.matches(claim),
        }
    }
}

impl fmt::Display for Requirement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.wanted {
            Wanted::Named(prefix, name) => write!(f, "{prefix}{name}"),
            Wanted::Any(prefix) => write!(f, "{prefix}*"),
            Wanted::File(prefix, files) => write!(f, "{prefix}{files}"),
            Wanted::Contract(files, function) => {
                write!(f, "{CONTRACT}{files}#{}", function.unwrap_or("*"))
            }
            Wanted::Pattern(pattern) => pattern.fmt(f),
        }
    }
}
