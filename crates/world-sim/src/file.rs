//! The files that users write: scenarios, invariants and schedules, in YAML or JSON.

mod invariants;
pub mod mapping;
mod reader;
mod readings;
mod request;
mod rules;
mod scenario;
mod schedule;
mod shape;
mod system;

use std::path::Path;

use serde_json::Value;
use world_core::{Diagnostic, yaml};

pub use self::{
    scenario::EVENTS_MAX,
    shape::schema,
    yaml::{BYTES_MAX as FILE_BYTES_MAX, printable},
};
use crate::{fault::Fault, scenario::Scenario};

/// Which of the known invariants a scenario is checked against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection<'a> {
    /// Those that it lists. If it lists none, those of the library, and that decisions are right.
    Listed,
    /// Those, and also this one if it is known.
    With(&'a str),
    All,
}

/// The first label of each diagnostic holds the path to the mistake, such as `events[3].at`.
pub struct Loaded {
    /// Missing if any file has an error.
    pub scenario: Option<Scenario>,
    pub diagnostics: Vec<Diagnostic>,
    /// For each file of the library, in order.
    pub library_diagnostics: Vec<Vec<Diagnostic>>,
}

/// Where a scenario's folder of invariants is looked for, in turn, from the scenario's own folder.
pub const LIBRARY_FOLDERS: [&str; 2] = ["invariants", "../invariants"];

/// Editors and archivers leave hidden files such as `._core.yaml`, which do not count.
pub fn is_library_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
        && path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml")
}

/// Reads a scenario. `library` holds the texts of the files in its folder of invariants.
pub fn load(text: &str, library: &[&str], selection: Selection) -> Loaded {
    let mut declared = Vec::new();
    let (results, library_diagnostics): (Vec<_>, _) = library
        .iter()
        .map(|text| {
            reader::read(text, |it, root| invariants::read_library(it, root, &mut declared))
        })
        .unzip();
    let (scenario, diagnostics) =
        reader::read(text, |it, root| scenario::read(it, root, declared, selection));
    let scenario = scenario.filter(|_| results.iter().all(Option::is_some));
    Loaded { scenario, diagnostics, library_diagnostics }
}

/// Reads a schedule. There is one only if no diagnostic is an error.
pub fn load_schedule(text: &str, scenario: &Scenario) -> (Option<Vec<Fault>>, Vec<Diagnostic>) {
    reader::read(text, |reader, root| {
        reader.start = scenario.start;
        schedule::read(reader, root, scenario)
    })
}

/// Reads a schedule back from its JSON, just as it would be read from a file.
pub(crate) fn reload_schedule(json: &Value, scenario: &Scenario) -> Option<Vec<Fault>> {
    load_schedule(&printable(&json.to_string()), scenario).0
}
