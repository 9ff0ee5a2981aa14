//! The rows of all the sources, tidied into one timeline that a scenario can hold.

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;
use world_core::yaml;

use super::{
    Log, Source, columns,
    json::Json,
    write::{self, word},
};
pub use crate::file::EVENTS_MAX;
use crate::{
    event::{Event, Name},
    payload,
    time::{SECOND, TIME_MAX, Time},
};

pub const LINKS: [&str; 2] = ["corrects", "acknowledges"];
/// A scenario's own limit, less what stands around the events.
const VALUES_MAX: usize = 29_000_000;
const VALUES_PER_EVENT: usize = 13;

/// Times are in nanoseconds since 1970.
pub struct Row {
    pub at: i64,
    pub received: Option<i64>,
    pub id: Option<Box<str>>,
    pub kind: Name,
    pub source: Name,
    /// The ids that it names under each of the [`LINKS`], until they join the payload.
    pub links: [Option<Box<str>>; 2],
    pub payload: Payload,
    /// It orders the rows of one instant, where their ids would not.
    pub priority: u32,
    pub file: u32,
    pub line: u32,
}

/// Kept as the text that will be written, which is several times smaller than a tree.
#[derive(Default, PartialEq)]
pub struct Payload {
    /// The entries of a YAML map, without its braces.
    pub text: String,
    values: usize,
}

/// In order of time. Each row has an id of its own, and each link names another row.
pub struct Timeline {
    pub rows: Vec<Row>,
    pub start: i64,
    pub corrections: usize,
    end: i64,
}

impl Payload {
    /// A column that is not mapped as a link must not pass for one.
    pub fn key(name: &str) -> &str {
        match name {
            "corrects" => "logged_corrects",
            "acknowledges" => "logged_acknowledges",
            _ => name,
        }
    }

    pub fn add_literal(&mut self, key: &str, literal: &str) {
        self.open(key).push_str(literal);
    }

    pub fn add_text(&mut self, key: &str, text: &str) {
        word(self.open(key), text);
    }

    pub fn add_json(&mut self, key: &str, value: Json) -> Result<(), String> {
        self.values += value.write(self.open(key), 0)?;
        Ok(())
    }

    fn open(&mut self, key: &str) -> &mut String {
        match self.values {
            0 => self.text.reserve(64),
            _ => self.text.push_str(", "),
        }
        self.values += 2;
        word(&mut self.text, key);
        self.text.push_str(": ");
        &mut self.text
    }
}

impl Timeline {
    pub fn new(
        mut rows: Vec<Row>,
        sources: &[Source],
        log: &Log,
        notes: &mut Vec<String>,
    ) -> Result<Self, String> {
        let mut note = |count: usize, what: &str| {
            notes.extend((count > 0).then(|| format!("{what}: {count}")))
        };
        let (read, [from, to]) = (rows.len(), log.window());
        rows.retain(|row| from.is_none_or(|it| it <= row.at) && to.is_none_or(|it| row.at <= it));
        note(read - rows.len(), "events outside the window, left out");
        rows.par_sort_by_key(|row| row.at);
        note(
            merge_copies(&mut rows, sources)?,
            "repeated deliveries, of which the first receipt is kept",
        );
        let early = rows.iter_mut().filter(|row| row.received.is_some_and(|it| it < row.at));
        note(
            early.map(|row| row.received = Some(row.at)).count(),
            "receipts before their event, taken as instant",
        );
        let unreceived = rows.iter().filter(|row| row.received.is_none()).count();
        note(
            unreceived * usize::from(unreceived < rows.len()),
            "events without a receipt, whose delivery is modelled",
        );
        let (corrections, loose) = link(&mut rows);
        note(
            loose,
            "references to no other imported event, kept as `logged_corrects` or `logged_acknowledges`",
        );
        rows.chunk_by_mut(|a, b| a.at == b.at).for_each(sort_by_id);
        name(&mut rows);
        rows.chunk_by_mut(|a, b| a.at == b.at).for_each(keep_order);
        notes.extend(lookalikes(rows.iter().map(|row| &row.kind), "kinds"));
        notes.extend(lookalikes(rows.iter().map(|row| &row.source), "sources"));

        let start = from.or(rows.first().map(|row| row.at)).filter(|_| !rows.is_empty());
        let start = start.ok_or("there is no event to import")?;
        let end =
            rows.iter().map(|row| row.received.unwrap_or(row.at)).chain(to).max().unwrap_or(start);
        if rows.len() > EVENTS_MAX {
            return Err(too_much("2 million events"));
        } else if rows
            .iter()
            .map(|row| VALUES_PER_EVENT + 2 * usize::from(row.priority > 0) + row.payload.values)
            .sum::<usize>()
            > VALUES_MAX
        {
            return Err(too_much("29 million values"));
        } else if end.abs_diff(start) > TIME_MAX as u64 / 2 {
            let [start, end] = [start, end].map(write::timestamp);
            return Err(format!(
                "the events run from {start} to {end}, which is more than 73 years"
            ));
        }
        Ok(Self { rows, start, corrections, end })
    }

