//! A program that has passed checking, and running its `main`.

use std::{fmt, sync::Arc};

use world_core::Diagnostic;

use crate::{
    check::{self, Facts, types::Type},
    eval::{
        self, Stop,
        code::{Code, Place},
        heap::Value,
        machine::{Clauses, Machine},
    },
    limits::{Limits, checking_fuel},
    load::{self, Loader, Module},
    source::{Problem, Report, Source, listing},
    syntax::ast::{Ast, FunctionId},
};

/// Checked and compiled. It never changes, so any number of threads may run it at once.
pub struct Program {
    pub(crate) ast: Ast,
    pub(crate) facts: Facts,
    pub(crate) code: Code,
    modules: Vec<Module>,
    warnings: Report,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub limits: Limits,
    /// Evaluate `requires` and `ensures` at each call.
    pub check_contracts: bool,
}

/// A program's exported `main`, which takes a string or nothing.
#[derive(Clone, Copy)]
pub struct Main<'p> {
    pub(crate) program: &'p Program,
    pub(crate) function: FunctionId,
}

#[derive(Debug)]
pub struct Outcome {
    /// As `show` gives it. `None` is the value `()`.
    pub value: Result<Option<String>, Failure>,
    /// All that `println` wrote.
    pub printed: String,
    pub steps: u64,
}

/// A run that stopped, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", problem.diagnostic.message)]
pub struct Failure {
    pub stop: Stop,
    pub problem: Box<Problem>,
}

impl Program {
    /// Checks `entry` and all that it imports. The report has every independent error.
    pub fn compile(entry: Source, loader: &mut Loader) -> Result<Self, Report> {
        let mut report = Report::default();
        let (ast, modules) = load::load(entry, loader, &mut report);
        let bytes = modules.iter().map(|module| module.source.text().len()).sum();
        let facts = check::check(&ast, &modules, checking_fuel(bytes), &mut report);
        report.sort();
        if report.error_count() > 0 {
            return Err(report);
        }
        let code = eval::compile::compile(&ast, &facts, &modules);
        Ok(Self { ast, facts, code, modules, warnings: report })
    }

    /// Compiles one file that imports only from `std/`.
    pub fn standalone(source: Source) -> Result<Self, Report> {
        Self::compile(source, &mut |_| Err("a transition may import only from `std/`".to_owned()))
    }

    pub fn warnings(&self) -> &Report {
        &self.warnings
    }

    pub fn main(&self) -> Result<Main<'_>, Report> {
        let mut functions = self.entry().file.functions();
        let found = functions.find(|&id| self.name_of(id) == "main");
        let diagnostic = match found.map(|id| (id, &self.ast[id], self.facts.signature(id))) {
            None => Diagnostic::error("main", "there is no function named `main`"),
            Some((_, main, _)) if !main.exported => {
                Diagnostic::error("main", "`main` is not exported").at(main.name.span.range(), "")
            }
            Some((function, _, ty)) if matches!(ty.params[..], [Type::STRING | Type::UNIT]) => {
                return Ok(Main { program: self, function });
            }
            Some((_, main, _)) => {
                Diagnostic::error("main", "`main` must take one string, or nothing")
                    .at(main.signature.range(), "")
            }
        };
        Err(self.refuse(diagnostic.help("write `export func main(input: string) -> string`")))
    }

    pub(crate) fn refuse(&self, diagnostic: Diagnostic) -> Report {
        let mut report = Report::default();
        report.push(&self.entry().source, diagnostic);
        report
    }

    pub(crate) fn entry(&self) -> &Module {
        &self.modules[self.modules.len() - 1]
    }

    pub(crate) fn module_of(&self, function: FunctionId) -> &Module {
        &self.modules[self.facts.signature(function).module]
    }

    pub(crate) fn name_of(&self, function: FunctionId) -> &str {
        &self.ast[self.ast[function].name.symbol]
    }

    pub(crate) fn problem(&self, function: FunctionId, diagnostic: Diagnostic) -> Box<Problem> {
        Box::new(Problem { source: Arc::clone(&self.module_of(function).source), diagnostic })
    }

    pub(crate) fn machine(&self, options: Options) -> Machine<'_> {
        let clauses = if options.check_contracts { Clauses::All } else { Clauses::None };
        Machine::new(self, options.limits, clauses)
    }

    /// Points at the innermost code outside the standard library, in a run that began at `root`.
    pub(crate) fn failure(&self, machine: &Machine, stop: Stop, root: FunctionId) -> Failure {
        let mut trace = machine.trace().filter(|place| !self.module_of(place.function).is_std);
        let place =
            trace.next().unwrap_or(Place { function: root, span: self.ast[root].name.span });
        let mut callers: Vec<_> = trace.map(|caller| self.name_of(caller.function)).collect();
        let name = self.name_of(place.function);
        callers.dedup();
        let callers = listing(callers.into_iter().skip_while(|caller| *caller == name));
        let message = format!("{}, in `{name}`", stop.describe(machine.limits));
        let mut diagnostic = Diagnostic::error(stop.code(), message).at(place.span.range(), "");
        diagnostic.help = match stop {
            Stop::DepthLimit => Some("a call in tail position takes no depth".to_owned()),
            _ => (!callers.is_empty()).then(|| format!("called from {callers}")),
        };
        Failure { stop, problem: self.problem(place.function, diagnostic) }
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("module", &self.entry().path).finish_non_exhaustive()
    }
}

impl Main<'_> {
    pub fn takes_input(self) -> bool {
        self.program.facts.signature(self.function).params == [Type::STRING]
    }

    /// A `main` that takes nothing ignores `input`.
    pub fn run(self, input: &str, options: Options) -> Outcome {
        let mut machine = self.program.machine(options);
        let value = self.evaluate(&mut machine, input);
        let value = value.map_err(|stop| self.program.failure(&machine, stop, self.function));
        Outcome { value, steps: machine.steps_used(), printed: machine.printed }
    }

    fn evaluate<'a>(
        self,
        machine: &mut Machine<'a>,
        input: &'a str,
    ) -> Result<Option<String>, Stop> {
        let argument = if self.takes_input() {
            Value::String(machine.heap.string(input)?)
        } else {
            Value::UNIT
        };
        let value = machine.call(self.function, &[argument])?;
        if self.program.facts.signature(self.function).returns == Type::UNIT {
            return Ok(None);
        }
        let shown = machine.show(value)?;
        Ok(Some(machine.heap.text.take(shown)))
    }
}
