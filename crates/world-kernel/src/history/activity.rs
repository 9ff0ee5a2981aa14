//! The latest entries of one workspace or target, however many of others' lie between them.

use std::ops::Range;

use world_store::{Entry, Store, Transaction};

use crate::{Event, Project, Result, Workspace, state::key, target::Act};

/// A row marks each stretch of so many entries that holds one of the subject's. A row for each entry
/// would add a write to every call.
const STRETCH: u64 = 32;
/// For an entry that later ones refer to.
const SUBJECTS: &str = "subjects";

impl Project {
    /// At most `count` of the entries below `before`, latest first. Its targets' are not among them.
    pub fn activity(&self, workspace: &Workspace, before: u64, count: usize) -> Result<Vec<Entry>> {
        latest(&self.store, &workspace.id, 0..before, count)
    }
}

pub fn of_target(store: &Store, name: &str, among: Range<u64>, count: usize) -> Result<Vec<Entry>> {
    latest(store, &target_subject(name), among, count)
}

pub fn derive(tx: &Transaction, entry: &Entry, event: &Event) -> Result<()> {
    let Some(subject) = subject_of(tx, entry)? else { return Ok(()) };
    let is_referred_to = match event {
        Event::RunStarted { .. }
        | Event::ApprovalRequested(_)
        | Event::ApplyStarted(_)
        | Event::UndoStarted(_) => true,
        Event::Target(event) => matches!(event.act, Act::CommandStarted { .. }),
        _ => false,
    };
    if is_referred_to {
        tx.set_row(SUBJECTS, &key(entry.index), &subject)?;
    }
    let (space, start) = (stretches(&subject), entry.index - entry.index % STRETCH);
    if tx.row::<u64>(&space, &key(start))?.is_none() {
        tx.set_row(&space, &key(start), &start)?;
    }
    Ok(())
}

fn latest(store: &Store, subject: &str, among: Range<u64>, count: usize) -> Result<Vec<Entry>> {
    let (mut found, end) = (Vec::new(), among.end.min(store.log_size()?));
    // One more, since the first stretch may hold only entries beyond the end.
    let most = u32::try_from(count).unwrap_or(u32::MAX).saturating_add(1);
    let starts: Vec<u64> = store.rows_before(&stretches(subject), &key(end), most)?;
    let indexes = starts.into_iter().flat_map(|start| (start..end.min(start + STRETCH)).rev());
    for index in indexes.take_while(|&index| index >= among.start) {
        if found.len() == count {
            break;
        }
        let entry = store.entry(index)?;
        if subject_of(store, &entry)?.as_deref() == Some(subject) {
            found.push(entry);
        }
    }
    Ok(found)
}

/// It reads rows and never the log, which a store that is being derived anew does not have.
fn subject_of(store: &Store, entry: &Entry) -> Result<Option<String>> {
    let data = &entry.content.data;
    let earlier = data["approval"].as_u64().or(data["started"].as_u64());
    Ok(match (data["target"].as_str(), data["workspace"].as_str(), earlier) {
        (Some(target), ..) => Some(target_subject(target)),
        (_, Some(workspace), _) => Some(workspace.into()),
        (.., Some(earlier)) => store.row(SUBJECTS, &key(earlier))?,
        _ => None,
    })
}

fn target_subject(name: &str) -> String {
    format!("target/{name}")
}

fn stretches(subject: &str) -> String {
    format!("activity/{subject}")
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_index_finds_what_a_scan_of_the_log_finds(
            bursts in vec((0..3u8, 1..70usize), 0..8),
            (start, end, count) in (0..100u64, 0..500u64, 0..80usize),
        ) {
            let store = Store::open(":memory:".as_ref()).unwrap();
            let owners: Vec<_> = bursts.iter().flat_map(|&(owner, length)| vec![owner; length]).collect();
            store.write(|tx| owners.iter().try_for_each(|owner| {
                let event = Event::Dropped { workspace: owner.to_string(), name: "w".into() };
                derive(tx, &tx.append(event.draft()?)?, &event)
            })).unwrap();
            let scanned = (start..end).rev().filter(|&index| owners.get(index as usize) == Some(&0));
            let found = latest(&store, "0", start..end, count).unwrap();
            prop_assert_eq!(
                Vec::from_iter(found.iter().map(|entry| entry.index)),
                Vec::from_iter(scanned.take(count))
            );
        }
    }
}
