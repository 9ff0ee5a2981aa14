//! One world: a schedule played on a model, and the decisions made in it.

use std::{cell::RefCell, collections::BTreeMap};

use smallvec::SmallVec;

use super::{
    model::Model,
    overlay::{Inbox, Overlay},
};
use crate::{
    entities::{Entities, Entity},
    event::{EventIx, Field, Scalar},
    fault::{Effect, Fate, Fault, Impossible, Target},
    predicate::Function,
    scenario::Firing,
    time::{NEVER, Time},
};

/// Starts as the world with no fault, and becomes another with each [`World::play`].
pub struct World<'m> {
    pub(super) model: &'m Model,
    pub(super) schedule: Vec<Fault>,
    /// One for each role.
    pub(super) overlays: Vec<Overlay>,
    /// The same number again, for laying parts of this world over the truth.
    pub(super) scratch: RefCell<Vec<Overlay>>,
    touched: Vec<EventIx>,
    pub(super) answers: Answers,
}

/// One decision of a world. A trigger that is copied fills several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub rule: usize,
    pub occasion: u32,
    pub nth: usize,
}

/// What a real program chose, and what was right, in place of what the model would say.
pub type Answers = BTreeMap<Slot, (Option<usize>, Option<usize>)>;

/// Options are positions in the rule's list. `None` means that the rule does not fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub rule: usize,
    pub(crate) entity: Entity,
    pub at: Time,
    pub trigger: Option<EventIx>,
    pub option: Option<usize>,
    /// What the same rule gives at the same instant over all that has happened.
    pub truth_option: Option<usize>,
}

impl<'m> World<'m> {
    pub fn new(model: &'m Model) -> Self {
        let overlays = || model.lanes.iter().map(|_| Overlay::default()).collect::<Vec<_>>();
        let (schedule, touched, answers) = Default::default();
        Self { model, schedule, overlays: overlays(), scratch: overlays().into(), touched, answers }
    }

    /// After an error this is the world with no fault.
    pub fn play(&mut self, schedule: &[Fault]) -> Result<(), Impossible> {
        self.answers.clear();
        self.schedule.clear();
        self.schedule.extend_from_slice(schedule);
        let played = (0..self.overlays.len()).try_for_each(|role| self.play_for(role));
        played.or_else(|error| self.play(&[]).and(Err(error)))
    }

    /// Holds until the next [`Self::play`].
    pub(crate) fn with(&mut self, answers: Answers) -> &Self {
        self.answers = answers;
        self
    }

    /// Works out every delivery to a role afresh, trusting no shortcut about which ones matter.
    pub(crate) fn recompute(&mut self, role: usize) -> Result<(), Impossible> {
        self.overlays[role].clear(&self.model.lanes[role]);
        self.touched = self.model.scenario.truth.indices().collect();
        self.patch_touched(role)
    }

    fn play_for(&mut self, role: usize) -> Result<(), Impossible> {
        let (truth, lane) = (&self.model.scenario.truth, &self.model.lanes[role]);
        self.overlays[role].clear(lane);
        self.touched.clear();
        for Fault { target, effect, .. } in self.schedule.iter().filter(|it| it.reaches(role)) {
            // A message that an earlier fault has moved is among the touched already.
            let can_matter = match (target, effect) {
                (Target::Event(_), _) => None,
                (_, &Effect::Revoke { from }) => Some(lane.watched_between(from, NEVER)),
                (_, &Effect::Stall { from, to }) => Some(lane.watched_between(from, to)),
                (_, Effect::ClockSkew { .. }) => Some(&lane.stamped[..]),
                _ => None,
            };
            match can_matter {
                Some(events) => {
                    self.touched.extend(events.iter().filter(|&&it| target.contains(truth, it)))
                }
                None => self.touched.extend(target.events(truth)),
            }
            if self.touched.len() > 2 * truth.len() {
                self.touched.sort_unstable();
                self.touched.dedup();
            }
        }
        self.patch_touched(role)
    }

    fn patch_touched(&mut self, role: usize) -> Result<(), Impossible> {
        if self.touched.is_empty() {
            return Ok(());
        }
        let (truth, lane) = (&self.model.scenario.truth, &self.model.lanes[role]);
        let fate_of =
            |event| Fate::of(truth, (role, &lane.received.receipts), event, &self.schedule);
        self.overlays[role].fill(self.model.baseline(role), &self.touched, fate_of)
    }

