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

use std::{fmt, iter::successors};

use world_core::prose::count;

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

/// Tried in turn: the first is better at products, and the second at slices. Left to itself, Z3
/// may choose a tactic that watches the clock.
const TACTICS: [&str; 2] = ["smt", "(then simplify propagate-values ctx-simplify smt)"];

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
    fn is_counterexample(&self) -> bool {
        matches!(self, Self::Counterexample { .. })
    }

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
        const CHARS_MAX: usize = 400;
        let pair = |(name, value): &(String, String)| {
            let mark = if value.chars().nth(CHARS_MAX).is_some() { "…" } else { "" };
            format!("{name} = {value:.CHARS_MAX$}{mark}")
        };
        let pairs: Vec<_> = self.0.iter().map(pair).collect();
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
            let verdict = self.deepen(&mut types, function, solver, effort, &mut notes);
            Proof { function: self.name_of(function), verdict, notes }
        })
    }

    /// Unrolls recursion further only while some arguments need it, since each level can multiply
    /// the solver's work.
    fn deepen(
        &self,
        types: &mut Types,
        function: FunctionId,
        solver: &dyn Solver,
        effort: Effort,
        notes: &mut Vec<Note>,
    ) -> Verdict {
        let next = |&depth: &u32| {
            (depth < effort.unroll).then(|| depth.saturating_add(1 + depth / 4).min(effort.unroll))
        };
        let mut cleared = None;
        for unroll in successors(Some(effort.unroll.min(1)), next) {
            let obligations = match encode::encode(self, types, function, unroll) {
                Ok(obligations) => obligations,
                Err(Outside::TooLarge) if cleared.is_some() => break,
                Err(outside) => return Verdict::Skipped(outside.to_string()),
            };
            *notes = Vec::from_iter(obligations.repeats_body.then_some(Note::RepeatsBody));
            match (Session { program: self, function, solver, effort, obligations }).decide(notes) {
                Ok(None) => cleared = Some(unroll),
                Ok(Some(verdict)) | Err(verdict @ Verdict::Error(_)) => return verdict,
                Err(_) if cleared.is_some() => break,
                Err(verdict) => return verdict,
            }
        }
        Verdict::Unknown(format!(
            "no counterexample within {}, but some arguments need more; bound them in `requires`",
            count(cleared.unwrap_or(0) as usize, "recursive call")
        ))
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

impl Replay {
    fn stop(&self) -> Option<Stop> {
        self.failure.as_ref().map(|failure| failure.stop)
    }

    fn into_verdict(self) -> Verdict {
        let Self { arguments, failure } = self;
        let why = match failure {
            None => "does not fail when it is run".to_owned(),
            Some(failure) => match failure.stop {
                Stop::DivisionByZero | Stop::NoSuchElement | Stop::Requires | Stop::Ensures => {
                    return Verdict::Counterexample { arguments, failure };
                }
                _ => format!("cannot be run ({failure})"),
            },
        };
        Verdict::Unknown(format!("the solver's counterexample {why}: {arguments}"))
    }
}

impl Session<'_> {
    /// `None` if recursion must be unrolled further, and `Err` if the solver did not say.
    fn decide(&self, notes: &mut Vec<Note>) -> Result<Option<Verdict>, Verdict> {
        let Obligations { script, fault, too_deep, overflow, returns, .. } = &self.obligations;
        // Asked even if it is plainly false, so that nothing is ever verified without a solver.
        match self.ask(fault.text()) {
            Ok(None) => {}
            Ok(Some(model)) => return Ok(Some(self.refute(&model))),
            Err(Verdict::Unknown(why)) => {
                return self.simple_counterexample().map(Some).ok_or(Verdict::Unknown(why));
            }
            Err(error) => return Err(error),
        }
        if !too_deep.is_false() && self.ask(too_deep.text())?.is_some() {
            return Ok(None);
        }
        if !returns.is_true() && matches!(self.ask(returns.text()), Ok(None)) {
            notes.push(Note::Vacuous);
        }
        if !overflow.is_false()
            && let Some(model) =
                self.ask(&format!("(and {overflow}{})", script.real_lengths)).transpose()
        {
            let replay = model.ok().and_then(|model| self.replay(&model));
            let confirmed = replay.filter(|replay| replay.stop() == Some(Stop::Overflow));
            notes.push(Note::Overflow(confirmed.map(|replay| replay.arguments)));
        }
        Ok(Some(Verdict::Verified))
    }

    /// Looks for arguments that are easier to read than the solver's first, and falls back on those.
    fn refute(&self, first: &str) -> Verdict {
        let Obligations { fault, any_overflow, .. } = &self.obligations;
        self.simple_counterexample().unwrap_or_else(|| {
            // Clauses are proved over unbounded integers, so one may overflow when it is run.
            let overflows =
                self.replay(first).is_some_and(|replay| replay.stop() == Some(Stop::Overflow));
            let retried =
                overflows.then(|| self.ask(&format!("(and {fault} (not {any_overflow}))")));
            self.judge(retried.and_then(Result::ok).flatten().as_deref().unwrap_or(first))
        })
    }

    /// Among small arguments, the solver often finds one where it gave up on all of them.
    fn simple_counterexample(&self) -> Option<Verdict> {
        let Obligations { script, fault, .. } = &self.obligations;
        let model = self.ask(&format!("(and {fault}{})", script.small_arguments)).ok()??;
        Some(self.judge(&model)).filter(Verdict::is_counterexample)
    }

    /// Z3 writes its last character where any would do, so a letter is tried in its place.
    fn judge(&self, model: &str) -> Verdict {
        let verdict = |model: &str| self.replay(model).map(Replay::into_verdict);
        (verdict(&model.replace("\\u{2ffff}", "z")).filter(Verdict::is_counterexample))
            .or_else(|| verdict(model))
            .unwrap_or(Verdict::Unknown("the solver's counterexample could not be read".to_owned()))
    }

    /// The text of arguments that meet the condition, or `None` if there are none.
    fn ask(&self, condition: &str) -> Result<Option<String>, Verdict> {
        let limit = self.effort.resource_limit.max(1);
        let mut why = String::new();
        for tactic in TACTICS {
            let output = self.solver.run(&self.script(condition, tactic, limit));
            let output = output.map_err(|error| match error {
                SolverError::Unavailable(why) => Verdict::Unknown(why),
                SolverError::Failed(why) => Verdict::Error(why),
            })?;
            why = match model::answer(&output) {
                Answer::Unsatisfiable => return Ok(None),
                Answer::Satisfiable(values) => return Ok(Some(values.to_owned())),
                Answer::Error(why) => {
                    return Err(Verdict::Error(format!("the solver said: {why}")));
                }
                Answer::OutOfResources => {
                    format!("the solver reached its resource limit of {limit}")
                }
                Answer::GaveUp(why) => format!("the solver gave up: {why}"),
            };
        }
        Err(Verdict::Unknown(why))
    }

    fn script(&self, condition: &str, tactic: &str, limit: u32) -> String {
        let Obligations { script, params, .. } = &self.obligations;
        let names: Vec<_> = params.iter().map(Term::text).collect();
        // The two printing options keep `let` out of the model.
        format!(
            "(set-option :rlimit {limit})
(set-option :pp.min_alias_size 1000000000)
(set-option :pp.max_depth 1000000000)
{}(assert {condition})
(check-sat-using {tactic})
(get-value ({}))
(get-info :reason-unknown)
",
            script.text,
            names.join(" "),
        )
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
