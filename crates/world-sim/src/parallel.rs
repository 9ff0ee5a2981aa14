//! Spreads work over threads, where there is enough of it to be worth waking them.

use rayon::prelude::*;

/// For work that takes well under a microsecond an item.
pub const LIGHT: usize = 16_384;

/// What `work` makes of each stretch of the items, in their order.
pub fn by_stretch<'a, T: Sync, U: Send>(
    items: &'a [T],
    stretch: usize,
    work: impl Fn(&'a [T]) -> Vec<U> + Sync,
) -> Vec<U> {
    if items.len() < 2 * stretch {
        work(items)
    } else {
        items.par_chunks(stretch).flat_map_iter(&work).collect()
    }
}

/// Two jobs that each do light work on so many items.
pub fn both<A: Send, B: Send>(
    items: usize,
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if items < LIGHT { (first(), second()) } else { rayon::join(first, second) }
}
