//! The invariants, each split into subjects that fail apart from one another.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{
    model::Model,
    world::{Decision, World},
};
use crate::{
    entities::Entities,
    event::EventIx,
    invariant::Check,
    scenario::Firing,
    time::{NEVER, Time},
};

/// The smallest thing that can fail: one invariant on one decision or one delivery.
///
/// Searching for each apart keeps a search small, and lets no failure hide another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub(crate) invariant: u32,
    /// A rule, if the invariant judges decisions; otherwise a role.
    pub(crate) owner: u32,
    /// An occasion of that rule, or an event.
    pub(crate) item: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Outcome {
    Pass,
    Fail,
    /// There was nothing to judge by.
    Unknown,
}

impl Subject {
    pub(crate) fn new(invariant: usize, owner: usize, item: u32) -> Self {
        Self { invariant: invariant as u32, owner: owner as u32, item }
    }

    /// The position of its invariant in the scenario's list.
    pub fn invariant(self) -> usize {
        self.invariant as usize
    }

    /// The position of its rule if the invariant judges decisions, and otherwise of its role.
    pub fn owner(self) -> usize {
        self.owner as usize
    }
}

impl Model {
    pub(crate) fn check(&self, subject: Subject) -> &Check {
        &self.scenario.invariants[subject.invariant()].check
    }

    /// The role whose deliveries decide a subject.
    pub(crate) fn role_of(&self, subject: Subject) -> usize {
        match self.check(subject).judges_decisions() {
            true => self.scenario.rules[subject.owner()].role,
            false => subject.owner(),
        }
    }

    /// The rules whose decisions an invariant looks at in one role.
    pub(crate) fn rules_in_scope(
        &self,
        invariant: usize,
        role: usize,
    ) -> impl Iterator<Item = usize> + '_ {
        let rules = self.scopes[invariant].rules.iter().copied();
        rules.filter(move |&rule| self.scenario.rules[rule].role == role)
    }
}

