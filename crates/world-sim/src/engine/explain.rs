//! Says what went wrong in a world, and names only the events that made it so.

use serde::Serialize;

use super::{
    check::Subject,
    overlay::Inbox,
    trace::Decided,
    world::{Decision, World},
};
use crate::{
    entities::Entities,
    event::{EventIx, Name},
    fault::Fate,
    invariant::Check,
    reduce::reduce,
    scenario::Firing,
    time::{NEVER, Time, brief},
};

/// Each decision of a stream may rest on all that came before it.
const SUPPORTERS_MAX: usize = 100;

/// Bounds the work on a witness of hundreds of events, which may then keep some needless ones.
const WITNESS_WORK_MAX: usize = 200_000;

#[derive(Clone, Debug, Serialize)]
pub struct Violation {
    pub invariant: Name,
    pub rule: Option<Name>,
    pub decision: Option<Decided>,
    /// What went wrong, as a clause.
    pub outcome: String,
    pub witness: Vec<Name>,
    /// How the events of the witness differ from the truth.
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cause {
    pub event_id: Name,
    /// `fault`, `latency`, `window`, `label`, `outage` or `loss`.
    pub cause: &'static str,
    pub explanation: String,
}

impl Violation {
    /// The causes as a clause to follow the outcome, or nothing if there are none.
    pub fn because(&self) -> String {
        const SHOWN: usize = 3;
        let mut clauses: Vec<_> =
            self.causes.iter().take(SHOWN).map(|it| it.explanation.clone()).collect();
        let more = self.causes.len() - clauses.len();
        clauses.extend((more > 0).then(|| format!("likewise for {more} more")));
        if clauses.is_empty() {
            String::new()
        } else {
            format!(", because {}", clauses.join(" and "))
        }
    }
}

impl World<'_> {
    /// `None` if the subject holds.
    pub fn explain(&self, subject: Subject) -> Option<Violation> {
        if !self.is_broken(subject) {
            return None;
        }
        let scenario = &self.model.scenario;
        let mut violation = Violation {
            invariant: scenario.invariants[subject.invariant()].id.clone(),
            rule: None,
            decision: None,
            outcome: String::new(),
            witness: Vec::new(),
            causes: Vec::new(),
        };
        let check = self.model.check(subject);
        let decision = match check {
            _ if check.judges_decisions() => self.offending_decision(subject),
            _ if check.judges_knowledge() => self.first_knowing(subject),
            _ => None,
        };
        let (outcome, events) = match (check, &decision) {
            (Check::Decision, Some(decision)) => {
                (self.wrong_choice(decision), self.decisive_events(decision))
            }
            (Check::Quorum { sources_min, .. }, Some(decision)) => {
                let mut supporters: Vec<_> =
                    self.supporters(subject, decision).take(SUPPORTERS_MAX).collect();
                supporters.sort_unstable();
                supporters.dedup();
                let count = self.sources(subject, decision, *sources_min);
                let choice = self.choice(decision, "");
                (
                    format!("{choice} on the word of {count} of the {sources_min} sources needed"),
                    supporters,
                )
            }
            _ => self.offence(subject),
        };
        violation.outcome = outcome;
        violation.decision = decision.as_ref().map(|decision| self.describe(decision));
        violation.rule = violation.decision.as_ref().map(|decision| decision.rule.clone());
        if !matches!(check, Check::Decision) {
            violation.witness.extend(violation.decision.as_ref().map(|it| it.id.clone()));
        }
        violation.witness.extend(events.iter().map(|&event| scenario.truth[event].id.clone()));
        if matches!(
            check,
            Check::Decision
                | Check::Latency { .. }
                | Check::Ordering { .. }
                | Check::Response { .. }
        ) {
            let role = self.model.role_of(subject);
            let blamed = match check {
                Check::Ordering { .. } => &events[..1],
                Check::Response { .. } => &events[1..],
                _ => &events[..],
            };
            violation
                .causes
                .extend(blamed.iter().map(|&event| self.cause(role, event, decision.as_ref())));
        }
        Some(violation)
    }

    /// Why a decision is wrong, whatever the invariants say of it.
    pub(crate) fn blame(&self, decision: &Decision) -> Violation {
        let (scenario, events) = (&self.model.scenario, self.decisive_events(decision));
        let (role, described) = (scenario.rules[decision.rule].role, self.describe(decision));
        Violation {
            invariant: Name::default(),
            rule: Some(described.rule.clone()),
            decision: Some(described),
            outcome: self.wrong_choice(decision),
            witness: events.iter().map(|&event| scenario.truth[event].id.clone()).collect(),
            causes: events.iter().map(|&event| self.cause(role, event, Some(decision))).collect(),
        }
    }

