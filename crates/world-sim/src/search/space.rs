//! A model together with the faults that it must survive.

use std::sync::OnceLock;

use super::corruption::Forgeries;
use crate::{
    engine::{Model, Subject},
    fault::FaultKind,
    invariant::Check,
    program::Setup,
    time::{NEVER, Time},
    tolerance::Tolerance,
};

pub struct Space<'a> {
    pub model: &'a Model,
    pub tolerance: &'a Tolerance,
    /// Set if the worlds are played on a real program.
    pub program: Option<&'a Setup>,
    /// Whether it matters what the truth would give, and not only what is chosen.
    pub(super) minds_truth: bool,
    /// For each role.
    forgeries: Vec<OnceLock<Forgeries>>,
}

impl<'a> Space<'a> {
    pub fn new(model: &'a Model, tolerance: &'a Tolerance) -> Self {
        let forgeries = model.lanes.iter().map(|_| OnceLock::new()).collect();
        Self { model, tolerance, program: None, minds_truth: true, forgeries }
    }

    pub fn on(self, program: Option<&'a Setup>) -> Self {
        Self { program, ..self }
    }

    /// For a search that asks only when the chosen option changes.
    pub fn blind_to_truth(self) -> Self {
        Self { minds_truth: false, ..self }
    }

    /// The least difference in time that can be told, if that is more than a nanosecond.
    pub fn resolution(&self, subject: Subject) -> Option<Time> {
        let is_decision = self.model.check(subject).judges_decisions();
        self.deciding(subject.owner()).filter(|_| is_decision)?.resolution
    }

    /// The real program, if it is what decides a rule.
    pub fn deciding(&self, rule: usize) -> Option<&'a Setup> {
        self.program.filter(|setup| setup.readings.contains_key(&rule))
    }

    pub fn allows(&self, kind: FaultKind) -> bool {
        self.tolerance.allows(kind)
    }

    pub fn allows_wide_faults(&self) -> bool {
        self.tolerance.kinds.iter().any(|kind| kind.is_wide())
    }

    pub(super) fn forgeries(&self, role: usize) -> &Forgeries {
        self.forgeries[role].get_or_init(|| match self.allows(FaultKind::Corrupt) {
            true => Forgeries::new(self, role),
            false => Forgeries::default(),
        })
    }

    pub fn max_delay(&self) -> Time {
        self.tolerance.max_delay.unwrap_or(NEVER)
    }

    /// How much later than on time any copy of a message can arrive.
    pub fn reach(&self) -> Time {
        use FaultKind::{Delay, Duplicate, Reorder, Stall};
        let is_moved = [Delay, Duplicate, Reorder].into_iter().any(|kind| self.allows(kind));
        self.max_delay().saturating_mul(Time::from(is_moved) + Time::from(self.allows(Stall)))
    }

    /// Every subject that these faults might break, those about decisions first.
    pub fn subjects(&self) -> Vec<Subject> {
        let model = self.model;
        let mut subjects: Vec<_> = model
            .subjects()
            .filter(|&it| !matches!(model.check(it), Check::Always { .. }))
            .collect();
        for (index, (invariant, scope)) in
            model.scenario.invariants.iter().zip(&model.scopes).enumerate()
        {
            for &rule in scope.rules.iter().filter(|_| invariant.check.judges_decisions()) {
                let firings = &self.forgeries(model.scenario.rules[rule].role).firings;
                let forged = firings.range((rule, 0)..(rule + 1, 0)).map(|(key, _)| key.1);
                subjects.extend(forged.map(|event| Subject::new(index, rule, event)));
            }
            for &role in
                scope.roles.iter().filter(|&&role| model.lanes[role].invariants.contains(&index))
            {
                let (forgeries, truth) = (self.forgeries(role), &model.scenario.truth);
                let mut events = forgeries.offenders.get(&index).cloned().unwrap_or_default();
                match &invariant.check {
                    Check::NoDuplicates(_) if !self.allows(FaultKind::Duplicate) => continue,
                    Check::NoDuplicates(filter) => {
                        events.extend(truth.indices().filter(|&it| filter.admits(&truth[it])))
                    }
                    Check::Ordering { .. } => {
                        let forged =
                            forgeries.targets.keys().filter(|(link, _)| scope.links.contains(link));
                        events.extend(forged.map(|(_, event)| event));
                    }
                    _ => {}
                }
                subjects.extend(events.into_iter().map(|event| Subject::new(index, role, event)));
            }
        }
        subjects.sort_by_key(|&it| (!matches!(model.check(it), Check::Decision), it));
        subjects.dedup();
        subjects
    }
}