    /// What became of any message, whether or not a rule or invariant reads it.
    pub fn fate(&self, role: usize, event: EventIx) -> Fate {
        let receipts = &self.model.lanes[role].received.receipts;
        Fate::of(&self.model.scenario.truth, (role, receipts), event, &self.schedule)
            .expect("`play` has followed each message that can arrive early or be copied")
    }

    pub(super) fn inbox(&self, role: usize) -> Inbox<'_> {
        Inbox { overlay: &self.overlays[role], ..self.model.baseline(role) }
    }

    /// The decisions of one occasion. A trigger that is copied fires more than once.
    pub(crate) fn decisions(&self, rule: usize, occasion: u32) -> SmallVec<Decision, 2> {
        let (model, plan) = (self.model, &self.model.plans[rule]);
        let role = model.scenario.rules[rule].role;
        let (view, truth) = (self.inbox(role), model.omniscient(role));
        let decide = |inbox, entity, at| Some(model.decide(inbox, rule, entity, at));
        let mut decisions = SmallVec::new();
        match &model.scenario.rules[rule].firing {
            Firing::At(times) => {
                let (entity, at) = plan.entities.occasion(times, occasion);
                let (option, truth_option) = (decide(view, entity, at), decide(truth, entity, at));
                decisions.push(Decision { rule, entity, at, trigger: None, option, truth_option });
            }
            Firing::On { after, .. } => {
                let (trigger, meant) = (Some(occasion), plan.fired_by(occasion));
                for (entity, at) in self.firings(rule, occasion) {
                    let option = decide(view, entity, at);
                    let truth_option =
                        if meant == Some(entity) { decide(truth, entity, at) } else { None };
                    decisions.push(Decision { rule, entity, at, trigger, option, truth_option });
                }
                // A scenario that ends before the rule would fire anyway has missed nothing.
                let at = model.scenario.truth[occasion].at.saturating_add(*after);
                let due = model.receipt(role, occasion).map_or(at, |it| it.saturating_add(*after));
                if let Some(entity) = meant
                    && due <= model.scenario.horizon
                    && decisions.iter().all(|it: &Decision| it.entity != entity)
                {
                    let truth_option = decide(truth, entity, at);
                    decisions.push(Decision {
                        rule,
                        entity,
                        at,
                        trigger,
                        option: None,
                        truth_option,
                    });
                }
            }
        }
        for (nth, decision) in decisions.iter_mut().enumerate() {
            if let Some(&answer) = self.answers.get(&Slot { rule, occasion, nth }) {
                (decision.option, decision.truth_option) = answer;
            }
        }
        decisions
    }

    /// What the first of [`Self::decisions`] chooses by the model, without asking what is right.
    pub(crate) fn option(&self, rule: usize, occasion: u32) -> Option<usize> {
        let definition = &self.model.scenario.rules[rule];
        let (entity, at) = match &definition.firing {
            Firing::At(times) => self.model.plans[rule].entities.occasion(times, occasion),
            Firing::On { .. } => self.firings(rule, occasion).next()?,
        };
        Some(self.model.decide(self.inbox(definition.role), rule, entity, at))
    }

    /// For whom and when the arrivals of one message fire a rule.
    fn firings(&self, rule: usize, event: EventIx) -> impl Iterator<Item = (Entity, Time)> + '_ {
        let (scenario, plan) = (&self.model.scenario, &self.model.plans[rule]);
        let inbox = self.inbox(scenario.rules[rule].role);
        let (entity, after, copies) = match (&scenario.rules[rule].firing, inbox.altered(event)) {
            (Firing::On { trigger, after }, altered) => {
                let entity =
                    altered.map_or(plan.fired_by(event), |it| plan.entities.fired_by(trigger, it));
                (entity, *after, if trigger.once { 1 } else { usize::MAX })
            }
            (Firing::At(_), _) => (None, 0, 0),
        };
        let firings = inbox.arrivals(event).iter().take(copies);
        firings
            .filter_map(move |arrival| Some((entity?, arrival.saturating_add(after))))
            .filter(|(_, at)| *at <= scenario.horizon)
    }

    /// The instant of a rule's last decision.
    pub(super) fn last_decision(&self, rule: usize) -> Option<Time> {
        let (scenario, plan) = (&self.model.scenario, &self.model.plans[rule]);
        let after = match &scenario.rules[rule].firing {
            Firing::At(times) => {
                return times.last().copied().filter(|_| !plan.entities.deciding().is_empty());
            }
            Firing::On { after, .. } => *after,
        };
        let overlay = &self.overlays[scenario.rules[rule].role];
        let on_time =
            plan.arriving(Entities::SHARED, 0, scenario.horizon - after).iter().map(|it| it.2);
        let intact = on_time.rev().find(|&event| overlay.fate(event).is_none());
        let events = overlay.patches.iter().map(|(event, _)| *event).chain(intact);
        events.flat_map(|event| self.firings(rule, event)).map(|(_, at)| at).max()
    }

    /// A rule's first decision at or after an instant.
    pub(super) fn first_decision(&self, rule: usize, since: Time) -> Option<Decision> {
        let (definition, plan) = (&self.model.scenario.rules[rule], &self.model.plans[rule]);
        let overlay = &self.overlays[definition.role];
        let occasions: Vec<_> = match &definition.firing {
            Firing::At(times) => {
                times.iter().position(|&at| at >= since).map(|it| it as u32).into_iter().collect()
            }
            Firing::On { after, .. } => {
                let mut on_time =
                    plan.arriving(Entities::SHARED, since - after, NEVER).iter().map(|it| it.2);
                let intact = on_time.find(|&event| overlay.fate(event).is_none());
                overlay.patches.iter().map(|(event, _)| *event).chain(intact).collect()
            }
        };
        let decisions = occasions.into_iter().flat_map(|occasion| self.decisions(rule, occasion));
        decisions
            .filter(|it| it.option.is_some() && it.at >= since)
            .min_by_key(|it| (it.at, it.trigger))
    }

    /// Every decision of a rule, in no particular order.
    pub(super) fn all_decisions(&self, rule: usize) -> impl Iterator<Item = Decision> + '_ {
        self.slots(rule).map(|(_, decision)| decision)
    }

    pub(crate) fn slots(&self, rule: usize) -> impl Iterator<Item = (Slot, Decision)> + '_ {
        let definition = &self.model.scenario.rules[rule];
        let is_triggered = matches!(definition.firing, Firing::On { .. });
        let forged = self.overlays[definition.role].patches.iter().filter(move |(event, fate)| {
            is_triggered
                && fate.altered.is_some()
                && self.model.plans[rule].fired_by(*event).is_none()
        });
        let occasions = self.model.occasions(rule).chain(forged.map(|(event, _)| *event));
        occasions.flat_map(move |occasion| {
            let decisions = self.decisions(rule, occasion).into_iter().enumerate();
            decisions.map(move |(nth, decision)| (Slot { rule, occasion, nth }, decision))
        })
    }
}

