use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};
use world_core::{duration, prose::count};
use world_kernel::{Grant, Minting, Token};

use super::project;
use crate::{
    output::{self, Exit},
    render::governed,
};

/// Mint, list and revoke the tokens that `world serve` takes
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  world token mint -w fix --holder ci --grant Workspace.Read=worktree:unlimited --for 8h\n  world token mint --owner"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new token, once. It asks for a terminal
    Mint(Mint),
    /// List the tokens, without their secrets, which are not kept
    List,
    /// End a token, and the commands that it started
    Revoke {
        /// Its id, its holder, or the token itself
        token: String,
    },
}

#[derive(clap::Args)]
struct Mint {
    /// The one workspace that it can see, which is made if there is none
    #[arg(short, long, value_name = "NAME", required_unless_present = "owner")]
    workspace: Option<String>,
    /// What it may do, in place of the defaults: everything inside its workspace
    #[arg(long, value_name = "EFFECT=SCOPE:BUDGET")]
    grant: Vec<Grant>,
    /// How long it lasts
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", value_parser = duration::parse)]
    lease: Duration,
    /// Whom the log names for its calls
    #[arg(long, value_name = "NAME")]
    holder: Option<String>,
    /// For a person, who may also decide that workspace's requests, apply it and discard it
    #[arg(long)]
    person: bool,
    /// For you: a person's token that sees every workspace
    #[arg(long, conflicts_with = "workspace")]
    owner: bool,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    let (project, mut out) = (project::open()?, io::stdout().lock());
    match args.command {
        Command::Mint(Mint { workspace, grant, lease, holder, person, owner }) => {
            ensure!(io::stdin().is_terminal(), "a token is minted by a person, at a terminal");
            let expires = super::agent::expiry(lease)?;
            let (secret, token) = project.mint(Minting {
                holder,
                workspace,
                grants: grant,
                expires,
                is_person: person || owner,
            })?;
            if args.json {
                let mut minted = describe(&token);
                minted["token"] = secret.into();
                output::json_line(out, &minted)?;
            } else {
                writeln!(out, "{secret}")?;
                output::tell(format!(
                    "that is token {}, until {}; it is not shown again",
                    token.id(),
                    governed::local(expires)
                ));
            }
        }
        Command::List if args.json => output::json_line(
            out,
            &json!({"tokens": Vec::from_iter(project.tokens()?.iter().map(describe))}),
        )?,
        Command::List => {
            for token in project.tokens()? {
                let workspace = token.bound.as_ref().map_or("every workspace", |(_, name)| name);
                let role = if token.is_person { "person" } else { "agent" };
                writeln!(
                    out,
                    "{}  {:7}  {}  {role:6}  {} in {workspace}",
                    token.id(),
                    state(&token),
                    governed::local(token.expires),
                    token.holder
                )?;
            }
        }
        Command::Revoke { token } => {
            let revoked = project.revoke_tokens(&token)?;
            match args.json {
                true => output::json_line(
                    out,
                    &json!({"revoked": Vec::from_iter(revoked.iter().map(Token::id))}),
                )?,
                false => output::tell(format!("revoked {}", count(revoked.len(), "token"))),
            }
        }
    }
    Ok(Exit::YES)
}

fn describe(token: &Token) -> Value {
    json!({
        "id": token.id(),
        "holder": token.holder,
        "workspace": token.bound.as_ref().map(|(_, name)| name),
        "person": token.is_person,
        "grants": Vec::from_iter(token.grants.iter().map(Grant::to_string)),
        "expires": token.expires,
        "state": state(token),
    })
}

fn state(token: &Token) -> &'static str {
    match (token.revoked, token.expires <= Timestamp::now()) {
        (true, _) => "revoked",
        (false, true) => "expired",
        (false, false) => "live",
    }
}
