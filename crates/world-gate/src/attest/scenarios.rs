//! The explorer's claims: scenarios and their invariants, causes, genomes and repairs.

use std::{collections::BTreeMap, path::Path};

use world_core::{Raw, prose::count};
use world_drive::Access;
use world_kernel::extension::Files;
use world_sim::{
    ENGINE, Fault, Options, Outcome, Report, Scenario, Search, Selection, Strategy,
    genome::{Genome, Transfer},
};

use super::{Finding, Hearing, named};
use crate::{
    Error, Kind, Result, Specimen, check_repair, listing,
    policy::{
        checks::{Cause, Challenge, Floor, Pair, Scenarios},
        requirement::{CAUSE, GENOME, INVARIANT, REPAIR, SCENARIO},
    },
    repair::{headline, pin},
    specimen,
};

/// By an invariant's id: how it came out in each scenario, and its pin there.
type Standings = BTreeMap<String, Vec<(Kind, String, String)>>;

impl Hearing<'_> {
    pub(super) fn explore_scenarios(&mut self) {
        let (mut standings, checkout) = (Standings::new(), self.checkout);
        for entry in &self.checks.scenarios {
            for path in checkout.matching(&entry.files) {
                let procedure = format!("explore within its declared faults, by {ENGINE}");
                self.check(named(SCENARIO, path), &procedure, |it| {
                    it.explore(entry, path, &mut standings)
                });
            }
        }
        for (id, standings) in standings {
            let kind = standings.iter().map(|(kind, ..)| *kind).min().unwrap_or(Kind::Unknown);
            let worst = standings.iter().filter(|(own, ..)| *own == kind).map(|(_, path, _)| path);
            let result = match kind {
                Kind::Failed => format!("it breaks in {}", listing(worst, ", ")),
                Kind::Unknown => format!("it is undecided in {}", listing(worst, ", ")),
                _ => format!("it holds in {}", count(standings.len(), "scenario")),
            };
            let mut found = Finding::new(kind, result);
            found
                .inputs
                .extend(standings.into_iter().map(|(_, path, pin)| (path, format!("{id}@{pin}"))));
            self.claim(
                format!("{INVARIANT}{id}"),
                "take the worst of the scenarios that check it",
                found,
            );
        }
    }

    pub(super) fn recheck_findings(&mut self) {
        let checks = self.checks;
        for (name, cause) in &checks.causes {
            let procedure = "play the schedule, and again without each of its faults";
            self.check(format!("{CAUSE}{name}"), procedure, |it| it.recheck_cause(cause));
        }
        for (name, challenge) in &checks.genomes {
            let procedure = "try the genome at every matching site of each scenario";
            self.check(format!("{GENOME}{name}"), procedure, |it| it.challenge(challenge));
        }
        for (name, pair) in &checks.repairs {
            let procedure = "explore the original and the repair, and compare what each asks";
            self.check(format!("{REPAIR}{name}"), procedure, |it| it.recheck_repair(pair));
        }
    }

    fn explore(
        &self,
        entry: &Scenarios,
        path: &Path,
        standings: &mut Standings,
    ) -> Result<Finding> {
        let specimen = match self.specimen(path, Selection::Listed) {
            Ok(specimen) => Specimen { budget: entry.budget, ..specimen },
            Err(error) => return Ok(Finding::failed(error)),
        };
        let scenario = &specimen.model.scenario;
        let lacking =
            [&self.checks.floor, &entry.floor].map(|floor| shortfalls(&specimen, floor)).concat();
        if !lacking.is_empty() {
            return Ok(Finding::new(
                Kind::Failed,
                format!("it asks less than the policy: {}", lacking.join("; ")),
            ));
        }
        // Its author cannot know the commit's id, and so cannot write for one sample.
        let seed = u64::from_str_radix(&self.checkout.commit.id[..12], 16).unwrap_or(0);
        let report = specimen.search(|search| {
            let strategy = entry.strategy.unwrap_or(Strategy::Exhaustive);
            Search {
                options: Options { strategy, seed, ..search.options.clone() },
                ..search.clone()
            }
            .explore()
        })?;
        let kind = Kind::from(report.verdict);
        for (standing, invariant) in report.invariants.iter().zip(&scenario.invariants) {
            let kind = match standing.result {
                Outcome::Fail => Kind::Failed,
                Outcome::Unknown => Kind::Unknown,
                Outcome::Pass => kind.max(Kind::EmpiricallyValidated),
            };
            let standing = (kind, path.to_string_lossy().into(), pin(scenario, invariant));
            standings.entry(invariant.id.to_string()).or_default().push(standing);
        }
        Ok(Finding::new(kind, headline(&report))
            .with_input("scenario", scenario.digest())
            .assuming(premises(scenario, &report))
            .assuming(entry.assumes.clone())
            .with_report(&report))
    }

    fn recheck_cause(&self, Cause { scenario, schedule }: &Cause) -> Result<Finding> {
        let read = self.specimen(scenario, Selection::Listed).and_then(|specimen| {
            let text = self.checkout.text(schedule)?;
            Ok((specimen::schedule(schedule, &text, &specimen.model)?, specimen))
        });
        let (faults, specimen) = match read {
            Ok(read) => read,
            Err(error) => return Ok(Finding::failed(error)),
        };
        let (kind, result) = specimen.search(|search| minimality(search, &faults))?;
        Ok(Finding::new(kind, result).with_input("scenario", specimen.model.scenario.digest()))
    }

    fn challenge(&self, challenge: &Challenge) -> Result<Finding> {
        let read = |text: String| {
            let unusable =
                |error| Error::refused(format!("{}: {error}", Raw::new(&challenge.genome)), "");
            Genome::from_json(&text).map_err(unusable)
        };
        let genome = match self.checkout.text(&challenge.genome).and_then(read) {
            Ok(genome) => genome,
            Err(error) => return Ok(Finding::failed(error)),
        };
        let (mut surprises, mut results) = (Vec::new(), BTreeMap::new());
        let mut found = Finding::new(Kind::Attested, "").with_input("genome", &genome.id);
        let expected = challenge.reproduces.iter().map(|files| (files, true));
        for (files, should) in expected.chain(challenge.immune.iter().map(|files| (files, false))) {
            if self.checkout.matching(files).next().is_none() {
                surprises.push((Kind::Failed, format!("{files} matches no file")));
            }
            for path in self.checkout.matching(files) {
                let (specimen, shown) = (
                    self.specimen(path, Selection::With(&genome.origin.invariant))?,
                    Raw::new(path),
                );
                let result = specimen.search(|search| genome.challenge(search))?;
                surprises.extend(match (result.outcome, result.findings.first()) {
                    (Transfer::Unknown, _) => {
                        Some((Kind::Unknown, format!("{shown}: {}", result.doubts.join("; "))))
                    }
                    (_, Some(first)) if !should => {
                        Some((Kind::Failed, format!("it breaks {shown}: {}", first.headline)))
                    }
                    (_, None) if should => {
                        Some((Kind::Failed, format!("it does not break {shown}")))
                    }
                    _ => None,
                });
                found = found.with_input(&shown, specimen.model.scenario.digest());
                results.insert(shown.to_string(), result);
            }
        }
        let broken = results.values().filter(|it| it.outcome == Transfer::Reproduced).count();
        found.result = match surprises.iter().map(|(kind, _)| *kind).min() {
            Some(kind) => {
                found.kind = kind;
                listing(surprises.iter().map(|(_, surprise)| surprise), "; ")
            }
            None => format!(
                "{}: it reproduces in {broken} of {}, as expected",
                genome.summary,
                count(results.len(), "scenario")
            ),
        };
        Ok(found.with_report(&results))
    }

    fn recheck_repair(&self, Pair { before, after }: &Pair) -> Result<Finding> {
        let (before, after) =
            match [before, after].map(|path| self.specimen(path, Selection::Listed)) {
                [Ok(before), Ok(after)] => (before, after),
                [Err(error), _] | [_, Err(error)] => return Ok(Finding::failed(error)),
            };
        let repair = check_repair(&before, &after)?;
        let unmet = repair.checks.iter().filter(|check| !check.kind.holds());
        let result = match repair.verdict.holds() {
            true => "the original fails, and the repair holds without asking less".into(),
            false => listing(
                unmet.map(|check| format!("not shown that {}: {}", check.name, check.result)),
                "; ",
            ),
        };
        Ok(Finding::new(repair.verdict, result)
            .with_input("before", before.model.scenario.digest())
            .with_input("after", after.model.scenario.digest())
            .assuming(repair.relies_on.clone())
            .with_report(&repair))
    }

    fn specimen(&self, path: &Path, selection: Selection) -> Result<Specimen> {
        let access = Access {
            folder: path.parent().unwrap_or(path).into(),
            cleanroom: Some(self.room.clone()),
            record: Some(self.room.scratch()),
            ..Access::default()
        };
        Ok(Specimen {
            model: specimen::model(self.checkout, path, selection)?,
            access: Some(access),
            budget: None,
        })
    }
}

