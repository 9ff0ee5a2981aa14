use std::{io, time::Duration};

use serde_json::json;
use world_core::duration;
use world_kernel::{Goal, Grant, OnTimeout, Policy};

use super::project;
use crate::{
    output::{self, Exit},
    render::governed,
};

/// State what a workspace is for, what it may spend and touch, and what must pass before apply
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  world goal set fix 'Round half to even' --protect tests/ --check 'cargo test' --budget Workspace.Exec=worktree:40"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set the goal, in place of any other. The workspace is made if there is none
    Set(Box<Set>),
    /// Print the goal, with what is left of its budgets
    Show { name: Option<String> },
    /// Run those of the goal's checks that have not passed on the files as they are
    Check { name: Option<String> },
    /// Take the goal away
    Clear { name: Option<String> },
}

#[derive(clap::Args)]
struct Set {
    /// The workspace [default: the latest], then the goal in words
    #[arg(value_name = "[NAME] TEXT", num_args = 0..=2)]
    words: Vec<String>,
    /// The goal in words, if it is not given after the name
    #[arg(long)]
    text: Option<String>,
    /// A limit on top of whatever grants a session brings
    #[arg(long, value_name = "EFFECT=SCOPE:BUDGET", value_parser = typed)]
    budget: Vec<Grant>,
    /// A path, or a pattern as in .gitignore, that must not change
    #[arg(long, value_name = "PATH", value_parser = protected)]
    protect: Vec<String>,
    /// A shell line that must pass in the workspace before it is applied
    #[arg(long, value_name = "COMMAND", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    check: Vec<String>,
    /// Hold each use of this effect until a person approves it
    #[arg(long, value_name = "EFFECT[=SCOPE]", value_parser = gate)]
    ask: Vec<Grant>,
    /// How long a request waits for a person [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    approval_timeout: Option<Duration>,
    /// What then: cancel; escalate, which waits twice more; or if-granted, which goes on only within the grants
    #[arg(long, value_name = "POLICY", default_value = "cancel", value_parser = on_timeout)]
    on_timeout: OnTimeout,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let project = project::open()?;
    let held = match args.command {
        Command::Set(set) => {
            let Set { mut words, text, budget, protect, check, ask, approval_timeout, on_timeout } =
                *set;
            let is_name = words.len() == 1 && project.has_workspace(&words[0])?;
            let text = text.or_else(|| words.pop_if(|_| !is_name)).ok_or_else(|| {
                anyhow::anyhow!("say the goal in words, after the workspace's name")
            })?;
            anyhow::ensure!(words.len() <= 1, "the goal is given twice");
            let protect = protect
                .into_iter()
                .map(|pattern| project.location.pattern_in_project(pattern))
                .collect::<Result<_, _>>()?;
            let goal = Goal {
                text,
                budgets: budget,
                protect,
                checks: check,
                ask,
                approval_timeout,
                on_timeout,
            };
            project.set_goal(words.first().map(String::as_str), Some(goal))?
        }
        Command::Show { name } => project.holdings(name.as_deref())?,
        Command::Clear { name } => project.set_goal(name.as_deref(), None)?,
        Command::Check { name } => {
            let checks = project.check_goal(name.as_deref())?;
            let breach = project.breach(name.as_deref())?;
            if args.json {
                output::print_json(&json!({"checks": checks, "breach": breach}))?;
            } else if checks.is_empty() && breach.is_none() {
                output::tell("there is no check to run");
            } else {
                governed::write_fields(&mut io::stdout(), governed::standing(&checks, &breach))?;
            }
            return Ok(if breach.is_none() && checks.iter().all(|it| it.passed == Some(true)) {
                Exit::YES
            } else {
                Exit::NO
            });
        }
    };
    match &held.goal {
        _ if args.json => output::print_json(&held)?,
        Some(goal) => {
            let fields =
                [("workspace", held.workspace.clone())].into_iter().chain(governed::goal(goal));
            governed::write_fields(
                &mut io::stdout(),
                fields.chain(held.goal_budgets.iter().map(|left| ("left", left.to_string()))),
            )?
        }
        None => output::tell(format!("{} has no goal", held.workspace)),
    }
    Ok(Exit::YES)
}

fn protected(text: &str) -> Result<String, String> {
    Policy::parse_hidden(text).map_err(|_| "write a path, or a pattern such as `tests/**`")?;
    super::sandbox_flags::one_pattern(text)
}

/// A limit that missed its file would hold nothing back.
fn typed(text: &str) -> Result<Grant, String> {
    Grant::typed(text, |path| project::locate()?.pattern_in_project(path))
}

fn gate(text: &str) -> Result<Grant, String> {
    typed(&format!("{text}{}:unlimited", if text.contains('=') { "" } else { "=*" }))
}

fn on_timeout(text: &str) -> Result<OnTimeout, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "write cancel, escalate or if-granted")
}
