//! A failure made fit to report: shrunk, checked again, and put into words.

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Player, Search, Trials,
    bracket::{Interval, bracket},
    causes::Failure,
    shrink::Shrinker,
    space::Space,
};
use crate::{
    ENGINE,
    engine::{Subject, Violation},
    event::{EventIx, Name},
    fault::{Effect, Fault, Impossible, Target, schedule_to_json},
    file::reload_schedule,
    scenario::Scenario,
    time::{Nanos, TIME_MAX, Time, brief},
};

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The whole finding in one sentence.
    pub headline: String,
    #[serde(flatten)]
    pub violation: Violation,
    /// Empty if it fails with no fault.
    pub schedule: Value,
    /// If the schedule is one delay: the least that fails.
    pub threshold_ns: Option<Nanos>,
    /// If so, and a longer delay is harmless again: the last that fails.
    pub until_ns: Option<Nanos>,
    /// For a program with real timers, the delays between which the threshold lies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<Interval>,
    /// If each world is played more than once: how often the schedule failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trials: Option<Trials>,
    #[serde(skip)]
    pub faults: Vec<Fault>,
    #[serde(skip)]
    pub subject: Subject,
}

impl Finding {
    /// The content of a schedule file that replays this finding.
    pub fn to_file(&self, scenario: &Scenario) -> Value {
        json!({
            "engine": ENGINE,
            "headline": self.headline,
            "invariant": self.violation.invariant,
            "scenario": scenario.id,
            "scenario_digest": scenario.digest(),
            "schedule": self.schedule,
            "witness": self.violation.witness,
        })
    }
}

impl Search<'_> {
    /// Shrinks a schedule for what it breaks: a wrong decision if it causes one, and rather
    /// something that holds on time than something that does not. `None` if it breaks nothing.
    pub fn minimize(
        &self,
        schedule: &[Fault],
        invariant: Option<&str>,
    ) -> Result<Option<Finding>, Impossible> {
        crate::World::new(self.model).play(schedule)?;
        let (invariants, mut player) = (&self.model.scenario.invariants, self.system.player());
        let on_time = player.broken(&[]);
        let is_wanted =
            |it: &Subject| invariant.is_none_or(|id| id == &*invariants[it.invariant()].id);
        let subject =
            player.broken(schedule).into_iter().filter(is_wanted).min_by_key(|&subject| {
                (
                    on_time.binary_search(&subject).is_ok(),
                    self.model.check(subject).name() != "decision",
                )
            });
        let tolerance = crate::Tolerance::default();
        let space = self.space(&tolerance);
        Ok(subject.and_then(|subject| {
            self.finding(&space, &mut *player, Failure { subject, schedule: schedule.into() }, true)
        }))
    }

    /// The message to a real program that a delay is just long enough to fall behind.
    fn overtaker(&self, fault: &Fault, by: Time) -> Option<&Name> {
        let (setup, truth) = (self.program()?, &self.model.scenario.truth);
        let receipt = |event| self.model.receipt(setup.role, event);
        let Target::Event(late) = fault.target else { return None };
        let arrival = receipt(late)?.saturating_add(by);
        let overtakes = |&event: &EventIx| {
            event != late
                && setup.request_for(&truth[event].kind).is_some()
                && receipt(event).is_some_and(|it| (arrival - 1..=arrival).contains(&it))
                && !self.model.scenario.rules.iter().any(|rule| rule.is_fired_by(&truth[event]))
        };
        truth.indices().rfind(overtakes).map(|event| &truth[event].id)
    }

    /// `None` if the failure does not bear checking.
    pub(crate) fn finding(
        &self,
        space: &Space,
        player: &mut dyn Player,
        failure: Failure,
        is_thorough: bool,
    ) -> Option<Finding> {
        let (scenario, subject) = (&self.model.scenario, failure.subject);
        let mut shrinker = Shrinker { space, player, subject };
        let mut faults = shrinker.shrink(failure.schedule);
        let interval = match (&mut faults[..], space.resolution(subject)) {
            ([fault], Some(step)) if let Effect::Delay { by: by @ 1.. } = fault.effect => {
                let longest = self.options.tolerance.max_delay.unwrap_or(TIME_MAX).max(by);
                Some(bracket((shrinker.player, subject), fault, (by, longest), step))
            }
            _ => None,
        };
        let (threshold, until) = match faults[..] {
            [Fault { effect: Effect::Delay { by }, .. }] if let Some(interval) = interval => {
                (Some(interval.always_ns.map_or(by, |it| it.0)), None)
            }
            [
                Fault {
                    role: Some(role),
                    target: Target::Event(event),
                    effect: Effect::Delay { by },
                },
            ] if by > 0 => (Some(by), shrinker.last_failing(role, event, by)),
            _ => (None, None),
        };
        // What is checked is what the user will replay: the file, not the search's own values.
        let schedule = schedule_to_json(&faults, scenario);
        let replayed = reload_schedule(&schedule, scenario)?;
        let without = |position: usize| [&replayed[..position], &replayed[position + 1..]].concat();
        if is_thorough && !player.confirms(&replayed, subject)
            || (0..replayed.len()).any(|it| player.breaks(&without(it), subject))
        {
            return None;
        }
        let violation = player.explain(&replayed, subject)?;
        let is_repeated = self.program().is_some_and(|setup| setup.trials > 1);
        let trials = is_repeated.then(|| player.trials(&replayed, subject));
        let headline = match (interval, trials) {
            (Some(Interval { never_ns, always_ns: Some(always) }), _) => {
                let ((message, role), outcome) = (names(scenario, &faults[0]), &violation.outcome);
                let [never, always] = [never_ns.0, always.0].map(brief);
                format!(
                    "{outcome} if {message} reaches {role} late: in no trial at {never}, in all at {always}"
                )
            }
            (_, Some(Trials { failed, of })) => {
                let headline = headline(scenario, &violation, &faults, None);
                format!("{headline}, in {failed} of {of} trials")
            }
            _ => {
                let stretch = threshold.map(|least| (least, until));
                let overtaker = threshold.and_then(|by| self.overtaker(&faults[0], by));
                let swap = overtaker.map_or_default(|id| format!(", and so behind {id}"));
                headline(scenario, &violation, &faults, stretch) + &swap
            }
        };
        let (threshold_ns, until_ns) = (threshold.map(Nanos), until.map(Nanos));
        Some(Finding {
            headline,
            violation,
            schedule,
            threshold_ns,
            until_ns,
            interval,
            trials,
            faults,
            subject,
        })
    }
}

