use std::io::{self, IsTerminal};

use anyhow::{Context, bail};
use serde_json::json;
use world_kernel::Question;

use super::project;
use crate::{
    output::{self, Exit},
    render,
};

const REPLY_BYTES_MAX: u64 = 64 << 20;

/// Say who wrote a line or made an entry: the call, its plan, its approval and goal, and what had been read
///
/// Every hash on the way is recomputed. The exit status is 1 if nothing is known of the target, and 2 if a link is broken.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  world why src/pay.rs:42\n  world why head\n  world call read --arg path=README.md | world why"
)]
pub struct Args {
    /// FILE:LINE; an entry's index, `head` or a digest; key:IDEMPOTENCY_KEY; or `-` for a tool's answer on standard input
    #[arg(default_value = "-", hide_default_value = true)]
    pub target: String,
    /// For a line, look at this workspace's file and not the host's. For a key, look in this workspace
    #[arg(short, long, value_name = "NAME")]
    pub workspace: Option<String>,
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let question = match &*args.target {
        "-" if io::stdin().is_terminal() => {
            bail!("give a target, such as FILE:LINE, or pipe a tool's answer in")
        }
        "-" => Question::Reply(
            serde_json::from_str(&crate::text::read_input(REPLY_BYTES_MAX)?)
                .context("standard input is not a tool's answer")?,
        ),
        _ => Question::Target { text: args.target.clone(), workspace: args.workspace },
    };
    let project = project::open_to_read()?;
    let Some(why) = project.why(&question)? else {
        let is_key = args.target.starts_with("key:");
        if args.json {
            output::print_json(
                &json!({"entry": null, "receipt": is_key.then_some("not-started")}),
            )?;
        }
        match question {
            Question::Reply(_) => output::tell("no call in this log gave that answer"),
            _ if is_key => output::tell("not started: no call with that key had any effect"),
            _ => return Ok(project::tell_not_found(&project, &args.target)),
        }
        return Ok(Exit::NO);
    };
    match args.json {
        true => output::print_json(&why)?,
        false => render::why::write(&mut io::stdout().lock(), &project, &why)?,
    }
    Ok(exit(why.broken.is_empty(), why.entry.is_some()))
}

pub fn exit(is_sound: bool, is_known: bool) -> Exit {
    match (is_sound, is_known) {
        (false, _) => Exit::TROUBLE,
        (true, false) => Exit::NO,
        (true, true) => Exit::YES,
    }
}
