//! Reduces the endless choices of time in a schedule to one from each class that behaves alike.
//!
//! Each time that a fault chooses is an unknown: an arrival, the start of a stall, a clock's
//! offset. A subject looks at these only through comparisons of the form `x >= y + gap`, where `y`
//! is a constant or another unknown. Fix the result of every comparison and you have a system of
//! difference constraints. If it has a solution it has a least one, in which each unknown rests on
//! its own lower limit, on a constant, or on an unknown that does so in turn. [`Puzzle::solve`]
//! lists all such assignments, so it meets every class, and meets it at its smallest.

use std::{borrow::Cow, iter, ops::ControlFlow, sync::OnceLock};

use smallvec::SmallVec;

use crate::time::Time;

/// The ways in which a time enters comparisons. One unknown may show several faces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Face {
    /// When a message arrives.
    Arrival,
    /// The instant that a decision or a deadline is reckoned from.
    Anchor,
    /// An arrival whose order among others matters.
    Ranked,
    /// An event's time as the receiver reads it.
    Stamp,
    /// Where a stall or a revocation begins.
    Edge,
}

const FACES: usize = 5;

/// The comparisons that a subject makes. Each is kept as the least value on its upper side.
#[derive(Default)]
pub struct Cuts {
    instants: [Vec<Time>; FACES],
    /// The times that show each face when no fault moves them.
    constants: [Vec<Time>; FACES],
    /// `(y, x, gap)` for each comparison `x >= y + gap`.
    gaps: SmallVec<(Face, Face, Time), 8>,
    /// [`Self::points`] for each set of faces that an arrival can show.
    arrival_points: [OnceLock<Vec<Time>>; 4],
}

impl Cuts {
    pub fn instant(&mut self, face: Face, time: Time) {
        self.instants[face as usize].push(time);
    }

    pub fn constant(&mut self, face: Face, time: Time) {
        self.constants[face as usize].push(time);
    }

    /// Notes the comparison `x >= y + gap`, and its negation `y >= x - gap + 1`.
    pub fn relate(&mut self, y: Face, x: Face, gap: Time) {
        for relation in [(y, x, gap), (x, y, 1i64.saturating_sub(gap))] {
            if !self.gaps.contains(&relation) {
                self.gaps.push(relation);
            }
        }
    }

    /// Where a comparison with a constant changes, for a time that shows these faces. Sorted.
    pub fn points(&self, faces: &[Face]) -> Vec<Time> {
        let mut points: Vec<_> =
            faces.iter().flat_map(|&face| &self.instants[face as usize]).copied().collect();
        for &(y, _, gap) in self.gaps.iter().filter(|(_, x, _)| faces.contains(x)) {
            points.extend(self.constants[y as usize].iter().map(|time| time.saturating_add(gap)));
        }
        // They are a few ascending runs, which this sort merges.
        points.sort();
        points.dedup();
        points
    }

    pub fn arrival(
        &self,
        is_anchor: bool,
        is_ranked: bool,
        least: Time,
        most: Time,
    ) -> Unknown<'_> {
        let mut faces = SmallVec::<_, 3>::inline([Face::Arrival]);
        faces.extend(
            is_anchor.then_some(Face::Anchor).into_iter().chain(is_ranked.then_some(Face::Ranked)),
        );
        let points = &self.arrival_points[usize::from(is_anchor) * 2 + usize::from(is_ranked)];
        let points = points.get_or_init(|| self.points(&faces));
        Unknown::new(least, most, points.into(), faces.into_iter().map(|face| (face, 0)).collect())
    }
}

pub struct Unknown<'a> {
    pub least: Time,
    pub most: Time,
    /// The constants above `least` that it can rest on, ascending.
    pub points: Cow<'a, [Time]>,
    /// Each face, with what is added to the unknown to give the time that is compared.
    faces: SmallVec<(Face, Time), 3>,
}

impl<'a> Unknown<'a> {
    /// `points` are sorted and distinct.
    pub fn new(
        least: Time,
        most: Time,
        points: Cow<'a, [Time]>,
        faces: SmallVec<(Face, Time), 3>,
    ) -> Self {
        let end = points.partition_point(|&point| point <= most);
        let within = points[..end].partition_point(|&point| point <= least)..end;
        let points = match points {
            Cow::Borrowed(points) => points[within].into(),
            Cow::Owned(points) => points[within].to_vec().into(),
        };
        Self { least, most, points, faces }
    }

    pub fn constants(&self) -> impl Iterator<Item = Time> + '_ {
        [self.least].into_iter().chain(self.points.iter().copied())
    }
}

/// `unknowns[x] >= unknowns[y] + gap`, as a comparison or as a requirement.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tie {
    pub x: usize,
    pub y: usize,
    pub gap: Time,
}

/// The unknowns of one combination of faults.
#[derive(Default)]
pub struct Puzzle<'a> {
    pub unknowns: SmallVec<Unknown<'a>, 3>,
    ties: Vec<Tie>,
    requirements: SmallVec<Tie, 2>,
}

/// The state of [`Puzzle::solve`] part of the way down.
struct Partial {
    values: SmallVec<Time, 4>,
    /// The unknowns that have a value, in the order in which they got it.
    placed: SmallVec<usize, 4>,
}

