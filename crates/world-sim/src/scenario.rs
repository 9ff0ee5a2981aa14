//! A scenario as plain data: what happens, who hears of it, and what they decide.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
};

use rustc_hash::FxHashMap;
use serde::Serialize;
use world_core::{Digest, Hasher, locked};

use crate::{
    entities::Entities,
    event::{Event, EventIx, Field, Name},
    invariant::Invariant,
    parallel,
    predicate::{Call, Expr, Filter},
    program::Setup,
    time::Time,
    tolerance::Tolerance,
};

/// The option of a rule that should have fired and did not.
pub const NO_DECISION: &str = "no_decision";

/// Made only by [`crate::load`], so every reference in it holds.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Scenario {
    pub id: Name,
    pub seed: i128,
    /// The timestamp of time zero, in nanoseconds since 1970, if the file uses timestamps.
    #[serde(skip)]
    pub start: Option<i128>,
    /// The last instant, inclusive.
    pub horizon: Time,
    pub roles: Vec<Role>,
    pub rules: Vec<Rule>,
    pub truth: Truth,
    pub outages: Vec<Outage>,
    /// The invariants to check, sorted by id.
    pub invariants: Vec<Invariant>,
    /// The `faults:` block.
    pub tolerance: Option<Tolerance>,
    /// Kinds, sources, ids, labels and fields that are read, and that no event is meant to have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<Name>,
    /// The `system:` block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<Setup>,
    #[serde(skip)]
    pub(crate) digest: OnceLock<Digest>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Role {
    pub id: Name,
    /// The labels that it may see. `None` stands for all of them.
    pub visibility: Option<Vec<Name>>,
    pub delivery: Delivery,
    /// The sources that reach it by a link of their own.
    pub links: BTreeMap<Name, Delivery>,
    /// Whether an event's recorded receipt holds for it, in place of its link.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_recorded: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Delivery {
    pub latency: Time,
    pub jitter: Time,
    pub drop_probability: f64,
    /// Jitter cannot reorder the messages of this link.
    pub fifo: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rule {
    pub id: Name,
    pub actor: Name,
    pub role: usize,
    pub firing: Firing,
    pub window: Time,
    /// The field whose every value gets a decision of its own.
    pub per: Option<Field>,
    pub calls: Vec<Call>,
    /// The first case that holds gives the option.
    pub cases: Vec<(Expr, usize)>,
    pub otherwise: usize,
    pub options: Vec<Name>,
    /// The options that do harm when chosen wrongly. `None` stands for all of them.
    pub harmful: Option<Vec<Name>>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Firing {
    /// At these instants, in ascending order.
    At(Vec<Time>),
    /// A fixed wait after each matching message arrives.
    On { trigger: Filter, after: Time },
}

#[derive(Clone, Debug, Serialize)]
pub struct Outage {
    pub id: Name,
    pub from: Time,
    pub to: Time,
    pub source: Option<Name>,
    /// Empty stands for every role.
    pub roles: Vec<usize>,
}

/// The events up to the horizon, by time, then priority descending, then id.
#[derive(Debug, Default, Serialize)]
pub struct Truth {
    pub events: Vec<Event>,
    #[serde(skip)]
    by_id: FxHashMap<Name, EventIx>,
    #[serde(skip)]
    by_kind: BTreeMap<Name, Vec<EventIx>>,
    #[serde(skip)]
    by_source: BTreeMap<Name, Vec<EventIx>>,
    #[serde(skip)]
    entities: Mutex<BTreeMap<Option<Field>, Arc<Entities>>>,
}

impl Scenario {
    /// Names the meaning of the file, whatever its layout, comments and line endings.
    pub fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| digest_of(self))
    }

    /// Whether every rule says how to decide, so that it can be played with no program.
    pub fn is_modelled(&self) -> bool {
        self.rules.iter().all(Rule::is_modelled)
    }

    pub fn role(&self, id: &str) -> Option<usize> {
        self.roles.iter().position(|role| &*role.id == id)
    }
}

pub(crate) fn digest_of(value: &impl Serialize) -> Digest {
    let mut hasher = Hasher::default();
    let mut buffered = std::io::BufWriter::new(&mut hasher);
    serde_json::to_writer(&mut buffered, value).expect("plain data with text for keys");
    drop(buffered);
    hasher.finish()
}

