//! A late trigger takes its decision along, to an instant at which it may come out otherwise.

use std::{collections::BTreeMap, ops::Range};

use rayon::prelude::*;

use super::{Finder, Flip, Made, delays_up_to, sway::Sway};
use crate::{
    entities::Entity,
    search::{classes::Face, space::Space},
    time::{TIME_MAX, Time},
};

/// So much work is not worth dividing, or putting off.
const FEW: usize = 64;

/// Neighbouring points, and the option at all of them if that is certain.
type Stretch = (Range<usize>, Option<usize>);

impl Finder<'_> {
    pub(super) fn late_triggers(&self, made: &[Made]) -> Vec<Flip> {
        let mut fired = Vec::from_iter(made.iter().filter(|it| it.on_time.trigger.is_some()));
        fired.par_sort_unstable_by_key(|it| (it.on_time.entity, it.on_time.at));
        let by_entity = fired.par_chunk_by(|a, b| a.on_time.entity == b.on_time.entity);
        by_entity.flat_map_iter(|fired| self.of_one_entity(fired)).collect()
    }

    /// Each looks ahead by itself, until that has cost as much as one survey for them all.
    fn of_one_entity(&self, mut fired: &[&Made]) -> Vec<Flip> {
        let (lane, entity) = (&self.model.lanes[self.role], fired[0].on_time.entity);
        let probes = self.model.plans[self.rule].probes.iter().map(|&probe| &lane.probes[probe]);
        let series = probes.flat_map(|probe| probe.series_for(entity));
        let mut credit: usize = series.map(|it| lane.received.series[it].entries.len()).sum();
        let mut flips = Vec::new();
        while credit > FEW
            && let Some(&&first) = fired.split_off_first()
        {
            flips.extend(self.look_ahead(first, &mut credit));
        }
        flips.extend(self.survey(fired, entity));
        flips
    }

    /// Ever further, since most triggers meet a change soon.
    fn look_ahead(&self, made: Made, credit: &mut usize) -> Option<Flip> {
        let receipt = self.model.lanes[self.role].receipt(made.occasion);
        let mut tried = receipt;
        [12, 10, 8, 6, 4, 2, 0].into_iter().find_map(|shift: u32| {
            let reach = (self.model.scenario.horizon >> shift).saturating_add(1);
            let points = self.points(made, reach);
            *credit = credit.saturating_sub(points.len());
            let new = &points[points.partition_point(|&point| point <= tried)..];
            tried = receipt.saturating_add(reach);
            self.first_flip(made, made.occasion, new, reach)
        })
    }

    /// The earliest trigger passes every point that a later one does.
    fn survey(&self, fired: &[&Made], entity: Entity) -> Vec<Flip> {
        let Some(&&earliest) = fired.first() else { return Vec::new() };
        let points = self.points(earliest, self.model.scenario.horizon.saturating_add(1));
        let lane = &self.model.lanes[self.role];
        let after = earliest.on_time.at - lane.receipt(earliest.occasion);
        let (mut alike, mut flips) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for &&made in fired {
            alike.entry(Sway::of(self.model, self.rule, made.occasion)).or_default().push(made);
        }
        for (sway, fired) in alike {
            let stretches = stretches(&points, |arrival| {
                let at = arrival.saturating_add(after);
                sway.leaves(self.model, entity, at).filter(|_| at <= self.model.scenario.horizon)
            });
            flips.par_extend(fired.into_par_iter().with_min_len(FEW).filter_map(|made| {
                let receipt = lane.receipt(made.occasion);
                let past = stretches.partition_point(|(span, _)| points[span.end - 1] <= receipt);
                let mut open = stretches[past..].iter().filter(|it| it.1 != made.on_time.option);
                open.find_map(|(span, _)| {
                    self.first_flip(made, made.occasion, &points[span.clone()], TIME_MAX)
                })
            }));
        }
        flips
    }

    /// The arrivals at which a trigger's decision can change, if it is up to `reach` late.
    fn points(&self, made: Made, reach: Time) -> Vec<Time> {
        let tolerance = delays_up_to(reach);
        let space = Space::new(self.model, &tolerance).blind_to_truth();
        let focus = space.focus_on_decision(self.rule, made.occasion, None, 1);
        focus.cuts.points(&[Face::Arrival, Face::Anchor, Face::Ranked])
    }
}

fn stretches(points: &[Time], option_at: impl Fn(Time) -> Option<usize> + Sync) -> Vec<Stretch> {
    let options: Vec<_> =
        points.par_iter().with_min_len(FEW).map(|&point| option_at(point)).collect();
    let mut end = 0;
    let stretch = |same: &[Option<usize>]| {
        end += same.len();
        (end - same.len()..end, same[0])
    };
    options.chunk_by(PartialEq::eq).map(stretch).collect()
}
