//! The things that a rule decides about one by one, such as merchants or ships.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    event::{Event, Field, Name},
    parallel,
    predicate::Filter,
    time::Time,
};

/// Zero is [`Entities::SHARED`]; the others follow in order of first appearance.
pub type Entity = u32;

/// The values that a rule's `per` field takes in the truth.
#[derive(Debug, Default)]
pub struct Entities {
    field: Option<Field>,
    pub names: Vec<Name>,
    by_name: FxHashMap<Name, Entity>,
}

impl Entities {
    /// The one entity of a rule without `per`. In a rule with it, events that lack the field
    /// belong here, and count for every entity.
    pub const SHARED: Entity = 0;

    pub fn new(events: &[Event], field: &Option<Field>) -> Self {
        let mut entities = Self { field: field.clone(), ..Self::default() };
        let Some(field) = field else { return entities };
        let distinct = parallel::by_stretch(events, parallel::LIGHT, |events| {
            let mut seen = FxHashSet::default();
            let names = events.iter().filter_map(|event| event.get(field).as_name());
            names.filter(|name| seen.insert(name.clone())).collect()
        });
        for name in distinct {
            if !entities.by_name.contains_key(&*name) {
                let name = Name::from(name);
                entities.names.push(name.clone());
                entities.by_name.insert(name, entities.names.len() as Entity);
            }
        }
        entities
    }

    /// `None` if corruption has made the message name an entity that does not exist.
    pub fn of(&self, content: &Event) -> Option<Entity> {
        let name = self.field.as_ref().and_then(|field| content.get(field).as_name());
        name.map_or(Some(Self::SHARED), |name| self.by_name.get(&*name).copied())
    }

    /// The entity for which a message fires a rule, if it does.
    pub fn fired_by(&self, trigger: &Filter, content: &Event) -> Option<Entity> {
        self.of(content).filter(|it| trigger.admits(content) && self.deciding().contains(it))
    }

    /// The entities that get decisions.
    pub fn deciding(&self) -> std::ops::Range<Entity> {
        Entity::from(self.field.is_some())..self.names.len() as Entity + 1
    }

    pub fn name(&self, entity: Entity) -> Option<&Name> {
        self.names.get((entity as usize).checked_sub(1)?)
    }

    pub fn named(&self, name: &str) -> Option<Entity> {
        self.by_name.get(name).copied()
    }

    /// The entity and instant of a timed rule's occasion.
    pub fn occasion(&self, times: &[Time], occasion: u32) -> (Entity, Time) {
        let count = times.len() as u32;
        (self.deciding().start + occasion / count, times[(occasion % count) as usize])
    }
}
