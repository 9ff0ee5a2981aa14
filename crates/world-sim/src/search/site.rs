//! Where faults can strike a subject, and the schedules that a combination of such sites allows.

use std::{ops::ControlFlow, sync::Arc};

use smallvec::SmallVec;

use super::{
    classes::{Face, Puzzle, Tie, Unknown},
    focus::{Concern, Focus},
    space::Space,
};
use crate::{
    event::EventIx,
    fault::{Corruption, Effect, Fault, FaultKind, Target, overtaking_delay},
    scenario::Truth,
    time::{TIME_MAX, Time},
};

/// A clock's offset is compared for each pair of events, so its classes can outgrow any budget.
const SKEW_POINTS_MAX: usize = 1_000_000;

/// A fault without its amounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub kind: FaultKind,
    /// The event struck. For a whole source it is the source's first, and for a whole role zero.
    pub event: EventIx,
}

pub type Sites = SmallVec<Site, 3>;

/// Some sites, with all that remains to be chosen about their faults.
pub struct Combination<'a> {
    role: usize,
    pub puzzle: Puzzle<'a>,
    /// In the order of play: faults on one delivery, then stalls, then a revocation.
    drafts: SmallVec<(Target, Draft<'a>), 3>,
}

/// The numbers are positions among the unknowns.
enum Draft<'a> {
    Fixed(Effect),
    Delay { receipt: Time, arrival: usize },
    Duplicate { receipt: Time, original: Option<usize>, copy: usize, most: usize },
    Corrupt(&'a [Arc<Corruption>]),
    Skew { offset: usize },
    Stall { from: usize, to: usize },
    Revoke { from: usize },
}

impl Site {
    pub fn of(fault: &Fault, truth: &Truth) -> Self {
        Self { kind: fault.effect.kind(), event: fault.target.events(truth).next().unwrap_or(0) }
    }
}

