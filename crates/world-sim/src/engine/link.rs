//! References from one event to another: corrections, acknowledgements, replies.

use super::table::Table;
use crate::{
    event::{Event, EventIx, Field, Name},
    scenario::Truth,
};

/// One way of referring: events of a kind name their target in a field.
pub struct Link {
    kind: Option<Name>,
    pub field: Field,
    /// Each source beside its target, in the order of the sources.
    pub pairs: Vec<(EventIx, EventIx)>,
    pub sources: Table<EventIx>,
}

impl Link {
    /// The position of this way of referring in the list, to which it is added if new.
    pub fn intern(
        links: &mut Vec<Self>,
        truth: &Truth,
        kind: Option<&str>,
        field: &Field,
    ) -> usize {
        let is_same = |link: &Self| link.kind.as_deref() == kind && link.field == *field;
        links.iter().position(is_same).unwrap_or_else(|| {
            let pair = |source| Some((source, truth.find(&truth[source].get(field).as_name()?)?));
            let pairs: Vec<_> = truth.within(kind).filter_map(pair).collect();
            let sources =
                Table::new(truth.len(), pairs.iter().map(|&(from, to)| (to, from)).collect());
            links.push(Self { kind: kind.map(Name::from), field: field.clone(), pairs, sources });
            links.len() - 1
        })
    }

    /// What a message refers to, which corruption may have changed.
    pub fn target(&self, truth: &Truth, content: &Event) -> Option<EventIx> {
        if self.kind.as_ref().is_some_and(|kind| *kind != content.kind) {
            return None;
        }
        truth.find(&content.get(&self.field).as_name()?)
    }
}
