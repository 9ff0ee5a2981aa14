//! The answer of a search: its findings, and how much a lack of them is worth.

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::Serialize;
use world_core::{Digest, prose::count};

use super::{
    Finding, Options, Search, Shard, ShardResult, Strategy,
    causes::{CAUSES_MAX, Failure, Tally, size},
    space::Space,
};
use crate::{
    ENGINE,
    engine::{Outcome, World},
    event::Name,
    fault::{Effect, Fault, FaultKind, overtaking_delay},
    program::Observed,
    time::{MILLISECOND, Nanos, SECOND, Time},
    tolerance::Tolerance,
};

/// The leading findings are also confirmed by working out every delivery afresh: as many as hold
/// this many deliveries between them, and at least a screenful.
const THOROUGH_DELIVERIES_MAX: usize = 200_000;
/// For each of the small searches behind [`Report::survives`] and [`Report::nearest`].
const ADVICE_BUDGET: u64 = 300_000;
const ADVICE_ROUNDS_MAX: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Evidence {
    /// No finding, but the search was cut short or could not judge.
    Unknown,
    Failed,
    /// A sample of the worlds holds no finding.
    EmpiricallyValidated,
    /// No world within the tolerance breaks a checked invariant.
    ProvedWithinModel,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub scenario: Name,
    pub scenario_digest: Digest,
    pub engine: &'static str,
    pub verdict: Evidence,
    pub strategy: Strategy,
    /// Worlds really evaluated by the search, the one with no fault included.
    pub worlds: u64,
    /// Whether the findings are all that there are.
    pub complete: bool,
    /// What stands in the way of a proof, other than findings.
    pub doubts: Vec<String>,
    pub model: Premises,
    pub invariants: Vec<Standing>,
    /// Wrong decisions first, and among those the shortest schedules and the smallest delays.
    pub findings: Vec<Finding>,
    /// After a failure: a narrower `faults:` block under which the scenario is proved.
    pub survives: Option<String>,
    /// After a proof: the shortest single delay, beyond the tolerance, that does break something.
    pub nearest: Option<Finding>,
    /// Set if the worlds were played on a real program.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<Observed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<ShardResult>,
}

/// What a verdict takes as given.
#[derive(Debug, Serialize)]
pub struct Premises {
    pub scenario_seed: String,
    pub search_seed: Option<String>,
    pub max_faults: usize,
    pub max_delay_ns: Option<Nanos>,
    pub faults: Vec<Domain>,
    /// How the faults of one schedule may be combined.
    pub combination: String,
}

#[derive(Debug, Serialize)]
pub struct Domain {
    pub kind: FaultKind,
    pub domain: String,
}

/// How one invariant came out of the search.
#[derive(Debug, Serialize)]
pub struct Standing {
    pub id: Name,
    pub result: Outcome,
}

impl Evidence {
    pub fn name(self) -> &'static str {
        ["UNKNOWN", "FAILED", "EMPIRICALLY_VALIDATED", "PROVED_WITHIN_MODEL"][self as usize]
    }
}

impl Report {
    /// The verdict in one sentence.
    pub fn summary(&self) -> String {
        let (name, worlds) = (&self.scenario, count(self.worlds as usize, "world"));
        let findings = count(self.findings.len(), "finding");
        match self.verdict {
            Evidence::Failed if self.complete => {
                format!("{name} has {findings}, from an exhaustive search of {worlds}")
            }
            Evidence::Failed => format!("{name} has {findings} in {worlds}, and may have more"),
            Evidence::ProvedWithinModel => {
                format!("{name} survives these faults, by an exhaustive search of {worlds}")
            }
            Evidence::EmpiricallyValidated if self.strategy == Strategy::Exhaustive => {
                format!("{name} has no finding in {worlds}, which is no proof")
            }
            Evidence::EmpiricallyValidated => {
                format!("{name} has no finding in a sample of {worlds}, which is no proof")
            }
            Evidence::Unknown if self.system.is_some() => {
                format!("{name} could not be judged, after {worlds}")
            }
            Evidence::Unknown => format!("{name} has no finding in {worlds}, but is not proved"),
        }
    }
}