impl Delivery {
    pub const INSTANT: Self = Self { latency: 0, jitter: 0, drop_probability: 0.0, fifo: true };
}

impl Role {
    pub(crate) fn recorded_receipt(&self, event: &Event) -> Option<Time> {
        event.received.filter(|_| self.is_recorded)
    }

    pub fn sees(&self, event: &Event) -> bool {
        let allows = |allowed: &Vec<Name>| event.labels.iter().all(|it| allowed.contains(it));
        self.visibility.as_ref().is_none_or(allows)
    }
}

impl Rule {
    /// Whether it says how to decide. If not, only a real program can.
    pub fn is_modelled(&self) -> bool {
        !self.cases.is_empty()
    }

    pub fn is_fired_by(&self, content: &Event) -> bool {
        matches!(&self.firing, Firing::On { trigger, .. } if trigger.admits(content))
    }

    pub fn option_name(&self, option: Option<usize>) -> &str {
        option.map_or(NO_DECISION, |option| &self.options[option])
    }

    pub fn is_harmful(&self, option: Option<usize>) -> bool {
        let name = self.option_name(option);
        self.harmful.as_ref().is_none_or(|harmful| harmful.iter().any(|it| &**it == name))
    }
}

impl Outage {
    pub fn silences(&self, role: usize, event: &Event) -> bool {
        (self.from..=self.to).contains(&event.at)
            && self.source.as_ref().is_none_or(|source| *source == event.source)
            && (self.roles.is_empty() || self.roles.contains(&role))
    }
}

impl Truth {
    pub(crate) fn new(mut events: Vec<Event>) -> Self {
        let order =
            |a: &Event, b: &Event| (a.at, b.priority, &a.id).cmp(&(b.at, a.priority, &b.id));
        // A log is in order but for its ties, and events are large to move.
        if events.is_sorted_by_key(|event| event.at) {
            events.chunk_by_mut(|a, b| a.at == b.at).for_each(|ties| ties.sort_by(order));
        } else {
            events.sort_by(order);
        }
        let grouped = |name_of: fn(&Event) -> &Name| {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            (0..)
                .zip(&events)
                .for_each(|(index, it)| groups.entry(name_of(it)).or_default().push(index));
            groups.into_iter().map(|(name, group)| (name.clone(), group)).collect()
        };
        let (by_id, (by_kind, by_source)) = parallel::both(
            events.len(),
            || events.iter().map(|event| event.id.clone()).zip(0..).collect(),
            || (grouped(|it| &it.kind), grouped(|it| &it.source)),
        );
        Self { by_id, by_kind, by_source, events, entities: Mutex::default() }
    }

    /// Finding them reads every event, so it is done once for each field.
    pub(crate) fn entities(&self, per: &Option<Field>) -> Arc<Entities> {
        if let Some(known) = locked(&self.entities).get(per) {
            return known.clone();
        }
        let found = Arc::new(Entities::new(&self.events, per));
        locked(&self.entities).insert(per.clone(), found.clone());
        found
    }

    pub fn len(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub fn indices(&self) -> std::ops::Range<EventIx> {
        0..self.len() as EventIx
    }

    pub fn find(&self, id: &str) -> Option<EventIx> {
        self.by_id.get(id).copied()
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Name> {
        self.by_kind.keys()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Name> {
        self.by_source.keys()
    }

    pub fn of_kind(&self, kind: &str) -> &[EventIx] {
        self.by_kind.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn from_source(&self, source: &str) -> &[EventIx] {
        self.by_source.get(source).map_or(&[], Vec::as_slice)
    }

    /// The events of a kind, or all of them.
    pub fn within(&self, kind: Option<&str>) -> impl Iterator<Item = EventIx> + Clone + use<'_> {
        let all = if kind.is_none() { self.indices() } else { 0..0 };
        all.chain(kind.map_or(&[][..], |kind| self.of_kind(kind)).iter().copied())
    }

    /// The events of the same kind that follow this one.
    pub fn later_of_kind(&self, event: EventIx) -> &[EventIx] {
        let same = self.of_kind(&self[event].kind);
        &same[same.partition_point(|&other| other <= event)..]
    }
}

impl std::ops::Index<EventIx> for Truth {
    type Output = Event;

    fn index(&self, event: EventIx) -> &Event {
        &self.events[event as usize]
    }
}
