use std::{
    io::{self, Write},
    path::PathBuf,
};

use anstyle::AnsiColor;
use serde_json::{Map, Value, json};
use world_core::{escape, prose::count};
use world_kernel::Z3;
use world_lang::prove::{Effort, Proof, Verdict};

use super::{Printer, files};
use crate::output::{Exit, Palette};

/// Prove each function's `ensures` with Z3
///
/// Exits 0 only if every contract is verified, 1 on a counterexample, and 2 if one is undecided.
#[derive(clap::Args)]
pub struct Args {
    /// The `.ail` files whose contracts to prove
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    modules: files::Modules,
    /// Exit 0 even if some contracts use what proofs cannot follow
    #[arg(long)]
    allow_skipped: bool,
    /// Work that Z3 may do on each query. It is counted, so the verdict is the same on any machine
    #[arg(long, value_name = "N", default_value_t = Effort::DEFAULT.resource_limit)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    resource_limit: u32,
    /// Recursive calls to follow
    #[arg(long, value_name = "N", default_value_t = Effort::DEFAULT.unroll)]
    unroll: u32,
    /// The Z3 program
    #[arg(long, value_name = "PROGRAM", default_value = "z3")]
    z3: PathBuf,
}

pub(super) fn run(args: Args, mut printer: Printer) -> anyhow::Result<Exit> {
    let solver = Z3 { program: args.z3, deadline: None };
    let effort = Effort { resource_limit: args.resource_limit, unroll: args.unroll };
    let (mut functions, mut verdicts) = (Vec::new(), Vec::new());
    for file in &args.files {
        let Some(program) = args.modules.compile(file, &mut printer)? else { continue };
        let file = file.display().to_string();
        for proof in program.prove(&solver, effort) {
            verdicts.push(proof.verdict.name());
            if printer.json {
                functions.push(describe(&file, &proof));
            } else {
                print(&proof, (args.files.len() > 1).then_some(&file))?;
            }
        }
    }
    let tally = |name| verdicts.iter().filter(|verdict| **verdict == name).count();
    let accepted = tally("verified") + if args.allow_skipped { tally("skipped") } else { 0 };
    let exit = match tally("counterexample") {
        0 if accepted == verdicts.len() => Exit::YES,
        0 => Exit::TROUBLE,
        _ => Exit::NO,
    };
    let summary = match verdicts.len() {
        0 if printer.errors > 0 => String::new(),
        0 => "nothing to prove: no function has an `ensures`".to_owned(),
        all => format!("{} of {} verified", tally("verified"), count(all, "contract")),
    };
    let version = printer.json.then(|| solver.version()).flatten();
    let fields =
        json!({"functions": functions, "solver": version, "resource_limit": effort.resource_limit});
    printer.finish(exit, fields, &summary)
}

fn print(proof: &Proof, file: Option<&String>) -> io::Result<()> {
    let palette = Palette::of(&io::stdout());
    let (color, detail) = match &proof.verdict {
        Verdict::Verified => (AnsiColor::Green, String::new()),
        Verdict::Counterexample { arguments, .. } => (AnsiColor::Red, format!(": {arguments}")),
        Verdict::Skipped(why) | Verdict::Unknown(why) => (AnsiColor::Yellow, format!(": {why}")),
        Verdict::Error(why) => (AnsiColor::Red, format!(": {why}")),
    };
    let style = palette.pick(color.on_default().bold());
    let file = file.map_or_default(|file| format!("{}: ", escape::line(file)));
    let mut out = io::stdout().lock();
    let (verdict, detail) = (proof.verdict.name(), escape::text(detail));
    writeln!(out, "{style}{verdict:<14}{style:#}  {file}{}{detail}", proof.function)?;
    for note in &proof.notes {
        writeln!(out, "{:<14}  note: {}", "", escape::text(note.to_string()))?;
    }
    if let Verdict::Counterexample { failure, .. } = &proof.verdict {
        writeln!(out, "{}\n", failure.problem.render(palette.color))?;
    }
    Ok(())
}

fn describe(file: &str, proof: &Proof) -> Value {
    let notes =
        proof.notes.iter().map(|note| json!({"code": note.code(), "message": note.to_string()}));
    let mut fields = json!({
        "file": file,
        "name": proof.function,
        "verdict": proof.verdict.name(),
        "notes": notes.collect::<Vec<_>>(),
    });
    match &proof.verdict {
        Verdict::Verified => {}
        Verdict::Counterexample { arguments, failure } => {
            let arguments = arguments.0.iter().map(|(name, value)| (name.clone(), json!(value)));
            fields["arguments"] = arguments.collect::<Map<_, _>>().into();
            fields["diagnostic"] = json!(failure.problem.locate());
        }
        Verdict::Skipped(why) | Verdict::Unknown(why) | Verdict::Error(why) => {
            fields["reason"] = json!(why)
        }
    }
    fields
}
