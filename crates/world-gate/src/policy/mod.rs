//! The `release:` block: what the gate checks, and what evidence must therefore hold.

pub mod checks;
pub mod keys;
mod origin;
pub mod pattern;
pub mod requirement;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use world_core::{
    Diagnostic, Digest, canonical,
    yaml::{self, Node},
};
use world_kernel::shape::Shape;

use self::checks::Checks;
pub use self::{
    origin::{PolicyOrigin, PolicyText},
    requirement::Requirement,
};
use crate::Claim;

const BYTES_MAX: usize = 1 << 20;
const MAX_AGE_DEFAULT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) checks: Checks,
    canonical: String,
}

impl Policy {
    /// Reads a `world.yaml`, a file with only its `release:` block, or one of WORLDLINE's policies.
    pub fn parse(text: &str) -> Result<Self, Vec<Diagnostic>> {
        if text.len() > BYTES_MAX {
            return Err(vec![Diagnostic::error("too-large", "a policy takes at most 1 MiB")]);
        }
        let mistake = |message: &str| vec![Diagnostic::error("bad-policy", message)];
        let Value::Object(mut file) = read_yaml(text, |_| &keys::FILE)? else {
            unreachable!("keys give a map")
        };
        file.retain(|_, value| !value.is_null());
        let mut release = file.remove("release").unwrap_or_else(|| json!({}));
        for (name, value) in file {
            if !std::mem::replace(&mut release[&name], value).is_null() {
                return Err(mistake(&format!(
                    "`{name}` is given both at the top and in `release`"
                )));
            }
        }
        let checks = Checks::deserialize(&release).map_err(|error| mistake(&error.to_string()))?;
        if let Some(contradiction) = contradiction(&checks) {
            return Err(mistake(&contradiction));
        }
        let canonical = canonical::to_string(&json!({"release": release}));
        let canonical = canonical.map_err(|error| mistake(&error.to_string()))?;
        Ok(Self { checks, canonical: yaml::printable(&canonical) })
    }

    /// Names its meaning, whatever the layout, the comments and the rest of the file.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.canonical)
    }

    /// As JSON that [`Policy::parse`] reads back.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// The JSON Schema of the `release:` block.
    pub fn schema() -> Value {
        keys::RELEASE.schema()
    }

    pub fn max_age(&self) -> Duration {
        let Checks { max_age, max_age_s, .. } = self.checks;
        max_age.map(|span| span.0).or(max_age_s.map(Duration::from_secs)).unwrap_or(MAX_AGE_DEFAULT)
    }

    pub(crate) fn requirements(&self) -> Vec<Requirement<'_>> {
        self.checks.requirements()
    }

    pub(crate) fn forbids(&self, claim: &Claim) -> bool {
        let mut listed =
            self.checks.forbid_producers_for_kinds.get(&claim.kind).into_iter().flatten();
        (claim.kind.is_reserved() && !claim.is_recomputed())
            || listed.any(|pattern| pattern.matches(&claim.producer))
    }
}

/// A setting that would silently have no effect.
fn contradiction(checks: &Checks) -> Option<String> {
    let has_floor = checks.floor.faults.is_some() || !checks.floor.invariants.is_empty();
    let uncounted =
        checks.tests.iter().find(|(_, it)| it.min_tests.is_some() && it.junit.is_empty());
    let untried = checks.genomes.iter().find(|(_, it)| it.reproduces.len() + it.immune.len() == 0);
    if checks.requirements().iter().all(|requirement| requirement.optional) {
        Some(
            "the policy requires nothing: give it a `release:` block with `tests` or `scenarios`"
                .into(),
        )
    } else if checks.max_age.is_some() && checks.max_age_s.is_some() {
        Some("give `max_age` or `max_age_s`, not both".into())
    } else if has_floor && checks.scenarios.is_empty() {
        Some("`faults` and `invariants` need `scenarios` to apply to".into())
    } else if let Some((name, _)) = uncounted {
        Some(format!("the test `{name}` has `min_tests`, and no `junit` report to count in"))
    } else {
        untried.map(|(name, _)| format!("the genome `{name}` needs `reproduces` or `immune`"))
    }
}

/// The spans of its mistakes are into `text`, byte order mark and all.
pub fn read_yaml(text: &str, shape: fn(&Node) -> &'static Shape) -> Result<Value, Vec<Diagnostic>> {
    let body = text.trim_start_matches('\u{feff}');
    let (value, mut mistakes) = match yaml::parse(body) {
        Ok((root, mut mistakes)) => (shape(&root).read(&root, &mut mistakes), mistakes),
        Err(mistake) => (Value::Null, vec![*mistake]),
    };
    let shift = text.len() - body.len();
    for label in mistakes.iter_mut().flat_map(|mistake| &mut mistake.labels) {
        label.span = label.span.start + shift..label.span.end + shift;
    }
    mistakes.sort_by_key(|mistake| mistake.labels.first().map(|label| label.span.start));
    if mistakes.is_empty() { Ok(value) } else { Err(mistakes) }
}
