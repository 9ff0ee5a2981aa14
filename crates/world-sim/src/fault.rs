//! Faults in delivery. A schedule is a list of them, each acting on what the earlier ones left.

use std::{str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use smallvec::SmallVec;

use crate::{
    event::{Event, EventIx, Field, Name},
    scenario::{Scenario, Truth},
    time::{NEVER, Nanos, Time},
};

/// How many times one message may reach one role.
pub const ARRIVALS_MAX: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Delay,
    Drop,
    Duplicate,
    Reorder,
    Corrupt,
    Revoke,
    ClockSkew,
    Stall,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fault {
    /// `None` stands for every role.
    pub role: Option<usize>,
    pub target: Target,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Event(EventIx),
    Source(Name),
    All,
    /// What a selector picked, in ascending order, beside the selector as written.
    Selected(Arc<(Vec<EventIx>, Value)>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Delay {
        by: Time,
    },
    Drop,
    /// Copy `i`, counted from 1, arrives `after + i * spacing` later than what it copies.
    Duplicate {
        count: usize,
        after: Time,
        spacing: Time,
    },
    /// Without `by`, the message lands `margin` behind the next one of its kind.
    Reorder {
        by: Option<Time>,
        margin: Time,
    },
    Corrupt(Arc<Corruption>),
    Revoke {
        from: Time,
    },
    ClockSkew {
        offset: Time,
    },
    /// What would arrive in `from..to` arrives at `to`.
    Stall {
        from: Time,
        to: Time,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Corruption {
    pub field: Field,
    pub value: Value,
    pub quality: serde_json::Number,
}

/// What became of one message on its way to one role.
#[derive(Clone, Debug, PartialEq)]
pub struct Fate {
    /// The original, then its copies, none of them earlier. Some may lie past the horizon.
    pub arrivals: SmallVec<Time, 2>,
    /// The event's time as the receiver reads it.
    pub stamp: Time,
    /// The content, if it was corrupted.
    pub altered: Option<Box<Event>>,
}

/// A schedule that describes no world.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Impossible {
    #[error("the schedule makes `{0}` arrive before it happens")]
    BeforeItHappens(Name),
    #[error("the schedule delivers `{0}` more than {ARRIVALS_MAX} times")]
    TooManyCopies(Name),
}

impl FaultKind {
    pub const ALL: [Self; 8] = [
        Self::Delay,
        Self::Drop,
        Self::Duplicate,
        Self::Reorder,
        Self::Corrupt,
        Self::Revoke,
        Self::ClockSkew,
        Self::Stall,
    ];
    pub const NAMES: [&str; 8] =
        ["delay", "drop", "duplicate", "reorder", "corrupt", "revoke", "clock_skew", "stall"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether one such fault, as a search makes it, touches many deliveries.
    pub fn is_wide(self) -> bool {
        matches!(self, Self::Revoke | Self::ClockSkew | Self::Stall)
    }
}

impl FromStr for FaultKind {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let unknown =
            || format!("unknown fault `{name}`; the faults are {}", Self::NAMES.join(", "));
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(unknown)
    }
}

impl Effect {
    pub fn kind(&self) -> FaultKind {
        match self {
            Self::Delay { .. } => FaultKind::Delay,
            Self::Drop => FaultKind::Drop,
            Self::Duplicate { .. } => FaultKind::Duplicate,
            Self::Reorder { .. } => FaultKind::Reorder,
            Self::Corrupt(_) => FaultKind::Corrupt,
            Self::Revoke { .. } => FaultKind::Revoke,
            Self::ClockSkew { .. } => FaultKind::ClockSkew,
            Self::Stall { .. } => FaultKind::Stall,
        }
    }
}

impl Target {
    pub fn contains(&self, truth: &Truth, event: EventIx) -> bool {
        match self {
            Self::Event(only) => *only == event,
            Self::Source(source) => truth[event].source == *source,
            Self::All => true,
            Self::Selected(selected) => selected.0.binary_search(&event).is_ok(),
        }
    }

    pub fn events<'a>(&'a self, truth: &'a Truth) -> impl Iterator<Item = EventIx> + 'a {
        let (range, list) = match self {
            Self::Event(event) => (*event..*event + 1, &[][..]),
            Self::Source(source) => (0..0, truth.from_source(source)),
            Self::All => (truth.indices(), &[][..]),
            Self::Selected(selected) => (0..0, &selected.0[..]),
        };
        range.chain(list.iter().copied())
    }
}

impl Fault {
    pub fn on(role: usize, event: EventIx, effect: Effect) -> Self {
        Self { role: Some(role), target: Target::Event(event), effect }
    }

    pub fn reaches(&self, role: usize) -> bool {
        self.role.is_none_or(|only| only == role)
    }

    /// The fault as a schedule file holds it.
    pub fn to_json(&self, scenario: &Scenario) -> Value {
        let mut target = match &self.target {
            Target::Event(event) => json!({"event_id": scenario.truth[*event].id}),
            Target::Source(source) => json!({"source_id": source}),
            Target::All => json!({}),
            Target::Selected(selected) => selected.1.clone(),
        };
        if let Some(role) = self.role {
            target["role"] = json!(scenario.roles[role].id);
        }
        let params = match self.effect {
            Effect::Delay { by } | Effect::Reorder { by: Some(by), .. } => {
                json!({"by_ns": Nanos(by)})
            }
            Effect::Reorder { by: None, margin } => json!({"margin_ns": Nanos(margin)}),
            Effect::Drop => json!({}),
            Effect::Duplicate { count, after, spacing } => {
                let mut params = json!({"count": count});
                for (key, time) in [("after_ns", after), ("spacing_ns", spacing)] {
                    if time != 0 {
                        params[key] = json!(Nanos(time));
                    }
                }
                params
            }
            Effect::Corrupt(ref it) => {
                json!({"field": it.field.to_string(), "quality": it.quality, "value": it.value})
            }
            Effect::Revoke { from } => json!({"from_ns": Nanos(from)}),
            Effect::ClockSkew { offset } => json!({"offset_ns": Nanos(offset)}),
            Effect::Stall { from, to } => json!({"from_ns": Nanos(from), "to_ns": Nanos(to)}),
        };
        json!({"op": self.effect.kind(), "params": params, "target": target})
    }
}

pub fn schedule_to_json(schedule: &[Fault], scenario: &Scenario) -> Value {
    schedule.iter().map(|fault| fault.to_json(scenario)).collect()
}

impl Corruption {
    pub fn new(field: Field, value: Value) -> Arc<Self> {
        Arc::new(Self { field, value, quality: 0.into() })
    }

    pub fn apply(&self, event: &mut Event) {
        event.set(&self.field, &self.value);
        event.quality = self.quality.as_f64();
    }
}

impl Fate {
    pub(crate) fn untouched(event: &Event, receipt: Time) -> Self {
        let arrivals = if receipt == NEVER { SmallVec::new() } else { SmallVec::inline([receipt]) };
        Self { arrivals, stamp: event.at, altered: None }
    }

    /// Plays a schedule on one delivery. `receipts` are the role's, with no fault.
    pub(crate) fn of(
        truth: &Truth,
        (role, receipts): (usize, &[Time]),
        event: EventIx,
        schedule: &[Fault],
    ) -> Result<Self, Impossible> {
        let original = &truth[event];
        let mut fate = Self::untouched(original, receipts[event as usize]);
        for fault in schedule {
            if fate.arrivals.is_empty()
                || !fault.reaches(role)
                || !fault.target.contains(truth, event)
            {
                continue;
            }
            match fault.effect {
                Effect::Delay { by } | Effect::Reorder { by: Some(by), .. } => fate.shift(by),
                Effect::Reorder { by: None, margin } => {
                    fate.shift(overtaking_delay(truth, receipts, event, margin).unwrap_or(0));
                }
                Effect::Drop => fate.arrivals.clear(),
                Effect::Duplicate { count, after, spacing } => {
                    if fate.arrivals.len() * (count + 1) > ARRIVALS_MAX {
                        return Err(Impossible::TooManyCopies(original.id.clone()));
                    }
                    for copied in fate.arrivals.clone() {
                        let lag = |copy| spacing.saturating_mul(copy).saturating_add(after);
                        fate.arrivals
                            .extend((1..=count as Time).map(|it| copied.saturating_add(lag(it))));
                    }
                }
                Effect::Corrupt(ref corruption) => {
                    corruption.apply(fate.altered.get_or_insert_with(|| original.clone().into()));
                    if corruption.field == Field::EventTime {
                        fate.stamp = corruption.value.as_i64().unwrap_or_default();
                    }
                }
                Effect::Revoke { from } => fate.arrivals.retain(|arrival| *arrival < from),
                Effect::ClockSkew { offset } => fate.stamp = fate.stamp.saturating_add(offset),
                Effect::Stall { from, to } => {
                    let held = fate.arrivals.iter_mut().filter(|it| (from..to).contains(it));
                    held.for_each(|arrival| *arrival = to);
                }
            }
        }
        if fate.arrivals.first().is_some_and(|&first| first < original.at) {
            return Err(Impossible::BeforeItHappens(original.id.clone()));
        }
        Ok(fate)
    }

    fn shift(&mut self, by: Time) {
        self.arrivals.iter_mut().for_each(|arrival| *arrival = arrival.saturating_add(by));
    }
}

/// The delay that puts an event `margin` behind the next of its kind that the role receives.
pub(crate) fn overtaking_delay(
    truth: &Truth,
    receipts: &[Time],
    event: EventIx,
    margin: Time,
) -> Option<Time> {
    let mut later = truth.later_of_kind(event).iter().map(|&next| receipts[next as usize]);
    let next = later.find(|&receipt| receipt != NEVER)?;
    Some((next - receipts[event as usize]).saturating_add(margin)).filter(|&delay| delay > 0)
}