impl Space<'_> {
    /// A required site comes first. The others are in the order of play.
    pub fn sites(&self, focus: &Focus) -> Vec<Site> {
        use FaultKind::{ClockSkew, Corrupt, Delay, Drop, Duplicate, Reorder, Revoke, Stall};
        let (truth, mut sites) = (&self.model.scenario.truth, Vec::new());
        for concern in &focus.concerns {
            let event = concern.event;
            let is_possible = |&kind: &FaultKind| match kind {
                Corrupt => self.forgeries(focus.role).distinct.contains_key(&event),
                Drop => !concern.needs_corruption(),
                Delay => self.max_delay() > 0,
                // A reordering is one of the delays.
                Reorder => !self.allows(Delay) && self.reordering(focus, event).is_some(),
                _ => true,
            };
            let kinds = [Corrupt, Drop, Delay, Reorder, Duplicate].into_iter();
            sites.extend(
                kinds
                    .filter(|&it| self.allows(it))
                    .filter(is_possible)
                    .map(|kind| Site { kind, event }),
            );
        }
        if self.allows_wide_faults() && !focus.concerns.is_empty() {
            let first_of_source = |it: &Concern| truth.from_source(&truth[it.event].source)[0];
            let sources: std::collections::BTreeSet<_> =
                focus.concerns.iter().map(first_of_source).collect();
            let kinds = [(ClockSkew, focus.reads_stamps), (Stall, self.max_delay() > 0)];
            for (kind, _) in
                kinds.into_iter().filter(|&(kind, matters)| matters && self.allows(kind))
            {
                sites.extend(sources.iter().map(|&event| Site { kind, event }));
            }
            sites.extend(self.allows(Revoke).then_some(Site { kind: Revoke, event: 0 }));
        }
        if let Some((kind, event)) = focus.required {
            match sites.iter().position(|site| *site == Site { kind, event }) {
                Some(position) => sites[..=position].rotate_right(1),
                None => sites.clear(),
            }
        }
        sites
    }

    fn reordering(&self, focus: &Focus, event: EventIx) -> Option<Time> {
        let receipts = &self.model.lanes[focus.role].received.receipts;
        overtaking_delay(&self.model.scenario.truth, receipts, event, 1)
            .filter(|&it| it <= self.max_delay())
    }

    /// `None` if its classes are too many even to list.
    pub fn combine<'a>(&'a self, focus: &'a Focus, sites: &[Site]) -> Option<Combination<'a>> {
        let (truth, lane) = (&self.model.scenario.truth, &self.model.lanes[focus.role]);
        let mut sites = Sites::from(sites);
        sites.sort_by_key(|site| order_of_play(site.kind));
        let (mut puzzle, mut drafts) = (Puzzle::default(), SmallVec::new());
        let mut moved = SmallVec::<(EventIx, usize), 3>::new();
        for Site { kind, event } in sites {
            let receipt = lane.receipt(event);
            let latest = receipt.saturating_add(self.max_delay().min(TIME_MAX));
            let mut arrival = |least, most| {
                let concern = focus.concern(event)?;
                Some(puzzle.add(
                    &focus.cuts,
                    focus.cuts.arrival(concern.is_anchor, concern.is_ranked, least, most),
                ))
            };
            let draft = match kind {
                FaultKind::Drop => Draft::Fixed(Effect::Drop),
                FaultKind::Corrupt => Draft::Corrupt(&self.forgeries(focus.role).distinct[&event]),
                FaultKind::Delay => {
                    let arrival = arrival(receipt + 1, latest)?;
                    moved.push((event, arrival));
                    Draft::Delay { receipt, arrival }
                }
                FaultKind::Reorder => {
                    let behind = receipt + self.reordering(focus, event)?;
                    moved.push((event, arrival(behind, behind)?));
                    Draft::Fixed(Effect::Reorder { by: None, margin: 1 })
                }
                FaultKind::Duplicate => {
                    let copy = arrival(receipt, latest)?;
                    let original = moved.iter().find(|it| it.0 == event).map(|it| it.1);
                    original.into_iter().for_each(|y| puzzle.require(Tie { x: copy, y, gap: 0 }));
                    Draft::Duplicate { receipt, original, copy, most: self.tolerance.max_copies }
                }
                FaultKind::ClockSkew => {
                    Draft::Skew { offset: puzzle.add(&focus.cuts, self.offset(focus, event)?) }
                }
                FaultKind::Stall => self.stall(focus, event, &mut puzzle),
                FaultKind::Revoke => Draft::Revoke {
                    from: puzzle.add(&focus.cuts, self.edge(focus, focus.concerns.iter())),
                },
            };
            let target = match kind {
                FaultKind::Revoke => Target::All,
                FaultKind::ClockSkew | FaultKind::Stall => {
                    Target::Source(truth[event].source.clone())
                }
                _ => Target::Event(event),
            };
            drafts.push((target, draft));
        }
        Some(Combination { role: focus.role, puzzle, drafts })
    }

    fn same_source<'a>(
        &'a self,
        focus: &'a Focus,
        event: EventIx,
    ) -> impl Iterator<Item = &'a Concern> + Clone {
        let truth = &self.model.scenario.truth;
        focus.concerns.iter().filter(move |it| truth[it.event].source == truth[event].source)
    }

    fn edge<'a>(
        &self,
        focus: &Focus,
        caught: impl Iterator<Item = &'a Concern>,
    ) -> Unknown<'static> {
        let mut points: Vec<_> =
            caught.map(|it| self.model.lanes[focus.role].receipt(it.event) + 1).collect();
        points.sort_unstable();
        points.dedup();
        Unknown::new(0, TIME_MAX, points.into(), [(Face::Edge, 0)].into_iter().collect())
    }

    fn stall<'a>(&self, focus: &'a Focus, event: EventIx, puzzle: &mut Puzzle<'a>) -> Draft<'a> {
        let held = self.same_source(focus, event);
        let (is_anchor, is_ranked) =
            (held.clone().any(|it| it.is_anchor), held.clone().any(|it| it.is_ranked));
        let from = puzzle.add(&focus.cuts, self.edge(focus, held));
        let to = puzzle.add(&focus.cuts, focus.cuts.arrival(is_anchor, is_ranked, 1, TIME_MAX));
        puzzle.require(Tie { x: to, y: from, gap: 1 });
        if let Some(longest) = self.tolerance.max_delay {
            puzzle.require(Tie { x: from, y: to, gap: -longest });
        }
        Draft::Stall { from, to }
    }

    fn offset(&self, focus: &Focus, event: EventIx) -> Option<Unknown<'static>> {
        let truth = &self.model.scenario.truth;
        let mut stamps: Vec<_> =
            self.same_source(focus, event).map(|it| truth[it.event].at).collect();
        stamps.dedup();
        let (cuts, most) = (focus.cuts.points(&[Face::Stamp]), self.tolerance.max_skew);
        if stamps.len() * cuts.len().max(1) > SKEW_POINTS_MAX {
            return None;
        }
        let mut points: Vec<_> = stamps
            .iter()
            .flat_map(|&at| cuts.iter().map(move |cut| cut.saturating_sub(at)))
            .collect();
        points.sort_unstable();
        points.dedup();
        Some(Unknown::new(
            -most,
            most,
            points.into(),
            stamps.into_iter().map(|at| (Face::Stamp, at)).collect(),
        ))
    }
}