    pub(crate) fn choice(&self, decision: &Decision, contrast: &str) -> String {
        let rule = &self.model.scenario.rules[decision.rule];
        let entity = self.model.plans[decision.rule].entities.name(decision.entity);
        let occasion = match (&rule.firing, decision.trigger) {
            (_, Some(trigger)) => format!(" on {}", self.model.scenario.truth[trigger].id),
            (Firing::At(times), _) if times.len() > 1 => format!(" at {}", brief(decision.at)),
            _ => String::new(),
        };
        let entity = entity.map_or_default(|name| format!(" for {name}"));
        let act = decision
            .option
            .map_or("does nothing".into(), |it| format!("chooses {}", rule.options[it]));
        format!("{} {act}{contrast}{entity}{occasion}", rule.actor)
    }

    fn wrong_choice(&self, decision: &Decision) -> String {
        let options = &self.model.scenario.rules[decision.rule].options;
        let contrast = decision
            .truth_option
            .map_or(" unasked".into(), |it| format!(" instead of {}", options[it]));
        self.choice(decision, &contrast)
    }

    /// The outcome and the witness of an invariant that judges deliveries or events.
    fn offence(&self, subject: Subject) -> (String, Vec<EventIx>) {
        let (scenario, event) = (&self.model.scenario, subject.item);
        let id = &scenario.truth[event].id;
        if let Check::Always { field, .. } = self.model.check(subject) {
            return (format!("{field} of {id} is out of bounds"), vec![event]);
        }
        let role = &scenario.roles[subject.owner()].id;
        let what = match self.inbox(subject.owner()).altered(event) {
            Some(_) => format!("a corrupted {id}"),
            None => id.to_string(),
        };
        let mut witness = vec![event];
        let outcome = match self.model.check(subject) {
            Check::NeverReceived(_) => format!("{role} receives {what}, which it must not"),
            Check::NoDuplicates(_) => format!("{role} decides while holding {id} twice"),
            Check::PermittedOnly => {
                format!("{role} decides while knowing {what}, which it may not see")
            }
            Check::Latency { bound, .. } => {
                format!("{id} does not reach {role} within {}", brief(*bound))
            }
            Check::Ordering { .. } => {
                let overtaken = self.overtaken(subject).unwrap_or(event);
                witness.insert(0, overtaken);
                format!(
                    "{role} receives {what} without {}, which it refers to",
                    scenario.truth[overtaken].id
                )
            }
            Check::Response { response_kind, within, .. } => {
                witness.extend(self.responses(subject));
                format!("{role} gets no {response_kind} for {what} within {}", brief(*within))
            }
            _ => format!("{role} decides while knowing {what}"),
        };
        (outcome, witness)
    }

    /// The first decision made with the delivery that a subject is about.
    fn first_knowing(&self, subject: Subject) -> Option<Decision> {
        let skipped = usize::from(matches!(self.model.check(subject), Check::NoDuplicates(_)));
        let arrivals = self.inbox(subject.owner()).arrivals(subject.item);
        let since = *arrivals.iter().skip(skipped).min()?;
        let rules = self.model.rules_in_scope(subject.invariant(), subject.owner());
        rules.filter_map(|rule| self.first_decision(rule, since)).min_by_key(|it| it.at)
    }

