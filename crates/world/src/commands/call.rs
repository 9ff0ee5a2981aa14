use std::io::{self, Write};

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};
use world_core::escape;
use world_kernel::{Cancel, Door, Request};

use super::agent::Agent;
use crate::output::Exit;

const INPUT_BYTES_MAX: u64 = 32 << 20;

/// Call one of World's tools, and print its answer as JSON
///
/// The exit status is 1 if the call was denied, refused or held, or if its command failed.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  world call read --arg path=src/pay.rs --arg limit=20\n  world call exec -w fix --arg 'command=cargo test'"
)]
pub struct Args {
    /// As `world tool list` names it
    pub tool: String,
    /// An argument. It is text, unless the tool's schema gives it another type: then it is JSON
    #[arg(short, long, value_name = "KEY=VALUE")]
    pub arg: Vec<String>,
    /// The arguments as a JSON object, or `-` to read that from standard input
    #[arg(long, value_name = "JSON")]
    pub args: Option<String>,
    /// An idempotency key: a second call with it gets the first one's answer
    #[arg(long, value_name = "KEY")]
    pub key: Option<String>,
    /// Marks every entry that the call leads to
    #[arg(long, value_name = "ID")]
    pub correlation_id: Option<String>,
    /// The entry that led to this call
    #[arg(long, value_name = "INDEX")]
    pub causation_id: Option<u64>,
    /// Do nothing unless this entry is the last that changed the workspace's files
    #[arg(long, value_name = "INDEX")]
    pub revision: Option<u64>,
    #[command(flatten)]
    pub agent: Agent,
    /// The answer is JSON in any case
    #[arg(long)]
    pub json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let door = args.agent.connect(None, true)?;
    through(&*door, args)
}

pub fn through(door: &dyn Door, args: Args) -> anyhow::Result<Exit> {
    let request = Request {
        args: arguments(&args, door)?,
        tool: args.tool,
        agent: args.agent.name.unwrap_or_else(|| "shell".into()),
        key: args.key,
        correlation_id: args.correlation_id,
        causation_id: args.causation_id,
        revision: args.revision,
    };
    let reply = door.call(request, &Cancel::default());
    door.close()?;
    let reply = reply?;
    writeln!(io::stdout(), "{}", world_core::escape::json(&reply.text()))?;
    Ok(if reply.is_ok() { Exit::YES } else { Exit::NO })
}

fn arguments(args: &Args, door: &dyn Door) -> anyhow::Result<Map<String, Value>> {
    let mut all = match args.args.as_deref() {
        None => Ok(Map::new()),
        Some("-") => serde_json::from_str(&crate::text::read_input(INPUT_BYTES_MAX)?),
        Some(text) => serde_json::from_str(text),
    }
    .context("--args must be a JSON object")?;
    let schema = door.schema(&args.tool)?;
    for pair in &args.arg {
        let Some((key, text)) = pair.split_once('=') else {
            bail!("`{}` is not KEY=VALUE", escape::line(pair))
        };
        let kind = &schema["properties"][key]["type"];
        let is_text = kind.is_null()
            || kind == "string"
            || kind.as_array().is_some_and(|kinds| kinds.contains(&"string".into()));
        // What is not JSON stays text, and the tool says what it wanted.
        let value =
            serde_json::from_str(text).ok().filter(|_| !is_text).unwrap_or_else(|| text.into());
        ensure!(
            all.insert(key.into(), value).is_none(),
            "the argument `{}` is given twice",
            escape::line(key)
        );
    }
    Ok(all)
}
