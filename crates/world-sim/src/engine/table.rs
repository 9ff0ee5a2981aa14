//! A list of lists in one allocation.

use crate::event::EventIx;

/// For each event, a few items.
pub struct Table<T> {
    /// Empty when there are no items at all.
    ends: Vec<u32>,
    items: Vec<T>,
}

impl<T> Table<T> {
    pub fn new(events: usize, mut pairs: Vec<(EventIx, T)>) -> Self {
        pairs.sort_by_key(|(event, _)| *event);
        let mut ends = vec![0; if pairs.is_empty() { 0 } else { events + 1 }];
        pairs.iter().for_each(|(event, _)| ends[*event as usize + 1] += 1);
        (1..ends.len()).for_each(|position| ends[position] += ends[position - 1]);
        Self { ends, items: pairs.into_iter().map(|(_, item)| item).collect() }
    }

    pub fn of(&self, event: EventIx) -> &[T] {
        &self.items[self.positions(event)]
    }

    /// Where an event's items stand among all the items.
    pub fn positions(&self, event: EventIx) -> std::ops::Range<usize> {
        match self.ends.get(event as usize..event as usize + 2) {
            Some(&[start, end]) => start as usize..end as usize,
            _ => 0..0,
        }
    }
}