impl<'a> Puzzle<'a> {
    pub fn add(&mut self, cuts: &Cuts, unknown: Unknown<'a>) -> usize {
        let new = self.unknowns.len();
        // A message at or after an edge is caught by it.
        let edges = [(Face::Edge, Face::Arrival, 0), (Face::Arrival, Face::Edge, 1)];
        for (old, other) in self.unknowns.iter().enumerate() {
            for &(y_face, x_face, gap) in cuts.gaps.iter().chain(&edges) {
                for ((y, from), (x, to)) in
                    [((old, other), (new, &unknown)), ((new, &unknown), (old, other))]
                {
                    for (_, plus) in from.faces.iter().filter(|(face, _)| *face == y_face) {
                        let minus = to.faces.iter().filter(|(face, _)| *face == x_face);
                        self.ties.extend(minus.map(|(_, minus)| Tie {
                            x,
                            y,
                            gap: gap.saturating_add(*plus).saturating_sub(*minus),
                        }));
                    }
                }
            }
        }
        self.unknowns.push(unknown);
        new
    }

    pub fn require(&mut self, requirement: Tie) {
        self.ties.push(requirement);
        self.requirements.push(requirement);
    }

    /// Raises values until they meet the requirements, if their limits allow that.
    pub fn repair(&self, values: &mut [Time]) -> Option<()> {
        for Tie { x, y, gap } in &self.requirements {
            values[*x] = values[*x].max(values[*y].saturating_add(*gap));
        }
        let holds = |it: &Tie| {
            values[it.x] >= values[it.y].saturating_add(it.gap)
                && values[it.x] <= self.unknowns[it.x].most
        };
        self.requirements.iter().all(holds).then_some(())
    }

    /// How many assignments [`Self::solve`] visits, or any number above `most` if it is more.
    pub fn size(&self, most: u64) -> u64 {
        if self.ties.is_empty() {
            return self
                .unknowns
                .iter()
                .fold(1, |size, it| size.saturating_mul(it.points.len() as u64 + 1));
        }
        let mut size = 0;
        let _ = self.solve(&mut |_| {
            size += 1;
            if size > most { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        size
    }

    /// Visits the least assignment of every class, and no assignment twice.
    pub fn solve(&self, visit: &mut impl FnMut(&[Time]) -> ControlFlow<()>) -> ControlFlow<()> {
        let count = self.unknowns.len();
        let mut partial =
            Partial { values: iter::repeat_n(0, count).collect(), placed: SmallVec::new() };
        self.place(&mut partial, iter::repeat_n(None, count).collect(), visit)
    }

    /// The same assignment can be reached in many orders. Only one is followed: that which always
    /// places the first unknown whose final value is on offer. So an unknown that is passed over
    /// gives up all that is on offer then, and `passed` records how many were placed at that time.
    fn place(
        &self,
        partial: &mut Partial,
        mut passed: SmallVec<Option<usize>, 4>,
        visit: &mut impl FnMut(&[Time]) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let depth = partial.placed.len();
        if depth == self.unknowns.len() {
            return visit(&partial.values);
        }
        for (x, unknown) in self.unknowns.iter().enumerate() {
            if partial.placed.contains(&x) {
                continue;
            }
            let given_up = self.resting_on(partial, x, 0..passed[x].unwrap_or(0));
            let mut fresh = self.resting_on(partial, x, passed[x].unwrap_or(0)..depth);
            fresh.retain(|value| given_up.binary_search(value).is_err());
            let constants =
                unknown.constants().take(if passed[x].is_some() { 0 } else { usize::MAX });
            partial.placed.push(x);
            for value in constants.chain(fresh) {
                partial.values[x] = value;
                let is_broken = |it: &Tie| {
                    [it.x, it.y].iter().all(|unknown| partial.placed.contains(unknown))
                        && partial.values[it.x] < partial.values[it.y].saturating_add(it.gap)
                };
                if !self.requirements.iter().any(is_broken) {
                    self.place(partial, passed.clone(), visit)?;
                }
            }
            partial.placed.pop();
            if !self.ties.iter().any(|tie| tie.x == x && !partial.placed.contains(&tie.y)) {
                break;
            }
            passed[x] = Some(depth);
        }
        ControlFlow::Continue(())
    }

    /// The values, other than its constants, that `x` can take by resting on some placed unknowns.
    fn resting_on(
        &self,
        partial: &Partial,
        x: usize,
        placed: std::ops::Range<usize>,
    ) -> SmallVec<Time, 8> {
        let (unknown, placed) = (&self.unknowns[x], &partial.placed[placed]);
        let ties = self.ties.iter().filter(|tie| tie.x == x && placed.contains(&tie.y));
        let mut values: SmallVec<_, _> = ties
            .map(|tie| partial.values[tie.y].saturating_add(tie.gap))
            .filter(|&it| {
                unknown.least < it
                    && it <= unknown.most
                    && unknown.points.binary_search(&it).is_err()
            })
            .collect();
        values.sort_unstable();
        values.dedup();
        values
    }
}
