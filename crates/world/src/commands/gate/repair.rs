use std::path::{Path, PathBuf};

use world_gate::{Kind, RepairCheck, Specimen};

use super::verdict::tone;
use crate::{
    commands::scenario::{input::Library, page::Page, program::ProgramFlags},
    output,
    output::Exit,
};

/// Tell a real repair of a scenario from one that decides nothing or asks less
///
/// Exits with 0 if it is real, 1 if it is hollow, and 2 if it cannot tell.
#[derive(clap::Args)]
pub struct Args {
    /// The scenario that fails
    before: PathBuf,
    /// Its repair
    after: PathBuf,
    #[command(flatten)]
    library: Library,
    /// The most worlds to try in each
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    budget: Option<u64>,
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    program: ProgramFlags,
}

pub fn run(args: Args) -> anyhow::Result<Exit> {
    args.program.expect_programs(2)?;
    let load = |path: &Path| {
        let model = args.library.load(path, args.library.selection())?;
        let access = args.program.access(path, &model.scenario, None)?;
        anyhow::Ok(Specimen { model, access, budget: args.budget })
    };
    let repair = world_gate::check_repair(&load(&args.before)?, &load(&args.after)?)?;
    let (exit, conclusion) = match repair.verdict {
        Kind::Failed => (Exit::NO, "the repair is rejected"),
        Kind::Unknown => (Exit::TROUBLE, "it cannot be told whether the repair is real"),
        _ => (Exit::YES, "the repair is real"),
    };
    if args.json {
        return output::print_json(&repair).map(|()| exit);
    }
    let mut page = Page::new();
    for RepairCheck { name, kind, result } in &repair.checks {
        let label = if kind.holds() { "PASS" } else { kind.name() };
        let colon = if result.is_empty() { "" } else { ": " };
        page.labelled(
            tone(*kind),
            format_args!("{label:<7}"),
            format_args!(" {name}{colon}{result}"),
        )?;
    }
    page.blank()?;
    page.labelled(tone(repair.verdict), repair.verdict, format_args!(": {conclusion}"))?;
    repair.relies_on.iter().try_for_each(|it| page.line(format_args!("  It assumes that {it}")))?;
    page.finish()?;
    Ok(exit)
}
