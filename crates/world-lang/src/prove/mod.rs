//! Proves contracts with an SMT solver.
//!
//! `verified` claims this, for all arguments that meet `requires`: the call never divides by zero,
//! reads past a list or breaks a callee's `requires`, and if it returns, `ensures` holds. The solver
//! is believed only when it says that no counterexample exists. One that it finds is run for real.

mod builtins;
mod encode;
mod model;
mod operators;
mod sorts;
mod terms;

use std::fmt;

use self::{
    encode::{Obligations, Outside},
    model::Answer,
    terms::Term,
};
use crate::{
    Failure, Limits, Program, Stop,
    check::types::Types,
    eval::machine::{Clauses, Machine},
    syntax::ast::{FunctionId, PatternKind},
};

/// Runs Z3, which this crate cannot.
pub trait Solver {
    /// Returns what a fresh solver prints for an SMT-LIB script.
    fn run(&self, script: &str) -> Result<String, SolverError>;
}

#[derive(Debug, thiserror::Error)]
pub enum SolverError {
    /// It is not installed, or was stopped for its time or memory. The verdict is `unknown`.
    #[error("{0}")]
    Unavailable(String),
    /// The verdict is `error`.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug)]
pub struct Effort {
    /// Z3's `rlimit` for each query. It counts work, so one version gives the same answers anywhere.
    pub resource_limit: u32,
    /// How many times a function is inlined into itself.
    pub unroll: u32,
}

impl Effort {
    pub const DEFAULT: Self = Self { resource_limit: 5_000_000, unroll: 10 };
}

#[derive(Debug)]
pub struct Proof<'p> {
    pub function: &'p str,
    pub verdict: Verdict,
    pub notes: Vec<Note>,
}

#[derive(Debug)]
pub enum Verdict {
    Verified,
    /// The evaluator ran these arguments, and failed.
    Counterexample {
        arguments: Arguments,
        failure: Failure,
    },
    /// Outside what can be put to the solver.
    Skipped(String),
    Unknown(String),
    Error(String),
}

/// Each parameter's name, and its value as source would write it.
#[derive(Debug)]
pub struct Arguments(pub Vec<(String, String)>);

/// What a reader should know beside a verdict.
#[derive(Debug)]
pub enum Note {
    /// With arguments that do, if the solver found some.
    Overflow(Option<Arguments>),
    Vacuous,
    RepeatsBody,
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Counterexample { .. } => "counterexample",
            Self::Skipped(_) => "skipped",
            Self::Unknown(_) => "unknown",
            Self::Error(_) => "error",
        }
    }
}

impl Note {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Overflow(_) => "overflow",
            Self::Vacuous => "vacuous",
            Self::RepeatsBody => "repeats-body",
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overflow(Some(arguments)) => {
                write!(f, "a call can stop on overflow: {arguments}")
            }
            Self::Overflow(None) => f.write_str("a call may stop on overflow"),
            Self::Vacuous => {
                f.write_str("no call meets `requires` and returns, so this proves nothing")
            }
            Self::RepeatsBody => {
                f.write_str("`ensures` only repeats the body, so it says nothing new")
            }
        }
    }
}

impl fmt::Display for Arguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> =
            self.0.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        f.write_str(&if pairs.is_empty() { "no arguments".to_owned() } else { pairs.join(", ") })
    }
}

impl Program {
    /// Proves each function of the entry file that has an `ensures`, in order.
    pub fn prove<'p>(
        &'p self,
        solver: &dyn Solver,
        effort: Effort,
    ) -> impl Iterator<Item = Proof<'p>> {
        let mut types = self.facts.types.clone();
        let functions =
            self.entry().file.functions().filter(|&id| !self.ast[id].ensures.is_empty());
        functions.map(move |function| {
            let mut notes = Vec::new();
            let verdict = match obligations(self, &mut types, function, effort.unroll) {
                Ok(obligations) => {
                    notes.extend(obligations.repeats_body.then_some(Note::RepeatsBody));
                    let session = Session { program: self, function, solver, effort, obligations };
                    session.decide(&mut notes).unwrap_or_else(|undecided| undecided)
                }
                Err(outside) => Verdict::Skipped(outside.to_string()),
            };
            Proof { function: self.name_of(function), verdict, notes }
        })
    }
}

/// Recursion that branches is unrolled less deeply, until the formula is of a bearable size.
fn obligations(
    program: &Program,
    types: &mut Types,
    function: FunctionId,
    unroll: u32,
) -> Result<Obligations, Outside> {
    match encode::encode(program, types, function, unroll) {
        Err(Outside::TooLarge) if unroll > 0 => obligations(program, types, function, unroll / 2),
        result => result,
    }
}

struct Session<'a> {
    program: &'a Program,
    function: FunctionId,
    solver: &'a dyn Solver,
    effort: Effort,
    obligations: Obligations,
}

/// What the evaluator made of a model.
struct Replay {
    arguments: Arguments,
    /// `None` if the call returned, or if the arguments do not meet `requires`.
    failure: Option<Failure>,
}

