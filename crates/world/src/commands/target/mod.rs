//! `world target`: a file for each group of its commands.

mod create;
mod exec;
mod files;
mod lifecycle;
mod show;

use world_kernel::target::Handle;

use crate::output::Exit;

/// Try untrusted programs in disposable sandboxes, each run observed and sealed into a signed bundle
#[derive(clap::Args)]
#[command(after_help = "Example:
  world target create lab --input src
  world target exec lab -- make -C src check
  world target stop lab --bundle run.tar")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Create(Box<create::Args>),
    Exec(exec::Exec),
    Shell(exec::Shell),
    Adb(exec::Adb),
    /// Copy a file or folder from the workspace into a target
    Push(files::Push),
    /// Copy a file or folder from a target into the workspace
    Pull(files::Copy),
    Export(files::Export),
    Capture(files::Capture),
    /// End a target's commands and seal its run; its files stay until its next command
    Stop(lifecycle::Ending),
    Bundle(lifecycle::Bundle),
    Show(show::Show),
    Ls(show::Ls),
    Renew(lifecycle::Renew),
    /// Seal any open run, and start a clean generation under today's policy
    Reset(lifecycle::Reset),
    Quarantine(lifecycle::Quarantine),
    /// Seal any open run, and remove the target; its bundles stay in the store
    Destroy(lifecycle::Ending),
}

#[derive(clap::Args)]
struct Which {
    /// The target. With a generation, the request is refused once that has passed
    #[arg(value_name = "NAME[@GENERATION]")]
    target: Handle,
    /// Refuse unless the target is still at this revision
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
}

impl Which {
    fn handle(&self) -> Handle {
        Handle { revision: self.revision, ..self.target.clone() }
    }
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    match args.command {
        Command::Create(args) => create::run(*args),
        Command::Exec(args) => Ok(exec::exec(args)),
        Command::Shell(args) => Ok(exec::shell(args)),
        Command::Adb(args) => Ok(exec::adb(args)),
        Command::Push(args) => files::push(args),
        Command::Pull(args) => files::pull(args),
        Command::Export(args) => files::export(args),
        Command::Capture(args) => files::capture(args),
        Command::Stop(args) => lifecycle::stop(args),
        Command::Bundle(args) => lifecycle::bundle(args),
        Command::Show(args) => show::show(args),
        Command::Ls(args) => show::ls(args),
        Command::Renew(args) => lifecycle::renew(args),
        Command::Reset(args) => lifecycle::reset(args),
        Command::Quarantine(args) => lifecycle::quarantine(args),
        Command::Destroy(args) => lifecycle::destroy(args),
    }
}
