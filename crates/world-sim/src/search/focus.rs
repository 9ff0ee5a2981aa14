//! What one subject depends on: which deliveries, and which comparisons of their times.
//!
//! Everything here must err on the side of too much. A delivery or a comparison that is left out
//! is a world that is never tried, and so a false proof.

use serde::{Deserialize, Serialize};

use super::{
    classes::{Cuts, Face},
    space::Space,
};
use crate::{
    engine::{Measure, Probe, Subject},
    entities::{Entities, Entity},
    event::{EventIx, Field},
    fault::FaultKind,
    invariant::Check,
    predicate::Function,
    scenario::Firing,
    time::{NEVER, Time},
};

pub struct Focus {
    pub role: usize,
    /// In truth order. None is lost on time.
    pub concerns: Vec<Concern>,
    pub cuts: Cuts,
    /// A fault without which the subject cannot fail.
    pub required: Option<(FaultKind, EventIx)>,
    pub reads_stamps: bool,
}

#[derive(Clone, Copy)]
pub struct Concern {
    pub event: EventIx,
    /// A set of [`Part`]s. It is empty if the event matters only once it is corrupted.
    parts: u8,
    /// Its arrival fixes when something is decided or due.
    pub is_anchor: bool,
    /// It matters whether it arrives before or after others.
    pub is_ranked: bool,
}

/// The part that an event plays in a rule or an invariant, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// It corrects an event of a kind that the rule reads.
    Correction,
    /// It acknowledges or answers another event.
    Response,
    /// It fires the rule, or starts the wait for a response.
    Trigger,
    /// Another event refers to it, and must not arrive first.
    Antecedent,
    /// The rule counts or reads it, or the invariant judges it.
    Evidence,
    Any,
}

impl Concern {
    fn new(event: EventIx, part: Option<Part>) -> Self {
        let parts = part.map_or(0, |part| 1 << part as u8);
        Self { event, parts, is_anchor: false, is_ranked: false }
    }

    pub fn needs_corruption(&self) -> bool {
        self.parts == 0
    }

    pub fn plays(&self, part: Part) -> bool {
        part == Part::Any || self.parts & 1 << part as u8 != 0
    }

    /// The part through which a kind of fault on this event most likely acts.
    pub fn part(&self, kind: FaultKind) -> Part {
        use Part::{Antecedent, Any, Correction, Evidence, Response, Trigger};
        let parts: &[Part] = match kind {
            // A second correction or response changes nothing.
            FaultKind::Duplicate => &[Trigger, Evidence],
            _ => &[Correction, Response, Trigger, Antecedent, Evidence],
        };
        parts.iter().copied().find(|&part| self.plays(part)).unwrap_or(Any)
    }
}

impl Focus {
    fn new(role: usize) -> Self {
        Self {
            role,
            concerns: Vec::new(),
            cuts: Cuts::default(),
            required: None,
            reads_stamps: false,
        }
    }

    pub fn concern(&self, event: EventIx) -> Option<&Concern> {
        self.concerns.binary_search_by_key(&event, |it| it.event).ok().map(|it| &self.concerns[it])
    }

    pub(super) fn add(
        &mut self,
        events: impl IntoIterator<Item = EventIx>,
        part: Option<Part>,
    ) -> &mut [Concern] {
        let first = self.concerns.len();
        self.concerns.extend(events.into_iter().map(|event| Concern::new(event, part)));
        &mut self.concerns[first..]
    }

    fn add_anchor(&mut self, event: EventIx, part: Option<Part>) {
        self.add([event], part)[0].is_anchor = true;
    }
}

/// The span in which a decision can be made, and how long after its anchor that is.
#[derive(Clone, Copy)]
struct Moment {
    earliest: Time,
    latest: Time,
    after: Time,
}

