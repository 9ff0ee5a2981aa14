//! Work that may take seconds, done once and on a thread of its own, so that no page waits for it.

use std::{
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::Duration,
};

use world_core::{Digest, locked};

const KEPT_MAX: usize = 8;
const RUNNING_MAX: usize = 2;
/// Small work is done within this, and so needs no second request.
const PATIENCE: Duration = Duration::from_millis(30);
const STACK_BYTES: usize = 8 << 20;

pub struct Memo<T>(Arc<(Mutex<Slots<T>>, Condvar)>);

/// The least lately used first. `None` while it is being worked out.
type Slots<T> = Vec<(Digest, Option<Arc<T>>)>;

impl<T: Send + Sync + 'static> Memo<T> {
    /// `None` means ask again.
    pub fn get(&self, key: Digest, work: impl FnOnce() -> T + Send + 'static) -> Option<Arc<T>> {
        let mut slots = locked(&self.0.0);
        match slots.iter().position(|(known, _)| *known == key) {
            Some(at) => slots[at..].rotate_left(1),
            None if slots.iter().filter(|(_, value)| value.is_none()).count() >= RUNNING_MAX => {
                return None;
            }
            None => {
                let shared = self.0.clone();
                let finish = move || {
                    let value = Arc::new(work());
                    let mut slots = locked(&shared.0);
                    slots
                        .iter_mut()
                        .filter(|(known, _)| *known == key)
                        .for_each(|slot| slot.1 = Some(value.clone()));
                    shared.1.notify_all();
                };
                thread::Builder::new().stack_size(STACK_BYTES).spawn(finish).ok()?;
                let oldest = slots.iter().position(|(_, value)| value.is_some());
                oldest.filter(|_| slots.len() >= KEPT_MAX).map(|at| slots.remove(at));
                slots.push((key, None));
            }
        }
        let value = |slots: &Slots<T>| slots.iter().find(|(known, _)| *known == key)?.1.clone();
        let waited = self.0.1.wait_timeout_while(slots, PATIENCE, |slots| value(slots).is_none());
        value(&waited.unwrap_or_else(PoisonError::into_inner).0)
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn work_is_done_once_and_two_at_a_time() {
        let (memo, key) = (Memo::default(), |number: u8| Digest::of([number]));
        let [first, _second] = [1, 2].map(|number| {
            let (release, held) = mpsc::channel::<()>();
            assert_eq!(memo.get(key(number), move || held.recv().map_or(0, |()| number)), None);
            release
        });
        assert_eq!(memo.get(key(3), || 3), None);
        first.send(()).unwrap();
        let settled = |number, value| {
            std::iter::repeat_with(|| memo.get(key(number), move || value)).flatten().next()
        };
        assert_eq!(settled(1, 100), Some(1.into()));
        assert_eq!(settled(3, 4), Some(4.into()));
    }
}