    /// It leaves room for the last message to be late, and not lost, for the declared faults, and for a rule to wait on it.
    pub fn horizon(&self, longest_delay: Option<Time>, wait: Time) -> Time {
        let last = self.end - self.start + longest_delay.unwrap_or(60 * SECOND);
        last.saturating_add(wait).min(TIME_MAX)
    }

    /// As a reader of the scenario's file would get them. The rows are given up as it goes.
    pub fn into_events(self) -> Result<Vec<Event>, String> {
        // Starting a parser costs as much as a payload does.
        const ROWS_PER_DOCUMENT: usize = 256;
        let parse = |(rows, payloads): (&mut [Row], &mut [payload::Payload])| {
            let mut text = String::new();
            for row in rows {
                text.extend(["- {", &std::mem::take(&mut row.payload.text), "}\n"]);
            }
            let (list, _) = yaml::parse(&text).map_err(|mistake| mistake.message)?;
            for (payload, node) in payloads.iter_mut().zip(list.items().unwrap_or_default()) {
                *payload = payload::Payload::of(node.to_value());
            }
            Ok::<_, String>(())
        };
        let Self { mut rows, start, .. } = self;
        let mut payloads = vec![payload::Payload::default(); rows.len()];
        let stretches = rows.par_chunks_mut(ROWS_PER_DOCUMENT);
        stretches.zip(payloads.par_chunks_mut(ROWS_PER_DOCUMENT)).try_for_each(parse)?;
        let event = |(row, payload): (Row, _)| Event {
            id: row.id.unwrap_or_default().into(),
            at: row.at - start,
            received: row.received.map(|it| it - start),
            source: row.source,
            kind: row.kind,
            payload,
            labels: Vec::new(),
            priority: row.priority.into(),
            geometry: Value::Null,
            quality: None,
        };
        Ok(rows.into_par_iter().zip(payloads).map(event).collect())
    }
}

/// A log of deliveries holds a message once for each time that it came. Returns how many go.
fn merge_copies(rows: &mut Vec<Row>, sources: &[Source]) -> Result<usize, String> {
    let mut first = FxHashMap::with_capacity_and_hasher(rows.len(), Default::default());
    let mut copies = Vec::new();
    for (position, row) in rows.iter().enumerate() {
        let Some(id) = row.id.as_deref() else { continue };
        let original = *first.entry(id).or_insert(position);
        if original == position {
            continue;
        }
        let other = &rows[original];
        if (row.at, &row.kind, &row.source, &row.links, &row.payload)
            != (other.at, &other.kind, &other.source, &other.links, &other.payload)
        {
            let [a, b] = [other, row]
                .map(|it| format!("{} line {}", sources[it.file as usize].name, it.line));
            return Err(format!(
                "{a} and {b} differ, but both have the id `{}`; if that column does not name events, pass --map id=",
                abridged(id)
            ));
        }
        copies.push((original, position));
    }
    for &(original, copy) in &copies {
        rows[original].received =
            [original, copy].into_iter().filter_map(|it| rows[it].received).min();
    }
    let (mut doomed, mut positions) = (copies.iter().map(|it| it.1).peekable(), 0..);
    rows.retain(|_| positions.next().is_none_or(|it| doomed.next_if_eq(&it).is_none()));
    Ok(copies.len())
}