    /// A smallest set of events that, delivered as in this world while all others arrive the
    /// instant they happen, still gives the wrong option. Events that a fault touched go first.
    fn decisive_events(&self, decision: &Decision) -> Vec<EventIx> {
        if decision.option.is_none() || decision.truth_option.is_none() {
            return decision.trigger.into_iter().collect();
        }
        let (model, rule) = (self.model, &self.model.scenario.rules[decision.rule]);
        let (truth, lane, base) =
            (&model.scenario.truth, &model.lanes[rule.role], model.omniscient(rule.role));
        let modelled =
            || model.decide(self.inbox(rule.role), decision.rule, decision.entity, decision.at);
        // Where a real program parts from its rule, the rule cannot say which events mattered.
        if !self.answers.is_empty() && (!rule.is_modelled() || Some(modelled()) != decision.option)
        {
            let is_struck = |&event: &EventIx| {
                self.fate(rule.role, event) != Fate::untouched(&truth[event], lane.receipt(event))
            };
            return truth.indices().filter(is_struck).collect();
        }
        let overlay = &mut self.scratch.borrow_mut()[rule.role];
        let mut gives_wrong_option = |events: &[EventIx]| {
            overlay.clear(lane);
            let fate_of = |event| match events.binary_search(&event) {
                Ok(_) => Ok(self.fate(rule.role, event)),
                Err(_) => Ok(Fate::untouched(&truth[event], truth[event].at)),
            };
            overlay.fill(base, events, fate_of).is_ok() && {
                let view = Inbox { overlay, ..base };
                Some(model.decide(view, decision.rule, decision.entity, decision.at))
                    == decision.option
            }
        };
        let happened = |to: Time, length: Time| {
            let before = |time| truth.events.partition_point(|it| it.at <= time) as EventIx;
            before(to.saturating_sub(length).saturating_sub(1))..before(to)
        };
        let patches = self.overlays[rule.role].patches.iter();
        let faulted = patches
            .filter(|(event, fate)| *fate != Fate::untouched(&truth[*event], lane.receipt(*event)));
        let mut suspects: Vec<_> = faulted.map(|(event, _)| *event).collect();
        for circle in 0..3 {
            if circle == 1 {
                suspects.extend(happened(decision.at, lane.lag_max));
                suspects.extend(happened(decision.at - rule.window, lane.lag_max));
                suspects.extend(lane.watched_but_lost());
            } else if circle == 2 {
                suspects.extend(happened(decision.at, NEVER));
            }
            suspects.retain(|&event| self.may_bear_on(decision, event));
            suspects.sort_unstable();
            suspects.dedup();
            if gives_wrong_option(&suspects) {
                break;
            }
        }
        let work_max = WITNESS_WORK_MAX + 8 * suspects.len();
        reduce(suspects, work_max, gives_wrong_option)
    }

    /// A quick test that rules out the events of other rules and entities.
    fn may_bear_on(&self, decision: &Decision, event: EventIx) -> bool {
        let inbox = self.inbox(self.model.scenario.rules[decision.rule].role);
        let is_read = |event: EventIx| {
            inbox.altered(event).is_some()
                || inbox.lane.readings.of(event).iter().any(|reading| {
                    inbox.lane.probes[reading.probe as usize].rule == decision.rule
                        && [decision.entity, Entities::SHARED].contains(&reading.entity)
                })
        };
        is_read(event) || inbox.lane.neighbours.of(event).iter().any(|&it| is_read(it))
    }

    fn cause(&self, role: usize, event: EventIx, decision: Option<&Decision>) -> Cause {
        let (scenario, fate) = (&self.model.scenario, self.fate(role, event));
        let (original, receipt) = (&scenario.truth[event], self.model.lanes[role].receipt(event));
        let (id, name) = (&original.id, &scenario.roles[role].id);
        let outage = scenario.outages.iter().find(|outage| outage.silences(role, original));
        let opens = decision.map(|it| it.at - scenario.rules[it.rule].window);
        let arrival = fate.arrivals.first().copied().unwrap_or(NEVER);
        let lag = format!("{id} takes {} to reach {name}", brief(arrival - original.at));
        let (cause, explanation) = match (&fate.arrivals[..], outage) {
            _ if !scenario.roles[role].sees(original) => {
                ("label", format!("{name} may not see {id}"))
            }
            (_, Some(outage)) => ("outage", format!("the outage {} silences {id}", outage.id)),
            _ if receipt == NEVER => ("loss", format!("the link to {name} loses {id}")),
            ([], _) => ("fault", format!("{id} never reaches {name}")),
            _ if fate.altered.is_some() => ("fault", format!("{id} reaches {name} corrupted")),
            ([_, _, ..], _) => {
                ("fault", format!("{id} reaches {name} {} times", fate.arrivals.len()))
            }
            _ if fate.stamp != original.at => ("fault", format!("{id} carries a wrong time")),
            _ if arrival != receipt => ("fault", lag),
            _ if opens.is_some_and(|opens| original.at < opens && opens <= arrival) => {
                ("window", format!("{id} happens before the window opens, but arrives inside it"))
            }
            _ => ("latency", lag),
        };
        Cause { event_id: id.clone(), cause, explanation }
    }
}
