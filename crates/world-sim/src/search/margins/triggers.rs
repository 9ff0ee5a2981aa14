//! A late trigger takes its decision along, to an instant at which it may come out otherwise.

use std::{collections::BTreeMap, ops::Range};

use rayon::prelude::*;

use super::{Finder, Flip, Least, Made, Sought, delays_up_to, most_beside, sway::Sway};
use crate::{
    engine::Decision,
    search::{classes::Face, space::Space},
    time::Time,
};

/// So much work is not worth dividing, or putting off.
const FEW: usize = 64;

/// Neighbouring points, and what is certain at all of them.
type Stretch = (Range<usize>, Certain);

#[derive(Clone, Copy, PartialEq)]
enum Certain {
    Nothing,
    Option(usize),
    NoHarm,
}

impl Finder<'_> {
    pub(super) fn late_triggers(&self, made: &[Made], least: &Least) -> Vec<Flip> {
        let mut fired = Vec::from_iter(made.iter().filter(|it| it.on_time.trigger.is_some()));
        fired.par_sort_unstable_by_key(|it| (it.on_time.entity, it.on_time.at));
        let by_entity = fired.par_chunk_by(|a, b| a.on_time.entity == b.on_time.entity);
        let flips = by_entity.flat_map_iter(|fired| match self.sought {
            Sought::Change => self.of_one_entity(fired, least),
            Sought::Harm => self.survey(fired, least),
        });
        flips.collect()
    }

    /// Each looks ahead by itself, until that has cost as much as one survey for them all.
    fn of_one_entity(&self, mut fired: &[&Made], least: &Least) -> Vec<Flip> {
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
        flips.extend(self.survey(fired, least));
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
    fn survey(&self, fired: &[&Made], least: &Least) -> Vec<Flip> {
        let Some(&&earliest) = fired.first() else { return Vec::new() };
        let points = self.points(earliest, self.model.scenario.horizon.saturating_add(1));
        let lane = &self.model.lanes[self.role];
        let after = earliest.on_time.at - lane.receipt(earliest.occasion);
        let (mut alike, mut flips) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for &&made in fired {
            alike.entry(Sway::of(self.model, self.rule, made.occasion)).or_default().push(made);
        }
        for (sway, fired) in alike {
            let certain = |arrival: Time| {
                self.certain(
                    &sway,
                    Decision { at: arrival.saturating_add(after), ..earliest.on_time },
                )
            };
            let stretches = stretches(&points, certain);
            flips.par_extend(fired.into_par_iter().with_min_len(FEW).filter_map(|made| {
                let receipt = lane.receipt(made.occasion);
                let past = stretches.partition_point(|(span, _)| points[span.end - 1] <= receipt);
                let most = most_beside(least.get(self.sought, made.occasion));
                let near = stretches[past..]
                    .iter()
                    .take_while(|(span, _)| points[span.start] - receipt <= most);
                let mut open = near.filter(|(_, certain)| match *certain {
                    Certain::Option(option) => Some(option) != made.on_time.option,
                    other => other == Certain::Nothing,
                });
                open.find_map(|(span, _)| {
                    self.first_flip(made, made.occasion, &points[span.clone()], most)
                })
            }));
        }
        flips
    }

    /// Of a decision that a late trigger has moved to another instant.
    fn certain(&self, sway: &Sway, moved: Decision) -> Certain {
        let (model, Decision { entity, at, .. }) = (self.model, moved);
        if at > model.scenario.horizon {
            return Certain::Nothing;
        }
        let option = sway.leaves(model, entity, at);
        if self.sought == Sought::Change {
            return option.map_or(Certain::Nothing, Certain::Option);
        }
        let truth_option = Some(model.decide(model.omniscient(self.role), self.rule, entity, at));
        let mut possible =
            option.map_or(0..model.scenario.rules[self.rule].options.len(), |it| it..it + 1);
        match possible.any(|it| self.harms(Decision { option: Some(it), truth_option, ..moved })) {
            true => Certain::Nothing,
            false => Certain::NoHarm,
        }
    }

    /// The arrivals at which a trigger's decision can change, if it is up to `reach` late.
    fn points(&self, made: Made, reach: Time) -> Vec<Time> {
        let tolerance = delays_up_to(reach);
        let space = Space::new(self.model, &tolerance);
        let space = if self.sought == Sought::Change { space.blind_to_truth() } else { space };
        let focus = space.focus_on_decision(self.rule, made.occasion, None, 1);
        focus.cuts.points(&[Face::Arrival, Face::Anchor, Face::Ranked])
    }
}

fn stretches(points: &[Time], certain_at: impl Fn(Time) -> Certain + Sync) -> Vec<Stretch> {
    let all: Vec<_> = points.par_iter().with_min_len(FEW).map(|&point| certain_at(point)).collect();
    let mut end = 0;
    let stretch = |same: &[Certain]| {
        end += same.len();
        (end - same.len()..end, same[0])
    };
    all.chunk_by(PartialEq::eq).map(stretch).collect()
}
