//! Sharing out work that mostly waits for the kernel, on threads that end with it.

use std::{panic, thread};

const THREADS_MAX: usize = 8;

pub fn thread_count() -> usize {
    rustix::thread::sched_getaffinity(None)
        .map_or(1, |cores| cores.count() as usize)
        .min(THREADS_MAX)
}

/// Gives `work` stretches of at least `share_min` items, and joins the results in order. No thread outlasts it.
pub fn side_by_side<T: Sync, R: Send, E: Send>(
    items: &[T],
    share_min: usize,
    work: impl Fn(&[T]) -> Result<Vec<R>, E> + Sync,
) -> Result<Vec<R>, E> {
    let mut shares = items.chunks(items.len().div_ceil(thread_count()).max(share_min).max(1));
    let (own, work) = (shares.next().unwrap_or_default(), &work);
    thread::scope(|scope| {
        let others = Vec::from_iter(shares.map(|share| scope.spawn(move || work(share))));
        let first = work(own);
        let others = Vec::from_iter(others.into_iter().map(|other| other.join()));
        others.into_iter().try_fold(first?, |mut all, more| {
            all.extend(more.unwrap_or_else(|cause| panic::resume_unwind(cause))?);
            Ok(all)
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_their_order_and_any_failure_counts() {
        for count in 0..20 {
            let items = Vec::from_iter(0..count);
            let failing_at = |bad| {
                side_by_side(&items, 2, |some| {
                    if some.contains(&bad) { Err(bad) } else { Ok(some.to_vec()) }
                })
            };
            assert_eq!(failing_at(count), Ok(items.clone()));
            items.iter().for_each(|&bad| assert_eq!(failing_at(bad), Err(bad)));
        }
    }
}