impl World<'_> {
    /// Every subject that fails, sorted.
    pub fn broken(&self) -> Vec<Subject> {
        let mut subjects = self.model.broken_on_time.clone();
        let roles = || (0..self.overlays.len()).filter(|&it| !self.overlays[it].patches.is_empty());
        roles().for_each(|role| self.disturbed_decisions(role, &mut subjects));
        for slot in self.answers.keys() {
            let invariants = self.model.plans[slot.rule].invariants.iter();
            subjects.extend(invariants.map(|&it| Subject::new(it, slot.rule, slot.occasion)));
        }
        subjects.sort_unstable();
        subjects.dedup();
        roles().for_each(|role| self.disturbed_deliveries(role, &mut subjects));
        subjects.retain(|&subject| self.is_broken(subject));
        subjects.sort_unstable();
        subjects.dedup();
        subjects
    }

    /// The outcome of each invariant, given what is [`Self::broken`].
    pub fn outcomes(&self, broken: &[Subject]) -> impl Iterator<Item = Outcome> {
        (0..self.model.scopes.len()).map(move |invariant| {
            if broken.binary_search_by_key(&invariant, |it| it.invariant()).is_ok() {
                Outcome::Fail
            } else if self.has_evidence(invariant) {
                Outcome::Pass
            } else {
                Outcome::Unknown
            }
        })
    }

    fn disturbed_decisions(&self, role: usize, subjects: &mut Vec<Subject>) {
        let (model, lane, overlay) = (self.model, &self.model.lanes[role], &self.overlays[role]);
        let mut add = |rule: usize, occasion| {
            subjects.extend(
                model.plans[rule].invariants.iter().map(|&it| Subject::new(it, rule, occasion)),
            );
        };
        for &(probe, entity) in &overlay.edited {
            let probe = &lane.probes[probe as usize];
            let span = || overlay.edited_span(probe.series(entity));
            match &model.scenario.rules[probe.rule].firing {
                Firing::At(times) => {
                    let (from, to) = if times.len() == 1 { (0, NEVER) } else { span() };
                    let instants = times.partition_point(|&it| it < from)
                        ..times.partition_point(|&it| it <= to);
                    let all = probe.entities.deciding();
                    for entity in
                        if entity == Entities::SHARED { all.clone() } else { entity..entity + 1 }
                    {
                        let first = (entity - all.start) as usize * times.len();
                        instants
                            .clone()
                            .for_each(|instant| add(probe.rule, (first + instant) as u32));
                    }
                }
                Firing::On { after, .. } => {
                    let (from, to) = span();
                    let triggers =
                        model.plans[probe.rule].arriving(entity, from - after, to - after);
                    triggers.iter().for_each(|&(.., event)| add(probe.rule, event));
                }
            }
        }
        for &rule in &lane.triggered_rules {
            for (event, fate) in &overlay.patches {
                if fate.altered.is_some() || model.plans[rule].fired_by(*event).is_some() {
                    add(rule, *event);
                }
            }
        }
    }

    fn disturbed_deliveries(&self, role: usize, subjects: &mut Vec<Subject>) {
        let (model, lane) = (self.model, &self.model.lanes[role]);
        for (event, fate) in &self.overlays[role].patches {
            let is_plain = fate.arrivals.len() < 2 && fate.altered.is_none();
            let invariants = if is_plain { lane.checks.of(*event) } else { &lane.invariants };
            subjects.extend(invariants.iter().map(|&it| Subject::new(it, role, *event)));
        }
        // A late trigger makes a late decision, which knows of messages that no fault touched.
        for &invariant in lane.invariants.iter().filter(|_| !lane.triggered_rules.is_empty()) {
            if model.scenario.invariants[invariant].check.judges_knowledge() {
                let checked = &model.scopes[invariant].checked[&role];
                subjects.extend(checked.iter().map(|&event| Subject::new(invariant, role, event)));
            }
        }
    }

    pub fn is_broken(&self, subject: Subject) -> bool {
        let (scenario, check) = (&self.model.scenario, self.model.check(subject));
        if check.judges_decisions() {
            return self.offending_decision(subject).is_some();
        }
        let (role, event, original) =
            (subject.owner(), subject.item, &scenario.truth[subject.item]);
        if let Check::Always { bounds, .. } = check {
            return !bounds.iter().all(|it| it.holds(original));
        }
        let inbox = self.inbox(role);
        let (arrivals, content) = (inbox.arrivals(event), inbox.content(event));
        let first = inbox.first_arrival(event);
        let is_received = first <= scenario.horizon;
        match check {
            Check::NeverReceived(filter) => is_received && filter.admits(content),
            Check::NeverKnown(filter) => filter.admits(content) && self.is_known(subject, first),
            Check::PermittedOnly => {
                !scenario.roles[role].sees(content) && self.is_known(subject, first)
            }
            Check::NoDuplicates(filter) => {
                let second = arrivals.iter().skip(1).min();
                second
                    .is_some_and(|&second| filter.admits(content) && self.is_known(subject, second))
            }
            Check::Latency { kind, bound } => {
                let last = arrivals.iter().copied().filter(|&it| it <= scenario.horizon).max();
                kind.as_ref().is_none_or(|kind| *kind == original.kind)
                    && scenario.roles[role].sees(original)
                    && (first == NEVER || last.unwrap_or(first) - original.at > *bound)
            }
            Check::Ordering { .. } => is_received && self.overtaken(subject).is_some(),
            Check::Response { trigger_kind, within, .. } => {
                let deadline = first.saturating_add(*within).min(scenario.horizon);
                is_received
                    && content.kind == *trigger_kind
                    && self
                        .responses(subject)
                        .all(|response| inbox.first_arrival(response) > deadline)
            }
            Check::Decision
            | Check::Quorum { .. }
            | Check::NoFutureKnowledge
            | Check::Always { .. } => false,
        }
    }

    pub(super) fn offending_decision(&self, subject: Subject) -> Option<Decision> {
        let rule = &self.model.scenario.rules[subject.owner()];
        let offends = |decision: &Decision| match self.model.check(subject) {
            Check::Quorum { option, sources_min, .. } => {
                let is_chosen =
                    |chosen| option.as_ref().is_none_or(|it| *it == rule.options[chosen]);
                decision.option.is_some_and(is_chosen)
                    && self.sources(subject, decision, *sources_min) < *sources_min
            }
            _ => decision.option != decision.truth_option && rule.is_harmful(decision.option),
        };
        self.decisions(subject.owner(), subject.item).into_iter().find(offends)
    }

    /// The known events that a quorum counts.
    pub(super) fn supporters(
        &self,
        subject: Subject,
        decision: &Decision,
    ) -> impl Iterator<Item = EventIx> + use<'_> {
        let inbox = self.inbox(self.model.role_of(subject));
        let probe = self.model.scopes[subject.invariant()].probes[&subject.owner()];
        inbox.counted(&inbox.lane.probes[probe], decision.entity, decision.at)
    }

    /// How many distinct sources support a decision, counted no further than `enough`.
    pub(super) fn sources(&self, subject: Subject, decision: &Decision, enough: usize) -> usize {
        let (inbox, mut sources) =
            (self.inbox(self.model.role_of(subject)), SmallVec::<_, 4>::new());
        for source in self.supporters(subject, decision).map(|event| &inbox.content(event).source) {
            if !sources.contains(&source) {
                sources.push(source);
            }
            if sources.len() == enough {
                break;
            }
        }
        sources.len()
    }

    fn is_known(&self, subject: Subject, arrival: Time) -> bool {
        let mut rules = self.model.rules_in_scope(subject.invariant(), subject.owner());
        rules.any(|rule| self.last_decision(rule).is_some_and(|last| arrival <= last))
    }

    /// The events that a message refers to in the fields that an invariant follows.
    fn targets(&self, subject: Subject) -> impl Iterator<Item = EventIx> + '_ {
        let (model, content) = (self.model, self.inbox(subject.owner()).content(subject.item));
        let links = model.scopes[subject.invariant()].links.iter();
        links.filter_map(move |&link| model.links[link].target(&model.scenario.truth, content))
    }

    /// An event that the subject's message refers to, and that arrives after it or never.
    pub(super) fn overtaken(&self, subject: Subject) -> Option<EventIx> {
        let inbox = self.inbox(subject.owner());
        self.targets(subject)
            .find(|&it| inbox.first_arrival(it) > inbox.first_arrival(subject.item))
    }

    pub(super) fn responses(&self, subject: Subject) -> impl Iterator<Item = EventIx> + '_ {
        let link = self.model.scopes[subject.invariant()].links[0];
        self.inbox(subject.owner()).referring(link, subject.item)
    }

    /// Whether this world holds anything that the invariant could have failed on.
    fn has_evidence(&self, invariant: usize) -> bool {
        let (scenario, scope) = (&self.model.scenario, &self.model.scopes[invariant]);
        let truth = &scenario.truth;
        let decides = || scope.rules.iter().any(|&rule| self.last_decision(rule).is_some());
        let receives = || {
            let is_received = |role, event| {
                self.fate(role, event).arrivals.first().is_some_and(|&it| it <= scenario.horizon)
            };
            scope.roles.iter().any(|&role| truth.indices().any(|event| is_received(role, event)))
        };
        // Whether some checked or corrupted message arrives and is what the invariant is about.
        let receives_such = |is_such: &dyn Fn(Subject) -> bool| {
            scope.checked.iter().any(|(&role, checked)| {
                let altered =
                    self.overlays[role].patches.iter().filter(|(_, it)| it.altered.is_some());
                checked.iter().chain(altered.map(|(event, _)| event)).any(|&event| {
                    self.inbox(role).first_arrival(event) <= scenario.horizon
                        && is_such(Subject::new(invariant, role, event))
                })
            })
        };
        match &scenario.invariants[invariant].check {
            _ if !scope.missing.is_empty() => false,
            Check::Decision => scope.rules.iter().any(|&rule| {
                self.last_decision(rule).is_some() || self.all_decisions(rule).next().is_some()
            }),
            Check::Quorum { .. }
            | Check::NeverKnown(_)
            | Check::PermittedOnly
            | Check::NoDuplicates(_) => decides(),
            Check::NoFutureKnowledge => decides() || receives(),
            Check::NeverReceived(filter) => filter.label.is_some() || receives(),
            Check::Latency { .. } => scope.checked.iter().any(|(&role, checked)| {
                checked.iter().any(|&event| scenario.roles[role].sees(&truth[event]))
            }),
            Check::Ordering { .. } => {
                receives_such(&|subject| self.targets(subject).next().is_some())
            }
            Check::Response { trigger_kind, .. } => {
                receives_such(&|it| self.inbox(it.owner()).content(it.item).kind == *trigger_kind)
            }
            Check::Always { .. } => !scope.checked[&0].is_empty(),
        }
    }

    /// What an invariant whose outcome is UNKNOWN would have needed.
    pub(crate) fn missing(&self, invariant: usize) -> Vec<String> {
        let known = &self.model.scopes[invariant].missing;
        match &self.model.scenario.invariants[invariant].check {
            _ if !known.is_empty() => known.clone(),
            Check::NoFutureKnowledge
            | Check::NeverReceived(_)
            | Check::Latency { kind: None, .. } => vec!["role_views".into()],
            Check::Latency { kind: Some(kind), .. }
            | Check::Response { trigger_kind: kind, .. } => vec![kind.to_string()],
            Check::Ordering { link_fields } => {
                link_fields.iter().map(ToString::to_string).collect()
            }
            Check::Always { field, .. } => vec![format!("field:{field}")],
            _ => vec!["decision".into()],
        }
    }
}