fn order_of_play(kind: FaultKind) -> u8 {
    match kind {
        FaultKind::Duplicate => 1,
        FaultKind::Stall => 2,
        FaultKind::Revoke => 3,
        _ => 0,
    }
}

impl Focus {
    /// Whether a site adds anything to the earlier ones of [`Space::sites`] that were chosen.
    pub fn admits(&self, chosen: &[Site], site: Site) -> bool {
        let has = |kind| chosen.contains(&Site { kind, event: site.event });
        let on_same_delivery = |it: &Site| it.event == site.event && !it.kind.is_wide();
        match site.kind {
            kind if kind.is_wide() => true,
            FaultKind::Drop => !chosen.iter().any(on_same_delivery),
            _ if has(FaultKind::Drop) => false,
            FaultKind::Corrupt => true,
            _ => {
                has(FaultKind::Corrupt)
                    || self.concern(site.event).is_some_and(|it| !it.needs_corruption())
            }
        }
    }
}

impl Combination<'_> {
    /// In how many ways the copies and the corrupt values can be chosen.
    pub fn variants(&self) -> u64 {
        self.drafts.iter().fold(1, |product, (_, draft)| product.saturating_mul(draft.choices()))
    }

    /// How many schedules [`Self::for_each`] visits, or any number above `most` if it is more.
    pub fn size(&self, most: u64) -> u64 {
        self.puzzle.size(most).saturating_mul(self.variants())
    }

    pub fn for_each(&self, mut visit: impl FnMut(&[Fault])) {
        let _ = self.puzzle.solve(&mut |times| {
            (0..self.variants()).for_each(|variant| visit(&self.schedule(times, variant)));
            ControlFlow::Continue(())
        });
    }

    pub fn schedule(&self, times: &[Time], mut variant: u64) -> SmallVec<Fault, 3> {
        let fault = |(target, draft): &(Target, Draft)| {
            let choice = (variant % draft.choices()) as usize;
            variant /= draft.choices();
            let effect = match *draft {
                Draft::Fixed(ref effect) => effect.clone(),
                Draft::Delay { receipt, arrival } => Effect::Delay { by: times[arrival] - receipt },
                Draft::Duplicate { receipt, original, copy, .. } => {
                    let after = times[copy] - original.map_or(receipt, |it| times[it]);
                    Effect::Duplicate { count: choice + 1, after, spacing: 0 }
                }
                Draft::Corrupt(corruptions) => Effect::Corrupt(corruptions[choice].clone()),
                Draft::Skew { offset } => Effect::ClockSkew { offset: times[offset] },
                Draft::Stall { from, to } => Effect::Stall { from: times[from], to: times[to] },
                Draft::Revoke { from } => Effect::Revoke { from: times[from] },
            };
            Fault { role: Some(self.role), target: target.clone(), effect }
        };
        self.drafts.iter().map(fault).collect()
    }
}

impl Draft<'_> {
    fn choices(&self) -> u64 {
        match self {
            Self::Duplicate { most, .. } => *most as u64,
            Self::Corrupt(corruptions) => corruptions.len() as u64,
            _ => 1,
        }
    }
}
