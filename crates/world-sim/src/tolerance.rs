//! The faults that a system must survive: the space that a search covers and a proof is about.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use crate::{
    event::Field,
    fault::FaultKind,
    time::{self, SECOND, Time},
};

pub const FAULTS_AT_ONCE_MAX: usize = 8;
pub const COPIES_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Tolerance {
    pub kinds: BTreeSet<FaultKind>,
    pub max_faults: usize,
    /// Bounds a delay, a reordering, a stall and the lateness of a copy.
    pub max_delay: Option<Time>,
    pub max_copies: usize,
    pub max_skew: Time,
    /// The values that each payload field may be corrupted to. Empty means the usual ones.
    pub corrupt_values: Vec<(Field, Vec<Value>)>,
}

impl Default for Tolerance {
    fn default() -> Self {
        use FaultKind::{Delay, Drop, Duplicate, Reorder};
        Self {
            kinds: [Delay, Drop, Duplicate, Reorder].into(),
            max_faults: 2,
            max_delay: None,
            max_copies: 1,
            max_skew: 60 * SECOND,
            corrupt_values: Vec::new(),
        }
    }
}

impl Tolerance {
    pub fn allows(&self, kind: FaultKind) -> bool {
        self.kinds.contains(&kind)
    }

    /// Each way in which this allows less than `least` does, in words.
    pub fn shortfalls(&self, least: &Self) -> Vec<String> {
        use FaultKind::{ClockSkew, Corrupt, Duplicate};
        let lacking = least.kinds.difference(&self.kinds);
        let mut all: Vec<_> =
            lacking.map(|kind| format!("`kinds` lacks {}", kind.name())).collect();
        let mut compare = |key: &str, is_less: bool, [own, wanted]: [String; 2]| {
            all.extend(is_less.then(|| format!("`{key}` is {own}, below {wanted}")));
        };
        let (faults, copies) =
            ([self.max_faults, least.max_faults], [self.max_copies, least.max_copies]);
        let (delays, skews) = ([self.max_delay, least.max_delay], [self.max_skew, least.max_skew]);
        let shared = |kind| self.allows(kind) && least.allows(kind);
        compare("max_faults", faults[0] < faults[1], faults.map(|it| it.to_string()));
        compare(
            "max_delay",
            delays[0].is_some_and(|own| delays[1].is_none_or(|wanted| own < wanted)),
            delays.map(|delay| delay.map_or("any length".into(), time::exact)),
        );
        let fewer_copies = shared(Duplicate) && copies[0] < copies[1];
        compare("max_copies", fewer_copies, copies.map(|it| it.to_string()));
        compare("max_skew", shared(ClockSkew) && skews[0] < skews[1], skews.map(time::exact));
        let is_tried = |(field, values): &(Field, Vec<Value>)| {
            let own = self.corrupt_values.iter().find(|(other, _)| other == field);
            own.is_some_and(|(_, own)| values.iter().all(|value| own.contains(value)))
        };
        let tries_all = match least.corrupt_values.is_empty() {
            true => self.corrupt_values.is_empty(),
            false => least.corrupt_values.iter().all(is_tried),
        };
        all.extend(
            (shared(Corrupt) && !tries_all).then(|| "`corrupt_values` leaves some out".into()),
        );
        all
    }

    /// What one fault of this kind may do, in words.
    pub fn domain(&self, kind: FaultKind) -> String {
        let length = match self.max_delay {
            Some(delay) => format!("up to {}", time::exact(delay)),
            None => "any length of time".into(),
        };
        match kind {
            FaultKind::Delay => {
                format!("one delivery to one role is late by {length}")
            }
            FaultKind::Drop => "one delivery to one role is lost".into(),
            FaultKind::Duplicate => {
                let copies = match self.max_copies {
                    1 => "1 copy".into(),
                    copies => format!("1 to {copies} copies, together"),
                };
                format!("one delivery to one role gains {copies}, late by {length}")
            }
            FaultKind::Reorder => format!(
                "one delivery to one role lands just behind the next of its kind, late by {length}"
            ),
            FaultKind::Corrupt if self.corrupt_values.is_empty() => {
                "one payload field of one delivery becomes zero, negated, ten times larger, empty, \
                 \"CORRUPT\", or a value at or beside one that a rule or invariant compares it with"
                    .into()
            }
            FaultKind::Corrupt => {
                let choices = self.corrupt_values.iter().map(|(field, values)| {
                    format!("{field} becomes one of {}", Value::from(values.clone()))
                });
                format!("in one delivery, {}", choices.collect::<Vec<_>>().join(", or "))
            }
            FaultKind::Revoke => "one role hears nothing from some instant on".into(),
            FaultKind::ClockSkew => {
                format!("one source's timestamps are off by up to {}", time::exact(self.max_skew))
            }
            FaultKind::Stall => {
                format!("the link from one source to one role is held for {length}")
            }
        }
    }

    /// How several faults may be combined, in words.
    pub fn combination(&self) -> String {
        let last =
            [FaultKind::Stall, FaultKind::Revoke].into_iter().filter(|&kind| self.allows(kind));
        let order: String = last.map(|kind| format!(", then {}", kind.name())).collect();
        let order = if order.is_empty() {
            order
        } else {
            format!("; they act on single deliveries first{order}")
        };
        format!("no two of one kind strike the same place, and no message is early{order}")
    }

    /// The `faults:` block that declares this tolerance.
    pub fn to_yaml(&self) -> String {
        let kinds: Vec<_> = self.kinds.iter().map(|kind| kind.name()).collect();
        let mut lines = vec![
            format!("kinds: [{}]", kinds.join(", ")),
            format!("max_faults: {}", self.max_faults),
        ];
        lines.extend(self.max_delay.map(|delay| format!("max_delay: {}", time::exact(delay))));
        if self.allows(FaultKind::Duplicate) && self.max_copies > 1 {
            lines.push(format!("max_copies: {}", self.max_copies));
        }
        if self.allows(FaultKind::ClockSkew) {
            lines.push(format!("max_skew: {}", time::exact(self.max_skew)));
        }
        if self.allows(FaultKind::Corrupt) && !self.corrupt_values.is_empty() {
            let values = self.corrupt_values.iter().map(|(it, to)| (it.to_string(), to.clone()));
            lines.push(format!("corrupt_values: {}", Value::from_iter(values)));
        }
        format!("faults:\n  {}\n", lines.join("\n  "))
    }
}
