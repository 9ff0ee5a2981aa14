//! The strategies that try a sample of the worlds. They find causes, and prove nothing.

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::{
    Player, Progress, Search, Strategy,
    causes::{Failure, Tally},
    classes::Unknown,
    focus::Focus,
    shard::Shard,
    site::{Site, Sites},
    space::Space,
};
use crate::{fault::Fault, reduce::reduce, time::Time};

/// The subjects that are sampled from may hold this many sites between them.
const SITES_MAX: usize = 4_000_000;
/// After this many draws in a row give nothing new, there is taken to be nothing new.
const MISSES_MAX: usize = 10_000;
const ROUND_WORLDS: usize = 8192;

/// Draws schedules that are possible, within the tolerance, and new.
struct Sampler<'a> {
    space: &'a Space<'a>,
    strategy: Strategy,
    foci: Vec<(Focus, Vec<Site>)>,
    random: ChaCha8Rng,
    seen: FxHashSet<Vec<Fault>>,
}

impl Search<'_> {
    pub(super) fn sample(&self, space: &Space, shard: Shard, tally: &mut Tally) {
        let mut sampler = Sampler::new(space, self.options.strategy, self.options.seed);
        // Every shard draws the same sequence, and tries its own share.
        let draws = std::iter::from_fn(|| (0..MISSES_MAX).find_map(|_| sampler.draw()));
        let budget = self.budget();
        let mut own =
            (1..budget).zip(draws).filter(|(turn, _)| shard.owns(*turn)).map(|(_, it)| it).fuse();
        (self.progress)(Progress::Planned(budget / shard.count()));
        loop {
            let round: Vec<_> = own.by_ref().take(ROUND_WORLDS).collect();
            if round.is_empty() {
                return;
            }
            let attempt = |player: &mut Box<dyn Player + '_>, it: &Vec<Fault>| {
                self.failures(&mut **player, it, tally)
            };
            let failures: Vec<_> = round
                .par_iter()
                .map_init(|| self.system.player(), attempt)
                .flatten_iter()
                .collect();
            failures.into_iter().for_each(|failure| tally.add(self.model, failure));
            tally.worlds += round.len() as u64;
        }
    }

    fn failures(&self, player: &mut dyn Player, schedule: &[Fault], known: &Tally) -> Vec<Failure> {
        let mut broken = player.broken(schedule);
        broken.retain(|&subject| !known.is_broken_on_time(subject));
        (self.progress)(Progress::Tried(1));
        let minimal = |subject| {
            let still_breaks = |rest: &[Fault]| !rest.is_empty() && player.breaks(rest, subject);
            Failure { subject, schedule: reduce(schedule.into(), usize::MAX, still_breaks) }
        };
        broken.into_iter().map(minimal).collect()
    }
}

impl<'a> Sampler<'a> {
    fn new(space: &'a Space<'a>, strategy: Strategy, seed: u64) -> Self {
        let (foci, seen) = Default::default();
        let mut sampler =
            Self { space, strategy, foci, random: ChaCha8Rng::seed_from_u64(seed), seen };
        let mut subjects = if strategy == Strategy::Random { Vec::new() } else { space.subjects() };
        let mut roles = (0..space.model.lanes.len()).filter(|_| strategy == Strategy::Random);
        let mut room = SITES_MAX;
        while room > 0 && space.tolerance.max_faults > 0 {
            let focus = match roles.next() {
                Some(role) => space.unfocused(role),
                None if subjects.is_empty() => break,
                None => space.focus(
                    subjects.swap_remove(sampler.index(subjects.len())),
                    space.tolerance.max_faults,
                ),
            };
            let sites = space.sites(&focus);
            // An empty focus takes as much memory as some dozens of sites.
            room = room.saturating_sub(if strategy == Strategy::Random {
                0
            } else {
                sites.len() + 64
            });
            sampler.foci.extend((!sites.is_empty()).then_some((focus, sites)));
        }
        sampler
    }

    fn draw(&mut self) -> Option<Vec<Fault>> {
        let (space, random) = (self.space, &mut self.random);
        let (focus, sites) = self.foci.get(below(random, self.foci.len().max(1) as u64) as usize)?;
        let faults = 1 + below(random, space.tolerance.max_faults as u64);
        let mut positions: Vec<_> =
            (0..faults).map(|_| below(random, sites.len() as u64) as usize).collect();
        if focus.required.is_some() {
            positions[0] = 0;
        }
        positions.sort_unstable();
        positions.dedup();
        let mut chosen = Sites::new();
        for site in positions.into_iter().map(|position| sites[position]) {
            focus.admits(&chosen, site).then(|| chosen.push(site))?;
        }
        let combination = space.combine(focus, &chosen)?;
        let horizon = space.model.scenario.horizon;
        let choose = |unknown: &Unknown| match self.strategy {
            Strategy::Windowed => {
                unknown.constants().nth(below(random, unknown.points.len() as u64 + 1) as usize)
            }
            _ => Some(anywhere(random, unknown, horizon)),
        };
        let mut times =
            combination.puzzle.unknowns.iter().map(choose).collect::<Option<Vec<_>>>()?;
        combination.puzzle.repair(&mut times)?;
        let schedule =
            combination.schedule(&times, below(random, combination.variants())).into_vec();
        self.seen.insert(schedule.clone()).then_some(schedule)
    }

    fn index(&mut self, length: usize) -> usize {
        below(&mut self.random, length as u64) as usize
    }
}

/// Any value that is not far past the horizon, where all behave alike.
fn anywhere(random: &mut ChaCha8Rng, unknown: &Unknown, horizon: Time) -> Time {
    let most = unknown.most.min(horizon.max(-unknown.least) + 1).max(unknown.least);
    unknown
        .least
        .saturating_add_unsigned(below(random, most.abs_diff(unknown.least).saturating_add(1)))
}

/// Written here rather than taken from a library, so that a seed means the same in every version.
fn below(random: &mut ChaCha8Rng, bound: u64) -> u64 {
    ((u128::from(random.next_u64()) * u128::from(bound)) >> 64) as u64
}
