//! Three parts for an agent to play with the gate's tools. None is believed: the gate recomputes.

use serde_json::{Map, Value};
use world_core::escape;

const ARGUMENT_BYTES_MAX: usize = 4096;

pub struct Prompt {
    pub name: &'static str,
    pub description: &'static str,
    /// Each is required, and has a description.
    pub arguments: &'static [(&'static str, &'static str)],
    text: &'static str,
}

const SCENARIO: (&str, &str) = ("scenario", "The path of the scenario that fails");
const REPAIR: (&str, &str) = ("repair", "The path of its repair");

pub const ALL: [Prompt; 3] = [
    Prompt {
        name: "investigator",
        description: "Find and explain the late, lost or repeated message that breaks a scenario",
        arguments: &[("scenario", "The path of the scenario")],
        text: include_str!("../prompts/investigator.md"),
    },
    Prompt {
        name: "repairer",
        description: "Repair a failing scenario without asking less of it",
        arguments: &[SCENARIO, REPAIR],
        text: include_str!("../prompts/repairer.md"),
    },
    Prompt {
        name: "skeptic",
        description: "Try to refute a repair",
        arguments: &[SCENARIO, REPAIR],
        text: include_str!("../prompts/skeptic.md"),
    },
];

/// The arguments follow the text as JSON strings, so that none can pass for an instruction.
pub fn render(name: &str, arguments: &Map<String, Value>) -> Result<String, String> {
    let prompt = ALL.iter().find(|prompt| prompt.name == name);
    let prompt =
        prompt.ok_or_else(|| format!("there is no prompt named `{:.100}`", escape::line(name)))?;
    prompt.arguments.iter().try_fold(format!("{}\n", prompt.text), |text, (name, _)| {
        let is_path = |value: &&Value| {
            value.as_str().is_some_and(|it| (1..=ARGUMENT_BYTES_MAX).contains(&it.len()))
        };
        let path = arguments
            .get(*name)
            .filter(is_path)
            .ok_or_else(|| format!("`{name}` must be a path"))?;
        Ok(format!("{text}The {name}'s path: {}\n", escape::json(&path.to_string())))
    })
}
