//! One file for each command.

mod agent;
mod apply;
mod approve;
mod backup;
mod call;
mod checkpoint;
mod compare;
mod completions;
mod defer;
mod demo;
mod deny;
mod diff;
mod discard;
mod doctor;
mod explore;
mod forget;
mod fork;
mod gate;
mod gc;
mod genome;
mod goal;
mod grant;
mod inbox;
mod key;
mod lang;
mod log;
mod ls;
mod manual;
mod mcp;
mod outputs;
mod project;
mod provenance;
pub mod remote;
mod replay;
mod restore;
mod run;
mod sandbox_flags;
mod scenario;
mod serve;
mod show;
mod target;
mod token;
mod tool;
mod top;
mod trust;
mod undo;
mod verify;
mod watch;
mod why;

use crate::{output, output::Exit};

// Only the flags of the command that is run are built.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    Demo(demo::Args),
    Run(Box<run::Args>),
    Ls(ls::Args),
    Diff(diff::Args),
    Apply(apply::Args),
    Undo(undo::Args),
    Discard(discard::Args),
    Fork(fork::Args),
    Trust(trust::Args),
    Mcp(Box<mcp::Args>),
    Call(call::Args),
    Tool(tool::Args),
    Grant(grant::Args),
    Goal(goal::Args),
    Compare(compare::Args),
    Inbox(inbox::Args),
    Approve(approve::Args),
    Deny(deny::Args),
    Defer(defer::Args),
    Why(why::Args),
    Replay(replay::Args),
    Provenance(provenance::Args),
    Target(target::Args),
    Top(top::Args),
    Watch(watch::Args),
    Serve(Box<serve::Args>),
    Token(token::Args),
    Log(log::Args),
    Show(show::Args),
    Verify(verify::Args),
    Checkpoint(checkpoint::Args),
    Key(key::Args),
    Forget(forget::Args),
    Gc(gc::Args),
    Backup(backup::Args),
    Restore(restore::Args),
    Doctor(doctor::Args),
    Explore(explore::Args),
    Scenario(scenario::Args),
    Genome(genome::Args),
    Gate(gate::Args),
    Completions(completions::Args),
    Manual(manual::Args),
    Lang(lang::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Run(args) => Ok(output::passing_on(run::run(*args))),
            Self::Ls(args) => ls::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Apply(args) => apply::run(args),
            Self::Undo(args) => undo::run(args),
            Self::Discard(args) => discard::run(args),
            Self::Fork(args) => fork::run(args),
            Self::Trust(args) => trust::run(args),
            Self::Mcp(args) => mcp::run(*args),
            Self::Call(args) => call::run(args),
            Self::Tool(args) => tool::run(args),
            Self::Grant(args) => grant::run(args),
            Self::Goal(args) => goal::run(args),
            Self::Compare(args) => compare::run(args),
            Self::Inbox(args) => inbox::run(args),
            Self::Approve(args) => approve::run(args),
            Self::Deny(args) => deny::run(args),
            Self::Defer(args) => defer::run(args),
            Self::Why(args) => why::run(args),
            Self::Replay(args) => replay::run(args),
            Self::Provenance(args) => provenance::run(args),
            Self::Target(args) => target::run(args),
            Self::Top(args) => top::run(args),
            Self::Watch(args) => watch::run(args),
            Self::Serve(args) => serve::run(*args),
            Self::Token(args) => token::run(args),
            Self::Log(args) => log::run(args),
            Self::Show(args) => show::run(args),
            Self::Verify(args) => verify::run(args),
            Self::Checkpoint(args) => checkpoint::run(args),
            Self::Key(args) => key::run(args),
            Self::Forget(args) => forget::run(args),
            Self::Gc(args) => gc::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Restore(args) => restore::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Explore(args) => explore::run(args),
            Self::Scenario(args) => scenario::run(args),
            Self::Genome(args) => genome::run(args),
            Self::Gate(args) => gate::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Manual(args) => manual::run(args),
            Self::Lang(args) => lang::run(args),
        }
    }
}
