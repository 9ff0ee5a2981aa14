use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use anyhow::{Context, bail};
use serde_json::json;
use world_core::escape;
use world_lang::{Outcome, SEMANTICS_EPOCH};

use super::{Evaluation, Printer, files};
use crate::output::Exit;

/// Call `main` and print its value
#[derive(clap::Args)]
pub struct Args {
    /// An `.ail` file that exports `main`
    file: PathBuf,
    /// The string that `main` takes [default: standard input]
    #[arg(allow_negative_numbers = true)]
    input: Option<String>,
    #[command(flatten)]
    modules: files::Modules,
    #[command(flatten)]
    evaluation: Evaluation,
}

pub(super) fn run(args: Args, mut printer: Printer) -> anyhow::Result<Exit> {
    let program = args.modules.compile(&args.file, &mut printer)?;
    let main = program
        .as_ref()
        .and_then(|program| program.main().map_err(|why| printer.report(&why)).ok());
    let Some(main) = main else { return printer.finish(Exit::NO, json!({}), "") };
    let options = args.evaluation.options();
    let input = match (args.input, main.takes_input()) {
        (Some(input), true) => input,
        (None, false) => String::new(),
        (Some(_), false) => bail!("this `main` takes no input"),
        (None, true) if io::stdin().is_terminal() => {
            bail!("`main` takes a string: give it after the file, or on standard input")
        }
        (None, true) => crate::text::read_from(io::stdin(), options.limits.memory_bytes.into())
            .context("cannot read standard input into the run's memory")?,
    };
    let Outcome { value, printed, steps } = main.run(&input, options);
    if !printer.json {
        print(&printed)?;
        if let Ok(Some(value)) = &value {
            print(value).and_then(|()| print("\n"))?;
        }
    }
    let value = value.map_err(|failure| printer.problem(&failure.problem)).ok().flatten();
    let mut fields = json!({"steps": steps, "semantics_epoch": SEMANTICS_EPOCH});
    fields["value"] = value.into();
    fields["printed"] = printed.into();
    printer.finish(Exit::YES, fields, "")
}

/// A pipe gets the exact bytes, and a terminal gets them as text that cannot drive it.
fn print(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        write!(out, "{}", escape::text(text))
    } else {
        out.write_all(text.as_bytes())
    }?;
    out.flush()
}