impl Search<'_> {
    pub(super) fn conclude(&self, tally: Tally) -> Report {
        let mut report = self.report(&tally, None);
        if self.options.strategy == Strategy::Exhaustive && self.system.is_the_model() {
            match report.verdict {
                Evidence::Failed => {
                    report.survives = self.survivable(&tally).map(|it| it.to_yaml())
                }
                Evidence::ProvedWithinModel => report.nearest = self.nearest_delay(),
                _ => {}
            }
        }
        report
    }

    pub(super) fn report(&self, tally: &Tally, shard: Option<ShardResult>) -> Report {
        let (scenario, Options { tolerance, strategy, seed, .. }) =
            (&self.model.scenario, &self.options);
        let is_exhaustive = *strategy == Strategy::Exhaustive;
        let is_the_model = self.system.is_the_model();
        let (findings, unconfirmed) = self.findings(tally);
        let mut doubts = self.doubts(tally, unconfirmed);
        doubts.extend(shard.as_ref().map(|it| format!("this is only shard {}", it.shard)));
        let is_whole = doubts.is_empty();
        let on_time = World::new(self.model);
        let mut invariants = Vec::new();
        for (index, (invariant, outcome)) in
            scenario.invariants.iter().zip(on_time.outcomes(&[])).enumerate()
        {
            let result = match outcome {
                _ if findings.iter().any(|it| it.subject.invariant() == index) => Outcome::Fail,
                Outcome::Unknown => {
                    let missing = on_time.missing(index).join("`, `");
                    doubts.push(format!("{} is UNKNOWN, for want of `{missing}`", invariant.id));
                    Outcome::Unknown
                }
                _ if is_whole => Outcome::Pass,
                _ => Outcome::Unknown,
            };
            invariants.push(Standing { id: invariant.id.clone(), result });
        }
        let vacuities = self.model.vacuities(None);
        if !vacuities.is_empty() {
            let passed = invariants.iter_mut().filter(|it| it.result == Outcome::Pass);
            passed.for_each(|it| it.result = Outcome::Unknown);
        }
        doubts.extend(vacuities);
        let verdict = match () {
            () if !findings.is_empty() => Evidence::Failed,
            () if !doubts.is_empty() => Evidence::Unknown,
            () if is_exhaustive && is_the_model && !tally.is_hearsay => Evidence::ProvedWithinModel,
            () => Evidence::EmpiricallyValidated,
        };
        let model = Premises {
            scenario_seed: scenario.seed.to_string(),
            search_seed: (!is_exhaustive).then(|| seed.to_string()),
            max_faults: tolerance.max_faults,
            max_delay_ns: tolerance.max_delay.map(Nanos),
            faults: tolerance
                .kinds
                .iter()
                .map(|&kind| Domain { kind, domain: tolerance.domain(kind) })
                .collect(),
            combination: tolerance.combination(),
        };
        let system = self.system.observed();
        Report {
            scenario: scenario.id.clone(),
            scenario_digest: scenario.digest(),
            engine: ENGINE,
            verdict,
            strategy: *strategy,
            worlds: system.as_ref().map_or(tally.worlds, |it| it.worlds),
            complete: is_exhaustive
                && is_whole
                && is_the_model
                && verdict != Evidence::EmpiricallyValidated,
            doubts,
            model,
            invariants,
            findings,
            survives: None,
            nearest: None,
            system,
            shard,
        }
    }

    /// Why a search may have missed something.
    pub(crate) fn doubts(&self, tally: &Tally, unconfirmed: usize) -> Vec<String> {
        let mut doubts = self.system.doubts();
        // Nothing is played after it, so all else follows from it.
        if self.system.observed().is_some_and(|it| it.trouble.is_some()) {
            return doubts;
        }
        if tally.is_over_budget {
            doubts.push(format!(
                "the classes of schedule outnumber the budget of {} worlds",
                self.budget()
            ));
        }
        if tally.has_more_causes || tally.broken_on_time.len() > CAUSES_MAX {
            doubts.push(format!(
                "there are more than {CAUSES_MAX} causes, and the rest are left out"
            ));
        }
        doubts.extend((unconfirmed > 0).then(|| {
            format!("of the failures found, {unconfirmed} did not recur when checked again")
        }));
        doubts
    }

    /// The findings in order, and how many failures did not bear checking.
    pub(crate) fn findings(&self, tally: &Tally) -> (Vec<Finding>, usize) {
        let model = self.model;
        let on_time = tally
            .broken_on_time
            .iter()
            .take(CAUSES_MAX)
            .map(|&subject| Failure { subject, schedule: Vec::new() });
        let minimal =
            tally.causes.values().filter(|it| !tally.explains(model, it.subject, &it.sites(model)));
        let mut failures: Vec<_> = on_time.chain(minimal.cloned()).collect();
        failures.sort_by_cached_key(|it| self.precedence(it.subject, &it.schedule));
        let tolerance =
            Tolerance { max_faults: self.options.tolerance.max_faults, ..Tolerance::default() };
        let (space, count) = (self.space(&tolerance), failures.len());
        let thorough = (THOROUGH_DELIVERIES_MAX / model.scenario.truth.len().max(1)).max(8);
        let together = if self.system.is_the_model() { 32 } else { 1 };
        let findings = failures.into_par_iter().enumerate().with_min_len(together).map_init(
            || self.system.player(),
            |player, (rank, failure)| self.finding(&space, &mut **player, failure, rank < thorough),
        );
        let mut findings: Vec<_> = findings.flatten_iter().collect();
        let unconfirmed = count - findings.len();
        findings.sort_by_cached_key(|it| self.precedence(it.subject, &it.faults));
        // One late event can make many decisions wrong on time, and shrinking can make two
        // sampled failures the same.
        let mut seen = FxHashSet::default();
        findings.retain(|Finding { subject, faults, violation, .. }| {
            let witness = faults.is_empty().then(|| violation.witness.clone());
            let sites = Failure { subject: *subject, schedule: faults.clone() }.sites(model);
            seen.insert((subject.invariant, subject.owner, sites, witness))
        });
        (findings, unconfirmed)
    }

    fn precedence(&self, subject: crate::Subject, faults: &[Fault]) -> impl Ord + use<> {
        let kinds: Vec<_> = faults.iter().map(|fault| fault.effect.kind()).collect();
        (self.model.check(subject).name() != "decision", kinds.len(), kinds, size(faults), subject)
    }

    fn advisory(&self, tolerance: Tolerance) -> Tally {
        let options = Options { tolerance, budget: Some(ADVICE_BUDGET), ..self.options.clone() };
        Search { options, progress: &|_| {}, ..self.clone() }.run(Shard::WHOLE)
    }

    fn nearest_delay(&self) -> Option<Finding> {
        let tolerance =
            Tolerance { kinds: [FaultKind::Delay].into(), max_faults: 1, ..Tolerance::default() };
        let tally = self.advisory(tolerance.clone());
        let failure = tally.causes.values().min_by_key(|it| size(&it.schedule));
        let failure = failure.filter(|_| !tally.is_over_budget && !tally.has_more_causes)?;
        self.finding(
            &Space::new(self.model, &tolerance),
            &mut *self.system.player(),
            failure.clone(),
            true,
        )
    }

    /// Narrows the tolerance until it leaves out every known failure, and searches again.
    fn survivable(&self, first: &Tally) -> Option<Tolerance> {
        let (mut tolerance, mut latest) = (self.options.tolerance.clone(), None);
        if !first.broken_on_time.is_empty()
            || !self.model.vacuities(None).is_empty()
            || World::new(self.model).outcomes(&[]).any(|it| it == Outcome::Unknown)
        {
            return None;
        }
        for _ in 0..ADVICE_ROUNDS_MAX {
            let mut failures: Vec<_> = latest.as_ref().unwrap_or(first).causes.values().collect();
            failures.sort_by_key(|failure| failure.schedule.len());
            failures.iter().for_each(|failure| self.rule_out(&failure.schedule, &mut tolerance));
            if tolerance.max_delay == Some(0) {
                tolerance.kinds.retain(|it| {
                    !matches!(it, FaultKind::Delay | FaultKind::Reorder | FaultKind::Stall)
                });
            }
            let tally = Some(self.advisory(tolerance.clone())).filter(|it| !it.is_over_budget)?;
            if tally.causes.is_empty() {
                return (!tolerance.kinds.is_empty()).then_some(tolerance);
            }
            latest = Some(tally);
        }
        None
    }

    fn rule_out(&self, schedule: &[Fault], tolerance: &mut Tolerance) {
        if !schedule.iter().all(|fault| tolerance.allows(fault.effect.kind())) {
            return;
        }
        let lateness = |fault: &Fault| match fault.effect {
            Effect::Delay { by } | Effect::Duplicate { after: by, .. } => by,
            Effect::Stall { from, to } => to - from,
            Effect::Reorder { margin, .. } => {
                let (truth, lane) =
                    (&self.model.scenario.truth, &self.model.lanes[fault.role.unwrap_or(0)]);
                let delay = |event| overtaking_delay(truth, &lane.received.receipts, event, margin);
                fault.target.events(truth).find_map(delay).unwrap_or(0)
            }
            _ => 0,
        };
        match schedule.iter().map(lateness).max() {
            Some(longest @ 1..) => {
                let allowed = round_down(longest - 1);
                tolerance.max_delay =
                    Some(tolerance.max_delay.map_or(allowed, |it| it.min(allowed)));
            }
            _ => tolerance
                .kinds
                .retain(|&kind| schedule.last().is_none_or(|it| it.effect.kind() != kind)),
        }
    }
}

/// To a figure that a person would write in a file.
fn round_down(time: Time) -> Time {
    let steps = [(600 * SECOND, 60 * SECOND), (SECOND, SECOND), (MILLISECOND, MILLISECOND)];
    steps.into_iter().find(|(least, _)| time >= *least).map_or(time, |(_, step)| time - time % step)
}
