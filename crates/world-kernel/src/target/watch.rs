//! All that happens in targets, as one stream that can be left and taken up again. It is read from
//! the log, so a reader holds no run up, and misses nothing by being slow.

use std::{fmt, str::FromStr};

use serde_json::{Value, json};

use super::Act;
use crate::{Event, Project, Result};

/// A place in the stream: an entry, and a line among its observations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub entry: u64,
    pub line: u64,
}

pub struct Watched {
    pub cursor: Cursor,
    /// An object with `cursor`, `target`, `run` and `kind`.
    pub line: Value,
}

impl Project {
    /// The lines of one entry, if it is about a target.
    pub fn watched(&self, index: u64) -> Result<Vec<Watched>> {
        let entry = self.store.entry(index)?;
        let about = match Event::of(&entry)? {
            Event::Target(event) => event,
            Event::NetAttempt { started, .. } => match Event::of(&self.store.entry(started)?)? {
                Event::Target(event) => event,
                _ => return Ok(Vec::new()),
            },
            _ => return Ok(Vec::new()),
        };
        let mut data = entry.content.data;
        let lines = match about.act {
            Act::Observed { lines, .. } if self.is_forgotten(lines)? => {
                vec![
                    json!({"kind": "observation", "signal": "gap", "cause": "these observations were forgotten"}),
                ]
            }
            Act::Observed { lines, gaps, .. } => {
                let text = self.store.get(lines)?;
                let mut all: Vec<Value> = text
                    .split(|&byte| byte == b'\n')
                    .filter_map(|line| serde_json::from_slice(line).ok())
                    .collect();
                all.retain(|line| line["signal"] != "gap");
                all.extend(gaps.iter().map(|gap| json!({"signal": "gap", "of": gap.signal, "cause": gap.cause, "count": gap.count, "command": gap.within})));
                all.iter_mut().for_each(|line| line["kind"] = json!("observation"));
                all
            }
            act => {
                if let Act::CommandStarted { command, .. } = act
                    && entry.content.kind != "net.attempt"
                {
                    data["argv"] = json!(self.arguments(command));
                }
                vec![json!({"kind": entry.content.kind, "time": entry.time, "data": data})]
            }
        };
        let run = about.run.or((entry.content.kind == "target.run_started").then_some(index));
        let place = |(mut line, number): (Value, u64)| {
            let cursor = Cursor { entry: index, line: number };
            (line["cursor"], line["target"], line["run"]) =
                (json!(cursor.to_string()), json!(about.target), json!(run));
            Watched { cursor, line }
        };
        Ok(lines.into_iter().zip(0..).map(place).collect())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.entry, self.line)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('.')
            .and_then(|(entry, line)| entry.parse().ok().zip(line.parse().ok()));
        numbers
            .map(|(entry, line)| Self { entry, line })
            .ok_or("give a line's `cursor`, such as `42.0`")
    }
}
