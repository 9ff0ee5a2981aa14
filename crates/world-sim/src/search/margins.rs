//! For each message and rule, the least delay that changes a decision.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::space::Space;
use crate::{
    engine::{Decision, Model, World},
    event::{EventIx, Name},
    fault::{Effect, Fault, FaultKind},
    time::{Nanos, TIME_MAX, Time},
    tolerance::Tolerance,
};

#[derive(Clone, Debug, Serialize)]
pub struct Margin {
    pub event_id: Name,
    pub role: Name,
    pub rule: Name,
    /// The decision changes at this delay, and not at one nanosecond less.
    pub threshold_ns: Nanos,
    pub entity: Option<Name>,
    /// When the decision is made if the message is on time.
    pub at_ns: Nanos,
    pub on_time_value: Name,
    pub value: Name,
    /// Whether the changed decision is wrong in a way that the rule calls harmful.
    pub harmful: bool,
}

#[derive(Clone, Copy)]
struct Flip {
    delay: Time,
    occasion: u32,
    on_time: Decision,
    late: Decision,
}

type Flips = FxHashMap<(usize, EventIx), Flip>;

/// Every flip threshold, smallest first.
pub fn margins(model: &Model) -> Vec<Margin> {
    let tolerance =
        Tolerance { kinds: [FaultKind::Delay].into(), max_faults: 1, ..Tolerance::default() };
    let (space, scenario) = (Space::new(model, &tolerance), &model.scenario);
    let occasions =
        (0..scenario.rules.len()).flat_map(|rule| model.occasions(rule).map(move |it| (rule, it)));
    let occasions: Vec<_> = occasions
        .filter(|&(rule, occasion)| space.slack(rule, occasion).is_none_or(|it| !it.is_settled(1)))
        .collect();
    // Neighbouring decisions share messages, and a flip found for one spares work on the next.
    let share = occasions.len().div_ceil(4 * rayon::current_num_threads()).max(16);
    let flips_of = |occasions: &[(usize, u32)]| {
        let (mut world, mut flips) = (World::new(model), Flips::default());
        occasions.iter().for_each(|&(rule, occasion)| {
            find_flips(&space, &mut world, rule, occasion, &mut flips)
        });
        flips
    };
    let mut flips: Vec<_> = occasions.par_chunks(share).flat_map_iter(flips_of).collect();
    flips.sort_unstable_by_key(|&((rule, event), flip)| (rule, event, flip.delay, flip.occasion));
    flips.dedup_by_key(|(key, _)| *key);
    flips.sort_by_key(|(_, flip)| flip.delay);
    let margin = |((rule, event), Flip { delay, on_time, late, .. }): ((usize, EventIx), Flip)| {
        let (entities, rule) = (&model.plans[rule].entities, &scenario.rules[rule]);
        Margin {
            event_id: scenario.truth[event].id.clone(),
            role: scenario.roles[rule.role].id.clone(),
            rule: rule.id.clone(),
            threshold_ns: Nanos(delay),
            entity: entities.name(on_time.entity).cloned(),
            at_ns: Nanos(on_time.at),
            on_time_value: rule.option_name(on_time.option).into(),
            value: rule.option_name(late.option).into(),
            harmful: late.option != late.truth_option && rule.is_harmful(late.option),
        }
    };
    flips.into_iter().map(margin).collect()
}

fn find_flips(space: &Space, world: &mut World, rule: usize, occasion: u32, flips: &mut Flips) {
    let focus = space.focus_on_decision(rule, occasion, None, 1);
    let mut decide = |schedule: &[Fault]| {
        world.play(schedule).expect("a delay makes nothing early");
        world.decisions(rule, occasion).first().copied()
    };
    let Some(on_time) = decide(&[]) else { return };
    for concern in &focus.concerns {
        let (event, receipt) =
            (concern.event, space.model.lanes[focus.role].receipt(concern.event));
        let known = flips.get(&(rule, event)).map_or(TIME_MAX, |flip| flip.delay - 1);
        let arrival = focus.cuts.arrival(
            concern.is_anchor,
            concern.is_ranked,
            receipt + 1,
            receipt.saturating_add(known),
        );
        let mut flipped = |by| {
            decide(&[Fault::on(focus.role, event, Effect::Delay { by })])
                .filter(|it| it.option != on_time.option)
        };
        let mut delays = arrival
            .constants()
            .map(|arrival| arrival - receipt)
            .take_while(|&delay| delay <= known);
        if let Some((delay, late)) = delays.find_map(|delay| Some((delay, flipped(delay)?))) {
            assert!(flipped(delay - 1).is_none(), "the classes of delay missed a boundary");
            flips.insert((rule, event), Flip { delay, occasion, on_time, late });
        }
    }
}
