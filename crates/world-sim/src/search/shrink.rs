//! Makes a failing schedule as small as it can be while the same subject still fails.

use std::sync::Arc;

use super::{Player, space::Space};
use crate::{
    engine::Subject,
    event::EventIx,
    fault::{Effect, Fault, Target},
    reduce::reduce,
    time::{TIME_MAX, Time},
};

/// A broad fault is rewritten as one for each event only if that makes no more than this many.
const NARROWED_MAX: usize = 8;
const NARROWING_WORK_MAX: usize = 20_000_000;

pub struct Shrinker<'a> {
    pub space: &'a Space<'a>,
    pub player: &'a mut dyn Player,
    pub subject: Subject,
}

impl Shrinker<'_> {
    /// No fault of the result can be removed, and no amount lessened by one.
    pub fn shrink(&mut self, mut schedule: Vec<Fault>) -> Vec<Fault> {
        // Two amounts that limit each other can creep down together a step at a time.
        const ROUNDS_MAX: usize = 8;
        for _ in 0..ROUNDS_MAX {
            schedule = self.without_needless(schedule);
            let before = schedule.clone();
            for position in (0..schedule.len()).rev() {
                self.narrow(&mut schedule, position);
            }
            let is_bracketed = self.space.resolution(self.subject).is_some()
                && matches!(schedule[..], [Fault { effect: Effect::Delay { .. }, .. }]);
            for position in (0..schedule.len()).filter(|_| !is_bracketed) {
                self.lessen(&mut schedule, position);
            }
            if schedule == before {
                return schedule;
            }
        }
        self.without_needless(schedule)
    }

    fn without_needless(&mut self, schedule: Vec<Fault>) -> Vec<Fault> {
        reduce(schedule, usize::MAX, |rest| self.player.breaks(rest, self.subject))
    }

    /// Keeps a change to one fault if the subject still fails, in every trial.
    fn attempt(
        &mut self,
        schedule: &mut [Fault],
        position: usize,
        change: impl FnOnce(&mut Fault),
    ) -> bool {
        let kept = schedule[position].clone();
        change(&mut schedule[position]);
        let still_breaks = self.player.trials(schedule, self.subject).all_failed();
        if !still_breaks {
            schedule[position] = kept;
        }
        still_breaks
    }

    /// Confines a fault to the subject's role, and to the events that matter.
    fn narrow(&mut self, schedule: &mut Vec<Fault>, position: usize) {
        let (model, fault) = (self.space.model, schedule[position].clone());
        if fault.role.is_none() {
            let role = model.role_of(self.subject);
            self.attempt(schedule, position, |fault| fault.role = Some(role));
        }
        if fault.effect.kind().is_wide() || matches!(fault.target, Target::Event(_)) {
            return;
        }
        let mut trial = schedule.clone();
        let events = reduce(
            fault.target.events(&model.scenario.truth).collect(),
            NARROWING_WORK_MAX,
            |events| {
                trial[position].target =
                    Target::Selected(Arc::new((events.into(), serde_json::Value::Null)));
                self.player.breaks(&trial, self.subject)
            },
        );
        if events.len() <= NARROWED_MAX {
            let fault = schedule[position].clone();
            let single = |event| Fault { target: Target::Event(event), ..fault.clone() };
            schedule.splice(position..=position, events.into_iter().map(single));
        }
    }

    fn lessen(&mut self, schedule: &mut [Fault], position: usize) {
        if let Fault { role: Some(role), target: Target::Event(event), effect } =
            &schedule[position]
            && let Effect::Delay { by } | Effect::Reorder { by: Some(by), .. } = *effect
        {
            // Failure need not grow with delay, so bisection alone could stop in a later stretch.
            let mut earlier = self
                .boundaries(*role, *event, schedule.len() == 1)
                .into_iter()
                .take_while(|&delay| delay < by);
            earlier.any(|delay| {
                self.attempt(schedule, position, |fault| set_amount(&mut fault.effect, 0, delay))
            });
        }
        let resolution = self.space.resolution(self.subject).unwrap_or(1);
        for dial in 0..3 {
            let Some((mut failing, mut harmless)) = amount(&schedule[position].effect, dial) else {
                break;
            };
            let is_count =
                dial == 0 && matches!(schedule[position].effect, Effect::Duplicate { .. });
            let step = if is_count { 1 } else { resolution.min((harmless - failing).abs()) };
            let mut attempt = |value| {
                self.attempt(schedule, position, |it| set_amount(&mut it.effect, dial, value))
            };
            if failing == harmless
                || !attempt(failing + step * (harmless - failing).signum())
                || attempt(harmless)
            {
                continue;
            }
            failing += step * (harmless - failing).signum();
            while failing.abs_diff(harmless) > step as u64 {
                let middle = failing.midpoint(harmless);
                *(if attempt(middle) { &mut failing } else { &mut harmless }) = middle;
            }
        }
    }

    /// If a longer delay than this failing one is harmless again: the last that fails.
    pub fn last_failing(&mut self, role: usize, event: EventIx, mut failing: Time) -> Option<Time> {
        let later = self.boundaries(role, event, true).into_iter().filter(move |&it| it > failing);
        let mut fails =
            |by| self.player.breaks(&[Fault::on(role, event, Effect::Delay { by })], self.subject);
        let mut harmless = later.into_iter().find(|&by| !fails(by))?;
        // A real program may change between the boundaries too.
        if self.space.program.is_some() && !fails(harmless - 1) {
            while harmless - failing > 1 {
                let middle = failing.midpoint(harmless);
                *(if fails(middle) { &mut failing } else { &mut harmless }) = middle;
            }
        }
        Some(harmless - 1)
    }

    /// The delays of one delivery at which the subject can change, ascending. `is_alone` if there is no other fault.
    pub fn boundaries(&self, role: usize, event: EventIx, is_alone: bool) -> Vec<Time> {
        let slack = self.space.slack(self.subject).filter(|it| is_alone && it.is_settled(1));
        let focus = match slack.and_then(|it| it.trigger) {
            Some(trigger) => self.space.focus_on_trigger(self.subject.owner(), trigger),
            None => self.space.focus(self.subject, self.space.tolerance.max_faults),
        };
        let (Some(concern), Some(receipt)) =
            (focus.concern(event), self.space.model.receipt(role, event))
        else {
            return Vec::new();
        };
        let arrival = focus.cuts.arrival(
            concern.is_anchor,
            concern.is_ranked,
            receipt + 1,
            receipt.saturating_add(TIME_MAX),
        );
        arrival.constants().map(|arrival| arrival - receipt).collect()
    }
}

