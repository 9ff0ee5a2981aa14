//! One thing to look at: a finding, or a message's margin.

use world_sim::{
    Decided, Fault, Finding, Margin, Model, Subject,
    event::{EventIx, Name},
    fault::{Effect, Target},
    time::{Time, brief},
};

#[derive(Default)]
pub struct Case<'a> {
    pub id: String,
    pub headline: String,
    pub faults: Vec<Fault>,
    /// The messages that matter, the faulted ones first.
    pub events: Vec<EventIx>,
    pub role: Option<usize>,
    pub decision: Option<Watched>,
    /// If the schedule is one delay, and the least that makes the difference.
    pub delay: Option<Delay>,
    pub finding: Option<&'a Finding>,
    /// Whether the decisions were a real program's, which cannot be played again here.
    pub is_real: bool,
}

/// A decision, in a way that finds it in any world.
pub struct Watched {
    pub rule: Name,
    pub entity: Option<Name>,
    pub trigger: Option<Name>,
    pub at: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Delay {
    pub role: usize,
    pub event: EventIx,
    pub threshold: Time,
}

impl<'a> Case<'a> {
    pub fn of_finding(id: String, model: &Model, finding: &'a Finding, is_real: bool) -> Self {
        let (truth, violation) = (&model.scenario.truth, &finding.violation);
        let decision = violation.decision.as_ref().map(|it| Watched {
            rule: it.rule.clone(),
            entity: it.entity.clone(),
            trigger: it.trigger.clone(),
            at: it.at_ns.0,
        });
        let faulted = finding.faults.iter().filter_map(|fault| match fault.target {
            Target::Event(event) => Some(event),
            _ => None,
        });
        let named = decision.iter().flat_map(|it| &it.trigger).chain(&violation.witness);
        let events = faulted.chain(named.filter_map(|id| truth.find(id))).collect();
        let rule =
            model.scenario.rules.iter().find(|rule| Some(&rule.id) == violation.rule.as_ref());
        Self {
            id,
            headline: finding.headline.clone(),
            faults: finding.faults.clone(),
            events,
            role: rule.map(|rule| rule.role).or(finding.faults.first().and_then(|it| it.role)),
            decision,
            delay: Delay::of(finding).filter(|_| !is_real),
            finding: Some(finding),
            is_real,
        }
    }

    pub fn of_margin(id: String, model: &Model, margin: &Margin) -> Option<Self> {
        let Margin {
            event_id, role, rule, entity, trigger, on_time_value, value, truth_value, ..
        } = margin;
        let delay = Delay::of_margin(model, margin)?;
        let subject = entity.as_ref().map_or_default(|entity| format!(" for {entity}"));
        let change = match value == on_time_value {
            true => format!("stays at {value} instead of {truth_value}"),
            false => format!("turns from {on_time_value} to {value}"),
        };
        let trigger_event = trigger.as_ref().and_then(|id| model.scenario.truth.find(id));
        Some(Self {
            id,
            headline: format!(
                "{rule} {change}{subject} if {event_id} reaches {role} more than {} late",
                brief(delay.threshold - 1),
            ),
            faults: vec![delay.by(delay.threshold)],
            events: [delay.event].into_iter().chain(trigger_event).collect(),
            role: Some(delay.role),
            decision: Some(Watched {
                rule: rule.clone(),
                entity: entity.clone(),
                trigger: trigger.clone(),
                at: margin.at_ns.0,
            }),
            delay: Some(delay),
            ..Self::default()
        })
    }

    /// The invariant that fails, if it is not plain from the decision.
    pub fn subject(&self) -> Option<(Subject, &str)> {
        let finding = self.finding?;
        let is_plain =
            finding.violation.decision.as_ref().is_some_and(|it| it.value != it.truth_value);
        (!is_plain).then_some((finding.subject, &finding.violation.invariant))
    }
}

impl Watched {
    pub fn is(&self, decided: &Decided) -> bool {
        (&self.rule, &self.entity, &self.trigger)
            == (&decided.rule, &decided.entity, &decided.trigger)
            && (self.trigger.is_some() || self.at == decided.at_ns.0)
    }
}

impl Delay {
    pub fn of(finding: &Finding) -> Option<Self> {
        match finding.faults[..] {
            [Fault { role: Some(role), target: Target::Event(event), .. }] => {
                Some(Self { role, event, threshold: finding.threshold_ns?.0 })
            }
            _ => None,
        }
    }

    pub fn of_margin(Model { scenario, .. }: &Model, margin: &Margin) -> Option<Self> {
        let (role, event) = (scenario.role(&margin.role)?, scenario.truth.find(&margin.event_id)?);
        Some(Self { role, event, threshold: margin.threshold_ns.0 })
    }

    pub fn by(self, by: Time) -> Fault {
        Fault::on(self.role, self.event, Effect::Delay { by })
    }

    /// From none to twice the threshold, with the last nanosecond before it.
    pub fn stops(self) -> Vec<Time> {
        let tenths = (0..=20).map(|tenth| {
            (i128::from(self.threshold) * tenth / 10).min(world_sim::time::TIME_MAX.into()) as Time
        });
        let mut stops: Vec<_> = tenths.chain([(self.threshold - 1).max(0)]).collect();
        stops.sort_unstable();
        stops.dedup();
        stops
    }
}
