//! The flags for a scenario that has a real program, shared by every command that plays worlds.

use std::{
    io::{self, Write},
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};
use serde::Serialize;
use world_core::escape;
use world_drive::{Access, Driven, Recording};
use world_sandbox::net::parse_port;
use world_sim::{Scenario, program::Trouble};

use super::page;
use crate::commands::outputs;

#[derive(clap::Args)]
#[command(next_help_heading = "Real programs (for a scenario with a `system:` block)")]
pub struct ProgramFlags {
    /// Leave the program out, and play the scenario's rules
    #[arg(long, conflicts_with_all = ["record", "replay"])]
    model: bool,
    /// Let the scenario use this port on the host's loopback, outside the sandbox
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_port)]
    allow_port: Vec<u16>,
    /// Record every exchange here [default: in World's state, until this scenario's next run]
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Start nothing, and take the program's answers from this recording
    #[arg(long, value_name = "FILE", conflicts_with = "record")]
    replay: Option<PathBuf>,
}

/// A result in JSON, with where its exchanges are.
#[derive(Serialize)]
pub struct Recorded<'a, T> {
    #[serde(flatten)]
    pub result: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recording: Option<&'a Recording>,
}

impl ProgramFlags {
    /// `None` if the worlds are to be played on the model.
    pub fn access(
        &self,
        file: &Path,
        scenario: &Scenario,
        jobs: Option<NonZeroUsize>,
    ) -> anyhow::Result<Option<Access>> {
        if self.model || scenario.system.is_none() {
            return require_rules(scenario).map(|()| None);
        }
        let folder = Path::new(".").join(file.parent().unwrap_or(file));
        let (record, replay) = (self.record.clone(), self.replay.clone());
        Ok(Some(Access {
            folder,
            cleanroom: None,
            ports: self.allow_port.clone(),
            record,
            replay,
            jobs,
        }))
    }

    /// A recording belongs to one scenario, so it is refused where that would be a surprise.
    pub fn expect_programs(&self, count: usize) -> anyhow::Result<()> {
        ensure!(
            count == 1 || self.record.is_none() && self.replay.is_none(),
            "--record and --replay need exactly one scenario with a `system:` block"
        );
        Ok(())
    }

    /// As [`outputs::check_apart`], with the recording that is to be made or read.
    pub fn check_outputs(
        &self,
        outputs: &[(&str, Option<&Path>)],
        inputs: impl Iterator<Item = PathBuf>,
    ) -> anyhow::Result<()> {
        let inputs: Vec<_> = inputs.chain(self.replay.clone()).collect();
        outputs::check_apart(&[outputs, &[("--record", self.record.as_deref())]].concat(), &inputs)
    }

    /// The flags that another command needs to reach the same program.
    pub fn for_another_command(&self) -> String {
        let ports = self.allow_port.iter().map(|port| format!(" --allow-port {port}"));
        let replay = self.replay.iter().map(|it| format!(" --replay {}", page::shell_word(it)));
        ports.chain(replay).chain(self.model.then(|| " --model".into())).collect()
    }
}

pub fn require_rules(scenario: &Scenario) -> anyhow::Result<()> {
    match scenario.rules.iter().find(|rule| !rule.is_modelled()) {
        Some(rule) => {
            bail!("the rule {} has no `when`, so only its program can decide it", rule.id)
        }
        None => Ok(()),
    }
}

/// For work whose result has no place for trouble.
pub fn untroubled<T>(driven: Driven<T>) -> anyhow::Result<T> {
    match driven.trouble {
        Some(trouble) => {
            show_output(&trouble);
            bail!("UNKNOWN: {trouble}")
        }
        None => Ok(driven.value),
    }
}

pub fn show_output(trouble: &Trouble) {
    if !trouble.output.is_empty() {
        let lines = escape::text(&trouble.output).replace('\n', "\n  | ");
        let _ = writeln!(io::stderr(), "The program's last output:\n  | {lines}");
    }
}