/// One of an effect's amounts, beside the value at which it does least.
fn amount(effect: &Effect, dial: usize) -> Option<(Time, Time)> {
    match (effect, dial) {
        (
            &Effect::Delay { by }
            | &Effect::Reorder { by: Some(by), .. }
            | &Effect::ClockSkew { offset: by },
            0,
        ) => Some((by, 0)),
        (&Effect::Duplicate { count, .. }, 0) => Some((count as Time, 1)),
        (&Effect::Duplicate { spacing: lag, .. }, 1)
        | (&Effect::Duplicate { after: lag, .. }, 2) => Some((lag, 0)),
        (&Effect::Revoke { from }, 0) => Some((from, TIME_MAX)),
        (&Effect::Stall { from, to }, 0) => Some((to, from)),
        (&Effect::Stall { from, to }, 1) => Some((from, to)),
        _ => None,
    }
}

fn set_amount(effect: &mut Effect, dial: usize, value: Time) {
    match (effect, dial) {
        (Effect::Duplicate { count, .. }, 0) => *count = value as usize,
        (
            Effect::Delay { by: amount }
            | Effect::Reorder { by: Some(amount), .. }
            | Effect::ClockSkew { offset: amount }
            | Effect::Revoke { from: amount }
            | Effect::Stall { to: amount, .. },
            0,
        )
        | (Effect::Duplicate { spacing: amount, .. } | Effect::Stall { from: amount, .. }, 1)
        | (Effect::Duplicate { after: amount, .. }, 2) => *amount = value,
        _ => {}
    }
}
