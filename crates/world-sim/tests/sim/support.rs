use std::ops::Range;

use world_sim::{Fault, Model, Selection};

pub fn model(text: &str) -> Model {
    model_with(text, &[], Selection::Listed)
}

pub fn model_with(text: &str, library: &[&str], selection: Selection) -> Model {
    let loaded = world_sim::load(text, library, selection);
    let problems = (&loaded.diagnostics, &loaded.library_diagnostics);
    Model::new(loaded.scenario.unwrap_or_else(|| panic!("{problems:#?}\n{text}")))
}

pub fn schedule(model: &Model, text: &str) -> Vec<Fault> {
    let (schedule, diagnostics) = world_sim::load_schedule(text, &model.scenario);
    schedule.unwrap_or_else(|| panic!("{diagnostics:#?}\n{text}"))
}

/// The seeds of a property test. `WORLD_SIM_SEEDS=5000..90000` tries others.
pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(range) = std::env::var("WORLD_SIM_SEEDS") else { return 0..usual };
    let (first, end) = range.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// One rule of one actor, which acts or rests.
pub fn story_with(role: &str, rule: &str, events: &str, more: &str) -> Model {
    model(&format!(
        "id: story\nclock: {{horizon: 100s}}\nroles: [{role}]\nevents: [{events}]\n{more}\n\
         actors: [{{id: clerk, role: desk, rules: [{{id: rule, then: act, otherwise: rest, {rule}}}]}}]"
    ))
}
