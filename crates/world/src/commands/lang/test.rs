use std::{
    io::{self, Write},
    path::PathBuf,
};

use serde_json::{Value, json};
use world_core::prose::count;
use world_lang::{Problem, Row, RowError};

use super::{Evaluation, Printer, files};
use crate::output::{Exit, Palette};

/// Run the `tests [...]` rows of each function
#[derive(clap::Args)]
pub struct Args {
    /// The `.ail` files whose rows to run
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    modules: files::Modules,
    #[command(flatten)]
    evaluation: Evaluation,
}

pub(super) fn run(args: Args, mut printer: Printer) -> anyhow::Result<Exit> {
    let color = Palette::of(&io::stdout()).color;
    let (mut rows, mut passed, mut failed, mut not_run) = (Vec::new(), 0, 0, 0);
    for file in &args.files {
        let Some(program) = args.modules.compile(file, &mut printer)? else { continue };
        for row in program.test(args.evaluation.options()) {
            match row.result {
                Ok(()) => passed += 1,
                Err(RowError::NotRun) => not_run += 1,
                Err(_) => failed += 1,
            }
            let problem = row.result.as_ref().err().and_then(RowError::problem);

            if printer.json {
                rows.push(describe(&file.display().to_string(), &row, problem));
            } else if let Some(problem) = problem {
                writeln!(io::stdout(), "{}\n", problem.render(color))?;
            }
        }
    }
    let mut summary = match passed + failed {
        0 if printer.errors > 0 => String::new(),
        0 => "no rows: put `tests [(input, expected)]` before a function's body".to_owned(),
        _ => format!("{} passed, {failed} failed", count(passed, "row")),
    };

    if not_run > 0 {
        summary +=
            &format!(", {not_run} not run: their file reached the limit on failures or on steps");
    }
    let exit = if failed + not_run == 0 { Exit::YES } else { Exit::NO };
    let fields = json!({"passed": passed, "failed": failed, "not_run": not_run, "rows": rows});
    printer.finish(exit, fields, &summary)
}

fn describe(file: &str, row: &Row, problem: Option<&Problem>) -> Value {
    let mut fields = match &row.result {
        Ok(()) => json!({"result": "passed"}),
        Err(RowError::Differs { expected, actual, .. }) => {
            json!({"result": "failed", "expected": expected, "actual": actual})
        }
        Err(RowError::Stopped(failure)) => json!({"result": "failed", "stop": failure.stop.code()}),
        Err(RowError::NotRun) => json!({"result": "not_run"}),
    };
    fields["file"] = json!(file);
    fields["function"] = json!(row.function);
    fields["row"] = json!(row.number);
    if let Some(problem) = problem {
        fields["diagnostic"] = json!(problem.locate());
    }
    fields
}
