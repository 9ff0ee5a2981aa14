//! Makes a scenario of recorded events: logs in JSON Lines or CSV, or earthquakes from the USGS.
//!
//! Each format becomes [`rows::Row`]s. Those are tidied into one timeline, and written as a file.

mod columns;
mod delays;
mod evidence;
mod json;
mod json_lines;
mod late;
mod numbers;
mod rows;
mod table;
mod times;
pub mod usgs;
mod write;

use jiff::tz::TimeZone;
use serde::Serialize;
use world_core::{Diagnostic, Digest};

use self::rows::{Row, Timeline};
pub use self::{
    delays::Delays,
    late::{Late, LateDecision},
};
pub(crate) use self::{
    times::DAY,
    write::{node as yaml_of, word},
};
use crate::{
    FILE_BYTES_MAX,
    event::{Name, parse_timestamp_in},
    file::mapping,
    time::Time,
};

/// Of the logs of one import, together.
pub const SOURCE_BYTES_MAX: usize = 1 << 30;

pub struct Source {
    /// A file's name, or an address.
    pub name: String,
    pub text: String,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// Whatever it looks like.
    Any,
    Earthquakes,
    /// It only led to the earthquakes, so it is credited and not read.
    Listing,
}

/// How to read a log, and what to put around its events.
#[derive(Default)]
pub struct Mapping<'a> {
    pub(crate) log: Log,
    /// Set if anything in it passes into the scenario.
    pub(crate) text: Option<&'a str>,
    pub(crate) id: Option<Name>,
    /// The roles that its actors name. `None` if they name none.
    pub(crate) roles: Option<Vec<Name>>,
    /// The longest `after` of its rules, and the most that its faults can delay a message.
    pub(crate) wait: Time,
    /// The keys that pass into the scenario, and those written out.
    pub(crate) passed: (Vec<String>, String),
}

/// The `log:` block.
#[derive(Clone, Default)]
pub(crate) struct Log {
    /// In the order of [`columns::PURPOSES`]. An empty name says that there is no such column.
    pub columns: [Option<Name>; 6],
    pub default_kind: Option<Name>,
    pub default_source: Option<Name>,
    pub payload: Option<Vec<Name>>,
    pub text: Vec<Name>,
    pub is_day_first: Option<bool>,
    pub has_decimal_comma: Option<bool>,
    pub time_format: Option<Name>,
    /// In nanoseconds.
    pub epoch_unit: Option<i128>,
    pub timezone: Option<TimeZone>,
    pub decisions: Option<Name>,
    pub per: Option<crate::event::Field>,
    /// `from` and `to`, as they were written.
    pub bounds: [Option<Name>; 2],
    pub licence: Option<Name>,
    pub url: Option<Name>,
}

#[derive(Serialize)]
pub struct Imported {
    /// The scenario file.
    #[serde(skip)]
    pub text: String,
    /// Warnings about the mapping.
    #[serde(skip)]
    pub diagnostics: Vec<Diagnostic>,
    pub events: usize,
    pub corrections: usize,
    #[serde(flatten)]
    pub provenance: Provenance,
    /// For each source of events, if the log has times of receipt.
    pub delays: Vec<Delays>,
    /// Decisions of the mapping's rules that the recorded receipts made wrong.
    pub wrong_decisions: Option<Late>,
    /// Decisions in the log itself that were made while an earlier event was on its way.
    pub uninformed_decisions: Option<Late>,
}

#[derive(Default, Serialize)]
pub struct Provenance {
    pub sources: Vec<Credit>,
    pub recorded: Vec<&'static str>,
    pub modelled: Vec<&'static str>,
    /// All that was left out or changed.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Credit {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Name>,
    pub digest: Digest,
    pub licence: Name,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("{0}")]
    Log(String),
    #[error("the mapping does not fit the events")]
    Mapping(Vec<Diagnostic>),
}

/// Finds a zone by its name, which takes the I/O that this crate does not do.
pub type Zones<'z> = &'z dyn Fn(&str) -> Option<TimeZone>;

impl Log {
    /// In nanoseconds since 1970. A bound without a zone is in that of the log.
    fn window(&self) -> [Option<i64>; 2] {
        let zone = &self.timezone.clone().unwrap_or(TimeZone::UTC);
        self.bounds.each_ref().map(|it| parse_timestamp_in(it.as_ref()?, zone)?.try_into().ok())
    }
}

impl<'a> Mapping<'a> {
    /// Adds a mapping file. There is an error among the diagnostics unless it returns true.
    pub fn read(&mut self, text: &'a str, zones: Zones) -> (bool, Vec<Diagnostic>) {
        mapping::read(text, self, zones)
    }

    /// Overrides one key of the `log:` block.
    pub fn set(&mut self, key: &str, value: &str, zones: Zones) -> Result<(), String> {
        mapping::set(&mut self.log, (key, value), zones)
    }

    /// The first and the last instant to import, as timestamps.
    pub fn window(&self) -> [Option<String>; 2] {
        self.log.window().map(|time| time.map(write::timestamp))
    }

    fn has(&self, key: &str) -> bool {
        self.passed.0.iter().any(|it| it == key)
    }
}