fn shortfalls(Specimen { model, .. }: &Specimen, floor: &Floor) -> Vec<String> {
    let declared = Options::declared_by(model).tolerance;
    let faults = floor.faults.iter().flat_map(|faults| declared.shortfalls(&faults.least()));
    let lacks = |wanted: &String| {
        let (id, pinned) =
            wanted.split_once('@').map_or((&**wanted, None), |(id, pin)| (id, Some(pin)));
        let Some(invariant) = model.scenario.invariants.iter().find(|it| &*it.id == id) else {
            return Some(format!("it does not check {id}"));
        };
        let own = pin(&model.scenario, invariant);
        pinned.filter(|pinned| *pinned != own).map(|_| format!("it has {id}@{own}, not {wanted}"))
    };
    faults.chain(floor.invariants.iter().filter_map(lacks)).collect()
}

fn premises(scenario: &Scenario, Report { model, .. }: &Report) -> Vec<String> {
    let faults =
        model.faults.iter().map(|fault| format!("in a {}, {}", fault.kind.name(), fault.domain));
    let kinds: Vec<_> = model.faults.iter().map(|fault| fault.kind.name()).collect();
    let general = [
        format!("the scenario {} stands for the real system", scenario.id),
        format!(
            "at most {} at once, and none but {}",
            count(model.max_faults, "fault"),
            kinds.join(", ")
        ),
    ];
    general.into_iter().chain(faults).collect()
}

/// Whether the schedule breaks something that holds without it, and needs every one of its faults for that.
fn minimality(search: &Search, schedule: &[Fault]) -> (Kind, String) {
    let mut player = search.system.player();
    let (on_time, mut broken) = (player.broken(&[]), player.broken(schedule));
    broken.retain(|&subject| !on_time.contains(&subject) && player.confirms(schedule, subject));
    if broken.is_empty() {
        return (Kind::Failed, "it breaks nothing that holds without it".into());
    }
    for position in 0..schedule.len() {
        let rest = [&schedule[..position], &schedule[position + 1..]].concat();
        broken.retain(|&subject| !player.breaks(&rest, subject));
        if broken.is_empty() {
            return (
                Kind::Failed,
                format!("it is not minimal: the failure does not need fault {}", position + 1),
            );
        }
    }
    let outcome = player.explain(schedule, broken[0]).map_or_default(|it| it.outcome);
    (Kind::Attested, format!("{outcome}, and no fault of the {} can be left out", schedule.len()))
}