/// Moves the links into the payloads. Returns how many are corrections, and how many name nothing.
fn link(rows: &mut [Row]) -> (usize, usize) {
    let wanted = rows.iter().flat_map(|row| row.links.iter().flatten());
    let mut known: FxHashMap<_, _> = wanted.map(|id| (id.clone(), false)).collect();
    for id in rows.iter().flat_map(|row| &row.id) {
        known.get_mut(id).into_iter().for_each(|is_known| *is_known = true);
    }
    let (correction, mut corrections, mut loose) = (Name::from("correction"), 0, 0);
    for row in rows {
        for (key, target) in LINKS.into_iter().zip(std::mem::take(&mut row.links)) {
            let Some(target) = target else { continue };
            let holds = known[&target] && row.id.as_ref() != Some(&target);
            row.payload.add_text(if holds { key } else { Payload::key(key) }, &target);
            loose += usize::from(!holds);
            if holds && key == LINKS[0] {
                corrections += 1;
                if row.kind != correction {
                    row.payload.add_text(
                        "logged_kind",
                        &std::mem::replace(&mut row.kind, correction.clone()),
                    );
                }
            }
        }
    }
    (corrections, loose)
}

/// Names the rows that have no id as a scenario would, but for names that are taken.
fn name(rows: &mut [Row]) {
    if rows.iter().all(|row| row.id.is_some()) {
        return;
    }
    let taken: FxHashSet<_> = rows.iter().filter_map(|row| row.id.clone()).collect();
    let mut counts = FxHashMap::<Name, usize>::default();
    for row in rows {
        let count = counts.entry(row.kind.clone()).or_default();
        *count += 1;
        row.id.get_or_insert_with(|| {
            let mut id = format!("{}-{count:03}", row.kind);
            while taken.contains(&*id) {
                id.push('_');
            }
            id.into()
        });
    }
}

/// Unless all ids are equally long, a number at the end counts by its value. Rows without one stay in the log's order.
fn sort_by_id(tied: &mut [Row]) {
    let length = |row: &Row| row.id.as_ref().map(|id| id.len());
    let is_counted = tied.iter().any(|row| length(row) != length(&tied[0]));
    tied.sort_by(|a, b| {
        let [a, b] = [a, b].map(|row| {
            let id = row.id.as_deref()?;
            Some((id.trim_end_matches(|c: char| is_counted && c.is_ascii_digit()), id.len(), id))
        });
        a.cmp(&b)
    });
}

/// A scenario orders the events of one instant by priority, and then by their ids as text.
fn keep_order(tied: &mut [Row]) {
    if !tied.is_sorted_by(|a, b| a.id < b.id) {
        tied.iter_mut().rev().zip(0..).for_each(|(row, priority)| row.priority = priority);
    }
}

/// The first two names that differ only in case or punctuation.
fn lookalikes<'a>(names: impl Iterator<Item = &'a Name>, what: &str) -> Option<String> {
    let (mut seen, mut by_plain) = (FxHashSet::default(), FxHashMap::default());
    names.filter(|&name| seen.insert(name)).find_map(|name| {
        let other = by_plain.insert(columns::plain(name), name)?;
        Some(format!(
            "the {what} `{}` and `{}` look alike, and are kept apart",
            abridged(other),
            abridged(name)
        ))
    })
}

pub fn too_much(limit: &str) -> String {
    format!(
        "that is past the limit of {limit}; import less, with --from and --to or --map payload=COLUMN,…"
    )
}

pub fn abridged(text: &str) -> String {
    world_core::prose::cut(text, 60)
}
