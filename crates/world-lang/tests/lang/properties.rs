//! Seeded properties of generated programs. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` search further.

use std::{cell::RefCell, collections::BTreeMap};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner, contextualize_config},
};
use world_lang::{
    Options, Program, RowError, Stop,
    prove::{Effort, Note, Verdict},
};

use crate::{
    generate::{DECLARATIONS, Expr, Generator, Type, with},
    model::{Computed, Value, fill},
    support::{IMPORTS, Z3, compile, program},
};

pub fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(1);
    contextualize_config(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

/// Counts what each case reports, so that a property cannot pass by never being put to the test.
fn tally(
    cases: u32,
    is_provable: bool,
    case: impl Fn(&mut Generator) -> &'static str,
) -> BTreeMap<&'static str, u32> {
    let counts = RefCell::new(BTreeMap::new());
    let outcome = TestRunner::new(seeded(cases)).run(&any::<[u8; 32]>().no_shrink(), |seed| {
        let kind = case(&mut Generator::new(seed, is_provable));
        *counts.borrow_mut().entry(kind).or_default() += 1;
        Ok(())
    });
    outcome.unwrap();
    counts.into_inner()
}

struct Function {
    params: Vec<Type>,
    returns: Type,
    body: Expr,
}

impl Function {
    fn generate(generator: &mut Generator, depth: usize) -> Self {
        let params = vec![generator.ty(2), generator.ty(1), Type::Int];
        generator.scope = params.clone();
        let returns = generator.ty(1);
        Self { body: generator.expr(&returns, depth), params, returns }
    }

    fn source(&self, clauses: &str) -> String {
        let params = fill("v0: @, v1: @, v2: @", &self.params);
        format!(
            "{DECLARATIONS}func f({params}) -> {}\n{clauses}\n= {}\n",
            self.returns, self.body.text
        )
    }

    fn inputs(&self, generator: &mut Generator, count: usize) -> Vec<Vec<Value>> {
        (0..count).map(|_| self.params.iter().map(|ty| generator.input(ty)).collect()).collect()
    }
}

/// For each input and value: whether the evaluator's result equals the value, or why it stopped.
fn evaluate(source: &str, rows: &[(&[Value], &Value)]) -> Vec<Result<bool, Stop>> {
    let rows =
        rows.iter().map(|(args, value)| format!("(f({}), {value}),", fill("@, @, @", *args)));
    let text = format!("{source}func same[a](x: a) -> a tests [{}] = x", rows.collect::<String>());
    let program = program(&text);
    let results = program.test(Options { check_contracts: true, ..Options::default() });
    (results.map(|row| match row.result {
        Err(RowError::Stopped(failure)) => Err(failure.stop),
        result => Ok(result.is_ok()),
    }))
    .collect()
}

#[test]
fn well_typed_programs_give_the_value_that_the_model_does() {
    let counts = tally(600, false, |generator| {
        let function = Function::generate(generator, 4);
        let (inputs, filler) = (function.inputs(generator, 4), generator.input(&function.returns));
        let expected: Vec<Computed> =
            inputs.iter().map(|args| (function.body.compute)(args)).collect();
        let rows = inputs
            .iter()
            .zip(&expected)
            .map(|(args, value)| (&args[..], value.as_ref().unwrap_or(&filler)));
        let source = function.source("");
        // A value that holds NaN differs from itself.
        let is_itself =
            expected.iter().map(|value| value.clone().map(|value| value == value.clone()));
        assert_eq!(
            evaluate(&source, &rows.collect::<Vec<_>>()),
            is_itself.collect::<Vec<_>>(),
            "{source}"
        );
        expected[0].as_ref().map_or_else(|stop| stop.code(), |_| "value")
    });
    assert!(
        counts["value"] > 300 && counts["overflow"] > 5 && counts["division-by-zero"] > 5,
        "{counts:?}"
    );
}

#[test]
fn a_program_with_a_mistake_is_refused_or_never_goes_wrong() {
    let counts = tally(1000, false, |generator| {
        generator.mistake_in = Some(generator.below(8));
        let function = Function::generate(generator, 3);
        let source = function.source("");
        if compile(&format!("{IMPORTS}{source}")).is_err() {
            return "refused";
        }
        let (inputs, filler) = (function.inputs(generator, 4), generator.input(&function.returns));
        let rows: Vec<_> = inputs.iter().map(|args| (&args[..], &filler)).collect();
        assert!(!evaluate(&source, &rows).contains(&Err(Stop::Internal)), "{source}");
        "accepted"
    });
    assert!(counts["refused"] > 300 && counts["accepted"] > 100, "{counts:?}");
}

fn prove(z3: &Z3, source: &str) -> (Verdict, Vec<Note>) {
    let program: Program = program(source);
    let proof =
        program.prove(z3, Effort { resource_limit: 300_000, ..Effort::DEFAULT }).next().unwrap();
    assert!(!matches!(proof.verdict, Verdict::Error(_)), "{proof:?}\n{source}");
    (proof.verdict, proof.notes)
}