impl Space<'_> {
    /// `faults` is the most that will be combined.
    pub fn focus(&self, subject: Subject, faults: usize) -> Focus {
        if self.model.check(subject).judges_decisions() {
            let quorum = self.model.scopes[subject.invariant()].probes.get(&subject.owner());
            self.focus_on_decision(subject.owner(), subject.item, quorum.copied(), faults)
        } else {
            self.focus_on_delivery(subject, faults)
        }
    }

    /// Every delivery to a role, for a search that looks at nothing in particular.
    pub fn unfocused(&self, role: usize) -> Focus {
        let mut focus = Focus { reads_stamps: true, ..Focus::new(role) };
        focus.add(self.model.scenario.truth.indices(), Some(Part::Evidence));
        self.finish(focus, self.model.scenario.horizon)
    }

    pub fn focus_on_decision(
        &self,
        rule: usize,
        occasion: u32,
        quorum: Option<usize>,
        faults: usize,
    ) -> Focus {
        let (definition, plan) = (&self.model.scenario.rules[rule], &self.model.plans[rule]);
        let (lane, mut focus) = (&self.model.lanes[definition.role], Focus::new(definition.role));
        let Some((entities, moment)) = self.follow_firing(&mut focus, rule, occasion) else {
            return focus;
        };
        focus.cuts.relate(Face::Anchor, Face::Arrival, moment.after + 1);
        let owned = |(call, &first): (usize, &usize)| {
            first
                ..=first
                    + usize::from(matches!(
                        definition.calls[call].function,
                        Function::Acknowledged { .. }
                    ))
        };
        for probe in plan.probes.iter().enumerate().flat_map(owned).chain(quorum) {
            for &entity in &entities {
                self.follow_probe(&mut focus, &lane.probes[probe], entity, moment, faults);
            }
        }
        for (predicate, _) in &definition.cases {
            predicate.literals(&mut |call, literal| {
                if let (Function::Age, Some(age)) =
                    (&definition.calls[call].function, literal.as_i64())
                {
                    self.follow_age(
                        &mut focus,
                        &lane.probes[plan.probes[call]],
                        &entities,
                        moment,
                        age,
                    );
                }
            });
        }
        let latest = match self.deciding(rule) {
            Some(setup) => self.widen(&mut focus, setup, rule, moment.latest),
            None => moment.latest,
        };
        let mut focus = self.finish(focus, latest);
        self.mark_corrections(&mut focus, rule);
        focus
    }

    /// For a decision that comes out alike whenever it is made, so that it can only be missed.
    pub fn focus_on_trigger(&self, rule: usize, trigger: EventIx) -> Focus {
        let mut focus = Focus::new(self.model.scenario.rules[rule].role);
        self.follow_firing(&mut focus, rule, trigger);
        self.finish(focus, NEVER)
    }

    /// For whom and when a rule can decide. `None` if it never does.
    fn follow_firing(
        &self,
        focus: &mut Focus,
        rule: usize,
        occasion: u32,
    ) -> Option<(Vec<Entity>, Moment)> {
        let (scenario, plan) = (&self.model.scenario, &self.model.plans[rule]);
        let (definition, role) = (&scenario.rules[rule], focus.role);
        Some(match &definition.firing {
            Firing::At(times) => {
                let (entity, at) = plan.entities.occasion(times, occasion);
                focus.cuts.constant(Face::Anchor, at);
                (vec![entity], Moment { earliest: at, latest: at, after: 0 })
            }
            Firing::On { after, .. } => {
                let earliest = self.model.lanes[role].receipt(occasion).saturating_add(*after);
                if earliest > scenario.horizon {
                    return None;
                }
                let meant = plan.fired_by(occasion);
                focus.add_anchor(occasion, meant.map(|_| Part::Trigger));
                focus.required = meant.is_none().then_some((FaultKind::Corrupt, occasion));
                focus.cuts.instant(Face::Anchor, scenario.horizon - after + 1);
                let forged =
                    self.forgeries(role).firings.get(&(rule, occasion)).into_iter().flatten();
                let latest = earliest.saturating_add(self.reach()).min(scenario.horizon);
                (forged.copied().chain(meant).collect(), Moment { earliest, latest, after: *after })
            }
        })
    }

    fn follow_probe(
        &self,
        focus: &mut Focus,
        probe: &Probe,
        entity: Entity,
        moment: Moment,
        faults: usize,
    ) {
        let (lane, forgeries) = (&self.model.lanes[focus.role], self.forgeries(focus.role));
        let oldest = moment.earliest.saturating_sub(probe.window).saturating_sub(self.reach());
        let (rank_min, arrival_min) = self.contention(focus.role, probe, entity, moment, faults);
        let oldest = oldest.max(arrival_min.saturating_sub(self.reach()));
        let (first, mut ranks) = (focus.concerns.len(), Vec::new());
        for index in probe.series_for(entity) {
            let series = &lane.received.series[index];
            let (arrived, outranked) = (
                series.arrived(oldest, moment.latest),
                series.ceilings.partition_point(|&it| it < rank_min),
            );
            let entries =
                series.entries[outranked.clamp(arrived.start, arrived.end)..arrived.end].iter();
            let entries = entries.filter(|entry| entry.weight >= rank_min);
            focus.add(entries.clone().map(|entry| entry.event), Some(Part::Evidence));
            ranks.extend(entries.map(|entry| entry.weight));
            let forged = forgeries.members.get(&index).into_iter().flatten().copied();
            focus.add(
                forged.filter(|&event| (oldest..=moment.latest).contains(&lane.receipt(event))),
                None,
            );
            // A decision that moves also meets another truth.
            let steps = &lane.truth.series[index].steps;
            let later = steps[steps.partition_point(|it| it.0 <= moment.earliest)..].iter();
            for (step, _) in later.take_while(|it| self.minds_truth && it.0 <= moment.latest) {
                focus.cuts.instant(Face::Anchor, step - moment.after);
            }
        }
        let members = first..focus.concerns.len();
        if let Measure::Greatest { by, having: Some(_) } = &probe.measure {
            ranks.sort_unstable();
            // A message from outside the window may tie too, and margins follow those apart.
            let can_tie = probe.window != NEVER
                || self.allows(FaultKind::Corrupt)
                || self.allows(FaultKind::ClockSkew);
            if *by == Field::ReceivedTime
                || can_tie
                || ranks.windows(2).any(|pair| pair[0] == pair[1])
            {
                focus.cuts.relate(Face::Ranked, Face::Ranked, 0);
                for concern in &mut focus.concerns[members.clone()] {
                    concern.is_ranked = true;
                    let receipt = lane.receipt(concern.event);
                    if receipt >= arrival_min {
                        focus.cuts.constant(Face::Ranked, receipt);
                    }
                }
            }
            if probe.ranks_by_stamp() {
                focus.cuts.relate(Face::Stamp, Face::Stamp, 0);
            }
        }
        for link in probe.links() {
            let part =
                if Some(link) == probe.corrections { Part::Correction } else { Part::Response };
            for member in members.clone() {
                self.follow_link(focus, link, focus.concerns[member].event, part);
            }
        }
        if probe.window != NEVER {
            focus.cuts.relate(Face::Anchor, Face::Arrival, moment.after - probe.window);
        }
        if let Measure::Unacknowledged { within, .. } = probe.measure {
            focus.cuts.relate(Face::Stamp, Face::Stamp, 0);
            focus.cuts.relate(Face::Stamp, Face::Stamp, within.saturating_add(1));
        }
        for condition in &probe.filter.timing {
            let face =
                if condition.field == Field::EventTime { Face::Stamp } else { Face::Arrival };
            let time = condition.literal.as_i64().unwrap_or_default();
            [time, time + 1].into_iter().for_each(|cut| focus.cuts.instant(face, cut));
        }
        focus.reads_stamps |= probe.reads_stamps();
    }

    fn follow_link(&self, focus: &mut Focus, link: usize, target: EventIx, part: Part) {
        focus.add(self.model.links[link].sources.of(target).iter().copied(), Some(part));
        let forged = self.forgeries(focus.role).referring.get(&(link, target));
        focus.add(forged.into_iter().flatten().copied(), None);
    }

    fn follow_age(
        &self,
        focus: &mut Focus,
        probe: &Probe,
        entities: &[Entity],
        moment: Moment,
        age: Time,
    ) {
        let gap = moment.after.saturating_sub(age);
        focus.cuts.relate(Face::Anchor, Face::Stamp, gap);
        focus.cuts.relate(Face::Anchor, Face::Stamp, gap.saturating_add(1));
        for index in entities.iter().flat_map(|&entity| probe.series_for(entity)) {
            let series = &self.model.lanes[focus.role].truth.series[index];
            let ageing = series.arrived(
                moment.earliest.saturating_sub(age + 1),
                moment.latest.saturating_sub(age),
            );
            series.entries[ageing]
                .iter()
                .for_each(|entry| focus.cuts.constant(Face::Stamp, entry.arrival));
        }
    }

    /// For a probe that picks one match, the rank and the arrival below which none can be picked:
    /// more matches outdo it throughout than the faults can take away.
    fn contention(
        &self,
        role: usize,
        probe: &Probe,
        entity: Entity,
        moment: Moment,
        faults: usize,
    ) -> (i128, Time) {
        let open = (i128::MIN, 0);
        let (Measure::Greatest { by, .. }, false) = (&probe.measure, self.allows_wide_faults())
        else {
            return open;
        };
        // A fault takes away its own message and, through a correction, one more.
        let removable = faults * (1 + probe.links().count());
        let series = &self.model.lanes[role].received.series[probe.series(entity)];
        let known = series.arrived(moment.latest.saturating_sub(probe.window), moment.earliest);
        let lasting = series.entries[known]
            .iter()
            .rev()
            .filter(|it| it.counts_at(moment.earliest) && it.counts_at(moment.latest));
        match lasting.clone().nth(removable) {
            None => open,
            Some(entry) if *by == Field::ReceivedTime => (open.0, entry.arrival),
            Some(entry) => {
                (lasting.take(removable).map(|it| it.weight).fold(entry.weight, i128::min), 0)
            }
        }
    }

    /// A correction that a rule counts for its own content still plays the part of a correction.
    fn mark_corrections(&self, focus: &mut Focus, rule: usize) {
        let (truth, calls) = (&self.model.scenario.truth, &self.model.scenario.rules[rule].calls);
        let corrects = Field::corrects();
        let is_read = |target| {
            calls.iter().any(|it| it.filter.kind().is_none_or(|kind| kind == &*truth[target].kind))
        };
        for concern in focus.concerns.iter_mut().filter(|it| it.plays(Part::Evidence)) {
            let event = &truth[concern.event];
            if &*event.kind == "correction"
                && event
                    .get(&corrects)
                    .as_name()
                    .and_then(|id| truth.find(&id))
                    .is_some_and(is_read)
            {
                concern.parts |= 1 << Part::Correction as u8;
            }
        }
    }

    fn focus_on_delivery(&self, subject: Subject, faults: usize) -> Focus {
        let (scenario, scope) = (&self.model.scenario, &self.model.scopes[subject.invariant()]);
        let (role, event, check) = (subject.owner(), subject.item, self.model.check(subject));
        let (original, mut focus) = (&scenario.truth[event], Focus::new(role));
        match check {
            Check::Latency { bound, .. } => {
                focus
                    .cuts
                    .instant(Face::Arrival, original.at.saturating_add(*bound).saturating_add(1));
            }
            Check::Ordering { .. } => {
                focus.add_anchor(event, Some(Part::Evidence));
                focus.cuts.relate(Face::Anchor, Face::Arrival, 1);
                for &link in &scope.links {
                    let forged =
                        self.forgeries(role).targets.get(&(link, event)).into_iter().flatten();
                    let targets = forged
                        .copied()
                        .chain(self.model.links[link].target(&scenario.truth, original));
                    focus.add(targets, Some(Part::Antecedent));
                }
            }
            Check::Response { within, .. } => {
                focus.add_anchor(event, Some(Part::Trigger));
                focus.cuts.relate(Face::Anchor, Face::Arrival, within + 1);
                focus.cuts.instant(Face::Arrival, scenario.horizon + 1);
                self.follow_link(&mut focus, scope.links[0], event, Part::Response);
            }
            Check::NoDuplicates(_) => focus.required = Some((FaultKind::Duplicate, event)),
            _ if check.filter().is_some_and(|it| !it.admits(original)) => {
                focus.required = Some((FaultKind::Corrupt, event))
            }
            _ => {}
        }
        focus.add([event], Some(Part::Evidence));
        if check.judges_knowledge() && faults > usize::from(focus.required.is_some()) {
            for rule in self.model.rules_in_scope(subject.invariant(), role) {
                self.follow_triggers(&mut focus, rule, event);
            }
        }
        self.finish(focus, NEVER)
    }

    /// Adds the triggers that can make a rule decide after an event has arrived.
    fn follow_triggers(&self, focus: &mut Focus, rule: usize, event: EventIx) {
        let Firing::On { after, .. } = self.model.scenario.rules[rule].firing else { return };
        let due = self.model.lanes[focus.role].receipt(event).saturating_sub(after);
        let triggers = self.model.plans[rule].arriving(
            Entities::SHARED,
            due.saturating_sub(self.reach()),
            NEVER,
        );
        triggers.iter().for_each(|&(.., trigger)| focus.add_anchor(trigger, Some(Part::Trigger)));
        let forged = self.forgeries(focus.role).firings.range((rule, 0)..(rule + 1, 0));
        forged.for_each(|(&(_, trigger), _)| focus.add_anchor(trigger, None));
        focus.cuts.relate(Face::Anchor, Face::Arrival, after + 1);
    }

    /// Drops what cannot arrive by `latest`, since no fault makes a message early.
    fn finish(&self, mut focus: Focus, latest: Time) -> Focus {
        let (lane, truth) = (&self.model.lanes[focus.role], &self.model.scenario.truth);
        focus.concerns.retain(|it| lane.receipt(it.event) <= latest.min(NEVER - 1));
        focus.concerns.sort_by_key(|concern| concern.event);
        focus.concerns.dedup_by(|repeat, kept| {
            let is_repeat = repeat.event == kept.event;
            if is_repeat {
                kept.parts |= repeat.parts;
                kept.is_anchor |= repeat.is_anchor;
                kept.is_ranked |= repeat.is_ranked;
            }
            is_repeat
        });
        for concern in &focus.concerns {
            focus.cuts.constant(Face::Arrival, lane.receipt(concern.event));
            if concern.is_anchor {
                focus.cuts.constant(Face::Anchor, lane.receipt(concern.event));
            }
            if focus.reads_stamps {
                focus.cuts.constant(Face::Stamp, truth[concern.event].at);
            }
        }
        focus
    }
}