impl Model {
    /// The option that a rule chooses on a view.
    pub(crate) fn decide(&self, inbox: Inbox, rule: usize, entity: Entity, at: Time) -> usize {
        let (value_of, rule) = (self.values(inbox, rule, entity, at), &self.scenario.rules[rule]);
        let case = rule.cases.iter().find(|(predicate, _)| predicate.holds(&value_of));
        case.map_or(rule.otherwise, |(_, option)| *option)
    }

    /// What each of a rule's calls gives on a view.
    pub(crate) fn values<'a>(
        &'a self,
        inbox: Inbox<'a>,
        rule: usize,
        entity: Entity,
        at: Time,
    ) -> impl Fn(usize) -> Scalar<'a> {
        let (probes, rule) = (&self.plans[rule].probes, &self.scenario.rules[rule]);
        move |call: usize| {
            let total = |probe| inbox.total(&inbox.lane.probes[probe], entity, at);
            let greatest = || inbox.greatest(&inbox.lane.probes[probes[call]], entity, at);
            let read =
                |field: &Field| greatest().map(|entry| inbox.content(entry.event).get(field));
            match &rule.calls[call].function {
                Function::Count | Function::Exists => Scalar::Integer(total(probes[call])),
                Function::Sum(_) => Scalar::Amount(total(probes[call])),
                Function::Acknowledged { .. } => {
                    Scalar::Bool(total(probes[call]) > 0 && total(probes[call] + 1) == 0)
                }
                Function::Latest { field, .. } => read(field).unwrap_or(Scalar::Missing),
                Function::Age => {
                    Scalar::Integer(greatest().map_or(i128::MAX, |it| i128::from(at) - it.weight))
                }
            }
        }
    }
}
