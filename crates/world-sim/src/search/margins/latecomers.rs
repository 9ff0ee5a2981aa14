//! An old message that is late enough enters a window, or becomes the last to arrive.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{Exposed, Finder, Flip, Least, Sought, most_beside, sway::Sway};
use crate::{
    engine::{Measure, Probe},
    entities::{Entities, Entity},
    event::{EventIx, Field},
    time::{NEVER, Time},
};

/// Decisions in order of time, each with the earliest point of it or of any later one.
type Ahead<'a> = Vec<(&'a Exposed, Time)>;

impl Finder<'_> {
    pub(super) fn latecomers(&self, exposed: &mut [Exposed], least: &Least) -> Vec<Flip> {
        exposed.sort_by_key(|decision| decision.made.on_time.at);
        let mut by_entity: FxHashMap<Entity, Vec<&Exposed>> = FxHashMap::default();
        for decision in exposed.iter() {
            let own =
                Some(decision.made.on_time.entity).filter(|&entity| entity != Entities::SHARED);
            for entity in own.into_iter().chain([Entities::SHARED]) {
                by_entity.entry(entity).or_default().push(decision);
            }
        }
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        // Here no harm is done without a change.
        let is_open = |&&event: &&EventIx| {
            self.sought == Sought::Change
                || least.get(Sought::Change, event).is_some_and(|it| !it.harmful)
        };
        for &event in self.model.lanes[self.role].watched_between(0, NEVER).iter().filter(is_open) {
            if let Some(entity) = self.enters_for(event).filter(|it| by_entity.contains_key(it)) {
                alike
                    .entry((entity, Sway::of(self.model, self.rule, event)))
                    .or_default()
                    .push(event);
            }
        }
        let flips = alike.into_par_iter().flat_map(|((entity, sway), events)| {
            let ahead = self.open_to(&sway, &by_entity[&entity]);
            let enter = move |event| self.enter(event, &ahead, least.get(self.sought, event));
            events.into_par_iter().with_min_len(256).filter_map(enter)
        });
        flips.collect()
    }

    fn enters_for(&self, event: EventIx) -> Option<Entity> {
        let lane = &self.model.lanes[self.role];
        let can_enter = |probe: &Probe| {
            probe.rule == self.rule
                && (probe.window != NEVER
                    || matches!(probe.measure, Measure::Greatest { by: Field::ReceivedTime, .. }))
        };
        let mut readings = lane.readings.of(event).iter();
        readings.find(|it| can_enter(&lane.probes[it.probe as usize])).map(|it| it.entity)
    }

    fn open_to<'e>(&self, sway: &Sway, decisions: &[&'e Exposed]) -> Ahead<'e> {
        let (mut ahead, mut earliest) = (Ahead::new(), NEVER);
        for &decision in decisions.iter().rev() {
            let on_time = decision.made.on_time;
            if sway.leaves(self.model, on_time.entity, on_time.at) != on_time.option {
                earliest = decision.points.first().map_or(earliest, |&first| first.min(earliest));
                ahead.push((decision, earliest));
            }
        }
        ahead.reverse();
        ahead
    }

    /// `best` is the message's least flip so far.
    fn enter(&self, event: EventIx, ahead: &Ahead, mut best: Option<Flip>) -> Option<Flip> {
        let receipt = self.model.lanes[self.role].receipt(event);
        let past = ahead.partition_point(|(decision, _)| decision.made.on_time.at < receipt);
        for (Exposed { made, points }, earliest) in &ahead[past..] {
            let most = most_beside(best);
            if earliest.saturating_sub(receipt) > most {
                break;
            }
            if made.on_time.trigger != Some(event) {
                let flip = self.first_flip(*made, event, points, most);
                best = best.into_iter().chain(flip).min_by_key(Flip::rank);
            }
        }
        best
    }
}
