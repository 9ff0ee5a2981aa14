//! Runs the inline test rows.

use world_core::Diagnostic;

use crate::{
    Failure, Options, Problem, Program, Stop,
    eval::{heap::Value, machine::Machine},
    limits::DIAGNOSTICS_MAX,
    syntax::ast::{self, FunctionId},
};

/// A file's rows may use this many times the step limit of one, so that many rows that all loop
/// still end soon.
const STEP_LIMITS_PER_FILE: u64 = 8;

#[derive(Debug)]
pub struct Row<'p> {
    pub function: &'p str,
    /// Among the function's rows, from 1.
    pub number: usize,
    pub result: Result<(), RowError>,
}

#[derive(Debug)]
pub enum RowError {
    /// The values are as source would write them, and cut short if they are large.
    Differs {
        expected: String,
        actual: String,
        problem: Box<Problem>,
    },
    Stopped(Failure),
    /// Too many of the file's earlier rows failed, or they used up its steps.
    NotRun,
}

impl RowError {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Differs { problem, .. } | Self::Stopped(Failure { problem, .. }) => Some(problem),
            Self::NotRun => None,
        }
    }
}

impl Program {
    /// Runs each row of the entry file, in order.
    pub fn test(&self, options: Options) -> impl Iterator<Item = Row<'_>> {
        let functions = self.entry().file.functions();
        let rows = functions.flat_map(|id| (1..).zip(&self.ast[id].rows).map(move |row| (id, row)));
        let mut steps_left = options.limits.steps.saturating_mul(STEP_LIMITS_PER_FILE).max(1);
        let mut failures = 0;
        rows.map(move |(function, (number, row))| {
            let mut machine = self.machine(options);
            let result = match steps_left > 0 && failures < DIAGNOSTICS_MAX {
                true => self.row(&mut machine, function, number, row),
                false => Err(RowError::NotRun),
            };
            failures += usize::from(result.is_err());
            steps_left = steps_left.saturating_sub(machine.steps_used());
            Row { function: self.name_of(function), number, result }
        })
    }

    fn row(
        &self,
        machine: &mut Machine,
        function: FunctionId,
        number: usize,
        row: &ast::Row,
    ) -> Result<(), RowError> {
        let title = format!("row {number} of `{}`", self.name_of(function));
        let pair = machine.run(self.code.rows[&row.call]).and_then(|pair| {
            let Value::Tuple(cells) = pair else { return Err(Stop::Internal) };
            let &[actual, expected] = machine.heap.get(cells) else { return Err(Stop::Internal) };
            Ok((!machine.heap.equal(actual, expected)?).then_some([actual, expected]))
        });
        match pair {
            Ok(None) => Ok(()),
            Ok(Some(values)) => {
                let [actual, expected] = values.map(|value| machine.excerpt(value));
                let (from_actual, from_expected) = around_difference(&actual, &expected);
                let diagnostic = Diagnostic::error("failed-row", format!("{title} failed"))
                    .at(self.ast[row.expected].span.range(), "")
                    .help(format!("expected {from_expected}\n but got {from_actual}"));
                Err(RowError::Differs {
                    expected,
                    actual,
                    problem: self.problem(function, diagnostic),
                })
            }
            Err(stop) => {
                let mut failure = self.failure(machine, stop, function);
                failure.problem.diagnostic.message.insert_str(0, &format!("{title} stopped: "));
                Err(RowError::Stopped(failure))
            }
        }
    }
}

/// Short values whole, and of long ones, such as plans, the part where they first differ.
fn around_difference(a: &str, b: &str) -> (String, String) {
    const WIDTH: usize = 100;
    let same = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
    let start = if a.len().max(b.len()) <= WIDTH { 0 } else { same.saturating_sub(WIDTH / 3) };
    let window = |text: &str| {
        let mut rest = text.chars().skip(start);
        let shown: String = rest.by_ref().take(WIDTH).collect();
        let mark = |is_cut: bool| if is_cut { "…" } else { "" };
        format!("{}{shown}{}", mark(start > 0), mark(rest.next().is_some()))
    };
    (window(a), window(b))
}