/// `deliver` gets the scenario's text once nothing more can fail, while the decisions are being judged.
pub fn import(
    sources: &[Source],
    mapping: &Mapping,
    deliver: impl FnOnce(&str) + Send,
) -> Result<Imported, ImportError> {
    let (log, mut provenance, mut rows) = (&mapping.log, Provenance::default(), Vec::new());
    for (number, source) in (0..).zip(sources) {
        let (read, digest) = rayon::join(
            || read(source, (number, sources.len() > 1), log, &mut provenance),
            || Digest::of(&source.text),
        );
        let (read, licence) =
            read.map_err(|cause| ImportError::Log(format!("{}: {cause}", source.name)))?;
        let licence = log.licence.clone().unwrap_or(licence.into());
        provenance.sources.push(Credit {
            name: source.name.clone(),
            url: log.url.clone(),
            digest,
            licence,
        });
        if rows.is_empty() { rows = read } else { rows.extend(read) }
    }
    let timeline =
        Timeline::new(rows, sources, log, &mut provenance.notes).map_err(ImportError::Log)?;
    let delays = delays::estimate(&timeline.rows);
    provenance.describe(mapping, !delays.is_empty());
    let roles = mapping.roles.clone().unwrap_or_else(|| vec!["receiver".into()]);
    let roles = if mapping.has("roles") { Vec::new() } else { delays::roles(&roles, &delays) };
    let longest = delays.iter().map(|it| it.max_ns.0).max();
    let text = write::scenario(mapping, &provenance, &timeline, &roles, longest);
    if text.len() > FILE_BYTES_MAX {
        return Err(ImportError::Log(rows::too_much("256 MiB")));
    }

    let is_judged = mapping.text.is_some() || log.decisions.is_some();
    let (count, corrections) = (timeline.rows.len(), timeline.corrections);
    let span = (timeline.start.into(), timeline.horizon(longest, mapping.wait));
    let events = is_judged.then(|| timeline.into_events()).transpose();
    let events = events.map_err(ImportError::Log)?.unwrap_or_default();
    let uninformed =
        log.decisions.as_ref().map(|kind| late::uninformed(&events, kind, log.per.as_ref()));
    let uninformed_decisions = uninformed.transpose().map_err(ImportError::Log)?;
    let (scenario, diagnostics) =
        match mapping.text.map(|text| mapping::complete(text, span, events, roles)) {
            Some((None, errors)) => return Err(ImportError::Mapping(errors)),
            completed => completed.unwrap_or_default(),
        };
    let (wrong_decisions, ()) = rayon::join(|| scenario.and_then(late::wrong), || deliver(&text));
    Ok(Imported {
        text,
        diagnostics,
        events: count,
        corrections,
        provenance,
        delays,
        wrong_decisions,
        uninformed_decisions,
    })
}

/// The rows, and the licence that the format implies.
fn read(
    source: &Source,
    (number, is_one_of_several): (u32, bool),
    log: &Log,
    provenance: &mut Provenance,
) -> Result<(Vec<Row>, &'static str), String> {
    let text = source.text.trim_start_matches('\u{feff}');
    if source.content == Content::Listing {
        return Ok((Vec::new(), usgs::LICENCE));
    } else if source.content == Content::Earthquakes || usgs::is_geojson(text) {
        return Ok((usgs::read(text, number, provenance)?, usgs::LICENCE));
    }
    let stem = std::path::Path::new(&source.name).file_stem().and_then(|it| it.to_str());
    let unnamed = stem.filter(|_| is_one_of_several).unwrap_or("log");
    let log =
        Log { default_source: log.default_source.clone().or(Some(unnamed.into())), ..log.clone() };
    let read = match text.trim_start().as_bytes() {
        [b'{', ..] => json_lines::read,
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
            return Err(
                "this is one JSON array; write an object on each line, as `jq -c '.[]'` does"
                    .into(),
            );
        }
        // Whatever stands above the objects is then named as the mistake.
        _ if text.lines().take(5).any(|line| line.starts_with("{\"")) => json_lines::read,
        _ => table::read,
    };
    // How a date or a number is meant may show only further down.
    let (mut rows, mut evidence) = read(text, number, &log)?;
    if let Some(settled) = evidence.settle(&log)? {
        (rows, evidence) = read(text, number, &settled)?;
    }
    provenance.notes.extend(evidence.remarks(&log).map(|it| format!("{}: {it}", source.name)));
    Ok((rows, "not stated"))
}

impl Provenance {
    fn describe(&mut self, mapping: &Mapping, has_receipts: bool) {
        self.recorded.insert(0, "the events, with their times and payloads");
        self.recorded.extend(has_receipts.then_some("`received`, on each event that has it"));
        self.modelled.push(match (mapping.has("roles"), has_receipts) {
            (true, _) => "the roles and their links, from the mapping",
            (false, true) => {
                "the links, estimated from the receipts, for events without `received`"
            }
            (false, false) => "delivery, as instant, since no time of receipt is recorded",
        });
        self.modelled.extend(
            mapping.has("actors").then_some("the actors and their rules, from the mapping"),
        );
        self.modelled.push("every fault that a search tries");
        self.recorded.dedup();
        self.modelled.dedup();
    }
}
