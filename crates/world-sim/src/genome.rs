//! The mechanism of a finding, free of names and times, to be tried on other systems.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use world_core::{Digest, prose::count};

pub use crate::search::Part;
use crate::{
    FAULTS_AT_ONCE_MAX, Finding, Options, Search, Shard, Strategy, Tolerance,
    event::Name,
    fault::{Fault, FaultKind, Target},
    file::reload_schedule,
    scenario::digest_of,
    search::{Focus, Level, Site, Tally},
};

const FORMAT: &str = "world.genome.v1";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Genome {
    format: String,
    /// The same for the same mechanism, wherever it was found.
    pub id: String,
    pub summary: String,
    /// What kind of invariant it breaks.
    pub violates: String,
    pub mechanism: Vec<Step>,
    pub origin: Origin,
}

/// One fault, on any event that plays a certain part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub op: FaultKind,
    pub part: Part,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub scenario: Name,
    pub scenario_digest: Digest,
    pub invariant: Name,
    pub headline: String,
    pub schedule: Value,
}

#[derive(Debug, thiserror::Error)]
pub enum GenomeError {
    #[error("this fails with no fault, so it has no mechanism to carry elsewhere")]
    NoFault,
    #[error("a genome holds at most {FAULTS_AT_ONCE_MAX} faults, and this one has {0}")]
    TooLong(usize),
    #[error("this is not a genome of the format `{FORMAT}`")]
    OtherFormat,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Transfer {
    Reproduced,
    /// Every matching site was tried, and none fails.
    NotReproduced,
    /// The target has nothing for some step to act on.
    PreconditionsUnmet,
    /// The challenge was cut short or could not judge.
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Challenge {
    pub scenario: Name,
    pub outcome: Transfer,
    pub preconditions: Vec<Precondition>,
    pub worlds: u64,
    /// One for each site where it reproduces.
    pub findings: Vec<Finding>,
    /// Why the outcome is unknown, if it is.
    pub doubts: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Precondition {
    pub needs: String,
    pub met: bool,
}

impl Genome {
    pub fn extract(search: &Search, finding: &Finding) -> Result<Self, GenomeError> {
        let (model, faults) = (search.model, finding.faults.len());
        // To reorder is to delay, and another system may need another amount.
        let op = |fault: &Fault| match fault.effect.kind() {
            FaultKind::Reorder => FaultKind::Delay,
            kind => kind,
        };
        let kinds = finding.faults.iter().map(op).collect();
        let tolerance = Tolerance { kinds, ..search.options.tolerance.clone() };
        let focus = search.space(&tolerance).focus(finding.subject, faults);
        let step = |fault: &Fault| {
            let concern = match fault.target {
                Target::Event(event) if !op(fault).is_wide() => focus.concern(event),
                _ => None,
            };
            Step { op: op(fault), part: concern.map_or(Part::Any, |it| it.part(op(fault))) }
        };
        let mut mechanism: Vec<_> = finding.faults.iter().map(step).collect();
        mechanism.sort_unstable();
        let violates = model.check(finding.subject).name();
        let steps: Vec<_> = mechanism.iter().map(|step| step.describe()).collect();
        let origin = Origin {
            scenario: model.scenario.id.clone(),
            scenario_digest: model.scenario.digest(),
            invariant: finding.violation.invariant.clone(),
            headline: finding.headline.clone(),
            schedule: finding.schedule.clone(),
        };
        Self {
            format: FORMAT.into(),
            id: format!("genome:{}", &digest_of(&(violates, &mechanism)).hex()[..16]),
            summary: format!("{} breaks a `{violates}` invariant", steps.join(" and ")),
            violates: violates.into(),
            mechanism,
            origin,
        }
        .checked()
    }

    pub fn from_json(text: &str) -> Result<Self, GenomeError> {
        let value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        if value["format"] != FORMAT {
            return Err(GenomeError::OtherFormat);
        }
        serde_json::from_value::<Self>(value)?.checked()
    }

    fn checked(self) -> Result<Self, GenomeError> {
        match self.mechanism.len() {
            0 => Err(GenomeError::NoFault),
            1..=FAULTS_AT_ONCE_MAX => Ok(self),
            length => Err(GenomeError::TooLong(length)),
        }
    }

    /// Tries the mechanism at every matching site, within the amounts of the search's tolerance.
    pub fn challenge(&self, search: &Search) -> Challenge {
        let (model, faults) = (search.model, self.mechanism.len());
        let kinds = self.mechanism.iter().map(|step| step.op).collect();
        let tolerance = Tolerance { kinds, max_faults: faults, ..search.options.tolerance.clone() };
        let options =
            Options { tolerance, strategy: Strategy::Exhaustive, ..search.options.clone() };
        let search = Search { options, ..search.clone() };
        let space = search.space(&search.options.tolerance);
        let mut tally = Tally::new(search.system.player().broken(&[]), Shard::WHOLE);
        let mut subjects = space.subjects();
        subjects
            .retain(|&it| model.check(it).name() == self.violates && !tally.is_broken_on_time(it));
        let pattern = |focus: &Focus, sites: &[Site]| assigns(&self.mechanism, focus, sites, 0);
        let level = Level {
            search: &search,
            space: &space,
            faults,
            shard: Shard::WHOLE,
            is_shared: false,
            pattern: Some(&pattern),
        };
        level.run(&subjects, &mut search.budget(), &mut tally);

        let is_checked =
            model.scenario.invariants.iter().any(|it| it.check.name() == self.violates);
        let mut preconditions = vec![Precondition {
            needs: format!("a `{}` invariant", self.violates),
            met: is_checked,
        }];
        let has_site = |step: &Step| {
            subjects
                .iter()
                .map(|&subject| space.focus(subject, faults))
                .any(|focus| space.sites(&focus).into_iter().any(|site| step.matches(&focus, site)))
        };
        let was_tried = tally.worlds > 1 || tally.is_over_budget;
        let needs = |step: &Step| Precondition {
            needs: format!("somewhere that {} could matter", step.describe()),
            met: was_tried || has_site(step),
        };
        preconditions.extend(self.mechanism.iter().map(needs));
        if faults > 1 {
            preconditions.push(Precondition {
                needs: "all of those in one rule or invariant".into(),
                met: was_tried,
            });
        }
        tally.broken_on_time.clear();
        let (mut findings, unconfirmed) = search.findings(&tally);
        // Two invariants of one kind may fail at the same site.
        let mut sites = BTreeSet::new();
        findings.retain(|finding| sites.insert(finding.schedule.to_string()));
        findings.extend(findings.is_empty().then(|| self.replay_on_origin(&search)).flatten());
        let mut doubts = search.doubts(&tally, unconfirmed);
        doubts.extend(model.vacuities(Some(&self.violates)).into_iter().filter(|_| was_tried));
        doubts.retain(|_| findings.is_empty());
        let outcome = match () {
            () if !findings.is_empty() => Transfer::Reproduced,
            () if !doubts.is_empty() => Transfer::Unknown,
            () if was_tried => Transfer::NotReproduced,
            () => Transfer::PreconditionsUnmet,
        };
        Challenge {
            scenario: model.scenario.id.clone(),
            outcome,
            preconditions,
            worlds: search.system.observed().map_or(tally.worlds, |it| it.worlds),
            findings,
            doubts,
        }
    }

    /// A schedule that a user brought may lie outside what any search tries.
    fn replay_on_origin(&self, search: &Search) -> Option<Finding> {
        let (scenario, origin) = (&search.model.scenario, &self.origin);
        let is_origin = scenario.digest() == origin.scenario_digest;
        let schedule = is_origin.then(|| reload_schedule(&origin.schedule, scenario))??;
        search.minimize(&schedule, Some(&origin.invariant)).ok()?
    }
}

impl Transfer {
    pub fn name(self) -> &'static str {
        ["reproduced", "not reproduced", "preconditions unmet", "unknown"][self as usize]
    }
}

impl Challenge {
    /// How it came to its outcome.
    pub fn detail(&self) -> String {
        match (self.outcome, &self.findings[..]) {
            (Transfer::Reproduced, [only]) => only.headline.clone(),
            (Transfer::Reproduced, [first, rest @ ..]) => {
                format!("{}; also at {}", first.headline, count(rest.len(), "other site"))
            }
            (Transfer::NotReproduced, _) => "every matching site was tried, and none fails".into(),
            (Transfer::PreconditionsUnmet, _) => {
                let unmet = self.preconditions.iter().find(|it| !it.met);
                format!("it needs {}", unmet.map_or("more", |it| &it.needs))
            }
            _ => self.doubts.join("; "),
        }
    }
}

impl Step {
    fn matches(self, focus: &Focus, site: Site) -> bool {
        site.kind == self.op
            && (site.kind.is_wide()
                || focus.concern(site.event).is_some_and(|it| it.plays(self.part)))
    }

    fn describe(self) -> String {
        let part = match self.part {
            Part::Correction => "correction",
            Part::Response => "response",
            Part::Trigger => "trigger",
            Part::Antecedent => "message that another refers to",
            Part::Evidence => "piece of evidence",
            Part::Any => "message",
        };
        match self.op {
            FaultKind::Delay | FaultKind::Reorder => format!("a late {part}"),
            FaultKind::Drop => format!("a lost {part}"),
            FaultKind::Duplicate => format!("a repeated {part}"),
            FaultKind::Corrupt => format!("a corrupted {part}"),
            FaultKind::Revoke => "a role that is cut off".into(),
            FaultKind::ClockSkew => "a skewed clock".into(),
            FaultKind::Stall => "a stalled link".into(),
        }
    }
}

/// Whether each site can be given a step of its own. `taken` is a set of steps.
fn assigns(steps: &[Step], focus: &Focus, sites: &[Site], taken: u32) -> bool {
    let Some((&site, rest)) = sites.split_first() else { return true };
    let mut free = steps.iter().enumerate().filter(|(position, _)| taken >> position & 1 == 0);
    free.any(|(position, step)| {
        step.matches(focus, site) && assigns(steps, focus, rest, taken | 1 << position)
    })
}
