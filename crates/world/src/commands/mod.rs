//! One file for each command.

mod apply;
mod backup;
mod checkpoint;
mod completions;
mod diff;
mod discard;
mod doctor;
mod explore;
mod forget;
mod fork;
mod gc;
mod genome;
mod key;
mod lang;
mod log;
mod ls;
mod project;
mod restore;
mod run;
mod scenario;
mod show;
mod trust;
mod undo;
mod verify;

use crate::output::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Run(Box<run::Args>),
    Ls(ls::Args),
    Diff(diff::Args),
    Apply(apply::Args),
    Undo(undo::Args),
    Discard(discard::Args),
    Fork(fork::Args),
    Trust(trust::Args),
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
    Completions(completions::Args),
    Lang(lang::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Run(args) => run::run(*args),
            Self::Ls(args) => ls::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Apply(args) => apply::run(args),
            Self::Undo(args) => undo::run(args),
            Self::Discard(args) => discard::run(args),
            Self::Fork(args) => fork::run(args),
            Self::Trust(args) => trust::run(args),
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
            Self::Completions(args) => completions::run(args),
            Self::Lang(args) => lang::run(args),
        }
    }
}
