//! Calls that reach the log at the same time share a transaction. Whoever finds nobody committing
//! commits for all who wait, and then hands that duty on.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, mpsc},
};

use world_core::locked;
use world_store::{Blob, Store, Transaction};

use crate::{Event, Result, state, tools::Tool};

/// Those who wait, while someone commits. It serves one store.
#[derive(Default)]
pub struct Appender(Mutex<Option<VecDeque<Waiting>>>);

/// An entry with the objects that it names. They go in together, so it needs no lock.
pub struct Addition {
    pub event: Event,
    pub objects: Vec<Blob>,
    pub tool: Option<Arc<Tool>>,
}

type Waiting = (Box<Addition>, mpsc::Sender<Told>);

enum Told {
    Committed(u64),
    Commit(Box<Addition>),
}

/// Dropping it passes it on.
struct Duty<'a>(&'a Appender);

impl Appender {
    /// Returns the entry's index once it is committed. It does not sync.
    pub fn append(&self, store: &Store, addition: Addition) -> Result<u64> {
        let own = match self.await_turn(addition.into()).map_err(io::Error::other)? {
            Told::Committed(index) => return Ok(index),
            Told::Commit(own) => own,
        };
        let (duty, mut others) = (Duty(self), VecDeque::new());
        let together = store.stage(|tx| {
            others = locked(&self.0).replace(VecDeque::new()).unwrap_or_default();
            let all = [&own].into_iter().chain(others.iter().map(|(other, _)| other));
            all.map(|addition| addition.add(tx)).collect::<Result<Vec<_>>>()
        });
        // One's failure is not the others', so each tries again.
        if together.is_err() && !others.is_empty() {
            locked(&self.0).get_or_insert_default().extend(others);
            return store.stage(|tx| own.add(tx));
        }
        drop(duty);
        let indexes = together?;
        for ((_, waiter), &index) in others.iter().zip(&indexes[1..]) {
            let _ = waiter.send(Told::Committed(index));
        }
        Ok(indexes[0])
    }

    fn await_turn(&self, addition: Box<Addition>) -> Result<Told, mpsc::RecvError> {
        let mut state = locked(&self.0);
        let Some(waiting) = &mut *state else {
            *state = Some(VecDeque::new());
            return Ok(Told::Commit(addition));
        };
        let (sender, told) = mpsc::channel();
        waiting.push_back((addition, sender));
        drop(state);
        told.recv()
    }
}

impl Addition {
    fn add(&self, tx: &Transaction) -> Result<u64> {
        let mut last = None;
        for blob in self.objects.iter().chain(self.tool.as_deref().map(Tool::blob)) {
            if last.replace(blob.digest()) != Some(blob.digest()) {
                tx.put_blob(blob)?;
            }
        }
        Ok(state::record(tx, self.event.clone())?.index)
    }
}

impl Drop for Duty<'_> {
    fn drop(&mut self) {
        let mut state = locked(&self.0.0);
        match state.as_mut().and_then(VecDeque::pop_front) {
            Some((addition, waiter)) => drop(waiter.send(Told::Commit(addition))),
            None => *state = None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn each_of_a_crowd_gets_its_own_entry_or_its_own_failure() {
        let (folder, appender) = (tempfile::tempdir().unwrap(), Appender::default());
        let open = || Store::open(&folder.path().join("store")).unwrap();
        let (holder, crowd) = (open(), 12);
        let append = |number: usize| {
            let (store, id) = (open(), number.to_string());
            // No workspace is open, so none can be discarded.
            let event = match number % 4 {
                3 => Event::Discarded { workspace: id, name: "w".into() },
                _ => Event::Dropped { workspace: id, name: "w".into() },
            };
            let index =
                appender.append(&store, Addition { event, objects: Vec::new(), tool: None });
            index.ok().map(|index| store.entry(index).unwrap().content.data["workspace"].clone())
        };
        let found = thread::scope(|scope| {
            let started = holder.stage(|_| {
                let all = Vec::from_iter((0..crowd).map(|it| scope.spawn(move || append(it))));
                while locked(&appender.0).as_ref().map(VecDeque::len) != Some(crowd - 1) {
                    thread::yield_now();
                }
                Result::<_>::Ok(all)
            });
            Vec::from_iter(started.unwrap().into_iter().map(|it| it.join().unwrap()))
        });
        let wanted = (0..crowd).map(|it| (it % 4 != 3).then(|| it.to_string().into()));
        assert_eq!(found, Vec::from_iter(wanted));
        assert_eq!(holder.log_size().unwrap(), 9);
        assert!(locked(&appender.0).is_none());
    }
}