#[test]
fn whatever_is_verified_holds_in_the_evaluator() {
    let Some(z3) = Z3::find() else { return };
    let counts = tally(200, true, |generator| {
        let function = Function::generate(generator, 3);
        let requires = generator.expr(&Type::Bool, 1);
        let inputs = function.inputs(generator, 60);
        let is_true = |value: Computed| value.is_ok_and(|value| value == Value::Bool(true));
        let inputs: Vec<_> =
            inputs.into_iter().filter(|args| is_true((requires.compute)(args))).collect();

        // A claim that is true of the first few inputs is worth proving, and may well be false.
        generator.scope.push(function.returns.clone());
        let is_plausible = |claim: &Expr| {
            inputs.iter().take(3).all(|args| {
                (function.body.compute)(args)
                    .is_ok_and(|result| is_true((claim.compute)(&with(args, result))))
            })
        };
        let claims = (0..30).map(|_| generator.expr(&Type::Bool, 2));
        let claim = claims.filter(|claim| claim.text.contains("v3")).find(is_plausible);
        let claim = claim.map_or("true".to_owned(), |claim| claim.text);
        let source = function.source(&format!(
            "requires {{ {} }} ensures {{ let v3 = result in {claim} }}",
            requires.text
        ));

        let (verdict, notes) = prove(&z3, &source);
        if !matches!(verdict, Verdict::Verified) || inputs.is_empty() {
            return if inputs.is_empty() { "untested" } else { verdict.name() };
        }
        let filler = generator.input(&function.returns);
        let rows: Vec<_> = inputs.iter().map(|args| (&args[..], &filler)).collect();
        for (args, result) in inputs.iter().zip(evaluate(&source, &rows)) {
            let context = || format!("{}\n{source}", fill("@, @, @", args));
            assert!(matches!(result, Ok(_) | Err(Stop::Overflow)), "{result:?} on {}", context());
            let was_told = |code| notes.iter().any(|note| note.code() == code);
            match (function.body.compute)(args) {
                Ok(_) => assert!(!was_told("vacuous"), "returns on {}", context()),
                Err(_) => assert!(was_told("overflow"), "overflows on {}", context()),
            }
        }
        "verified"
    });
    assert!(counts["verified"] > 30 && counts["counterexample"] > 20, "{counts:?}");
}

/// With the arguments pinned, the solver must work out exactly what the model does.
#[test]
fn the_solver_computes_what_the_model_does() {
    let Some(z3) = Z3::find() else { return };
    let counts = tally(200, true, |generator| {
        let function = Function::generate(generator, 3);
        let args: Vec<_> = function.params.iter().map(|ty| generator.value(ty, true)).collect();
        let pinned = fill("requires { v0 == @, v1 == @, v2 == @ }", &args);
        let (claim, is_true) = match (function.body.compute)(&args) {
            Ok(value) if generator.below(2) == 0 => (format!("result == {value}"), true),
            Ok(value) => (format!("result != {value}"), false),
            Err(stop) => ((stop != Stop::Overflow).to_string(), stop == Stop::Overflow),
        };
        let source = function.source(&format!("{pinned} ensures {{ {claim} }}"));
        let (verdict, _) = prove(&z3, &source);
        match &verdict {
            Verdict::Verified => assert!(is_true, "{source}"),
            Verdict::Counterexample { .. } => assert!(!is_true, "{source}"),
            Verdict::Unknown(why) if !source.contains("forall") => {
                assert!(!why.contains("counterexample"), "{why}\n{source}");
            }
            _ => {}
        }
        verdict.name()
    });
    assert!(counts["verified"] > 60 && counts["counterexample"] > 60, "{counts:?}");
}

/// Many single operations to a query, so that each meets its edge cases.
#[test]
fn the_solver_agrees_on_each_operation() {
    let Some(z3) = Z3::find() else { return };
    let counts = tally(40, true, |generator| {
        let claims = (0..60).filter_map(|_| {
            let ty = generator.ty(1);
            let operation = generator.operation(&ty, 0);
            let value = (operation.compute)(&[]).ok()?;
            // Proofs cannot compare lists of floats.
            let claim = format!("{} == {value},\n", operation.text);
            (!format!("{ty}{claim}").contains("[float]")).then_some(claim)
        });
        let source = format!(
            "{DECLARATIONS}func f() -> int ensures {{ {} }} = 0",
            claims.collect::<String>()
        );
        let (verdict, _) = prove(&z3, &source);
        assert!(
            !format!("{verdict:?}").to_lowercase().contains("counterexample"),
            "{verdict:?}\n{source}"
        );
        verdict.name()
    });
    assert!(counts["verified"] > 30, "{counts:?}");
}