impl Session<'_> {
    /// `Err` is a verdict too: one that the solver gave no ground for.
    fn decide(&self, notes: &mut Vec<Note>) -> Result<Verdict, Verdict> {
        let Obligations { fault, too_deep, overflow, any_overflow, returns, unroll, .. } =
            &self.obligations;
        // Asked even if it is plainly false, so that nothing is ever verified without a solver.
        if let Some(first) = self.ask(fault.text())? {
            return Ok(self.refute(first, &format!("(and {fault} (not {any_overflow}))")));
        }
        if self.example_of(too_deep)?.is_some() {
            return Err(Verdict::Unknown(format!(
                "no counterexample within {unroll} recursive calls, but some arguments need more; \
                 bound them in `requires`"
            )));
        }
        if !returns.is_true() && matches!(self.example_of(returns), Ok(None)) {
            notes.push(Note::Vacuous);
        }
        match self.example_of(overflow) {
            Ok(None) => {}
            Ok(Some(Some(Replay {
                arguments,
                failure: Some(Failure { stop: Stop::Overflow, .. }),
            }))) => {
                notes.push(Note::Overflow(Some(arguments)));
            }
            _ => notes.push(Note::Overflow(None)),
        }
        Ok(Verdict::Verified)
    }

    /// Contracts are proved over unbounded integers, so a model may overflow inside one when it is
    /// run. Then the solver is asked for one that does not.
    fn refute(&self, first: Option<Replay>, without_overflow: &str) -> Verdict {
        let stop = |replay: &Option<Replay>| Some(replay.as_ref()?.failure.as_ref()?.stop);
        let retried = (stop(&first) == Some(Stop::Overflow)).then(|| self.ask(without_overflow));
        let reason = match retried.and_then(Result::ok).flatten().unwrap_or(first) {
            None => "the solver's counterexample could not be read".to_owned(),
            Some(Replay { arguments, failure: None }) => {
                format!("the solver's counterexample does not fail when it is run: {arguments}")
            }
            Some(Replay { arguments, failure: Some(failure) }) => match failure.stop {
                Stop::DivisionByZero | Stop::NoSuchElement | Stop::Requires | Stop::Ensures => {
                    return Verdict::Counterexample { arguments, failure };
                }
                _ => format!("the solver's counterexample cannot be run ({failure}): {arguments}"),
            },
        };
        Verdict::Unknown(reason)
    }

    fn example_of(&self, condition: &Term) -> Result<Option<Option<Replay>>, Verdict> {
        if condition.is_false() { Ok(None) } else { self.ask(condition.text()) }
    }

    /// `None` if no arguments meet the condition. Otherwise some that do, if they could be read.
    fn ask(&self, condition: &str) -> Result<Option<Option<Replay>>, Verdict> {
        let Obligations { script, params, .. } = &self.obligations;
        let names: Vec<_> = params.iter().map(Term::text).collect();
        // The two printing options keep `let` out of the model.
        let script = format!(
            "(set-option :rlimit {})\n(set-option :pp.min_alias_size 1000000000)\n\
             (set-option :pp.max_depth 1000000000)\n{script}(assert {condition})\n(check-sat)\n\
             (get-value ({}))\n(get-info :reason-unknown)\n",
            self.effort.resource_limit.max(1),
            names.join(" "),
        );
        let output = self.solver.run(&script).map_err(|error| match error {
            SolverError::Unavailable(why) => Verdict::Unknown(why),
            SolverError::Failed(why) => Verdict::Error(why),
        })?;
        match model::answer(&output) {
            Answer::Unsatisfiable => Ok(None),
            Answer::Satisfiable(values) => Ok(Some(self.replay(values))),
            Answer::OutOfResources => Err(Verdict::Unknown(format!(
                "the solver reached its resource limit of {}",
                self.effort.resource_limit
            ))),
            Answer::GaveUp(why) => Err(Verdict::Unknown(format!("the solver gave up: {why}"))),
            Answer::Error(why) => Err(Verdict::Error(format!("the solver said: {why}"))),
        }
    }

    fn replay(&self, values: &str) -> Option<Replay> {
        let (ast, Obligations { params, sorts, .. }) = (&self.program.ast, &self.obligations);
        let mut machine = Machine::new(self.program, Limits::DEFAULT, Clauses::Proved);
        let args = model::values(values, params, sorts, &mut machine.heap)?;
        let named =
            ast[self.function].params.iter().zip(&args).filter_map(|((param, _), &value)| {
                let PatternKind::Bind(name) = ast[*param].kind else { return None };
                Some((ast[name].to_owned(), machine.excerpt(value)))
            });
        let arguments = Arguments(named.collect());
        let stop = machine.call(self.function, &args).err();
        let is_own_requires = stop == Some(Stop::Requires) && machine.trace().count() == 1;
        let failure = stop.filter(|_| !is_own_requires);
        let failure = failure.map(|stop| self.program.failure(&machine, stop, self.function));
        Some(Replay { arguments, failure })
    }
}
