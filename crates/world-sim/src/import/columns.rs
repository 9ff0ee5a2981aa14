//! Which column means what, and the making of a row from the values in them.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use world_core::diagnostic::nearest;

use super::{
    Log,
    evidence::Evidence,
    rows::{Payload, Row},
    times::Clock,
};
use crate::event::Name;

/// Each key of the mapping that names a column, and the names by which it is found without one.
pub const PURPOSES: [(&str, &[&str]); 6] = [
    ("time", &["time", "timestamp", "ts", "at", "event_time", "occurred_at", "datetime"]),
    ("received", &["received", "received_at", "received_time", "receipt_time", "ingested_at"]),
    ("kind", &["kind", "type", "event_type", "event"]),
    ("source", &["source", "source_id"]),
    ("id", &["id", "event_id"]),
    ("corrects", &["corrects"]),
];
/// Like `corrects`, it must name another event.
pub const ACKNOWLEDGES: &str = "acknowledges";

/// The values of the [`PURPOSES`], and then of [`ACKNOWLEDGES`].
pub type Cells<'a> = [Option<Cow<'a, str>>; 7];

/// As a predicate can name it: `Amount (EUR)` is `amount_eur`.
pub fn plain(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty());
    words.collect::<Vec<_>>().join("_")
}

/// The purpose for which a column of this name would be found without a mapping.
pub fn usual_purpose(name: &str) -> Option<usize> {
    let plain = plain(name);
    PURPOSES.iter().position(|(_, usual)| usual.contains(&&*plain))
}

/// For each purpose, the position of its column. A column that the mapping names must be there.
pub fn find(names: &[String], log: &Log) -> Result<[Option<usize>; 7], String> {
    let mut found = [None; 7];
    for (slot, mapped) in found.iter_mut().zip(&log.columns) {
        *slot = mapped
            .as_deref()
            .filter(|it| !it.is_empty())
            .map(|name| position(names, name))
            .transpose()?;
    }
    for (purpose, (key, usual)) in
        PURPOSES.iter().enumerate().filter(|(it, _)| log.columns[*it].is_none())
    {
        let is_usual =
            |it: &usize| usual.contains(&&*plain(&names[*it])) && !found.contains(&Some(*it));
        let candidates: Vec<_> = (0..names.len()).filter(is_usual).collect();
        let exact = candidates.iter().find(|&&it| plain(&names[it]) == *key);
        found[purpose] = match (exact.copied(), &candidates[..]) {
            (None, &[first, second, ..]) => {
                let [first, second] = [first, second].map(|it| &names[it]);
                return Err(format!(
                    "either `{first}` or `{second}` could be the {key}; say which with --map {key}=COLUMN"
                ));
            }
            (chosen, _) => chosen.or(candidates.first().copied()),
        };
    }
    found[6] = names.iter().position(|name| name == ACKNOWLEDGES);
    let lacking = match found {
        [None, ..] => "time; name it with --map time=COLUMN",
        [_, _, None, ..] if log.default_kind.is_none() => {
            "kind; name it with --map kind=COLUMN, or give one with --map default_kind=NAME"
        }
        _ => return Ok(found),
    };
    Err(format!("no column is known to hold the {lacking}. {}", listed(names)))
}

pub fn position(names: &[String], wanted: &str) -> Result<usize, String> {
    let exact = names.iter().position(|name| name == wanted);
    exact.or_else(|| names.iter().position(|name| plain(name) == plain(wanted))).ok_or_else(|| {
        match nearest(wanted, names.iter().map(String::as_str)) {
            Some(meant) => format!("there is no column `{wanted}`; did you mean `{meant}`?"),
            None => format!("there is no column `{wanted}`. {}", listed(names)),
        }
    })
}

fn listed(names: &[String]) -> String {
    let names: Vec<_> = names.iter().take(30).map(|name| super::rows::abridged(name)).collect();
    format!("The columns are: {}", names.join(", "))
}

/// Makes the rows of one stretch of a log.
pub struct Maker<'l> {
    pub evidence: Evidence,
    log: &'l Log,
    file: u32,
    clock: Clock<'l>,
    names: FxHashSet<Name>,
}

impl<'l> Maker<'l> {
    pub fn new(log: &'l Log, file: u32) -> Self {
        Self {
            evidence: Evidence::default(),
            log,
            file,
            clock: Clock::new(log),
            names: FxHashSet::default(),
        }
    }

    pub fn row(&mut self, line: u32, cells: Cells, payload: Payload) -> Result<Row, String> {
        let [time, received, kind, source, id, corrects, acknowledges] =
            cells.each_ref().map(|cell| cell.as_deref().map(str::trim).filter(|it| !it.is_empty()));
        let is_given = |it: &&str| !["-", "null", "NULL", "N/A", "n/a", "NA"].contains(it);
        let mut instant = |text, column| self.clock.read(text, (line, column), &mut self.evidence);
        let at = instant(time.ok_or("it has no time")?, 0)?;
        let received = received.filter(is_given).map(|it| instant(it, 1)).transpose()?;
        let kind = kind.map(|it| self.name(it)).or_else(|| self.log.default_kind.clone());
        let source = source.map(|it| self.name(it)).or_else(|| self.log.default_source.clone());
        Ok(Row {
            at,
            received,
            id: id.map(Box::from),
            kind: kind.ok_or("it has no kind; give one with --map default_kind=NAME")?,
            source: source.unwrap_or_default(),
            links: [corrects, acknowledges].map(|it| it.filter(is_given).map(Box::from)),
            payload,
            priority: 0,
            file: self.file,
            line,
        })
    }

    fn name(&mut self, text: &str) -> Name {
        self.names.get(text).cloned().unwrap_or_else(|| {
            let name = Name::from(text);
            self.names.insert(name.clone());
            name
        })
    }
}
