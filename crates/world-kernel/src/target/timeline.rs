//! A run laid out in time: its commands, what each took, and what they ran and called.

use jiff::Timestamp;
use serde::Deserialize;
use world_core::Raw;
use world_sandbox::{Load, Observation, Seen, net::Attempt};

use super::{Act, Run, Target};
use crate::{Event, Project, Result, history::activity};

/// Of a longer run, only the end is read. Its bundle holds all.
const ENTRIES_MAX: usize = 1000;
const OBSERVED_BYTES_MAX: usize = 2 << 20;

#[derive(Debug)]
pub struct Timeline {
    /// The run's start, unless [`Timeline::is_cut`].
    pub from: Timestamp,
    pub to: Timestamp,
    pub is_cut: bool,
    /// These three are oldest first.
    pub commands: Vec<Command>,
    /// Programs, connections and requests to a device.
    pub observations: Vec<Observation>,
    pub attempts: Vec<(Timestamp, Attempt)>,
    /// When each of the run's incidents was logged, in their order.
    pub incidents: Vec<Timestamp>,
    /// How many batches of observations were forgotten.
    pub forgotten: usize,
}

#[derive(Debug)]
pub struct Command {
    pub entry: u64,
    pub argv: Vec<Raw>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    /// `None` while it runs, and if it was lost.
    pub exit_status: Option<u8>,
    /// One for each second in which it changed.
    pub samples: Vec<(Timestamp, Load)>,
}

#[derive(Deserialize)]
struct Line {
    command: Option<u64>,
    #[serde(flatten)]
    observation: Observation,
}

impl Project {
    pub fn timeline(&self, target: &Target, run: &Run) -> Result<Timeline> {
        let among = run.id..run.sealed.unwrap_or(u64::MAX);
        let entries = activity::of_target(&self.store, &target.name, among, ENTRIES_MAX)?;
        let incidents = run.incidents.iter().map(|it| Ok(self.store.entry(it.entry)?.time));
        let mut timeline = Timeline {
            from: run.started,
            to: run.ended.unwrap_or_else(Timestamp::now),
            is_cut: true,
            commands: Vec::new(),
            observations: Vec::new(),
            attempts: Vec::new(),
            incidents: incidents.collect::<Result<_>>()?,
            forgotten: 0,
        };
        for (entry, _) in &run.open {
            self.command_in(&mut timeline, *entry)?;
        }
        let mut bytes = 0;
        for entry in entries {
            if bytes > OBSERVED_BYTES_MAX {
                break;
            }
            (timeline.from, timeline.is_cut) = (entry.time, entry.index != run.id);
            let act = match Event::of(&entry)? {
                Event::Target(event) => event.act,
                Event::NetAttempt { attempt, .. } => {
                    timeline.attempts.push((entry.time, attempt));
                    continue;
                }
                _ => continue,
            };
            match act {
                Act::CommandStarted { .. } => drop(self.command_in(&mut timeline, entry.index)?),
                Act::CommandFinished { started, outcome, .. } => {
                    let command = self.command_in(&mut timeline, started)?;
                    command.ended = Some(entry.time);
                    command.exit_status = outcome.map(|outcome| outcome.exit_status());
                }
                Act::Observed { lines, .. } if self.is_forgotten(lines)? => timeline.forgotten += 1,
                Act::Observed { lines, .. } => {
                    let text = self.store.get(lines)?;
                    let excess = text.len().saturating_sub(OBSERVED_BYTES_MAX - bytes);
                    let cut = memchr::memchr(b'\n', &text[excess..]).filter(|_| excess > 0);
                    bytes += text.len();
                    self.add_observations(&mut timeline, &text[cut.map_or(0, |at| excess + at)..])?;
                }
                _ => {}
            }
        }
        timeline.commands.sort_by_key(|command| command.entry);
        timeline.commands.iter_mut().for_each(|it| it.samples.sort_by_key(|(time, _)| *time));
        timeline.observations.sort_by_key(|observation| observation.time_us);
        timeline.attempts.reverse();
        Ok(timeline)
    }

    fn add_observations(&self, timeline: &mut Timeline, text: &[u8]) -> Result<()> {
        for line in serde_json::Deserializer::from_slice(text).into_iter() {
            let Line { command, observation } = line.map_err(std::io::Error::from)?;
            match (&observation.seen, command) {
                (&Seen::Usage(load), Some(command)) => {
                    let time = Timestamp::from_microsecond(observation.time_us as i64);
                    let time = time.unwrap_or(timeline.to);
                    self.command_in(timeline, command)?.samples.push((time, load));
                }
                (Seen::Processes { found: true, .. } | Seen::Connections { .. }, _)
                | (Seen::Device { .. }, _) => timeline.observations.push(observation),
                _ => {}
            }
        }
        Ok(())
    }

    /// A command may have begun before the part that is read.
    fn command_in<'a>(&self, timeline: &'a mut Timeline, entry: u64) -> Result<&'a mut Command> {
        let commands = &mut timeline.commands;
        if let Some(known) = commands.iter().rposition(|command| command.entry == entry) {
            return Ok(&mut commands[known]);
        }
        let start = self.store.entry(entry)?;
        let arguments = start.content.data["command"].as_str().and_then(|it| it.parse().ok());
        Ok(commands.push_mut(Command {
            entry,
            argv: arguments.map_or_default(|arguments| self.arguments(arguments)),
            started: start.time,
            ended: None,
            exit_status: None,
            samples: Vec::new(),
        }))
    }
}