fn headline(
    scenario: &Scenario,
    violation: &Violation,
    faults: &[Fault],
    stretch: Option<(Time, Option<Time>)>,
) -> String {
    let outcome = &violation.outcome;
    match (faults, stretch) {
        ([], _) => format!("with no fault, {outcome}{}", violation.because()),
        ([fault], Some((least, until))) => {
            let (message, role) = names(scenario, fault);
            let lateness = match (least, until) {
                (1, None) => "at all".into(),
                (_, None) => format!("more than {}", brief(least - 1)),
                (_, Some(most)) => format!("between {} and {}", brief(least), brief(most)),
            };
            format!("{outcome} if {message} reaches {role} {lateness} late")
        }
        _ => format!("{outcome} {}", circumstances(scenario, faults)),
    }
}

/// A schedule as a clause.
pub fn circumstances(scenario: &Scenario, faults: &[Fault]) -> String {
    let clauses: Vec<_> = faults.iter().map(|fault| describe(scenario, fault)).collect();
    if clauses.is_empty() {
        "with no fault".into()
    } else {
        format!("if {}", clauses.join(" and "))
    }
}

fn names(scenario: &Scenario, fault: &Fault) -> (String, String) {
    let message = match &fault.target {
        Target::Event(event) => scenario.truth[*event].id.to_string(),
        Target::Source(source) => format!("everything from {source}"),
        Target::All => "everything".into(),
        Target::Selected(selected) => format!("each of {} messages", selected.0.len()),
    };
    (message, fault.role.map_or("every role".into(), |role| scenario.roles[role].id.to_string()))
}

fn describe(scenario: &Scenario, fault: &Fault) -> String {
    let (message, role) = names(scenario, fault);
    let signed = |time: Time, late: &str, early: &str| {
        format!("{} {}", brief(time.abs()), if time < 0 { early } else { late })
    };
    match fault.effect {
        Effect::Delay { by } | Effect::Reorder { by: Some(by), .. } => {
            format!("{message} reaches {role} {}", signed(by, "late", "early"))
        }
        Effect::Reorder { by: None, .. } => {
            format!("{message} reaches {role} after the next of its kind")
        }
        Effect::Drop => format!("{message} is lost on its way to {role}"),
        Effect::Duplicate { count, after, spacing } => {
            let times = if count == 1 { "twice".into() } else { format!("{} times", count + 1) };
            let lag = Some(after.saturating_add(spacing)).filter(|&lag| lag > 0);
            let lag = lag.map(|lag| format!(", the second time {} later", brief(lag)));
            format!("{message} reaches {role} {times}{}", lag.unwrap_or_default())
        }
        Effect::Corrupt(ref it) => {
            format!("{message} reaches {role} with {} = {}", it.field, it.value)
        }
        Effect::Revoke { from } => format!("{role} is cut off from {message} at {}", brief(from)),
        Effect::ClockSkew { offset } => {
            format!("{message} reaches {role} stamped {}", signed(offset, "ahead", "behind"))
        }
        Effect::Stall { from, to } => {
            format!("{message} to {role} is held for {} from {}", brief(to - from), brief(from))
        }
    }
}
