//! The commands that work against a server. They print what it answers, since the store is not here to look into.

use std::{
    env,
    io::{self, BufRead, BufReader, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use world_core::escape;
use world_kernel::{Error, Location, Question};
use world_server::Client;

use super::{Command, agent::Agent, call, project::Choice, tool};
use crate::output::{self, Exit};

pub fn run(command: Command, server: &str) -> anyhow::Result<Exit> {
    let token = env::var("WORLD_TOKEN")
        .context("--server needs a token in $WORLD_TOKEN; `world token mint` makes one")?;
    let [authority, identity] =
        ["WORLD_CA_FILE", "WORLD_CLIENT_CERT"].map(|name| env::var_os(name).map(Into::into));
    let client = Client::new(server, token.trim().into(), authority, identity)?;
    let is_lookup = matches!(command, Command::Show(_) | Command::Why(_) | Command::Inbox(_));
    carry_out(command, client).or_else(|error| match error.downcast_ref() {
        Some(Error::NotFound(what)) if is_lookup => {
            output::tell(what);
            Ok(Exit::NO)
        }
        _ => Err(error),
    })
}

fn carry_out(command: Command, client: Client) -> anyhow::Result<Exit> {
    match command {
        Command::Call(args) => call::through(&acting(client, &args.agent)?, args),
        Command::Tool(tool::Args { command: tool::Command::List(agent), json }) => {
            tool::list(&acting(client, &agent)?, json)
        }
        Command::Mcp(args) => {
            ensure!(
                args.sandbox == Default::default(),
                "the sandbox's flags are the server's to give"
            );
            Ok(world_server::serve_mcp_on_stdio(
                Arc::new(acting(client, &args.agent)?),
                String::new(),
            )
            .map(|()| Exit::YES)?)
        }
        Command::Ls(args) => {
            list(client.get(&["workspaces"], &[])?, "workspaces", args.json, |it| {
                format!(
                    "{}  revision {}, {} changed",
                    word(&it["name"]),
                    it["revision"],
                    it["changes"]
                )
            })
        }
        Command::Diff(args) => {
            let (name, paths) = chosen(&client, args.choice)?;
            ensure!(
                paths.is_empty() && !args.stat,
                "against a server, a diff is of the whole workspace, and in full"
            );
            let diff = client.get(&["workspaces", &name, "diff"], &[])?;
            if args.json {
                return print(&diff, true);
            }
            let patch = diff["patch"].as_str().unwrap_or_default();
            ensure!(
                !(args.raw && patch.contains("\nBinary files ")),
                "a binary file has changed, and a server's patch cannot hold one"
            );
            io::stdout()
                .write_all(if args.raw { patch.into() } else { escape::text(patch) }.as_bytes())?;
            ensure!(diff["truncated"] != true, "the patch is cut short at the server's limit");
            Ok(Exit::YES)
        }
        Command::Apply(args) => {
            let (name, paths) = chosen(&client, args.choice)?;
            changed(
                &client.post(&["workspaces", &name, "apply"], &json!({"paths": paths}))?,
                args.json,
            )
        }
        Command::Discard(args) => changed(
            &client
                .post(&["workspaces", &or_latest(&client, args.name)?, "discard"], &json!({}))?,
            args.json,
        ),
        Command::Undo(args) => changed(&client.post(&["undo"], &json!({}))?, args.json),
        Command::Log(args) => {
            let from = args
                .last
                .map(|last| {
                    client
                        .get(&["head"], &[])
                        .map(|head| head["size"].as_u64().unwrap_or(0).saturating_sub(last))
                })
                .transpose()?;
            log(&client, from.unwrap_or(0), args.follow, args.json)
        }
        Command::Show(args) if args.reference.parse::<u64>().is_ok() => {
            print(&client.get(&["log", &args.reference], &[])?, args.json)
        }
        Command::Show(args) => {
            ensure!(
                args.raw || !io::stdout().is_terminal(),
                "against a server, an object comes as its exact bytes; redirect it, or give --raw"
            );
            Ok(io::copy(&mut client.open(&["objects", &args.reference], &[])?, &mut io::stdout())
                .map(|_| Exit::YES)?)
        }
        Command::Why(args) => {
            let target = match Question::split_line(&args.target) {
                Some((path, line)) if !args.target.starts_with("key:") => {
                    format!("{}:{line}", from_top(path)?.display())
                }
                _ => args.target,
            };
            let query: Vec<_> = [("target", &*target)]
                .into_iter()
                .chain(args.workspace.as_deref().map(|name| ("workspace", name)))
                .collect();
            let why = client.get(&["why"], &query)?;
            print(&why, args.json)
                .map(|_| super::why::exit(why["broken"] == json!([]), !why["entry"].is_null()))
        }
        Command::Inbox(args) => match args.id {
            Some(id) => print(&client.get(&["approvals", &id.to_string()], &[])?, args.json),
            None => list(client.get(&["approvals"], &[])?, "requests", args.json, |it| {
                format!(
                    "{}  {} in {} asks for: {}",
                    it["id"],
                    word(&it["agent"]),
                    word(&it["workspace"]),
                    it["authority"]
                )
            }),
        },
        Command::Approve(args) => {
            let (grant, seconds) = (
                args.grant.map(|grant| grant.to_string()),
                args.lease.map(|lease| lease.as_secs()),
            );
            decide(
                &client,
                &args.ids,
                "approve",
                json!({"only": all_from_top(args.only)?, "grant": grant, "seconds": seconds, "always": args.always}),
                args.json,
            )
        }
        Command::Deny(args) => {
            decide(&client, &args.ids, "deny", json!({"reason": args.reason}), args.json)
        }
        Command::Defer(args) => {
            decide(&client, &[args.id], "defer", json!({"seconds": args.wait.as_secs()}), args.json)
        }
        _ => bail!(
            "with --server there are call, tool list, mcp, ls, diff, apply, discard, undo, log, show, why, inbox, approve, deny and defer"
        ),
    }
}

fn acting(mut client: Client, agent: &Agent) -> anyhow::Result<Client> {
    ensure!(
        agent.grant.is_empty() && agent.lease.is_none() && agent.name.is_none(),
        "against a server, the grants and the agent's name are the token's"
    );
    client.workspace.clone_from(&agent.workspace);
    Ok(client)
}

/// The first word is the workspace, and the rest are paths.
fn chosen(
    client: &Client,
    Choice { words, paths }: Choice,
) -> anyhow::Result<(String, Vec<PathBuf>)> {
    let mut words = words.into_iter();
    let name = or_latest(client, words.next().map(|name| name.to_string_lossy().into()))?;
    Ok((name, all_from_top(words.map(Into::into).chain(paths))?))
}

/// The server's paths start at the project's top, and typed ones where the user stands, if that is in a project.
fn from_top(typed: &Path) -> anyhow::Result<PathBuf> {
    let here = Location::of_process()
        .ok()
        .filter(|here| typed.is_relative() || typed.starts_with(&here.root));
    let path = here.map_or_else(|| Ok(typed.into()), |here| here.path_from_top(typed))?;
    Ok(if path == Path::new("") { ".".into() } else { path })
}

fn all_from_top(typed: impl IntoIterator<Item = PathBuf>) -> anyhow::Result<Vec<PathBuf>> {
    typed.into_iter().map(|path| from_top(&path)).collect()
}

fn or_latest(client: &Client, name: Option<String>) -> anyhow::Result<String> {
    let latest = || {
        client.get(&["workspaces"], &[])?["items"][0]["name"]
            .as_str()
            .map(String::from)
            .context("the token sees no workspace")
    };
    name.map_or_else(latest, Ok)
}

fn log(client: &Client, mut from: u64, follow: bool, as_json: bool) -> anyhow::Result<Exit> {
    let write = |entry: &Value| match as_json {
        true => output::print_json(entry),
        false => Ok(writeln!(
            io::stdout(),
            "{:>4}  {}  {:19}  {}",
            entry["index"].to_string(),
            word(&entry["time"]),
            word(&entry["kind"]),
            word(&entry["data"]["name"])
        )?),
    };
    if follow {
        for line in
            BufReader::new(client.open(&["log", "stream"], &[("from", &from.to_string())])?).lines()
        {
            line?
                .strip_prefix("data: ")
                .map(|entry| write(&serde_json::from_str(entry)?))
                .transpose()?;
        }
        bail!("the server ended the stream");
    }
    loop {
        let page = client.get(&["log"], &[("from", &from.to_string()), ("limit", "500")])?;
        page["items"].as_array().into_iter().flatten().try_for_each(write)?;
        match page["next"].as_u64().filter(|&next| page["more"] == true && next > from) {
            Some(next) => from = next,
            None => return Ok(Exit::YES),
        }
    }
}

fn decide(
    client: &Client,
    ids: &[u64],
    verb: &str,
    body: Value,
    as_json: bool,
) -> anyhow::Result<Exit> {
    super::approve::check_terminal()?;
    let mut exit = Exit::YES;
    for id in ids {
        let decided = client.post(&["approvals", &id.to_string(), verb], &body)?;
        exit = if decided["result"]["ok"] == false { Exit::NO } else { exit };
        match as_json {
            true => output::print_json(&decided)?,
            false => output::tell(decided["result"]["refused"].as_str().map_or_else(
                || format!("request {id} is {}", word(&decided["standing"])),
                String::from,
            )),
        }
    }
    Ok(exit)
}

fn list(
    mut answer: Value,
    key: &str,
    as_json: bool,
    line: impl Fn(&Value) -> String,
) -> anyhow::Result<Exit> {
    if as_json {
        return print(&json!({key: answer["items"].take()}), true);
    }
    answer["items"]
        .as_array()
        .into_iter()
        .flatten()
        .try_for_each(|item| writeln!(io::stdout(), "{}", escape::text(line(item))))?;
    Ok(Exit::YES)
}

fn changed(answer: &Value, as_json: bool) -> anyhow::Result<Exit> {
    if as_json {
        return print(answer, true);
    }
    for key in ["withheld", "auto_run", "stale"]
        .into_iter()
        .filter(|key| answer[key].as_array().is_some_and(|all| !all.is_empty()))
    {
        output::tell(format!("{key}: {}", answer[key]));
    }
    list(json!({"items": answer["changes"]}), "", false, |change| {
        format!("{:8}  {}", word(&change["kind"]), word(&change["path"]))
    })
}

fn print(answer: &Value, as_json: bool) -> anyhow::Result<Exit> {
    match as_json {
        true => output::print_json(answer)?,
        false => writeln!(io::stdout(), "{}", escape::text(format!("{answer:#}")))?,
    }
    Ok(Exit::YES)
}

fn word(value: &Value) -> String {
    escape::line(value.as_str().unwrap_or_default())
}
