//! Cuts a list down to the part that matters.

/// Removes ever smaller runs of items while `still_holds` says that the rest suffices. Unless
/// the lists tested come to `work_max` items first, no single item of the result can be removed.
pub fn reduce<T: Clone>(
    mut items: Vec<T>,
    work_max: usize,
    mut still_holds: impl FnMut(&[T]) -> bool,
) -> Vec<T> {
    let (mut run, mut work) = (items.len().div_ceil(2), 0);
    while !items.is_empty() {
        let (before, mut start) = (items.len(), 0);
        while start < items.len() {
            if work > work_max {
                return items;
            }
            work += items.len();
            let rest = [&items[..start], &items[(start + run).min(items.len())..]].concat();
            if still_holds(&rest) {
                items = rest;
            } else {
                start += run;
            }
        }
        // A removal can make an item needless that was needed when its turn came.
        if run == 1 && items.len() == before {
            break;
        }
        run = run.min(items.len()).div_ceil(2).max(1);
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_items_are_removed_one_by_one() {
        let has_two_sevens = |items: &[u32]| items.iter().filter(|&&it| it == 7).count() >= 2;
        assert_eq!(reduce(vec![7, 1, 7, 7, 2, 7, 3], usize::MAX, has_two_sevens), [7, 7]);
        assert_eq!(reduce(vec![1, 2, 3], usize::MAX, |_| true), [0u32; 0]);
    }
}
