//! The commands that work against a server. They print what it answers, since the store is not here to look into.

use std::{
    env,
    io::{self, IsTerminal, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use world_core::{Digest, Raw, escape};
use world_kernel::{Error, FileChange, Location, Question, Selection};
use world_server::Client;

use super::{Command, agent::Agent, call, project::Choice, tool};
use crate::{
    output::{self, Exit},
    render::summary,
};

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
            if args.raw {
                save(&client, &["workspaces", &name, "patch"])?;
            } else {
                let patch = diff["patch"].as_str().unwrap_or_default();
                io::stdout().write_all(escape::text(patch).as_bytes())?;
            }
            tell_notes(&diff);
            ensure!(
                args.raw || diff["truncated"] != true,
                "the patch is cut short at the server's limit; --raw gives all of it"
            );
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
            let from = args.last.map(|count| start_of_last(&client, count)).transpose()?;
            log(&client, from.unwrap_or(0), args.follow, args.json)
        }
        Command::Show(args) if args.reference == "head" => {
            print(&client.get(&["log", &start_of_last(&client, 1)?.to_string()], &[])?, args.json)
        }
        Command::Show(args) if args.reference.parse::<u64>().is_ok() => {
            print(&client.get(&["log", &args.reference], &[])?, args.json)
        }
        Command::Show(args) => {
            ensure!(
                args.reference.parse::<Digest>().is_ok(),
                "against a server, give an entry's index, `head`, or an object's whole digest"
            );
            ensure!(
                args.raw || !io::stdout().is_terminal(),
                "against a server, an object comes as its exact bytes; redirect it, or give --raw"
            );
            save(&client, &["objects", &args.reference]).map(|()| Exit::YES)
        }
        Command::Why(args) => {
            ensure!(
                args.target != "-",
                "against a server, name a line, a key or an entry; a tool's answer has its entry in `world.entry`"
            );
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
            Some(id) => {
                let request = client.get(&["approvals", &id.to_string()], &[])?;
                if !args.json && request["standing"] == "pending" {
                    let name = word(&request["workspace"]);
                    output::tell(format!(
                        "`world --server URL diff {name}` shows its workspace's changes"
                    ));
                }
                print(&request, args.json)
            }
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

fn chosen(client: &Client, choice: Choice) -> anyhow::Result<(String, Vec<Raw>)> {
    let Selection { workspace, paths } = choice.split(|word| {
        let all = client.get(&["workspaces"], &[])?;
        Ok(items(&all).any(|workspace| workspace["name"] == word))
    })?;
    Ok((or_latest(client, workspace)?, all_from_top(paths)?))
}

/// The server's paths start at the project's top, and typed ones where the user stands, if that is in a project.
fn from_top(typed: &Path) -> anyhow::Result<PathBuf> {
    let here = Location::of_process()
        .ok()
        .filter(|here| typed.is_relative() || typed.starts_with(&here.root));
    let path = here.map_or_else(|| Ok(typed.into()), |here| here.path_from_top(typed))?;
    Ok(if path == Path::new("") { ".".into() } else { path })
}

fn all_from_top(typed: Vec<PathBuf>) -> anyhow::Result<Vec<Raw>> {
    typed.iter().map(|path| from_top(path).map(Raw::new)).collect()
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

fn save(client: &Client, route: &[&str]) -> anyhow::Result<()> {
    client.download(route, &[], |bytes| anyhow::Ok(io::stdout().write_all(bytes)?))?;
    Ok(io::stdout().flush()?)
}

/// Where the last so many entries begin. The token may see few of the log's, so it looks back ever further.
fn start_of_last(client: &Client, count: u64) -> anyhow::Result<u64> {
    let size = client.get(&["head"], &[])?["size"].as_u64().unwrap_or(0);
    let mut reach = count;
    loop {
        let (from, mut seen) = (size.saturating_sub(reach), Vec::new());
        each_entry(client, from, |entry| {
            seen.extend(entry["index"].as_u64());
            Ok(())
        })?;
        match seen.len().checked_sub(count as usize) {
            Some(earlier) => return Ok(seen.get(earlier).copied().unwrap_or(size)),
            None if from == 0 => return Ok(0),
            None => reach = reach.saturating_mul(8),
        }
    }
}

fn log(client: &Client, from: u64, follow: bool, as_json: bool) -> anyhow::Result<Exit> {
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
    if !follow {
        return each_entry(client, from, write).map(|()| Exit::YES);
    }
    let mut unread = Vec::new();
    client.download(&["log", "stream"], &[("from", &from.to_string())], |bytes| {
        unread.extend(bytes);
        let whole = unread.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        for line in unread.drain(..whole).as_slice().split(|&byte| byte == b'\n') {
            line.strip_prefix(b"data: ")
                .map(|it| write(&serde_json::from_slice(it)?))
                .transpose()?;
        }
        anyhow::Ok(())
    })?;
    bail!("the server ended the stream")
}

fn each_entry(
    client: &Client,
    mut from: u64,
    mut visit: impl FnMut(&Value) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    loop {
        let page = client.get(&["log"], &[("from", &from.to_string()), ("limit", "500")])?;
        items(&page).try_for_each(&mut visit)?;
        match page["next"].as_u64().filter(|&next| page["more"] == true && next > from) {
            Some(next) => from = next,
            None => return Ok(()),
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
    items(&answer).try_for_each(|item| writeln!(io::stdout(), "{}", escape::text(line(item))))?;
    Ok(Exit::YES)
}

fn changed(answer: &Value, as_json: bool) -> anyhow::Result<Exit> {
    if as_json {
        return print(answer, true);
    }
    let changes: Vec<FileChange> = Deserialize::deserialize(&answer["changes"])?;
    let merged: Option<Vec<Raw>> = Deserialize::deserialize(&answer["merged"])?;
    let listed = summary::list_changes(&changes, &merged.unwrap_or_default());
    tell_notes(answer);
    Ok(listed.map(|()| Exit::YES)?)
}

fn tell_notes(answer: &Value) {
    answer["notes"].as_array().into_iter().flatten().map(word).for_each(output::tell);
}

fn items(answer: &Value) -> impl Iterator<Item = &Value> {
    answer["items"].as_array().into_iter().flatten()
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
