//! The threshold of a program with real timers, which is an interval and not an instant.

use serde::Serialize;

use super::{Player, Trials};
use crate::{
    engine::Subject,
    fault::{Effect, Fault},
    time::{Nanos, Time},
};

/// How many steps above the longest harmless delay one is sought that always fails.
const STEPS_UP: [Time; 7] = [1, 2, 3, 4, 6, 8, 16];

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Interval {
    /// No trial failed with this delay.
    pub never_ns: Nanos,
    /// Every trial failed with this one, if there is such a delay.
    pub always_ns: Option<Nanos>,
}

/// Brackets a failing delay between multiples of `step`, and moves it to where it fails reliably.
pub fn bracket(
    (player, subject): (&mut dyn Player, Subject),
    fault: &mut Fault,
    (failing, longest): (Time, Time),
    step: Time,
) -> Interval {
    let mut trials = |by: Time| -> Trials {
        player.trials(&[Fault { effect: Effect::Delay { by }, ..fault.clone() }], subject)
    };
    let (mut harmless, mut harmful) = (0, (failing - 1) / step + 1);
    while harmful - harmless > 1 {
        let middle = harmless.midpoint(harmful);
        *(if trials(middle * step).failed > 0 { &mut harmful } else { &mut harmless }) = middle;
    }
    let above = STEPS_UP.map(|steps| (harmless + steps).saturating_mul(step).min(longest));
    let always = above.into_iter().chain([failing]).find(|&by| trials(by).all_failed());
    // At the very edge, a replay could go either way.
    let clear = always.map(|by| by.saturating_add(step).min(longest));
    let by = clear.filter(|&by| trials(by).all_failed()).or(always).unwrap_or(failing);
    fault.effect = Effect::Delay { by };
    Interval { never_ns: Nanos(harmless * step), always_ns: always.map(Nanos) }
}
